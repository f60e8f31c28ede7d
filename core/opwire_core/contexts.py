"""Context variables."""

from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class assigned(Generic[T]):
    """Give the variable this value, for the length of a `with` block.

    Every read enters one or two, so it is a class, which is lighter than a generator.
    """

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)
