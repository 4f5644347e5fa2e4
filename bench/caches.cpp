// Each type of cache beside F16, and forks beside one sequence, timed in turns. Attention has Llama-2-7B's width.
#include <array>
#include <vector>

#include "chaku/layers/grouped_attention.hpp"
#include "fixtures.hpp"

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

/// `seconds_with` takes an index into `cache_types`.
void time_types(benchmark::State& state, const std::function<double(std::size_t)>& seconds_with) {
  std::vector<double> f16;
  std::vector<double> q8;
  std::vector<double> q4;
  while (state.KeepRunning()) {
    q8.push_back(seconds_with(1));
    f16.push_back(seconds_with(0));
    q4.push_back(seconds_with(2) / f16.back());
    q8.back() /= f16.back();
  }
  state.counters["f16_ms"] = 1e3 * median(f16);
  state.counters["q8_of_f16"] = median(q8);
  state.counters["q4_of_f16"] = median(q4);
}

/// The last `tokens` of 4096 positions.
void compare_types(benchmark::State& state, const chaku::Runtime& runtime, int kv_heads, int tokens) {
  chaku::Pass pass(runtime);
  std::vector<std::vector<chaku::KvCache<>>> caches;
  for (const chaku::CacheType type : cache_types) {
    caches.push_back(cold_caches(pass, kv_heads, type, std::max(4096, tokens)));
    if (tokens > 1) caches.back().erase(caches.back().begin() + 1, caches.back().end());
  }
  time_types(state, [&](std::size_t type) { return time_attention(pass, caches[type], 1, tokens); });
}

void compare_prefills(benchmark::State& state, const chaku::Model& model, int tokens) {
  const std::vector<chaku::Token> ids = some_ids(model, tokens);
  time_types(state, [&](std::size_t type) {
    return seconds_of([&] { chaku::Session(model, {.cache = cache_types[type]}).prefill(ids); });
  });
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
  for (const Variant& variant : variants_of(settings)) {
    add(concat("cache_prefill/", variant.name, '/', runtime.backend()), [=](benchmark::State& state) {
      compare_prefills(state, model_for(settings, variant, runtime), settings.tokens);
    })->Iterations(15);
  }
  if (!settings.model.empty()) return;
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
