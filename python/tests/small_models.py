"""The models that the tests run, and the answers that transformers gives with them."""

import functools
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NoReturn

import chaku
import numpy
import pytest
from scripted import ASKED, TOLD, write_model

ROOT = Path(__file__).resolve().parents[2]
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANDOM_CHAT = ROOT / "tests/answers/lfm2_chat"  # recurrent, with random weights and a byte for each token
FLOAT_ERROR = 0.0003  # what sums in F32, in another order than PyTorch's, may cost

# The scripted model's reply follows from the last character of the message.
GREET, CALL, JSON, ENDLESS = ".?$~"
GREETING = ["Hi ", "there, ", "café", " STOP and more"]
CALL_TEXT = '<tool_call>\n{"name": "time", "arguments": {"city": "Lima"}}\n</tool_call>'
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "time", "description": "The time.", "parameters": CITY}}]
TEMPLATE = (
    "think={{ enable_thinking }} mood={{ mood }}\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ m.extra }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}{% set last = messages[-1] %}"
    "{{ '<|told|>' if last.role == 'tool' or '<tool_response>' in last.content else '<|asked|>' ~ last.content[-1:] }}"
    "{% endif %}"
)


def skip(reason: str) -> NoReturn:
    if "CHAKU_NO_SKIP" in os.environ:
        pytest.fail(reason)
    pytest.skip(reason)
    raise AssertionError


@functools.cache
def scripted_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="chaku vicuña ")
    script: dict[str, list[str]] = {}
    for chain in (
        [GREET, *GREETING],
        [CALL, "<think>", "Hm", "</think>", "I will look", CALL_TEXT],
        [JSON, '{"city": ', '"Lima"}'],
        [ENDLESS, ENDLESS],
        [TOLD, "Thanks"],
        [ASKED, "Hello"],
    ):
        script |= {one: [following] for one, following in zip(chain, chain[1:], strict=False)}
    script[JSON].insert(0, "No JSON")  # so only a constraint gets it
    files = {
        "tokenizer_config.json": {"chat_template": TEMPLATE},
        "generation_config.json": {"do_sample": True, "temperature": 0.5, "top_k": 7, "max_new_tokens": 2},
    }
    write_model(Path(folder.name), script, files=files, context=1 << 20)  # which takes hours to fill
    return folder


@functools.cache
def scripted() -> chaku.LanguageModel:
    return chaku.LanguageModel.load(scripted_folder().name, threads=1)


@functools.cache
def random_chat() -> chaku.LanguageModel:
    return chaku.LanguageModel.load(RANDOM_CHAT, threads=1)


def hooked(llm: chaku.LanguageModel, observer: Any) -> chaku.LanguageModel:
    return chaku.LanguageModel(llm.model.with_observer(0, observer), llm.tokenizer)


def require_real_model() -> None:
    try:
        chaku.Tokenizer.load(REAL)
    except chaku.BadFileError as error:
        if "does not exist" not in str(error):
            raise
        skip(f"{REAL} has not been downloaded")


def real_cases() -> Any:
    path = ROOT / "../shared/data/reference/smollm2-135m-instruct.json"
    if not path.exists():
        skip("there is no ../shared/data")
    require_real_model()
    return json.loads(path.read_text())["cases"]


def tiny(name: str = "tiny_llama3") -> tuple[chaku.Model, list[int], Any]:
    """A model on the reference back end, some ids, and transformers' logits for them."""
    folder = ROOT / "tests/answers/models" / name
    answer = json.loads((folder / "answer.json").read_text())
    logits = numpy.fromfile(folder / "logits.f32", numpy.float32).reshape(len(answer["ids"]), -1)
    return chaku.load(folder / answer["model"], backend="eigen", threads=1), answer["ids"], logits


def relative_error(actual: Any, expected: Any) -> float:
    assert numpy.shape(actual) == numpy.shape(expected)
    return float(numpy.linalg.norm(numpy.subtract(actual, expected)) / numpy.linalg.norm(expected))


def log_softmax(logits: Any) -> Any:
    return logits - numpy.logaddexp.reduce(logits.astype(numpy.float64), axis=-1, keepdims=True)
