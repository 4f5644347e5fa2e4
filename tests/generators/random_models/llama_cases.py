"""Llama and its nearest kin, in each kind of RoPE, tying and type."""

from pathlib import Path

import torch
from gguf import GGMLQuantizationType as Type

from . import families
from .blocks import CODEBOOKS, COMMON, OTHERS
from .folders import write_folder
from .gguf_files import write_gguf
from .weights import SMALL, WIDE, Settings

LINEAR: Settings = {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0}
LLAMA3: Settings = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.5,
    "high_freq_factor": 5.0,
    "original_max_position_embeddings": 128,
}
YARN: Settings = {"rope_type": "yarn", "rope_theta": 2000.0, "factor": 4.0, "original_max_position_embeddings": 128}
TUNED_YARN = YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.3}
VLLM_YARN = YARN | {"attn_factor": 0.878, "extrapolation_factor": 1.0}


def spell_rope_the_old_way(config: Settings) -> None:
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    if scaling["rope_type"] != "llama3":
        scaling["type"] = scaling.pop("rope_type")
    config["rope_scaling"] = scaling


def drop_the_prefix(tensors: dict[str, torch.Tensor]) -> None:
    for name in list(tensors):
        tensors[name.removeprefix("model.")] = tensors.pop(name)


def write_folders(root: Path) -> None:
    tied = {"tie_word_embeddings": True}
    embedding, output = "model.embed_tokens.weight", "lm_head.weight"
    write_folder(
        root / "llama_mha", "llama", {"num_key_value_heads": 6}, edit_config=lambda c: c.pop("num_key_value_heads")
    )
    write_folder(
        root / "llama_mqa_biases", "llama", {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True}
    )
    write_folder(root / "llama_sharded", "llama", {"head_dim": 24}, Type.F16, shard_size="100KB")
    write_folder(root / "tied", "llama", tied, Type.BF16)
    write_folder(
        root / "tied_with_output", "llama", tied, edit_tensors=lambda t: t.update({output: t[embedding].flip(0)})
    )
    write_folder(root / "tied_as_output", "llama", tied, edit_tensors=lambda t: t.update({output: t.pop(embedding)}))
    write_folder(root / "mistral", "mistral", {"sliding_window": 50})
    write_folder(root / "qwen2", "qwen2", {}, edit_config=lambda c: c.update(sliding_window=50, layer_types=None))
    window = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}
    write_folder(root / "qwen2_window", "qwen2", window, edit_config=lambda c: c.pop("layer_types"))
    write_folder(root / "qwen3", "qwen3", window | {"head_dim": 32})
    for name, rope in {"linear": LINEAR, "llama3": LLAMA3, "yarn": YARN}.items():
        write_folder(root / name, "llama", {"rope_parameters": rope})
        write_folder(root / f"{name}_old", "llama", {"rope_parameters": rope}, edit_config=spell_rope_the_old_way)
    write_folder(root / "yarn_tuned", "qwen2", {"rope_parameters": TUNED_YARN | {"truncate": False}})
    write_folder(root / "yarn_mscale", "llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}})
    write_folder(root / "yarn_attn_factor", "qwen3", {"rope_parameters": VLLM_YARN, "head_dim": 32})
    write_folder(
        root / "base_model",
        "qwen3",
        tied | {"head_dim": 32},
        edit_config=lambda c: c.update(architectures=["Qwen3Model"]),
        edit_tensors=drop_the_prefix,
    )
    alternating = {"sliding_window": 50, "layer_types": ["full_attention", "sliding_attention"], "head_dim": 16}
    write_folder(root / "ministral", "ministral", alternating)
    write_folder(
        root / "leftovers",
        "mistral",
        {},
        edit_config=lambda c: c.update(architectures=["LlamaForCausalLM"], attention_bias=True, mlp_bias=True),
        edit_tensors=lambda t: t.update({"v_head.weight": torch.ones(1, 96), "model.position_ids": torch.arange(9)}),
    )


def write_ggufs(root: Path) -> None:
    for kind in COMMON:
        write_gguf(root / f"gguf_{kind.name.lower()}", "llama", WIDE, [kind])
    write_gguf(root / "gguf_q4_0_layers", "llama", WIDE, [Type.Q8_0, *[Type.Q4_0] * 14, Type.Q8_0])
    write_gguf(root / "gguf_mixed_split", "llama", WIDE, COMMON, tensors_per_part=8)
    write_gguf(root / "gguf_codebooks", "llama", WIDE, CODEBOOKS)
    write_gguf(root / "gguf_other_types", "llama", WIDE | {"attention_bias": True}, OTHERS, scaled=True)
    experts = SMALL | families.QWEN3_MOE | {"hidden_size": 128, "head_dim": 32, "moe_intermediate_size": 64}
    write_gguf(root / "gguf_nvfp4_experts", "qwen3_moe", experts, [Type.NVFP4], scaled=True)
    cases: dict[str, tuple[str, Settings]] = {
        "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
        "linear": ("llama", {"rope_parameters": LINEAR}),
        "llama3": ("llama", {"rope_parameters": LLAMA3}),
        "yarn": ("llama", {"rope_parameters": YARN}),
        "mistral": ("mistral", {"sliding_window": 50}),
        "qwen2": ("qwen2", {"rope_parameters": TUNED_YARN}),
        "qwen3": ("qwen3", {"head_dim": 32}),
        "yarn_attn_factor": ("qwen3", {"rope_parameters": VLLM_YARN, "head_dim": 32}),
    }
    for name, (family, settings) in cases.items():
        write_gguf(root / f"gguf_{name}", family, SMALL | settings, [Type.F32])
    write_gguf(root / "gguf_fused_qkv", "qwen2", SMALL, [Type.Q8_0], fuse_qkv=True)
    write_gguf(root / "gguf_tied", "llama", SMALL | {"tie_word_embeddings": True}, [Type.Q5_0, Type.Q8_0])
