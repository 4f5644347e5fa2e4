#pragma once

#include <utility>
#include <vector>

#include "chaku/calibrate/cholesky.hpp"
#include "chaku/model/decoder_layer.hpp"
#include "chaku/regroup/algebra.hpp"
#include "chaku/regroup/groups.hpp"

namespace chaku::regrouping {

/// Improves V and O over all the groups at once. Heads that attend to the same positions can carry each other's values,
/// whatever their groups. With `E_h = O'_h V'_h - O_h V_h` for query head `h`'s error, the loss is the sum over all
/// pairs of heads of `overlaps(g, h) * trace(E_g moments E_h^T)`, which is quadratic in V' and in O'.
class JointValues {
 public:
  /// `old` is the layer before its heads were put in `groups`. `overlaps` has the query heads in the groups' order.
  JointValues(const DecoderLayer<>& old, const std::vector<Group>& groups, const Matrix& overlaps)
      : head_dim_(old.attention.head_dim()),
        heads_(old.attention.heads()),
        sharers_(heads_ / static_cast<int>(groups.size())),
        overlaps_(trust * overlaps),
        old_v_(heads_ * head_dim_, old.v_proj.in() + 1),
        old_o_(heads_ * head_dim_, old.o_proj.out()) {
    overlaps_.diagonal() = overlaps.diagonal();
    const Matrix v = with_bias(old.v_proj);
    const Matrix o = old.o_proj.weight();
    const int old_sharers = heads_ / old.attention.kv_heads();
    int row = 0;
    for (const Group& group : groups) {
      for (const int head : group) {
        for (int query = head * old_sharers; query < (head + 1) * old_sharers; ++query, row += head_dim_) {
          old_v_.middleRows(row, head_dim_) = v.middleRows(head * head_dim_, head_dim_);
          old_o_.middleRows(row, head_dim_) = o.middleCols(query * head_dim_, head_dim_).transpose();
        }
      }
    }
  }

  /// Alternating least squares from the given `v` and `o`, which have their biases as a last column. `moments` are the
  /// mean of `x x^T`, for an input `x` that ends in a 1.
  void improve(const Runtime& runtime, const Matrix& moments, Matrix& v, Matrix& o) const {
    Pass pass(runtime);
    Matrix outputs = o.leftCols(old_o_.rows()).transpose();
    fit_outputs(pass, moments, v, outputs);
    for (int step = 0; step < steps; ++step) {
      fit_values(pass, outputs, v);
      fit_outputs(pass, moments, v, outputs);
    }
    o.leftCols(old_o_.rows()) = outputs.transpose();
  }

 private:
  static constexpr int steps = 2;
  /// One number to a pair of heads overstates how well they can stand in for each other.
  static constexpr float trust = 0.7F;

  static Matrix products(Pass& pass, const Matrix& a, const Matrix& b) {
    return calibrating::multiply(pass, a, calibrating::Operand(b).transposed());
  }

  /// A damped step towards the `x` for which `system x = coupling old`.
  static void step_towards(Pass& pass, Matrix system, const Matrix& coupling, const Matrix& old, Matrix& x) {
    Matrix residual = calibrating::multiply(pass, coupling, old);
    calibrating::add_product(pass, residual, -1, system, x);
    const Vector diagonal = system.diagonal();
    system.diagonal().array() += 0.01F * diagonal.array() + 1e-6F * diagonal.mean() + tiny;
    calibrating::Cholesky(pass, std::move(system)).solve(pass, residual);
    x += residual;
  }

  /// Calls `visit(g, h, overlap)` for each pair of query heads.
  template <class Visit>
  void for_each_pair(const Visit& visit) const {
    for (int g = 0; g < heads_; ++g) {
      for (int h = 0; h < heads_; ++h) visit(g, h, overlaps_(g, h));
    }
  }
  template <class Blocks>
  auto block(Blocks& matrix, int g, int h) const {
    return matrix.block(g * head_dim_, h * head_dim_, head_dim_, head_dim_);
  }

  void fit_outputs(Pass& pass, const Matrix& moments, const Matrix& v, Matrix& outputs) const {
    const Matrix with_inputs = calibrating::multiply(pass, v, moments);
    const Matrix with_new = products(pass, with_inputs, v);
    const Matrix with_old = products(pass, with_inputs, old_v_);
    Matrix system(outputs.rows(), outputs.rows());
    Matrix coupling(outputs.rows(), outputs.rows());
    for_each_pair([&](int g, int h, float overlap) {
      block(system, g, h) = overlap * block(with_new, g / sharers_, h / sharers_);
      block(coupling, g, h) = overlap * block(with_old, g / sharers_, h);
    });
    step_towards(pass, std::move(system), coupling, old_o_, outputs);
  }

  void fit_values(Pass& pass, const Matrix& outputs, Matrix& v) const {
    const Matrix with_new = products(pass, outputs, outputs);
    const Matrix with_old = products(pass, outputs, old_o_);
    Matrix system = Matrix::Zero(v.rows(), v.rows());
    Matrix coupling = Matrix::Zero(v.rows(), outputs.rows());
    for_each_pair([&](int g, int h, float overlap) {
      block(system, g / sharers_, h / sharers_) += overlap * block(with_new, g, h);
      block(coupling, g / sharers_, h) += overlap * block(with_old, g, h);
    });
    step_towards(pass, std::move(system), coupling, old_v_, v);
  }

  int head_dim_;
  int heads_;
  int sharers_;  // the query heads of each new KV head
  Matrix overlaps_;
  Matrix old_v_;  // each query head's rows, in the groups' order
  Matrix old_o_;  // the same, of O transposed
};

}  // namespace chaku::regrouping
