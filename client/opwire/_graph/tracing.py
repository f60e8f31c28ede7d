"""Tracing a composite op into the steps of a program.

A composite is a function of tracers, written like NumPy code. Each operation on a tracer checks
one step and appends it to the trace, so `x.op("exp") / 2` appends two. An error in either step is
reported under the composite's name.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from opwire._arrays import as_json
from opwire._graph.step_types import Attrs, step_type
from opwire_core import dtypes
from opwire_core.attributes import normalize_axis
from opwire_core.dtypes import DType, Kind, Number
from opwire_core.errors import OpwireError
from opwire_core.graph import TensorType
from opwire_core.ops import OPS
from opwire_core.program import GRAD
from opwire_core.requests import read_attributes

_TAKE_INDICES = {"gather", "scatter", "scatter_add"}
_DIVIDE = {"divide", "remainder", "pow"}


class Constant(NamedTuple):
    number: Number


class TraceStep(NamedTuple):
    """One primitive. An `int` in `args` is a slot: the operands come first, then the steps."""

    op: str
    args: tuple[int | Constant, ...]
    attrs: dict[str, Any]


class IndexCheck(NamedTuple):
    """The indices in a slot must be from `least` to below `length`, or else a step fails."""

    slot: int | Constant
    least: int
    length: int
    ignored: int | Constant | None = None
    """The slot of one more value that is allowed, such as a loss's `ignore_index`."""


class Composite(NamedTuple):
    """An op, apart from its operands. It holds none of their lengths, so it suits any feed."""

    function: Callable[..., Tracer]
    """Takes the parameters, and then a tracer for each operand."""
    parameters: tuple[Hashable, ...] = ()
    """The arguments that decide the composite's steps.

    They are a cache key, in which 0.0 equals -0.0, so pass any other number as an operand.
    """
    vjp: Callable[..., Iterable[Any]] | None = None
    """Records its gradients, in place of `backward.autodiff_vjp` and with the same signature."""
    device: str | None = None
    """Where it runs, if not where its operands are."""
    label: str = ""
    """Its public name, if that is not the name of `function`."""
    gradient: Callable[..., Tracer] | None = None
    """A better formula than autodiff finds for the gradient in one operand.

    It takes the parameters, that operand's index, a tracer for each operand, and the seed.
    """

    @property
    def name(self) -> str:
        """What an error calls it."""
        return self.label or self.function.__name__.strip("_")

    def __call__(self, *operands: Tracer) -> Tracer:
        return self.function(*self.parameters, *operands)


def checked_attrs(op: str, attrs: Mapping[str, object], label: str) -> Attrs:
    """Check a caller's attributes, and normalize them to the form that the op reads."""
    try:
        return read_attributes(OPS[op], {name: as_json(value) for name, value in attrs.items()})
    except OpwireError as error:
        raise error.at(label) from None


@lru_cache(maxsize=4096, typed=True)
def _read_attrs(op: str, **attrs: Hashable) -> tuple[dict[str, object], Attrs]:
    """A step's attributes as they are sent, and as its op reads them."""
    given = {name: as_json(value) for name, value in attrs.items() if value is not None}
    return given, read_attributes(OPS[op], given)


class Trace:
    """The steps of one composite, collected while it runs on tracers."""

    def __init__(self, name: str, operands: Sequence[TensorType | Number]) -> None:
        self.name = name
        self.operands = [Tracer(self, slot, each) for slot, each in enumerate(operands)]
        self.steps: list[TraceStep] = []
        self.result_types: list[TensorType] = []
        self.indices: list[IndexCheck] = []
        self.can_fail = False
        """Whether some data would make a step fail."""

    def run(self, composite: Composite) -> Tracer:
        """Trace the composite. The last step always gives its result."""
        result = composite(*self.operands)
        is_last = self.steps and result.slot == len(self.operands) + len(self.steps) - 1
        return result if is_last else result.identity()

    def step(self, op: str, *args: Tracer | Number, **attrs: Any) -> Tracer:
        slots: list[int | Constant] = []
        types: list[Any] = []
        for arg in args:
            slots.append(arg.slot if isinstance(arg, Tracer) else Constant(arg))
            types.append(arg.type if isinstance(arg, Tracer) else arg)
        given: dict[str, object] = {}
        if op == GRAD:
            result = types[1]
        else:
            for name, value in attrs.items():
                if isinstance(value, list):
                    attrs[name] = tuple(value)
            try:
                given, checked = _read_attrs(op, **attrs)
            except OpwireError as error:
                raise error.at(self.name) from None
            result = step_type(op, types, checked, self.name)
            if op in _TAKE_INDICES:
                self.can_fail = True
                length = types[0].shape[dict(checked)["axis"]]
                if length > 0 and 0 not in result.shape and isinstance(slots[1], int):
                    self.indices.append(IndexCheck(slots[1], -length, length))
            elif op in _DIVIDE and not result.dtype.inexact:
                self.can_fail = True
        self.steps.append(TraceStep(op, tuple(slots), given))
        self.result_types.append(result)
        return Tracer(self, len(self.operands) + len(self.steps) - 1, result)

    def arange(self, length: int) -> Tracer:
        return self.step("arange", length=length)

    def axis(self, axis: int, rank: int) -> int:
        """A caller's axis, counted from 0."""
        return normalize_axis(axis, rank, f"{self.name}: axis")


