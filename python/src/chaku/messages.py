"""The turns of a conversation."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import chaku._core as core
from chaku.enums import Role
from chaku.errors import BadArgumentError
from chaku.options import _as_json


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """A model's request that a tool be run. `arguments` is a JSON object, for `json.loads`."""

    name: str
    arguments: str = "{}"
    id: str = ""


@dataclasses.dataclass(frozen=True)
class Message:
    """One turn. Wherever one is wanted, a dict in the form of OpenAI's API does too."""

    role: str  # a `Role`
    content: str = ""
    reasoning: str = ""  # what an assistant thought before it answered
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""  # of the call that a tool answers
    name: str = ""  # of that tool
    # The JSON that it was read from, if that has other keys too, which a template may use.
    source: str = dataclasses.field(default="", repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "role", Role(self.role))
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls))
        if not all(isinstance(call, ToolCall) for call in self.tool_calls):
            raise TypeError("tool_calls must hold chaku.ToolCall objects; or give the whole message as a dict")

    def __repr__(self) -> str:
        names = ("reasoning", "tool_calls", "tool_call_id", "name")
        rest = "".join(f", {name}={getattr(self, name)!r}" for name in names if getattr(self, name))
        return f"Message({str(self.role)!r}, {self.content!r}{rest})"

    def to_dict(self) -> dict[str, Any]:
        """The message in the form of OpenAI's API."""
        return dict(json.loads(core.message_to_json(message=self)))


MessageLike: TypeAlias = Message | Mapping[str, Any]


def _from_fields(fields: dict[str, Any]) -> Message:
    return Message(tool_calls=[ToolCall(*call) for call in fields.pop("tool_calls")], **fields)


def _to_message(message: MessageLike, name: str) -> Message:
    if isinstance(message, Message):
        return message
    if not isinstance(message, Mapping):
        raise TypeError(f"{name} must be a chaku.Message or a dict, not {type(message).__name__}")
    try:
        parsed = _from_fields(core.parse_messages(json=_as_json([dict(message)], name))[0])
    except BadArgumentError as error:
        raise BadArgumentError(name + ": " + str(error).removeprefix("messages[0]: ")) from None
    if "content" not in message and parsed.role != Role.assistant:  # whose calls may stand alone
        raise BadArgumentError(f"{name} has no 'content'")
    return parsed


def _to_messages(messages: Iterable[MessageLike], name: str) -> list[Message]:
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise TypeError(f"{name} must be a list of messages, not {type(messages).__name__}")
    return [_to_message(message, f"{name}[{index}]") for index, message in enumerate(messages)]
