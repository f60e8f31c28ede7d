"""A program: a graph written as steps, with the values that it starts from."""

import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from opwire_core import dtypes
from opwire_core.dtypes import Array, Number
from opwire_core.errors import InvalidArgumentError, show
from opwire_core.graph import TensorType

HASHED = "sha256:"
"""The start of an ID that names a tensor by its content."""
ID_PATTERN = rf"^([A-Za-z0-9_-]{{1,128}}|{HASHED}[0-9a-f]{{64}})$"
_ID = re.compile(ID_PATTERN)


class StoredId(NamedTuple):
    """Stands for a stored tensor."""

    id: str


Value = Array | Number | StoredId
"""A program's input. A number adapts to the dtype of the tensor beside it.

An array is in the machine's byte order. Its axes may lie in any order and leave gaps, but each runs
forward by whole elements. It may start at any address.
"""

GRAD = "grad"

Attrs = tuple[tuple[str, Hashable], ...]


class Step(NamedTuple):
    op: str
    """The name of a public op, or `GRAD`."""
    args: tuple[str, ...]
    attrs: Attrs
    out: str
    label: str
    """What error messages call this step."""


LENGTH_ATTRIBUTES = frozenset({"length", "shape", "shifts", "starts", "stops"})
"""The attributes that hold lengths or positions, which may change at each turn of a loop."""


class Template:
    """A program's steps without their lengths. Equal templates are one object, made by `lift`.

    In `steps`, an attribute that holds lengths has a `Blank` for its value.
    """

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps

    @cached_property
    def nbytes(self) -> int:
        return size_of(self.steps)

    def bind(self, lengths: Iterable[Any]) -> tuple[Step, ...]:
        """The steps, with these lengths in their blanks."""
        remaining = iter(lengths)
        return tuple([_with_attrs(step, fill_blanks, remaining) for step in self.steps])


class Blank(NamedTuple):
    size: int | None
    """The number of lengths in a list of them, or None for a single length."""


_templates: WeakValueDictionary[tuple[Step, ...], Template] = WeakValueDictionary()


def lift(steps: Iterable[Step]) -> tuple[Template, tuple[int, ...]]:
    """Split steps into their template and their lengths."""
    lengths: list[int] = []
    blank = tuple([_with_attrs(step, take_lengths, lengths) for step in steps])
    return _templates.get(blank) or _templates.setdefault(blank, Template(blank)), tuple(lengths)


def _with_attrs(step: Step, change: Callable[[Attrs, Any], Attrs], lengths: object) -> Step:
    op, args, attrs, out, label = step
    return Step(op, args, change(attrs, lengths), out, label) if attrs else step


def take_lengths(attrs: Iterable[tuple[str, Any]], lengths: list[Any]) -> Attrs:
    """The attributes with blanks in place of their lengths, which are appended to `lengths`."""
    blank: list[tuple[str, Hashable]] = []
    for name, value in attrs:
        if name in LENGTH_ATTRIBUTES and value is not None:
            is_list = isinstance(value, tuple | list)
            lengths += value if is_list else [value]
            blank.append((name, Blank(len(value) if is_list else None)))
        else:
            blank.append((name, tuple(value) if isinstance(value, list) else value))
    return tuple(blank)


def fill_blanks(attrs: Attrs, lengths: Iterator[Any]) -> Attrs:
    """The inverse of `take_lengths`. It takes as many of `lengths` as it needs."""
    filled = dict(attrs)
    for name, value in attrs:
        if type(value) is Blank:
            size = value.size
            filled[name] = next(lengths) if size is None else tuple(islice(lengths, size))
    return tuple(filled.items())


def size_of(value: object) -> int:
    """The bytes of nested tuples. They are measured, since callers choose how long a name is."""
    total, level = 0, [value]
    while level:
        total += sum(map(sys.getsizeof, level))
        level = list(chain.from_iterable([each for each in level if isinstance(each, tuple)]))
    return total


@dataclass(slots=True)
class ParsedProgram:
    inputs: Mapping[str, Value]
    template: Template
    lengths: tuple[int, ...]
    fetch: tuple[str, ...]
    device: str | None = None
    keep: tuple[tuple[str, str], ...] = ()
    """Names, each with the ID to store its value under."""
    release: tuple[str, ...] = ()
    donate: tuple[str, ...] = ()
    """The names of stored inputs that are given up: they are released, and may be overwritten."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.template.bind(self.lengths)


def read_stored_id(id: object) -> StoredId:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise InvalidArgumentError(f"{show(id)} is no tensor ID; use 1 to 128 of A-Za-z0-9_-")
    return StoredId(id)


def type_of(array: Array) -> TensorType:
    return TensorType(dtypes.from_numpy(array.dtype), array.shape)
