// Attention at Llama-2-7B's width over each type of cache, and over forks. What is compared is timed in turns.
#include <array>
#include <vector>

#include "bench.hpp"
#include "chaku/layers/grouped_attention.hpp"

namespace bench {
namespace {

constexpr std::array cache_types{chaku::CacheType::f16, chaku::CacheType::q8, chaku::CacheType::q4};

/// Enough caches that each is found in memory and not in the CPU's, as a model's layers find theirs.
std::vector<chaku::KvCache<>> cold_caches(chaku::Pass& pass, int kv_heads, chaku::CacheType type, int positions) {
  std::vector<chaku::KvCache<>> caches;
  for (std::size_t bytes = 0; bytes < 400'000'000; bytes += caches.back().bytes()) {
    fill(pass, caches.emplace_back(kv_heads, 128, type), positions);
  }
  return caches;
}

/// Seconds for each batch, in which a sequence's `tokens` queries are its cache's last positions.
double time_attention(chaku::Pass& pass, std::span<chaku::KvCache<>> caches, std::size_t batch, int tokens) {
  const chaku::GroupedAttention<> attention(32, caches.front().kv_heads(), 128);
  const chaku::Scratch q(pass, static_cast<int>(batch) * tokens, 32 * 128);
  q.matrix().setRandom();
  std::vector<chaku::Sequence> sequences;
  for (chaku::KvCache<>& cache : caches) {
    const auto row = static_cast<int>(sequences.size() % batch) * tokens;
    sequences.push_back({.row = row, .rows = tokens, .position = cache.size() - tokens, .cache = &cache});
  }
  const double seconds = seconds_of([&] {
    for (std::size_t first = 0; first < sequences.size(); first += batch) {
      attention(pass, q, chaku::Batch({&sequences[first], batch}));
    }
  });
  return seconds * static_cast<double>(batch) / static_cast<double>(caches.size());
}

/// The last `tokens` of 4096 positions.
void compare_types(benchmark::State& state, const chaku::Runtime& runtime, int kv_heads, int tokens) {
  chaku::Pass pass(runtime);
  std::vector<std::vector<chaku::KvCache<>>> caches;
  for (const chaku::CacheType type : cache_types) {
    caches.push_back(cold_caches(pass, kv_heads, type, std::max(4096, tokens)));
    if (tokens > 1) caches.back().erase(caches.back().begin() + 1, caches.back().end());
  }
  std::array<std::vector<double>, cache_types.size()> seconds;
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < caches.size(); ++i) seconds[i].push_back(time_attention(pass, caches[i], 1, tokens));
  }
  state.counters["f16_ms"] = 1e3 * median(seconds[0]);
  state.counters["q8_of_f16"] = median(seconds[1]) / median(seconds[0]);
  state.counters["q4_of_f16"] = median(seconds[2]) / median(seconds[0]);
}

/// A decode step of 8 forks of an 8192-token MHA prompt, each with a few tokens of its own, and that of one.
void compare_forks(benchmark::State& state, const chaku::Runtime& runtime, chaku::CacheType type) {
  constexpr int positions = 8192;
  constexpr int count = 8;
  chaku::Pass pass(runtime);
  std::vector<chaku::KvCache<>> prompts = cold_caches(pass, 32, type, positions);
  std::vector<chaku::KvCache<>> forks;
  for (chaku::KvCache<>& prompt : prompts) {
    for (int i = 0; i < count; ++i) fill(pass, forks.emplace_back(prompt), positions + 20);
    fill(pass, prompt, positions + 20);
  }
  std::vector<double> one;
  std::vector<double> all;
  while (state.KeepRunning()) {
    one.push_back(time_attention(pass, prompts, 1, 1));
    all.push_back(time_attention(pass, forks, count, 1));
  }
  state.counters["one_ms"] = 1e3 * median(one);
  state.counters["eight_of_one"] = median(all) / median(one);
}

}  // namespace

void register_caches(const Settings& settings, const chaku::Runtime& runtime) {
  using chaku::detail::concat;
  for (const Variant& variant : variants) {
    for (const int tokens : {1, settings.tokens}) {
      add(concat("cache_types/", variant.name, '/', runtime.backend(), '/', tokens), [=](benchmark::State& state) {
        compare_types(state, runtime, variant.kv_heads, tokens);
      })->Iterations(15);
    }
  }
  for (const chaku::CacheType type : cache_types) {
    add(concat("forks/", to_string(type), '/', runtime.backend()), [=](benchmark::State& state) {
      compare_forks(state, runtime, type);
    })->Iterations(15);
  }
}

}  // namespace bench
