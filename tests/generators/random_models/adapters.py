"""Adapters that PEFT makes for the models of other cases: LoRA with its answers, and the kinds that are refused."""

import warnings
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
from gguf import GGMLQuantizationType as Type

from .answers import write_answer
from .weights import WIDE, load_model, random_model

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]


def lora(targets: str | list[str], **settings: Any) -> Any:
    """The dropout must have no effect."""
    return peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=targets, r=4, lora_alpha=6, lora_dropout=0.1, **settings
    )


def save_adapter(folder: Path, base: Any, config: Any) -> None:
    """Noise on all that PEFT would train stands in for training. Without it B is zero, and the adapter does nothing."""
    torch.manual_seed(0)
    model = peft.get_peft_model(base, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight += 0.3 * weight.shape[-1] ** (-0.5 if weight.dim() > 1 else 0) * torch.randn_like(weight)
    model.save_pretrained(folder)


def write_lora_answer(folder: Path, base: Any, base_path: str) -> None:
    """The adapter is loaded from its files, so PEFT is the judge of what they mean."""
    model = peft.PeftModel.from_pretrained(base, folder / "adapter", strict_adapter_check="error").eval()
    write_answer(folder, model, {"model": base_path, "lora": "adapter"}, lambda _: Type.F32)


def write_lora(folder: Path, base: str, config: Any, renamed: dict[str, str] | None = None) -> None:
    """`base` is another case. `renamed` replaces parts of the tensors' names."""
    save_adapter(folder / "adapter", load_model(folder.parent / base), config)
    file = folder / "adapter/adapter_model.safetensors"
    for old, new in (renamed or {}).items():
        tensors = safetensors.torch.load(file.read_bytes())
        safetensors.torch.save_file({name.replace(old, new): t for name, t in tensors.items()}, file, {"format": "pt"})
    write_lora_answer(folder, load_model(folder.parent / base), f"../{base}")


def write_loras(models: Path) -> None:
    write_lora(models / "lora_llama", "llama_mha", lora("all-linear"))
    # A key matches a module's whole name, or all that follows a dot. The first such key in the file's order counts.
    patterns = lora(
        [*ATTENTION, "up_proj", "down_proj"],
        use_rslora=True,
        layers_to_transform=[1],
        rank_pattern={"k_proj": 2, "model.layers.1.mlp.up_proj": 7},
        alpha_pattern={"proj": 1, "q_proj": 2, "model.layers.1.self_attn.q_proj": 9, "mlp.down_proj": 2.5},
    )
    write_lora(models / "lora_patterns", "llama_mha", patterns)
    expressions = lora(
        r".*\.(q|v|up|down)_proj",
        rank_pattern={r"layers\.1\.mlp\..*": 7},
        alpha_pattern={"^model.layers.1.self_attn.q_proj": 2, "^self_attn.v_proj": 1},
    )
    write_lora(models / "lora_expressions", "llama_mha", expressions)
    write_lora(models / "lora_phi3", "phi3", lora(["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]))
    write_lora(models / "lora_embeddings", "llama_mha", lora(["embed_tokens", "lm_head"]))
    write_lora(models / "lora_tied", "gemma2", lora(["embed_tokens"]))
    write_lora(models / "lora_gemma3", "gemma3", lora([*ATTENTION, "down_proj"]))
    as_in_transformers_4 = {
        ".model.model.language_model.": ".model.language_model.model.",
        ".model.model.vision_tower.": ".model.vision_tower.vision_model.",
    }
    write_lora(models / "lora_gemma3_old", "gemma3", lora([*ATTENTION, "down_proj"]), as_in_transformers_4)
    write_lora(models / "lora_qwen3_moe", "qwen3_moe", lora(ATTENTION))
    saved = lora(["q_proj", "v_proj"], modules_to_save=["lm_head", "layers.0.input_layernorm"])
    write_lora(models / "lora_modules_to_save", "llama_mha", saved)

    # gguf_f32 holds this model.
    save_adapter(models / "lora_gguf/adapter", random_model("llama", WIDE), lora("all-linear"))
    write_lora_answer(models / "lora_gguf", random_model("llama", WIDE), "../gguf_f32/model.gguf")


def write_refused(root: Path, models: Path) -> None:
    experts = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    adapters = {
        "dora": ("llama_mha", lora(ATTENTION, use_dora=True)),
        "ia3": ("llama_mha", peft.IA3Config(task_type="CAUSAL_LM")),
        "prompt_tuning": ("llama_mha", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)),
        "bias_all": ("llama_mqa_biases", lora(ATTENTION, bias="all")),
        "lora_bias": ("llama_mha", lora(ATTENTION, lora_bias=True)),
        "pissa": ("llama_mha", lora(ATTENTION, init_lora_weights="pissa")),
        "trainable_tokens": ("llama_mha", lora(ATTENTION, trainable_token_indices=[3, 7])),
        "alpha_expression": ("llama_mha", lora(ATTENTION, alpha_pattern={"v_proj|q_proj": 9})),
        "experts": ("qwen3_moe", peft.LoraConfig(task_type="CAUSAL_LM", target_modules=[], target_parameters=experts)),
    }
    for name, (base, config) in adapters.items():
        save_adapter(root / name, load_model(models / base), config)


def write_adapters(models: Path, refused: Path) -> None:
    """PEFT warns of oddities that these cases are meant to have."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="peft")
        write_loras(models)
        write_refused(refused, models)