_NEGATIVE_ZEROS: dict[Kind, Number] = {
    Kind.BOOL: False,
    Kind.INTEGER: 0,
    Kind.FLOAT: -0.0,
    Kind.COMPLEX: complex(-0.0, -0.0),
}


class Tracer:
    """A tensor or a Python number in a trace. Its type is known, but never its value."""

    __slots__ = ("dtype", "is_number", "shape", "slot", "trace", "type")

    def __init__(self, trace: Trace, slot: int | Constant, type: TensorType | Number) -> None:
        self.trace, self.slot, self.type = trace, slot, type
        if isinstance(type, TensorType):
            self.is_number, (self.dtype, self.shape) = False, type
        else:
            self.is_number, self.dtype, self.shape = True, dtypes.of_number(type), ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def inexact_dtype(self) -> DType:
        """The dtype that `exp` and its like give for it: float32 for integers and bools."""
        return self.dtype if self.dtype.inexact else dtypes.float32

    def op(self, name: str, *others: Tracer | Number, **attrs: object) -> Tracer:
        """One of the server's ops, with this as its first operand."""
        return self.trace.step(name, self, *others, **attrs)

    def identity(self) -> Tracer:
        """The same tensor as a new node of the graph. The engine spends no time on it."""
        return self.op("cast", dtype=self.dtype)

    def cast(self, dtype: DType) -> Tracer:
        return self if dtype is self.dtype and not self.is_number else self.op("cast", dtype=dtype)

    def reshape(self, shape: Iterable[int]) -> Tracer:
        lengths = tuple(shape)
        return self if lengths == self.shape else self.op("reshape", shape=lengths)

    def expand(self, shape: Iterable[int]) -> Tracer:
        lengths = tuple(shape)
        return self if lengths == self.shape else self.op("expand", shape=lengths)

    def transpose(self, perm: Iterable[int]) -> Tracer:
        order = tuple(perm)
        return self if order == tuple(range(self.rank)) else self.op("transpose", perm=order)

    def widen(self) -> Tracer:
        """In the dtype that arithmetic is done in, so that a 16-bit result is rounded once."""
        return self.cast(dtypes.computed_as(self.inexact_dtype))

    def double(self) -> Tracer:
        """In float64, or complex128."""
        return self.cast(dtypes.promote(self.dtype, dtypes.float64))

    def detach(self) -> Tracer:
        return self if self.is_number else self.op("detach")

    def __add__(self, other: Tracer | Number) -> Tracer:
        return self.op("add", other)

    def __sub__(self, other: Tracer | Number) -> Tracer:
        return self.op("subtract", other)

    def __rsub__(self, other: Number) -> Tracer:
        return self.trace.step("subtract", other, self)

    def __mul__(self, other: Tracer | Number) -> Tracer:
        return self.op("multiply", other)

    def __truediv__(self, other: Tracer | Number) -> Tracer:
        return self.op("divide", other)

    def __floordiv__(self, other: Tracer | Number) -> Tracer:
        return self.op("divide", other, rounding_mode="floor")

    def __neg__(self) -> Tracer:
        # -0.0 - x flips the sign of a zero, and, unlike -1 * x, makes no NaN of a complex infinity.
        return _NEGATIVE_ZEROS[self.dtype.kind] - self

    def __rtruediv__(self, other: Number) -> Tracer:
        return self.trace.step("divide", other, self)

    def __lt__(self, other: Tracer | Number) -> Tracer:
        return self.op("less", other)

    def __le__(self, other: Tracer | Number) -> Tracer:
        return self.op("less_equal", other)

    def __gt__(self, other: Tracer | Number) -> Tracer:
        return self.trace.step("less", other, self)

    def __and__(self, other: Tracer) -> Tracer:
        return self.op("bitwise_and", other)

    def __or__(self, other: Tracer) -> Tracer:
        return self.op("bitwise_or", other)

    def __invert__(self) -> Tracer:
        """Logical not: whether it is zero or false."""
        return self.op("equal", False)


def where(condition: Tracer, x: Tracer | Number, y: Tracer | Number) -> Tracer:
    return condition.op("where", x, y)
