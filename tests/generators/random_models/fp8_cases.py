"""Folders of FP8 weights with scales, which transformers dequantises on a CPU."""

from pathlib import Path

import torch

from . import families
from .folders import write_folder
from .weights import WIDE, Settings

LARGEST = 448


def round_to_fp8(tensors: dict[str, torch.Tensor], block: tuple[int, int] | None) -> None:
    """With a scale to each block of each projection, or else one to all of it and one for its activations."""
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors[name]
        rows, cols = block or weight.shape
        blocks = weight.unflatten(1, (-1, cols)).unflatten(0, (-1, rows))
        scales = blocks.abs().amax((1, 3), keepdim=True) / LARGEST
        scales *= 1 + torch.arange(scales.numel()).reshape(scales.shape) % 7  # so that no neighbour's would do
        tensors[name] = (blocks / scales).reshape(weight.shape).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scales[:, 0, :, 0].contiguous() if block else scales.reshape(())
        if not block:
            tensors[name.replace(".weight", ".activation_scale")] = torch.tensor(0.1)


def write_case(folder: Path, family: str, settings: Settings, block: tuple[int, int] | None) -> None:
    scheme = "dynamic" if block else "static"
    method = {"quant_method": "fp8", "activation_scheme": scheme, "weight_block_size": block, "dequantize": True}
    write_folder(
        folder,
        family,
        settings,
        edit_config=lambda config: config.update(quantization_config=method),
        edit_tensors=lambda tensors: round_to_fp8(tensors, block),
    )


def write_cases(root: Path) -> None:
    write_case(root / "fp8_blocks", "llama", WIDE, (128, 128))
    narrow_experts = {"hidden_size": 128, "head_dim": 32, "moe_intermediate_size": 64}
    write_case(root / "fp8_experts", "qwen3_moe", families.QWEN3_MOE | narrow_experts, (32, 64))
    write_case(root / "fp8_tensors", "llama", {"intermediate_size": 192, "attention_bias": True}, None)
