"""One record for each op: its reference, the dtypes that it takes, and its cases."""

import operator
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from opwire.testing._case import Case
from opwire.testing._formats import (
    BOOL,
    COMPLEX,
    FLOAT,
    FORMATS,
    INTEGER,
    Array,
    format_of,
    promoted,
)
from opwire.testing._reference import copies, integers
from opwire.testing._reference import functions as f
from opwire.testing._reference.arithmetic import Expected
from opwire.testing._reference.elementwise import Comparison, Divide, Elementwise
from opwire.testing._reference.products import Cumprod
from opwire.testing._reference.sums import Mean, Sum
from opwire.testing._samples import ordinary
from opwire.testing._trials import Trials, along_axes, elementwise, movement


class Reference(Protocol):
    def forward(self, case: Case) -> Expected: ...

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        """The gradient in the operand at `index`, given the gradient `g` in the result."""


_REAL = (BOOL, INTEGER, FLOAT)
_NUMERIC = (INTEGER, FLOAT, COMPLEX)


@dataclass(frozen=True)
class Record:
    reference: Reference
    trials: Callable[[Trials], Iterator[Case]]
    kinds: tuple[int, ...] = (BOOL, *_NUMERIC)
    """Of the promoted dtype. Any other must be refused."""


RECORDS = {
    "divide": Record(Divide(), elementwise.divide),
    "pow": Record(
        Elementwise(f.power, (f.power_dx, f.power_dy), integers.power, has_exponent=True),
        elementwise.power,
        _NUMERIC,
    ),
    "cumprod": Record(Cumprod(), along_axes.cumprod),
    "sgn": Record(Elementwise(f.sgn, (f.sgn_dx,)), elementwise.sgn, (FLOAT, COMPLEX)),
    "roll": Record(copies.Roll(), movement.roll),
    "add": Record(Elementwise(f.add, (f.passed_on,) * 2, operator.add), elementwise.arithmetic),
    "subtract": Record(
        Elementwise(f.subtract, (f.passed_on, f.negated), operator.sub),
        elementwise.arithmetic,
        _NUMERIC,
    ),
    "multiply": Record(
        Elementwise(f.multiply, (f.multiply_dx, f.multiply_dy), operator.mul), elementwise.multiply
    ),
    "multiply_add": Record(
        Elementwise(
            f.multiply_add, (f.multiply_dx, f.multiply_dy, f.passed_on), integers.multiply_add
        ),
        elementwise.multiply_add,
    ),
    "sum": Record(Sum(), along_axes.sum_),
    "mean": Record(Mean(), along_axes.mean),
    "exp": Record(Elementwise(f.exp, (f.exp_dx,)), elementwise.exp),
    "log": Record(Elementwise(f.log, (f.log_dx,)), elementwise.unary),
    "sqrt": Record(Elementwise(f.sqrt, (f.sqrt_dx,)), elementwise.unary),
    "abs": Record(
        Elementwise(f.absolute, (f.absolute_dx,), abs, gives_real=True), elementwise.unary
    ),
    "sign": Record(Elementwise(f.sgn, (f.zero_gradient,), integers.sign), elementwise.unary, _REAL),
    "conj": Record(copies.Conj(), elementwise.unary),
    "reshape": Record(copies.Reshape(), movement.reshape),
    "cast": Record(copies.Cast(), elementwise.cast),
    "detach": Record(copies.Detach(), elementwise.unary),
    "equal": Record(Comparison(operator.eq), elementwise.comparison),
    "less": Record(Comparison(operator.lt), elementwise.comparison, _REAL),
    "less_equal": Record(Comparison(operator.le), elementwise.comparison, _REAL),
}


def cases(*ops: str, dtype: str | None = None, quick: bool = False) -> Iterator[Case]:
    """The cases of these ops, or of all; with `dtype`, those that are built around that one."""
    for op in ops or RECORDS:
        for name in [dtype] if dtype else FORMATS:
            rng = np.random.default_rng(zlib.crc32(f"{op} {name}".encode()))
            yield from _both_ways(RECORDS[op], Trials(op, name, rng, quick))


def _both_ways(record: Record, trials: Trials) -> Iterator[Case]:
    refused: set[str] = set()

    def refusal(case: Case, reason: str) -> Iterator[Case]:
        if reason not in refused:  # once is enough
            refused.add(reason)
            yield replace(case, error="invalid_dtype")

    for count, case in enumerate(record.trials(trials)):
        common, mode = promoted(*case.operands), case.attrs.get("rounding_mode")
        if not case.error and common.kind not in ((INTEGER, FLOAT) if mode else record.kinds):
            yield from refusal(case, f"{common.name} {mode}")
            continue
        yield case
        tensors = [each for each in case.operands if isinstance(each, np.ndarray)]
        if case.error or case.is_backward or not tensors:
            continue
        if not any(format_of(each).inexact for each in tensors):
            yield from refusal(case.backward(), "nothing to differentiate in")
            continue
        # Zeros give the result's dtype and shape for little work.
        blank = tuple(np.zeros_like(x) if isinstance(x, np.ndarray) else x for x in case.operands)
        out = record.reference.forward(replace(case, operands=blank))
        if not out.format.inexact:
            yield from refusal(case.backward(), "nothing to differentiate")
        elif count % 5 == 4:
            yield case.backward()
        else:
            yield case.backward(ordinary(trials.rng, out.format.name, out.shape))
