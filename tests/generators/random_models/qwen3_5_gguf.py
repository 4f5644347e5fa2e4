"""How llama.cpp's converter stores Qwen3.5 and Qwen3-Next."""

from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np

NAMES = {
    "in_proj_qkv.weight": "attn_qkv.weight",
    "in_proj_z.weight": "attn_gate.weight",
    "in_proj_b.weight": "ssm_beta.weight",
    "in_proj_a.weight": "ssm_alpha.weight",
    "in_proj_qkvz.weight": "ssm_in.weight",
    "in_proj_ba.weight": "ssm_ba.weight",
    "conv1d.weight": "ssm_conv1d.weight",
    "A_log": "ssm_a",
    "dt_bias": "ssm_dt.bias",
    "norm.weight": "ssm_norm.weight",
    "out_proj.weight": "ssm_out.weight",
}
# What today's converter does for the dense models.
MERGED_NAMES = NAMES | {
    "in_proj_qkv.weight": "attn_qkv_gate.weight",
    "in_proj_z.weight": "attn_qkv_gate.weight",
    "in_proj_b.weight": "ssm_beta_alpha.weight",
    "in_proj_a.weight": "ssm_beta_alpha.weight",
}


def add_settings(writer: gguf.GGUFWriter, decoder: Any) -> None:
    config = decoder.config
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_array(f"{writer.arch}.attention.recurrent_layers", [t != "full_attention" for t in config.layer_types])
    writer.add_uint32(f"{writer.arch}.full_attention_interval", 4)
    writer.add_rope_dimension_count(int(config.head_dim * config.rope_parameters["partial_rotary_factor"]))
    if writer.arch != "qwen3next":
        writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])
    if writer.arch != "qwen35":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)


def delta_tensors(config: Any, architecture: str, name: str, first_layout: bool) -> Iterator[tuple[str, Any]]:
    """For a tensor of `linear_attn`: the names that it is stored under, each with an index that picks its values."""
    key_heads, key_dim, value_dim = (
        config.linear_num_key_heads,
        config.linear_key_head_dim,
        config.linear_value_head_dim,
    )
    group = config.linear_num_value_heads // key_heads

    def tiled(width: int, before: int = 0) -> np.ndarray:
        heads = np.arange(key_heads * group * width).reshape(key_heads, group, width).swapaxes(0, 1)
        return np.concatenate([np.arange(before), before + heads.ravel()])

    if name == "in_proj_qkvz.weight" and not first_layout:
        rows = np.arange(key_heads * 2 * (key_dim + group * value_dim)).reshape(key_heads, -1)
        q, k, v, z = (part.ravel() for part in np.split(rows, np.cumsum([key_dim, key_dim, group * value_dim]), 1))
        yield "attn_qkv.weight", np.concatenate([q, k, v])
        yield "attn_gate.weight", z
    elif architecture == "qwen3next" or name == "norm.weight":
        yield NAMES[name], np.s_[:]
    else:
        index = {
            "in_proj_qkv.weight": tiled(value_dim, 2 * key_heads * key_dim),
            "conv1d.weight": tiled(value_dim, 2 * key_heads * key_dim),
            "in_proj_z.weight": tiled(value_dim),
            "out_proj.weight": np.s_[:, tiled(value_dim)],
        }.get(name, tiled(1))
        yield (MERGED_NAMES if architecture == "qwen35" and not first_layout else NAMES)[name], index
