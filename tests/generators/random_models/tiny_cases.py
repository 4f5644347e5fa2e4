"""The cases that are committed: each family, as a folder and as a GGUF file, in some tens of kB."""

import hashlib
import json
from pathlib import Path

import gguf
import numpy as np
import tokenizers
import torch
import transformers
from gguf import GGMLQuantizationType as Type

from . import deepseek_cases, families, family_cases, gemma4, ministral3
from .blocks import CODEBOOKS, TYPES, Newer, decode, encode
from .family_cases import GgufCase
from .folders import write_folder
from .gguf_files import write_gguf
from .llama_cases import LLAMA3, YARN
from .weights import TINY, TINY_WIDE, Settings, random_model

SIZES: Settings = {
    "vocab_size": TINY["vocab_size"],
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
}
PLAIN = families.BASE | SIZES | {"rope_parameters": families.rope(3000.0)}
WINDOW: Settings = {"sliding_window": 9}
HEADS: Settings = {"head_dim": 16}
GEMMA = SIZES | WINDOW | HEADS | {"num_attention_heads": 2}
PHI3 = families.PHI3 | SIZES | WINDOW | families.long_rope(400, 3, partial_rotary_factor=0.75)
LFM2 = families.LFM2 | {
    "vocab_size": TINY["vocab_size"],
    "hidden_size": 32,
    "intermediate_size": 26,  # which the class turns into 24
    "block_multiple_of": 8,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "layer_types": ["conv", "conv", "full_attention", "conv"],
}
HYBRID = SIZES | {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_attention_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 8,
}
HYBRID_EXPERTS = {key: value for key, value in HYBRID.items() if key != "intermediate_size"} | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 7,
    "shared_expert_intermediate_size": 10,
}


def multimodal(settings: Settings, text: Settings) -> Settings:
    tower = settings["vision_config"]
    if "out_hidden_size" in tower:
        tower = tower | {"hidden_size": 8, "out_hidden_size": (SIZES | text)["hidden_size"]}
    return settings | {"text_config": settings["text_config"] | SIZES | text, "vision_config": tower}


FOLDER_CASES: dict[str, Settings] = {
    "mistral": PLAIN | WINDOW,
    "ministral": PLAIN | WINDOW | HEADS | {"layer_types": ["full_attention", "sliding_attention"]},
    "ministral3": PLAIN | {key: value for key, value in ministral3.TEXT.items() if key != "model_type"},
    "phi3": PHI3,
    "gemma2": families.GEMMA2 | GEMMA | {"num_hidden_layers": 2},
    "gemma3_text": families.GEMMA3_TEXT | GEMMA | {"num_hidden_layers": 2, "sliding_window_pattern": 2},
    "granite": families.GRANITE | SIZES,
    "smollm3": families.SMOLLM3 | SIZES,
    "mixtral": families.MIXTRAL | SIZES,
    "qwen3_moe": families.QWEN3_MOE | SIZES | HEADS | {"moe_intermediate_size": 10},
    "granitemoe": families.GRANITEMOE | SIZES | {"intermediate_size": 10},
    "lfm2": LFM2,
    "qwen2_5_vl": multimodal(families.QWEN2_5_VL, {"rope_parameters": families.rope(3000.0, mrope_section=[2, 1, 1])}),
    "qwen3_vl": multimodal(families.QWEN3_VL, {"num_attention_heads": 2}),
    "mistral3": multimodal(families.MISTRAL3, HEADS),
    "qwen3_5": multimodal(families.QWEN3_5, HYBRID),
    "qwen3_5_text": families.QWEN3_5_TEXT | HYBRID,
    "qwen3_5_moe": multimodal(families.QWEN3_5_MOE, HYBRID_EXPERTS),
    "qwen3_5_moe_text": families.QWEN3_5_MOE_TEXT | HYBRID_EXPERTS,
    "qwen3_next": families.QWEN3_NEXT | HYBRID_EXPERTS,
}
FOLDER_CASES["gemma3"] = multimodal(families.GEMMA3, FOLDER_CASES["gemma3_text"])
FOLDER_CASES |= deepseek_cases.TINY_FOLDERS

