"""The library's errors. Each is also the standard exception that fits it best."""

import enum
import queue
from typing import ClassVar


class ErrorCode(enum.StrEnum):
    """The kind of a failure."""

    bad_file = enum.auto()
    unsupported = enum.auto()
    bad_argument = enum.auto()
    context_full = enum.auto()
    cancelled = enum.auto()
    system_limit = enum.auto()
    pool_full = enum.auto()
    queue_full = enum.auto()


class Error(Exception):
    """The base of the library's errors. The message names the file, field or limit at fault."""

    code: ClassVar[ErrorCode]


class BadFileError(Error, OSError):
    """A file is missing, damaged or of another model, or cannot be written."""

    code = ErrorCode.bad_file


class UnsupportedError(Error, NotImplementedError):
    """The input is sound, but needs something that chaku lacks."""

    code = ErrorCode.unsupported


class BadArgumentError(Error, ValueError):
    """A value is out of range or of the wrong shape."""

    code = ErrorCode.bad_argument


class ContextFullError(Error, ValueError):
    """The tokens do not fit in the context."""

    code = ErrorCode.context_full


class CancelledError(Error):
    """A `cancel` or `progress` callback asked to stop."""

    code = ErrorCode.cancelled


class SystemLimitError(Error, MemoryError):
    """A model does not fit in memory, or the system refused to start a thread."""

    code = ErrorCode.system_limit


class PoolFullError(Error, MemoryError):
    """A cache needs more memory than its budget has left."""

    code = ErrorCode.pool_full


class QueueFullError(Error, queue.Full):
    """An `Engine` has as many requests as it takes."""

    code = ErrorCode.queue_full


# For bindings/module.cpp, in the order of C++'s `ErrorCode`.
_BY_CODE = (
    BadFileError,
    UnsupportedError,
    BadArgumentError,
    ContextFullError,
    CancelledError,
    SystemLimitError,
    PoolFullError,
    QueueFullError,
)
