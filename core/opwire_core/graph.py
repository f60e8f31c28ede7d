"""Graphs of immutable nodes. A node knows its shape and dtype, and holds no data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from opwire_core import dtypes, pacing
from opwire_core.dtypes import DType, Number

if TYPE_CHECKING:
    from opwire_core.attributes import Attribute

Shape = tuple[int, ...]


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Op:
    """One operation, defined once: its signature, its rule for shape and dtype, its gradient.

    The docstring of a public op is its description in `/v1/ops` and in the OpenAPI document.
    """

    name: ClassVar[str]
    operands: ClassVar[tuple[str, ...]] = ("x",)
    variadic: ClassVar[bool] = False
    """Whether it takes its one operand any number of times from one up, as `x0`, `x1` and so on."""
    attributes: ClassVar[tuple[Attribute, ...]] = ()
    accepts: ClassVar[tuple[DType, ...]] = dtypes.ALL
    example: ClassVar[Mapping[str, object]] = {"x": [0.25, 1, 4]}
    differentiable: ClassVar[bool] = True

    def __call__(self, *args: Any, **attrs: Any) -> Node:
        """Check the operands and attributes, and give the node of the result."""
        raise NotImplementedError

    def gradient(self, node: Node, g: Node, index: int) -> Node | None:
        """The gradient in `node.args[index]`, given the gradient `g` in `node`; None for zero.

        It may still have a broadcast shape and a wider dtype: autodiff undoes those.
        """
        return None

    def operand_names(self, count: int) -> tuple[str, ...]:
        """What its operands are called, in a call that gives `count` of them."""
        if self.variadic:
            return tuple(f"{self.operands[0]}{index}" for index in range(max(count, 1)))
        return self.operands

    def __repr__(self) -> str:
        return self.name


_next_serial = itertools.count().__next__


class Node:
    __slots__ = ("args", "attrs", "dtype", "op", "serial", "shape", "step", "weak")

    def __init__(
        self,
        op: Op,
        args: tuple[Node, ...],
        attrs: Any,
        dtype: DType,
        shape: Shape,
        weak: Number | None = None,
        step: str = "",
    ) -> None:
        self.op, self.args, self.dtype, self.shape = op, args, dtype, shape
        self.attrs = attrs
        """What else the op's kernel and gradient need. Hashable, so equal steps can be merged."""
        self.weak = weak
        """The Python number that it stands for, while that still adapts to a tensor beside it."""
        self.step = step
        """The caller's step that this is the result of, for errors that depend on data."""
        self.serial = _next_serial()
        """Greater than its arguments', so it gives a topological order."""
        if count := pacing.COUNTER.get():
            # A server bounds the memory of planning, which grows with rank and a concat's parts.
            rank, parts = len(shape), max(len(args) - 3, 0)
            count(384 + 4 * rank + parts * (640 + 8 * rank))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)


class Input(Op):
    """A tensor that is given when the program runs. `attrs` is its name."""

    name = "input"

    def __call__(self, name: str, type: TensorType) -> Node:
        return Node(self, (), name, type.dtype, type.shape)


class Derived(NamedTuple):
    """The number `rule(source, dtype)`, which is worked out when the program runs."""

    source: Number | str
    rule: Callable[[Number, DType], Number]
    dtype: DType


class Scalar(Op):
    """A Python number. `attrs` is the number, the name of the input that gives it, or `Derived`."""

    name = "scalar"

    def __call__(self, source: Number | str | Derived, dtype: DType) -> Node:
        return Node(self, (), source, dtype, ())

    def weak(self, number: Number, name: str | None = None) -> Node:
        source = number if name is None else name
        return Node(self, (), source, dtypes.of_number(number), (), weak=number)


input_ = Input()
scalar = Scalar()


def ancestors(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The roots and all that they depend on, in order, back to the serial number `since`."""
    seen = {root for root in roots if root.serial >= since}
    pending = list(seen)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen and arg.serial >= since:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=attrgetter("serial"))
