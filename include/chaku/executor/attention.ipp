#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "chaku/executor/attention.hpp"

namespace chaku::detail {

/// FlashAttention, shared between threads. The scores are never held whole: a kernel takes one segment of the cache at
/// a time, and the partial results are merged in order by an online softmax.
///
/// The work is cut into bundles. A bundle is the queries of a few tokens that share one KV head, so it reads each page
/// once for its whole group. With enough bundles, each goes to one thread. With few, as in MQA's decode, the threads
/// share each one's segments: split-K, as in Flash-Decoding. The merges have one order, so both give the same bits.
class AttentionJob {
 public:
  AttentionJob(Pass& pass, std::span<const Queries> sequences, int window, const Rows& q, const Rows& out)
      : pass_(pass),
        q_(q),
        out_(out),
        window_(window),
        kv_heads_(sequences.front().cache->kv_heads()),
        head_dim_(sequences.front().cache->head_dim()),
        group_(q.cols / head_dim_ / kv_heads_),
        bundle_rows_(group_ * std::min(q.rows, std::max(1, wanted_bundle_rows / group_))),
        runs_(pass, q.rows),
        queries_(pass, pass.threads(), round_up((bundle_rows_ + tallest_tile) * head_dim_, 16)),
        visible_(pass.arena(), sizeof(Visible) * pass.threads() * visible_stride()) {
    for (const auto& [cache, row, position, tokens] : sequences) {
      // The latest tokens have the most to read, so they go first.
      for (int end = tokens; end > 0; end -= bundle_rows_ / group_) {
        const int count = std::min(end, bundle_rows_ / group_);
        runs_.push_back({cache, row + end - count, position + end - count, count});
      }
    }
  }

  void run() {
    const int threads = pass_.threads();
    if (threads > 1 && bundles() < 4 * threads) return run_split_k();
    const Scratch partials(pass_, 2 * threads, bundle_rows_ * partial_size(head_dim_));
    pass_.pool().run(bundles(), [&](int first, int last, int thread) {
      float* const totals = partials.row(2 * thread);
      float* const later = partials.row(2 * thread + 1);
      for (int index = first; index < last; ++index) {
        const Bundle bundle = bundle_at(index);
        gather(bundle, thread);
        for (int segment = 0; segment < bundle.segments; ++segment) {
          attend(bundle, segment, thread, segment == 0 ? totals : later);
          if (segment > 0) pass_.kernels().merge(totals, later, bundle.rows, head_dim_);
        }
        normalise(bundle, totals, 0, bundle.rows);
      }
    });
  }

 private:
  static constexpr int wanted_bundle_rows = 96;

  struct Bundle : Queries {
    int index;
    int kv_head;
    int rows;  ///< tokens times the group's query heads
    int first_segment;
    int segments;
  };

  int bundles() const { return runs_.size() * kv_heads_; }
  int visible_stride() const { return round_up(bundle_rows_, 8); }
  Visible* visible(int thread) const { return visible_.data<Visible>() + thread * visible_stride(); }
  int first_visible(int position) const { return window_ > 0 ? std::max(0, position + 1 - window_) : 0; }

  Bundle bundle_at(int index) const {
    const Queries& run = runs_[index % runs_.size()];
    const int first = first_visible(run.position) / segment_positions;
    const int segments = ceil_div(run.position + run.tokens, segment_positions) - first;
    return {run, index, index / runs_.size(), run.tokens * group_, first, segments};
  }

