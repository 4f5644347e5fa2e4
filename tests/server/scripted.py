"""A tiny model that says what a test tells it to: its next token depends on the last one alone."""

import json
from pathlib import Path
from typing import Any

import numpy
from safetensors.numpy import save_file

END = "<|im_end|>"
# A reply follows ASKED, or TOLD if the last message is a tool's result.
ASKED, TOLD = "<|asked|>", "<|told|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% set is_result = messages[-1].role == 'tool' or messages[-1].content.startswith('<tool_response>') %}"
    "{% if add_generation_prompt %}{{ '<|told|>' if is_result else '<|asked|>' }}{% endif %}"
)
CERTAIN = 40.0  # nats between one choice and the next


def spelled(text: bytes) -> str:
    """As byte-level BPE spells a token: a byte that is not printable stands for a character from U+0100 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(byte)) if byte in hidden else chr(byte) for byte in text)


def write_model(
    folder: Path,
    script: dict[str, list[str]],
    step: float = CERTAIN,
    files: dict[str, Any] | None = None,
    context: int = 16384,
    layers: int = 1,
) -> dict[str, int]:
    """Returns the ids of the script's tokens. Ids below 256 are bytes, and a token in <| |> is a control token.

    `script` lists the tokens that follow each, the likeliest first, `step` apart. After any other token comes END.
    The layers change nothing, but take time.
    """
    named = dict.fromkeys([END, "<|im_start|>", ASKED, TOLD, *script, *(one for row in script.values() for one in row)])
    ids = {text: ord(text) for text in named if len(text) == 1}
    ids |= {text: 256 + index for index, text in enumerate(text for text in named if len(text) > 1)}
    size = max(ids.values()) + 1
    width = (size + 31) // 32 * 32
    head: Any = numpy.zeros((size, width), numpy.float32)
    head[ids[END]] = CERTAIN
    for last, following in script.items():
        head[:, ids[last]] = 0
        for rank, token in enumerate(following):
            head[ids[token], ids[last]] = CERTAIN + step * (len(following) - rank)

    shapes = {f"self_attn.{name}_proj": (32, width) for name in "qkv"} | {"self_attn.o_proj": (width, 32)}
    shapes |= {"mlp.gate_proj": (32, width), "mlp.up_proj": (32, width), "mlp.down_proj": (width, 32)}
    layer: dict[str, Any] = {name: numpy.zeros(shape, numpy.float32) for name, shape in shapes.items()}
    norm: Any = numpy.full(width, width**-0.5, numpy.float32)  # leaves a one-hot row as it is
    layer |= {"input_layernorm": norm, "post_attention_layernorm": norm}
    tensors = {f"model.layers.{index}.{name}.weight": layer[name] for index in range(layers) for name in layer}
    tensors |= {"model.norm.weight": norm}
    tensors |= {"model.embed_tokens.weight": numpy.eye(size, width, dtype=numpy.float32), "lm_head.weight": head}
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")

    controls = [text for text in ids if text.startswith("<|")]
    vocabulary = {spelled(bytes([byte])): byte for byte in range(256)}
    vocabulary |= {spelled(text.encode()): ids[text] for text in ids if len(text) > 1 and text not in controls}
    config = {"model_type": "llama", "vocab_size": size, "hidden_size": width, "intermediate_size": 32}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 1, "head_dim": 32}
    config |= {"max_position_embeddings": context}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "added_tokens": [{"id": ids[text], "content": text, "special": True} for text in controls],
    }
    contents = {
        "config.json": config | {"eos_token_id": ids[END], "tie_word_embeddings": False},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": TEMPLATE},
    }
    for name, content in (contents | (files or {})).items():
        (folder / name).write_text(json.dumps(content))
    return ids
