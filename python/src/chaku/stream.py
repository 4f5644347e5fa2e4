"""Streaming by iteration, over a call that streams by callback."""

import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import chaku._core as core
from chaku.options import Cancel, OnText

Result = TypeVar("Result")


class _Interrupted(Exception):
    """Ends the call, so that it leaves things as any exception does."""


class _Worker(Generic[Result]):
    """Makes the call on a thread of its own, which computes only while the reader waits for a piece."""

    def __init__(self, call: Callable[[OnText, Cancel], Result], cancel: Cancel | None) -> None:
        self.wants_more: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None after the last
        self.is_closed = self.is_interrupted = False
        self.result: Result | None = None
        self.error: BaseException | None = None
        self.cancel = cancel
        self.process = os.getpid()
        run = contextvars.copy_context().run
        self.thread = threading.Thread(target=run, args=(self.run, call), name="chaku.Stream", daemon=True)
        self.thread.start()

    def run(self, call: Callable[[OnText, Cancel], Result]) -> None:
        try:
            if self.goes_on():
                self.result = call(self.show, self.is_cancelled)
        except _Interrupted:
            pass
        except StopIteration as error:  # which would pass for the stream's end
            self.error = RuntimeError("a callback raised StopIteration")
            self.error.__cause__ = error
        except BaseException as error:
            self.error = error
        self.pieces.put(None)

    def goes_on(self) -> bool:
        wants_more = self.wants_more.get()
        if self.is_interrupted:
            raise _Interrupted
        return wants_more

    def show(self, text: str) -> bool:
        self.pieces.put(text)
        return self.goes_on()

    def is_cancelled(self) -> object:
        if self.is_interrupted:
            raise _Interrupted
        return self.is_closed or (self.cancel is not None and self.cancel())

    def next_piece(self) -> str | None:
        self.wants_more.put(True)
        while True:
            try:
                piece = self.pieces.get(timeout=0.05)  # a signal that another thread takes does not end a wait
            except queue.Empty:
                continue
            if piece is None:
                self.pieces.put(None)  # for the next reader
            return piece

    def close(self) -> None:
        self.is_closed = True
        self.wants_more.put(False)
        cannot_end = sys.is_finalizing() or os.getpid() != self.process or threading.get_ident() == self.thread.ident
        if not cannot_end and not core.this_thread_blocks_engines():
            self.thread.join()


class Stream(Generic[Result]):
    """An iterator over a text as it is generated, in whole characters. Each piece is computed when it is asked for.

    Its chat or session is in use until it ends, is closed or is dropped. A `with` block closes it.
    """

    def __init__(self, call: Callable[[OnText, Cancel], Result], cancel: Cancel | None = None) -> None:
        self._worker = _Worker(call, cancel)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        worker = self._worker
        if os.getpid() != worker.process:
            raise RuntimeError("a stream cannot be read in a forked child, which lacks its thread")
        if threading.get_ident() == worker.thread.ident and worker.thread.is_alive():
            raise RuntimeError("a callback or a hook cannot read the stream that is calling it")
        if worker.is_closed:
            raise StopIteration
        if core.this_thread_blocks_engines():
            raise RuntimeError("a hook cannot wait for a stream, which may be waiting for the hook's pass to end")
        try:
            piece = worker.next_piece()
        except BaseException:  # Ctrl-C
            worker.is_interrupted = True
            worker.close()
            raise
        if piece is not None:
            return piece
        worker.close()
        raise StopIteration if worker.error is None else worker.error

    def get(self) -> Result:
        """Generates what is left, unless the stream is closed, and gives the whole result."""
        for _ in self:
            pass
        if self._worker.error is not None:
            raise self._worker.error
        if self._worker.result is None:
            raise RuntimeError("this stream was closed before it began, or was interrupted")
        return self._worker.result

    def close(self) -> None:
        """Stops generating. A chat keeps the reply as far as it got."""
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_worker"):
            self.close()
