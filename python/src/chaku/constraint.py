"""Structured output."""

from collections.abc import Mapping
from typing import Any, Self

import chaku._core as core
from chaku._handle import Handle
from chaku.chat_format import ChatFormat
from chaku.enums import SchemaMode, ToolChoice
from chaku.options import Tools, _as_json


class Constraint(Handle):
    """What a reply must be: JSON, or calls of tools. Make it once, and give it as the option `constraint`."""

    def __init__(self) -> None:
        raise TypeError("use chaku.Constraint.json_schema or chaku.Constraint.tool_calls to get a Constraint")

    @classmethod
    def json_schema(cls, schema: str | Mapping[str, Any] | bool, *, mode: str = SchemaMode.exact) -> Self:
        """JSON that is valid for a JSON Schema, which is a dict or its JSON. `mode` is a `SchemaMode`."""
        return cls._wrap(core.Constraint.json_schema(schema=_as_json(schema, "schema"), mode=mode))

    @classmethod
    def any_json(cls) -> Self:
        """Any JSON value."""
        return cls.json_schema(True)

    @classmethod
    def json_object(cls) -> Self:
        """Any JSON object."""
        return cls.json_schema({"type": "object"})

    @classmethod
    def tool_calls(
        cls,
        format: ChatFormat,
        tools: Tools,
        *,
        choice: str = ToolChoice.automatic,
        name: str | None = None,
        parallel: bool = True,
        answer: "Constraint | None" = None,
    ) -> Self:
        """A reply whose calls are valid for their tools. `format` is the chat's.

        `choice` is a `ToolChoice`, `name` a tool that must be called, and `answer` what a reply with no call must be.
        """
        compiled = core.Constraint.tool_calls(
            ChatFormat._unwrap(format, "format"),
            tools=_as_json(tools, "tools"),
            choice=choice,
            name=name,
            parallel=parallel,
            answer=None if answer is None else Constraint._unwrap(answer, "answer"),
        )
        return cls._wrap(compiled)

    def accepts(self, text: str) -> bool:
        """Whether this whole text could be generated."""
        return bool(self._core.accepts(text=text))
