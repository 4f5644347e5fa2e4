#pragma once

#include <algorithm>
#include <array>

#include "chaku/executor/products.hpp"
#include "chaku/executor/tiling.hpp"

// How threads share a GEMM. Its output is cut into regions, by rows of the weights and by tokens. No sum is ever cut,
// so the result does not depend on the number of threads.
namespace chaku::detail {

/// The part of a product that one kernel call computes: some panels of a matrix by some tokens.
struct Region {
  int matrix;
  int first_panel;
  int panels;
  int first_token;
  int tokens;
  int thread;
};

/// One job: an input times several matrices. Each thread normalises, rounds and packs the tokens that it works on, into
/// memory of its own. Threads that share tokens repeat that, which costs less than a barrier and another core's cache.
class Multiplier {
 public:
  /// The job's regions cover the first `covered` matrices. Any others are as tall, and are computed along with them.
  Multiplier(Pass& pass, const LazyRows& x, std::span<const Affine* const> affines, int covered)
      : pass_(pass),
        x_(x),
        affines_(affines),
        covered_(covered),
        tiling_(choose_tiling(pass.kernels().tuning, pass.threads(), x.source().rows, strips(covered),
                              static_cast<int>(affines.size()) / covered)),
        memory_(pass.thread_memory()),
        prepared_(pass, pass.threads()) {
    memory_.reserve(lay_out());
    for (int thread = 0; thread < pass.threads(); ++thread) prepared_.push_back(-1);
    for (int i = 0; i < covered; ++i) items_ += items_in(i);
  }

  /// Calls `body(region)` on regions that cover the matrices and every token.
  template <class Body>
  void for_regions(const Body& body) const {
    const int tokens = x_.source().rows;
    pass_.pool().run(items_ * ceil_div(tokens, tiling_.tokens), [&](int first, int last, int thread) {
      for (int run = first / items_; run * items_ < last; ++run) {
        Region region{0, 0, 0, run * tiling_.tokens, std::min(tiling_.tokens, tokens - run * tiling_.tokens), thread};
        if (prepared_[thread] != region.first_token) {
          prefetch_weights(std::max(first - run * items_, 0));
          prepare(region);
        }
        for (; region.matrix < covered_; ++region.matrix) {
          const int end = panel_at(region.matrix, std::min(last - run * items_, items_));
          region.first_panel = panel_at(region.matrix, std::max(first - run * items_, 0));
          for (; region.first_panel < end; region.first_panel += region.panels) {
            region.panels = std::min(end - region.first_panel, tiling_.region_panels);
            body(region);
          }
        }
      }
    });
  }

  /// A region of matrix `index`'s product, [tokens, whole strips], in the thread's accumulator 0 or 1.
  Rows compute(int index, const Region& region, int accumulator = 0) const {
    const auto& [weights, bias] = *affines_[index];
    const Rows sums{reinterpret_cast<float*>(memory_.of(region.thread) + accumulator * sums_bytes_),
                    padded(region.tokens), round_up(region.panels * panel_rows, strip_rows)};
    std::fill(sums.data, sums.row(sums.rows), 0.0F);
    const int count = width(region, weights.rows());
    for (int token = 0; !bias.empty() && count > 0 && token < region.tokens; ++token) {
      std::copy_n(&bias.values()[region.first_panel * panel_rows], count, sums.row(token));
    }
    pass_.kernels().multiply({weights.format(), weights.panel(region.first_panel), region.panels, weights.cols(),
                              memory_.of(region.thread) + inputs_[first_alike(index)], sums.rows, sums.data,
                              pass_.kernels().tuning.streams});
    return sums;
  }

  /// The epilogue: calls `finish(token in the region, count, to)` for each piece of `out` that the region covers.
  template <class Finish>
  static void deliver(const Region& region, const Rows& out, const Finish& finish) {
    const int count = width(region, out.cols);
    for (int token = 0; count > 0 && token < region.tokens; ++token) {
      finish(token, count, out.row(region.first_token + token) + region.first_panel * panel_rows);
    }
  }

 private:
  /// The region's rows that are not padding.
  static int width(const Region& region, int rows) {
    return std::min(region.panels * panel_rows, rows - region.first_panel * panel_rows);
  }

  int strips(int matrices) const {
    int total = 0;
    for (int i = 0; i < matrices; ++i) total += affines_[i]->weights.strips();
    return total;
  }

  int panels_in(int index) const { return affines_[index]->weights.strips() * strip_panels; }
  int items_in(int index) const { return ceil_div(panels_in(index), tiling_.item_panels); }

  /// How far into matrix `index` the items before `item` reach. The matrices' items are interleaved evenly, so a
  /// thread's own range takes the same part of each, as it did when they were loaded.
  int panel_at(int index, std::int64_t item) const {
    for (int i = 0, rest = items_;; rest -= items_in(i++)) {
      const auto own = static_cast<int>(item * items_in(i) / rest);
      if (i == index) return std::min(own * tiling_.item_panels, panels_in(i));
      item -= own;
    }
  }

