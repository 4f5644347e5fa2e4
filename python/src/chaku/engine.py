"""Many requests on one model, from any thread."""

import atexit
import collections
import math
import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, Unpack

import chaku._core as core
from chaku import _callbacks
from chaku._handle import Handle
from chaku.errors import BadArgumentError
from chaku.generation import _generation_arguments
from chaku.language_model import LanguageModel
from chaku.messages import Message, MessageLike, _to_messages
from chaku.options import EmbedOptions, EngineOptions, PromptOptions, RequestOptions, Tokens, _checked, _with_json
from chaku.results import Response, Update


@dataclass(frozen=True)
class PromptProgress:
    """How far a request has come through its prompt, in tokens."""

    total: int
    cached: int  # that it began with
    computed: int  # with the cached ones


@dataclass(frozen=True)
class EngineStats:
    """An engine's state after its last step, and its totals since it began."""

    running: int
    waiting: int  # queued or paused
    cache_bytes: int
    finished: int  # requests, with the cancelled and the failed
    cancelled: int
    failed: int
    pauses: int
    steps: int
    prompt_tokens: int
    cached_tokens: int
    new_tokens: int
    disk_read_tokens: int
    disk_written_bytes: int
    disk_errors: int
    disk_bytes: int
    disk_writes_waiting: int


class Engine(Handle):
    """Serves many requests from one model, on a thread of its own. Any thread may use it.

    Requests share each step and reuse each other's prefixes, and each gets the tokens that it would get alone. The
    engine stops when it is closed, as a `with` block does, or when neither it nor any of its streams is left.
    """

    def __init__(self, llm: LanguageModel, **options: Unpack[EngineOptions]) -> None:
        self._core = core.Engine.make(LanguageModel._unwrap(llm, "llm"), **_checked(options, EngineOptions))
        self._llm = llm
        self._process = os.getpid()
        _unstopped.difference_update([engine for engine in _unstopped.copy() if engine.has_stopped()])
        _unstopped.add(self._core)
        weakref.finalize(self, self._core.close)

    def submit(
        self, prompt: str | Tokens | Iterable[MessageLike], **options: Unpack[RequestOptions]
    ) -> "ResponseStream":
        """Queues a text or token ids to continue, or a list of messages to reply to, and returns at once.

        Keep the result: dropping it cancels the request. Callbacks among the options run on the engine's thread.
        """
        self._require_own_process()
        given = _with_json(_generation_arguments(options, RequestOptions)) | _prompt_arguments(prompt)
        if options.get("cancel") is None:
            del given["cancel"]  # Ctrl-C is for whoever waits
        if "messages" not in given and (unused := given.keys() & {*PromptOptions.__annotations__, "end"}):
            raise BadArgumentError(f"{min(unused)} is for a list of messages, and not for a text or token ids")
        embed = given.pop("embed", False)
        if not isinstance(embed, bool | Mapping):
            raise TypeError(f"embed must be True, False or a dict of options, not {type(embed).__name__}")
        if embed is not False:
            given["embed"] = _checked({} if embed is True else embed, EmbedOptions)
        stream = self._core.submit(**given)
        return ResponseStream._wrap(stream, _engine=self, _kept=(options, given), _unread=collections.deque())

    def stats(self) -> EngineStats:
        """The counts of requests, tokens and memory."""
        self._require_own_process()
        return EngineStats(**self._core.stats())

    @property
    def llm(self) -> LanguageModel:
        """The model that it serves."""
        return self._llm

    @property
    def context(self) -> int:
        """The most tokens in a sequence, which `cache_memory` may have lowered."""
        return int(self._core.context())

    @property
    def cache_memory(self) -> int:
        """The budget in bytes for requests and the prefix cache."""
        return int(self._core.cache_memory())

    def close(self) -> None:
        """Cancels the unfinished requests, and waits for the engine to stop and finish its writes to `cache_dir`.

        From a hook or a request's callback, which the engine may be waiting for, it does not wait.
        """
        self._core.close()
        while not (self._core.has_stopped() or self._process != os.getpid() or core.this_thread_blocks_engines()):
            time.sleep(0.001)

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("an engine cannot be used in a forked child, which lacks its thread: make another there")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        try:
            stats = self.stats()
        except RuntimeError:
            return "<chaku.Engine: closed>"
        return f"<chaku.Engine: {stats.running} running, {stats.waiting} waiting>"


