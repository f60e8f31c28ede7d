"""Trying every case of one dtype, and choosing the faults to report."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import Array, widened
from opwire_checker.samples import Shape, ordinary
from opwire_checker.search.expectation import Expectation, UnfitError
from opwire_checker.search.inputs import LARGE, Inputs, Shapes
from opwire_checker.search.judge import KINDS, Fault, Judge, Outcome, is_narrower
from opwire_checker.search.kernel import UNCHECKED, MisbehavedError
from opwire_checker.search.report import SHOWN_WITH_CODE, Finding, Report
from opwire_checker.search.shrinking import Shrinker
from opwire_checker.search.snippets import snippet
from opwire_core.errors import InvalidArgumentError

_ENOUGH, _EFFORT = 4, 1e6
"""The search ends once `_ENOUGH` cases are grossly wrong, and it has spent `_EFFORT`.

That is 24 small cases, or fewer large ones. Slighter errors count only if the elements of their
cases alone have taken that effort.
"""
_GROSS = 1 / 8
_REPEATED = 8
"""Of the cases that share their shapes, one in so many is run twice, until two runs differ."""


class Search:
    def __init__(self, judge: Judge, inputs: Inputs) -> None:
        self.judge, self.inputs, self.dtype = judge, inputs, inputs.format.name
        self.outcomes: list[Outcome] = []
        self.fitted = Counter[tuple[Shape, ...]]()
        self.refusals: dict[tuple[Shape, ...], UnfitError] = {}
        self.no_gradient: UnfitError | None = None
        """Why the reference last gave no gradient."""
        self._answered: set[tuple[Any, ...]] = set()
        self._shrunk_shapes: set[object] = set()
        """The shapes that any finding has been tried in, which need no new compilation."""
        self._sure: list[Fault] = []
        """The wrong values of the first case that had any, which was judged thoroughly."""

    def run(self, shapes: Sequence[Shapes] | None, show: Callable[[str], None]) -> None:
        gross, spent, spent_on_wrong = 0, 0.0, list[int]()
        for case in self.inputs.cases(shapes, self._suits):
            show(f"{self.dtype}, case {len(self.outcomes)}")
            own = tuple(x.shape for x in case.operands)
            try:
                outcome = self._try(case, is_repeated=self.fitted[own] % _REPEATED == 0)
            except UnfitError as error:
                self.refusals.setdefault(own, error)
                continue
            self.fitted[own] += 1
            self.outcomes.append(outcome)
            if all(x.size for x in case.operands):
                self._answered |= {_sort_of(case, way) for way in outcome.answered}
            wrong = [each for each in outcome.faults if each.kind == "wrong" and each.name]
            self._sure = self._sure or [each for each in wrong if each.symptom == "value"]
            gross += any(each.severity >= _GROSS for each in wrong)
            work = sum(x.size for x in case.operands) * self.inputs.steps
            spent += work + _EFFORT / 24
            if wrong and self._sure:
                spent_on_wrong.append(work)
            if gross >= _ENOUGH and spent >= _EFFORT:
                return
            if len(spent_on_wrong) >= _ENOUGH and sum(spent_on_wrong) >= _EFFORT:
                return

    def _try(self, case: Case, is_repeated: bool) -> Outcome:
        want = self.judge.expect(case)
        if not self.fitted and want.is_fused:
            self.inputs.steps = want.steps
            every = range(len(case.operands))
            self.judge.logits = self.inputs.logits = [at for at in every if _takes_logits(want, at)]
        # Once one fault is sure, the others are confirmed only if they are reported.
        thorough = () if self._sure else ("wrong",)
        if self._needs_gradient(case, want):
            try:
                return self._judged(self._seeded(case, want), want, thorough, is_repeated)
            except UnfitError as error:
                self.no_gradient = error
        return self._judged(replace(case, seeds=()), want, thorough, is_repeated)

    def _judged(
        self, case: Case, want: Expectation, thorough: Collection[str], is_repeated: bool = False
    ) -> Outcome:
        # The layout of the first seed goes for them all, and a layout needs enough axes.
        named = (case.layouts.get(min(at, len(case.operands))) for at in range(len(case.arrays)))
        layouts = {
            at: name
            for at, (name, x) in enumerate(zip(named, case.arrays, strict=True))
            if name and x.size and x.ndim > (name == "transposed")
        }
        count = 2 if is_repeated or any(each.unstable for each in self.outcomes) else 1
        return self.judge(replace(case, layouts=layouts), want.seeded(case.seeds), thorough, count)

    def _needs_gradient(self, case: Case, want: Expectation) -> bool:
        kernel = self.judge.kernel
        if kernel.backward is None and getattr(want, "has_cumprod", False):
            is_flat = all(value is None for value in case.attrs.values()) and bool(case.op)
            length = max(x.size if is_flat else max(x.shape, default=1) for x in case.operands)
            if length > kernel.framework.longest_cumprod:
                return False
        has_floats = any(each.format.inexact for each in want.outputs) and case.op != "detach"
        return kernel.has_gradient and has_floats and bool(kernel.signature.varying(case))

    def _seeded(self, case: Case, want: Expectation) -> Case:
        """With a seed for each float output. Those that it has are kept, if they fit."""
        floats = [each for each in want.outputs if each.format.inexact]
        seeds = []
        for at, (format, shape) in enumerate(floats):
            if at < len(case.seeds):
                seed = np.resize(case.seeds[at], shape)
            else:
                seed = ordinary(self.inputs.rng, format.wide.name, shape)
            # A function's result may be wider than the kernel's, whose seeds must hold these too.
            own = self.inputs.format
            narrows = want.is_fused and is_narrower(own, format)
            seeds.append(seed.astype(own.numpy if narrows else format.numpy).astype(format.numpy))
        return replace(case, seeds=tuple(seeds))

    def _suits(self, case: Case) -> bool:
        """Whether the spec and the kernel agree on the shapes that go with these operands."""
        try:
            want = self.judge.expect(case)
            shapes = [each.shape for each in want.outputs]
            if self._needs_gradient(case, want):
                case = self._seeded(case, want)
                shapes += [
                    case.operands[at].shape for at in self.judge.kernel.signature.varying(case)
                ]
            found = self.judge.kernel.run(case)
        except (UnfitError, MisbehavedError):
            return False
        pairs = zip(found, shapes, strict=False)
        return all(x is None or x is UNCHECKED or x.shape == shape for x, shape in pairs)

    def faults(self) -> list[Fault]:
        """A kernel that raises for every case of one sort was not written for that sort."""
        return [
            replace(each, kind="unsupported")
            if each.symptom == "raised"
            and _sort_of(each.case, each.direction) not in self._answered
            else each
            for outcome in self.outcomes
            for each in outcome.faults
        ]

    def recheck(self, fault: Fault, thorough: Collection[str], case: Case) -> Fault | None:
        """The same fault, if this case has it too."""
        try:
            want = self.judge.expect(case)
            faults = self._judged(
                self._seeded(case, want) if case.seeds else case, want, thorough
            ).faults
        except UnfitError:
            return None
        # An exception of another class has another cause.
        cause = fault.detail.partition(":")[0] if fault.symptom == "raised" else ""
        return next((x for x in faults if x.key == fault.key and x.detail.startswith(cause)), None)

    def finding(self, faults: list[Fault], rank: int) -> Finding | None:
        """The finding for the worst of these faults, which share a key.

        It is None if a thorough judgement finds no fault after all.
        """
        fault, sure = faults[0], next((each for each in faults if each in self._sure), None)
        is_large = sum(x.size for x in fault.case.operands) >= LARGE
        if self._sure and not sure and is_large and _needs_confirming(fault):
            return None  # That would take seconds, and another finding has decided the verdict.
        if fault.kind != "unsupported":
            is_slow = self.inputs.is_sparing or self.inputs.is_costly
            tries = (100, 30, 30)[rank] if rank < SHOWN_WITH_CODE else 0
            tries //= (1 + 2 * is_slow) * (1 if fault.kind == "wrong" else 4)
            recheck = partial(self.recheck, fault, ())
            most = math.inf if self.inputs.op else self.judge.kernel.framework.shrunk_shapes
            shrinker = Shrinker(fault, recheck, self.inputs.operands, tries)
            fault = shrinker.shrunk(self._shrunk_shapes, most)
        if _needs_confirming(fault):
            cases = dict.fromkeys([fault.case, *(each.case for each in faults[:2])])
            confirmed = (self.recheck(fault, KINDS, each) for each in cases)
            if not (found := next(filter(None, confirmed), sure)):
                return None
            fault = found
        case, names = fault.case, self.judge.kernel.signature.array_names(fault.case)
        layouts = ", ".join(
            f"{names[at]} {name}" for at, name in case.layouts.items() if at < len(names)
        )
        return Finding(
            fault.kind,
            fault.detail + f" ({layouts})" * bool(layouts),
            self.dtype,
            case.operands,
            case.attrs,
            case.seeds if len(case.seeds) > 1 else case.grad_out,
            fault.got,
            fault.expected,
            partial(snippet, case, self.judge.kernel),
        )


def summarize(searches: list[Search], shapes: Sequence[Shapes] | None, report: Report) -> None:
    """Fill in the report. Raises if the reference took no case, or none of a shape asked for."""
    fitted = {each for search in searches for each in search.fitted}
    refusals = {key: error for search in searches[::-1] for key, error in search.refusals.items()}
    for each in map(tuple, shapes or ()):
        if each not in fitted and each in refusals:
            raise refusals[each]
    if not fitted:
        reason = next(iter(refusals.values()), "the kernel takes none of the spec's cases")
        raise InvalidArgumentError(f"{reason}; give inputs, dtypes, attrs or shapes that fit")
    outcomes = [each for search in searches for each in search.outcomes]
    tried = {way for each in outcomes for way in each.tried}
    for search in searches:
        if search.no_gradient and "backward" not in tried:
            raise InvalidArgumentError(
                f"{search.no_gradient}; to check no gradient, pass backward=False"
            )
        for outcome in search.outcomes:
            for way, error in outcome.worst.items():
                errors = report.worst.setdefault(search.dtype, {})
                errors[way] = max(errors.get(way, 0), error)
    kernel = searches[0].judge.kernel
    if kernel.has_gradient and kernel.signature.frozen and "backward" not in tried:
        report.notes.append("No input needs a gradient, so none was checked.")
    report.cases = sum(len(each.tried) for each in outcomes)
    report.nondeterministic = sorted({way for x in outcomes for way in x.unstable}, reverse=True)
    if any(all(map(math.prod, each)) for each in fitted):
        answered = {sort[0] for search in searches for sort in search._answered}
        report.unchecked = sorted(tried - answered, reverse=True)
    _add_findings(searches, report)


def _add_findings(searches: list[Search], report: Report) -> None:
    """One for each cause and dtype, the worst first."""
    groups = []
    for search in sorted(searches, key=lambda search: (search.dtype != "float32", search.dtype)):
        causes: dict[tuple[str, ...], list[Fault]] = {}
        for fault in sorted(search.faults(), key=_plainness):
            causes.setdefault(fault.key, []).append(fault)
        groups += [(search, faults) for faults in causes.values()]
    groups.sort(key=lambda group: (KINDS.index(group[1][0].kind), *_rank(group[1][0])))
    # Other dtypes repeat what the first shows, so each cause comes once before any comes twice.
    seen = Counter[tuple[str, ...]]()
    turns = []
    for _, faults in groups:
        turns.append((KINDS.index(faults[0].kind), seen[faults[0].key]))
        seen[faults[0].key] += 1
    wrong = set()
    for (_, turn), (search, faults) in sorted(zip(turns, groups, strict=True), key=lambda x: x[0]):
        kind, direction, _, name = faults[0].key
        # Where a result is wrong, its excused misses most likely have that cause.
        if kind not in ("wrong", "unsupported") and (turn or (direction, name) in wrong):
            continue
        if finding := search.finding(faults, len(report.findings)):
            report.findings.append(finding)
            wrong |= {(direction, name)} if kind == "wrong" else set()


def _needs_confirming(fault: Fault) -> bool:
    """All but the first fault had only a quick look. That will do for a gross one."""
    is_gross = fault.kind == "wrong" and fault.severity >= _GROSS / 2
    return fault.symptom in ("value", "absent") and not is_gross


def _rank(fault: Fault) -> tuple[float, bool]:
    """Gross faults come first, and of those the forward ones."""
    return -min(fault.severity, _GROSS), fault.direction != "forward"


def _plainness(fault: Fault) -> tuple[float, bool, bool, int]:
    """A key that puts first the fault to start shrinking from."""
    operands = fault.case.operands
    is_odd = not all(x.size and x.ndim for x in operands)
    return _rank(fault)[0], is_odd, bool(fault.case.layouts), sum(x.size for x in operands)


def _sort_of(case: Case, direction: str) -> tuple[Any, ...]:
    """The traits for which a kernel may refuse a case. They leave out lengths and values."""
    attrs = [x if isinstance(x, str | bool) else type(x) for x in case.attrs.values()]
    ranks = tuple(x.ndim for x in case.operands)
    return direction, ranks, len({x.shape for x in case.operands}), *attrs


def _takes_logits(want: Expectation, at: int) -> bool:
    """Whether -inf in this operand is a mask, as it is for a softmax along the last axis.

    Adding a number to a row of logits changes nothing, or else shifts a log-sum-exp by as much.
    """
    operands, x = want.case.operands, widened(want.case.operands[at])
    if x.dtype.kind != "f" or x.shape[-1:] < (2,) or not x.size:
        return False

    def results(value: Array) -> Array:
        found = want.at([*operands[:at], value, *operands[at + 1 :]])
        return np.concat([each.ravel() * 1.0 for each in found])

    shift = np.linspace(1, 2, x.size // x.shape[-1]).reshape(*x.shape[:-1], 1)
    try:
        down, level, up = (results(x + sign * shift) for sign in (-1, 0, 1))
        masked = results(np.where(np.arange(x.shape[-1]) == x.shape[-1] - 1, -np.inf, x))
        is_number = np.isfinite(level)
        close = partial(np.allclose, rtol=1e-5, atol=1e-5)
        if close(up[is_number], level[is_number]):
            # One row may have had no other element to see, which is no reason to give up.
            return bool(np.isnan(masked[is_number]).mean() < 1 / 2)
        is_affine = close((up + down)[is_number] / 2, level[is_number])
        return is_affine and bool(np.isfinite(masked[is_number]).all())
    except (UnfitError, ValueError):
        return False
