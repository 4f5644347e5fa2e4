#pragma once

#include <algorithm>
#include <array>

#include "chaku/ops/product_observer.hpp"
#include "chaku/ops/products.hpp"
#include "chaku/ops/region_multiplier.hpp"
#include "chaku/ops/tiling.hpp"

// How threads share a GEMM. Its output is cut into regions, by rows of the weights and by tokens. No sum is ever cut,
// so the result does not depend on the number of threads.
namespace chaku::detail {

/// One job: an input times several matrices. Threads that share tokens each pack them, which costs less than a barrier
/// and another core's cache.
class ProductJob {
 public:
  /// The job's regions cover the first `covered` matrices. Any others are as tall, and are computed along with them.
  ProductJob(Pass& pass, const LazyRows& x, std::span<const Affine* const> affines, int covered)
      : pass_(pass),
        x_(x),
        covered_(covered),
        tiling_(choose_tiling(pass.kernels().tuning, pass.threads(), x.source().rows, strips(affines.first(covered)),
                              static_cast<int>(affines.size()) / covered)),
        multiplier_(pass.kernels(), affines, tiling_.tokens, tiling_.region_panels),
        memory_(pass.thread_memory()),
        prepared_(pass, pass.threads()) {
    memory_.reserve(multiplier_.bytes());
    for (int thread = 0; thread < pass.threads(); ++thread) prepared_.push_back(-1);
    for (int i = 0; i < covered; ++i) items_ += items_in(i);
  }

  /// Calls `body(multiplier, region)` on regions that cover the matrices and every token.
  template <class Body>
  void run(const Body& body) const {
    const int tokens = x_.source().rows;
    pass_.pool().run(items_ * ceil_div(tokens, tiling_.tokens), [&](int first, int last, int thread) {
      for (int run = first / items_; run * items_ < last; ++run) {
        const int start = run * tiling_.tokens;
        Region region{0, 0, 0, start, std::min(tiling_.tokens, tokens - start), memory_.of(thread)};
        if (prepared_[thread] != start) {
          prefetch_weights(std::max(first - run * items_, 0));
          multiplier_.prepare(region, x_);
          prepared_[thread] = start;
        }
        for (; region.matrix < covered_; ++region.matrix) {
          const int end = panel_at(region.matrix, std::min(last - run * items_, items_));
          region.first_panel = panel_at(region.matrix, std::max(first - run * items_, 0));
          for (; region.first_panel < end; region.first_panel += region.panels) {
            region.panels = std::min(end - region.first_panel, tiling_.region_panels);
            body(multiplier_, region);
          }
        }
      }
    });
  }

 private:
  static int strips(std::span<const Affine* const> affines) {
    int total = 0;
    for (const Affine* affine : affines) total += affine->weights.strips();
    return total;
  }

  int items_in(int index) const { return ceil_div(multiplier_.panels_in(index), tiling_.item_panels); }

  /// How far into matrix `index` the items before `item` reach. The matrices' items are interleaved evenly, so a
  /// thread's own range takes the same part of each, as it did when they were loaded.
  int panel_at(int index, std::int64_t item) const {
    for (int i = 0, rest = items_;; rest -= items_in(i++)) {
      const auto own = static_cast<int>(item * items_in(i) / rest);
      if (i == index) return std::min(own * tiling_.item_panels, multiplier_.panels_in(i));
      item -= own;
    }
  }

  void prefetch_weights(int item) const {
    for (int i = 0; i < multiplier_.matrices(); ++i) multiplier_.prefetch(i, panel_at(i < covered_ ? i : 0, item));
  }

