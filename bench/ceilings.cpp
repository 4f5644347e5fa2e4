// How fast the threads can read memory, which is the ceiling for decode, and multiply floats, which is attention's.
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <cstring>

#include "bench.hpp"
#include "chaku/ops/pass.hpp"

namespace bench {
namespace {

using chaku::detail::cache_line;

constexpr std::size_t piece_bytes = 8'000'000;  // with a power of two, the streams would share cache sets
constexpr int pieces = 128;
constexpr std::size_t lead = 7168;  // of the prefetch, over all streams

const std::byte* written_memory() {
  static const chaku::detail::Buffer memory = [] {
    chaku::detail::Buffer fresh(pieces * piece_bytes + lead);
    std::memset(fresh.data(), 1, fresh.size());
    return fresh;
  }();
  return memory.data();
}

/// Touches every cache line of a piece, in `streams` places at once.
void read_piece(const std::byte* piece, int streams) {
  const std::size_t stride = piece_bytes / streams;
  const std::size_t ahead = lead / streams;
  std::byte seen{};
  for (const std::byte* first = piece; first < piece + stride; first += cache_line) {
    for (int stream = 0; stream < streams; ++stream) {
      if (streams == 1) {
        __builtin_prefetch(first + ahead, 0, 2);  // into the second-level cache, as the kernels do
      } else {
        __builtin_prefetch(first + stream * stride + ahead);
      }
      seen ^= first[stream * stride];
    }
  }
  benchmark::DoNotOptimize(seen);
}

#if defined(__x86_64__)
constexpr int rounds = 1 << 18;
constexpr int chains = 12;  // of dependent multiply-adds: enough to hide their latency

[[gnu::target("avx512f")]] void multiply_add_16() {
  __m512 sums[chains] = {};
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (__m512& sum : sums) asm volatile("vfmadd231ps %0, %0, %0" : "+x"(sum));
  }
}

[[gnu::target("avx2,fma")]] void multiply_add_8() {
  __m256 sums[chains] = {};
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (__m256& sum : sums) asm volatile("vfmadd231ps %0, %0, %0" : "+x"(sum));
  }
}

#endif

}  // namespace

double f32_ceiling([[maybe_unused]] chaku::Pass& pass) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("fma")) return 0;
  const int lanes = __builtin_cpu_supports("avx512f") ? 16 : 8;
  const int items = 16 * pass.threads();
  const auto work = [&](int) { lanes == 16 ? multiply_add_16() : multiply_add_8(); };
  return 1.0 * items * rounds * chains * lanes / seconds_of([&] { pass.for_each(items, rounds, work); });
#else
  return 0;
#endif
}

double memory_ceiling(chaku::Pass& pass, int streams) {
  const std::byte* const memory = written_memory();
  const auto work = [&](int piece) { read_piece(memory + piece * piece_bytes, streams); };
  return pieces * piece_bytes / seconds_of([&] { pass.for_each(pieces, piece_bytes, work); });
}

void register_ceilings(const chaku::Runtime& runtime) {
  add("f32_ceiling", [=](benchmark::State& state) {
    chaku::Pass pass(runtime);
    std::vector<double> rates;
    while (state.KeepRunning()) rates.push_back(f32_ceiling(pass));
    state.counters["GMAC/s"] = median(rates) / 1e9;
  });
  for (const int streams : {1, 4}) {
    add(chaku::detail::concat("memory/", streams), [=](benchmark::State& state) {
      chaku::Pass pass(runtime);
      std::vector<double> rates;
      while (state.KeepRunning()) rates.push_back(memory_ceiling(pass, streams));
      state.counters["GB/s"] = median(rates) / 1e9;
    });
  }
}

}  // namespace bench
