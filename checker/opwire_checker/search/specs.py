"""What `spec=` expects: an op, or a function of opwire tensors, run step by step in float64."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opwire._graph.composites import primitive
from opwire._tensor import dispatch
from opwire_checker.case import Case
from opwire_checker.formats import FORMATS, Array, widened
from opwire_checker.search.attributes import canonical, named_by
from opwire_checker.search.estimates import Estimate, Estimator, Use, sum_to
from opwire_checker.search.expectation import (
    Expectation,
    Noise,
    UnfitError,
    confine,
    finite,
    is_countable,
)
from opwire_checker.search.frameworks import Function
from opwire_checker.search.kernel import Signature
from opwire_checker.search.steps import Answer, Engine, ExactEngine, Program, trace
from opwire_core.errors import DivisionByZeroError, OpwireError

LARGEST_EXACT = 350
"""Elements of an op's operand, past which the engine is the reference."""
_GROWING = {"add", "subtract", "multiply", "multiply_add", "pow", "abs", "matmul", "scatter_add"}
_GROWING |= {"sum", "cumsum", "prod", "cumprod", "cast"}
"""The ops whose integer results may not fit."""

Visit = Callable[[Use, Answer], Array]
"""Sees each array that a program works out, and gives the one to go on with."""


@dataclass(frozen=True)
class Spec:
    """Gives the expectation of each case."""

    function: Function | None
    """None if the cases name an op."""
    signature: Signature
    conjugates_gradients: bool

    def __call__(self, case: Case) -> Expectation:
        try:
            program = trace(partial(self._call, case), case.operands, self.signature.varying(case))
        except Exception as error:
            is_refusal = isinstance(error, ValueError | TypeError | IndexError | ArithmeticError)
            if isinstance(error, OpwireError) and not is_refusal:
                raise  # This is the connection's error, and not the spec's.
            hint = "" if case.op else ". A function in the kernel's framework goes in reference="
            raise UnfitError.of("spec", case, f"{type(error).__name__}: {error}{hint}") from None
        return (_OneOp if case.op else _Stepwise)(self, replace(case, seeds=()), program)

    def _call(self, case: Case, *tensors: Any) -> Any:
        arguments = self.signature.arguments(tensors)
        if self.function:
            return self.function(*arguments, **named_by(self.function, case.attrs))
        attrs = {name: x for name, x in canonical(case.op, case.attrs).items() if x is not None}
        return dispatch.call(primitive(case.op, **attrs), *arguments)


