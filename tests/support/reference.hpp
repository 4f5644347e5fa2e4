#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "chaku/base/matrix.hpp"
#include "chaku/layers/rope_config.hpp"
#include "chaku/ops/runtime.hpp"

// Each layer as a plain loop in double precision, straight from its formula.
namespace chaku::test {

using Exact = Eigen::Matrix<double, Dynamic, Dynamic, Eigen::RowMajor>;

inline Exact exact(const Matrix& x) { return x.cast<double>(); }

/// Uniform in [-reach, reach].
inline Matrix noise(int rows, int cols, unsigned seed, float reach = 1) {
  std::mt19937 bits(seed);
  Matrix x(rows, cols);
  for (int i = 0; i < rows * cols; ++i) x.data()[i] = reach * (static_cast<float>(bits() >> 8) * 0x1p-23F - 1);
  return x;
}

inline Matrix weight_noise(int out, int in, unsigned seed) { return noise(out, in, seed, std::sqrt(3.0F / in)); }

/// Whether no element is off by more than `tolerance` times the largest expected one.
inline testing::AssertionResult is_close(const Matrix& actual, const Exact& expected, double tolerance = 1e-5) {
  if (actual.rows() != expected.rows() || actual.cols() != expected.cols())
    return testing::AssertionFailure() << "shapes differ";
  const double gap =
      (exact(actual) - expected).cwiseAbs().maxCoeff<Eigen::PropagateNaN>() / expected.cwiseAbs().maxCoeff();
  if (gap <= tolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "off by " << gap << " of the largest value";
}

/// Each of this CPU's tables once: "avx512" is another name for one of them.
inline std::vector<std::string_view> distinct_backends() {
  std::vector<std::string_view> names = Runtime::backends();
  std::erase(names, "avx512");
  return names;
}

/// A test that runs on each back end of this CPU.
class OnEachBackend : public testing::TestWithParam<std::string_view> {
 protected:
  static Runtime with_threads(int threads) { return Runtime({.threads = threads, .backend = std::string(GetParam())}); }

  /// Bit for bit on a tuned back end. Eigen's order of summation depends on the sizes.
  static testing::AssertionResult is_same(const Matrix& actual, const Matrix& expected) {
    return is_close(actual, exact(expected), GetParam() == "eigen" ? 2e-5 : 0);
  }

  const Runtime runtime = with_threads(2);
};

#define ON_EACH_BACKEND(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(Backend, Suite, testing::ValuesIn(distinct_backends()), \
                           [](const auto& tested) { return std::string(tested.param); })

namespace reference {

inline Exact linear(const Exact& x, const Matrix& weight) {
  Exact y(x.rows(), weight.rows());
  for (int t = 0; t < x.rows(); ++t) {
    for (int out = 0; out < weight.rows(); ++out) {
      const double* row = &x(t, 0);
      const float* weights = &weight(out, 0);
      double sum = 0;
      for (int in = 0; in < x.cols(); ++in) sum += row[in] * weights[in];
      y(t, out) = sum;
    }
  }
  return y;
}

/// On each run of `gain.size()` values.
inline Exact rms_norm(Exact x, const Matrix& gain, double eps = 1e-5) {
  for (double* run = x.data(); run < x.data() + x.size(); run += gain.size()) {
    double squares = 0;
    for (int i = 0; i < gain.size(); ++i) squares += run[i] * run[i];
    for (int i = 0; i < gain.size(); ++i) run[i] *= gain.data()[i] / std::sqrt(squares / gain.size() + eps);
  }
  return x;
}

inline Exact rope(const Exact& x, int head_dim, int position, RopePairing pairing = RopePairing::halves,
                  double theta = 10000) {
  Exact y = x;
  for (int t = 0; t < x.rows(); ++t) {
    for (int pair = 0; pair < x.cols() / 2; ++pair) {
      const int i = pair % (head_dim / 2);
      const int a = pairing == RopePairing::halves ? 2 * pair - i : 2 * pair;
      const int b = pairing == RopePairing::halves ? a + head_dim / 2 : a + 1;
      const double angle = (position + t) / std::pow(theta, 2.0 * i / head_dim);
      y(t, a) = x(t, a) * std::cos(angle) - x(t, b) * std::sin(angle);
      y(t, b) = x(t, a) * std::sin(angle) + x(t, b) * std::cos(angle);
    }
  }
  return y;
}

/// The queries are the last positions of `k` and `v`.
inline Exact attention(const Exact& q, const Exact& k, const Exact& v, int head_dim, int window = 0) {
  Exact out = Exact::Zero(q.rows(), q.cols());
  for (int t = 0; t < q.rows(); ++t) {
    const int position = static_cast<int>(k.rows() - q.rows()) + t;
    for (int head = 0; head < q.cols() / head_dim; ++head) {
      const int shared = static_cast<int>(head / (q.cols() / k.cols()));
      const double* query = &q(t, head * head_dim);
      double* mixed = &out(t, head * head_dim);
      double total = 0;
      for (int j = window > 0 ? std::max(0, position - window + 1) : 0; j <= position; ++j) {
        const double* key = &k(j, shared * head_dim);
        const double* value = &v(j, shared * head_dim);
        double score = 0;
        for (int d = 0; d < head_dim; ++d) score += query[d] * key[d];
        const double weight = std::exp(score / std::sqrt(head_dim));
        for (int d = 0; d < head_dim; ++d) mixed[d] += weight * value[d];
        total += weight;
      }
      for (int d = 0; d < head_dim; ++d) mixed[d] /= total;
    }
  }
  return out;
}

inline Exact swiglu(const Exact& x, const Matrix& gate, const Matrix& up, const Matrix& down) {
  Exact gated = linear(x, up);
  const Exact gates = linear(x, gate);
  for (int i = 0; i < gated.size(); ++i) gated.data()[i] *= gates.data()[i] / (1 + std::exp(-gates.data()[i]));
  return linear(gated, down);
}

}  // namespace reference
}  // namespace chaku::test
