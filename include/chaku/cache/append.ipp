#pragma once

#include <algorithm>
#include <array>

#include "chaku/base/finite.hpp"
#include "chaku/cache/append.hpp"

namespace chaku::detail {

CHAKU_INLINE AppendJob::~AppendJob() {
  for (const Target& target : targets_) {
    if (!has_run_) target.cache->truncate(target.position);
  }
}

CHAKU_INLINE void AppendJob::add(KvPages& cache, int row, int rows) {
  k_.check_head(cache.head_dim());
  if (rows == 0) return;
  const int position = cache.size();
  cache.grow(rows);
  const int pages = ceil_div(position + rows, page_positions) - position / page_positions;
  targets_.emplace_back(&cache, row, rows, position, pages, items_);
  items_ += pages * cache.kv_heads();
}

CHAKU_INLINE void AppendJob::run() {
  if (items_ == 0) return;
  // A key goes down a column of its page, so even one token touches the lines of 16.
  const std::size_t floats = std::size_t{2} * page_positions * targets_[0].cache->head_dim();
  pass_.for_each(items_, floats, [&](int item) { write(item); });
  has_run_ = true;
  for (const Target& target : targets_) {
    if (target.fits) continue;
    target.cache->truncate(target.position);
    all_fit_ = false;
  }
}

CHAKU_INLINE void AppendJob::write(int item) const {
  const auto is_reached = [&](const Target& target) { return target.first_item <= item; };
  Target& target = *(std::partition_point(targets_.begin(), targets_.end(), is_reached) - 1);
  KvPages& cache = *target.cache;
  const int kv_head = (item - target.first_item) / target.pages;
  const int page = target.position / page_positions + (item - target.first_item) % target.pages;
  const int first = std::max(target.position, page * page_positions);
  const int last = std::min(target.position + target.rows, (page + 1) * page_positions);
  if (first % page_positions == 0) cache.clear(kv_head, page);
  std::array<float, max_head_dim> buffer;
  const int at = kv_head * cache.head_dim();
  for (int position = first; position < last; ++position) {
    const int row = target.row + position - target.position;
    const float* const key = k_.read(pass_.kernels(), row, at, cache.head_dim(), buffer.data());
    if (!cache.write(pass_.kernels(), position, kv_head, key, v_.row(row) + at)) target.fits = false;
  }
}

CHAKU_INLINE void AppendJob::check(const KvPages& cache) const {
  if (all_fit_) return;
  for (const Target& target : targets_) {
    if (target.cache != &cache || target.fits) continue;
    const auto is_finite = [&](const Rows& x) {
      return all_finite({x.row(target.row), x.row(target.row + target.rows)});
    };
    require(is_finite(k_.source()) && is_finite(v_),
            "a key or a value is a NaN or an infinity: the weights are damaged, or a layer or a hook made it");
    fail(ErrorCode::unsupported, "a key or a value is too large for the ", to_string(cache.type()),
         " cache. Use --cache f32, which is CacheType::f32 in the API");
  }
}

}  // namespace chaku::detail