  /// In rounds of `share` segments a bundle, so that the scratch memory does not grow with the sequence.
  void run_split_k() {
    const int share = ceil_div(std::max(32, 4 * pass_.threads()), bundles());
    const Scratch partials(pass_, bundles() * (share + 1), bundle_rows_ * partial_size(head_dim_));
    const auto partial = [&](const Bundle& bundle, int segment) {  // that of segment 0 becomes the totals
      return partials.row(bundle.index * (share + 1) + (segment == 0 ? 0 : 1 + segment % share));
    };
    int longest = 0;
    for (int index = 0; index < runs_.size(); ++index) longest = std::max(longest, bundle_at(index).segments);
    for (int start = 0; start < longest; start += share) {
      const int count = std::min(share, longest - start);
      pass_.pool().run(bundles() * count, [&](int first, int last, int thread) {
        for (int item = first; item < last; ++item) {
          const Bundle bundle = bundle_at(item / count);
          const int segment = start + item % count;
          if (item == first || segment == start) gather(bundle, thread);
          if (segment < bundle.segments) attend(bundle, segment, thread, partial(bundle, segment));
        }
      });
      pass_.for_each(bundles() * bundle_rows_, std::size_t{2} * count * head_dim_, [&](int item) {
        const Bundle bundle = bundle_at(item / bundle_rows_);
        const int row = item % bundle_rows_;
        if (row >= bundle.rows) return;
        const int at = row * partial_size(head_dim_);
        for (int segment = std::max(1, start); segment < std::min(start + count, bundle.segments); ++segment) {
          pass_.kernels().merge(partial(bundle, 0) + at, partial(bundle, segment) + at, 1, head_dim_);
        }
        if (start + count == longest) normalise(bundle, partial(bundle, 0), row, row + 1);
      });
    }
  }

  /// Copies the bundle's queries side by side for the kernel, and notes the positions that each one sees.
  void gather(const Bundle& bundle, int thread) const {
    const int width = group_ * head_dim_;
    float* to = queries_.row(thread);
    for (int token = 0; token < bundle.tokens; ++token, to += width) {
      std::copy_n(q_.row(bundle.row + token) + bundle.kv_head * width, width, to);
      const int position = bundle.position + token;
      std::fill_n(visible(thread) + token * group_, group_, Visible{first_visible(position), position + 1});
    }
    std::fill_n(to, tallest_tile * head_dim_, 0.0F);
  }

  void attend(const Bundle& bundle, int segment, int thread, float* partials) const {
    const bool is_last = segment + 1 == bundle.segments;
    const Bundle next = is_last ? bundle_at(std::min(bundle.index + 1, bundles() - 1)) : bundle;
    const int page = (bundle.first_segment + segment) * segment_pages;
    const int next_page = is_last ? next.first_segment * segment_pages : page + segment_pages;
    SegmentAttention job{.type = bundle.cache->type(),
                         .head_dim = head_dim_,
                         .scale = scale_,
                         .rows = bundle.rows,
                         .queries = queries_.row(thread),
                         .visible = visible(thread),
                         .position = page * page_positions,
                         .pages = {},
                         .next_pages = {},
                         .partials = partials};
    for (int i = 0; i < segment_pages; ++i) {
      job.pages[i] = bundle.cache->head(bundle.kv_head, page + i);
      job.next_pages[i] = next.cache->head(next.kv_head, next_page + i);
    }
    pass_.kernels().attend(job);
  }

  /// The softmax's last step: divides the bundle's rows [first, last) by their sums of weights, into the output.
  void normalise(const Bundle& bundle, const float* totals, int first, int last) const {
    for (int row = first; row < last; ++row) {
      const float* total = totals + row * partial_size(head_dim_);
      pass_.kernels().scale(total, 1 / total[partial_tail(head_dim_) + 1], head_dim_,
                            out_.row(bundle.row + row / group_) + (bundle.kv_head * group_ + row % group_) * head_dim_);
    }
  }

  Pass& pass_;
  Rows q_;
  Rows out_;
  int window_;
  int kv_heads_;
  int head_dim_;
  int group_;
  int bundle_rows_;
  float scale_ = 1 / std::sqrt(static_cast<float>(head_dim_));
  List<Queries> runs_;  // with each KV head, one makes a bundle
  Scratch queries_;
  Arena::Lease visible_;
};

CHAKU_INLINE void paged_attention(Pass& pass, std::span<const Queries> sequences, int window, const Rows& q,
                                  const Rows& out) {
  if (!sequences.empty()) AttentionJob(pass, sequences, window, q, out).run();
}

}  // namespace chaku::detail
