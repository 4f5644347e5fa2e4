// Gated DeltaNet, against the recurrence of its paper in doubles.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <vector>

#include "chaku/layers/gated_delta_net.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

class DeltaNets : public OnEachBackend {};

constexpr int delta_hidden = 11;

/// Most heads decay slowly, so that a wrong state shows for long. The last forgets all at once.
DeltaWeights noisy_delta_weights(const DeltaShape& shape) {
  const int values = shape.value_heads * shape.value_dim;
  Matrix a_log = noise(1, shape.value_heads, 6).array() - 4;
  a_log(0, shape.value_heads - 1) = 5;
  return {.in_proj_qkv = Linear<>(weight_noise(shape.channels(), delta_hidden, 1)),
          .in_proj_z = Linear<>(weight_noise(values, delta_hidden, 2)),
          .in_proj_b = Linear<>(weight_noise(shape.value_heads, delta_hidden, 3)),
          .in_proj_a = Linear<>(weight_noise(shape.value_heads, delta_hidden, 4)),
          .conv1d = parameter_of(noise(shape.channels(), shape.taps, 5)),
          .a_log = parameter_of(a_log),
          .dt_bias = parameter_of(noise(1, shape.value_heads, 7)),
          .norm = RmsNorm<>(noise(1, shape.value_dim, 8)),
          .out_proj = Linear<>(weight_noise(delta_hidden, values, 9))};
}

Exact expected_delta(const DeltaShape& shape, const DeltaWeights& w, const Matrix& x) {
  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  const Exact raw = reference::linear(exact(x), w.in_proj_qkv.weight());
  const Exact z = reference::linear(exact(x), w.in_proj_z.weight());
  const Exact b = reference::linear(exact(x), w.in_proj_b.weight());
  const Exact a = reference::linear(exact(x), w.in_proj_a.weight());
  Exact mixed(raw.rows(), raw.cols());
  for (int t = 0; t < raw.rows(); ++t) {
    for (int c = 0; c < raw.cols(); ++c) {
      double sum = 0;
      for (int back = 0; back < shape.taps && back <= t; ++back) {
        sum += w.conv1d.vector.values()[(c + 1) * shape.taps - 1 - back] * raw(t - back, c);
      }
      mixed(t, c) = sum * sigmoid(sum);
    }
  }
  const int dk = shape.key_dim;
  const int dv = shape.value_dim;
  const auto unit = [&](int t, int first) {
    std::vector<double> head(dk);
    double squares = 1e-6;
    for (int i = 0; i < dk; ++i) squares += std::pow(head[i] = mixed(t, first + i), 2);
    for (double& value : head) value /= std::sqrt(squares);
    return head;
  };
  Exact y = Exact::Zero(z.rows(), z.cols());
  for (int head = 0; head < shape.value_heads; ++head) {
    const int key_head = shape.order == HeadOrder::tiled ? head % shape.key_heads : head / shape.group();
    std::vector<std::vector<double>> state(dv, std::vector<double>(dk));
    for (int t = 0; t < x.rows(); ++t) {
      const std::vector<double> q = unit(t, key_head * dk);
      const std::vector<double> k = unit(t, (shape.key_heads + key_head) * dk);
      const double time = std::log1p(std::exp(a(t, head) + w.dt_bias.vector.values()[head]));
      const double alpha = std::exp(-std::exp(double{w.a_log.vector.values()[head]}) * time);
      for (int j = 0, col = head * dv; j < dv; ++j, ++col) {
        double error = mixed(t, 2 * shape.key_heads * dk + col);
        for (int i = 0; i < dk; ++i) error -= (state[j][i] *= alpha) * k[i];
        double read = 0;
        for (int i = 0; i < dk; ++i) read += (state[j][i] += sigmoid(b(t, head)) * k[i] * error) * q[i];
        y(t, col) = read / std::sqrt(dk);
      }
    }
  }
  y = reference::rms_norm(y, w.norm.weight().transpose());
  for (int i = 0; i < y.size(); ++i) y(i) *= z(i) * sigmoid(z(i));
  return reference::linear(y, w.out_proj.weight());
}

