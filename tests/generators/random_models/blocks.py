"""GGUF's types: how weights are stored in them, and how a back end may round the input of such weights."""

from enum import IntEnum

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type


class Newer(IntEnum):
    """Types that the gguf package cannot decode. `decode` follows their definitions in ggml."""

    Q1_0 = 41
    Q2_0 = 42
    F8_E4M3 = 43


gguf.GGML_QUANT_SIZES.update({Newer.Q1_0: (128, 18), Newer.Q2_0: (64, 18), Newer.F8_E4M3: (1, 1)})

# The gguf package cannot quantise to these, so their blocks are random bytes. This gives the offset of each F16 factor
# in a block, and its size relative to the first: a factor of the minimums is sized to centre the weights on zero.
FACTORS: dict[Type, dict[int, float]] = {
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.Q3_K: {108: 1},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
    Type.IQ4_NL: {0: 1},
    Type.IQ4_XS: {0: 1},
}
FLOATS = [Type.F32, Type.F16, Type.BF16]
COMMON = [*FLOATS, Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, *FACTORS, Type.MXFP4]
IQ2 = [Type.IQ2_S, Type.IQ2_XS, Type.IQ2_XXS]
CODEBOOKS = [Type.IQ3_S, Type.IQ3_XXS, *IQ2, Type.IQ1_M, Type.IQ1_S]
OTHERS = [Type.TQ2_0, Type.TQ1_0, Newer.Q2_0, Newer.Q1_0, Type.NVFP4, Newer.F8_E4M3]
TYPES = [*COMMON, *CODEBOOKS, *OTHERS]
FACTORS.update({kind: {} if kind == Type.IQ1_M else {0: 1} for kind in (*CODEBOOKS, Newer.Q2_0, Newer.Q1_0)})


def decode(stored: np.ndarray, kind: Type) -> np.ndarray:
    if kind == Newer.F8_E4M3:
        return torch.tensor(stored).view(torch.float8_e4m3fn).float().numpy()
    if kind not in (Newer.Q1_0, Newer.Q2_0):
        return gguf.dequantize(stored, kind)
    blocks = stored.reshape(-1, 18)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    levels = 2 * bits - 1 if kind == Newer.Q1_0 else bits[:, ::2] + 2 * bits[:, 1::2] - 1
    return (blocks[:, :2].copy().view(np.float16) * levels).reshape(*stored.shape[:-1], -1)


def encode(weights: np.ndarray, kind: Type, rng: np.random.Generator) -> np.ndarray:
    """The weights in this type or, where the package has no quantiser, random blocks of the same spread."""
    if kind == Newer.F8_E4M3:
        return torch.tensor(weights).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
    if kind not in FACTORS and kind != Type.NVFP4:
        return gguf.quantize(weights, kind)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (weights.size // block, size), np.uint8)
    scales = rng.uniform(0.5, 1.5, (len(blocks), 1)) * rng.choice((-1, 1), (len(blocks), 1))
    for _ in range(2):  # the first round measures the spread
        for offset, ratio in FACTORS.get(kind, {}).items():
            blocks[:, offset : offset + 2] = (scales * ratio).astype(np.float16).view(np.uint8)
        if kind == Type.IQ1_M:  # its factor is the top nibbles of four words
            nibbles = scales.astype(np.float16).view(np.uint16) >> np.arange(0, 16, 4) & 15
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
        if kind == Type.NVFP4:
            blocks[:, :4] = encode(np.abs(scales) * rng.uniform(0.5, 1.5, (len(blocks), 4)), Newer.F8_E4M3, rng)
        scales *= weights.std() / decode(blocks, kind).std()
    return blocks.reshape(*weights.shape[:-1], -1)


def round_activations(x: torch.Tensor, weights: Type) -> torch.Tensor:
    """The most that a tuned back end may do to the input of a matrix of this type."""
    if weights in FLOATS or weights == Newer.F8_E4M3:
        return x.bfloat16().float() if weights == Type.BF16 else x
    groups = x.unflatten(-1, (-1, 32))
    step = groups.abs().amax(-1, keepdim=True).clamp_min(1e-30) / (
        95 if weights in IQ2 else 115 if weights == Type.MXFP4 else 127
    )
    return ((groups / step).round() * step).flatten(-2)
