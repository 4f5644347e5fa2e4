"""The Python functions that C++ calls.

C++ knows a callback only by its key. The object that uses it keeps it alive, so the garbage collector sees every cycle.
bindings/callback.cpp is the other side.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy

import chaku._core as core
from chaku.errors import BadArgumentError

_numbers = itertools.count()
_living = cast("dict[int, weakref.ref[Callback]]", core.living_callbacks())


class Callback:
    """Lets C++ call `function` for as long as this lives. Any result but True counts as False."""

    def __init__(self, function: Callable[..., bool | None]) -> None:
        self.function = function
        self.key = next(_numbers)
        self.errors: dict[int, BaseException] = {}  # raised on an engine's thread, until their streams take them
        _living[self.key] = weakref.ref(self, functools.partial(_living.pop, self.key))

    def keep_error(self, error: BaseException) -> int:
        number = next(_numbers)
        self.errors[number] = error
        return number


def errors_of(key: int) -> dict[int, BaseException]:
    callback = _living[key]() if key in _living else None
    return callback.errors if callback else {}


def require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")


def for_cancel(cancel: Callable[[], object] | None) -> Callback | bool | None:
    """A callback also runs the signal handlers. True asks for those alone, which only the main thread runs."""
    if cancel is None:
        return True if threading.get_ident() == threading.main_thread().ident else None
    require_callable(cancel, "cancel")
    return Callback(lambda: bool(cancel()))


def for_output(
    show: Callable[[Any], object] | None, name: str, make: Callable[..., object] | None = None
) -> Callback | None:
    """A callback that stops the work by returning False, and not None or 0. `make` builds its argument."""
    if show is None:
        return None
    require_callable(show, name)

    def goes_on(*arguments: Any) -> bool:
        result = show(make(*arguments) if make else arguments[0])
        return result is not False and result is not numpy.False_

    return Callback(goes_on)


def take_values(values: Any, result: Any, name: str) -> None:
    """Puts what a hook returned, if anything, in the array that it was given."""
    if result is None or result is values:
        return
    if numpy.shape(result) != values.shape:
        raise BadArgumentError(f"{name} must give an array of shape {values.shape}, not {numpy.shape(result)}")
    values[...] = result
