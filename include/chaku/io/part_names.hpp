#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "chaku/base/concat.hpp"
#include "chaku/model/parts.hpp"

namespace chaku::detail {

/// What a file format calls each part.
struct PartNames {
  std::string_view root;  ///< before every name but the output matrix's
  std::string_view layer_prefix;
  std::array<std::string_view, part_kinds> kinds;  ///< in the order of `PartKind`

  std::string operator()(const Part& part) const {
    const std::string layer = part.layer < 0 ? "" : concat(layer_prefix, part.layer, ".");
    return concat(part.kind == PartKind::output ? "" : root, layer, kinds[static_cast<std::size_t>(part.kind)],
                  part.is_bias ? ".bias" : ".weight");
  }
};

inline constexpr PartNames hf_names{
    "model.",
    "layers.",
    {"embed_tokens", "input_layernorm", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
     "self_attn.q_norm", "self_attn.k_norm", "post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj",
     "mlp.down_proj", "norm", "lm_head"}};

inline constexpr PartNames gguf_names{
    "",
    "blk.",
    {"token_embd", "attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "attn_q_norm", "attn_k_norm", "ffn_norm",
     "ffn_gate", "ffn_up", "ffn_down", "output_norm", "output"}};

}  // namespace chaku::detail
