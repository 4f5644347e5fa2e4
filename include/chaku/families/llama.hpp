#pragma once

#include <array>

#include "chaku/families/expert_settings.hpp"
#include "chaku/families/family.hpp"

// Llama, and Mistral's models, which GGUF stores as Llamas.
namespace chaku::detail {

inline constexpr Family llama_family{.name = "llama",
                                     .class_name = "LlamaForCausalLM",
                                     .gguf_name = "llama",
                                     .gguf_pairing = RopePairing::neighbours,
                                     .defaults = {{{"max_position_embeddings", 2048}}},
                                     .attention_bias = true,
                                     .mlp_bias = true,
                                     .heads_divide_hidden = true};

inline constexpr Family mistral_family{.name = "mistral",
                                       .class_name = "MistralForCausalLM",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{{"max_position_embeddings", 131072}, {"sliding_window", 4096}}},
                                       .window = Family::Window::every_layer};

inline constexpr Family ministral_family{.name = "ministral",
                                         .class_name = "MinistralForCausalLM",
                                         .defaults = mistral_family.defaults,
                                         .window = Family::Window::by_layer};

inline constexpr Multimodal mistral3{"mistral3", "Mistral3ForConditionalGeneration", "mistral3", &mistral_family};

inline constexpr auto mixtral_spellings = std::to_array<Spelling>({
    {PartKind::router, "block_sparse_moe.gate"},
    {PartKind::gate, "block_sparse_moe.experts.#.w1"},
    {PartKind::up, "block_sparse_moe.experts.#.w3"},
    {PartKind::down, "block_sparse_moe.experts.#.w2"},
    {PartKind::router, "mlp.gate"},
    {.kind = PartKind::gate, .name = "mlp.experts.gate_up_proj", .fused = 2, .stacked = true, .bare = true},
    {.kind = PartKind::down, .name = "mlp.experts.down_proj", .stacked = true, .bare = true},
});

inline constexpr Family mixtral_family{
    .name = "mixtral",
    .class_name = "MixtralForCausalLM",
    .gguf_pairing = RopePairing::neighbours,
    .defaults = {{{"max_position_embeddings", 131072},
                  {"rms_norm_eps", 1e-5},
                  {"rope_theta", 1e6},
                  {"num_local_experts", 8},
                  {"num_experts_per_tok", 2}}},
    .window = Family::Window::every_layer,
    .own_keys = {"num_local_experts", "num_experts"},
    .hf_spellings = mixtral_spellings,
    .read_hf = [](const JsonObject& json, Config& config) { read_hf_experts(json, config); },
    .read_gguf = [](GgufSettings& settings, Config& config) { read_gguf_experts(settings, config); },
    .write_hf = [](const Config& config, Json& json) { write_hf_experts(config, "num_local_experts", json); }};

}  // namespace chaku::detail
