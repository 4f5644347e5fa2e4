#pragma once

#include <algorithm>
#include <cstddef>

#include "chaku/model/model.hpp"
#include "chaku/model/validate.hpp"
#include "chaku/session/session_state.hpp"

namespace chaku {

namespace detail {

/// Over all layers, the memory of `pages(window)` pages.
template <class Pages>
std::size_t bytes_of_pages(const Model& model, CacheType type, const Pages& pages) {
  const SessionCache& empty = impl_of(model).empty_cache(type);
  std::size_t bytes = 0;
  for (int layer = 0; layer < empty.layers(); ++layer) {
    if (const KvCache<>* cache = empty.layer(layer))
      bytes += cache->pages().page_bytes() * pages(cache->shape().window);
  }
  return bytes;
}

template <class Pages>
std::size_t bytes_of_pages(const Config& config, CacheType type, const Pages& pages) {
  validate(config);
  const std::size_t page_bytes = KvPages(config.shape.kv_heads, config.shape.head_dim, type).page_bytes();
  std::size_t bytes = 0;
  for (int layer = 0; layer < config.shape.layers; ++layer) bytes += page_bytes * pages(window_of(config, layer));
  return bytes;
}

inline void check_positions(int positions) {
  require(positions >= 0, "a count of positions cannot be negative, as ", positions, " is");
}

/// Each gives a function from a layer's window to a count of its pages.
inline auto pages_kept_at(int positions) {
  check_positions(positions);
  return [=](int window) { return kept_pages(window, positions); };
}

inline auto peak_pages_up_to(int positions, int chunk) {
  check_positions(positions);
  validate_chunk(chunk);
  return [=](int window) { return peak_pages(window, positions, chunk); };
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

/// The memory of a session's cache once it has computed `positions` tokens, over all layers and in whole pages. A layer
/// with a sliding window counts only the pages that it keeps.
inline std::size_t cache_bytes(const Model& model, int positions, CacheType type = CacheType::f16) {
  return detail::bytes_of_pages(model, type, detail::pages_kept_at(positions));
}

/// The same for a model that is yet to be made, whose layers differ only in their windows.
inline std::size_t cache_bytes(const Config& config, int positions, CacheType type = CacheType::f16) {
  return detail::bytes_of_pages(config, type, detail::pages_kept_at(positions));
}

/// The most that the cache takes on its way to `positions` tokens, and so what a `CachePool` needs for it. A layer with
/// a sliding window also holds a chunk's pages during a pass. Without windows, this is `cache_bytes`.
inline std::size_t peak_cache_bytes(const Model& model, int positions, const SessionOptions& options = {}) {
  return detail::bytes_of_pages(model, options.cache, detail::peak_pages_up_to(positions, options.chunk));
}

inline std::size_t peak_cache_bytes(const Config& config, int positions, const SessionOptions& options = {}) {
  return detail::bytes_of_pages(config, options.cache, detail::peak_pages_up_to(positions, options.chunk));
}

}  // namespace chaku
