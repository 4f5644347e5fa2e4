"""Writes a case as a Hugging Face folder."""

import json
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from gguf import GGMLQuantizationType as Type

from .answers import write_answer
from .weights import SMALL, Settings, load_model, random_model


def write_folder(
    folder: Path,
    family: str,
    settings: Settings,
    kind: Type = Type.F32,
    shard_size: str = "1GB",
    edit_config: Callable[[Settings], object] | None = None,
    edit_tensors: Callable[[dict[str, torch.Tensor]], object] | None = None,
    published_names: bool = True,
) -> None:
    """The answer comes from the files as edited, so transformers is also the judge of what they mean.

    Without `published_names`, the tensors keep the names and shapes that they have in memory.
    """
    dtype = {Type.F32: torch.float32, Type.F16: torch.float16, Type.BF16: torch.bfloat16}[kind]
    has_sizes = "text_config" in settings or "vocab_size" in settings
    model = random_model(family, settings if has_sizes else SMALL | settings).to(dtype)
    model.save_pretrained(folder, max_shard_size=shard_size, save_original_format=published_names)
    if edit_config:
        config = json.loads((folder / "config.json").read_text())
        edit_config(config)
        (folder / "config.json").write_text(json.dumps(config))
    if edit_tensors:
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        edit_tensors(tensors)
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_answer(folder, load_model(folder), {"model": "."}, lambda _: kind)
