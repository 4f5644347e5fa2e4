#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "chaku/ops/affine.hpp"
#include "chaku/ops/lazy_rows.hpp"

namespace chaku::detail {

/// The part of a product that one kernel call computes: some panels of a matrix by some tokens.
struct Region {
  int matrix;
  int first_panel;
  int panels;
  int first_token;
  int tokens;
  std::byte* memory;  ///< the thread's own

  /// Its rows of the matrix that are not padding, of a matrix that has `rows`.
  int width(int rows) const { return std::min(panels * panel_rows, rows - first_panel * panel_rows); }

  /// The epilogue: calls `finish(token in the region, count, to)` for each piece of `out` that the region covers.
  template <class Finish>
  void deliver(const Rows& out, const Finish& finish) const {
    const int count = width(out.cols);
    for (int token = 0; count > 0 && token < tokens; ++token) {
      finish(token, count, out.row(first_token + token) + first_panel * panel_rows);
    }
  }
};

/// What one thread does for some matrices of one input. It normalises, rounds and packs a run of tokens into memory of
/// its own, and then multiplies them with region after region.
class RegionMultiplier {
 public:
  /// For regions of up to `tokens` by `panels`. A thread's memory holds two accumulators, one normalised row, the
  /// packed inputs, and their products with the right factors of any updates.
  RegionMultiplier(const Kernels& kernels, std::span<const Affine* const> affines, int tokens, int panels)
      : kernels_(kernels),
        matrices_(static_cast<int>(affines.size())),
        cols_(affines.front()->weights.cols()),
        sums_bytes_(sizeof(float) * padded(tokens) * round_up(panels * panel_rows, strip_rows)),
        bytes_(2 * sums_bytes_ + round_up(sizeof(float) * cols_, cache_line)) {
    for (int i = 0; i < matrices_; ++i) {
      affines_[i] = affines[i];
      inputs_[i] = bytes_;
      if (first_alike(i) == i) bytes_ += round_up(kernels.input_bytes(format(i), padded(tokens), cols_), cache_line);
      const WeightUpdate* const update = affines[i]->weights.update();
      if (update == nullptr) continue;
      reduced_[i] = bytes_;
      bytes_ += reduced_bytes(*update, padded(tokens));
      bytes_ += round_up(kernels.input_bytes(Format::f32, padded(tokens), update->rank), cache_line);
    }
  }

  /// Of a thread's memory.
  std::size_t bytes() const { return bytes_; }
  int matrices() const { return matrices_; }
  int panels_in(int index) const { return affines_[index]->weights.strips() * strip_panels; }

  /// Starts a stream of weights, so that memory is not idle while the tokens are packed.
  void prefetch(int index, int panel) const {
    const Weights& weights = affines_[index]->weights;
    const std::byte* const first = weights.panel(panel);
    const std::ptrdiff_t bytes = std::min<std::ptrdiff_t>(4096, weights.panel(panels_in(index)) - first);
    for (std::ptrdiff_t at = 0; at < bytes; at += line_bytes) __builtin_prefetch(first + at, 0, 2);
  }

  /// Packs the region's tokens. Token `i` is row `i` of `x` or, if there are `rows`, row `rows[i]`.
  void prepare(const Region& region, const LazyRows& x, const int* rows = nullptr) const {
    const int tokens = padded(region.tokens);
    for (int token = 0; token < tokens; ++token) {
      const int index = region.first_token + std::min(token, region.tokens - 1);
      const float* const row = x.read(kernels_, rows != nullptr ? rows[index] : index, 0, cols_,
                                      reinterpret_cast<float*>(region.memory + 2 * sums_bytes_));
      for (int i = 0; i < matrices_; ++i) {
        if (first_alike(i) == i) kernels_.prepare(format(i), row, token, tokens, cols_, region.memory + inputs_[i]);
        if (reduced_[i] != 0) reduce(i, region, row, token);
      }
    }
  }

