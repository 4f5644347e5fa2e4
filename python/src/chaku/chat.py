"""A conversation with a model."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.chat_format import ChatFormat
from chaku.generation import _generation_arguments
from chaku.language_model import LanguageModel
from chaku.messages import Message, MessageLike, _from_fields, _to_message, _to_messages
from chaku.options import (
    Cancel,
    ChatOptions,
    OnText,
    Path,
    PromptOptions,
    ReplyOptions,
    TextOptions,
    _checked,
    _with_json,
)
from chaku.results import Reply, ReplyEvent, Usage
from chaku.session import Session
from chaku.stream import Stream


def _chat_arguments(options: Mapping[str, object]) -> dict[str, Any]:
    given = _with_json(_checked(options, ChatOptions))
    return given | {"history": _to_messages(given.get("history", ()), "history")}


def _reply_arguments(on_text: OnText | None, options: Mapping[str, object]) -> dict[str, Any]:
    given = _generation_arguments(options, ReplyOptions) | {"on_text": on_text}
    for name in ("on_text", "on_answer", "on_reasoning", "on_event"):
        given[name] = _callbacks.for_output(given.get(name), name, ReplyEvent._from if name == "on_event" else None)
    return given


class Chat(Handle):
    """A conversation. Its messages may be changed at will: a reply computes only from the first change on.

    A call that raises leaves the conversation as it was. One thread uses a chat at a time, and another gets a
    RuntimeError.
    """

    _llm: LanguageModel

    def __init__(self, llm: LanguageModel, **options: Unpack[ChatOptions]) -> None:
        self._core = core.Chat.make(LanguageModel._unwrap(llm, "llm"), **_chat_arguments(options))
        self._llm = llm

    def reply(self, message: str, on_text: OnText | None = None, **options: Unpack[TextOptions]) -> Reply:
        """Adds the user's message and the model's reply. `on_text` sees that grow, and returns False to stop it."""
        given = _generation_arguments(options, TextOptions)
        show = _callbacks.for_output(on_text, "on_text")
        return Reply._from(self._core.reply(message=message, on_text=show, **given))

    def stream(self, message: str | None = None, **options: Unpack[TextOptions]) -> Stream[Reply]:
        """As `reply`, or with no message as `respond`, but gives an iterator over the pieces of the text."""
        _generation_arguments(options, TextOptions)  # an unknown one is an error here, and not at the first piece

        def call(on_text: OnText, cancel: Cancel) -> Reply:
            given = options | {"cancel": cancel}
            return self.respond(on_text, **given) if message is None else self.reply(message, on_text, **given)

        return Stream(call, options.get("cancel"))

    def respond(self, on_text: OnText | None = None, **options: Unpack[ReplyOptions]) -> Reply:
        """Adds the model's reply to the messages as they are: after `add` or `assign`, or a tool's result."""
        return Reply._from(self._core.respond(**_reply_arguments(on_text, options)))

    def regenerate(self, on_text: OnText | None = None, **options: Unpack[ReplyOptions]) -> Reply:
        """As `respond`, in place of the last reply. Another `seed` gives another, if there is a `temperature`."""
        return Reply._from(self._core.regenerate(**_reply_arguments(on_text, options)))

    def resume(self, on_text: OnText | None = None, **options: Unpack[ReplyOptions]) -> Reply:
        """Continues the last message, an assistant's. The result's `message` is all of it, and `text` what is new."""
        return Reply._from(self._core.resume(**_reply_arguments(on_text, options)))

    def prefill(self, *, cancel: Cancel | None = None) -> Usage:
        """Computes as much of the next prompt as the messages settle. Later forks share that."""
        return Usage(**self._core.prefill(cancel=_callbacks.for_cancel(cancel)))

    @property
    def messages(self) -> tuple[Message, ...]:
        """The conversation so far. Change it with `add`, `assign` and `undo`."""
        return tuple(_from_fields(fields) for fields in self._core.messages())

    def add(self, message: MessageLike) -> None:
        """Adds a message, and computes nothing."""
        self._core.add(message=_to_message(message, "message"))

    def assign(self, messages: Iterable[MessageLike]) -> None:
        """Replaces all the messages."""
        self._core.assign(messages=_to_messages(messages, "messages"))

    def undo(self) -> bool:
        """Takes back the user's last message and all that follows it. Returns False if there is none."""
        return bool(self._core.undo())

    def set_prompt_options(self, **options: Unpack[PromptOptions]) -> None:
        """Replaces the tools and all the template's variables."""
        self._core.set_prompt_options(**_with_json(_checked(options, PromptOptions)))

    @property
    def format(self) -> ChatFormat:
        """How its messages become tokens."""
        return ChatFormat._wrap(self._core.format())

    @property
    def session(self) -> Session:
        """A fork of its tokens and cache, as the last reply or `prefill` left them."""
        return Session._wrap(self._core.session(), _model=self._llm.model)

    def fork(self) -> Self:
        """A copy that shares this chat's cache until either writes to it."""
        return self._wrap(self._core.fork(), _llm=self._llm)

    __copy__ = fork

    def save(self, path: Path) -> None:
        """Saves the messages and the cache. If this raises, an old file at `path` is as it was."""
        self._core.save(path=path)

    @classmethod
    def restore(cls, llm: LanguageModel, path: Path, **options: Unpack[ChatOptions]) -> Self:
        """Goes on from a file that `save` wrote with the same model. The options are not saved, so give them again."""
        chat = core.Chat.restore(LanguageModel._unwrap(llm, "llm"), path=path, **_chat_arguments(options))
        return cls._wrap(chat, _llm=llm)

    def __repr__(self) -> str:
        try:
            return f"<chaku.Chat: {len(self._core.messages())} messages>"
        except RuntimeError:
            return "<chaku.Chat: in use>"