# One for each architecture but Llama's, and Mixtral, which is stored as Llama.
GGUF_SETTINGS: dict[str, Settings] = {
    "qwen2": PLAIN,
    "qwen3": PLAIN | HEADS,
    "gemma2": family_cases.GEMMA2 | GEMMA | {"num_hidden_layers": 2, "query_pre_attn_scalar": 16},
    "gemma3_text": family_cases.GEMMA3_TEXT | GEMMA | {"query_pre_attn_scalar": 16},
    "smollm3": family_cases.SMOLLM3 | SIZES,
} | {
    family: FOLDER_CASES[family]
    for family in (
        "phi3",
        "granite",
        "mixtral",
        "qwen3_moe",
        "granitemoe",
        "lfm2",
        "qwen2_5_vl",
        "qwen3_vl",
        "mistral3",
        "qwen3_5_text",
        "qwen3_5_moe_text",
        "qwen3_next",
    )
}
GGUF_SETTINGS |= {"gemma4": gemma4.multimodal(gemma4.BORROWING), "gemma4_text": gemma4.EXPERTS}
GGUF_SETTINGS |= deepseek_cases.TINY_GGUFS
GGUF_CASES = {family: GgufCase(family, settings, Type.F16) for family, settings in GGUF_SETTINGS.items()}
# As published: within a Mistral 3, and tied.
GGUF_CASES["ministral3"] = GgufCase(
    "mistral3", multimodal(families.MISTRAL3, ministral3.TEXT) | {"tie_word_embeddings": True}, Type.F16
)


def write_gemma4_folders(root: Path) -> None:
    published: Settings = {"kind": Type.F16, "edit_config": gemma4.as_published}
    borrowing, dense = gemma4.multimodal(gemma4.BORROWING), gemma4.multimodal(gemma4.DENSE, has_tower=False)
    write_folder(root / "tiny_gemma4", "gemma4", borrowing, edit_tensors=gemma4.add_unused_keys_and_values, **published)
    write_folder(root / "tiny_gemma4_text", "gemma4_text", gemma4.EXPERTS, Type.F16)
    write_folder(root / "tiny_gemma4_unified", "gemma4_unified", dense, **published)
    write_folder(root / "tiny_gemma4_unified_text", "gemma4_unified_text", gemma4.UNUSUAL, Type.F16)


def write_models(root: Path) -> None:
    write_gemma4_folders(root)
    window = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
    write_folder(
        root / "tiny_llama3", "llama", TINY | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}, Type.BF16
    )
    write_folder(root / "tiny_qwen2_yarn", "qwen2", TINY | {"rope_parameters": YARN}, Type.F16)
    write_folder(root / "tiny_qwen3_window", "qwen3", TINY | window | {"head_dim": 8}, Type.F16)
    # In the order embedding, Q, K, V, O, gate, up, down, output. Rows of O and of down hold only 32 weights.
    kinds = [Type.Q3_K, Type.Q4_K, Type.Q2_K, Type.Q6_K, Type.Q4_0, Type.Q5_K, Type.IQ4_XS, Type.Q5_1, Type.Q8_0]
    write_gguf(root / "tiny_gguf_mixed", "llama", TINY_WIDE | {"num_key_value_heads": 1}, kinds)
    for family, settings in FOLDER_CASES.items():
        write_folder(root / f"tiny_{family}", family, settings, Type.F16)
    for name, (family, settings, kind) in GGUF_CASES.items():
        write_gguf(root / f"tiny_gguf_{name}", family, settings, [kind])


def write_chat_model(folder: Path) -> None:
    """Its tokens are the bytes, after LFM2's control tokens, and its template is ChatML."""
    control = ["<|pad|>", "<|startoftext|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = control + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    core.add_special_tokens(control)
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.post_processor = tokenizers.processors.TemplateProcessing(f"{control[1]} $A", special_tokens=[(control[1], 1)])
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token=control[1], eos_token=control[4])
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    settings = LFM2 | {"vocab_size": len(pieces), "eos_token_id": 4, "max_position_embeddings": 4096}
    random_model("lfm2", settings).to(torch.float16).save_pretrained(folder)


def write_unknown_family(root: Path) -> None:
    """The family that examples/own_family.cpp adds."""
    write_folder(root, "olmo2", PLAIN | {"pad_token_id": None, "eos_token_id": 4}, Type.F16)


def write_blocks(file: Path) -> None:
    rng = np.random.default_rng(0)
    lines = []
    for kind in TYPES:
        count = 64 if kind == Newer.F8_E4M3 else max(32, gguf.GGML_QUANT_SIZES[kind][0])
        stored = encode(rng.normal(size=(1, count)).astype(np.float32), kind, rng)
        weights = [float(f"{weight:.9g}") for weight in decode(stored, kind).ravel()]
        lines.append(f'"{kind.name.lower()}": {json.dumps({"stored": stored.tobytes().hex(), "weights": weights})}')
    for kind in CODEBOOKS:
        decoder = getattr(gguf.quants, "IQ1_S" if kind == Type.IQ1_M else kind.name)
        decoder.init_grid()
        digits = np.unique(decoder.grid, return_inverse=True)[1].ravel()
        digest = hashlib.sha256("".join(map(str, digits)).encode()).digest()
        lines.append(f'"{kind.name.lower()} codebook": {list(digest)}')
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
