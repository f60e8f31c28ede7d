"""What `reference=` expects: the author's own function, run in float64."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import BY_NUMPY, Array, Format, format_of, widened
from opwire_checker.search.attributes import named_by
from opwire_checker.search.expectation import (
    NOISY_RUNS,
    UNBOUNDED,
    Expectation,
    Noise,
    Output,
    UnfitError,
    distances,
    finite,
    jittered,
)
from opwire_checker.search.frameworks import dtype_name
from opwire_checker.search.kernel import Kernel, MisbehavedError
from opwire_core.errors import InvalidArgumentError

MOST_DIFFERENCED = 4096
"""Elements in all the operands of a NumPy reference, whose gradient takes two calls for each."""
_LEAST_STEP = 2.0**-20
"""The share of itself by which an element moves for a difference, if the function keeps doubles."""


class Reference:
    """Gives the expectation of each case, and remembers what it has learnt of the function."""

    def __init__(self, function: Kernel) -> None:
        self.function = function
        self.rounds = False
        """Whether it has yet had a rounding error. A function that only moves data has none."""
        self.casts: list[Format] = []
        self.steps = 1
        self.grain: float | None = None
        """The eps that a NumPy function computes with on doubles. It is wider if it casts them."""
        self._repeats_left = 4
        """The first few cases are run twice, to notice a function that draws random numbers."""
        self._kind: type[_Whole] | None = None

    def __call__(self, case: Case) -> Expectation:
        attrs = named_by(self.function.forward, case.attrs)
        case = replace(case, attrs=attrs, seeds=(), layouts={})
        results = self.run(case)
        if self._repeats_left:
            self._repeats_left -= 1
            _refuse_if_random(results, self.run(case))
        outputs = [Output(format_of(x), x.shape) for x in results]
        self._kind = self._kind or self._find_kind(case, outputs)
        return self._kind(self, case, outputs)

    def _find_kind(self, case: Case, outputs: list[Output]) -> "type[_Whole]":
        if self.function.framework.module != "torch":
            return _Whole if self.function.framework.has_autodiff else _Differenced
        try:
            found = self.run(
                case.holding(map(widened, case.operands)), mode := _modes().InDoubles()
            )
        except UnfitError:  # It has an op that takes no doubles.
            return _Whole
        if [x.shape for x in found] != [each.shape for each in outputs]:  # It reinterprets bits.
            return _Whole
        self.steps = mode.steps
        self.casts = [BY_NUMPY[np.dtype(dtype_name(each))] for each in mode.casts]
        return _OpByOp

    def run(self, case: Case, context: Any = None) -> list[Array]:
        try:
            results = self.function.run(case, context)
        except MisbehavedError as error:
            raise UnfitError.of("reference", case, f"it {error.detail}") from None
        varying = self.function.signature.varying(case) if case.seeds else []
        for index, at in enumerate(varying, -len(varying)):
            if results[index] is None:
                results[index] = np.zeros_like(case.operands[at])
        return results


def _refuse_if_random(first: list[Array], second: list[Array]) -> None:
    """Such a function's own error would excuse any kernel. Sums with atomics differ far less."""
    values = list(map(widened, first))
    for x, moves in zip(values, distances(list(map(widened, second)), values), strict=True):
        if (moves > np.abs(finite(x)).max(initial=0) / 8).any():
            raise InvalidArgumentError(
                "reference: two runs on the same input differ widely; "
                "turn dropout off, or pass its mask as an input"
            )


def _modes() -> Any:
    return importlib.import_module("opwire_checker.search.torch_ops")  # which imports PyTorch


class _Whole(Expectation):
    """The function is taken as one op, which is nearly right for nearly the same operands."""

    nearby_samples = range(NOISY_RUNS)

    def __init__(self, reference: Reference, case: Case, outputs: list[Output]) -> None:
        super().__init__(case, outputs, reference.casts)
        self._reference, self.steps = reference, reference.steps

    def _run(self, operands: Iterable[Array], context: Any = None) -> list[Array]:
        """In the dtypes of `operands`, which are all widened or else are all the case's own."""
        case = replace(self.case, operands=tuple(operands))
        if all(x.dtype == format_of(x).wide.numpy for x in case.operands):
            case = replace(case, seeds=tuple(map(widened, case.seeds)))
        return list(map(widened, self._reference.run(case, context)))

    def at(self, operands: Sequence[Array]) -> list[Array]:
        try:
            return self._run(map(widened, operands))
        except UnfitError:  # A function that mixes in float32 arrays may refuse doubles.
            self._reference.rounds = True
            pairs = zip(operands, self.case.operands, strict=True)
            return self._run(x.astype(own.dtype) for x, own in pairs)

    def noisy(self, noise: Noise) -> list[Array]:
        eps, count = self.eps * self._reference.rounds, len(self.case.operands)
        arrays = jittered([widened(x) for x in self.case.arrays], noise, eps)
        moved, operands = self.seeded(arrays[count:]), arrays[:count]
        try:
            with self._reference.function.framework.loosely(noise, eps / 2):
                results = moved._run(operands)
        except UnfitError:  # It takes no doubles, or only plain arrays.
            results = moved.at(operands)
        return list(jittered(results, noise, eps))

    @cached_property
    def _own(self) -> list[Array]:
        return self._run(self.case.operands)

    def confined(self) -> list[Array]:
        pairs = zip(self._own, self.values, strict=True)
        return [
            np.where(np.isfinite(own), value, np.where(own == value, own, np.nan))
            for own, value in pairs
        ]

    def errors(self) -> Iterator[list[Array]]:
        # First comes the function's own error, so a kernel that is as accurate always passes.
        own = self.moves(self._own)
        self._reference.rounds |= self.precision.digits == 53 or any(finite(x).any() for x in own)
        yield own
        for count, moves in enumerate(super().errors()):
            yield moves
            if count in self.nearby_samples:  # Operands nearby give other samples of that error.
                operands = jittered(self.case.operands, Noise(~count), min(self.eps**0.5, 1 / 64))
                other = self.with_other_signs(Noise(count))
                if _shapes(exact := other.at(operands)) == _shapes(self.values):
                    yield distances(other._run(operands), exact)


