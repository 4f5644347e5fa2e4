#pragma once

#include <algorithm>
#include <cstdint>

#include "chaku/base/error.hpp"
#include "chaku/kernels/kernels.hpp"

// Which positions a sliding window sees, and which pages a cache keeps for it. A window of 0 sees and keeps them all.
namespace chaku::detail {

/// A windowed cache keeps this many positions behind its window, so a rewind by as many computes only the last token
/// again. It is one segment, so the oldest segment that a query sees is whole, and forks can read it together.
inline constexpr int rewind_margin = segment_positions;

inline void validate_window(int window) {
  require(window >= 0, "a sliding window cannot be negative, as ", window, " is");
}

/// The first position that the query at `position` sees.
constexpr int window_start(int window, int position) { return window > 0 ? std::max(0, position + 1 - window) : 0; }

/// The first page that a cache keeps once `length` positions are committed.
constexpr int first_kept_page(int window, int length) {
  return window_start(window, std::max(0, length - 1 - rewind_margin)) / page_positions;
}

/// The pages that it then holds.
constexpr std::int64_t kept_pages(int window, int length) {
  return ceil_div<std::int64_t>(length, page_positions) - first_kept_page(window, length);
}

/// The most pages that it holds on its way to `length`. A pass adds up to `chunk` positions before any page goes, and
/// the window may begin anywhere in a page.
constexpr std::int64_t peak_pages(int window, int length, int chunk) {
  const std::int64_t reach = window > 0 ? std::int64_t{window} + rewind_margin + chunk + page_positions - 1 : length;
  return ceil_div<std::int64_t>(std::min<std::int64_t>(length, reach), page_positions);
}

}  // namespace chaku::detail
