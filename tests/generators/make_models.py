#!/usr/bin/env python3
"""Write small random models, and what transformers computes with them, for tests/io.

    pip install torch transformers gguf
    make_models.py build/generated
    make_models.py --small tests/answers

Each case is a folder under models/. Beside the model's files it holds:

    answer.json     the model's path, the token ids, and the error that rounding the activations causes
    logits.f32      [positions, vocabulary]
    attention.f32   [positions, positions], for the last head of the last layer

Each folder under embedders/ has a model in sentence-transformers' layout, and in answer.json some texts' ids with their
pooled hidden states.

--small writes the few tiny cases that are committed, and blocks.json: a stored block of each type, and the weights
that the gguf package decodes from it.
"""

import argparse
import json
import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
import torch
import transformers
from gguf import GGMLQuantizationType as Type

Settings = dict[str, Any]

POSITIONS = 333
TINY_POSITIONS = 48
SMALL: Settings = {
    "vocab_size": 101,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,  # large enough for a wrong one to show
}
WIDE = SMALL | {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}  # rows of whole K blocks
TINY = SMALL | {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}
TINY_WIDE = TINY | {"hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 16}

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
TYPES = [*FLOATS, Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, *FACTORS]


def random_model(family: str, settings: Settings) -> Any:
    """Matrices have unit gain: with smaller ones attention is nearly uniform, and hides a wrong rotation."""
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            weight.normal_(0, weight.shape[1] ** -0.5)
        else:
            weight.normal_(0 if name.endswith("bias") else 1, 0.3)
    return model


def round_activations(x: torch.Tensor, weights: Type) -> torch.Tensor:
    """The most that a tuned back end may do to the input of a matrix of this type."""
    if weights in FLOATS:
        return x.bfloat16().float() if weights == Type.BF16 else x
    groups = x.unflatten(-1, (-1, 32))
    step = groups.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return ((groups / step).round() * step).flatten(-2)


def write_answer(folder: Path, model: Any, path: str, type_of: Callable[[str], Type]) -> None:
    positions = TINY_POSITIONS if model.config.vocab_size == TINY["vocab_size"] else POSITIONS
    ids = np.random.default_rng(zlib.crc32(folder.name.encode())).integers(0, model.config.vocab_size, positions)
    exact = model(torch.tensor(ids)[None], output_attentions=True)
    exact.logits[0].numpy().tofile(folder / "logits.f32")
    exact.attentions[-1][0, -1].numpy().tofile(folder / "attention.f32")
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            kind = type_of(f"{name}.weight")
            module.register_forward_pre_hook(lambda _, inputs, kind=kind: round_activations(inputs[0], kind))
    error = (model(torch.tensor(ids)[None]).logits - exact.logits).norm() / exact.logits.norm()
    answer = {"model": path, "ids": ids.tolist(), "rounding_error": error.item()}
    (folder / "answer.json").write_text(json.dumps(answer))


def write_folder(
    folder: Path,
    family: str,
    settings: Settings,
    kind: Type = Type.F32,
    shard_size: str = "1GB",
    edit_config: Callable[[Settings], object] | None = None,
    edit_tensors: Callable[[dict[str, torch.Tensor]], object] | None = None,
) -> None:
    """The answer comes from the files as edited, so transformers is also the judge of what they mean."""
    dtype = {Type.F32: torch.float32, Type.F16: torch.float16, Type.BF16: torch.bfloat16}[kind]
    random_model(family, SMALL | settings).to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    if edit_config:
        config = json.loads((folder / "config.json").read_text())
        edit_config(config)
        (folder / "config.json").write_text(json.dumps(config))
    if edit_tensors:
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        edit_tensors(tensors)
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    write_answer(folder, model, ".", lambda _: kind)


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


def encode(weights: np.ndarray, kind: Type, rng: np.random.Generator) -> np.ndarray:
    """The weights in this type or, where the package has no quantiser, random blocks of the same spread."""
    if kind not in FACTORS:
        return gguf.quantize(weights, kind)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (weights.size // block, size), np.uint8)
    scales = rng.uniform(0.5, 1.5, (len(blocks), 1)) * rng.choice((-1, 1), (len(blocks), 1))
    for _ in range(2):  # the first round measures the spread
        for offset, ratio in FACTORS[kind].items():
            blocks[:, offset : offset + 2] = (scales * ratio).astype(np.float16).view(np.uint8)
        scales *= weights.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(weights), -1)


def add_settings(writer: gguf.GGUFWriter, model: Any) -> None:
    config, rope = model.config, model.config.rope_parameters
    head_dim = model.model.layers[0].self_attn.head_dim
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if head_dim * config.num_attention_heads != config.hidden_size:
        writer.add_key_length(head_dim)
        writer.add_value_length(head_dim)
    if config.model_type == "mistral":
        writer.add_sliding_window(config.sliding_window)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "attention_factor" in rope:
        writer.add_rope_scaling_yarn_attn_factor(rope["attention_factor"])
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_beta_slow(rope["beta_slow"])
    if "attn_factor" in rope:
        writer.add_rope_scaling_yarn_attn_factor(rope["attn_factor"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())


def write_gguf(
    folder: Path, family: str, settings: Settings, kinds: list[Type], tensors_per_part: int = 0, fuse_qkv: bool = False
) -> None:
    """The matrices take `kinds` in turn. transformers then runs on what the gguf package decodes from them."""
    folder.mkdir(parents=True)
    model = random_model(family, settings)
    architecture = "llama" if family == "mistral" else family
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture, split_max_tensors=tensors_per_part)
    add_settings(writer, model)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], model.config.num_hidden_layers)
    head_dim = model.model.layers[0].self_attn.head_dim
    rng = np.random.default_rng(0)
    types: dict[str, Type] = {}
    tensors: dict[tuple[str, Type], list[np.ndarray]] = {}
    for name, weight in model.named_parameters():
        rows = np.arange(len(weight))
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            rows = rows.reshape(-1, 2, head_dim // 2).swapaxes(1, 2).ravel()  # a head's two halves, interleaved
        kind = Type.F32
        if weight.dim() == 2:
            kind = types[name] = kinds[len(types) % len(kinds)]
        stored = encode(weight.numpy()[rows], kind, rng)
        weight[rows] = torch.tensor(gguf.dequantize(stored, kind))
        gguf_name = str(names.get_name(name, (".weight", ".bias")))
        if fuse_qkv:
            gguf_name = re.sub(r"attn_[qkv]\.", "attn_qkv.", gguf_name)
        tensors.setdefault((gguf_name, kind), []).append(stored)
    for (name, kind), parts in tensors.items():
        writer.add_tensor(name, np.concatenate(parts), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    write_answer(folder, model, max(folder.glob("*.gguf")).name, lambda name: types.get(name, kinds[0]))


def write_ggufs(root: Path) -> None:
    for kind in TYPES:
        write_gguf(root / f"gguf_{kind.name.lower()}", "llama", WIDE, [kind])
    write_gguf(root / "gguf_q4_0_layers", "llama", WIDE, [Type.Q8_0, *[Type.Q4_0] * 14, Type.Q8_0])
    write_gguf(root / "gguf_mixed_split", "llama", WIDE, TYPES, tensors_per_part=8)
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


def write_small(root: Path) -> None:
    window = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
    write_folder(
        root / "tiny_llama3", "llama", TINY | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}, Type.BF16
    )
    write_folder(root / "tiny_qwen2_yarn", "qwen2", TINY | {"rope_parameters": YARN}, Type.F16)
    write_folder(root / "tiny_qwen3_window", "qwen3", TINY | window | {"head_dim": 8}, Type.F16)
    # In the order embedding, Q, K, V, O, gate, up, down, output. Rows of O and of down hold only 32 weights.
    kinds = [Type.Q3_K, Type.Q4_K, Type.Q2_K, Type.Q6_K, Type.Q4_0, Type.Q5_K, Type.IQ4_XS, Type.Q5_1, Type.Q8_0]
    write_gguf(root / "tiny_gguf_mixed", "llama", TINY_WIDE | {"num_key_value_heads": 1}, kinds)

    rng = np.random.default_rng(0)
    lines = []
    for kind in TYPES:
        stored = encode(rng.normal(size=(1, max(32, gguf.GGML_QUANT_SIZES[kind][0]))).astype(np.float32), kind, rng)
        weights = [float(f"{weight:.9g}") for weight in gguf.dequantize(stored, kind).ravel()]
        lines.append(f'"{kind.name.lower()}": {json.dumps({"stored": stored.tobytes().hex(), "weights": weights})}')
    (root.parent / "blocks.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_embedder(folder: Path, family: str, pooling: Settings, normalize: bool) -> None:
    """Saved without its output matrix, as embedding models are."""
    model = random_model(family, SMALL | {"head_dim": 16, "tie_word_embeddings": False}).model
    model.save_pretrained(folder)
    modules = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if normalize else {})
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in modules.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    rng = np.random.default_rng(0)
    texts = [rng.integers(0, model.config.vocab_size, length).tolist() for length in (1, 7, 500, 40, 300)]
    states = [model(torch.tensor([ids])).last_hidden_state[0] for ids in texts]
    answer = {"ids": texts, "mean": [s.mean(0).tolist() for s in states], "last": [s[-1].tolist() for s in states]}
    (folder / "answer.json").write_text(json.dumps(answer))


def write_embedders(models: Path) -> None:
    root = models.parent / "embedders"
    shutil.rmtree(root, ignore_errors=True)
    write_embedder(root / "last", "qwen3", {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, True)
    write_embedder(root / "mean", "mistral", {"pooling_mode": "mean"}, False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    root = arguments.folder / "models"
    shutil.rmtree(root, ignore_errors=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with torch.no_grad():
        for write in [write_small] if arguments.small else [write_folders, write_ggufs, write_embedders]:
            write(root)


if __name__ == "__main__":
    main()
