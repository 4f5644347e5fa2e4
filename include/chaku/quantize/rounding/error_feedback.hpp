#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "chaku/calibrate/cholesky.hpp"
#include "chaku/quantize/rounding/block_rounder.hpp"

namespace chaku::detail {

/// Rounds each row `w` of a matrix to the `q` that makes `|R (w - q) + z|` small, for an upper triangular `R`. Entry
/// `j` of that vector depends only on the columns from `j` on. So it rounds from the last column to the first, each to
/// cancel the errors so far. That is GPTQ's result, with the factor of `H` itself in place of that of its inverse.
class ErrorFeedback {
 public:
  /// Column `j` of `upper` is the matrices' column `order[j]`. That order keeps the columns of a group together, and
  /// of a block, for blocks of up to `block`.
  ErrorFeedback(const Matrix& upper, std::span<const int> order, int block)
      : upper_(upper), order_(order), block_(block), inverses_(upper.rows(), block) {
    for (int first = 0; first < size(); first += block) {
      inverses_.middleRows(first, block) = calibrating::upper_inverse(upper.block(first, first, block, block));
    }
  }

  /// `weights` is [rows, cols] in the file's order, and `offsets` has each row's `z` as a column.
  void round(Pass& pass, Format format, const Matrix& weights, const Matrix& offsets, std::byte* out) const {
    const auto rows = static_cast<int>(weights.rows());
    ThreadMemory& memory = pass.thread_memory();
    memory.reserve(calibrating::TileMultiplier::bytes(pass.kernels()));
    pass.pool().run(ceil_div(rows, width), [&](int first, int last, int thread) {
      Band band(*this, pass.kernels(), memory.of(thread), format);
      for (int top = first * width; top < std::min(rows, last * width); top += width) {
        band.load(weights, offsets, top);
        band.round(out + top * stored_bytes(format, size()));
      }
    });
  }

 private:
  static constexpr int width = 4 * block_lanes;
  /// The errors from beyond a run of this many columns reach it in one large product.
  static constexpr int run = 256;

  /// The `width` rows that one thread rounds together. They are held transposed, a row to each lane.
  class Band {
   public:
    Band(const ErrorFeedback& owner, const Kernels& kernels, std::byte* memory, Format format)
        : owner_(owner),
          kernels_(kernels),
          multiplier_(kernels, memory),
          spec_(info(format)),
          rounders_(width / block_lanes, BlockRounder(format)),
          weights_(owner.size(), width),
          sums_(owner.size(), width),
          targets_(spec_.block, width) {}

    void load(const Matrix& weights, const Matrix& offsets, int top) {
      rows_ = std::min(width, static_cast<int>(weights.rows()) - top);
      weights_.rightCols(width - rows_).setZero();
      sums_.rightCols(width - rows_).setZero();
      for (int j = 0; j < owner_.size(); ++j) {
        const float* const column = &weights(top, owner_.order_[j]);
        for (int row = 0; row < rows_; ++row) weights_(j, row) = column[row * weights.cols()];
      }
      sums_.leftCols(rows_) = offsets.middleCols(top, rows_);
    }

    void round(std::byte* out) {
      const int size = owner_.size();
      for (int start = (size - 1) / run * run; start >= 0; start -= run) {
        const int end = std::min(start + run, size);
        Eigen::Ref<Matrix> sums = sums_.middleRows(start, end - start);
        for (int top = 0; end < size && top < end - start; top += calibrating::TileMultiplier::tile_rows) {
          multiplier_.add(sums, 1, owner_.upper_.block(start, end, end - start, size - end),
                          weights_.bottomRows(size - end), top, 0);
        }
        for (int first = end - spec_.block; first >= start; first -= spec_.block) round_block(first, end, out);
      }
    }

   private:
    int used_rounders() const { return ceil_div(rows_, block_lanes); }

    /// `end` is that of the block's run.
    void round_block(int first, int end, std::byte* out) {
      if (spec_.two_level()) {
        find_targets(first, spec_.block);
        for (int i = 0; i < used_rounders(); ++i) rounders_[i].choose_factors(&targets_(0, i * block_lanes), width);
      }
      for (int at = first + spec_.block - spec_.group; at >= first; at -= spec_.group) {
        const int next = at + spec_.group;
        if (next < end) {
          kernels_.multiply_small({.rows = spec_.group,
                                   .depth = end - next,
                                   .cols = width,
                                   .left = &owner_.upper_(at, next),
                                   .row_stride = owner_.size(),
                                   .right = &weights_(next, 0),
                                   .start = &sums_(at, 0),
                                   .out = &sums_(at, 0)});
        }
        round_group(at);
      }
      const std::size_t row_bytes = std::size_t{1} * owner_.size() / spec_.block * spec_.block_bytes;
      out += owner_.order_[first] / spec_.block * spec_.block_bytes;
      for (int row = 0; row < rows_; ++row)
        rounders_[row / block_lanes].store(row % block_lanes, out + row * row_bytes);
    }

    /// The values of these columns that would cancel their sums exactly.
    void find_targets(int first, int count) {
      kernels_.multiply_small({.rows = count,
                               .depth = count,
                               .cols = width,
                               .left = &owner_.inverses_(first, first % owner_.block_),
                               .row_stride = owner_.block_,
                               .right = &sums_(first, 0),
                               .start = &weights_(first, 0),
                               .out = targets_.data()});
    }

    void round_group(int first) {
      find_targets(first, spec_.group);
      std::array<std::uint8_t, WeightGroup::largest> places{};
      std::array<float, WeightGroup::largest * WeightGroup::largest> feedback;
      for (int j = 0; j < spec_.group; ++j) {
        places[j] = static_cast<std::uint8_t>(owner_.order_[first + j] % spec_.block);
        const float* const row = &owner_.upper_(first + j, first);
        for (int i = j + 1; i < spec_.group; ++i) feedback[j * WeightGroup::largest + i] = row[i] / row[j];
      }
      for (int i = 0; i < used_rounders(); ++i) {
        WeightGroup& group = rounders_[i].group;
        group.feedback = feedback.data();
        for (int j = 0; j < spec_.group; ++j) {
          std::copy_n(&targets_(j, i * block_lanes), block_lanes, group.weights[j].begin());
          group.costs[j].fill(owner_.upper_(first + j, first + j) * owner_.upper_(first + j, first + j));
        }
        rounders_[i].round<true>(places.data());
        for (int j = 0; j < spec_.group; ++j) {
          float* const weights = &weights_(first + j, i * block_lanes);
          for (int l = 0; l < block_lanes; ++l) weights[l] -= group.weights[j][l] - rounders_[i].error(j)[l];
        }
      }
    }

    const ErrorFeedback& owner_;
    const Kernels& kernels_;
    calibrating::TileMultiplier multiplier_;
    FormatInfo spec_;
    std::vector<BlockRounder> rounders_;
    int rows_ = 0;
    Matrix weights_;  // [column, row]; once a column is rounded, `w - q`
    Matrix sums_;     // the same: `z`, and `R` times those errors
    Matrix targets_;
  };

  int size() const { return static_cast<int>(upper_.rows()); }

  const Matrix& upper_;
  std::span<const int> order_;
  int block_;
  Matrix inverses_;  // of the blocks on its diagonal, one above the other
};

}  // namespace chaku::detail
