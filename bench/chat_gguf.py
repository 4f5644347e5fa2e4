#!/usr/bin/env python3
"""Copy a GGUF file with another chat template, and perhaps another tokenizer, so that agent.py can time it.

    bench/chat_gguf.py IN.gguf OUT.gguf --template FILE.jinja [--vocabulary VOCAB.gguf]

--vocabulary is for a file of random weights, which has no tokenizer. It takes a byte-level BPE with ChatML's control
tokens, such as llama.cpp's ggml-vocab-qwen35.gguf, adds the markers that the template uses, and fills it up to the
model's size with made-up words. Needs the package gguf.
"""

import argparse
from pathlib import Path
from typing import Any

import gguf

MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


def metadata(reader: gguf.GGUFReader) -> dict[str, gguf.GGUFValue]:
    return {
        key: gguf.GGUFValue(field.contents(), *field.types)
        for key, field in reader.fields.items()
        if not key.startswith("GGUF.")
    }


def padded_tokenizer(path: str, template: str, size: int) -> dict[str, gguf.GGUFValue]:
    values = {key: value for key, value in metadata(gguf.GGUFReader(path)).items() if key.startswith("tokenizer.ggml.")}
    tokens: list[Any] = values[gguf.Keys.Tokenizer.LIST].value
    types: list[Any] = values[gguf.Keys.Tokenizer.TOKEN_TYPE].value
    while tokens[-1].startswith("[PAD"):
        del tokens[-1], types[-1]
    markers = [marker for marker in MARKERS if marker in template and marker not in tokens]
    words = [f"word{id}" for id in range(len(tokens) + len(markers), size)]
    tokens += markers + words
    types += [gguf.TokenType.USER_DEFINED] * len(markers) + [gguf.TokenType.NORMAL] * len(words)
    values[gguf.Keys.Tokenizer.EOS_ID].value = tokens.index("<|im_end|>")
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--template", type=Path, required=True)
    parser.add_argument("--vocabulary")
    arguments = parser.parse_args()

    reader, template = gguf.GGUFReader(arguments.input), arguments.template.read_text()
    values = metadata(reader)
    values[gguf.Keys.Tokenizer.CHAT_TEMPLATE] = gguf.GGUFValue(template, gguf.GGUFValueType.STRING)
    if arguments.vocabulary:
        embedding = next(tensor for tensor in reader.tensors if tensor.name == "token_embd.weight")
        values |= padded_tokenizer(arguments.vocabulary, template, int(embedding.shape[1]))

    writer = gguf.GGUFWriter(arguments.output, values.pop(gguf.Keys.General.ARCHITECTURE).value)
    for key, value in values.items():
        writer.add_key_value(key, value.value, value.type, value.sub_type)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
