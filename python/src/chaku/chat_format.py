"""A conversation as a prompt."""

from collections.abc import Iterable
from typing import Unpack

import chaku._core as core
from chaku._handle import Handle
from chaku.enums import PromptEnd
from chaku.messages import MessageLike, _to_messages
from chaku.options import PromptOptions, _checked, _with_json
from chaku.tokenizer import Tokenizer


class ChatFormat(Handle):
    """How a model's conversations become tokens: by its own template, or in the format `name`, such as "chatml"."""

    def __init__(self, tokenizer: Tokenizer, name: str = "") -> None:
        self._core = core.ChatFormat.make(Tokenizer._unwrap(tokenizer, "tokenizer"), name=name)

    @property
    def name(self) -> str:
        """A name that gives this format again."""
        return str(self._core.name())

    def encode(
        self, messages: Iterable[MessageLike], *, end: str = PromptEnd.new_reply, **options: Unpack[PromptOptions]
    ) -> list[int]:
        """The ids of a conversation's prompt. No message can spell a control token."""
        given = _with_json(_checked(options, PromptOptions))
        return list(self._core.encode(messages=_to_messages(messages, "messages"), end=end, **given))

    def __repr__(self) -> str:
        return f"<chaku.ChatFormat: {self.name}>"
