#pragma once

#include <array>
#include <string>
#include <string_view>

#include "chaku/families/gemma.hpp"
#include "chaku/families/granite.hpp"
#include "chaku/families/llama.hpp"
#include "chaku/families/phi3.hpp"
#include "chaku/families/qwen.hpp"
#include "chaku/families/smollm3.hpp"

// All that chaku loads.
namespace chaku::detail {

/// `save_model` tries them in this order.
inline constexpr std::array families{&llama_family,     &mistral_family, &qwen2_family,   &qwen3_family,
                                     &ministral_family, &phi3_family,    &gemma2_family,  &gemma3_family,
                                     &granite_family,   &smollm3_family, &mixtral_family, &qwen3_moe_family,
                                     &granitemoe_family};

inline constexpr std::array multimodals{&qwen2_5_vl, &qwen3_vl, &mistral3, &gemma3};

[[noreturn]] inline void refuse_architecture(const std::string& file, std::string_view architecture) {
  std::string names;
  for (const Family* family : families) names += concat(names.empty() ? "" : ", ", family->name);
  for (const Multimodal* multimodal : multimodals) names += concat(", ", multimodal->name);
  refuse(file, "the architecture " + in_quotes(architecture),
         "Use a causal language model of one of these families: " + names);
}

inline const Family& find_family(const std::string& file, std::string_view name) {
  for (const Family* family : families) {
    if (family->name == name) return *family;
  }
  refuse_architecture(file, name);
}

inline const Family& find_gguf_family(const std::string& file, std::string_view architecture, bool has_experts) {
  if (architecture.empty()) refuse_architecture(file, architecture);
  if (architecture == llama_family.gguf_name && has_experts) return mixtral_family;
  for (const Family* family : families) {
    if (family->gguf_name == architecture) return *family;
  }
  for (const Multimodal* multimodal : multimodals) {
    if (multimodal->gguf_name == architecture) return *multimodal->text;
  }
  refuse(file, "the architecture " + in_quotes(find_family(file, architecture).name),
         "Convert the model with llama.cpp, which stores it under another name, such as \"llama\"");
}

}  // namespace chaku::detail
