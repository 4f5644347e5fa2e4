#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "chaku/kernels/kv_pages.hpp"
#include "chaku/kernels/pass.hpp"

// Attention over paged caches, shared between threads.
namespace chaku::detail {

/// The next `tokens` rows of a pass, which belong to this cache. Once appended, they are its last positions.
struct Sequence {
  KvPages* cache;
  int tokens;
};

/// Appends the rows of `k` and `v`, [tokens, kv_heads * head_dim], to their sequences' caches.
inline void append_to_caches(Pass& pass, std::span<const Sequence> sequences, Rows k, Rows v) {
  for (int row = 0; const Sequence& sequence : sequences) {
    KvPages& cache = *sequence.cache;
    const int first = cache.size();
    cache.grow(sequence.tokens);
    pass.each(cache.kv_heads(), std::size_t{8} * sequence.tokens * cache.head_dim(), [&](int kv_head) {
      const int at = kv_head * cache.head_dim();
      for (int token = 0; token < sequence.tokens; ++token) {
        cache.write(pass.kernels(), first + token, kv_head, k.row(row + token) + at, v.row(row + token) + at);
      }
    });
    row += sequence.tokens;
  }
}

/// The queries of some tokens that share one KV head form a unit, which reads each page once. A unit's segments are
/// merged in order, by the thread that computes them all or, where units are few, after threads have shared them.
class AttentionJob {
 public:
  /// `q` and `out` are [tokens, heads * head_dim]. A query sees `window` positions, or with 0 all up to its own.
  AttentionJob(Pass& pass, std::span<const Sequence> sequences, int window, Rows q, Rows out)
      : pass_(pass),
        q_(q),
        out_(out),
        window_(window),
        kv_heads_(sequences.front().cache->kv_heads()),
        head_dim_(sequences.front().cache->head_dim()),
        group_(q.cols / head_dim_ / kv_heads_),
        unit_rows_(group_ * std::min(q.rows, std::max(1, wanted_unit_rows / group_))),
        blocks_(pass, q.rows),
        queries_(pass, threads(), round_up((unit_rows_ + tallest_tile) * head_dim_, 16)),
        visible_(pass.arena(), sizeof(Visible) * threads() * visible_stride()) {
    for (int row = 0; const auto& [cache, tokens] : sequences) {
      // The latest tokens have the most to read, so they go first.
      for (int end = tokens; end > 0; end -= unit_rows_ / group_) {
        const int count = std::min(end, unit_rows_ / group_);
        blocks_.push_back({cache, row + end - count, cache->size() - tokens + end - count, count});
      }
      row += tokens;
    }
  }

  void run() {
    const int units = blocks_.size() * kv_heads_;
    const bool splits = threads() > 1 && units < 4 * threads();
    // The room depends on no length, so that a growing sequence allocates nothing here.
    const int share = splits ? ceil_div(std::max(32, 4 * threads()), units) : 0;
    const Scratch partials(pass_, splits ? units * (share + 1) : 2 * threads(), unit_rows_ * partial_size(head_dim_));
    if (splits) return run_split(units, share, partials);
    pass_.pool().run(units, [&](int first, int last, int thread) {
      float* const totals = partials.row(2 * thread);
      float* const later = partials.row(2 * thread + 1);
      for (int index = first; index < last; ++index) {
        const Unit unit = unit_at(index);
        gather(unit, thread);
        for (int segment = 0; segment < unit.segments; ++segment) {
          attend(unit, segment, thread, segment == 0 ? totals : later);
          if (segment > 0) pass_.kernels().merge(totals, later, unit.rows, head_dim_);
        }
        finish(unit, totals, 0, unit.rows);
      }
    });
  }

 private:
  static constexpr int wanted_unit_rows = 96;

  struct Block {
    const KvPages* cache;
    int row;
    int position;
    int tokens;
  };

  struct Unit : Block {
    int index;
    int kv_head;
    int rows;
    int first_segment;
    int segments;
  };

  int threads() const { return pass_.pool().threads(); }
  int visible_stride() const { return round_up(unit_rows_, 8); }
  Visible* visible(int thread) const { return visible_.data<Visible>() + thread * visible_stride(); }
  int first_visible(int position) const { return window_ > 0 ? std::max(0, position + 1 - window_) : 0; }

