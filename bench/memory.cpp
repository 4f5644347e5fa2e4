// How fast the threads can read memory, which is the ceiling for decode.
#include <cstring>

#include "bench.hpp"
#include "chaku/executor/pass.hpp"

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
      __builtin_prefetch(first + stream * stride + ahead);
      seen ^= first[stream * stride];
    }
  }
  benchmark::DoNotOptimize(seen);
}

}  // namespace

void register_memory(const chaku::Runtime& runtime) {
  for (const int streams : {1, 4}) {
    add(chaku::detail::concat("memory/", streams), [=](benchmark::State& state) {
      const std::byte* memory = written_memory();
      chaku::Pass pass(runtime);
      while (state.KeepRunning()) {
        pass.pool().run(pieces, [&](int first, int last, int) {
          for (int piece = first; piece < last; ++piece) read_piece(memory + piece * piece_bytes, streams);
        });
      }
      state.counters["GB/s"] = {pieces * piece_bytes / 1e9, benchmark::Counter::kIsIterationInvariantRate};
    });
  }
}

}  // namespace bench
