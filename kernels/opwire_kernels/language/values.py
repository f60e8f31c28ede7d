"""Typed values, and the operations on them.

A value is one number, or on the CPU a vector with a number in each lane. Both operands of an
operation have one dtype, which a Python number beside them takes. 16-bit floats can only be moved
and converted. As in JAX, a *tree* is a value, or a tuple or dataclass of trees.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.language.recording import Statement, current

T = TypeVar("T")

_lanes_of, _number_of = map(operator.attrgetter, ("lanes", "number"))
_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def _binary(op: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        if not isinstance(other, Value | int | float):
            return NotImplemented
        x, y = _alike(other, self) if reflected else _alike(self, other)
        if (settled := _shortcut(op, x, y)) is not None:
            return settled
        return apply(op, dtypes.bool_ if op in _COMPARISONS else x.dtype, x, y)

    return method


class Value(Statement):
    __slots__ = ()

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __floordiv__, __mod__ = _binary("quotient"), _binary("remainder")
    """These take int64, and truncate as C does. The divisor must not be 0, nor may it overflow."""
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    """These shift signed integers, by less than their width. `>>` keeps the sign."""
    __lt__, __gt__ = _binary("less"), _binary("less", reflected=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", reflected=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return apply("negate", self.dtype, self) if self.dtype.inexact else 0 - self

    def __abs__(self) -> Value:
        if self.op == "negate":  # so that functions of x and of -x can share their work
            return abs(cast(Value, self.args[0]))
        return apply("abs", self.dtype, self) if self.dtype.inexact else maximum(self, -self)

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype is dtypes.bool_ else -1)

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs; use where() or when()")

    @property
    def known(self) -> Any:
        """The Python number, if this is a constant. Else None."""
        return self.attr.item() if self.op == "constant" else None

    def to(self, dtype: DType) -> Value:
        """Convert as C does: to nearest, but a float to an integer toward zero. It must fit."""
        if self.known is not None:
            return constant(self.attr, dtype)
        return self if dtype is self.dtype else apply("convert", dtype, self)

    def view(self, dtype: DType) -> Value:
        """The same bits, as another dtype of their width."""
        if self.known is not None:
            return constant(self.attr.view(dtype.numpy), dtype)
        return apply("view", dtype, self)

    def splat(self, lanes: int) -> Value:
        """A vector with this single number in each of its lanes."""
        if self.lanes == lanes or self.known is not None:
            return self
        assert self.lanes == 1
        key = "splat", lanes, self.number
        return current().add_pure(Value("splat", self.dtype, lanes, (self,)), key)


def add(op: str, dtype: DType, lanes: int, *args: Statement, attr: Any = None) -> Value:
    """Record a statement as it is given."""
    return current().add(Value(op, dtype, lanes, args, attr))


def apply(op: str, dtype: DType, *args: Value, attr: Any = None) -> Value:
    """Record an operation that works lane by lane, and depends on nothing but its arguments."""
    lanes = max(map(_lanes_of, args))
    spread = args if lanes == 1 else tuple([arg.splat(lanes) for arg in args])
    key = op, dtype, attr, *map(_number_of, spread)
    return current().add_pure(Value(op, dtype, lanes, spread, attr), key)


def parameter(dtype: DType, lanes: int = 1) -> Value:
    """One more parameter of the function that is being recorded."""
    current().parameters.append(value := Value("parameter", dtype, lanes))
    return value


def constant(number: Any, dtype: DType) -> Value:
    scalar: Any
    if dtype is dtypes.int64 and type(number) is int and abs(number) < 2**63:  # as in addresses
        scalar = np.int64(number)
    else:
        with np.errstate(all="ignore"):
            scalar = np.array(number).astype(dtype.numpy)[()]
    made = Value("constant", dtype, 1, attr=scalar)
    first: Value = current().constants.setdefault((dtype, scalar.tobytes()), made)
    return first


def _alike(*operands: Value | float) -> list[Value]:
    (dtype,) = {each.dtype for each in operands if isinstance(each, Value)}
    return [each if isinstance(each, Value) else constant(each, dtype) for each in operands]


def _shortcut(op: str, x: Value, y: Value) -> Value | None:
    """Constant folding, so a known exponent leaves only its own branch. None if nothing folds."""
    if op in _COMPARISONS and None not in (x.known, y.known):
        return constant(_COMPARISONS[op](x.known, y.known), dtypes.bool_)
    if op == "equal" and y.known == 0 and x.op == "convert" and x.args[0].dtype is dtypes.bool_:
        return ~cast(Value, x.args[0])
    if op in ("add", "subtract") and x.dtype is dtypes.int64 and None not in (x.known, y.known):
        total = x.known + y.known if op == "add" else x.known - y.known
        return constant((total + 2**63) % 2**64 - 2**63, x.dtype)
    for one, other in (x, y), (y, x):
        if op in ("and", "or") and isinstance(one.known, bool):
            return one if one.known is (op == "or") else other
        if op == "multiply" and one.known == 1:
            return other
    return None


def where(condition: Value, x: Any, y: Any) -> Any:
    """`x` in the lanes where the condition holds, else `y`. Each is a number or a tree."""

    def select(x: Value | float, y: Value | float) -> Value:
        x, y = _alike(x, y)
        if condition.known is not None or x is y:
            return x if condition.known else y
        return apply("select", x.dtype, condition, x, y)

    return tree_map(select, x, y)


def minimum(x: Value, y: Value | float) -> Value:
    """`x`, unless `y` is less. So a NaN in `x` stays."""
    least: Value = where(x > y, y, x)
    return least


def maximum(x: Value, y: Value | float) -> Value:
    """`x`, unless `y` is greater."""
    greatest: Value = where(x < y, y, x)
    return greatest


def fma(x: Value | float, y: Value | float, z: Value | float) -> Value:
    """`x * y + z`, rounded once."""
    operands = _alike(x, y, z)
    return apply("fma", operands[0].dtype, *operands)


def add_by_fma(x: Value, y: Value) -> Value:
    """`x + y`, to the bit. A CPU works it out as `y * 1 + x`, which leaves its adders free."""
    return apply("add_by_fma", x.dtype, x, y)


def multiply_by_fma(x: Value, y: Value | float) -> Value:
    """`x * y`, to the bit, for a product that may underflow. A CPU works it out as `x * y - 0`.

    On a Zen 5, a plain product is slow to underflow, and an `fma` is not.
    """
    return apply("multiply_by_fma", x.dtype, *_alike(x, y))


def sqrt(x: Value) -> Value:
    return apply("sqrt", x.dtype, x)


def floor(x: Value) -> Value:
    return apply("floor", x.dtype, x)


def trunc(x: Value) -> Value:
    return apply("trunc", x.dtype, x)


def rint(x: Value) -> Value:
    """The nearest whole number, and at a tie the even one."""
    return apply("rint", x.dtype, x)


def lookup(table: tuple[float, ...], index: Value) -> Value:
    """A float64 from a constant table. The int64 index must be in range in every lane."""
    return apply("lookup", dtypes.float64, index, attr=table)


def any_lane(condition: Value) -> Value:
    return condition if condition.lanes == 1 else add("any_lane", dtypes.bool_, 1, condition)


def tree_map(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the matching leaves of some trees. A number matches any leaf."""
    model = next((each for each in trees if not isinstance(each, int | float)), None)
    if isinstance(model, tuple):
        rows = (each if isinstance(each, tuple) else [each] * len(model) for each in trees)
        return tuple(tree_map(function, *column) for column in zip(*rows, strict=True))
    if dataclasses.is_dataclass(model) and not isinstance(model, type):
        names = [field.name for field in dataclasses.fields(model)]
        columns = ([getattr(each, name, each) for each in trees] for name in names)
        return type(model)(*(tree_map(function, *column) for column in columns))
    return function(*trees)


def tree_leaves(tree: Any) -> list[Value]:
    parts: list[Value] = []
    tree_map(parts.append, tree)
    return parts
