// LFM2's convolution, against a plain loop in doubles.
#include <gmock/gmock.h>

#include <array>

#include "chaku/layers/short_conv.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

class ShortConvs : public OnEachBackend {};

ShortConv noisy_conv(int hidden, int taps, bool has_bias) {
  const Vector bias = has_bias ? Vector(noise(hidden, 1, 4)) : Vector();
  return {Linear<>(weight_noise(3 * hidden, hidden, 1)), noise(hidden, taps, 2), bias,
          Linear<>(weight_noise(hidden, hidden, 3))};
}

Exact expected_conv(const ShortConv& conv, const Matrix& x) {
  const int hidden = conv.hidden();
  const Exact gates = reference::linear(exact(x), conv.in_proj().weight());
  const Matrix kernel = conv.kernel();
  const Vector bias = conv.bias();
  Exact y(x.rows(), hidden);
  for (int t = 0; t < x.rows(); ++t) {
    for (int c = 0; c < hidden; ++c) {
      double sum = bias.size() > 0 ? bias[c] : 0;
      for (int back = 0; back < conv.taps() && back <= t; ++back) {
        sum += kernel(c, conv.taps() - 1 - back) * gates(t - back, c) * gates(t - back, 2 * hidden + c);
      }
      y(t, c) = gates(t, hidden + c) * sum;
    }
  }
  return reference::linear(y, conv.out_proj().weight());
}

TEST_P(ShortConvs, MatchTheirFormula) {
  for (const int taps : {2, 3, 5}) {
    const ShortConv conv = noisy_conv(37, taps, taps != 3);
    EXPECT_EQ(conv.kernel(), noise(37, taps, 2));
    const Matrix x = noise(11, 37, 5);
    RecurrentState state(conv.state_floats());
    EXPECT_TRUE(is_close(conv(runtime, x, state), expected_conv(conv, x))) << taps;
    EXPECT_EQ(state.size(), 11);
  }
}

TEST_P(ShortConvs, GiveTheSameBitsForAnyThreadsChunksOrBatch) {
  const ShortConv conv = noisy_conv(70, 4, true);
  Matrix x = noise(100, 70, 5);  // enough for the threads to share
  RecurrentState at_once(conv.state_floats());
  const Matrix whole = conv(with_threads(3), x, at_once);

  RecurrentState state(conv.state_floats());
  const Runtime one = with_threads(1);
  for (int first = 0; const int count : {1, 2, 1, 3, 23}) {  // some shorter than the state
    EXPECT_TRUE(is_same(conv(one, x.middleRows(first, count), state), whole.middleRows(first, count))) << first;
    first += count;
  }

  RecurrentState fresh(conv.state_floats());
  const std::array<Sequence, 2> sequences{
      {{.row = 0, .rows = 30, .state = &fresh}, {.row = 30, .rows = 70, .position = 30, .state = &state}}};
  fresh.reserve(30, 0);
  state.reserve(70, 4);  // its last rows come one at a time
  Pass pass(runtime);
  Batch batch(sequences);
  const Scratch together = conv(pass, Rows(x.data(), 100, 70), batch);
  EXPECT_TRUE(is_same(together.matrix(), whole));
}

ON_EACH_BACKEND(ShortConvs);

TEST(ShortConv, RefusesWrongSizesByName) {
  const auto refuses = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  const ShortConv conv = noisy_conv(8, 3, false);
  const Linear<>&in = conv.in_proj(), &out = conv.out_proj();
  EXPECT_THAT([&] { ShortConv(out, noise(8, 3, 1), Vector(), out); }, refuses("in_proj is 8, but must be 24"));
  EXPECT_THAT([&] { ShortConv(in, noise(3, 8, 1), Vector(), out); }, refuses("kernel is 3, but must be 8"));
  EXPECT_THAT([&] { ShortConv(in, noise(8, 1, 1), Vector(), out); }, refuses("2 or more taps"));
  EXPECT_THAT([&] { ShortConv(in, noise(8, 3, 1), Vector::Ones(7), out); }, refuses("bias is 7, but must be 8"));
  RecurrentState small(8);
  EXPECT_THAT([&] { conv(Runtime({.threads = 1}), noise(2, 8, 1), small); }, refuses("state is 8, but must be 16"));
  EXPECT_EQ(small.size(), 0);
}

}  // namespace
}  // namespace chaku::test
