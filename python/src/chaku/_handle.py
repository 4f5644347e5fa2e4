"""What the classes that wrap a C++ object have in common."""

from typing import Any, NoReturn, Self


class Handle:
    """Holds an object of `chaku._core`, which never changes unless the subclass says so."""

    _core: Any

    @classmethod
    def _wrap(cls, core: object, **attributes: object) -> Self:
        handle = cls.__new__(cls)
        vars(handle).update(attributes, _core=core)
        return handle

    @classmethod
    def _unwrap(cls, value: object, name: str) -> Any:
        if not isinstance(value, cls):
            raise TypeError(f"{name} must be a chaku.{cls.__name__}, not {type(value).__name__}")
        return value._core

    def __repr__(self) -> str:
        return f"<chaku.{type(self).__name__}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a chaku.{type(self).__name__} cannot be pickled: make one in each process, or fork")
