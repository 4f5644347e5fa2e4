#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/family.hpp"
#include "chaku/model/stack_parts.hpp"

// Finds the settings under which transformers computes what a stack does, or says why there are none.
namespace chaku::detail {

[[noreturn]] inline void refuse_to_save(std::string_view reason) {
  fail(ErrorCode::unsupported, "a Hugging Face folder cannot hold this model: ", reason);
}

/// One config speaks for all layers there, and only their windows may differ.
inline void check_layers_are_alike(const Stack& stack) {
  for (int index = 0; index < std::ssize(stack.layers); ++index) {
    const auto* layer = stack.layers[index].get_if<DecoderLayer<>>();
    if (layer == nullptr) refuse_to_save(concat("layer ", index, " is of a type of your own, not a DecoderLayer"));
    if (layer->q_norm.has_value() != layer->k_norm.has_value()) {
      refuse_to_save(concat("layer ", index, " has only one of q_norm and k_norm"));
    }
    if (const std::string_view setting = differing_setting(*layer, stack.config); !setting.empty()) {
      refuse_to_save(
          concat("layer ", index, " has its own ", setting, ", and config.json has one for the whole model"));
    }
  }
  for (const PlacedHook& hook : stack.hooks) {
    if (hook.fingerprint) refuse_to_save(concat("a hook may change the hidden state after layer ", hook.layer));
  }
  if (!stack.output.affine().bias.empty()) refuse_to_save("the output matrix has a bias");
}

/// A GGUF file holds Llama 3's scaling as a table of divisors. This finds the settings that give the same frequencies.
/// Between the pairs that are slowed fully and those left alone, the share of its speed that a pair keeps is a straight
/// line in its turns over the original context, from 0 at `low_freq_factor` to 1 at `high_freq_factor`.
inline RopeConfig without_divisors(const RopeConfig& table, int head_dim, int context) {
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
  const auto is_close = [](double a, double b) { return std::abs(a / b - 1) < 1e-5; };
  if (table.scaling == RopeScaling::yarn || !(rope.low_freq_factor >= 1e-3 && rope.high_freq_factor <= 1e6) ||
      !std::ranges::equal(rope_frequencies(rope, head_dim), wanted, is_close)) {
    refuse_to_save("RoPE's frequency_divisors follow neither the linear nor the llama3 scaling");
  }
  return rope;
}

/// The one size of the layers' sliding windows, or 0 if they have none.
inline int shared_window(const Config& config) {
  int shared = 0;
  for (const int window : config.sliding_windows) {
    if (window != 0 && shared != 0 && window != shared) {
      refuse_to_save(
          concat("layers have sliding windows of ", shared, " and of ", window, ", and config.json has one size"));
    }
    shared = std::max(shared, window);
  }
  return shared;
}

/// Why a family's class cannot compute this config; nothing if it can. It may have more biases, which are then zeros.
inline std::string_view obstacle(const Family& family, const Config& config) {
  const bool slides = shared_window(config) != 0;
  if (config.qk_norm != family.qk_norm) return config.qk_norm ? "has no q_norm and k_norm" : "needs q_norm and k_norm";
  if (config.qkv_bias && !family.qkv_bias && !family.attention_bias) return "has no biases on Q, K and V";
  if (config.o_bias && !family.attention_bias) return "has no bias on o_proj";
  if (config.ffn_bias && !family.mlp_bias) return "has no biases in the FFN";
  if (slides && family.window == Family::Window::never) return "has no sliding window";
  if (slides && family.window == Family::Window::every_layer && std::ranges::count(config.sliding_windows, 0) > 0) {
    return "has a sliding window in all layers or in none";
  }
  if (family.heads_divide_hidden && config.shape.hidden % config.shape.heads != 0) {
    return "needs a hidden size that is a multiple of the heads";
  }
  return {};
}

/// The config's own family if that serves, and else the first that does.
inline const Family& choose_family(const Config& config) {
  const Family* chosen = nullptr;
  std::string obstacles;
  for (const Family& family : families) {
    const std::string_view reason = obstacle(family, config);
    if (reason.empty() && (chosen == nullptr || family.name == config.family)) chosen = &family;
    obstacles += concat(obstacles.empty() ? "" : "; ", family.name, " ", reason);
  }
  if (chosen == nullptr) refuse_to_save("no family has all of its parts (" + obstacles + ")");
  return *chosen;
}

/// The config of the folder that `save_model` writes. RoPE pairs halves there, so Q and K may need reordering.
inline Config hf_settings(const Stack& stack) {
  check_layers_are_alike(stack);
  Config config = stack.config;
  for (int& window : config.sliding_windows) window = window < config.context ? window : 0;

  if (!config.rope.frequency_divisors.empty()) {
    config.rope = without_divisors(config.rope, config.shape.head_dim, config.context);
  }
  config.rope.pairing = RopePairing::halves;
  if (config.rope.scaling != RopeScaling::yarn && rope_amplitude(config.rope) != 1) {
    refuse_to_save("RoPE has an attention_factor, which transformers takes only with YaRN");
  }

  const Family& family = choose_family(config);
  config.family = family.name;
  config.qkv_bias = family.qkv_bias || config.qkv_bias || config.o_bias;
  config.o_bias = config.qkv_bias && !family.qkv_bias;
  return config;
}

}  // namespace chaku::detail
