#pragma once

#include "chaku/families/family.hpp"
#include "chaku/families/windows.hpp"

namespace chaku::families {

/// Llama 2 to 3.2, and in GGUF Mistral too.
struct Llama : Family {
  static constexpr FamilyTraits traits{.name = "llama",
                                       .class_name = "LlamaForCausalLM",
                                       .other_class = "LLaMAForCausalLM",
                                       .gguf_name = "llama",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 2048}},
                                       .attention_bias = true,
                                       .mlp_bias = true,
                                       .heads_divide_hidden = true};

  /// The converter drops Mistral 7B v0.1's window. Every later model of that shape has a larger theta, and its
  /// fine-tunes keep its context or, as OpenChat does, lower it to 8,192.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const bool is_mistral_7b = config.shape == Shape{config.shape.vocab, 4096, 32, 32, 8, 128, 14336} &&
                               (config.context == 32768 || config.context == 8192);
    detail::read_gguf_window(gguf, config, is_mistral_7b ? 4096 : 0);
  }
};

}  // namespace chaku::families
