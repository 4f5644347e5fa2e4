// Matrix products beside what they should cost. Each benchmark times its cases in turns, and reports ratios.
#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "bench.hpp"
#include "chaku/layers/linear.hpp"

namespace bench {
namespace {

using chaku::Format;
using chaku::detail::concat;

constexpr int width = 4096;

/// Random bytes, of which any two make a small F16 number, as a block's factors must.
chaku::Linear<> random_bytes(chaku::Pass& pass, Format format, int rows) {
  const auto read = [&](int first, int count, std::byte* out) {
    std::minstd_rand bits(first + 1);
    for (std::size_t at = 0; at < count * chaku::detail::stored_bytes(format, width); at += 2) {
      chaku::detail::write_as(out + at, static_cast<std::uint16_t>(0x2000 | (bits() & 0x83ff)));
    }
  };
  return chaku::Linear<>(chaku::detail::Affine{{{format, rows, width, read}, format, pass.pool()}});
}

/// For a few tokens: the time, over the larger of one token's time and that of as many tokens in a prefill. Also
/// those two rates, in GMAC/s.
void few_tokens(benchmark::State& state, const chaku::Runtime& runtime, Format format, int prefill_tokens) {
  chaku::Pass pass(runtime);
  std::vector<chaku::Linear<>> layers;  // too many for the CPU's caches
  while (layers.size() * chaku::detail::packed_bytes(format, width, width) < 300'000'000) {
    layers.push_back(random_bytes(pass, format, width));
  }
  const chaku::Scratch x(pass, std::max(prefill_tokens, 16), width);
  x.matrix().setRandom();
  std::size_t turn = 0;
  const auto seconds = [&](int tokens, int products) {
    return seconds_of([&] {
             for (int i = 0; i < products; ++i) layers[turn++ % layers.size()](pass, x.middle(0, tokens));
           }) /
           products;
  };
  constexpr std::array counts{2, 3, 4, 6, 8, 12, 16};
  std::array<std::vector<double>, counts.size()> ratios;
  std::vector<double> ones;
  std::vector<double> eaches;
  while (state.KeepRunning()) {
    const double one = seconds(1, 16);
    const double each = seconds(prefill_tokens, 1) / prefill_tokens;
    ones.push_back(one);
    eaches.push_back(each);
    for (std::size_t i = 0; i < counts.size(); ++i)
      ratios[i].push_back(seconds(counts[i], 8) / std::max(one, counts[i] * each));
  }
  for (std::size_t i = 0; i < counts.size(); ++i)
    state.counters[concat(counts[i] < 10 ? "0" : "", counts[i])] = median(ratios[i]);
  state.counters["one_token"] = 1e-9 * width * width / median(ones);
  state.counters["prefill"] = 1e-9 * width * width / median(eaches);
}

/// The speed of a `Linear`, as a share of that of Eigen on F32 matrices, with one large product for each thread.
void beside_eigen(benchmark::State& state, const chaku::Runtime& runtime, Format format, int tokens) {
  const chaku::Matrix weight = chaku::Matrix::Random(width, width);
  const chaku::Linear<> layer(weight, format);
  chaku::Pass pass(runtime);
  const chaku::Scratch x(pass, tokens, width);
  x.matrix().setRandom();
  chaku::Matrix y(tokens, width);
  const int rows = width / pass.threads();
  const auto plain = [&](int part) {
    y.middleCols(part * rows, rows).noalias() = x.matrix() * weight.middleRows(part * rows, rows).transpose();
  };
  std::vector<double> shares;
  while (state.KeepRunning()) {
    shares.push_back(seconds_of([&] { pass.for_each(pass.threads(), weight.size(), plain); }) /
                     seconds_of([&] { layer(pass, x); }));
  }
  state.counters["of_plain_eigen"] = median(shares);
}

}  // namespace

void register_products(const Settings& settings, const chaku::Runtime& runtime) {
  for (std::size_t index = 0; index < chaku::detail::formats.size(); ++index) {
    const auto format = static_cast<Format>(index);
    add(concat("few_tokens/", to_string(format), '/', runtime.backend()),
        [=](benchmark::State& state) { few_tokens(state, runtime, format, settings.tokens); });
  }
  add(concat("beside_eigen/", runtime.backend()),
      [=](benchmark::State& state) { beside_eigen(state, runtime, settings.format, settings.tokens); });
}

}  // namespace bench
