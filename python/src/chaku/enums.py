"""The library's enumerations. Each member equals its name, so `"q8"` does as well as `CacheType.q8`."""

from enum import StrEnum, auto


class CacheType(StrEnum):
    """How the KV cache stores its values. `q8` takes about half of `f16`'s memory, and `q4` under a third."""

    f16 = auto()
    f32 = auto()
    q8 = auto()
    q4 = auto()


class Format(StrEnum):
    """What a model's matrices can be rounded to as they load."""

    f32 = auto()
    f16 = auto()
    bf16 = auto()
    q8_0 = auto()
    q4_0 = auto()


class Pooling(StrEnum):
    """Which of a text's hidden states make its embedding."""

    last_token = auto()
    mean = auto()


class PromptEnd(StrEnum):
    """Where a conversation's prompt ends: where the next reply begins, within the last message, or after it."""

    new_reply = auto()
    unfinished = auto()
    closed = auto()


class Role(StrEnum):
    """Who speaks. A `tool` gives the result of a call."""

    system = auto()
    user = auto()
    assistant = auto()
    tool = auto()


class SchemaMode(StrEnum):
    """`exact` admits every valid value, `lenient` ignores what cannot be enforced, and `strict` admits the plainest."""

    exact = auto()
    lenient = auto()
    strict = auto()


class StopReason(StrEnum):
    """Why generation stopped."""

    end_token = auto()
    max_tokens = auto()
    context_full = auto()
    stop_string = auto()
    callback = auto()
    cancelled = auto()
    error = auto()


class ToolChoice(StrEnum):
    """Whether a reply calls tools."""

    automatic = auto()
    none = auto()
    required = auto()