class _Stepwise(Expectation):
    def __init__(self, spec: Spec, case: Case, program: Program) -> None:
        casts = (FORMATS[name] for step in program.steps if (name := step.attrs.get("dtype")))
        super().__init__(case, program.outputs, casts)
        self._spec, self._program, self.steps = spec, program, len(program.steps)
        self._estimator = Estimator(self._engine(), self.precision, self.is_fused)
        self.has_cumprod = any(step.op == "cumprod" for step in program.steps)

    def _engine(self) -> Engine:
        return Engine()

    def _run(self, visit: Visit, operands: Sequence[Array] = ()) -> list[Array]:
        program, engine = self._program, self._estimator.engine
        values, uses = program.given | dict(enumerate(map(widened, operands))), {}
        for op, args, attrs, slot in program.steps:
            xs = [values[each] for each in args]
            if op == "detach":
                values[slot] = xs[0]
                continue
            wide = {"dtype": FORMATS[attrs["dtype"]].wide.name} if attrs.get("dtype") else {}
            uses[slot] = use = Use(op, xs, {**attrs, **wide})
            try:
                answer = engine.forward(op, xs, use.attrs)
            except (DivisionByZeroError, IndexError) as error:  # which leave no right answer
                raise UnfitError.of("spec", self.case, str(error)) from None
            if answer.value.dtype == np.float32:  # as a function of integers gives
                answer = engine.forward(op, [np.asarray(x, np.float64) for x in xs], use.attrs)
            values[slot] = np.asarray(visit(use, answer))
        outputs = [values[slot] for slot in program.results]
        return outputs + (self._backward(visit, values, uses) if self.case.seeds else [])

    def _backward(self, visit: Visit, values: dict[int, Any], uses: dict[int, Use]) -> list[Array]:
        program, found = self._program, dict[int, Array]()

        def add(slot: int, share: Array) -> None:
            found[slot] = np.asarray(found[slot] + share if slot in found else share)

        floats = [slot for slot in program.results if values[slot].dtype.kind in "fc"]
        for slot, seed in zip(floats, self.case.seeds, strict=True):
            add(slot, self._conjugated(seed.astype(values[slot].dtype)))
        for _, args, _, slot in reversed(program.steps):
            is_float = (np.asarray(values[each]).dtype.kind in "fc" for each in args)
            wrt = [i for i, each in enumerate(is_float) if each and args[i] in program.varying]
            if slot in found and slot in program.varying and wrt:
                op, xs, attrs = uses[slot][:3]
                answers = self._estimator.engine.gradients(op, xs, attrs, found[slot], wrt)
                for index, answer in zip(wrt, answers, strict=True):
                    add(args[index], visit(Use(op, xs, attrs, found[slot], index), answer))
        varying = self._spec.signature.varying(self.case)
        return [self._conjugated(found.get(at, np.zeros_like(values[at]))) for at in varying]

    def _conjugated(self, x: Any) -> Array:
        """JAX's gradients are the conjugates of opwire's, for conjugate seeds."""
        return np.asarray(x if self._spec.conjugates_gradients else np.conj(x))

    def at(self, operands: Sequence[Array]) -> list[Array]:
        return self._run(lambda use, answer: answer.value, operands)

    @cached_property
    def _visited(self) -> tuple[list[Array], list[tuple[Use, Answer]]]:
        visits = []

        def note(use: Use, answer: Answer) -> Array:
            visits.append((use, answer))
            return answer.value

        return self._run(note), visits

    @cached_property
    def values(self) -> list[Array]:
        return self._visited[0]

    @cached_property
    def _errors(self) -> list[Array | None]:
        """A plain implementation's error at each use, in order, or None where it is exact."""
        found: list[Array | None] = []
        for use, (value, _) in self._visited[1]:
            rounds = value.dtype.kind in "fc" and (use.rounding or use.op in ("abs", "sgn"))
            floats = (x for x in (value, *use.arrays) if x.dtype.kind in "fc")
            rounds = rounds and not all(map(is_countable, floats))
            found.append(finite(self._estimator(use, value).error) if rounds else None)
        return found

    def noisy(self, noise: Noise) -> list[Array]:
        errors = iter(self._errors)

        def disturb(use: Use, answer: Answer) -> Any:
            value, error = answer.value, next(errors)
            return (
                value
                if error is None
                else value + noise(value.shape, error, value.dtype.kind == "c")
            )

        return self._run(disturb)

    def confined(self) -> list[Array]:
        wrapped = False

        def keep_in_range(use: Use, answer: Answer) -> Any:
            nonlocal wrapped
            value = answer.value
            if value.dtype.kind in "iu" and use.op in _GROWING:
                wrapped = np.any(wrapped) | self._wrapped(use, value)
            if value.dtype.kind not in "fc" or not use.rounding:
                return value
            lost = sum_to(self._estimator.leaves_range(use), value.shape) > 0
            if isinstance(use.rounding, str):
                lost |= finite(self._estimator(use, value).size) > self.precision.largest
            return np.where(lost, np.nan, confine(value, self.precision))

        results = self._run(keep_in_range)
        return [
            np.where(wrapped if np.shape(wrapped) == x.shape else np.any(wrapped), np.nan, x)
            if np.any(wrapped)
            else x
            for x in results
        ]

    def _wrapped(self, use: Use, value: Array) -> Any:
        """Where an integer result is not that of the same op in doubles."""
        doubles = [np.asarray(np.real(x), np.float64) for x in use.operands]
        attrs = {name: each for name, each in use.attrs.items() if name != "dtype"}
        true = (
            doubles[0]
            if use.op == "cast"
            else Use(use.op, doubles, attrs).value(self._estimator.engine)
        )
        return ~np.isclose(true, value, rtol=1e-9, atol=1)

    def singular(self) -> list[Array]:
        def mark(use: Use, answer: Answer) -> Array:
            value, rule = (
                answer.value,
                use.model.singular if use.g is None else use.model.singular_slope,
            )
            where = sum_to(rule(*use.arrays), value.shape) > 0
            return np.where(where, np.nan if value.dtype.kind in "fc" else ~value, value)

        return self._run(mark)


class _OneOp(_Stepwise):
    """One op needs no noise, since its error model gives its error outright."""

    is_fused = False

    def _engine(self) -> Engine:
        sizes = [np.prod(self.outputs[0].shape), *(x.size for x in self.case.operands)]
        return Engine() if max(sizes) > LARGEST_EXACT else ExactEngine()

    @cached_property
    def _estimates(self) -> list[tuple[Estimate, Any]]:
        """For each result, its estimate and what float64 drops of it."""
        estimates: list[tuple[Estimate, Any]] = []
        for value, (use, answer) in zip(self.values, self._visited[1], strict=False):
            is_float = value.dtype.kind in "fc"
            rest = answer.rest if use.g is None else self._conjugated(answer.rest)
            estimates.append((self._estimator(use, answer.value) if is_float else _EXACT, rest))
        return estimates + [(_EXACT, 0.0)] * (len(self.values) - len(estimates))

    def errors(self) -> Iterator[list[Array]]:
        yield [estimate.error for estimate, _ in self._estimates]

    def terms(self, index: int) -> tuple[Any, Any]:
        estimate, rest = self._estimates[index]
        return estimate.size, rest


_EXACT = Estimate(np.zeros(()), np.zeros(()))
