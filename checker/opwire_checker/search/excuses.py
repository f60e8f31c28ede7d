"""Classifying a miss, which is an element whose error is past its allowance.

On inputs of moderate size, it is a `convention` where frameworks disagree, an `edge` where a value
on the way leaves the dtype's range, a `cancellation` where a usual formula for a function's tail
loses as much, and otherwise `wrong`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from opwire_checker.formats import Array, format_of, widened
from opwire_checker.search.comparison import Comparison
from opwire_checker.search.expectation import MARGIN, Expectation, Noise, confine, distances, finite
from opwire_checker.search.reflection import Reflections

_NUDGE = 2.0**-40
"""The share of itself by which an operand is moved to find jumps. float64 still resolves that."""
_LEAST_JUMP = _NUDGE**0.5
"""A smooth result moves by about `_NUDGE` of itself. One that moves by this much has jumped."""


class Excuses:
    """An excuse says how far it would move an element, and covers only an error of that size."""

    def __init__(self, want: Expectation, results: list[Comparison]) -> None:
        self._want, self._gradients = want, [each for each in results if each.is_gradient]
        self._reflections = Reflections(want)

    def sort(self, each: Comparison) -> Iterator[tuple[str, Array]]:
        """The missed elements of each kind."""
        at = each.missed
        for kind, moves in (
            ("convention", self._by_convention),
            ("edge", self._by_range),
            ("cancellation", self._reflections.moves),
        ):
            if at.size:
                # A move of NaN covers any error.
                is_left = each.error[at] > each.allowed(at) + MARGIN * moves(each, at)
                if not is_left.all():
                    yield kind, at[~is_left]
                at = at[is_left]
        if at.size:
            yield "wrong", at

    def _by_convention(self, each: Comparison, at: Array) -> Array:
        want, moves = self._want, self._singular[each.index].ravel()[at]
        if any((x == 0).any() for x in want.case.operands):  # Then an infinity may be a pole.
            moves = np.where(np.isinf(each.value[at]), np.nan, moves)
        if not each.is_gradient:
            return moves
        # A function has no gradient where it has no value, as the maximum of a masked row has none.
        is_masked = any(x.ndim and (x == -np.inf).all(-1).any() for x in want.case.operands)
        outputs = want.values[: len(want.outputs)]
        if want.is_fused and any((np.isnan(x) | (is_masked & np.isinf(x))).any() for x in outputs):
            return moves + np.nan
        jumps = self._jumps[each.index].ravel()
        is_kink = (jumps[at] > each.allowed(at) / 2) & (jumps[at] > each.size[at] * _LEAST_JUMP)
        # A framework may give either side's slope there. With the margin, that is two whole jumps.
        return np.asarray(moves + is_kink * jumps.max() / 2)

    @cached_property
    def _singular(self) -> list[Array]:
        return self._want.moves(self._want.singular())

    @cached_property
    def _jumps(self) -> list[Array]:
        """How far the results move for the least change of the operands, as at kinks and ties."""
        want, runs = self._want, []
        for seed, sign in (0, 1), (0, -1), (1, 1), (1, -1):
            noise, nudged = Noise(seed, sign * _NUDGE), list(map(widened, want.case.operands))
            for at, x in enumerate(nudged):
                if x.dtype.kind == "f":
                    nudged[at] = np.asarray(x + noise(x.shape, np.where(x, finite(x), _NUDGE)))
            runs.append(want.at(nudged))
        jumps = [finite(np.fmax.reduce(x)) for x in zip(*map(want.moves, runs), strict=True)]
        return list(map(np.zeros_like, jumps)) if self._miscounts_ties(runs) else jumps

    def _miscounts_ties(self, nudged_runs: list[list[Array]]) -> bool:
        """Whether the gradients' total is wrong, though no way of breaking the ties changes it.

        Elements that tie for a maximum may share its gradient in any way, but not multiply it.
        """

        def total(run: list[Array]) -> Any:
            return sum(run[x.index].sum() for x in self._gradients)

        right, got = total(self._want.values), sum(widened(x.got).sum() for x in self._gradients)
        slack = sum(x.allowed(...).sum() for x in self._gradients)
        # Both bounds keep well clear of `slack`, so that rounding decides neither.
        is_steady = all(abs(total(run) - right) <= slack / 16 for run in nudged_runs)
        return is_steady and not abs(got - right) <= 2 * slack

    def _by_range(self, each: Comparison, at: Array) -> Array:
        value, own = each.value[at], format_of(each.got)
        moves = self._confined[each.index].ravel()[at]
        if each.format.inexact:
            # A function may give an infinity on purpose, as a mask does. From a single op, it is an
            # overflow.
            infinite = 0 if self._want.is_fused else np.nan
            (own_moves,) = distances([confine(value, each.format)], [value])
            return np.asarray(moves + np.where(np.isinf(value), infinite, own_moves))
        # A kernel may keep its operands' integer dtype where opwire widens it.
        held = (each.format if own.inexact or own.digits == 1 else own).integers
        return np.where((value < held[0]) | (value > held[-1]), np.nan, moves)

    @cached_property
    def _confined(self) -> list[Array]:
        return self._want.moves(self._want.confined())
