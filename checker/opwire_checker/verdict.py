"""Sending a case to a target, and measuring the reply against the reference."""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwire_checker.case import Case, Target
from opwire_checker.formats import Array, Format, elements, format_of
from opwire_checker.records import RECORDS
from opwire_checker.reference.arithmetic import Exact, Expected, Size, is_complex, mp, unit
from opwire_core import errors
from opwire_core.ops import OPS

# What an op may answer with. Any other error is the connection's or the server's, and is raised.
_ANSWERS = {
    errors.OpwireError.code,
    errors.InvalidArgumentError.code,
    errors.InvalidShapeError.code,
    errors.InvalidDTypeError.code,
    errors.DivisionByZeroError.code,
    errors.NumberOverflowError.code,
    errors.UnknownOpError.code,
    errors.IndexOutOfRangeError.code,
}


@dataclass(frozen=True)
class Verdict:
    case: Case
    error: float = 0
    """In units in the last place. Infinite for a wrong dtype, shape, refusal, inf or NaN."""
    bound: float = 0
    detail: str = ""
    """Where the error is, what came and what was expected."""
    compared: int = 0

    @property
    def passed(self) -> bool:
        return self.error <= self.bound

    def __repr__(self) -> str:
        return f"{self.case}: {self.error:.4g} ulp against {self.bound:.4g}; {self.detail}"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The one whose error takes the greatest share of its bound."""
    return max(verdicts, key=lambda verdict: _share(verdict.error, verdict.bound))


def verify(target: Target, case: Case) -> Verdict:
    try:
        reply = case.send(target)
    except errors.OpwireError as error:
        if error.code not in _ANSWERS:
            raise
        if error.code == case.error:
            return Verdict(case)
        return _wrong(case, f"{error.code} ({error})", case.error or "a result")
    if case.error:
        return _wrong(case, "a result", case.error)
    expected = dict(_expected(case))
    if reply.keys() != expected.keys():
        return _wrong(case, sorted(reply), sorted(expected))
    verdicts = [_compare(case, name, reply[name], expected[name]) for name in expected]
    return replace(worst(verdicts), compared=sum(each.compared for each in verdicts))


def _wrong(case: Case, got: object, expected: object) -> Verdict:
    return Verdict(case, math.inf, 0, f"got {got}, expected {expected}")


def _share(error: float, bound: float) -> tuple[float, float]:
    """A key that orders errors by how much of their bounds they take."""
    return (error / bound if bound else math.inf if error else 0), bound


def _expected(case: Case) -> Iterator[tuple[str, Expected]]:
    reference = RECORDS[case.op].reference
    if not case.is_backward:
        yield "out", reference.forward(case)
        return
    g = case.grad_out
    if g is None:
        out = reference.forward(case)
        g = np.ones(out.shape, out.format.numpy)
    names = OPS[case.op].operand_names(len(case.operands))
    for index, (name, operand) in enumerate(zip(names, case.operands, strict=True)):
        varies = isinstance(operand, np.ndarray) and format_of(operand).inexact
        if name in case.wrt if case.wrt else varies:
            yield name, RECORDS[case.op].gradient(case, g, index)


def _compare(case: Case, name: str, array: Array, expected: Expected) -> Verdict:
    format = expected.format
    if (array.dtype, array.shape) != (format.numpy, expected.shape):
        wanted = f"{format.name}{list(expected.shape)}"
        return _wrong(case, f"{name} as {array.dtype}{list(array.shape)}", wanted)
    measured = []
    for position, (got, exact) in enumerate(zip(elements(array), expected.elements, strict=True)):
        if exact is None:
            continue
        if not exact.slack and type(got) is type(exact.value) and got == exact.value != 0:
            measured.append((0.0, 0.0, position, got, got))
        else:
            ulp = unit(exact.size, format)
            error = _error(got, exact, format, ulp, signed_zero=not case.is_backward)
            measured.append((error, float(exact.slack / ulp), position, got, exact.value))
    if not measured:
        return Verdict(case)
    error, bound, position, got, value = max(measured, key=lambda each: _share(*each[:2]))
    index = [int(each) for each in np.unravel_index(position, array.shape)]
    shown = value if isinstance(value, int | float | complex) else mp.nstr(value, 19)
    detail = f"{'the gradient in ' * case.is_backward}{name}{index} is {got}, expected {shown}"
    return Verdict(case, error, bound, detail, len(measured))


def _error(got: Any, exact: Exact, format: Format, ulp: Size, signed_zero: bool) -> float:
    value = exact.value
    if isinstance(value, int):
        return float(abs(got - value)) if got == got else math.inf
    if isinstance(value, float) and math.isnan(value):
        return 0 if cmath.isnan(got) else math.inf
    if isinstance(value, float | complex) and not (exact.slack and cmath.isfinite(value)):
        parts = (got.real, value.real), (got.imag, value.imag)
        return max(_mismatch(*pair, format, signed_zero) for pair in parts)
    pairs = [(got.real, value.real)]
    if is_complex(value) or isinstance(got, complex):
        pairs.append((got.imag, value.imag))
    return math.hypot(*(_distance(*pair, format, ulp) for pair in pairs))


def _mismatch(got: float, value: float, format: Format, signed_zero: bool) -> float:
    """The error where there must be none."""
    if got == value:
        differ = signed_zero and math.copysign(1, got) != math.copysign(1, value)
        return math.inf if differ else 0
    if math.isfinite(got) and math.isfinite(value):
        return float(abs(got - value) / format.ulp(abs(value)))
    return 0 if math.isnan(got) and math.isnan(value) else math.inf


def _distance(got: float, value: Any, format: Format, ulp: Size) -> float:
    if math.isnan(got):
        return math.inf
    if math.isinf(got):  # An infinity stands for every value past the largest power of two.
        short = mp.ldexp(1, format.max_exponent + 1) - (value if got > 0 else -value)
        return max(0, float(short / ulp))
    if format.digits < 53 and type(ulp) is float:  # a double has digits to spare, and is faster
        return abs(float(value) - got) / ulp
    return abs(float((value - got) / ulp))
