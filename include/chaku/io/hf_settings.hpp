#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/hf_config.hpp"
#include "chaku/io/write_hf_config.hpp"
#include "chaku/model/stack_parts.hpp"

// Finds the settings under which transformers computes what a stack does, or says why there are none.
namespace chaku::detail {

[[noreturn]] inline void refuse_to_save(std::string_view reason) {
  fail(ErrorCode::unsupported, "a Hugging Face folder cannot hold this model: ", reason);
}

[[noreturn]] inline void refuse_own_setting(std::ptrdiff_t layer, std::string_view setting) {
  refuse_to_save(concat("layer ", layer, " has its own ", setting, ", and config.json has one for the whole model"));
}

/// One config speaks for all layers there. Only their windows may differ, and in some families their RoPE.
[[gnu::cold]] inline void check_layers_are_alike(const ModelParts& stack) {
  for (int index = 0; index < std::ssize(stack.layers); ++index) {
    const std::optional<LayerView> layer = view_of(stack.layers[index]);
    if (!layer) refuse_to_save(concat("layer ", index, " is of a type of your own, not a DecoderLayer"));
    const AttentionBlock& block = layer->attention_block;
    if (block.q_norm.has_value() != block.k_norm.has_value()) {
      refuse_to_save(concat("layer ", index, " has only one of q_norm and k_norm"));
    }
    if (const std::string_view setting = differing_setting(*layer, stack.config); !setting.empty())
      refuse_own_setting(index, setting);
    if (block.rope.config().pairing != stack.config.rope.pairing) refuse_own_setting(index, "RoPE");
    if (layer->router && (stack.config.ffn_bias || !layer->router->affine().bias.empty())) {
      refuse_to_save(concat("layer ", index, " has experts, which go with no bias in an FFN or a router"));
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
  const auto is_close = [](double a, double b) { return std::abs(a / b - 1) < 1e-5; };
  if (table.scaling == RopeScaling::yarn || !(rope.low_freq_factor >= 1e-3 && rope.high_freq_factor <= 1e6) ||
      !std::ranges::equal(rope_frequencies(rope, head_dim), wanted, is_close)) {
    refuse_to_save("RoPE's frequency_divisors follow neither the linear nor the llama3 scaling");
  }
  return rope;
}

inline void check_windows_are_alike(const Config& config) {
  const int widest = shared_window(config);
  for (const int window : config.sliding_windows) {
    if (window != 0 && window != widest) {
      refuse_to_save(
          concat("layers have sliding windows of ", window, " and of ", widest, ", and config.json has one size"));
    }
  }
}

/// What a family's class would compute otherwise than `wanted` says, if anything. This writes its config.json and reads
/// that back, so no family has to list what it cannot hold.
[[gnu::cold]] inline std::string_view lost_in_writing(const Family& family, Config wanted) {
  wanted.family = family.name;
  Config read;
  try {
    const JsonDocument document = parse_json(write_hf_config(wanted, Format::f32), "config.json", config_limits);
    const JsonObject json(document.root, "config.json");
    read = read_hf_config(json, json);
  } catch (const Error&) {
    return "has other settings";
  }
  const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); };
  const int head_dim = wanted.shape.head_dim;
  if (read.gemma_layers != wanted.gemma_layers) return "has another type of layer";
  if (read.experts != wanted.experts) return "differs in its experts";
  if (!is_close(read.scoring.scale_for(head_dim), wanted.scoring.scale_for(head_dim)))
    return "scales the scores otherwise";
  if (read.scoring.soft_cap != wanted.scoring.soft_cap || read.logit_soft_cap != wanted.logit_soft_cap)
    return "lacks a soft cap";
  if (!is_close(read.embedding_scale, wanted.embedding_scale) || !is_close(read.logit_scale, wanted.logit_scale) ||
      !is_close(read.residual_scale, wanted.residual_scale)) {
    return "scales the embedding, the residual or the logits otherwise";
  }
  for (int layer = 0; layer < wanted.shape.layers; ++layer) {
    const RopeConfig& got = rope_of(read, layer);
    const RopeConfig& rope = rope_of(wanted, layer);
    const auto turns_alike = [&](bool is_long) {
      return std::ranges::equal(rope_frequencies(with_one_table(got, is_long), head_dim),
                                rope_frequencies(with_one_table(rope, is_long), head_dim), is_close);
    };
    if (!turns_alike(false) || !turns_alike(true) ||
        (got.short_context > 0 && got.short_context != rope.short_context) ||
        (rope.partial_rotary_factor != 0 && !is_close(rope_amplitude(got), rope_amplitude(rope)))) {
      return "has another RoPE";
    }
  }
  return {};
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
  return lost_in_writing(family, config);
}

/// The config's own family if that serves, and else the first that does.
inline const Family& choose_family(const Config& config) {
  for (const Family* family : families) {
    if (family->name == config.family && obstacle(*family, config).empty()) return *family;
  }
  std::string obstacles;
  for (const Family* family : families) {
    const std::string_view reason = obstacle(*family, config);
    if (reason.empty()) return *family;
    obstacles += concat(obstacles.empty() ? "" : "; ", family->name, " ", reason);
  }
  const auto other = std::ranges::find_if(config.ropes, [&](const RopeConfig& rope) { return rope != config.rope; });
  if (other != config.ropes.end() && config.family != gemma3_family.name && config.family != smollm3_family.name) {
    refuse_own_setting(other - config.ropes.begin(), "RoPE");
  }
  refuse_to_save("no family has all of its parts (" + obstacles + ")");
}

/// The same rotations, in terms that transformers has.
[[gnu::cold]] inline RopeConfig hf_rope(RopeConfig rope, const Config& config) {
  rope.pairing = RopePairing::halves;
  // LongRoPE is any table, with any attention_factor.
  if (config.family == phi3_family.name || rope.short_context > 0) return rope;
  if (!rope.frequency_divisors.empty()) rope = without_divisors(rope, config.shape.head_dim, config.context);
  if (rope.scaling != RopeScaling::yarn && rope_amplitude(rope) != 1) {
    refuse_to_save("RoPE has an attention_factor, which transformers takes only with YaRN");
  }
  return rope;
}

/// The config of the folder that `save_model` writes. RoPE pairs halves there, so Q and K may need reordering.
inline Config hf_settings(const ModelParts& stack) {
  check_layers_are_alike(stack);
  Config config = stack.config;
  if (!config.gemma_layers) {  // whose windows, however wide, say which RoPE a layer has
    for (int& window : config.sliding_windows) window = window < config.context ? window : 0;
  }
  check_windows_are_alike(config);
  config.rope = hf_rope(config.rope, config);
  for (RopeConfig& rope : config.ropes) rope = hf_rope(rope, config);

  const Family& family = choose_family(config);
  config.family = family.name;
  config.qkv_bias = family.qkv_bias || config.qkv_bias || config.o_bias;
  config.o_bias = config.qkv_bias && !family.qkv_bias;
  return config;
}

}  // namespace chaku::detail
