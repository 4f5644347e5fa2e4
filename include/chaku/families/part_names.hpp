#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/model/parts.hpp"

// What files call a model's parts.
namespace chaku::detail {

/// One way in which files store a kind of part.
struct Spelling {
  PartKind kind;
  std::string_view name;  ///< `#` stands for an expert's number
  int fused = 1;          ///< how many kinds, from this one on, lie one after another in the tensor
  bool stacked = false;   ///< the tensor is [experts, rows, cols]
  bool bare = false;      ///< no ".weight" follows the name

  bool holds(const Part& part) const {
    const int index = static_cast<int>(part.kind) - static_cast<int>(kind);
    return index >= 0 && index < fused && (part.expert >= 0) == (stacked || name.find('#') != std::string_view::npos);
  }
};

/// Where a part may be stored.
struct Place {
  std::string name;
  std::vector<std::uint64_t> shape;  ///< of the whole tensor, slowest dimension first
  std::uint64_t first = 0;           ///< the rows before the part's, or in a vector the values
};

/// A format's names for the parts of one model.
struct PartNames {
  std::string_view root;  ///< before every name but the output matrix's
  std::string_view layer_prefix;
  std::span<const Spelling> common;
  std::span<const Spelling> own{};  ///< the family's; a part that has one here has none of the common ones

  /// The first is the one to write.
  [[gnu::cold]] std::vector<Place> places(const Part& part, const Config& config) const {
    std::vector<Place> found;
    for (const auto spellings : {own, common}) {
      for (const Spelling& spelling : spellings) {
        if (spelling.holds(part)) found.push_back(place(spelling, part, config));
      }
      if (!found.empty()) break;
    }
    return found;
  }

 private:
  Place place(const Spelling& spelling, const Part& part, const Config& config) const {
    std::string name(part.kind == PartKind::output ? "" : root);
    if (part.layer >= 0) name += std::string(layer_prefix) + std::to_string(part.layer) + ".";
    for (const char c : spelling.name) name += c == '#' ? std::to_string(part.expert) : std::string(1, c);
    name += spelling.bare ? "" : part.is_bias ? ".bias" : ".weight";

    const Shape& shape = config.shape;
    const auto height_of = [&](PartKind kind) {
      if (kind == PartKind::k || kind == PartKind::v) return shape.kv_heads * shape.head_dim;
      return kind == PartKind::q ? shape.heads * shape.head_dim : part.is_matrix() ? part.rows : part.cols;
    };
    Place result{name, {0}};
    for (int index = 0; index < spelling.fused; ++index) {
      const auto kind = static_cast<PartKind>(static_cast<int>(spelling.kind) + index);
      if (kind == part.kind) result.first = result.shape[0];
      result.shape[0] += height_of(kind);
    }
    if (part.is_matrix()) result.shape.push_back(part.cols);
    if (spelling.stacked) {
      result.first += part.expert * result.shape[0];
      result.shape.insert(result.shape.begin(), config.experts.count);
    }
    return result;
  }
};

inline constexpr auto hf_spellings = std::to_array<Spelling>({
    {PartKind::embedding, "embed_tokens"},
    {PartKind::attention_norm, "input_layernorm"},
    {PartKind::q, "self_attn.q_proj"},
    {PartKind::k, "self_attn.k_proj"},
    {PartKind::v, "self_attn.v_proj"},
    {PartKind::o, "self_attn.o_proj"},
    {PartKind::q_norm, "self_attn.q_norm"},
    {PartKind::k_norm, "self_attn.k_norm"},
    {PartKind::ffn_norm, "post_attention_layernorm"},
    {PartKind::gate, "mlp.gate_proj"},
    {PartKind::up, "mlp.up_proj"},
    {PartKind::down, "mlp.down_proj"},
    {PartKind::router, "mlp.gate"},
    {PartKind::gate, "mlp.experts.#.gate_proj"},
    {PartKind::up, "mlp.experts.#.up_proj"},
    {PartKind::down, "mlp.experts.#.down_proj"},
    {.kind = PartKind::gate, .name = "mlp.experts.gate_up_proj", .fused = 2, .stacked = true, .bare = true},
    {.kind = PartKind::down, .name = "mlp.experts.down_proj", .stacked = true, .bare = true},
    {PartKind::final_norm, "norm"},
    {PartKind::output, "lm_head"},
});

inline constexpr auto gguf_spellings = std::to_array<Spelling>({
    {PartKind::embedding, "token_embd"},
    {PartKind::attention_norm, "attn_norm"},
    {PartKind::q, "attn_q"},
    {PartKind::k, "attn_k"},
    {PartKind::v, "attn_v"},
    {.kind = PartKind::q, .name = "attn_qkv", .fused = 3},
    {PartKind::o, "attn_output"},
    {PartKind::q_norm, "attn_q_norm"},
    {PartKind::k_norm, "attn_k_norm"},
    {PartKind::post_attention_norm, "post_attention_norm"},
    {PartKind::ffn_norm, "ffn_norm"},
    {PartKind::gate, "ffn_gate"},
    {PartKind::up, "ffn_up"},
    {PartKind::down, "ffn_down"},
    {PartKind::post_ffn_norm, "post_ffw_norm"},
    {PartKind::router, "ffn_gate_inp"},
    {.kind = PartKind::gate, .name = "ffn_gate_exps", .stacked = true},
    {.kind = PartKind::up, .name = "ffn_up_exps", .stacked = true},
    {.kind = PartKind::down, .name = "ffn_down_exps", .stacked = true},
    {.kind = PartKind::gate, .name = "ffn_gate_up_exps", .fused = 2, .stacked = true},
    {PartKind::gate, "ffn_gate.#"},  // the first files of Mixtral
    {PartKind::up, "ffn_up.#"},
    {PartKind::down, "ffn_down.#"},
    {PartKind::final_norm, "output_norm"},
    {PartKind::output, "output"},
});

/// What may come before the names of a decoder's tensors in a Hugging Face folder: in a causal language model, in the
/// class without an output matrix, and in a multimodal model as transformers 5 and 4 have it.
inline constexpr std::array<std::string_view, 4> hf_roots{"model.", "", "model.language_model.",
                                                          "language_model.model."};

}  // namespace chaku::detail
