"""Checking a program and tracing it into a graph. No data is touched."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opwire_core import dtypes
from opwire_core.autodiff import Autodiff
from opwire_core.dtypes import Kind, Number
from opwire_core.errors import (
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    NumberOverflowError,
    OpwireError,
    show,
    suggest,
)
from opwire_core.graph import Node, TensorType, ancestors, input_, scalar
from opwire_core.limits import check_shape
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import cast, check_fits, full
from opwire_core.ops.movement import reshape
from opwire_core.program import GRAD, Step

Signature = Mapping[str, TensorType | Number]
"""The type of each tensor input, and the value of each weak number."""


class Trace(NamedTuple):
    outputs: list[Node]
    ranges: dict[str, range]
    """For each integer input that meets an integer tensor, the values that it may take."""


def trace(inputs: Signature, steps: Sequence[Step], wanted: Sequence[str]) -> list[Node]:
    """The nodes of the `wanted` names, with gradients expanded. Every step is checked."""
    return trace_with_ranges(inputs, steps, wanted).outputs


def trace_with_ranges(inputs: Signature, steps: Sequence[Step], wanted: Sequence[str]) -> Trace:
    tracer = _Tracer(inputs, _needed(steps, wanted))
    for step in steps:
        try:
            tracer.add(step)
        except OpwireError as error:
            raise error.at(step.label) from None
    try:
        return Trace([tracer.tensor(name) for name in wanted], tracer.ranges())
    except OpwireError as error:
        raise error.at("fetch or keep") from None


def _needed(steps: Sequence[Step], wanted: Iterable[str]) -> list[Step]:
    names = set(wanted)
    for step in reversed(steps):
        if step.out in names:
            names.update(step.args)
    return [step for step in steps if step.out in names]


def _backward_pass(step: Step) -> tuple[str, ...]:
    """The key of a `grad` step's backward pass. Steps with the same output and seed share one."""
    return step.args[:1] + step.args[2:]


class _Tracer:
    def __init__(self, inputs: Signature, needed: Sequence[Step]) -> None:
        self._values: dict[str, Node] = {}
        self._numbers: dict[str, Number] = {}
        self._used_weakly: set[str] = set()
        for name, given in inputs.items():
            if isinstance(given, TensorType):
                self._values[name] = input_(name, given)
            else:
                self._numbers[name] = given
                alone = dtypes.promote(dtypes.of_number(given), dtypes.float64)
                self._values[name] = scalar(name, alone)

        self._autodiff = Autodiff()
        self._passes: dict[tuple[str, ...], dict[Node, Node]] = {}
        self._asked: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for step in needed:
            if step.op == GRAD:
                self._asked[_backward_pass(step)].append(step.args[1])

    def add(self, step: Step) -> None:
        if step.out in self._values:
            raise InvalidArgumentError(f"out: {show(step.out)} is assigned twice; use a new name")
        if step.op == GRAD:
            node = self._grad(step)
        else:
            node = OPS[step.op](*self._operands(step.args), **dict(step.attrs))
        check_shape(node.shape)
        node.step = step.label
        self._values[step.out] = node

    def tensor(self, name: str) -> Node:
        """A name's value. A number with no tensor beside it is float64, or complex128."""
        if name not in self._values:
            raise InvalidArgumentError(
                f"{show(name)} is neither an input nor the out of an earlier step; "
                + suggest(name, reversed(self._values))
            )
        number = self._numbers.get(name)
        if isinstance(number, int) and (number.bit_length() > 1023 or float(number) != number):
            raise NumberOverflowError(
                f"{show(name)} is a bare integer that float64 can't hold; send an int64 tensor"
            )
        return self._values[name]

    def ranges(self) -> dict[str, range]:
        found: dict[str, range] = {}
        if any(type(number) is int for number in self._numbers.values()):
            for node in ancestors(self._values.values()):
                if node.op is scalar and node.attrs in self._numbers and not node.dtype.inexact:
                    own = dtypes.integer_range(node.dtype)
                    other = found.get(node.attrs, own)
                    found[node.attrs] = range(
                        max(own.start, other.start), min(own.stop, other.stop)
                    )
        return found

    def _operands(self, names: Sequence[str]) -> list[Node]:
        numbers = list(filter(self._numbers.__contains__, names))
        if len(numbers) in (0, len(names)):
            return list(map(self.tensor, names))
        self._used_weakly.update(numbers)
        return [
            scalar.weak(self._numbers[name], name) if name in self._numbers else self.tensor(name)
            for name in names
        ]

    def _grad(self, step: Step) -> Node:
        output, variable = map(self.tensor, step.args[:2])
        for name, node in ((step.args[1], variable), (step.args[0], output)):
            if not node.dtype.inexact:
                raise InvalidDTypeError(
                    f"{show(name)} is {node.dtype}; gradients need a float or complex dtype"
                )
        if step.args[1] in self._used_weakly:
            raise InvalidDTypeError(
                f"{show(step.args[1])} is a bare number beside a tensor, which has no gradient; "
                "send it as a 0-d tensor"
            )
        seed = self._seed(output, *step.args[2:])

        key = _backward_pass(step)
        if key in self._asked:
            # A name that is still to be assigned can't have gone into the output.
            asked = [self._values[name] for name in self._asked.pop(key) if name in self._values]
            self._passes[key] = self._autodiff.gradients(output, seed, asked or [variable])
        gradient = self._passes.get(key, {}).get(variable) or full(0, *variable.type)
        # Each name needs a node of its own, and this gradient's node may have another name.
        return reshape.view(gradient, variable.shape)

    def _seed(self, output: Node, name: str | None = None) -> Node:
        if name is None:
            return full(1, *output.type)
        if name in self._numbers:
            check_fits(self._numbers[name], output.dtype)
        seed = self._values[name] if name in self._numbers else self.tensor(name)
        if seed.dtype.kind is Kind.COMPLEX and output.dtype.kind is not Kind.COMPLEX:
            raise InvalidDTypeError(f"{show(name)} is complex, but the output is {output.dtype}")
        if seed.shape != output.shape and name not in self._numbers:
            raise InvalidShapeError(
                f"{show(name)} has shape {list(seed.shape)}; "
                f"expected the output's, {list(output.shape)}"
            )
        return cast.broadcast(seed, *output.type)
