#pragma once

#include <atomic>

#include "chaku/base/compiled.hpp"
#include "chaku/cache/kv_pages.hpp"
#include "chaku/ops/lazy_rows.hpp"
#include "chaku/ops/scratch.hpp"

namespace chaku::detail {

/// Appends rows of K and V, [tokens, kv_heads * head_dim], to several caches as one job. An item is one head's slice of
/// one page, so the thread that will read that slice is also the first to touch it.
class AppendJob {
 public:
  AppendJob(Pass& pass, std::size_t caches, const LazyRows& k, const Rows& v)
      : pass_(pass), k_(k), v_(v), targets_(pass, caches) {}
  /// Unless the job has run, the caches are left as they were.
  CHAKU_INLINE ~AppendJob();

  /// Makes room in `cache` for `rows` rows, from `row` on. If this throws, the cache is as it was.
  CHAKU_INLINE void add(KvPages& cache, int row, int rows);
  CHAKU_INLINE void run();
  /// Throws if a value did not fit the cache's type. That cache is then as it was.
  CHAKU_INLINE void check(const KvPages& cache) const;

 private:
  struct Target {
    KvPages* cache;
    int row;
    int rows;
    int position;  ///< of the first row
    int pages;     ///< that get some of the rows
    int first_item;
    std::atomic<bool> fits = true;
  };

  CHAKU_INLINE void write(int item) const;

  Pass& pass_;
  LazyRows k_;
  Rows v_;
  List<Target> targets_;
  int items_ = 0;
  bool has_run_ = false;
  bool all_fit_ = true;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/cache/append.ipp"
#endif
