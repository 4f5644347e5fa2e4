#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/ops/runtime.hpp"
#include "chaku/quant/format.hpp"

namespace chaku {

/// How `load` reads a model.
struct LoadOptions {
  /// Rounds the matrices to q8_0, q4_0, f16, bf16 or f32 as they are read. See docs/models.md for those it spares.
  std::optional<Format> quantize{};
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  /// Told the fraction of the weights that has been read, on the calling thread. Returning false cancels the load.
  std::function<bool(double)> progress{};
  /// A PEFT adapter to apply: a folder, or a name in the Hugging Face cache. See docs/lora.md.
  std::filesystem::path lora{};
  int longest_sequence = 0;  ///< has no effect: with LongRoPE, each sequence picks its own table
  /// A model whose weights need more bytes is refused before any is read. 0 for the memory that the system has free.
  std::size_t memory_limit = 0;
  /// Families of your own, which come before those of the library: `{family_of<Mine>}`. See docs/families.md.
  std::vector<FamilyType> families{};
};

}  // namespace chaku