  Pass& pass_;
  const LazyRows& x_;
  int covered_;
  Tiling tiling_;
  RegionMultiplier multiplier_;
  int items_ = 0;  // for each run of tokens
  ThreadMemory& memory_;
  List<int> prepared_;  // the first of the tokens that each thread has packed
};

CHAKU_INLINE void multiply(Pass& pass, const LazyRows& x, std::span<const Affine* const> affines,
                           std::span<const Rows> outs) {
  if (pass.product_observer != nullptr) pass.product_observer->before_product(x, affines, nullptr);
  const ProductJob job(pass, x, affines, static_cast<int>(affines.size()));
  job.run(
      [&](const RegionMultiplier& multiplier, const Region& region) { multiplier.write(region, outs[region.matrix]); });
}

CHAKU_INLINE void multiply_add(Pass& pass, const LazyRows& x, const Affine& affine, const Rows& out) {
  if (pass.product_observer != nullptr) pass.product_observer->before_product(x, std::array{&affine}, &out);
  const ProductJob job(pass, x, std::array{&affine}, 1);
  job.run([&](const RegionMultiplier& multiplier, const Region& region) {
    const Rows sums = multiplier.compute(0, region, &out);
    region.deliver(out, [&](int token, int count, float* to) { pass.kernels().add(sums.row(token), count, to); });
  });
}

CHAKU_INLINE void multiply_gated(Pass& pass, const Glu& unit, const LazyRows& x, const Affine& gate, const Affine& up,
                                 const Rows& out) {
  if (pass.product_observer != nullptr) pass.product_observer->before_product(x, std::array{&gate, &up}, nullptr);
  const ProductJob job(pass, x, std::array{&gate, &up}, 1);
  job.run([&](const RegionMultiplier& multiplier, const Region& region) { multiplier.write_gated(unit, region, out); });
}

/// An item is a strip by one head's input for a run of tokens. A strip that has rows of two heads is computed for both.
CHAKU_INLINE void multiply_by_head(Pass& pass, const Rows& x, const Affine& affine, int heads, const Rows& out) {
  const int height = affine.weights.rows() / heads;
  const int strips = ceil_div(height, strip_rows) + (height % strip_rows != 0 ? 1 : 0);  // the most that a head touches
  const int run = std::clamp(x.rows, 1, longest_run);
  const int region_panels = std::min(widest_region(pass.kernels().tuning, run), strips * strip_panels);
  const RegionMultiplier multiplier(pass.kernels(), std::array{&affine}, run, region_panels);
  ThreadMemory& memory = pass.thread_memory();
  memory.reserve(multiplier.bytes());
  List<int> prepared(pass, pass.threads());  // the input that each thread has packed
  for (int thread = 0; thread < pass.threads(); ++thread) prepared.push_back(-1);

  pass.pool().run(ceil_div(x.rows, run) * heads * strips, [&](int first, int last, int thread) {
    for (int input = first / strips; input * strips < last; ++input) {
      const int head = input % heads;
      const int start = input / heads * run;
      const int top = head * height;
      const auto panel_at = [&](int item) {
        const int strip = top / strip_rows + std::max(item - input * strips, 0);
        return std::min(strip, ceil_div(top + height, strip_rows)) * strip_panels;
      };
      Region region{0, panel_at(first), 0, start, std::min(run, x.rows - start), memory.of(thread)};
      if (prepared[thread] != input) {
        multiplier.prefetch(0, region.first_panel);
        multiplier.prepare(region, LazyRows(Rows(x.data + head * (x.cols / heads), x.rows, x.cols)));
        prepared[thread] = input;
      }
      const Rows shifted(out.data + head * (out.cols / heads) - top, out.rows, out.cols);  // a column to each row
      for (const int end = panel_at(last); region.first_panel < end; region.first_panel += region.panels) {
        region.panels = std::min(end - region.first_panel, region_panels);
        const Rows sums = multiplier.compute(0, region, &shifted);
        const int base = region.first_panel * panel_rows;
        const int from = std::max(base, top);
        const int count = std::min(base + region.panels * panel_rows, top + height) - from;
        for (int token = 0; token < region.tokens; ++token) {
          std::copy_n(sums.row(token) + from - base, count, shifted.row(start + token) + from);
        }
      }
    }
  });
}

}  // namespace chaku::detail
