#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string_view>

#include "chaku/families/gguf_settings.hpp"
#include "chaku/families/part_names.hpp"
#include "chaku/formats/json_object.hpp"
#include "chaku/model/config.hpp"

namespace chaku::detail {

/// How a family's files differ from Llama's. Each has a file in families/, and a line in families.hpp.
struct Family {
  enum class Window {
    never,
    every_layer,
    on_request,  ///< with `use_sliding_window`, from layer `max_window_layers` on
    by_layer,    ///< in the layers that `layer_types` names, or else in all
    own,         ///< the family's own functions read it
  };

  std::string_view name;         ///< `model_type` in config.json
  std::string_view class_name;   ///< in `architectures`
  std::string_view gguf_name{};  ///< `general.architecture`; empty if GGUF stores it as another family
  /// The GGUF converter reorders the rows of Q and K for some families.
  RopePairing gguf_pairing = RopePairing::halves;
  std::array<JsonDefault, 16> defaults{};  ///< what transformers assumes where config.json is silent
  Window window = Window::never;
  bool own_rope = false;        ///< `read_hf` reads it
  bool qkv_bias = false;        ///< always there
  bool attention_bias = false;  ///< the class has this switch, for biases on Q, K, V and O
  bool mlp_bias = false;        ///< and this one, for those of the FFN
  bool qk_norm = false;
  bool heads_divide_hidden = false;  ///< transformers refuses the config otherwise

  /// The keys of config.json that the common reader would refuse, and `read_hf` sees to.
  std::array<std::string_view, 3> own_keys{};
  std::span<const Spelling> hf_spellings{};
  std::span<const Spelling> gguf_spellings{};
  /// These add the family's own settings, after the common ones. The config that the readers get is valid so far.
  void (*read_hf)(const JsonObject& json, Config& config) = nullptr;
  void (*read_gguf)(GgufSettings& settings, Config& config) = nullptr;
  void (*write_hf)(const Config& config, Json& json) = nullptr;

  PartNames hf_names(std::string_view root = hf_roots.front()) const {
    return {root, "layers.", detail::hf_spellings, hf_spellings};
  }
};

/// A file's number as a factor: within a float's range, and not 0. `validate` then says if it is absurd.
inline float to_scale(double value) {
  return static_cast<float>(std::copysign(std::clamp(std::abs(value), 1e-30, 1e30), value));
}

/// The same for a soft cap, which 0 turns off.
inline float to_soft_cap(double value) { return value == 0 ? 0 : to_scale(value); }

/// A model with a vision tower, whose text half is of a family.
struct Multimodal {
  std::string_view name;
  std::string_view class_name;
  std::string_view gguf_name;  ///< empty if it is the family's
  const Family* text;
  std::array<JsonDefault, 3> defaults{};  ///< where they are not the family's
  bool has_mrope = false;  ///< its RoPE has sections for time, height and width, in which text has one position
};

}  // namespace chaku::detail
