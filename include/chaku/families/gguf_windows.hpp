#pragma once

#include <optional>

#include "chaku/families/family.hpp"

// Sliding windows in a GGUF file.
namespace chaku::detail {

/// The window of a model whose file records none, if its other settings say which model it is; else 0.
///
/// llama.cpp's converter stores Mistral 7B v0.1 as a Llama. Every later model of that shape has a larger theta, and
/// its fine-tunes keep its context or, as OpenChat does, lower it to 8,192. The first files of the Phi-3 models with a
/// context of 4,096 are older than the key.
inline int implied_window(const Config& config) {
  const Shape& shape = config.shape;
  if (config.rope.theta != 10000 || config.rope.scaling != RopeScaling::none) return 0;
  if (!config.rope.frequency_divisors.empty()) return 0;
  const bool is_mistral_7b = config.family == "llama" && shape == Shape{shape.vocab, 4096, 32, 32, 8, 128, 14336};
  if (is_mistral_7b && (config.context == 32768 || config.context == 8192)) return 4096;
  const bool is_mini_or_medium = shape == Shape{shape.vocab, 3072, 32, 32, 32, 96, 8192} ||
                                 shape == Shape{shape.vocab, 5120, 40, 40, 10, 128, 17920};
  return config.family == "phi3" && is_mini_or_medium && config.context == 4096 ? 2047 : 0;
}

[[gnu::cold]] inline void read_gguf_windows(GgufSettings& settings, const Family& family, Config& config) {
  const std::optional<int> recorded = settings.get<int>("attention.sliding_window");
  const int window = recorded.value_or(implied_window(config));
  if (window == 0 || window >= config.context || family.window == Family::Window::own) return;
  // Mistral is stored as "llama". Qwen slides in some layers only, and the file does not say which.
  if (family.window != Family::Window::every_layer && family.name != "llama") {
    settings.refuse_value("attention.sliding_window", window);
  }
  config.sliding_windows.assign(config.shape.layers, window);
  config.has_implied_window = !recorded;
}

}  // namespace chaku::detail
