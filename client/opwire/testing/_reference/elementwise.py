"""Elementwise ops on whole tensors: promotion, broadcasting, and the sums that undo it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire.testing._case import Case
from opwire.testing._formats import (
    COMPLEX,
    FORMATS,
    Array,
    ArrayOrNumber,
    Format,
    elements,
    format_of,
    promoted,
)
from opwire.testing._reference import functions, integers
from opwire.testing._reference.arithmetic import (
    Exact,
    Expected,
    UnspecifiedError,
    nearest,
    rounded,
    within,
)
from opwire.testing._reference.sums import total

Function = Callable[..., Exact]


@dataclass(frozen=True)
class Elementwise:
    inexact: Function
    derivatives: tuple[Function, ...]
    integer: Callable[..., int] | None = None
    """With none, integers give float32."""
    gives_real: bool = False

    def forward(self, case: Case) -> Expected:
        common = promoted(*case.operands)
        shape, rows = _broadcast(case.operands, common)
        if self.integer and not common.inexact:
            return Expected(common, shape, [Exact(common.wrap(self.integer(*row))) for row in rows])
        result = self.result(case)
        work = common.working if common.inexact else result
        return Expected(result, shape, [self._element(work, result, row) for row in rows])

    def result(self, case: Case) -> Format:
        common = promoted(*case.operands)
        if not common.inexact:
            return common if self.integer else FORMATS["float32"]
        return common.real if self.gives_real else common

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        common, operand = promoted(*case.operands), case.operands[index]
        work, result = common.working, format_of(operand)
        shape, rows = _broadcast(case.operands, common)
        shares: list[list[Exact | None]] = [[] for _ in range(np.size(operand))]
        for source, seed, row in zip(_sources(operand, shape), elements(g), rows, strict=True):
            shares[source].append(_attempt(self.derivatives[index], work, seed, *row))
        sums = [terms[0] if len(terms) == 1 else total(terms) for terms in shares]
        if result is not work or len(rows) > len(shares):
            sums = [rounded(each, result) for each in sums]
        return Expected(result, np.shape(operand), sums)

    def _element(self, work: Format, result: Format, row: Sequence[Any]) -> Exact | None:
        exact = _attempt(self.inexact, work, *row)
        if exact is None or result.kind == COMPLEX:
            return exact
        if not exact.slack:
            if type(exact.value) is float or all(result.cast(each) == each for each in row):
                return Exact(result.cast(nearest(exact.value, work)))
            # An operand has more digits than the result, so there may be two roundings.
            exact = within(exact.value, 1, work)
        return exact if result.digits == work.digits else rounded(exact, result)


class Divide:
    def _mode(self, case: Case) -> Elementwise:
        return _DIVISIONS[case.attrs.get("rounding_mode")]

    def forward(self, case: Case) -> Expected:
        return self._mode(case).forward(case)

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        return self._mode(case).gradient(case, g, index)


_FLAT = (functions.zero_gradient,) * 2
_DIVISIONS = {
    None: Elementwise(functions.divide, (functions.divide_dx, functions.divide_dy)),
    "trunc": Elementwise(functions.trunc_divide, _FLAT, integers.trunc_divide),
    "floor": Elementwise(functions.floor_divide, _FLAT, int.__floordiv__),
}


@dataclass(frozen=True)
class Comparison:
    compare: Callable[[Any, Any], bool]

    def forward(self, case: Case) -> Expected:
        shape, rows = _broadcast(case.operands, promoted(*case.operands))
        return Expected(FORMATS["bool"], shape, [Exact(self.compare(*row)) for row in rows])

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        raise TypeError(f"{case.op} has no gradient")


def _attempt(function: Function, *args: Any) -> Exact | None:
    try:
        return function(*args)
    except UnspecifiedError:
        return None


def _sources(operand: ArrayOrNumber, shape: tuple[int, ...]) -> list[int]:
    """For each element of the broadcast shape, which of the operand's it is."""
    own = np.shape(operand)
    return elements(np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape))


def _broadcast(
    operands: Sequence[ArrayOrNumber], common: Format
) -> tuple[tuple[int, ...], list[tuple[Any, ...]]]:
    shape = np.broadcast_shapes(*map(np.shape, operands))
    columns = []
    is_wide = any(
        isinstance(x, np.ndarray) and x.dtype.name in ("int32", "int64") for x in operands
    )
    for operand in operands:
        values = elements(operand)
        # Only a number or a 0-d float is ever rounded on its way in, and never beside
        # integers that keep more digits than that would leave.
        if common.inexact and not np.ndim(operand) and format_of(operand).inexact and not is_wide:
            values = [common.working.cast(values[0])]
        elif common.kind == COMPLEX:
            values = list(map(complex, values))
        columns.append([values[source] for source in _sources(operand, shape)])
    return shape, list(zip(*columns, strict=True))
