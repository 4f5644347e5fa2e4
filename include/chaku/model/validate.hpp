#pragma once

#include <array>
#include <string_view>

#include "chaku/base/error.hpp"
#include "chaku/executor/kv_pages.hpp"
#include "chaku/model/config.hpp"

namespace chaku::detail {

inline constexpr int max_context = 1 << 24;

/// A field of `Shape`, with a limit that is well above any real model's.
struct ShapeField {
  std::string_view name;
  int Shape::*size;
  int limit;
};

inline constexpr std::array<ShapeField, 7> shape_fields{{
    {"vocab", &Shape::vocab, 1 << 22},
    {"hidden", &Shape::hidden, 1 << 17},
    {"layers", &Shape::layers, 1024},
    {"heads", &Shape::heads, max_heads},
    {"kv_heads", &Shape::kv_heads, max_heads},
    {"head_dim", &Shape::head_dim, max_head_dim},
    {"ffn", &Shape::ffn, 1 << 19},
}};

/// Throws unless each size that both shapes give is the same. `owner` is "the model's" or the like.
inline void check_fixed_sizes(const Shape& shape, const Shape& fixed, std::string_view owner) {
  for (const auto& [name, size, limit] : shape_fields) {
    require(fixed.*size == Dynamic || shape.*size == Dynamic || fixed.*size == shape.*size, owner, " ", name, " is ",
            shape.*size, ", but this Decoder's is fixed at ", fixed.*size, ": use Decoder<> for a model of any shape");
  }
}

inline void validate_context(int context) {
  require(context >= 1 && context <= max_context, "the context must be from 1 to ", max_context, ", not ", context);
}

/// Throws unless a decoder can have this config.
[[gnu::cold]] inline void validate(const Config& config) {
  const Shape& shape = config.shape;
  for (const auto& [name, size, limit] : shape_fields) {
    require(shape.*size >= 1 && shape.*size <= limit, name, " must be from 1 to ", limit, ", not ", shape.*size);
  }
  require(shape.heads % shape.kv_heads == 0, "heads, ", shape.heads, ", must be a multiple of kv_heads, ",
          shape.kv_heads);
  validate_context(config.context);
  require_within("norm_eps", config.norm_eps, 0, 1);
  validate(config.rope, shape.head_dim);
  require(config.sliding_windows.empty() || std::ssize(config.sliding_windows) == shape.layers, "there are ",
          config.sliding_windows.size(), " sliding windows for ", shape.layers, " layers");
  for (const int window : config.sliding_windows)
    require(window >= 0, "a sliding window cannot be negative, as ", window, " is");
}

}  // namespace chaku::detail
