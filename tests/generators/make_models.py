#!/usr/bin/env python3
"""Write small random models, and what transformers computes with them, for tests/io.

    pip install torch transformers gguf peft sentence-transformers
    make_models.py build/generated
    make_models.py --small tests/answers

Each case is a folder under models/. Beside the model's files it holds:

    answer.json     model           the model's path
                    lora            if there is one, the path of an adapter for it
                    ids             the token ids
                    rounding_error  the relative error that rounding the activations causes
                    rounding_kl     with experts: the mean KL divergence that the same rounding causes
                    attention_layer  with recurrent layers: the last layer that has attention
    logits.f32      [positions, vocabulary]
    short_logits.f32  with LongRoPE, those of the ids within the original context, run alone
    attention.f32   [positions, positions], for the last head of the last attention layer

Each folder under refused_adapters/ is an adapter of a kind that chaku does not apply, and has no answers.

adapter_tokenizer/ has a base model, an adapter with tokens and a template of its own, and a chat's ids.

Each folder under embedders/ has a model in sentence-transformers' layout, and in answer.json some texts' ids with their
pooled hidden states, or some texts with the vectors that sentence-transformers gives.

--small writes what is committed: a tiny case for each family; mtp/, models with an MTP layer and its logits;
lfm2_chat/, a model with a tokenizer and a template but no answers; olmo2/, a case of a family that the library lacks;
and blocks.json, a stored block of each type with the weights that the gguf package decodes from it, and a
hash of each of its codebooks.
"""

import argparse
import shutil
from pathlib import Path

import torch
import transformers
from random_models import (
    adapters,
    deepseek_cases,
    embedders,
    family_cases,
    fp8_cases,
    gpt_oss_cases,
    llama_cases,
    mtp_cases,
    tiny_cases,
)


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def write_all(folder: Path) -> None:
    models = emptied(folder / "models")
    llama_cases.write_folders(models)
    llama_cases.write_ggufs(models)
    family_cases.write_folders(models)
    family_cases.write_ggufs(models)
    deepseek_cases.write_cases(models)
    fp8_cases.write_cases(models)
    gpt_oss_cases.write_cases(models)
    adapters.write_adapters(models, emptied(folder / "refused_adapters"))
    embedders.write_embedders(emptied(folder / "embedders"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with torch.no_grad():
        if arguments.small:
            tiny_cases.write_models(emptied(arguments.folder / "models"))
            gpt_oss_cases.write_tiny_cases(arguments.folder / "models")
            mtp_cases.write_cases(emptied(arguments.folder / "mtp"))
            tiny_cases.write_chat_model(emptied(arguments.folder / "lfm2_chat"))
            tiny_cases.write_unknown_family(emptied(arguments.folder / "olmo2"))
            tiny_cases.write_blocks(arguments.folder / "blocks.json")
        else:
            write_all(arguments.folder)


if __name__ == "__main__":
    main()
