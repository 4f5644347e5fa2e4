#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/finite.hpp"
#include "chaku/calibrate/median.hpp"
#include "chaku/quant/weights.hpp"
#include "chaku/quantize/rounding/error_feedback.hpp"

// Rounds the matrices of one product, given its inputs. docs/quantize.md has the steps.
namespace chaku::detail {

/// What the calibration shows of a product. Each matrix has a row to a token, which is scaled by that token's weight.
struct ProductSamples {
  Matrix inputs;        ///< in the model as it is rounded so far
  Matrix input_drift;   ///< the original model's inputs, less those. Empty to aim at nothing but the matrix itself.
  Matrix output_drift;  ///< the same for what the product is added to, if it is; else empty
  float tokens = 0;     ///< how many tokens of equal weight these are worth
  /// Null, or the upper triangle of `x^T x` over more tokens, to add some of. An expert may see too few of its own.
  const Matrix* pooled = nullptr;
  float pooled_share = 0;
};

inline void check_inputs(const ProductSamples& samples, std::string_view name) {
  for (const Matrix* const rows : {&samples.inputs, &samples.input_drift}) {
    if (all_within({rows->data(), static_cast<std::size_t>(rows->size())}, 1e15F)) continue;
    fail(ErrorCode::bad_file, "the inputs of ", name, " overflow on the calibration text: the weights are damaged");
  }
}

/// A matrix to be rounded.
struct RoundingTarget {
  const Weights& original;
  Format format;
  std::byte* out;  ///< for its stored rows
};

/// Sorts columns by their `sizes`, largest last, as far as each run of one of the `runs` lengths can stay together.
/// Those go from the longest to 1.
inline std::vector<int> order_columns(std::span<const double> sizes, std::span<const int> runs) {
  const auto count = static_cast<int>(sizes.size());
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  int outer = count;
  for (const int run : runs) {
    std::vector<std::pair<double, int>> keys(count);
    for (int i = 0; i < count; ++i) keys[i / run].first += sizes[i];
    for (int i = 0; i < count; ++i) keys[i].second = i;
    for (auto first = order.begin(); first < order.end(); first += outer) {
      std::stable_sort(first, first + outer, [&](int a, int b) { return keys[a / run] < keys[b / run]; });
    }
    outer = run;
  }
  return order;
}

/// With `H = X^T X` of the inputs, damped, it rounds each row `w` to a `q` for which `(w - q)^T H (w - q)` is small.
class ProductRounding {
 public:
  ProductRounding(Pass& pass, ProductSamples samples, std::span<const RoundingTarget> targets)
      : pass_(pass), samples_(std::move(samples)), targets_(targets), size_(static_cast<int>(samples_.inputs.cols())) {}

  /// Tells `rounded` of each count of weights that is done.
  void run(const std::function<void(double)>& rounded) {
    const std::vector<double> squares = sums_of_squares();
    int block = 32;
    int group = 32;
    for (const RoundingTarget& target : targets_) {
      block = std::max(block, info(target.format).block);
      group = std::min(group, info(target.format).group);
    }
    order_ = order_columns(squares, std::array{block, 32, group, 1});
    reorder_inputs(squares);
    const calibrating::Cholesky factor(pass_, damped(hessian()));
    rounded(0);
    const Matrix aim = is_aim_shared() ? whitened(factor, samples_.input_drift) : Matrix();
    const ErrorFeedback feedback(factor.upper(), order_, block);
    for (const auto& [original, format, out] : targets_) {
      constexpr int most_rows = 8192;  // at a time, which bounds the memory for an output matrix
      for (int first = 0; first < original.rows(); first += most_rows) {
        const Matrix weights = read(original, first, std::min(most_rows, original.rows() - first));
        feedback.round(pass_, format, weights, offsets(factor, aim, weights),
                       out + first * stored_bytes(format, size_));
        rounded(static_cast<double>(weights.size()));
      }
    }
  }

 private:
  using Operand = calibrating::Operand;

  /// The diagonal of the Hessian.
  std::vector<double> sums_of_squares() const {
    std::vector<double> sums(size_);
    const Matrix& x = samples_.inputs;
    pass_.for_each(ceil_div(size_, 256), 256 * x.rows(), [&](int item) {
      for (Eigen::Index row = 0; row < x.rows(); ++row) {
        const float* const values = &x(row, 0);
        for (int j = 256 * item; j < std::min(size_, 256 * (item + 1)); ++j) sums[j] += double{values[j]} * values[j];
      }
    });
    for (int j = 0; samples_.pooled != nullptr && j < size_; ++j)
      sums[j] += samples_.pooled_share * (*samples_.pooled)(j, j);
    return sums;
  }

