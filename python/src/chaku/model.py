"""Models on token ids: loading, hooks and embeddings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy
from numpy.typing import NDArray

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.options import Cancel, EmbedOptions, Floats, LoadOptions, Path, Tokens, _checked


class Runtime(Handle):
    """Threads, scratch memory and a back end, which models may share. Passes from several threads take turns.

    By default there is a thread to each physical core that the process may use, and the best back end.
    """

    def __init__(self, *, threads: int | None = None, backend: str | None = None) -> None:
        self._core = core.Runtime.make(threads=threads, backend=backend)

    @property
    def threads(self) -> int:
        """How many threads share a pass."""
        return int(self._core.threads())

    @property
    def backend(self) -> str:
        """The name of the kernels that it runs."""
        return str(self._core.backend())

    @staticmethod
    def backends() -> list[str]:
        """The back ends that this CPU runs, best first. The last is "eigen", the reference."""
        return list(core.Runtime.backends())

    def __repr__(self) -> str:
        return f"Runtime(threads={self.threads}, backend={self.backend!r})"


@dataclass(frozen=True)
class Shape:
    """A model's sizes."""

    vocab: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int


@dataclass(frozen=True)
class Config:
    """A model's main settings."""

    shape: Shape
    family: str
    context: int  # the most positions that it was made for
    bos_token: int | None
    end_tokens: list[int]
    embeds_only: bool  # it was saved without its output matrix, and so has no logits
    has_mtp: bool


@dataclass(eq=False)
class HiddenStates:
    """The hidden states of some consecutive tokens of one sequence, after a layer. The arrays may be kept."""

    layer: int
    position: int  # of the first row
    tokens: NDArray[numpy.int32]  # one a row
    values: Floats  # [tokens, hidden]


class Model(Handle):
    """A model's weights. It never changes, so threads may share it. `load` gives one, and so does `llm.model`."""

    _hooks: tuple[_callbacks.Callback, ...] = ()

    def __init__(self) -> None:
        raise TypeError("use chaku.load to get a Model")

    @property
    def config(self) -> Config:
        """Its sizes and main settings."""
        fields = self._core.config()
        return Config(shape=Shape(**fields.pop("shape")), **fields)

    @property
    def runtime(self) -> Runtime:
        """The threads that it runs on."""
        return Runtime._wrap(self._core.runtime())

    @property
    def weight_bytes(self) -> int:
        """The memory that the weights take."""
        return int(self._core.weight_bytes())

    @property
    def fingerprint(self) -> int:
        """A hash of the weights, and of the settings and hooks that change results."""
        return int(self._core.fingerprint())

    def with_hook(
        self, layer: int, hook: Callable[[HiddenStates], NDArray[Any] | None], fingerprint: int | None = None
    ) -> "Model":
        """A model with the same weights that calls `hook` after that layer, for each sequence of each pass.

        The hook changes `states.values`, or returns an array to take their place. `fingerprint` is a 64-bit number for
        all that it computes with; without one, a saved session opens only with this very model.
        """
        _callbacks.require_callable(hook, "hook")

        def call(layer: int, position: int, tokens: NDArray[numpy.int32], values: Floats) -> None:
            states = HiddenStates(layer, position, tokens, values)
            result = hook(states)
            _callbacks.take_values(values, states.values if result is None else result, "a hook")

        callback = _callbacks.Callback(call)
        hooked = self._core.with_hook(layer=layer, hook=callback, fingerprint=fingerprint)
        return Model._wrap(hooked, _hooks=(*self._hooks, callback))

    def with_observer(self, layer: int, observer: Callable[[HiddenStates], object]) -> "Model":
        """As `with_hook`, for a function that only reads. The model computes what this one does."""
        _callbacks.require_callable(observer, "observer")

        def call(layer: int, position: int, tokens: NDArray[numpy.int32], values: Floats) -> None:
            values.flags.writeable = False  # a change would be lost
            observer(HiddenStates(layer, position, tokens, values))

        callback = _callbacks.Callback(call)
        return Model._wrap(self._core.with_observer(layer=layer, hook=callback), _hooks=(*self._hooks, callback))

    def _summary(self) -> str:
        config = self.config
        return f"{config.family}, {config.shape.layers} layers, {self.weight_bytes / 1e6:.1f} MB"

    def __repr__(self) -> str:
        return f"<chaku.Model: {self._summary()}>"


def _load_arguments(options: Mapping[str, object]) -> dict[str, Any]:
    given = _checked(options, LoadOptions)
    own = {name: given.pop(name) for name in ("threads", "backend") if name in given}
    if own and "runtime" in given:
        raise TypeError("give a runtime, or threads and backend, but not both")
    runtime = Runtime._unwrap(given["runtime"] if "runtime" in given else Runtime(**own), "runtime")
    progress = _callbacks.for_output(given.get("progress", lambda fraction: None), "progress")  # always, for Ctrl-C
    return given | {"runtime": runtime, "progress": progress}


def load(source: Path, **options: Unpack[LoadOptions]) -> Model:
    """Loads a model without its tokenizer, from a GGUF file, a folder, or a name in the Hugging Face cache."""
    return Model._wrap(core.Model.load(source=source, **_load_arguments(options)))


def embed(
    model: Model, texts: Iterable[Tokens], *, cancel: Cancel | None = None, **options: Unpack[EmbedOptions]
) -> Floats:
    """The embedding of each list of token ids, as a row: [texts, dimensions]."""
    given = _checked(options, EmbedOptions)
    rows: Floats = Model._unwrap(model, "model").embed(texts=texts, cancel=_callbacks.for_cancel(cancel), **given)
    return rows
