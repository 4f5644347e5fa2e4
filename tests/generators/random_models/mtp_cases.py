"""Tiny models with an MTP layer, each as a folder and as a GGUF file, and that layer's logits.

transformers loads no such layer for these families, so this runs its generic `MtpLayer` around the family's own decoder
layer, as vLLM and llama.cpp do: on the hidden state after the last norm, with the embedding first, and with the
layer's own output for each further guess.
"""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
import torch
from transformers.modeling_layers import MtpLayer

from . import tiny_cases
from .gguf_files import ALWAYS_F32, ARCHITECTURES, stored_tensors
from .gguf_settings import add_settings
from .weights import holds_gain_minus_one, random_model

FAMILIES = ("qwen3_5", "qwen3_5_moe_text", "qwen3_next")
LAYER_TYPES = ["full_attention", "linear_attention"]
LENGTHS = (1, 17, 150)  # of the texts that are guessed from
GUESSES = 3
# By the name in `MtpLayer`: those in a folder and in GGUF.
NAMES = {
    "enorm": ("pre_fc_norm_embedding", "enorm"),
    "hnorm": ("pre_fc_norm_hidden", "hnorm"),
    "eh_proj": ("fc", "eh_proj"),
    "post_norm": ("norm", "shared_head_norm"),
}


def random_pair(family: str) -> tuple[Any, MtpLayer]:
    """A model with one layer too many, and an MTP layer around that one. F16 holds all their weights."""
    settings = tiny_cases.FOLDER_CASES[family]
    layers = {"layer_types": [*LAYER_TYPES, "full_attention"], "num_hidden_layers": len(LAYER_TYPES) + 1}
    is_wrapped = "text_config" in settings
    model = random_model(
        family, settings | ({"text_config": settings["text_config"] | layers} if is_wrapped else layers)
    )
    decoder = model.get_decoder()
    mtp = MtpLayer(decoder.config, type(decoder.layers[-1]), type(decoder.norm), len(LAYER_TYPES))
    for name in NAMES:
        weight = getattr(mtp, name).weight
        weight.normal_(0, weight.shape[-1] ** -0.5 if weight.dim() == 2 else 0.3)
    mtp.mtp_block = decoder.layers[-1]
    for weight in (*model.parameters(), *mtp.parameters()):
        weight.copy_(weight.half())
    return model, mtp.eval()


def write_folder(folder: Path, model: Any, mtp: MtpLayer) -> None:
    model.save_pretrained(folder)
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    inner = re.compile(rf"^model\.(language_model\.)?layers\.{len(LAYER_TYPES)}\.")
    tensors = {inner.sub("mtp.layers.0.", name): weight for name, weight in stored.items()}
    tensors |= {f"mtp.{name}.weight": getattr(mtp, own).weight for own, (name, _) in NAMES.items()}
    halves = {name: weight.half() if weight.dim() > 1 else weight for name, weight in tensors.items()}
    safetensors.torch.save_file(halves, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text |= {"layer_types": LAYER_TYPES, "num_hidden_layers": len(LAYER_TYPES)}
    if config["model_type"] != "qwen3_next":  # whose published config does not mention the layer
        text["mtp_num_hidden_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "generation_config.json").unlink()


def write_gguf(file: Path, family: str, model: Any, mtp: MtpLayer) -> None:
    writer = gguf.GGUFWriter(file, ARCHITECTURES[family])
    add_settings(writer, model)
    writer.add_nextn_predict_layers(1)
    tensors: dict[str, list[np.ndarray]] = {}
    for name, stored_name, weight, index in stored_tensors(model, writer.arch, first_layout=False):
        values = -weight[index].exp().numpy() if name.endswith("A_log") else weight.numpy()[index]
        tensors.setdefault(stored_name, []).append(values + holds_gain_minus_one(family, name))
    for own, (_, name) in NAMES.items():
        weight = getattr(mtp, own).weight.numpy()
        tensors[f"blk.{len(LAYER_TYPES)}.nextn.{name}.weight"] = [weight + (weight.ndim == 1)]
    for name, parts in tensors.items():
        values = np.concatenate(parts)
        writer.add_tensor(name, values if values.ndim == 1 or name.endswith(ALWAYS_F32) else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def guess_logits(model: Any, mtp: MtpLayer, ids: torch.Tensor, length: int) -> torch.Tensor:
    """[GUESSES, vocabulary]: after each token that follows the first `length`, as if it had been guessed."""
    decoder = model.get_decoder()
    hidden = decoder(ids[:, :length], use_cache=False).last_hidden_state
    for rows in range(length, length + GUESSES):
        positions = torch.arange(rows)[None]
        mask = torch.full((rows, rows), -torch.inf).triu(1)[None, None]
        embedded = decoder.embed_tokens(ids[:, 1 : rows + 1])
        output = mtp(embedded, hidden, decoder.rotary_emb(hidden, positions), mask, positions, None)
        hidden = torch.cat([hidden, output[:, -1:]], dim=1)
    return model.lm_head(hidden[0, length:])


def write_cases(root: Path) -> None:
    for family in FAMILIES:
        model, mtp = random_pair(family)
        write_folder(root / family, model, mtp)
        write_gguf(root / f"{family}.gguf", family, model, mtp)
        del model.get_decoder().layers[-1]
        ids = torch.randint(model.config.get_text_config().vocab_size, (1, max(LENGTHS) + GUESSES))
        logits = torch.cat([guess_logits(model, mtp, ids, length) for length in LENGTHS])
        (root / f"{family}.f32").write_bytes(logits.numpy().tobytes())
        (root / f"{family}.json").write_text(json.dumps({"ids": ids[0].tolist(), "lengths": LENGTHS}) + "\n")
