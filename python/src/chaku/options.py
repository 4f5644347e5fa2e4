"""The keyword arguments that functions take, and other types for annotations.

An option is named as its field is in C++, without the structs around it, and has the same default. None stands for
the default. bindings/options.cpp reads them.
"""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias, TypedDict

import numpy
from numpy.typing import NDArray

if TYPE_CHECKING:
    from chaku.constraint import Constraint
    from chaku.generation import Drafter
    from chaku.messages import MessageLike
    from chaku.model import Runtime
    from chaku.results import ReplyEvent

Path: TypeAlias = str | os.PathLike[str]
Tokens: TypeAlias = Iterable[SupportsIndex]  # token ids: a list, or a NumPy array of any integer type
Floats: TypeAlias = NDArray[numpy.float32]
Cancel: TypeAlias = Callable[[], object]  # asked between layers; a true result ends the work
OnText: TypeAlias = Callable[[str], object]  # sees the text as it grows, and returns False to stop it
Tools: TypeAlias = str | Sequence[Mapping[str, Any]]  # as in OpenAI's API, or that as JSON


class LoadOptions(TypedDict, total=False):
    """How a model is read."""

    quantize: str | None  # a `Format` to round the matrices to
    threads: int | None  # this and `backend` are for a runtime of the model's own
    backend: str | None
    runtime: Runtime | None  # or one to share with other models
    progress: Callable[[float], object] | None  # told the fraction that has been read; False cancels
    lora: Path | None  # a PEFT adapter to apply
    memory_limit: int | None  # refuse a model whose weights need more bytes
    mtp: bool | None  # also read the layer that guesses further tokens


class SessionOptions(TypedDict, total=False):
    """How a sequence is cached."""

    cache: str | None  # a `CacheType`
    context: int | None  # the most tokens that it may hold
    chunk: int | None  # the most tokens in one pass
    checkpoints: int | None  # the most that it keeps


class SamplerOptions(TypedDict, total=False):
    """How a token is chosen."""

    temperature: float | None  # 0 takes the likeliest token; default 0, or 1 with any of the next three
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None  # default 0, so give another for another text


class GenerateOptions(SamplerOptions, total=False):
    """How tokens are generated, and when that stops."""

    max_tokens: int | None  # by default, only an end token or a full context stops it
    repetition_penalty: float | None
    repetition_window: int | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    end_tokens: Tokens | None
    ignore_end_tokens: bool | None
    log_probabilities: bool | None
    speculate: int | None  # the most guesses in a pass
    drafter: Drafter | None
    # Given the ids so far and the logits, it changes those in place or returns others. Minus infinity masks a token.
    edit_logits: Callable[[NDArray[numpy.int32], Floats], NDArray[Any] | None] | None
    cancel: Cancel | None


class TextOptions(GenerateOptions, total=False):
    """How text is generated, and where it ends."""

    stop: str | Iterable[str] | None
    constraint: Constraint | None
    reasoning_budget: int | None


class ReplyOptions(TextOptions, total=False):
    """With the callbacks that see the parts of a reply. Each may return False to stop it."""

    on_answer: OnText | None
    on_reasoning: OnText | None
    on_event: Callable[[ReplyEvent], object] | None


class PromptOptions(TypedDict, total=False):
    """What a chat template is given beside the messages."""

    tools: Tools | None
    think: bool | None
    variables: str | Mapping[str, Any] | None
    now: int | None  # in seconds since 1970, for a template that writes the date


class ChatOptions(SessionOptions, PromptOptions, total=False):
    """How a conversation is set up."""

    system: str | None
    history: Iterable[MessageLike] | None
    format: str | None  # a chat format's name, in place of the model's template
    drop_oldest: bool | None  # old turns go when the context is nearly full


class EmbedOptions(TypedDict, total=False):
    """How a text's hidden states become one vector. The defaults are those of the model's files."""

    pooling: str | None  # a `Pooling`
    normalize: bool | None
    dimensions: int | None
    prompt_name: str | None
    prompt: str | None
    max_length: int | None
    skip_tokens: int | None


class EngineOptions(SessionOptions, total=False):
    """How an `Engine` is set up."""

    cache_memory: int | None  # in bytes
    max_running: int | None
    max_requests: int | None
    chat_format: str | None
    cache_dir: Path | None
    cache_dir_size: int | None


class RequestOptions(TextOptions, PromptOptions, total=False):
    """What an `Engine` is asked for, beside the prompt."""

    top_tokens: int | None  # with each log-probability, those of this many of the likeliest tokens
    score_prompt: bool | None
    embed: bool | EmbedOptions | None  # the answer is the prompt's embedding
    client: str | None
    end: str | None  # a `PromptEnd`
    special: bool | None  # read control tokens' spellings in a text; never if others wrote it


def _checked(options: Mapping[str, object], kind: type) -> dict[str, Any]:
    """The options that are not None. Raises TypeError for one that `kind` does not list."""
    known = kind.__annotations__
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(known)}"
            raise TypeError(f"unexpected keyword argument {name!r}. {hint}")
    given = {name: value for name, value in options.items() if value is not None}
    if given.keys() & {"top_k", "top_p", "min_p"}:
        given.setdefault("temperature", 1)  # at 0, they would do nothing
    return given | {name: bool(value) for name, value in given.items() if isinstance(value, numpy.bool_)}


def _as_json(value: object, name: str) -> str:
    """A string is JSON already."""
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError as error:
        raise TypeError(f"{name} must be JSON: {error}") from None


def _with_json(options: dict[str, Any]) -> dict[str, Any]:
    """With the `PromptOptions` as C++ has them."""
    return options | {name: _as_json(options[name], name) for name in ("tools", "variables") if name in options}
