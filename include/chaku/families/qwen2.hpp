#pragma once

#include "chaku/families/family.hpp"

namespace chaku::families {

/// Qwen2 and 2.5: Llama with biases on Q, K and V.
struct Qwen2 : Family {
  static constexpr FamilyTraits traits{
      .name = "qwen2",
      .class_name = "Qwen2ForCausalLM",
      .gguf_name = "qwen2",
      .defaults = {{"max_position_embeddings", 32768}, {"sliding_window", 4096}, {"max_window_layers", 28}},
      .windows = Windows::on_request,
      .qkv_bias = true,
      .multimodal = {.name = "qwen2_5_vl",
                     .class_name = "Qwen2_5_VLForConditionalGeneration",
                     .gguf_name = "qwen2vl",
                     .defaults = {{"rope_theta", 1e6}, {"rms_norm_eps", 1e-5}, {"max_window_layers", 80}},
                     .has_mrope = true}};
};

}  // namespace chaku::families
