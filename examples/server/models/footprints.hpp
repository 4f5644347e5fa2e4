#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/flags.hpp"

// How several models divide the memory, worked out from their files' headers.
namespace programs {

/// The most that a model takes once it is loaded.
struct Footprint {
  std::size_t weights = 0;  ///< with those of its draft model
  std::size_t scratch = 0;
  std::size_t cache = 0;  ///< its engine's budget
  int full_context = 0;   ///< the model's own, or --context if that is less
  int context = 0;        ///< what the cache holds of that

  std::size_t total() const { return weights + scratch + cache; }
};

/// One for each model. Unless --cache-memory sets it, a cache leaves room within `capacity` for as many of the other
/// models as can be loaded beside its own.
std::vector<Footprint> plan_footprints(std::span<const ServedFlags> models, std::size_t capacity);

}  // namespace programs
