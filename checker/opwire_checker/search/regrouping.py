"""The rounding of terms that a fused kernel has, and its reference has not.

A chunked scan subtracts running totals where a loop adds two numbers, so it leaves a residue where
the loop is exact. Noise in the reference can't show that. Each rule here excuses one kind of such
error, and each is relative to the case's own values.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import Array, format_of, widened
from opwire_checker.patterns import is_moderate
from opwire_checker.search.comparison import Comparison
from opwire_checker.search.expectation import Expectation, Noise, UnfitError, finite, jittered
from opwire_checker.search.kernel import Kernel, MisbehavedError

# docs/testing.md states these bounds. Each `_EPS` counts the eps of the sums that a kernel carries.
_FEW, _FEW_EPS = 1 / 4, 16
"""Up to this share of an array's elements may each have so much more of the carried rounding."""
_OTHER_OPERANDS_EPS = 8
"""A gradient may be off by this much of the largest term of the other operands' gradients."""
_SMALL_EPS = 256
"""An error within this much of the array's largest element may be rounding, and is tried again."""
_SCORE_EPS = 128
"""Two computations of a score may differ by this much of the largest product that it may hold."""
_SAMPLES_BEFORE_RERUN = 3
"""While a result has larger errors too, so many samples may explain them before it is run again."""
_NEARBY = 1 / 64
"""The share of itself by which an operand moves for that run."""
_VANISHED = 1 / 64
"""An error has not recurred if at most this share of it is left, in its old direction."""


class Regrouping:
    def __init__(self, kernel: Kernel, case: Case, want: Expectation) -> None:
        self._kernel, self._case, self._want = kernel, case, want
        self._carried = want.precision.working.ulp(1)
        """The eps of the sums that a kernel carries."""
        self._scales: dict[int, float] = {}

    def forgive(self, results: list[Comparison], count: int) -> None:
        """One round, after `count` samples of the plain error. It may run the kernel once more."""
        small = {}
        for each in results:
            if not each.format.inexact or not each.missed.size:
                continue
            self._forgive_chaos(each)
            # A few elements may have more of the carried rounding than their own terms explain.
            if each.missed.size <= each.size.size * _FEW:
                limit = each.allowed(each.missed) * (1 + _FEW_EPS * self._carried / self._want.eps)
                each.forgive(each.error[each.missed] <= limit)
            # A gradient may be a difference of terms as large as those of the other operands.
            others = self._scale_of_others(each.index) if each.is_gradient else 0
            each.forgive(each.error[each.missed] <= _OTHER_OPERANDS_EPS * self._carried * others)
            recomputed = self._recomputed if each.is_gradient else 0
            share = max(_SMALL_EPS * self._carried, 2 * self._want.eps, recomputed)
            limit = share * max(each.size.max(), others)
            if (is_small := each.error[each.missed] <= limit).any():
                small[each] = is_small
        if small and (count > _SAMPLES_BEFORE_RERUN or all(each.all() for each in small.values())):
            self._forgive_noise(small, Noise(count))

    def _forgive_chaos(self, each: Comparison) -> None:
        """If rounding alone ruins a third of an array, allow every element the worst such error."""
        worst = each.plain.max(where=np.isfinite(each.value), initial=0)
        is_ruined = each.plain > each.size / 2
        rivals_the_largest = worst >= each.size.max() * 3 / 4
        if rivals_the_largest and is_ruined.mean() > 1 / 3:
            each.take(worst)

    @cached_property
    def _recomputed(self) -> float:
        """The relative error of `exp(score - saved)`, where a score is a product of two matrices.

        A backward pass computes it again, and may round otherwise than its forward pass did.
        """
        floats = [x for x in self._case.operands if format_of(x).inexact]
        if len(floats) == 1 and floats[0].ndim > 2:  # It may hold both, as a packed qkv does.
            floats *= 2
        sizes = [np.abs(widened(x[is_moderate(x)])).max(initial=0) for x in floats if x.ndim > 1]
        product = np.prod(sorted([0, 0, *sizes])[-2:])
        return float(np.expm1(_SCORE_EPS * self._carried * product))

    def _scale_of_others(self, index: int) -> float:
        """The largest product of an operand's element and its gradient, over the other operands."""
        if not self._scales:
            first, values = len(self._want.outputs), self._want.values
            for i, at in enumerate(self._kernel.signature.varying(self._case), first):
                product = np.abs(widened(self._case.operands[at]) * values[i])
                self._scales[i] = finite(product).max(initial=0)
        return max((scale for i, scale in self._scales.items() if i != index), default=0)

    def _forgive_noise(self, small: dict[Comparison, Array], noise: Noise) -> None:
        """Run the kernel on nearby operands, and forgive the small errors that don't recur.

        A rounding error changes with the operands, but a mistake keeps its direction.
        """
        operands = jittered(self._case.operands, noise, _NEARBY)
        try:
            runs = self._kernel.run(replace(self._case, operands=operands)), self._want.at(operands)
        except (MisbehavedError, UnfitError):
            return
        for each, is_small in small.items():
            at, (got, value) = each.missed, (run[each.index] for run in runs)
            if got is not None and got.shape == value.shape == each.shape:
                direction = (widened(each.got[at]) - each.value[at]) / each.error[at]
                along = ((widened(got.ravel()[at]) - value.ravel()[at]) * direction.conj()).real
                has_vanished = along <= np.fmin(each.allowed(at), each.error[at] * _VANISHED)
                each.forgive(is_small & has_vanished)
