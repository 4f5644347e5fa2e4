"""The Python functions that C++ calls.

C++ knows a callback only by its key. The object that uses it keeps it alive, so the garbage collector sees every cycle.
bindings/callback.cpp is the other side.
"""

import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy

from chaku.errors import BadArgumentError


class Callback:
    """Lets C++ call `function` for as long as this lives."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.key = next(_numbers)
        self.errors: dict[int, BaseException] = {}  # raised on an engine's thread, until their streams take them
        _living[self.key] = self


_numbers = itertools.count()
_living: weakref.WeakValueDictionary[int, Callback] = weakref.WeakValueDictionary()
_never = Callback(lambda: False)


def call(key: int, arguments: tuple[Any, ...]) -> bool:
    # A callback that is gone belongs to a request that nobody can read any more, which the KeyError ends.
    return bool(_living[key].function(*arguments))


def keep_error(key: int, error: BaseException) -> int:
    number = next(_numbers)
    if callback := _living.get(key):
        callback.errors[number] = error
    return number


def errors_of(key: int) -> dict[int, BaseException]:
    callback = _living.get(key)
    return callback.errors if callback else {}


def require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")


def for_cancel(cancel: Callable[[], object] | None) -> Callback | None:
    """Any callback runs the signal handlers, so on the main thread there is always one, for Ctrl-C."""
    if cancel is None:
        return _never if threading.get_ident() == threading.main_thread().ident else None
    require_callable(cancel, "cancel")
    return Callback(cancel)


def for_output(show: Callable[[Any], object] | None, name: str, make: Callable[..., object] | None = None) -> Any:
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
