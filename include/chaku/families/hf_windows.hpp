#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "chaku/families/family.hpp"

// Sliding windows in config.json.
namespace chaku::detail {

/// Whether each layer has the window, if `layer_types` says.
[[gnu::cold]] inline std::optional<std::vector<bool>> read_sliding_layers(const JsonObject& json, int layers) {
  const auto types = json.get<std::vector<std::string>>("layer_types");
  if (!types) return std::nullopt;
  if (std::ssize(*types) != layers) {
    fail(ErrorCode::bad_file, json.name(), " has ", types->size(), " layer_types for ", layers, " layers. Mend it");
  }
  std::vector<bool> slides;
  for (const std::string& type : *types) {
    slides.push_back(type == "sliding_attention");
    if (!slides.back() && type != "full_attention")
      refuse(json.name(), in_quotes(type) + " in layer_types", would_answer_wrongly);
  }
  return slides;
}

/// `config` has been validated, so its count of layers is small.
[[gnu::cold]] inline std::vector<int> read_hf_windows(const JsonObject& json, const Family& family,
                                                      const Config& config) {
  using Window = Family::Window;
  const bool is_on = json.get<bool>("use_sliding_window").value_or(family.window != Window::on_request) ||
                     family.window == Window::every_layer || family.window == Window::by_layer;
  int window = is_on ? json.get_or_off<int>("sliding_window") : 0;
  if (window >= config.context) window = 0;
  if (window != 0 && family.window == Window::never)
    refuse(json.name(), concat("sliding_window = ", window), would_answer_wrongly);

  std::vector<int> windows(config.shape.layers, window);
  if (const auto slides = read_sliding_layers(json, config.shape.layers)) {
    for (int layer = 0; layer < config.shape.layers; ++layer) windows[layer] = (*slides)[layer] ? window : 0;
  } else if (family.window == Window::on_request) {
    std::fill_n(windows.begin(), std::clamp(json.at<int>("max_window_layers"), 0, config.shape.layers), 0);
  }
  return window == 0 ? std::vector<int>{} : windows;
}

/// The size of the layers' sliding windows, which config.json has one of, or 0 if they have none.
inline int shared_window(const Config& config) {
  return config.sliding_windows.empty() ? 0 : *std::ranges::max_element(config.sliding_windows);
}

inline void write_hf_windows(const Config& config, const Family& family, Json& json) {
  if (family.window == Family::Window::never) return;
  const int window = shared_window(config);
  json["sliding_window"] = window != 0 ? Json(window) : Json();
  if (family.window == Family::Window::every_layer) return;
  if (family.window == Family::Window::on_request) json["use_sliding_window"] = window != 0;
  Json& types = json["layer_types"] = Json::array();
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    types.push_back(window_of(config, layer) != 0 ? "sliding_attention" : "full_attention");
  }
}

}  // namespace chaku::detail
