#pragma once

#include <benchmark/benchmark.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "chaku/layers/kv_cache.hpp"

namespace bench {

struct Settings {
  std::string model;  ///< a file to time in place of the three random variants
  chaku::Format format = chaku::Format::q4_0;
  int layers = 32;
  int tokens = 512;  ///< in a prefill
  int threads = 0;
};

struct Variant {
  const char* name;
  int kv_heads;
};
inline constexpr std::array<Variant, 3> variants{{{"mha", 32}, {"gqa", 8}, {"mqa", 1}}};

void register_layers(const Settings& settings, const chaku::Runtime& runtime);
void register_memory(const chaku::Runtime& runtime);
void register_models(const Settings& settings, const chaku::Runtime& runtime);

inline void add(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name.c_str(), body)->UseRealTime()->Unit(benchmark::kMillisecond);
}

/// Reports rates, given what one iteration does.
inline void report(benchmark::State& state, int tokens, double multiply_adds, double bytes) {
  constexpr auto rate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["tokens/s"] = {static_cast<double>(tokens), rate};
  if (multiply_adds > 0) state.counters["GMAC/s"] = {multiply_adds / 1e9, rate};
  state.counters["GB/s"] = {bytes / 1e9, rate};
}

/// Appends random keys and values to an F16 cache, which is much quicker than computing a long prompt.
inline void fill(chaku::KvCache<>& cache, int positions) {
  constexpr int run = 61;
  std::vector<std::uint16_t> halves(run * cache.pages().position_bytes() / 2);
  std::minstd_rand bits(1);
  for (std::uint16_t& half : halves) half = 0x3800 | (bits() & 0x87ff);  // magnitudes from 0.5 to 2
  const auto* bytes = reinterpret_cast<const std::byte*>(halves.data());
  while (const int count = std::min(run, positions - cache.size())) cache.pages().import_rows(count, bytes, bytes);
}

}  // namespace bench
