"""One sequence of token ids: its cache, its logits and hidden states, and its scores."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self, SupportsIndex, Unpack, overload

import numpy

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.errors import BadArgumentError
from chaku.model import Model
from chaku.options import Cancel, Floats, Path, SessionOptions, Tokens, _checked


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a model gives at some consecutive positions."""

    position: int  # of the first row
    hidden: Floats  # [rows, hidden], after the last norm
    logits: Floats  # [rows, vocabulary]; a row predicts the token after its own


class Session(Handle):
    """One sequence: its tokens, their cache, and the logits after the last. It keeps its model alive.

    Editing the tokens computes nothing: they stay pending until logits are asked for. A call that raises leaves the
    tokens as they were. One thread uses a session at a time, and another gets a RuntimeError.
    """

    _model: Model

    def __init__(self, model: Model, **options: Unpack[SessionOptions]) -> None:
        self._core = core.Session.make(Model._unwrap(model, "model"), **_checked(options, SessionOptions))
        self._model = model

    def prefill(self, tokens: Tokens, *, cancel: Cancel | None = None) -> Floats:
        """Appends `tokens`, and returns the logits after the last: [vocabulary]."""
        logits: Floats = self._core.prefill(tokens=tokens, cancel=_callbacks.for_cancel(cancel))
        return logits

    def decode(self, token: SupportsIndex) -> Floats:
        """Appends one token, and returns the logits after it."""
        return self.prefill((token,))

    def logits(self, *, cancel: Cancel | None = None) -> Floats:
        """Computes what is pending, and returns the logits after the last token."""
        logits: Floats = self._core.logits(cancel=_callbacks.for_cancel(cancel))
        return logits

    @overload
    def evaluate(self, tokens: Tokens, *, cancel: Cancel | None = None) -> Outputs: ...
    @overload
    def evaluate(self, tokens: Tokens, visit: Callable[[Outputs], object], *, cancel: Cancel | None = None) -> None: ...
    def evaluate(
        self, tokens: Tokens, visit: Callable[[Outputs], object] | None = None, *, cancel: Cancel | None = None
    ) -> Outputs | None:
        """Appends `tokens`, and returns the final hidden states and the logits at every one of them.

        A long text's logits are large. With `visit`, they are shown to it a few rows at a time instead.
        """
        if visit is None:
            parts: list[Outputs] = []
            self.evaluate(tokens, parts.append, cancel=cancel)
            hidden, logits = ([getattr(part, name) for part in parts] for name in ("hidden", "logits"))
            return Outputs(parts[0].position, numpy.concatenate(hidden), numpy.concatenate(logits))
        _callbacks.require_callable(visit, "visit")

        def show(position: int, hidden: Floats, logits: Floats) -> None:
            visit(Outputs(position, hidden, logits))

        self._core.evaluate(tokens=tokens, visit=_callbacks.Callback(show), cancel=_callbacks.for_cancel(cancel))
        return None

    def append(self, tokens: Tokens | SupportsIndex) -> None:
        """Appends a token or several, to be computed later."""
        self._core.append(tokens=tokens if isinstance(tokens, Iterable) else (tokens,))

    def assign(self, tokens: Tokens) -> int:
        """Makes `tokens` the whole sequence. Keeps the cache of the prefix that both share, and returns its length."""
        return int(self._core.assign(tokens=tokens))

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        self._core.rewind(length=length)

    def checkpoint(self, position: int | None = None) -> None:
        """Marks a position, by default the end, to which even a recurrent model can rewind without computing."""
        self._core.checkpoint(position=self.size if position is None else position)

    def clear_cache(self) -> None:
        """Frees the cache. All the tokens are then pending."""
        self._core.clear_cache()

    def fork(self) -> Self:
        """A copy that shares this session's cache until either writes to it."""
        return self._wrap(self._core.fork(), _model=self._model)

    __copy__ = fork

    @property
    def model(self) -> Model:
        """The model that it runs."""
        return self._model

    @property
    def tokens(self) -> list[int]:
        """A copy of its token ids."""
        return list(self._core.tokens())

    @property
    def size(self) -> int:
        """How many tokens it holds, as `len` gives too."""
        return int(self._core.size())

    @property
    def computed(self) -> int:
        """How many of those are in the cache. The rest are pending."""
        return int(self._core.computed())

    @property
    def cache_bytes(self) -> int:
        """The memory of its cache. What n sessions share counts 1/n."""
        return int(self._core.cache_bytes())

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        try:
            return f"<chaku.Session: {self.size} tokens, {self.computed} computed>"
        except RuntimeError:
            return "<chaku.Session: in use>"


def advance_all(sessions: Iterable[Session], *, cancel: Cancel | None = None) -> None:
    """Computes the pending tokens of several sessions of one model as one batch. Their `logits()` then cost nothing."""
    held = list(sessions)  # which keeps their hooks alive
    cores = [Session._unwrap(session, "each session") for session in held]
    if len(set(cores)) < len(cores):
        raise BadArgumentError("a session appears twice in one batch")
    core.Session.advance_all(cores, cancel=_callbacks.for_cancel(cancel))


class RestoredSession(NamedTuple):
    """What a session file holds."""

    session: Session
    note: bytes


def save_session(session: Session, path: Path, note: bytes = b"") -> None:
    """Saves a session's tokens and cache, with any bytes of your own. If this raises, an old file is as it was."""
    Session._unwrap(session, "session").save(memoryview(note).tobytes(), path=path)


def restore_session(model: Model, path: Path, **options: Unpack[SessionOptions]) -> RestoredSession:
    """Opens a file that `save_session` wrote with the same model, in Python or in C++."""
    session, note = core.Session.restore(Model._unwrap(model, "model"), path=path, **_checked(options, SessionOptions))
    return RestoredSession(Session._wrap(session, _model=model), note)


@dataclass(frozen=True, eq=False)
class Score:
    """How well a model predicts some tokens."""

    losses: Floats  # minus the log-probability of each token given all before it, in nats

    @property
    def total_loss(self) -> float:
        """The sum of the losses."""
        return float(self.losses.sum(dtype=numpy.float64))

    @property
    def mean_loss(self) -> float:
        """0 if there are no losses."""
        return self.total_loss / max(len(self.losses), 1)

    @property
    def perplexity(self) -> float:
        """e to the mean loss."""
        return math.exp(self.mean_loss)


def score(session: Session, tokens: Tokens, *, cancel: Cancel | None = None) -> Score:
    """Appends `tokens`, and gives each one's loss. Nothing predicts a session's first token, so that has none."""
    return Score(Session._unwrap(session, "session").score(tokens=tokens, cancel=_callbacks.for_cancel(cancel)))


def score_continuations(
    prompt: Session, continuations: Iterable[Tokens], *, cancel: Cancel | None = None
) -> list[Score]:
    """Scores each continuation of a session's tokens, which are computed once and stay as they are."""
    scores = Session._unwrap(prompt, "prompt").score_continuations(
        continuations=continuations, cancel=_callbacks.for_cancel(cancel)
    )
    return [Score(losses) for losses in scores]
