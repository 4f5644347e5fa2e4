"""Writes a case as a GGUF file, with the names and layouts of llama.cpp's converter."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from . import deepseek_gguf, gemma4, qwen3_5_gguf
from .answers import write_answer
from .blocks import decode, encode
from .gguf_settings import add_settings, remove_setting
from .weights import Settings, choice_biases, head_dim_of, holds_gain_minus_one, random_model

# The other families have the same name in both places.
ARCHITECTURES = {
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gemma4_unified": "gemma4",
    "glm4_moe_lite": "deepseek2",
    "mistral": "llama",
    "mixtral": "llama",
    "qwen2_5_vl": "qwen2vl",
    "qwen3_5": "qwen35",
    "qwen3_5_moe": "qwen35moe",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_5_text": "qwen35",
    "qwen3_moe": "qwen3moe",
    "qwen3_next": "qwen3next",
    "qwen3_vl": "qwen3vl",
}
# These rotate neighbouring pairs, so the rows of Q and K have a head's two halves interleaved.
INTERLEAVED = {"llama", "granite", "granitemoe", "mistral3", "smollm3"}
ALWAYS_F32 = ("ffn_gate_inp.weight", "ffn_gate_inp_shexp.weight", "shortconv.conv.weight", "ssm_conv1d.weight")


def text_tensors(model: Any, architecture: str) -> Iterator[tuple[str, str, torch.Tensor]]:
    """For each tensor of the file: its parameter's name, its own name, and a view of its weights in the model."""
    if architecture == "gemma4":
        yield from gemma4.text_tensors(model)
        return
    known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], model.config.get_text_config().num_hidden_layers)
    for name, weight in [*model.named_parameters(), *choice_biases(model)]:
        if re.match(r"model\.(visual|vision_tower|multi_modal_projector)\.", name):
            continue
        block = re.sub(r".*\.layers\.(\d+)\..*", r"blk.\1", name)
        if name.endswith("experts.gate_up_proj"):
            gate, up = weight.chunk(2, dim=1)
            yield name, f"{block}.ffn_gate_exps.weight", gate
            yield name, f"{block}.ffn_up_exps.weight", up
        elif name.endswith("experts.down_proj"):
            yield name, f"{block}.ffn_down_exps.weight", weight
        elif name.endswith("conv.conv.weight"):
            yield name, f"{block}.shortconv.conv.weight", weight.squeeze(1)
        elif ".linear_attn." in name:
            yield name, block, weight.squeeze(1) if weight.dim() == 3 else weight
        elif name.endswith("shared_expert_gate.weight"):
            yield name, f"{block}.ffn_gate_inp_shexp.weight", weight
        elif name.endswith("e_score_correction_bias"):
            yield name, f"{block}.exp_probs_b.bias", weight
        elif name.endswith((".gate.weight", ".router.weight")):
            yield name, f"{block}.ffn_gate_inp.weight", weight
        else:
            yield name, str(names.get_name(name.replace("language_model.", ""), (".weight", ".bias"))), weight


def stored_tensors(model: Any, architecture: str, first_layout: bool) -> Iterator[tuple[str, str, torch.Tensor, Any]]:
    """The same, with an index that picks the stored values from that view, in their order."""
    for name, gguf_name, weight in text_tensors(model, architecture):
        if own := name.partition(".linear_attn.")[2]:
            config = model.config.get_text_config()
            for stored, index in qwen3_5_gguf.delta_tensors(config, architecture, own, first_layout):
                yield name, f"{gguf_name}.{stored}", weight, index
            continue
        if name.endswith("kv_b_proj.weight") and not first_layout:
            yield from ((name, *part) for part in deepseek_gguf.split_kv_b(model.config, gguf_name, weight))
            continue
        rows = np.arange(len(weight))
        if architecture in INTERLEAVED and ("q_proj" in name or "k_proj" in name):
            rows = rows.reshape(-1, 2, head_dim_of(model) // 2).swapaxes(1, 2).ravel()
        yield name, gguf_name, weight, rows


def write_gguf(
    folder: Path,
    family: str,
    settings: Settings,
    kinds: list[Type],
    tensors_per_part: int = 0,
    fuse_qkv: bool = False,
    without_key: str | None = None,
    first_layout: bool = False,
    scaled: bool = False,
) -> None:
    """The matrices take `kinds` in turn. transformers then runs on what the gguf package decodes from them.

    With `scaled`, each matrix of a layer and each expert has a NAME.scale, as the converter writes for FP8 and NVFP4.
    """
    folder.mkdir(parents=True)
    model = random_model(family, settings)
    architecture = ARCHITECTURES.get(family, family)
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture, split_max_tensors=tensors_per_part)
    if architecture == "deepseek2":
        deepseek_gguf.add_settings(writer, model.config, first_layout)
    else:
        add_settings(writer, model)
    if without_key:
        remove_setting(writer, without_key)
    rng = np.random.default_rng(0)
    types: dict[str, Type] = {}
    tensors: dict[tuple[str, Type], list[np.ndarray]] = {}
    for name, gguf_name, weight, index in stored_tensors(model, architecture, first_layout):
        kind = Type.F32
        if weight.dim() >= 2 and not gguf_name.endswith(ALWAYS_F32):
            kind = types.setdefault(name, kinds[len(types) % len(kinds)])
        values = np.ascontiguousarray(weight.numpy()[index])
        scale = np.float32(1)
        if scaled and kind != Type.F32 and not gguf_name.startswith("token_embd"):
            scale = rng.uniform(0.01, 0.05, (*values.shape[:-2], 1, 1)).astype(np.float32)
            for suffix in ("scale", "input_scale"):
                writer.add_tensor(gguf_name.replace("weight", suffix), scale.ravel())
        stored = encode(values / scale, kind, rng)
        weight[index] = torch.tensor(decode(stored, kind) * scale)
        if name.endswith("kv_b_proj.weight") and first_layout and kind != Type.F32:
            deepseek_gguf.round_keys_to_f16(model.config, weight)
        if holds_gain_minus_one(family, name):
            stored = stored + 1
        if name.endswith("A_log"):
            stored = -weight[index].exp().numpy()
        if fuse_qkv:
            gguf_name = re.sub(r"attn_[qkv]\.", "attn_qkv.", gguf_name)
        tensors.setdefault((gguf_name, kind), []).append(stored)
    for (name, kind), parts in tensors.items():
        writer.add_tensor(name, np.concatenate(parts), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    write_answer(folder, model, {"model": max(folder.glob("*.gguf")).name}, lambda name: types.get(name, kinds[0]))
