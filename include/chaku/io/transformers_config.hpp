#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <string_view>
#include <vector>

#include "chaku/families/windows.hpp"

// A model's config in the terms that transformers has.
namespace chaku::detail {

[[noreturn]] inline void refuse_to_save(std::string_view reason) {
  fail(ErrorCode::unsupported, "a Hugging Face folder cannot hold this model: ", reason);
}

inline bool is_near(double a, double b, double within = 1e-6) { return std::abs(a - b) <= within * std::abs(b); }

inline bool are_near(const std::vector<double>& a, const std::vector<double>& b, double within = 1e-6) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](double x, double y) { return is_near(x, y, within); });
}

/// A GGUF file holds Llama 3's scaling as a table of divisors. This finds the settings that give the same frequencies.
/// Between the pairs that are slowed fully and those left alone, the share of its speed that a pair keeps is a straight
/// line in its turns over the original context, from 0 at `low_freq_factor` to 1 at `high_freq_factor`.
inline RopeConfig without_divisors(const RopeConfig& table, int head_dim, int context) {
  if (table.partial_rotary_factor != 1) refuse_to_save("RoPE has frequency_divisors, and turns only part of a head");
  RopeConfig rope{.theta = table.theta, .attention_factor = table.attention_factor};
  const std::vector<double> plain = rope_frequencies(rope, head_dim);
  const std::vector<double> wanted = rope_frequencies(table, head_dim);
  const int last = head_dim / 2 - 1;
  rope.factor = plain[last] / wanted[last];
  const auto kept = [&](int pair) { return (wanted[pair] / plain[pair] * rope.factor - 1) / (rope.factor - 1); };
  if (std::abs(wanted[0] / plain[0] * rope.factor - 1) < 1e-6) {
    rope.scaling = RopeScaling::linear;
  } else if (rope.factor > 1) {
    rope.scaling = RopeScaling::llama3;
    rope.original_context = std::clamp(context / 2, 1, 8192);  // Llama 3's; any will do, as the factors scale with it
    const auto turns = [&](int pair) { return rope.original_context * plain[pair] / (2 * std::numbers::pi); };
    const auto slope = [&](int a, int b) { return (kept(a) - kept(b)) / (turns(a) - turns(b)); };
    int fast = 0;  // the first pair on the line, and the last
    int slow = last;
    while (fast < last && kept(fast) > 1 - 1e-6) ++fast;
    while (slow > 0 && kept(slow) < 1e-6) --slow;
    // With fewer than two pairs on it, any line will do that is steep enough to pass both neighbours.
    const double rise = fast < slow
                            ? slope(fast, slow)
                            : std::max(fast > 0 ? slope(fast - 1, fast) : 0, fast < last ? slope(fast, fast + 1) : 0);
    rope.low_freq_factor = turns(fast) - kept(fast) / rise;
    rope.high_freq_factor = rope.low_freq_factor + 1 / rise;
  }
  if (table.scaling == RopeScaling::yarn || !(rope.low_freq_factor >= 1e-3 && rope.high_freq_factor <= 1e6) ||
      !are_near(rope_frequencies(rope, head_dim), wanted, 1e-5)) {
    refuse_to_save("RoPE's frequency_divisors follow neither the linear nor the llama3 scaling");
  }
  return rope;
}

/// A window that the context never fills is none.
inline int used_window(const Config& config, int layer) {
  return window_of(config, layer) < config.context ? window_of(config, layer) : 0;
}

/// RoPE pairs halves there, so Q and K may need reordering. `own` is the model's family.
[[gnu::cold]] inline Config for_transformers(Config config, const FamilyTraits& own) {
  int window = 0;
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    const int used = used_window(config, layer);
    if (used != 0 && window != 0 && used != window) {
      refuse_to_save(
          concat("layers have sliding windows of ", window, " and of ", used, ", and config.json has one size"));
    }
    window = std::max(window, used);
    // A family's own windows, however wide, may say which RoPE a layer has.
    if (own.windows != Windows::own && !config.sliding_windows.empty()) config.sliding_windows[layer] = used;
    if (rope_of(config, layer).pairing != config.rope.pairing) {
      refuse_to_save(concat("layer ", layer, " has its own RoPE pairing, and config.json has none"));
    }
  }
  const auto convert = [&](RopeConfig& rope) {
    rope.pairing = RopePairing::halves;
    if (own.rope_tables || rope.short_context > 0) return;  // LongRoPE is any table, with any attention_factor
    if (!rope.frequency_divisors.empty()) rope = without_divisors(rope, config.shape.head_dim, config.context);
    if (rope.scaling != RopeScaling::yarn && rope_amplitude(rope) != 1) {
      refuse_to_save("RoPE has an attention_factor, which transformers takes only with YaRN");
    }
  };
  convert(config.rope);
  for (RopeConfig& rope : config.ropes) convert(rope);
  return config;
}

}  // namespace chaku::detail
