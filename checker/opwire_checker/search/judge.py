"""Running a kernel on one case, and saying what is wrong with its answers."""

import itertools
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import Array, Format, format_of, widened
from opwire_checker.patterns import is_moderate
from opwire_checker.search.comparison import Comparison
from opwire_checker.search.excuses import Excuses
from opwire_checker.search.expectation import MARGIN, Expectation, UnfitError, finite
from opwire_checker.search.kernel import UNCHECKED, Kernel, MisbehavedError, same
from opwire_checker.search.regrouping import Regrouping

KINDS = "wrong", "cancellation", "edge", "convention", "unsupported"
_LOOKS = 3, 6, 12, 24
"""The misses are classified after so many samples of a plain implementation's error.

More samples are then taken only for the kinds in `thorough`.
"""


@dataclass(frozen=True, eq=False)
class Fault:
    kind: str
    symptom: str
    case: Case
    """It has seeds only if the fault is in a gradient."""
    detail: str
    got: Array | None = None
    expected: Array | None = None
    name: str = ""
    """The name of the output or the gradient."""
    position: tuple[int, ...] = ()
    severity: float = 1
    """The error as a share of the whole array's size, up to 1."""

    @property
    def direction(self) -> str:
        return "backward" if self.case.seeds else "forward"

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Faults with one key are taken to have one cause."""
        return self.kind, self.direction, self.symptom, self.name


@dataclass
class Outcome:
    faults: list[Fault] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)
    unstable: set[str] = field(default_factory=set)
    """The directions in which two runs differed."""
    worst: dict[str, float] = field(default_factory=dict)
    """The worst error in ulp on moderate inputs, by direction."""


@dataclass
class Judge:
    kernel: Kernel
    expect: Callable[[Case], Expectation]
    ulp: float | None
    logits: Collection[int] = ()
    """The operands in which -inf is a mask, and so no extreme value."""
    _typical: dict[int, float] = field(default_factory=dict)
    """The size of each gradient in the first case."""

    def __call__(
        self, case: Case, want: Expectation, thorough: Collection[str], count: int
    ) -> Outcome:
        """Judge one case, by the worst of `count` runs.

        Only faults of the `thorough` kinds are confirmed by every sample. Any other may be only a
        rare rounding error.
        """
        trial = _Trial(self, case, want)
        if runs := trial.runs(replace(case, seeds=()), 1 if case.seeds else count):
            if case.seeds and all(each.kind != "wrong" for each in trial.outcome.faults):
                runs += trial.runs(case, count)
            trial.compare(runs, thorough)
        return trial.outcome

    def saturation(self, each: Comparison, x: Array, eps: float) -> Any:
        """The error of `p - 1`, the gradient in a logit that outweighs the rest of its row.

        A reference may get round that difference, but few kernels do.
        """
        size = each.size.reshape(each.shape)
        is_top = size >= size.max(-1, keepdims=True) * 3 / 4
        typical = self._typical.setdefault(each.index, size.max())
        return is_top * (eps / 2 * typical) * (1 + np.abs(finite(widened(x))))


class _Trial:
    def __init__(self, judge: Judge, case: Case, want: Expectation) -> None:
        self._judge, self._case, self._want, self.outcome = judge, case, want, Outcome()
        signature, count = judge.kernel.signature, len(want.outputs)
        self._operand_of = dict(enumerate(signature.varying(case), count))
        """The operand that each gradient belongs to, by the gradient's place among the results."""
        self._names = [f"out{index if count > 1 else ''}" for index in range(count)]
        self._names += [f"grad_{signature.names[at]}" for at in self._operand_of.values()]
        self._is_moderate = all(
            (is_moderate(x) | (at in judge.logits and x == -np.inf)).all()
            for at, x in enumerate(case.arrays)
        )

    def runs(self, case: Case, count: int) -> list[list[Any]]:
        """The results of so many runs, or none if the kernel gave no answer."""
        direction = "backward" if case.seeds else "forward"
        self.outcome.tried.append(direction)
        try:
            runs = [self._judge.kernel.run(case) for _ in range(count)]
            if not case.seeds and len(runs[0]) != len(self._want.outputs):
                detail = f"returned {len(runs[0])} outputs, expected {len(self._want.outputs)}"
                raise MisbehavedError("type", detail)
        except MisbehavedError as error:
            is_excused = error.symptom == "raised" and not self._is_usual(case)
            kind = "unsupported" if is_excused or error.symptom == "declined" else "wrong"
            self.outcome.faults.append(Fault(kind, error.symptom, case, error.detail, error.got))
            return []
        self.outcome.answered.append(direction)
        for index in self._operand_of if case.seeds else range(len(runs[0])):
            if (got := runs[0][index]) is not None and got is not UNCHECKED:
                self._check_type(case, index, got)
            if not same(got, runs[-1][index]):
                self.outcome.unstable.add(direction)
        if case.seeds and not all(map(same, runs[0][: len(self._want.outputs)], runs[-1])):
            self.outcome.unstable.add("forward")
        return runs

    def _is_usual(self, case: Case) -> bool:
        """Whether nothing about the case excuses an exception."""
        if (
            case.layouts
            or not self._is_moderate
            or not all(x.size and x.ndim for x in case.operands)
        ):
            return False
        want = self._want if case.seeds else self._want.seeded(())
        is_finite = all(np.isfinite(x).all() for x in want.values)
        return is_finite and not any(x.any() for x in want.moves(want.singular()))

    def _check_type(self, case: Case, index: int, got: Array) -> None:
        value, format = self._want.values[index], self._format(index, got)

        def note(symptom: str, found: object, right: object, is_open: bool) -> None:
            kind, name = "convention" if is_open else "wrong", self._names[index]
            detail = f"{name} has {symptom} {found}, expected {right}"
            self.outcome.faults.append(Fault(kind, symptom, case, detail, got, value, name))

        if got.shape != value.shape:
            is_0d = got.size == value.size and not any(x.ndim for x in case.operands)
            note("shape", got.shape, value.shape, is_0d)
        if got.dtype != format.numpy:
            has_floats = any(format_of(x).inexact for x in case.operands)
            is_index = not format.inexact and got.dtype.kind in "iu"
            note("dtype", got.dtype, format.name, is_index or not has_floats)

    def _format(self, index: int, got: Any) -> Format:
        """The format that a result should have. A function's may be as narrow as an operand's."""
        if index in self._operand_of:
            return format_of(self._case.operands[self._operand_of[index]])
        format, own = self._want.outputs[index].format, format_of(got)
        is_kept = self._want.is_fused and own in map(format_of, self._case.operands)
        return own if is_kept and is_narrower(own, format) else format

    def compare(self, runs: list[list[Any]], thorough: Collection[str]) -> None:
        judge, want, results = self._judge, self._want, []
        for index, value in enumerate(want.values[: len(runs[-1])]):
            given = [run[index] for run in runs if index < len(run)]
            format = self._format(index, given[0])
            got = [np.zeros(value.shape, format.numpy) if x is None else x for x in given]
            fits = all(x.shape == value.shape or x.size == value.size == 1 for x in got)
            if fits and value.size and given[0] is not UNCHECKED:
                results.append(each := Comparison(want, index, got, format, judge.ulp))
                if (own := self._operand_of.get(index, -1)) in judge.logits:
                    each.take(judge.saturation(each, self._case.operands[own], want.eps))
        excuses = Excuses(want, results)

        def sort(each: Comparison) -> list[tuple[str, Array]]:
            if self._is_moderate:
                return list(excuses.sort(each))
            return [("edge", each.missed)] * bool(each.missed.size)

        # The allowance only ever grows, so a kernel that is within it needs no more samples.
        samples, regrouping = want.errors(), Regrouping(judge.kernel, self._case, want)
        for count in itertools.count(1):
            if not any(x.missed.size for x in results) or not (sample := next(samples, None)):
                break
            for each in results:
                each.take(sample[each.index])
            if want.is_fused and judge.ulp is None:
                regrouping.forgive(results, count)
            if count in _LOOKS and not any(
                kind in thorough and np.isfinite(x.error[at]).any()
                for x in results
                for kind, at in sort(x)
            ):
                break
        for each in results:
            if want.is_fused:
                with suppress(UnfitError):  # The function may refuse equal operands.
                    each.miss_repeats()
            counted = (each.size >= each.format.smallest_normal) | (each.value == 0)
            for kind, at in sort(each):
                self.outcome.faults.append(
                    self._fault(each, kind, at, runs[-1][each.index] is None)
                )
                counted[at] = kind == "wrong"
            if self._is_moderate and counted.any():
                worst, way = self.outcome.worst, "backward" if each.is_gradient else "forward"
                at = np.flatnonzero(counted & (each.error > 0))
                worst[way] = float((each.error[at] / each.units(at)).max(initial=worst.get(way, 0)))

    def _fault(self, each: Comparison, kind: str, missed: Array, is_absent: bool) -> Fault:
        # An element that should be a number tells more than one that should be NaN or infinite.
        is_number = np.isfinite(each.value[missed])
        at = missed[np.where(is_number, each.error[missed], -1).argmax()]
        name, expected = self._names[each.index], each.value.astype(each.format.numpy)
        position = tuple(map(int, np.unravel_index(at, each.shape)))
        error, allowed, unit = each.error[at], each.allowed(at), each.units(at)
        where = f"{name}{list(position) if position else ''}"
        symptom, detail = "value", f"{where} is {each.got[at]!s}, expected {expected[at]!s}"
        if is_absent:
            symptom = "absent"
            detail = f"gave no gradient in {name[5:]}, where {where} should be {expected[at]!s}"
        elif not np.isfinite(each.got[at]) and kind == "wrong":
            symptom = "not finite"
        elif each.format.inexact and error / unit < 1e12:
            detail += f": off by {error / unit:.3g} ulp, where {allowed / unit:.3g} are allowed"
        scale = max(each.size.max(), each.plain[at] / (MARGIN * self._want.eps), 2.0**-6)
        severity = min(error / scale, 1 if is_number.any() else 1 / 16)
        case = self._case if each.is_gradient else replace(self._case, seeds=())
        got = None if is_absent else each.got.reshape(each.shape)
        right = widened(expected).reshape(each.shape)
        return Fault(kind, symptom, case, detail, got, right, name, position, severity)


def is_narrower(own: Format, format: Format) -> bool:
    """Whether it is the same kind of float with fewer digits, and no float8."""
    return format.inexact and own.kind == format.kind and 8 <= own.digits < format.digits
