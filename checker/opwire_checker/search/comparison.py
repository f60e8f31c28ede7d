"""One output or gradient of a kernel beside the right one, element by element."""

from typing import Any

import numpy as np

from opwire_checker.formats import COMPLEX, Array, Format, format_of, widened
from opwire_checker.search.expectation import MARGIN, Expectation, finite
from opwire_checker.search.kernel import same


class Comparison:
    """The errors of one result, in flat arrays.

    `missed` indexes the elements that are still past their allowance.
    """

    def __init__(
        self, want: Expectation, index: int, runs: list[Array], format: Format, ulp: float | None
    ) -> None:
        self._want, self.index, self.format, self.ulp = want, index, format, ulp
        self.is_gradient = index >= len(want.outputs)
        self.shape, self.value = want.values[index].shape, want.values[index].ravel()
        self._terms, rest = map(np.ravel, want.terms(index))
        self.got = runs[0].ravel()
        self.error = _errors(self.got, self.value, rest, format)
        for other in map(np.ravel, runs[1:]):  # Each element is judged by its worst run.
            if not same(other, self.got):
                error = _errors(other, self.value, rest, format)
                self.got = np.where(error > self.error, other, self.got)
                self.error = np.fmax(error, self.error)
        self.size = finite(np.abs(self.value * 1.0))
        self.plain = self.size * (want.eps / 2 * want.is_fused * format.inexact)
        """The error of a plain implementation, as far as samples have shown it."""
        self.missed = np.flatnonzero(self.error)
        self.take(0.0)

    def take(self, sample: Any) -> None:
        """Note another sample of a plain implementation's error."""
        self.plain = np.fmax(self.plain, np.ravel(finite(sample)))
        at = self.missed
        if self.ulp is None:  # Most elements pass this bound, which is cheaper than the whole one.
            at = at[self.error[at] > MARGIN * self.plain[at]]
        self.missed = at[self.error[at] > self.allowed(at)]

    def forgive(self, where: Array) -> None:
        """Accept some missed elements, as if a plain implementation had made their errors."""
        at = self.missed[where]
        self.plain[at], self.missed = self.error[at] / 2, self.missed[~where]

    def miss_repeats(self) -> None:
        """A sort or a top-k may give ties in any order, but may not give one index twice.

        A result is taken for such indices if its rows have no repeats even for equal operands.
        """
        if self.format.inexact or not self.shape or not self.error.any():
            return
        rows, want = _has_repeats(self.got.reshape(self.shape)), self._want.seeded(())
        if rows.any() and not _has_repeats(self.value.reshape(self.shape)).any():
            level = [np.ones_like(x) if format_of(x).inexact else x for x in want.case.operands]
            if not _has_repeats(want.at(level)[self.index]).any():
                at = np.flatnonzero(rows[..., None] & (self.error > 0).reshape(self.shape))
                self.plain[at], self.missed = 0, np.union1d(self.missed, at)

    def allowed(self, at: Any) -> Any:
        plain = self.plain[at]
        if not self.format.inexact:
            return MARGIN * plain
        if self.ulp is not None:
            return self.ulp * self.units(at)
        plain = np.fmax(plain, (plain > 0) * self._want.precision.ulp(0))
        return np.fmax(MARGIN * plain, self.format.ulp(self.size[at]) / 2)

    def units(self, at: Any) -> Any:
        """An ulp of each of these elements or, where terms cancel, of the terms."""
        want, format = self._want, self.format
        terms = np.broadcast_to(self._terms, self.size.shape)[at]
        if want.is_fused and format.inexact:  # A large error shows that terms have cancelled.
            terms = self.plain[at] / (4 * want.eps)
            format = min(format, want.precision, key=lambda each: each.digits)
        return format.ulp(np.fmax(self.size[at], terms)) * np.ones(np.shape(terms))


def _has_repeats(x: Array) -> Array:
    return np.asarray((np.diff(np.sort(x)) == 0).any(-1))


def _errors(got: Array, value: Array, rest: Array, format: Format) -> Array:
    """Absolute errors. An infinity is right for a value that rounds to it."""
    wide = widened(got)
    if not format.inexact:
        distance = np.nan_to_num(np.abs(wide * 1.0 - value), nan=np.inf)
        return np.where(wide == value, 0, np.fmax(distance, 1))
    errors: Array = np.abs((wide - value) - rest)
    at = np.flatnonzero(~np.isfinite(errors))
    wide, value = wide[at], value[at]
    agrees = (np.isnan(wide) & np.isnan(value)) | (wide == widened(value.astype(format.numpy)))
    if format.kind == COMPLEX:  # Complex arithmetic has no rules for parts that are not finite.
        agrees |= np.isnan(value) | (~np.isfinite(wide) & ~(np.abs(value) <= format.largest))
    errors[at] = np.where(agrees, 0, np.inf)
    return errors