def _shapes(arrays: list[Array]) -> list[tuple[int, ...]]:
    return [x.shape for x in arrays]


class _OpByOp(_Whole):
    """PyTorch shows each op as it runs, forward and backward, so each can be disturbed."""

    nearby_samples = range(NOISY_RUNS // 2, NOISY_RUNS)

    def at(self, operands: Sequence[Array]) -> list[Array]:
        mode = _modes().InDoubles() if self._reference.casts else None
        return self._run(map(widened, operands), mode)

    def noisy(self, noise: Noise) -> list[Array]:
        try:
            return self._run(
                map(widened, self.case.operands), _modes().Noisy(self.precision, noise)
            )
        except UnfitError:  # The noise has pushed an index out of range, or failed an assertion.
            return self.values

    def confined(self) -> list[Array]:
        found = self._run(map(widened, self.case.operands), _modes().Confined(self.precision))
        pairs = zip(super().confined(), found, strict=True)
        return [
            np.where(np.isnan(own), own, x) if x.shape == own.shape else own for own, x in pairs
        ]


class _Differenced(_Whole):
    """NumPy has no autodiff, so gradients are central differences."""

    def at(self, operands: Sequence[Array]) -> list[Array]:
        if not self.case.seeds:
            return super().at(operands)
        return self.seeded(()).at(operands) + self._differences(operands)[0]

    @cached_property
    def values(self) -> list[Array]:
        return (
            self.seeded(()).values + self._gradients[0]
            if self.case.seeds
            else super().at(self.case.operands)
        )

    @cached_property
    def _gradients(self) -> tuple[list[Array], list[Array]]:
        return self._differences(self.case.operands)

    def confined(self) -> list[Array]:
        return (
            self.seeded(()).confined() + self._gradients[0]
            if self.case.seeds
            else super().confined()
        )

    def errors(self) -> Iterator[list[Array]]:
        if not self.case.seeds:
            return super().errors()
        return (each + self._gradients[1] for each in self.seeded(()).errors())

    def _differences(self, operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The gradients, and their errors. Those are wide where the slope bends or has a kink."""
        function, xs = self._reference.function, [widened(x).copy() for x in operands]
        varying = [xs[at] for at in function.signature.varying(self.case)]
        if sum(x.size for x in varying) > MOST_DIFFERENCED or any(map(np.iscomplexobj, varying)):
            limit = f"real operands of at most {MOST_DIFFERENCED} elements in all"
            raise UnfitError.of("reference", self.case, f"in NumPy, its gradient needs {limit}")

        seed = np.concat([widened(g).ravel() for g in self.case.seeds])
        middle, grain = self._flat(xs), self._grain(xs)
        # A short step gives the slope. A long one shows how far it can be trusted, and the kinks
        # that the kernel's own rounding may cross.
        short = max(grain**0.5, _LEAST_STEP)
        long = max(self.eps, short * (8 if short > _LEAST_STEP else 1))

        def slopes(x: Array, at: tuple[int, ...], step: float) -> Array:
            """Of each output's term, upward and downward."""
            old, found = x[at], []
            for signed in (step, -step):
                x[at] = old + signed
                found.append(np.where((y := self._flat(xs)) == middle, 0, y - middle) / signed)
            x[at] = old
            return np.asarray(seed * found)

        gradients, errors = ([np.zeros(x.shape) for x in varying] for _ in range(2))
        rounding = grain * np.abs(seed * finite(middle)).max(initial=0) / short
        for x, gradient, error in zip(varying, gradients, errors, strict=True):
            typical = np.median(np.abs(finite(x))) if x.size else 0
            for at in np.ndindex(x.shape):
                size = abs(finite(x[at])) or typical or _LEAST_STEP
                near = slopes(x, at, short * size)
                far = slopes(x, at, long * size) if long > short else near
                gradient[at] = near.sum() / 2
                terms = np.abs(near[0]) + np.abs(seed) * (near[0] != 0)
                bend = np.abs(near - far[::-1]).sum(1).max() / 2
                error[at] = bend + self.eps * terms.sum() + rounding / size
                if short > _LEAST_STEP and np.abs(near).sum() > 2 * np.abs(far).sum():
                    error[at] = UNBOUNDED  # A shorter step still might find any steeper slope.
        return gradients, errors

    def _floats(self, operands: Sequence[Array]) -> list[Array]:
        outputs = self._reference.function.outputs(self.case.attrs, *(x.copy() for x in operands))
        return [x for x in map(np.asarray, outputs) if format_of(x).inexact]

    def _flat(self, operands: Sequence[Array]) -> Array:
        return np.concat([widened(x).ravel() for x in self._floats(operands)])

    def _grain(self, operands: Sequence[Array]) -> float:
        """Learnt from the first case. Over a tiny step, only float32's rounding bends a result."""
        if not self._reference.grain:
            down, level, up = (
                finite(self._flat(jittered(operands, Noise(0, sign), 2.0**-22)))
                for sign in (-1, 0, 1)
            )
            is_cast = np.abs(up - 2 * level + down).sum() > 2.0**-32 * np.abs(level).sum()
            returned = (format_of(x).ulp(1) for x in self._floats(operands))
            self._reference.grain = max(2.0**-23 * is_cast, *returned)
        return self._reference.grain
