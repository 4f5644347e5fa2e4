"""What generation gives. These are plain values, which can be kept, compared and pickled."""

import enum
from dataclasses import dataclass, field
from typing import Any, Self

from chaku.enums import StopReason
from chaku.messages import Message, _from_fields
from chaku.options import Floats


@dataclass(frozen=True)
class NewToken:
    """A token that has just been chosen."""

    id: int
    log_probability: float  # 0 unless the options ask for it
    is_end: bool


@dataclass(frozen=True)
class Generation:
    """What was generated."""

    tokens: list[int]  # the new ones, with the end token if there was one
    log_probabilities: list[float]  # one a token, if the options ask for them
    stop_reason: StopReason
    guesses: int = field(repr=False)  # tokens that speculation checked
    right_guesses: int = field(repr=False)

    @classmethod
    def _from(cls, fields: dict[str, Any]) -> Self:
        return cls(stop_reason=StopReason(fields.pop("stop_reason")), **fields)


@dataclass(frozen=True)
class Completion(Generation):
    """What was generated, with its text. That holds no control token and no stop string; the tokens do."""

    text: str


@dataclass(frozen=True)
class Usage:
    """Counts of tokens."""

    prompt_tokens: int
    cached_tokens: int  # those of the prompt that did not have to be computed
    new_tokens: int


@dataclass(frozen=True)
class Reply(Completion):
    """A model's turn. `text` is all that it wrote, and `message` has the reasoning, the answer and the calls apart."""

    message: Message
    usage: Usage
    dropped_messages: int = field(repr=False)  # by the option `drop_oldest`
    stop_string: str = field(repr=False)  # the one that ended it, if one did

    @classmethod
    def _from(cls, fields: dict[str, Any]) -> Self:
        return super()._from(fields | {"message": _from_fields(fields["message"]), "usage": Usage(**fields["usage"])})


@dataclass(frozen=True)
class ReplyEvent:
    """One step of a reply. The last is the `end`."""

    class Kind(enum.StrEnum):
        reasoning = enum.auto()  # `text` is more of the reasoning
        text = enum.auto()  # more of the answer
        call = enum.auto()  # a tool call starts; `text` is the tool's name
        arguments = enum.auto()  # more of that call's JSON
        call_dropped = enum.auto()  # the last call is malformed or cut short, and follows as text
        end = enum.auto()

    kind: Kind
    text: str
    call_id: str  # of a `call`
    stop_reason: StopReason | None  # of the `end`

    @classmethod
    def _from(cls, fields: dict[str, Any]) -> Self:
        reason = StopReason(fields["stop_reason"]) if "stop_reason" in fields else None
        return cls(cls.Kind[fields["kind"]], fields["text"], fields["call_id"], reason)


@dataclass(frozen=True)
class TokenScore:
    """A token, and the log-probability that the model gave it before any penalty, mask or temperature."""

    id: int
    log_probability: float


@dataclass(frozen=True)
class ScoredToken(TokenScore):
    """A token of the text, and those that might have stood in its place."""

    top: list[TokenScore]  # the likeliest first


def _with_scores(fields: dict[str, Any]) -> dict[str, Any]:
    for tokens in (fields["scores"], fields["prompt_scores"]):
        for index, token in enumerate(tokens):
            tokens[index] = ScoredToken(top=[TokenScore(*other) for other in token.pop("top")], **token)
    return fields


@dataclass(frozen=True)
class Update:
    """What an engine's request has gained since the last update."""

    text: str  # all that the model wrote, with its markers and calls
    reasoning: str
    answer: str
    events: list[ReplyEvent]
    scores: list[ScoredToken]  # of the new tokens, with the option `log_probabilities`
    prompt_scores: list[ScoredToken]  # with `score_prompt`, once: of each of its tokens but the first

    @classmethod
    def _from(cls, fields: dict[str, Any]) -> Self:
        return cls(events=[ReplyEvent._from(event) for event in fields.pop("events")], **_with_scores(fields))


@dataclass(frozen=True)
class Response(Reply):
    """All that an engine's request got. Unless its prompt was a conversation, the message's content is the text."""

    scores: list[ScoredToken] = field(repr=False)
    prompt_scores: list[ScoredToken] = field(repr=False)
    embedding: Floats = field(repr=False)  # empty without the option `embed`
    reasoning_tokens: int = field(repr=False)

    @classmethod
    def _from(cls, fields: dict[str, Any]) -> Self:
        return super()._from(_with_scores(fields))

    def __eq__(self, other: object) -> bool:
        def values(response: Response) -> dict[str, Any]:
            return vars(response) | {"embedding": response.embedding.tolist()}

        return isinstance(other, Response) and values(self) == values(other)
