#pragma once

#include <algorithm>
#include <array>

#include "chaku/executor/products.hpp"

// How threads share a GEMM. Its output is cut into regions, by rows of the weights and by tokens. No sum is ever cut,
// so the result does not depend on the number of threads.
namespace chaku::detail {

/// The part of a product that one kernel call computes: some strips of a matrix by some tokens.
struct Region {
  int first_strip;
  int strips;
  int first_token;
  int tokens;
  int thread;
};

/// One input, rounded and packed once for several matrices, and two accumulators for each thread.
class Multiplier {
 public:
  Multiplier(Pass& pass, const Rows& x, std::span<const Affine* const> affines)
      : pass_(pass),
        affines_(affines),
        tokens_(x.rows),
        padded_(x.rows == 1 ? 1 : round_up(x.rows, 2)),
        inputs_(pass.arena(), place_inputs(x.cols)),
        sums_(pass, 2 * pass.threads(), strip_rows * (x.rows == 1 ? most_strips : std::min(padded_, most_tokens))) {
    pass.for_each(padded_, x.cols, [&](int token) {
      for (std::size_t i = 0; i < affines_.size(); ++i) {
        if (first_alike(i) != i) continue;
        pass.kernels().prepare(format(i), x.row(std::min(token, tokens_ - 1)), token, padded_, x.cols, input(i));
      }
    });
  }

  /// Calls `body(region)` on regions that cover `strips` strips and every token.
  template <class Body>
  void for_regions(int strips, const Body& body) const {
    if (tokens_ == 0) return;
    // The tokens are cut finer where the strips alone would leave threads idle.
    const int cuts = std::max(ceil_div(padded_, most_tokens), ceil_div(4 * (pass_.threads() - 1), strips));
    const int height = std::min(most_tokens, round_up(ceil_div(padded_, cuts), fewest_tokens));
    pass_.pool().run(strips * ceil_div(tokens_, height), [&](int item, int last, int thread) {
      while (item < last) {
        const int first_token = item / strips * height;
        const int taken = tokens_ == 1 ? std::min(last - item, most_strips) : 1;
        body(Region{item % strips, taken, first_token, std::min(height, tokens_ - first_token), thread});
        item += taken;
      }
    });
  }

  /// A region of matrix `index`'s product, [tokens, strips * strip_rows], in the thread's accumulator 0 or 1.
  Rows compute(std::size_t index, const Region& region, int accumulator = 0) const {
    const auto& [weights, bias] = *affines_[index];
    const Rows sums{sums_.row(2 * region.thread + accumulator), padded_ == 1 ? 1 : round_up(region.tokens, 2),
                    region.strips * strip_rows};
    std::fill(sums.data, sums.row(sums.rows), 0.0F);
    for (int token = 0; !bias.empty() && token < region.tokens; ++token) {
      std::copy_n(&bias.values()[region.first_strip * strip_rows], width(region, weights.rows()), sums.row(token));
    }
    pass_.kernels().multiply({weights.format(), weights.strip(region.first_strip), region.strips, weights.cols(),
                              input(index), padded_, region.first_token, sums.rows, sums.data,
                              pass_.kernels().streams});
    return sums;
  }

  /// The epilogue: calls `finish(token in the region, count, to)` for each piece of `out` that the region covers.
  template <class Finish>
  static void deliver(const Region& region, const Rows& out, const Finish& finish) {
    for (int token = 0; token < region.tokens; ++token) {
      finish(token, width(region, out.cols), out.row(region.first_token + token) + region.first_strip * strip_rows);
    }
  }

 private:
  static constexpr int most_strips = 32;   ///< in a region of one token
  static constexpr int most_tokens = 516;  ///< in a region, whose sums stay in the second-level cache
  static constexpr int fewest_tokens = 12;

  static int width(const Region& region, int rows) {
    return std::min(region.strips * strip_rows, rows - region.first_strip * strip_rows);
  }

  Format format(std::size_t index) const { return affines_[index]->weights.format(); }
  std::byte* input(std::size_t index) const { return inputs_.data() + offsets_[first_alike(index)]; }

  /// Matrices of one format share the packed input of the first of them.
  std::size_t first_alike(std::size_t index) const {
    std::size_t first = 0;
    while (format(first) != format(index)) ++first;
    return first;
  }

  /// Sets each packed input's offset, and returns their total size.
  std::size_t place_inputs(int cols) {
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < affines_.size(); ++i) {
      offsets_[i] = bytes;
      if (first_alike(i) == i) bytes += round_up(pass_.kernels().input_bytes(format(i), padded_, cols), cache_line);
    }
    return bytes;
  }

  Pass& pass_;
  std::span<const Affine* const> affines_;
  int tokens_;
  int padded_;  // kernels take one token or an even number, so the last may be there twice
  std::array<std::size_t, max_fused_matrices> offsets_{};
  Arena::Lease inputs_;
  Scratch sums_;
};

CHAKU_INLINE void multiply(Pass& pass, const Rows& x, std::span<const Affine* const> affines,
                           std::span<const Rows> outs) {
  const Multiplier multiplier(pass, x, affines);
  std::array<int, max_fused_matrices + 1> starts{};  // the matrices' strips are numbered one after another
  for (std::size_t i = 0; i < affines.size(); ++i) starts[i + 1] = starts[i] + affines[i]->weights.strips();
  multiplier.for_regions(starts[affines.size()], [&](const Region& whole) {
    for (std::size_t i = 0; i < affines.size(); ++i) {
      Region region = whole;
      region.first_strip = std::max(whole.first_strip - starts[i], 0);
      region.strips = std::min(whole.first_strip + whole.strips, starts[i + 1]) - starts[i] - region.first_strip;
      if (region.strips <= 0) continue;
      const Rows sums = multiplier.compute(i, region);
      Multiplier::deliver(region, outs[i],
                          [&](int token, int count, float* to) { std::copy_n(sums.row(token), count, to); });
    }
  });
}

CHAKU_INLINE void multiply_add(Pass& pass, const Rows& x, const Affine& affine, const Rows& out) {
  const std::array affines{&affine};
  const Multiplier multiplier(pass, x, affines);
  multiplier.for_regions(affine.weights.strips(), [&](const Region& region) {
    const Rows sums = multiplier.compute(0, region);
    Multiplier::deliver(region, out,
                        [&](int token, int count, float* to) { pass.kernels().add(sums.row(token), count, to); });
  });
}

CHAKU_INLINE void multiply_gated(Pass& pass, const Rows& x, const Affine& gate, const Affine& up, const Rows& out) {
  const std::array affines{&gate, &up};
  const Multiplier multiplier(pass, x, affines);
  multiplier.for_regions(gate.weights.strips(), [&](const Region& region) {
    const Rows gates = multiplier.compute(0, region, 0);
    const Rows ups = multiplier.compute(1, region, 1);
    Multiplier::deliver(region, out, [&](int token, int count, float* to) {
      pass.kernels().swiglu(gates.row(token), ups.row(token), count, to);
    });
  });
}

}  // namespace chaku::detail
