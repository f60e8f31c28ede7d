"""How a kernel finds the elements of a view: the form is in its source, the sizes in a table."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import Array, DType
from opwire_kernels.access import Access
from opwire_kernels.cuda.intrinsics import declared, expression
from opwire_kernels.cuda.sizes import divisor
from opwire_kernels.language import Value, where

SHORT_REACH = 1 << 30
"""Up to this many elements, indices are int32, and the sum of two still fits."""
GENERAL_TERMS = 3
"""An address for small work is padded to a multiple of this many terms, so few forms exist."""

Slot = int
"""The place of a number in a kernel's table."""


class Divisor(NamedTuple):
    slot: Slot
    """The slot of its value. Its multiplier and its shift are in the next two."""
    is_whole_packs: bool = False
    """If so, all the elements of a pack have one quotient."""


class Term(NamedTuple):
    """What one axis adds to an address. Each None is a step that is not needed."""

    inner: Divisor | None
    """The elements in a step along the axis."""
    whole: Divisor | None
    """The elements in the whole axis, with those of the axes inside it."""
    length: Slot | None
    stride: Slot | None
    shift: Slot | None


class Address(NamedTuple):
    offset: Slot
    terms: tuple[Term, ...]
    is_packed: bool
    """Whether a pack is adjacent and aligned in the buffer too, and so moves in one access."""


class TableType(NamedTuple):
    dtype: DType
    length: int
    names: tuple[tuple[str, Slot], ...]


class Table:
    """Collects the sizes of one launch, which the kernel takes as an array.

    `reach` bounds every index, and so decides between int32 and int64.
    """

    def __init__(self, reach: int) -> None:
        self._index = dtypes.int32 if reach <= SHORT_REACH else dtypes.int64
        self._numbers: list[int] = []
        self._shared: dict[Hashable, Slot] = {}
        self._names: dict[str, Slot] = {}

    @property
    def type(self) -> TableType:
        return TableType(self._index, len(self._numbers), tuple(self._names.items()))

    @property
    def argument(self) -> Array:
        return np.array([n % 2**64 for n in self._numbers], np.uint64).astype(self._index.numpy)

    def add(self, *numbers: int, key: Hashable = None) -> Slot:
        """Numbers that are added with one key share a slot, so the kernel works on them once."""
        if key in self._shared:
            return self._shared[key]
        slot = len(self._numbers)
        self._numbers += numbers
        if key is not None:
            self._shared[key] = slot
        return slot

    def divisor(self, value: int, key: Hashable = None) -> Slot:
        return self.add(*divisor(value, 8 * self._index.itemsize), key=key)

    def name(self, **numbers: int) -> None:
        """Add numbers that the kernel reads by name, as in `sizes["length"]`."""
        self._names |= {name: self.add(n) for name, n in numbers.items()}

    def name_divisors(self, **values: int) -> None:
        """As `name`, for numbers that the kernel may also `divide` by."""
        self._names |= {name: self.divisor(n) for name, n in values.items()}

    def address(self, access: Access, pack: int) -> Address:
        """The simplest address for an access, if each pack starts on a multiple of its length."""

        def by(value: int) -> Divisor:
            return Divisor(self.divisor(value, key=value), value % pack == 0)

        terms, inner, size = [], 1, access.size
        for length, stride, shift in reversed(access.axes):
            whole = inner * length
            if stride:
                needs_length = shift or whole < size
                term = Term(
                    by(inner) if inner > 1 else None,
                    by(whole) if whole < size else None,
                    self.add(length, key=(inner, length)) if needs_length else None,
                    None if stride == 1 else self.add(stride),
                    self.add(shift) if shift else None,
                )
                terms.append(term)
            inner = whole
        return Address(self.add(access.offset), tuple(terms), pack > 1 and _is_packed(access, pack))

    def general_address(self, access: Access) -> Address:
        """An address that leaves no step out, so that nearly all accesses share its form."""
        axes, inner = [], 1
        for length, stride, shift in reversed(access.axes):
            axes += [(inner, length, stride, shift)] * bool(stride)
            inner *= length
        axes += [(1, 1, 0, 0)] * (-len(axes) % GENERAL_TERMS if axes else GENERAL_TERMS)
        terms = (
            Term(
                Divisor(self.divisor(inner)),
                Divisor(self.divisor(inner * length)),
                *map(self.add, (length, stride, shift)),
            )
            for inner, length, stride, shift in axes
        )
        return Address(self.add(access.offset), tuple(terms), is_packed=False)


def reach_of(access: Access) -> int:
    """An exclusive upper bound on the indices into the view, and into its buffer."""
    farthest = sum((length - 1) * max(stride, 0) for length, stride, _ in access.axes)
    return max(access.size, access.offset + farthest + 1)


def _is_packed(access: Access, pack: int) -> bool:
    if not access.axes:
        return False
    *outer, (length, stride, shift) = access.axes
    jumps = [access.offset, shift, *(axis.stride for axis in outer)]
    jumps += [length] * bool(outer or shift)
    return stride == 1 and not any(jump % pack for jump in jumps)


class Sizes:
    """A `Table`, as the parameter of the kernel that is being recorded."""

    def __init__(self, type: TableType) -> None:
        self.index, self._names = type.dtype, dict[Slot | str, Slot](type.names)
        self._table = declared(f"Array<{type.dtype}, {type.length}>", type.dtype)

    def __getitem__(self, slot: Slot | str) -> Value:
        return expression(f"{{0}}[{self._names.get(slot, slot)}]", self.index, self._table)

    def divide(self, n: Value, by: Slot | str) -> tuple[Value, Value]:
        """The quotient and the remainder. A GPU has no integer divider, so it multiplies."""
        code, slot = "quotient({0}, {1}, {2})", self._names[by] if isinstance(by, str) else by
        quotient = expression(code, self.index, n, self[slot + 1], self[slot + 2])
        return quotient, n - quotient * self[slot]

    def locate(self, address: Address, n: Value, first: Value | None = None) -> Value:
        """Where element `n` of a view lies in its buffer. Its pack starts at `first`."""

        def over(by: Divisor) -> Value:
            return self.divide(first if by.is_whole_packs and first is not None else n, by.slot)[0]

        place = self[address.offset]
        for inner, whole, length, stride, shift in reversed(address.terms):
            along = over(inner) if inner else n
            if whole and length is not None:
                along -= over(whole) * self[length]
            if shift is not None and length is not None:
                along += self[shift]
                along = where(along < self[length], along, along - self[length])
            place += along if stride is None else along * self[stride]
        return place
