#pragma once

#include <algorithm>
#include <cstddef>

#include "chaku/model/model.hpp"
#include "chaku/model/validate.hpp"

namespace chaku {

namespace detail {

inline std::size_t positions_in_whole_pages(int positions) {
  require(positions >= 0, "a count of positions cannot be negative, as ", positions, " is");
  return round_up<std::size_t>(positions, page_positions);
}

/// An estimate of the scratch memory of a pass over `tokens` tokens, and of its logits.
inline std::size_t scratch_bytes(const Config& config, int tokens) {
  const Shape& shape = config.shape;
  const std::size_t q_width = static_cast<std::size_t>(shape.heads) * shape.head_dim;
  const std::size_t kv_width = static_cast<std::size_t>(shape.kv_heads) * shape.head_dim;
  const std::size_t widest = std::max<std::size_t>({q_width, std::size_t(shape.hidden), std::size_t(shape.ffn)});
  // A layer's six matrices, the gated FFN and a product's prepared input; then the threads' tiles.
  std::size_t row = 2 * (shape.hidden + q_width + kv_width + shape.head_dim + widest);
  if (const ExpertsConfig& experts = config.experts; experts.count > 0) {  // and each chosen expert's two results
    row += experts.count + static_cast<std::size_t>(experts.routing.chosen) * (experts.ffn + shape.hidden);
  }
  return sizeof(float) * (row * tokens + std::size_t{2} * shape.vocab) + (std::size_t{4} << 20);
}

}  // namespace detail

/// The memory of a session's cache at `positions` tokens, over all layers and in whole pages.
inline std::size_t cache_bytes(const Model& model, int positions, CacheType type = CacheType::f16) {
  return detail::network_of(model).empty_cache(type).position_bytes() * detail::positions_in_whole_pages(positions);
}

/// The same for a model that is yet to be made, whose layers are all alike.
inline std::size_t cache_bytes(const Config& config, int positions, CacheType type = CacheType::f16) {
  detail::validate(config);
  const Shape& shape = config.shape;
  return detail::KvPages(shape.kv_heads, shape.head_dim, type).position_bytes() * shape.layers *
         detail::positions_in_whole_pages(positions);
}

}  // namespace chaku
