"""Sampling and generating token ids."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

import numpy
from numpy.typing import ArrayLike, NDArray

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.constraint import Constraint
from chaku.errors import BadArgumentError
from chaku.model import Model
from chaku.options import Floats, GenerateOptions, SamplerOptions, _checked
from chaku.results import Generation, NewToken
from chaku.session import Session


class Sampler(Handle):
    """Chooses tokens from logits, for a loop of your own. A logit of minus infinity masks its token."""

    def __init__(self, **options: Unpack[SamplerOptions]) -> None:
        self._options = _checked(options, SamplerOptions)
        self._core = core.Sampler.make(**self._options)

    def __call__(self, logits: ArrayLike) -> int:
        """Chooses with the seed's next random number."""
        row = numpy.asarray(logits, numpy.float32, order="C")
        if row.ndim != 1:
            raise BadArgumentError(f"the logits must be one row, not of shape {row.shape}")
        return int(self._core.sample(row))

    def __copy__(self) -> Self:
        return self._wrap(self._core.copy(), _options=self._options)

    def __repr__(self) -> str:
        return f"Sampler({', '.join(f'{name}={value!r}' for name, value in self._options.items())})"


class Drafter(Handle):
    """Where speculation's guesses come from. It changes the speed, and never the output.

    `Drafter()` is prompt lookup, and `llm.drafter(smaller)` a draft model.
    """

    _draft: Model | None = None  # which keeps its hooks alive

    def __init__(self) -> None:
        self._core = core.Drafter()

    @classmethod
    def mtp(cls) -> Self:
        """The model's own MTP layer, which the option `mtp` loads."""
        return cls._wrap(core.Drafter.mtp())


def _generation_arguments(options: Mapping[str, object], kind: type) -> dict[str, Any]:
    """Options of `kind` as the bindings take them. The caller keeps both for as long as it generates."""
    given = _checked(options, kind)
    given["cancel"] = _callbacks.for_cancel(given.get("cancel"))
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if "drafter" in given:
        given["drafter"] = Drafter._unwrap(given["drafter"], "drafter")
    if "constraint" in given:
        given["constraint"] = Constraint._unwrap(given["constraint"], "constraint")
    if "edit_logits" in given:
        edit = given["edit_logits"]
        _callbacks.require_callable(edit, "edit_logits")

        def call(text: NDArray[numpy.int32], logits: Floats) -> None:
            _callbacks.take_values(logits, edit(text, logits), "edit_logits")

        given["edit_logits"] = _callbacks.Callback(call)
    return given


def generate(
    session: Session, on_token: Callable[[NewToken], object] | None = None, **options: Unpack[GenerateOptions]
) -> Generation:
    """Continues a session's tokens, and appends the new ones to it. `on_token` sees each, and returns False to stop."""
    given = _generation_arguments(options, GenerateOptions)
    show = _callbacks.for_output(on_token, "on_token", NewToken)
    return Generation._from(Session._unwrap(session, "session").generate(on_token=show, **given))
