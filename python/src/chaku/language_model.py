"""A model with its tokenizer: continuing and embedding texts."""

from collections.abc import Iterable
from typing import Self, Unpack, cast

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.generation import Drafter, _generation_arguments
from chaku.model import Model, _load_arguments
from chaku.options import Cancel, EmbedOptions, Floats, LoadOptions, OnText, Path, TextOptions, Tokens, _checked
from chaku.results import Completion
from chaku.session import Session
from chaku.stream import Stream
from chaku.tokenizer import Tokenizer


class LanguageModel(Handle):
    """A model with its tokenizer. It never changes, so threads may share it.

    `LanguageModel.load` reads both. The constructor joins a tokenizer to a model, such as one with a hook.
    """

    _model: Model
    _tokenizer: Tokenizer

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self._core = core.LanguageModel.make(Model._unwrap(model, "model"), Tokenizer._unwrap(tokenizer, "tokenizer"))
        self._model = model
        self._tokenizer = tokenizer

    @classmethod
    def load(cls, source: Path, **options: Unpack[LoadOptions]) -> Self:
        """Loads a GGUF file, a folder, or a name in the Hugging Face cache. It downloads nothing."""
        llm = core.LanguageModel.load(source=source, **_load_arguments(options))
        return cls._wrap(llm, _model=Model._wrap(llm.model()), _tokenizer=Tokenizer._wrap(llm.tokenizer()))

    @property
    def model(self) -> Model:
        """The part that works on token ids."""
        return self._model

    @property
    def tokenizer(self) -> Tokenizer:
        """The part that turns text into ids and back."""
        return self._tokenizer

    @property
    def end_tokens(self) -> list[int]:
        """The tokens that end a reply."""
        return list(self._core.end_tokens())

    def suggested_options(self) -> TextOptions:
        """The sampling that the model's files ask for, as in `chat.reply(text, **llm.suggested_options())`.

        To change some, merge them first: `**(llm.suggested_options() | {"max_tokens": 50})`.
        """
        return cast(TextOptions, self._core.suggested_options())

    def drafter(self, draft: "LanguageModel") -> Drafter:
        """Has a smaller model with the same vocabulary guess this one's tokens. It should share this one's runtime."""
        return Drafter._wrap(self._core.drafter(LanguageModel._unwrap(draft, "draft")), _draft=draft.model)

    def generate(
        self, prompt: str | Tokens | Session, on_text: OnText | None = None, **options: Unpack[TextOptions]
    ) -> Completion:
        """Continues plain text, token ids, or a session, which keeps the new tokens.

        `on_text` sees the text as it grows, and returns False to stop it.
        """
        given = _generation_arguments(options, TextOptions)
        show = _callbacks.for_output(on_text, "on_text")
        return Completion._from(self._core.generate(self._session_of(prompt)._core, on_text=show, **given))

    def stream(self, prompt: str | Tokens | Session, **options: Unpack[TextOptions]) -> Stream[Completion]:
        """As `generate`, but gives an iterator over the pieces of the text."""
        _generation_arguments(options, TextOptions)  # an unknown one is an error here, and not at the first piece
        session = self._session_of(prompt)

        def call(on_text: OnText, cancel: Cancel) -> Completion:
            return self.generate(session, on_text, **options | {"cancel": cancel})

        return Stream(call, options.get("cancel"))

    def embed(
        self, texts: str | Iterable[str], *, cancel: Cancel | None = None, **options: Unpack[EmbedOptions]
    ) -> Floats:
        """Each text's embedding as a row, [texts, dimensions], or one text's as a vector."""
        given = _checked(options, EmbedOptions)
        is_one = isinstance(texts, str)
        rows: Floats = self._core.embed(
            texts=[texts] if is_one else texts, cancel=_callbacks.for_cancel(cancel), **given
        )
        return rows.reshape(-1) if is_one else rows

    def _session_of(self, prompt: str | Tokens | Session) -> Session:
        if isinstance(prompt, Session):
            return prompt
        session = Session(self._model)
        session.assign(self._tokenizer.encode(prompt, eos=False) if isinstance(prompt, str) else prompt)
        return session

    def __repr__(self) -> str:
        return f"<chaku.LanguageModel: {self._model._summary()}>"
