#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "chaku/base/weights.hpp"
#include "chaku/kernels/pass.hpp"

// Matrix products, shared between threads. Work is cut by rows of the weights and by tokens, and never along a sum.
namespace chaku::detail {

/// `y = x * weights^T + bias`
struct Affine {
  Weights weights;
  std::vector<float> bias{};  ///< empty for none
};

/// Some strips of a matrix by some tokens.
struct Tile {
  int first_strip;
  int strips;
  int first_token;
  int tokens;
  int thread;
};

/// One input, prepared for `Count` matrices, and each thread's room for their sums.
template <std::size_t Count>
class Multiplier {
 public:
  Multiplier(Pass& pass, Rows x, const std::array<const Affine*, Count>& affines)
      : pass_(pass),
        affines_(affines),
        tokens_(x.rows),
        padded_(x.rows == 1 ? 1 : round_up(x.rows, 2)),
        room_(strip_rows * (x.rows == 1 ? most_strips : std::min(padded_, most_tokens))),
        inputs_(pass.arena(), place_inputs(x.cols)),
        sums_(pass, 2 * pass.pool().threads(), room_) {
    pass.each(padded_, x.cols, [&](int token) {
      for (std::size_t i = 0; i < Count; ++i) {
        if (first_alike(i) != i) continue;
        pass.kernels().prepare(format(i), x.row(std::min(token, tokens_ - 1)), token, padded_, x.cols, input(i));
      }
    });
  }

  /// Calls `body(tile)` on tiles that cover `strips` strips and every token.
  template <class Body>
  void for_tiles(int strips, const Body& body) const {
    // The tokens are cut finer where the strips alone would leave threads idle.
    const int cuts = std::max(ceil_div(padded_, most_tokens), ceil_div(4 * (pass_.pool().threads() - 1), strips));
    const int block = std::min(most_tokens, round_up(ceil_div(padded_, cuts), fewest_tokens));
    pass_.pool().run(strips * ceil_div(tokens_, block), [&](int item, int last, int thread) {
      while (item < last) {
        const int first_token = item / strips * block;
        const int taken = tokens_ == 1 ? std::min(last - item, most_strips) : 1;
        body(Tile{item % strips, taken, first_token, std::min(block, tokens_ - first_token), thread});
        item += taken;
      }
    });
  }

  /// A tile of matrix `index`'s product, [tokens, strips * strip_rows], in one of the thread's two rooms.
  Rows compute(std::size_t index, const Tile& tile, int room = 0) const {
    const auto& [weights, bias] = *affines_[index];
    const Rows sums{sums_.row(2 * tile.thread + room), padded_ == 1 ? 1 : round_up(tile.tokens, 2),
                    tile.strips * strip_rows};
    std::fill(sums.data, sums.row(sums.rows), 0.0F);
    for (int token = 0; !bias.empty() && token < tile.tokens; ++token) {
      std::copy_n(&bias[tile.first_strip * strip_rows], width(tile, weights.rows()), sums.row(token));
    }
    pass_.kernels().multiply({weights.format(), weights.strip(tile.first_strip), tile.strips, weights.cols(),
                              input(index), padded_, tile.first_token, sums.rows, sums.data, pass_.kernels().streams});
    return sums;
  }

  /// Calls `finish(token in the tile, count, to)` for each piece of `out` that the tile covers.
  template <class Finish>
  static void deliver(const Tile& tile, Rows out, const Finish& finish) {
    for (int token = 0; token < tile.tokens; ++token) {
      finish(token, width(tile, out.cols), out.row(tile.first_token + token) + tile.first_strip * strip_rows);
    }
  }

 private:
  static constexpr int most_strips = 32;   ///< in a tile of one token
  static constexpr int most_tokens = 516;  ///< in a tile, whose sums stay in the second-level cache
  static constexpr int fewest_tokens = 12;

  static int width(const Tile& tile, int rows) {
    return std::min(tile.strips * strip_rows, rows - tile.first_strip * strip_rows);
  }

  Format format(std::size_t index) const { return affines_[index]->weights.format(); }
  std::byte* input(std::size_t index) const { return inputs_.data() + offsets_[first_alike(index)]; }

  std::size_t first_alike(std::size_t index) const {
    std::size_t first = 0;
    while (format(first) != format(index)) ++first;
    return first;
  }

  std::size_t place_inputs(int cols) {
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < Count; ++i) {
      offsets_[i] = bytes;
      if (first_alike(i) == i) bytes += round_up(pass_.kernels().input_bytes(format(i), padded_, cols), cache_line);
    }
    return bytes;
  }

  Pass& pass_;
  std::array<const Affine*, Count> affines_;
  int tokens_;
  int padded_;  // kernels take one token or an even number, so the last may be there twice
  int room_;
  std::array<std::size_t, Count> offsets_{};
  Arena::Lease inputs_;
  Scratch sums_;
};

/// `outs[i] = affines[i](x)`, as one job.
template <std::size_t Count>
void multiply(Pass& pass, Rows x, const std::array<const Affine*, Count>& affines,
              const std::array<Rows, Count>& outs) {
  const Multiplier<Count> multiplier(pass, x, affines);
  std::array<int, Count + 1> starts{};
  for (std::size_t i = 0; i < Count; ++i) starts[i + 1] = starts[i] + affines[i]->weights.strips();
  multiplier.for_tiles(starts.back(), [&](const Tile& whole) {
    for (std::size_t i = 0; i < Count; ++i) {
      Tile tile = whole;
      tile.first_strip = std::max(whole.first_strip - starts[i], 0);
      tile.strips = std::min(whole.first_strip + whole.strips, starts[i + 1]) - starts[i] - tile.first_strip;
      if (tile.strips <= 0) continue;
      const Rows sums = multiplier.compute(i, tile);
      multiplier.deliver(tile, outs[i],
                         [&](int token, int count, float* to) { std::copy_n(sums.row(token), count, to); });
    }
  });
}

/// `out += affine(x)`
inline void multiply_add(Pass& pass, Rows x, const Affine& affine, Rows out) {
  const Multiplier<1> multiplier(pass, x, {&affine});
  multiplier.for_tiles(affine.weights.strips(), [&](const Tile& tile) {
    const Rows sums = multiplier.compute(0, tile);
    multiplier.deliver(tile, out,
                       [&](int token, int count, float* to) { pass.kernels().add(sums.row(token), count, to); });
  });
}

/// `out = silu(gate(x)) * up(x)`
inline void multiply_gated(Pass& pass, Rows x, const Affine& gate, const Affine& up, Rows out) {
  const Multiplier<2> multiplier(pass, x, {&gate, &up});
  multiplier.for_tiles(gate.weights.strips(), [&](const Tile& tile) {
    const Rows gates = multiplier.compute(0, tile, 0);
    const Rows ups = multiplier.compute(1, tile, 1);
    multiplier.deliver(tile, out, [&](int token, int count, float* to) {
      pass.kernels().swiglu(gates.row(token), ups.row(token), count, to);
    });
  });
}

}  // namespace chaku::detail