TEST_P(DeltaNets, MatchTheRecurrence) {
  for (const DeltaShape& shape : {DeltaShape{2, 6, 7, 5}, DeltaShape{2, 4, 5, 3, 2, HeadOrder::tiled},
                                  DeltaShape{1, 2, 19, 131}, DeltaShape{2, 2, 1, 2, 1}}) {
    const GatedDeltaNet<> block(shape, noisy_delta_weights(shape));
    const Matrix x = noise(21, delta_hidden, 10);
    DeltaState state(shape);
    EXPECT_TRUE(is_close(block(runtime, x, state), expected_delta(shape, block.weights(), x))) << shape.key_dim;
    EXPECT_EQ(state.size(), 21);
  }
}

TEST_P(DeltaNets, GiveTheSameBitsForAnyThreadsChunksOrBatch) {
  const DeltaShape shape{2, 4, 6, 130};
  const GatedDeltaNet<delta_hidden, 2, 4, 6, 130> block(noisy_delta_weights(shape));
  Matrix x = noise(56, delta_hidden, 10);
  DeltaState at_once(shape);
  const Matrix whole = block(with_threads(3), x, at_once);

  DeltaState state(shape);
  const Runtime one = with_threads(1);
  for (int first = 0; const int count : {1, 2, 4, 1, 1, 18, 2}) {  // before, at and across the ends of spans
    EXPECT_TRUE(is_same(block(one, x.middleRows(first, count), state), whole.middleRows(first, count))) << first;
    first += count;
  }

  DeltaState fresh(shape);
  const std::array<Sequence, 2> sequences{
      {{.row = 0, .rows = 29, .state = &fresh}, {.row = 29, .rows = 21, .position = 29, .state = &state}}};
  fresh.reserve(29, 0);
  state.reserve(21, 20);
  {
    Pass pass(runtime);
    Batch batch(sequences);
    const Scratch together = block(pass, Rows(x.data(), 50, delta_hidden), batch);
    EXPECT_TRUE(is_same(together.matrix(), whole.topRows(50)));
  }
  for (int length = 30; length <= 50; ++length) {  // whichever guess is the last to be accepted
    state.commit(length);
    const auto fork = state.fork();
    EXPECT_TRUE(is_same(block(one, x.middleRows(length, 2), *fork->delta_state()), whole.middleRows(length, 2)))
        << length;
  }
}

ON_EACH_BACKEND(DeltaNets);

TEST(GatedDeltaNet, HoldsNoCopyOfItsMatricesForEachGuess) {
  DeltaState state({16, 32, 128, 128});
  constexpr std::size_t matrices = std::size_t{32} * 128 * 128 * sizeof(float);
  EXPECT_EQ(state.floats() * sizeof(float), matrices + 265 * 1024);
  EXPECT_EQ(state.bytes_to_grow(100, 100, 4) - state.bytes_to_grow(100, 100, 0), 4 * 265 * 1024);
}

TEST(GatedDeltaNet, RefusesWrongSizesByName) {
  const auto refuses = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  const DeltaShape shape{2, 4, 5, 3};
  const DeltaWeights weights = noisy_delta_weights(shape);
  EXPECT_THAT([&] { GatedDeltaNet<>({3, 4, 5, 3}, weights); }, refuses("multiple of its key_heads, 3"));
  EXPECT_THAT([&] { GatedDeltaNet<>({2, 4, 6, 3}, weights); }, refuses("in_proj_qkv's weight is 32, but must be 36"));
  EXPECT_THAT([&] { GatedDeltaNet<>({2, 4, 5, 3, 3}, weights); }, refuses("conv1d is 128, but must be 96"));
  EXPECT_THAT([&] { GatedDeltaNet<>{weights}; }, refuses("key_heads is Dynamic"));
  EXPECT_THAT([&] { GatedDeltaNet<12>(shape, weights); }, refuses("in_proj_qkv's weight is 11, but must be 12"));
  DeltaState other({2, 4, 3, 5});
  EXPECT_THAT([&] { GatedDeltaNet<>(shape, weights)(Runtime({.threads = 1}), noise(2, delta_hidden, 1), other); },
              refuses("another shape"));
  EXPECT_EQ(other.size(), 0);
}

}  // namespace
}  // namespace chaku::test
