#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "chaku/cache/recurrent_state.hpp"
#include "chaku/layers/batch.hpp"
#include "chaku/layers/linear.hpp"

namespace chaku {

/// LFM2's mixer, a gated short convolution on [tokens, hidden]: `B, C, X = in_proj(x)` and
/// `y = out_proj(C * conv(B * X))`. The convolution is causal and depthwise: each channel is a weighted sum of its own
/// last few inputs. So its state is `taps() - 1` rows, however long the sequence. Copies share the weights.
class ShortConv {
 public:
  static constexpr std::string_view name = "conv";

  /// `in_proj` is from hidden to 3 * hidden. `kernel` is [hidden, taps], and its last column weighs the newest input.
  /// `bias` is [hidden], or empty.
  ShortConv(Linear<> in_proj, const Matrix& kernel, const Vector& bias, Linear<> out_proj)
      : ShortConv(std::move(in_proj), parameter_of(kernel), parameter_of(bias), std::move(out_proj)) {
    detail::check_size("the height of ShortConv's kernel", kernel.rows(), hidden());
  }

  /// The same from tensors that a family has read, each as one row.
  ShortConv(Linear<> in_proj, Parameter kernel, Parameter bias, Linear<> out_proj)
      : in_proj_(std::move(in_proj)),
        kernel_(std::move(kernel)),
        bias_(std::move(bias)),
        out_proj_(std::move(out_proj)) {
    detail::check_size("the height of ShortConv's in_proj", in_proj_.out(), 3 * hidden());
    detail::check_size("the width of ShortConv's out_proj", out_proj_.in(), hidden());
    detail::check_size("the height of ShortConv's out_proj", out_proj_.out(), hidden());
    detail::require(taps() >= 2 && taps() * hidden() == kernel_.vector.size(), "ShortConv's kernel has ",
                    kernel_.vector.size(), " values, but must have 2 or more taps for each of ", hidden(), " channels");
    if (bias_.cols() > 0) detail::check_size("the length of ShortConv's bias", bias_.vector.size(), hidden());
  }

  int hidden() const { return in_proj_.in(); }
  int taps() const { return kernel_.vector.size() / hidden(); }
  const Linear<>& in_proj() const { return in_proj_; }
  const Linear<>& out_proj() const { return out_proj_; }
  /// A copy: [hidden, taps].
  Matrix kernel() const { return Eigen::Map<const Matrix>(kernel_.vector.values().data(), hidden(), taps()); }
  /// A copy; empty if there is none.
  Vector bias() const { return detail::to_eigen(bias_.vector); }

  void visit(Visitor& visitor) const {
    visitor("in_proj", in_proj_);
    visitor("conv.weight", kernel_);
    visitor("conv.bias", bias_);
    visitor("out_proj", out_proj_);
    visitor("taps", taps());
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }
  void check_sizes(int width) const { detail::check_size("the hidden size of ShortConv", hidden(), width); }

  /// The convolution's last inputs, the oldest first: [taps - 1, hidden].
  int state_floats() const { return (taps() - 1) * hidden(); }
  std::unique_ptr<LayerState> make_state(CacheType /*type*/) const {
    return std::make_unique<RecurrentState>(state_floats());
  }

  /// Runs alone on `x`, whose tokens follow those that `state`, a `RecurrentState(state_floats())`, has taken in.
  template <class Input>
  Matrix operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x, RecurrentState& state) const {
    return detail::run_with_state<Dynamic>(runtime, *this, detail::input_of<Dynamic>(x, hidden()), state);
  }

  LazyProduct operator()(Pass& pass, const Rows& x, Batch& batch) const { return (*this)(pass, LazyRows(x), batch); }

  LazyProduct operator()(Pass& pass, const LazyRows& x, Batch& batch) const {
    const int width = hidden();
    detail::check_shape("ShortConv's input", x.source(), batch.rows(), width);
    const Scratch gates = std::move(project(pass, x, in_proj_).front());  // B, C and X: [tokens, 3 * hidden]
    Scratch y(pass, gates.rows, width);
    pass.for_each(gates.rows, gates.cols, [&](int row) {
      multiply(gates.row(row), gates.row(row) + 2 * width, width);  // B *= X
      std::fill_n(y.row(row), width, 0.0F);
      std::copy_n(bias_.vector.values().data(), bias_.cols(), y.row(row));
    });

    batch.advance([&](int first, int rows, std::span<const float> before, std::span<float> after) {
      detail::check_size("the size of ShortConv's state", std::ssize(before), state_floats());
      const int kept = taps() - 1;
      // The state's rows, and then the new ones.
      const auto input = [&](int i) { return i < kept ? &before[i * width] : gates.row(first + i - kept); };
      pass.for_each(rows, kernel_.cols(), [&](int row) {
        float* const sums = y.row(first + row);
        for (int tap = 0; tap <= kept; ++tap) add_tap(tap, input(row + tap), sums);
        multiply(sums, gates.row(first + row) + width, width);  // by C
      });
      for (int i = 0; i < kept; ++i) std::copy_n(input(rows + i), width, &after[i * width]);
    });
    return out_proj_.lazy(std::move(y));
  }

 private:
  static void multiply(float* x, const float* factors, int count) {
    for (int i = 0; i < count; ++i) x[i] *= factors[i];
  }

  /// One copy of this loop serves every row, so that a compiler's fusing of it cannot make bits depend on the chunks.
  [[gnu::noinline]] void add_tap(int tap, const float* input, float* sums) const {
    const float* const weights = kernel_.vector.values().data() + tap;
    const int stride = taps();
    for (int i = 0, width = hidden(); i < width; ++i) sums[i] += weights[i * stride] * input[i];
  }

  Linear<> in_proj_;
  Parameter kernel_;
  Parameter bias_;
  Linear<> out_proj_;
};

template <>
inline constexpr TypeId type_id<ShortConv> = make_type_id("ShortConv");

}  // namespace chaku
