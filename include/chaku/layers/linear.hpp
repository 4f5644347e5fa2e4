#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include "chaku/base/handle.hpp"
#include "chaku/layers/scoring.hpp"
#include "chaku/layers/visitor.hpp"
#include "chaku/ops/products.hpp"
#include "chaku/ops/sizes.hpp"

namespace chaku {

/// How a sharded model computes a product of which each rank holds some columns. See sharding/layer_share.hpp.
class detail::SplitProduct {
 public:
  explicit SplitProduct(int own_inputs) : in(own_inputs) {}
  virtual ~SplitProduct() = default;

  /// The whole product, from this rank's [tokens, in].
  virtual Scratch multiply(const Scratch& x, const Affine& affine) const = 0;

  int in;
};

/// The last product of a block, which is computed where it is used. `x += product` adds it to `x` as it is computed,
/// and wherever rows are wanted it becomes a `Scratch`. It must not outlive its `Linear`.
class LazyProduct {
 public:
  LazyProduct(Scratch input, const detail::Affine& affine) : input_(std::move(input)), affine_(&affine) {}

  operator Scratch() const {
    if (affine_->split) return affine_->split->multiply(input_, *affine_);
    Scratch y(input_.pass(), input_.rows, affine_->weights.rows());
    detail::multiply(input_.pass(), LazyRows(input_), {&affine_, 1}, {static_cast<const Rows*>(&y), 1});
    return y;
  }

  friend void operator+=(const Rows& x, const LazyProduct& y) {
    detail::check_shape("what a product is added to", x, y.input_.rows, y.affine_->weights.rows());
    const std::less<const float*> is_before;
    const bool overlaps = is_before(x.data, y.input_.row(x.rows)) && is_before(y.input_.data, x.row(x.rows));
    if (overlaps || y.affine_->split) return x += static_cast<Scratch>(y);
    detail::multiply_add(y.input_.pass(), LazyRows(y.input_), *y.affine_, x);
  }

 private:
  Scratch input_;
  const detail::Affine* affine_;
};

/// `y = x W^T + b`, from [tokens, In] to [tokens, Out]. Copies share the weights.
template <int In = Dynamic, int Out = Dynamic>
class Linear {
  static_assert(detail::is_size(In) && detail::is_size(Out), "Linear's sizes must be positive or Dynamic");

 public:
  /// `weight` is [out, in], as files hold it. It is rounded to `format`: f32, f16, bf16, q8_0 or q4_0.
  template <class Weight>
  explicit Linear(const Eigen::MatrixBase<Weight>& weight, Format format = Format::f32)
      : Linear(detail::Affine{detail::weights_of<Out, In>(weight, format)}) {}

  template <class Weight, class Bias>
  Linear(const Eigen::MatrixBase<Weight>& weight, const Eigen::MatrixBase<Bias>& bias, Format format = Format::f32)
      : Linear(detail::Affine{detail::weights_of<Out, In>(weight, format), detail::vector_of<Out>(bias)}) {}

  /// Between fixed and dynamic sizes.
  template <int OtherIn, int OtherOut>
    requires(detail::may_equal(In, OtherIn) && detail::may_equal(Out, OtherOut))
  Linear(const Linear<OtherIn, OtherOut>& other) : Linear(other.affine()) {}

  explicit Linear(detail::Affine affine) : affine_(detail::make_handle<const detail::Affine>(std::move(affine))) {
    detail::check_size("the width of Linear's weight", in(), In);
    detail::check_size("the height of Linear's weight", out(), Out);
    if (!affine_->bias.empty()) detail::check_size("the length of Linear's bias", affine_->bias.size(), out());
  }

  int in() const { return affine_->split ? affine_->split->in : affine_->weights.cols(); }
  int out() const { return affine_->weights.rows(); }
  Format format() const { return affine_->weights.format(); }
  /// Whether an adapter's update is held in F32 beside the weights of that format. `weight()` includes it.
  bool has_update() const { return affine_->weights.update() != nullptr; }
  /// A copy, as floats: [out, in].
  Matrix weight() const { return detail::to_eigen(affine_->weights, scale()); }
  /// A copy; empty if there is none.
  Vector bias() const { return detail::to_eigen(affine_->bias, scale()); }

  void visit(Visitor& visitor) const {
    visitor("in", in());
    visitor("out", out());
    visitor("weight", Parameter{.matrix = affine_->weights, .scale = scale()});
    visitor("bias", Parameter{.vector = affine_->bias, .scale = scale()});
    visitor("scale", scale());
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  /// One whose results are `factor` times this one's, and so are its `weight()` and `bias()`. It shares the weights.
  [[nodiscard]] Linear scaled(float factor) const {
    detail::validate_scale("Linear's scale", scale() * factor);
    return Linear(detail::Affine{affine_->weights, affine_->bias, scale() * factor, affine_->split});
  }
  float scale() const { return affine_->scale; }

  template <class Input>
  Activations<Out> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x) const {
    Activations<In> input = detail::input_of<In>(x, in());
    Pass pass(runtime);
    return (*this)(pass, detail::rows_of<In>(input)).matrix();
  }

  Scratch operator()(Pass& pass, const Rows& x) const { return std::move(project(pass, x, *this).front()); }

  /// The same, to end a block with.
  LazyProduct lazy(Scratch x) const {
    detail::check_shape("Linear's input", x, x.rows, in());
    return {std::move(x), *affine_};
  }

  const detail::Affine& affine() const { return *affine_; }

 private:
  std::shared_ptr<const detail::Affine> affine_;
};

template <>
inline constexpr TypeId type_id<Linear<>> = make_type_id("Linear");

/// Up to four `Linear`s of one input, as one job for the threads: `auto [q, k, v] = project(pass, x, wq, wk, wv)`.
template <int... In, int... Out>
std::array<Scratch, sizeof...(In)> project(Pass& pass, const LazyRows& x, const Linear<In, Out>&... linears) {
  static_assert(sizeof...(In) >= 1 && sizeof...(In) <= detail::max_fused_matrices, "project takes one to four Linears");
  const int rows = x.source().rows;
  (detail::check_shape("Linear's input", x.source(), rows, linears.in()), ...);
  detail::require((!linears.affine().split && ...), "in a sharded model, o_proj and down_proj are called as lazy(x)");
  std::array<Scratch, sizeof...(In)> ys{Scratch(pass, rows, linears.out())...};
  const auto views = std::apply([](const auto&... y) { return std::array{Rows(y)...}; }, ys);
  detail::multiply(pass, x, std::array{&linears.affine()...}, views);
  return ys;
}

template <int... In, int... Out>
std::array<Scratch, sizeof...(In)> project(Pass& pass, const Rows& x, const Linear<In, Out>&... linears) {
  return project(pass, LazyRows(x), linears...);
}

}  // namespace chaku
