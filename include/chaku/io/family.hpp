#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "chaku/io/diagnose.hpp"
#include "chaku/layers/rope_config.hpp"

namespace chaku::detail {

/// How a family differs from Llama, and what transformers assumes where its config.json is silent.
struct Family {
  enum class Window {
    never,
    every_layer,
    on_request,  ///< with `use_sliding_window`, from layer `max_window_layers` on
    by_layer,    ///< in the layers that `layer_types` names, or else in all
  };

  std::string_view name;        ///< `model_type` in config.json, `general.architecture` in GGUF
  std::string_view class_name;  ///< in `architectures`
  int default_context;
  int default_head_dim = 0;  ///< 0 for hidden / heads
  Window window = Window::never;
  bool qkv_bias = false;        ///< always there
  bool attention_bias = false;  ///< the class has this switch, for biases on Q, K, V and O
  bool mlp_bias = false;        ///< and this one, for those of the FFN
  bool qk_norm = false;
  bool heads_divide_hidden = false;  ///< transformers refuses the config otherwise
  /// The GGUF converter reorders the rows of Q and K for some families. Unset if GGUF has no such architecture.
  std::optional<RopePairing> gguf_pairing = RopePairing::halves;
};

inline constexpr std::array<Family, 5> families{{
    {.name = "llama",
     .class_name = "LlamaForCausalLM",
     .default_context = 2048,
     .attention_bias = true,
     .mlp_bias = true,
     .heads_divide_hidden = true,
     .gguf_pairing = RopePairing::neighbours},
    {.name = "mistral",
     .class_name = "MistralForCausalLM",
     .default_context = 131072,
     .window = Family::Window::every_layer,
     .gguf_pairing = std::nullopt},
    {.name = "qwen2",
     .class_name = "Qwen2ForCausalLM",
     .default_context = 32768,
     .window = Family::Window::on_request,
     .qkv_bias = true},
    {.name = "qwen3",
     .class_name = "Qwen3ForCausalLM",
     .default_context = 32768,
     .default_head_dim = 128,
     .window = Family::Window::on_request,
     .attention_bias = true,
     .qk_norm = true},
    {.name = "ministral",
     .class_name = "MinistralForCausalLM",
     .default_context = 131072,
     .window = Family::Window::by_layer,
     .gguf_pairing = std::nullopt},
}};

[[noreturn]] inline void refuse_architecture(const std::string& file, std::string_view architecture) {
  std::string names;
  for (const Family& family : families) names += concat(names.empty() ? "" : ", ", family.name);
  refuse(file, "the architecture " + in_quotes(architecture),
         "Use a causal language model of one of these families: " + names);
}

inline const Family& find_family(const std::string& file, std::string_view name) {
  for (const Family& family : families) {
    if (family.name == name) return family;
  }
  refuse_architecture(file, name);
}

}  // namespace chaku::detail
