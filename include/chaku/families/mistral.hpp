#pragma once

#include "chaku/families/family.hpp"

namespace chaku::families {

/// Llama with a sliding window. GGUF stores it as a Llama.
struct Mistral : Family {
  static constexpr FamilyTraits traits{.name = "mistral",
                                       .class_name = "MistralForCausalLM",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}},
                                       .windows = Windows::every_layer,
                                       .multimodal = {"mistral3", "Mistral3ForConditionalGeneration", "mistral3"}};
};

/// The same, with the window in some layers only.
struct Ministral : Family {
  static constexpr FamilyTraits traits{.name = "ministral",
                                       .class_name = "MinistralForCausalLM",
                                       .defaults = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}},
                                       .windows = Windows::by_layer};
};

}  // namespace chaku::families
