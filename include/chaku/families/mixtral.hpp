#pragma once

#include "chaku/families/expert_family.hpp"

namespace chaku::families {

/// Mistral with experts. GGUF stores it as a Llama that has an `expert_count`.
struct Mixtral : ExpertFamily {
  static constexpr FamilyTraits traits{.name = "mixtral",
                                       .class_name = "MixtralForCausalLM",
                                       .gguf_name = "llama",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 131072},
                                                    {"rms_norm_eps", 1e-5},
                                                    {"rope_theta", 1e6},
                                                    {"num_local_experts", 8},
                                                    {"num_experts_per_tok", 2}},
                                       .windows = Windows::every_layer,
                                       .has_experts = true,
                                       .hf_names = {{"mlp.gate", "block_sparse_moe.gate"},
                                                    {"mlp.experts.#.gate_proj", "block_sparse_moe.experts.#.w1"},
                                                    {"mlp.experts.#.up_proj", "block_sparse_moe.experts.#.w3"},
                                                    {"mlp.experts.#.down_proj", "block_sparse_moe.experts.#.w2"},
                                                    {"mlp.gate", "mlp.gate"},  // as transformers 5 holds them
                                                    {"mlp.experts.#.{gate,up}_proj.weight", "mlp.experts.gate_up_proj"},
                                                    {"mlp.experts.#.down_proj.weight", "mlp.experts.down_proj"}}};
};

}  // namespace chaku::families
