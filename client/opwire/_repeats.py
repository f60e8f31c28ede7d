"""Recognising a small call that repeats an earlier call, but for the data in its arrays.

Converting, checking and finding a plan take as long as a cheap kernel on a megabyte. They depend
only on a call's *form*: its names, its numbers, and the dtypes and layouts of its arrays.
"""

import marshal
from collections.abc import Collection, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray  # Python can't cache a lookup in `np`, which has a `__getattr__`

from opwire_core.requests import Document

T = TypeVar("T")

MAX_FORMS = 64
"""The most that a client remembers. Embedded, each keeps its small plan alive."""
MAX_VALUES = 32
"""The most fields of a call that is remembered, and the most items of a list among them."""

_EXACT = frozenset({type(None), bool, int, str})
_SCALARS = _EXACT | {float, complex}


def exact_bytes(numbers: Any) -> bytes:
    """Bytes to compare numbers by.

    Unlike `==`, they tell 1 from 1.0 and 0.0 from -0.0. Version 2 of marshal's format is the last
    whose bytes don't depend on the identity of objects.
    """
    return marshal.dumps(numbers, 2)


def form_of(values: Collection[Any]) -> Hashable:
    """All of the values but the arrays' data.

    Too many values get a form that equals no other. So does any value but an array, a scalar or a
    short list of scalars.
    """
    if len(values) > MAX_VALUES:
        return object()
    form: tuple[Hashable, ...] = ()
    for value in values:
        kind: Any = type(value)
        if kind is ndarray:
            form += value.dtype, value.shape, value.strides
        elif kind in _EXACT:
            form += kind, value
        elif kind in _SCALARS:
            form += kind, exact_bytes(value)
        elif kind in (list, tuple) and len(value) <= MAX_VALUES and _are_scalars(value):
            form += list, form_of(value)
        else:
            return object()
    return form


class Repeats(dict[Hashable, T]):
    """How to send what has lately come more than once, by form."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        """Many forms come only once. They wait here, where they push out none that repeats."""

    def comes_again(self, form: Hashable) -> bool:
        """Note a form, and tell whether it has been noted before."""
        if form in self._seen:
            return True
        if len(self._seen) >= MAX_FORMS:
            self._seen.clear()
        self._seen.add(form)
        return False

    def learn(self, form: Hashable, repeat: T) -> T:
        if len(self) >= MAX_FORMS:
            self.clear()
        self[form] = repeat
        return repeat


def may_repeat(fields: Document, body: Document) -> bool:
    """Whether converting a call's `fields` to `body` changed none of them."""
    return all(map(_is_unchanged, fields.values(), body.values()))


def _are_scalars(values: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, values))


def _is_unchanged(given: object, converted: object) -> bool:
    if isinstance(given, ndarray):  # Whether a mask needs converting depends on its data.
        return given is converted and given.dtype != np.bool_
    return form_of([given]) == form_of([converted])