  /// Puts the inputs' columns in `order_`, and scales them so that the Hessian's diagonal has a median of 1, which
  /// keeps all that follows within range.
  void reorder_inputs(const std::vector<double>& squares) {
    const double mean = std::accumulate(squares.begin(), squares.end(), 0.0) / size_;
    unit_ = static_cast<float>(1 / std::sqrt(std::max({calibrating::median_of(squares), 1e-8 * mean, 1e-30})));
    Matrix& x = samples_.inputs;
    pass_.for_each(static_cast<int>(x.rows()), size_, [&](int row) {
      float* const values = &x(row, 0);
      const std::vector<float> old(values, values + size_);
      for (int j = 0; j < size_; ++j) values[j] = unit_ * old[order_[j]];
    });
  }

  Matrix hessian() const {
    const Operand x = samples_.inputs;
    Matrix hessian = calibrating::multiply(pass_, x.transposed(), x, calibrating::Part::upper);
    if (const Matrix* const pooled = samples_.pooled) {
      const float share = samples_.pooled_share * unit_ * unit_;
      pass_.for_each(size_, size_, [&](int i) {
        for (int j = i; j < size_; ++j) {
          const auto [row, col] = std::minmax(order_[i], order_[j]);
          hessian(i, j) += share * (*pooled)(row, col);
        }
      });
    }
    return hessian;
  }

  /// The share of the squared correlations between inputs that chance does not explain, as in Ledoit and Wolf's
  /// shrinkage. Unrelated inputs have 1 / tokens each.
  float share_beyond_chance(const Matrix& hessian) const {
    const Vector inverses = (hessian.diagonal().array() + 1e-6F).inverse();
    double squares = 1e-30;
    for (int i = 0; i + 1 < size_; ++i) {
      const int later = size_ - i - 1;
      squares += inverses[i] * hessian.row(i).tail(later).cwiseAbs2().dot(inverses.tail(later));
    }
    return static_cast<float>(std::max(0.0, 1 - size_ * (size_ - 1.0) / 2 / samples_.tokens / squares));
  }

  /// The fewer the tokens, the less they are believed. With hardly any, all inputs count alike, as without text.
  Matrix damped(Matrix hessian) {
    trust_ = share_beyond_chance(hessian);
    const float scarcity = static_cast<float>(size_) / samples_.tokens;
    const float of_own = 0.01F + 0.3F * scarcity / (1 + scarcity);  // what a diagonal entry gains
    const float of_median = 0.1F + 2.5F * scarcity;
    for (int j = 0; j < size_; ++j) {
      hessian.row(j).tail(size_ - j - 1) *= trust_;
      hessian(j, j) += of_own * hessian(j, j) + of_median;
    }
    return hessian;
  }

  /// Whether it takes fewer operations to regress the inputs' drift once than that of each output.
  bool is_aim_shared() const {
    if (samples_.input_drift.size() == 0 || samples_.output_drift.size() > 0) return false;
    double outputs = 0;
    for (const RoundingTarget& target : targets_) outputs += target.original.rows();
    const auto tokens = static_cast<double>(samples_.inputs.rows());
    return size_ * (2 * tokens + size_ + outputs) < 4 * tokens * outputs;
  }

  /// `R` times the step that is taken towards the least-squares matrix from the inputs to `drift`.
  Matrix whitened(const calibrating::Cholesky& factor, const Matrix& drift) const {
    constexpr float step = 0.5F;  // the whole way overfits
    Matrix moments = Matrix::Zero(size_, drift.cols());
    calibrating::add_product(pass_, moments, step * trust_ * unit_, Operand(samples_.inputs).transposed(), drift);
    factor.solve_transposed(pass_, moments);
    return moments;
  }

  /// `ErrorFeedback`'s `z`, which moves the weights towards those that give the original model's outputs.
  Matrix offsets(const calibrating::Cholesky& factor, const Matrix& aim, const Matrix& weights) {
    if (samples_.input_drift.size() == 0) return Matrix::Zero(size_, weights.rows());
    if (aim.size() > 0) return calibrating::multiply(pass_, aim, Operand(weights).transposed());
    Matrix drift = calibrating::multiply(pass_, samples_.input_drift, Operand(weights).transposed());
    if (samples_.output_drift.size() > 0) drift += samples_.output_drift.middleCols(done_, weights.rows());
    done_ += weights.rows();
    return whitened(factor, drift);
  }

  Matrix read(const Weights& original, int first, int count) const {
    Matrix weights(count, size_);
    pass_.for_each(ceil_div(count, panel_rows), std::size_t{panel_rows} * size_, [&](int panel) {
      const int top = panel * panel_rows;
      original.read_rows(first + top, std::min(panel_rows, count - top), &weights(top, 0));
    });
    return weights;
  }

  Pass& pass_;
  ProductSamples samples_;
  std::span<const RoundingTarget> targets_;
  int size_;
  std::vector<int> order_;
  float unit_ = 1;         // what the inputs are scaled by
  float trust_ = 1;        // in their correlations
  Eigen::Index done_ = 0;  // columns of the output's drift
};

}  // namespace chaku::detail