  /// The kernels take more than a few tokens only in even numbers, so the last may be there twice.
  int padded(int tokens) const { return tokens <= pass_.kernels().tuning.few_tokens ? tokens : round_up(tokens, 2); }

  Format format(int index) const { return affines_[index]->weights.format(); }

  /// Matrices of one format share the packed input of the first of them.
  int first_alike(int index) const {
    int first = 0;
    while (format(first) != format(index)) ++first;
    return first;
  }

  /// A thread's memory holds two accumulators, one normalised row, and the packed inputs. Returns its size.
  std::size_t lay_out() {
    const int cols = x_.source().cols;
    const int tokens = padded(tiling_.tokens);
    sums_bytes_ = sizeof(float) * tokens * round_up(tiling_.region_panels * panel_rows, strip_rows);
    std::size_t bytes = 2 * sums_bytes_ + round_up(sizeof(float) * cols, cache_line);
    for (int i = 0; i < std::ssize(affines_); ++i) {
      inputs_[i] = bytes;
      if (first_alike(i) == i) bytes += round_up(pass_.kernels().input_bytes(format(i), tokens, cols), cache_line);
    }
    return bytes;
  }

  /// Starts the streams of weights from `item` on, so that memory is not idle while the tokens are packed.
  void prefetch_weights(int item) const {
    for (int i = 0; i < std::ssize(affines_); ++i) {
      const Weights& weights = affines_[i]->weights;
      const std::byte* const first = weights.panel(panel_at(i < covered_ ? i : 0, item));
      const std::ptrdiff_t bytes = std::min<std::ptrdiff_t>(4096, weights.panel(panels_in(i)) - first);
      for (std::ptrdiff_t at = 0; at < bytes; at += line_bytes) __builtin_prefetch(first + at, 0, 2);
    }
  }

  /// Packs the region's tokens.
  void prepare(const Region& region) const {
    prepared_[region.thread] = region.first_token;
    const Kernels& kernels = pass_.kernels();
    const int cols = x_.source().cols;
    const int tokens = padded(region.tokens);
    std::byte* const own = memory_.of(region.thread);
    for (int token = 0; token < tokens; ++token) {
      const float* const row = x_.read(kernels, region.first_token + std::min(token, region.tokens - 1), 0, cols,
                                       reinterpret_cast<float*>(own + 2 * sums_bytes_));
      for (int i = 0; i < std::ssize(affines_); ++i) {
        if (first_alike(i) == i) kernels.prepare(format(i), row, token, tokens, cols, own + inputs_[i]);
      }
    }
  }

  Pass& pass_;
  const LazyRows& x_;
  std::span<const Affine* const> affines_;
  int covered_;
  Tiling tiling_;
  int items_ = 0;  // for each run of tokens
  std::size_t sums_bytes_ = 0;
  std::array<std::size_t, max_fused_matrices> inputs_{};  // where each lies in a thread's memory
  ThreadMemory& memory_;
  List<int> prepared_;  // the first of the tokens that each thread has packed
};

CHAKU_INLINE void multiply(Pass& pass, const LazyRows& x, std::span<const Affine* const> affines,
                           std::span<const Rows> outs) {
  const Multiplier multiplier(pass, x, affines, static_cast<int>(affines.size()));
  multiplier.for_regions([&](const Region& region) {
    const Rows sums = multiplier.compute(region.matrix, region);
    Multiplier::deliver(region, outs[region.matrix],
                        [&](int token, int count, float* to) { std::copy_n(sums.row(token), count, to); });
  });
}

CHAKU_INLINE void multiply_add(Pass& pass, const LazyRows& x, const Affine& affine, const Rows& out) {
  const std::array affines{&affine};
  const Multiplier multiplier(pass, x, affines, 1);
  multiplier.for_regions([&](const Region& region) {
    const Rows sums = multiplier.compute(0, region);
    Multiplier::deliver(region, out,
                        [&](int token, int count, float* to) { pass.kernels().add(sums.row(token), count, to); });
  });
}

CHAKU_INLINE void multiply_gated(Pass& pass, const LazyRows& x, const Affine& gate, const Affine& up, const Rows& out) {
  const std::array affines{&gate, &up};
  const Multiplier multiplier(pass, x, affines, 1);
  multiplier.for_regions([&](const Region& region) {
    const Rows gates = multiplier.compute(0, region, 0);
    const Rows ups = multiplier.compute(1, region, 1);
    Multiplier::deliver(region, out, [&](int token, int count, float* to) {
      pass.kernels().swiglu(gates.row(token), ups.row(token), count, to);
    });
  });
}

}  // namespace chaku::detail