  /// A region of matrix `index`'s product, [tokens, whole strips], in the thread's accumulator 0 or 1. If
  /// it is then to be delivered, `out` says where.
  Rows compute(int index, const Region& region, const Rows* out, int accumulator = 0) const {
    const auto& [weights, bias, scale, split] = *affines_[index];
    const Rows sums{reinterpret_cast<float*>(region.memory + accumulator * sums_bytes_), padded(region.tokens),
                    round_up(region.panels * panel_rows, strip_rows)};
    std::fill(sums.data, sums.row(sums.rows), 0.0F);
    const int count = region.width(weights.rows());
    const auto add_bias = [&, values = bias.values()] {
      for (int token = 0; !values.empty() && count > 0 && token < region.tokens; ++token)
        kernels_.add(&values[region.first_panel * panel_rows], count, sums.row(token));
    };
    if (weights.scale() == 1) add_bias();
    kernels_.multiply(
        {weights.format(), weights.panel(region.first_panel), region.panels, weights.cols(),
         region.memory + inputs_[first_alike(index)], sums.rows, sums.data, kernels_.tuning.streams,
         out != nullptr && count > 0 ? out->row(region.first_token) + region.first_panel * panel_rows : nullptr,
         out != nullptr ? static_cast<std::size_t>(out->cols) : 0});
    if (weights.scale() != 1) {
      kernels_.scale(sums.data, weights.scale(), sums.rows * sums.cols, sums.data);
      add_bias();
    }
    if (reduced_[index] != 0) apply_update(index, region, sums);
    if (scale != 1) kernels_.scale(sums.data, scale, sums.rows * sums.cols, sums.data);
    return sums;
  }

  /// Writes the region of its matrix's product to `out`.
  void write(const Region& region, const Rows& out) const {
    const Rows sums = compute(region.matrix, region, &out);
    region.deliver(out, [&](int token, int count, float* to) { std::copy_n(sums.row(token), count, to); });
  }

  /// Writes the region of `activation(matrix 0's product) * matrix 1's` to `out`.
  void write_gated(const Glu& unit, const Region& region, const Rows& out) const {
    const Rows gates = compute(0, region, nullptr, 0);
    const Rows ups = compute(1, region, &out, 1);
    region.deliver(
        out, [&](int token, int count, float* to) { kernels_.glu(unit, gates.row(token), ups.row(token), count, to); });
  }

 private:
  /// The kernels take more than a few tokens only in even numbers, so the last may be there twice.
  int padded(int tokens) const { return tokens <= kernels_.tuning.few_tokens ? tokens : round_up(tokens, 2); }

  /// Of `x right^T`, [tokens, rank]. Its packed form follows it.
  static std::size_t reduced_bytes(const WeightUpdate& update, int tokens) {
    return round_up(sizeof(float) * tokens * update.rank, cache_line);
  }

  /// Multiplies one token's row with the right factor of matrix `index`'s update.
  [[gnu::noinline]] void reduce(int index, const Region& region, const float* row, int token) const {
    const WeightUpdate& update = *affines_[index]->weights.update();
    const int tokens = padded(region.tokens);
    std::byte* const memory = region.memory + reduced_[index];
    float* const reduced = reinterpret_cast<float*>(memory) + token * update.rank;
    kernels_.dot_rows(update.right.data(), update.rank, cols_, row, reduced);
    if (update.left)
      kernels_.prepare(Format::f32, reduced, token, tokens, update.rank, memory + reduced_bytes(update, tokens));
  }

  /// Adds the product of that with the left factor, or puts it in place of the replaced rows' sums. Only an embedding
  /// and an output matrix have such rows, and neither has a bias.
  [[gnu::noinline]] void apply_update(int index, const Region& region, const Rows& sums) const {
    const WeightUpdate& update = *affines_[index]->weights.update();
    std::byte* const memory = region.memory + reduced_[index];
    if (update.left) {
      kernels_.multiply({Format::f32, update.left->panel(region.first_panel), region.panels, update.rank,
                         memory + reduced_bytes(update, sums.rows), sums.rows, sums.data, kernels_.tuning.streams});
    }
    const Rows reduced(reinterpret_cast<float*>(memory), sums.rows, update.rank);
    for (int i = 0; i < std::ssize(update.replaced); ++i) {
      const int row = update.replaced[i] - region.first_panel * panel_rows;
      if (row < 0 || row >= region.panels * panel_rows) continue;
      for (int token = 0; token < sums.rows; ++token) sums.row(token)[row] = reduced.row(token)[i];
    }
  }

  Format format(int index) const { return affines_[index]->weights.format(); }

  /// Matrices of one format share the packed input of the first of them.
  int first_alike(int index) const {
    int first = 0;
    while (format(first) != format(index)) ++first;
    return first;
  }

  const Kernels& kernels_;
  int matrices_;
  int cols_;
  std::size_t sums_bytes_;
  std::size_t bytes_;
  std::array<const Affine*, max_fused_matrices> affines_{};
  std::array<std::size_t, max_fused_matrices> inputs_{};   // where each lies in a thread's memory
  std::array<std::size_t, max_fused_matrices> reduced_{};  // the same; 0 for a matrix with no update
};

}  // namespace chaku::detail
