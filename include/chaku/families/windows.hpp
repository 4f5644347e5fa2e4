#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "chaku/families/family.hpp"

// Sliding windows in config.json and in GGUF.
namespace chaku::detail {

/// For each layer, whether `layer_types` gives it the type `other` and not full attention. Unset without that key.
[[gnu::cold]] inline std::optional<std::vector<bool>> read_layer_types(const JsonObject& json, int layers,
                                                                       std::string_view other = "sliding_attention") {
  const auto types = json.get<std::vector<std::string>>("layer_types");
  if (!types) return std::nullopt;
  if (std::ssize(*types) != layers) {
    fail(ErrorCode::bad_file, json.name(), " has ", types->size(), " layer_types for ", layers, " layers. Fix it");
  }
  std::vector<bool> is_other(layers);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string& type = (*types)[layer];
    is_other[layer] = type == other;
    if (type != other && type != "full_attention") {
      refuse(json.name(), concat(in_quotes(type), " in layer_types"), would_answer_wrongly);
    }
  }
  return is_other;
}

/// `config` has been validated, so its count of layers is small.
[[gnu::cold]] inline std::vector<int> read_hf_windows(const JsonObject& json, Windows kind, const Config& config) {
  const bool is_on = json.get<bool>("use_sliding_window").value_or(kind != Windows::on_request) ||
                     kind == Windows::every_layer || kind == Windows::by_layer;
  int window = is_on ? json.get_or_off<int>("sliding_window") : 0;
  if (window >= config.context) window = 0;
  if (window != 0 && kind == Windows::never) {
    refuse(json.name(), concat("sliding_window = ", window), would_answer_wrongly);
  }

  std::vector<int> windows(config.shape.layers, window);
  if (const auto slides = read_layer_types(json, config.shape.layers)) {
    for (int layer = 0; layer < config.shape.layers; ++layer) windows[layer] = (*slides)[layer] ? window : 0;
  } else if (kind == Windows::on_request) {
    std::fill_n(windows.begin(), std::clamp(json.at<int>("max_window_layers"), 0, config.shape.layers), 0);
  }
  return window == 0 ? std::vector<int>{} : windows;
}

/// The size of the layers' sliding windows, which config.json has one of, or 0 if they have none.
inline int shared_window(const Config& config) {
  int widest = 0;
  for (const int window : config.sliding_windows) widest = std::max(widest, window);
  return widest;
}

[[gnu::cold]] inline void write_hf_windows(const Config& config, Windows kind, JsonWriter json) {
  if (kind == Windows::never || kind == Windows::own) return;
  const int window = shared_window(config);
  json.set("sliding_window", window != 0 ? window : JsonWriter::Value());
  if (kind == Windows::every_layer) return;
  if (kind == Windows::on_request) json.set("use_sliding_window", window != 0);
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    json.append("layer_types", window_of(config, layer) != 0 ? "sliding_attention" : "full_attention");
  }
}

/// For the families whose GGUF files say which layers have the window.
[[gnu::cold]] inline void write_gguf_window_pattern(const Config& config, GgufSettingsWriter& gguf) {
  gguf.set("attention.sliding_window", shared_window(config));
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    const bool slides = window_of(config, layer) != 0;
    gguf.append("attention.sliding_window_pattern", slides);
    if (slides) gguf.set("rope.freq_base_swa", rope_of(config, layer).theta);
  }
}

/// Gives every layer the window that the file records. If it records none, a model with RoPE as it was first defined
/// gets the `implied` one: the converter once dropped the windows of a few such models, known by their shapes.
[[gnu::cold]] inline void read_gguf_window(GgufSettings& gguf, Config& config, int implied = 0) {
  const RopeConfig& rope = config.rope;
  const bool is_plain = rope.theta == 10000 && rope.scaling == RopeScaling::none && rope.frequency_divisors.empty();
  const std::optional<int> recorded = gguf.get<int>("attention.sliding_window");
  const int window = recorded.value_or(is_plain ? implied : 0);
  if (window == 0 || window >= config.context) return;
  config.sliding_windows.assign(config.shape.layers, window);
  config.has_implied_window = !recorded;
}

}  // namespace chaku::detail