  Unit unit_at(int index) const {
    const Block& block = blocks_[index % blocks_.size()];
    const int first = first_visible(block.position) / segment_positions;
    return {block,
            index,
            index / blocks_.size(),
            block.tokens * group_,
            first,
            ceil_div(block.position + block.tokens, segment_positions) - first};
  }

  /// In rounds of `share` segments a unit. A unit's first row of `partials` holds its totals.
  void run_split(int units, int share, Rows partials) {
    int longest = 0;
    for (int index = 0; index < blocks_.size(); ++index) longest = std::max(longest, unit_at(index).segments);
    const auto room = [&](const Unit& unit, int segment) {
      return partials.row(unit.index * (share + 1) + (segment == 0 ? 0 : 1 + segment % share));
    };
    for (int start = 0; start < longest; start += share) {
      const int count = std::min(share, longest - start);
      pass_.pool().run(units * count, [&](int first, int last, int thread) {
        for (int item = first; item < last; ++item) {
          const Unit unit = unit_at(item / count);
          const int segment = start + item % count;
          if (item == first || segment == start) gather(unit, thread);
          if (segment < unit.segments) attend(unit, segment, thread, room(unit, segment));
        }
      });
      pass_.each(units * unit_rows_, std::size_t{2} * count * head_dim_, [&](int item) {
        const Unit unit = unit_at(item / unit_rows_);
        const int row = item % unit_rows_;
        if (row >= unit.rows) return;
        const int at = row * partial_size(head_dim_);
        for (int segment = std::max(1, start); segment < std::min(start + count, unit.segments); ++segment) {
          pass_.kernels().merge(room(unit, 0) + at, room(unit, segment) + at, 1, head_dim_);
        }
        if (start + count == longest) finish(unit, room(unit, 0), row, row + 1);
      });
    }
  }

  void gather(const Unit& unit, int thread) const {
    const int width = group_ * head_dim_;
    float* to = queries_.row(thread);
    for (int token = 0; token < unit.tokens; ++token, to += width) {
      std::copy_n(q_.row(unit.row + token) + unit.kv_head * width, width, to);
      const int position = unit.position + token;
      std::fill_n(visible(thread) + token * group_, group_, Visible{first_visible(position), position + 1});
    }
    std::fill_n(to, tallest_tile * head_dim_, 0.0F);
  }

  void attend(const Unit& unit, int segment, int thread, float* partials) const {
    const bool is_last = segment + 1 == unit.segments;
    const Unit next = is_last ? unit_at(std::min(unit.index + 1, blocks_.size() * kv_heads_ - 1)) : unit;
    const int page = (unit.first_segment + segment) * segment_pages;
    const int next_page = is_last ? next.first_segment * segment_pages : page + segment_pages;
    SegmentAttention job{.type = unit.cache->type(),
                         .head_dim = head_dim_,
                         .scale = scale_,
                         .rows = unit.rows,
                         .queries = queries_.row(thread),
                         .visible = visible(thread),
                         .position = page * page_positions,
                         .pages = {},
                         .next_pages = {},
                         .partials = partials};
    for (int i = 0; i < segment_pages; ++i) {
      job.pages[i] = unit.cache->head(unit.kv_head, page + i);
      job.next_pages[i] = next.cache->head(next.kv_head, next_page + i);
    }
    pass_.kernels().attend(job);
  }

  void finish(const Unit& unit, const float* totals, int first, int last) const {
    for (int row = first; row < last; ++row) {
      const float* total = totals + row * partial_size(head_dim_);
      pass_.kernels().scale(total, 1 / total[partial_tail(head_dim_) + 1], head_dim_,
                            out_.row(unit.row + row / group_) + (unit.kv_head * group_ + row % group_) * head_dim_);
    }
  }

  Pass& pass_;
  Rows q_;
  Rows out_;
  int window_;
  int kv_heads_;
  int head_dim_;
  int group_;
  int unit_rows_;
  float scale_ = 1 / std::sqrt(static_cast<float>(head_dim_));
  List<Block> blocks_;
  Scratch queries_;
  Arena::Lease visible_;
};

}  // namespace chaku::detail
