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
from opwire.testing._reference.sums import Sum
from opwire.testing._samples import ordinary
from opwire.testing._trials import Trials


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
    "divide": Record(Divide(), Trials.divide),
    "pow": Record(
        Elementwise(f.power, (f.power_dx, f.power_dy), integers.power), Trials.power, _NUMERIC
    ),
    "cumprod": Record(Cumprod(), Trials.cumprod),
    "sgn": Record(Elementwise(f.sgn, (f.sgn_dx,)), Trials.unary, (FLOAT, COMPLEX)),
    "roll": Record(copies.Roll(), Trials.roll),
    "add": Record(Elementwise(f.add, (f.passed_on,) * 2, operator.add), Trials.arithmetic),
    "subtract": Record(
        Elementwise(f.subtract, (f.passed_on, f.negated), operator.sub), Trials.arithmetic, _NUMERIC
    ),
    "multiply": Record(
        Elementwise(f.multiply, (f.multiply_dx, f.multiply_dy), operator.mul), Trials.arithmetic
    ),
    "sum": Record(Sum(), Trials.sum),
    "exp": Record(Elementwise(f.exp, (f.exp_dx,)), Trials.unary),
    "log": Record(Elementwise(f.log, (f.log_dx,)), Trials.unary),
    "sqrt": Record(Elementwise(f.sqrt, (f.sqrt_dx,)), Trials.unary),
    "abs": Record(Elementwise(f.absolute, (f.absolute_dx,), abs, gives_real=True), Trials.unary),
    "sign": Record(Elementwise(f.sgn, (f.zero_gradient,), integers.sign), Trials.unary, _REAL),
    "conj": Record(copies.Conj(), Trials.unary),
    "reshape": Record(copies.Reshape(), Trials.reshape),
    "cast": Record(copies.Cast(), Trials.cast),
    "detach": Record(copies.Detach(), Trials.unary),
    "equal": Record(Comparison(operator.eq), Trials.binary),
    "less": Record(Comparison(operator.lt), Trials.binary, _REAL),
    "less_equal": Record(Comparison(operator.le), Trials.binary, _REAL),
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
        if case.error or not tensors:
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