def _prompt_arguments(prompt: Any) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"prompt": prompt}
    if isinstance(prompt, bytes | Mapping) or not isinstance(prompt, Iterable):
        raise TypeError(f"prompt must be a str, token ids or a list of messages, not {type(prompt).__name__}")
    items = list(prompt)
    is_conversation = items and isinstance(items[0], Message | Mapping)
    return {"messages": _to_messages(items, "prompt")} if is_conversation else {"prompt": items}


class ResponseStream(Handle):
    """The reading end of a request: an iterator over its `Update`s. Any thread may use it.

    It keeps its engine running. Dropping it cancels the request.
    """

    _engine: Engine
    _kept: object  # the options, with the callbacks that the request calls
    _unread: collections.deque[dict[str, Any]]
    _error: BaseException | None = None  # that a callback or a hook raised

    def __init__(self) -> None:
        raise TypeError("use Engine.submit to get a ResponseStream")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Update:
        """Waits for the next update. After the last, it raises the request's error if there is one."""
        while True:
            has_ended = self._wait(lambda: bool(self._unread), None)
            try:
                return Update._from(self._unread.popleft())
            except IndexError:  # or another reader was quicker
                if has_ended:
                    break
        try:
            self.get()
        except StopIteration as error:  # which would pass for the stream's end
            raise RuntimeError("a callback raised StopIteration") from error
        raise StopIteration

    def wait_for(self, timeout: float) -> bool:
        """Waits at most that many seconds, and says whether `next` would now return at once."""
        return self._wait(lambda: bool(self._unread), timeout) or bool(self._unread)

    def get(self, timeout: float | None = None) -> Response:
        """Waits for the end, and gives the whole, whatever has been read. Raises the request's error.

        After a TimeoutError or Ctrl-C, the request goes on.
        """
        if not self._wait(lambda: False, timeout):
            raise TimeoutError(f"the request has not ended after {timeout} s")
        self._take_error()
        if self._error is not None:
            raise self._error
        return Response._from(self._core.get())

    def progress(self) -> PromptProgress:
        """How much of the prompt has been computed, as of the last step."""
        self._engine._require_own_process()
        return PromptProgress(*self._core.progress())

    def cancel(self) -> None:
        """Ends the request by the next step. `get` then has the tokens so far."""
        self._core.cancel()

    def _wait(self, is_enough: Callable[[], bool], timeout: float | None) -> bool:
        """Reads until the request has ended, `is_enough`, or the time is up. Returns whether it has ended."""
        self._engine._require_own_process()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._core.read_into(self._unread):
            left = deadline - time.monotonic()
            if is_enough() or not left > 0:
                return False
            if timeout is None and core.this_thread_blocks_engines():
                raise RuntimeError("a hook or a request's callback cannot wait for an engine, which may wait for it")
            self._core.wait_for(math.ceil(1000 * min(left, 0.05)))
        return True

    def _take_error(self) -> None:
        """Once the request has ended. Two readers may do this at once, so the error is never in neither place."""
        if failure := self._core.callback_error():
            key, number = failure
            errors = _callbacks.errors_of(key)
            if (error := errors.get(number)) is not None:
                self._error = error
                errors.pop(number, None)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        # A hook outlives the request, and would hold its exception for ever.
        if hasattr(self, "_core") and getpid() == self._engine._process and self._core.read_into(self._unread):
            self._take_error()


_unstopped: set[Any] = set()  # this process's `core.Engine`s, which stop a little after they are closed
os.register_at_fork(after_in_child=_unstopped.clear)


@atexit.register
def _stop_engines() -> None:
    """Lets them finish their writes, and not call into a Python that is gone. It gives up on a stuck callback."""
    core.begin_exit()
    engines = _unstopped.copy()
    for engine in engines:
        engine.close()
    last_free = time.monotonic()
    while not all(engine.has_stopped() for engine in engines) and time.monotonic() < last_free + 2:
        time.sleep(0.001)
        if not core.any_thread_blocks_engines():
            last_free = time.monotonic()
