"""Making a failing input smaller and plainer, for as long as it fails as grossly."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import INTEGER, Array, format_of, widened
from opwire_checker.search.judge import Fault
from opwire_checker.search.operands import Operand

_MOST_EDITED = 12
"""Elements of an array that is simplified one element at a time."""


class Shrinker:
    def __init__(
        self,
        fault: Fault,
        recheck: Callable[[Case], Fault | None],
        operands: Sequence[Operand],
        tries: int,
    ) -> None:
        """`tries` bounds the work. It is no time limit, so the result is always the same."""
        self._fault, self._recheck, self._operands, self._tries = fault, recheck, operands, tries
        self._least_severity = fault.severity / 2
        self._has_example = any(x.example is not None for x in operands)
        self._seen: set[object] = set()

    def shrunk(self, shapes: set[object], most_shapes: float) -> Fault:
        """Other shapes are tried until `shapes` holds so many, as each may cost a compilation."""
        own = _shapes(self._fault.case)

        def adopt(case: Case) -> bool:
            if len(shapes) < most_shapes and _shapes(case) != own:
                shapes.add(_shapes(case))
            return _shapes(case) in {own, *shapes} and self._adopt(case)

        while self._tries and any(map(adopt, _smaller(self._fault, self._has_example))):
            pass
        for index in range(len(self._fault.case.arrays)):
            x = self._fault.case.arrays[index]
            if index < len(self._operands) and not self._operands[index].is_data:
                continue
            any(
                self._adopt(_with(self._fault.case, index, edit(x)))
                for edit in (np.ones_like, _whole)
            )
            for position in range(x.size if x.size <= _MOST_EDITED else 0):
                any(map(self._adopt, _plainer(self._fault.case, index, position)))
        return self._fault

    def _adopt(self, case: Case) -> bool:
        key = tuple(case.layouts), *((x.shape, hash(x.tobytes())) for x in case.arrays)
        if not self._tries or key in self._seen or not self._admits(case):
            return False
        self._seen.add(key)
        self._tries -= 1
        found = self._recheck(case)
        if found is None or found.severity < self._least_severity:
            return False
        self._fault = found
        return True

    def _admits(self, case: Case) -> bool:
        """Whether values are within their bounds, and no label may be past an axis that was cut."""
        pairs = zip(self._fault.case.operands, case.operands, strict=True)
        cuts = [
            (new, old)
            for a, b in pairs
            for old, new in zip(a.shape, b.shape, strict=True)
            if new < old
        ]
        for operand, x in zip(self._operands, case.operands, strict=False):
            if operand.bounds and (operand.bounded(x) != x).any():
                return False
            is_label = not operand.is_data and operand.format.kind == INTEGER
            if is_label and any(((x >= new) & (x < old)).any() for new, old in cuts):
                return False
        return True


def _shapes(case: Case) -> tuple[tuple[int, ...], ...]:
    return tuple(x.shape for x in case.operands)


def _smaller(fault: Fault, keeps_equal_lengths: bool) -> Iterator[Case]:
    """The boldest cuts first. A kernel that came with an example may rely on its equal lengths."""
    case = fault.case
    for at in case.layouts:
        yield replace(case, layouts={i: name for i, name in case.layouts.items() if i != at})
    for axis, length, kept in _cuts(fault):
        if not keeps_equal_lengths:
            yield _cut(case, axis, length, kept)
        yield _cut(case, None, length, kept)


def _cuts(fault: Fault) -> Iterator[tuple[int, int, slice | Array]]:
    """An axis, its length and the part to keep. Axes count from the last, as in broadcasting."""
    shapes = [x.shape for x in fault.case.operands]
    axes = sorted({(axis, n) for x in shapes for axis, n in enumerate(x, -len(x)) if n > 1})
    for axis, length in axes:
        if -axis <= len(fault.position) and (at := fault.position[axis]) < length:
            yield axis, length, slice(at, at + 1)
    for halvings, (axis, length) in itertools.product(range(1, 15), axes):
        if dropped := length >> halvings:
            yield axis, length, slice(length - dropped)
            yield axis, length, slice(dropped, None)
    for axis, length in axes:
        for at in range(1, length - 1 if length <= _MOST_EDITED else 0):
            yield axis, length, np.delete(np.arange(length), at)


def _cut(case: Case, axis: int | None, length: int, kept: slice | Array) -> Case:
    """With no `axis`, every axis of that length is cut, as those of a matrix product must be."""

    def cut(x: Array) -> Array:
        for own in range(-x.ndim, 0):
            if x.shape[own] == length and axis in (None, own):
                x = np.take(x, np.arange(length)[kept], own)
        return x

    return case.holding(map(cut, case.arrays))


def _whole(x: Array) -> Array:
    """Rounded, with no new zeros."""
    if not format_of(x).inexact:
        return x
    rounded = np.round(widened(x))
    return np.where(rounded == 0, np.sign(widened(x)), rounded).astype(x.dtype)


def _plainer(case: Case, index: int, position: int) -> Iterator[Case]:
    array = case.arrays[index]
    old = array.flat[position]
    for value in (1, 2, _whole(np.asarray(old))):
        if old == value or old == 0:
            return
        edited = array.copy()
        edited.flat[position] = value
        yield _with(case, index, edited)


def _with(case: Case, index: int, array: Array) -> Case:
    return case.holding(array if at == index else x for at, x in enumerate(case.arrays))
