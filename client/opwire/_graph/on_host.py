"""What the client can tell from data that it has, with no request.

It can take a part of an array, and it can check indices as their op is recorded.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opwire._graph.inference import CheckedOp
from opwire._graph.tracing import Constant
from opwire._graph.values import Generated, LazyValue
from opwire_core import conversion
from opwire_core.dtypes import Array, Number
from opwire_core.errors import IndexOutOfRangeError

_MAX_DEPTH = 8
"""How many ops may lie between the client's data and a value."""
_MAX_GENERATED = 1 << 20
"""The bytes of the largest constant or range that the client makes for this."""


def _slice(x: Array, axes: list[int], starts: list[int], stops: list[int], steps: Any = ()) -> Any:
    cuts = dict(zip(axes, map(slice, starts, stops, steps or [1] * len(axes)), strict=True))
    return x[tuple(cuts.get(axis, cuts.get(axis - x.ndim, slice(None))) for axis in range(x.ndim))]


_Rules = Mapping[str, Callable[..., Any]]
_VIEWS: _Rules = {
    "slice": _slice,
    "reshape": lambda x, shape: np.reshape(x, shape),
    "transpose": lambda x, perm: np.transpose(x, perm),
}
_RELABELS: _Rules = {
    **_VIEWS,
    "expand": lambda x, shape: x,  # The result is broadcast to its shape anyway.
    "cast": lambda x, dtype: x,  # It is converted to its dtype too.
    "detach": lambda x: x,
}
_IN_NUMPY = "add subtract multiply maximum minimum equal less less_equal where"
_IN_NUMPY += " bitwise_and bitwise_or bitwise_xor"
_ON_INTEGERS: _Rules = {**_RELABELS, **{name: getattr(np, name) for name in _IN_NUMPY.split()}}
"""The ops that commonly prepare indices, such as those that mask a loss's ignored labels."""


def host_array(value: LazyValue) -> Array | None:
    """The data of a slice, a reshape or a transpose of data that the client has.

    The array shares that data's memory.
    """
    if value.args and value.op and value.op.steps[-1].op not in _VIEWS:
        return None
    array: Array | None = _Evaluator(_VIEWS).value(value, _MAX_DEPTH)
    return array


def check_indices(op: CheckedOp, args: Sequence[LazyValue | Number]) -> None:
    """Raise if an index that the client can work out is out of range."""
    evaluator = _Evaluator(_ON_INTEGERS)
    for slot, least, length, ignored in op.indices:
        positions = evaluator.slot(op, args, slot, _MAX_DEPTH)
        if positions is None or not positions.size:
            continue
        if least <= int(positions.min()) and int(positions.max()) < length:
            continue
        positions = positions.astype(np.int64)
        wrong = positions[(positions < least) | (positions >= length)]
        if ignored is not None:
            wrong = wrong[wrong != evaluator.slot(op, args, ignored, _MAX_DEPTH)]
        if wrong.size:
            raise IndexOutOfRangeError(
                f"{op.composite.name}: index {wrong[0]} is out of range for an axis of length "
                f"{length}; expected {least} to {length - 1}"
            )


def _is_integral(x: Array | Number) -> bool:
    """Only integers and bools are computed here: NumPy promotes floats by other rules."""
    return x.dtype.kind in "biu" if isinstance(x, np.ndarray) else isinstance(x, int)


class _Evaluator:
    """Runs steps in NumPy. It gives None for what needs another op, or data that is not here."""

    def __init__(self, rules: _Rules) -> None:
        self._rules = rules
        self._found: dict[tuple[int, int], Any] = {}

    def value(self, value: LazyValue, depth: int) -> Any:
        args, op = value.args, value.op
        if value.array is not None:
            return value.array
        if isinstance(value, Generated):
            return value.make() if value.type.nbytes <= _MAX_GENERATED else None
        return self.slot(op, args, len(op.types) - 1, depth - 1) if op and args and depth else None

    def slot(self, op: CheckedOp, args: Sequence[Any], slot: int | Constant, depth: int) -> Any:
        if isinstance(slot, Constant):
            return slot.number
        if slot < len(args):
            arg = args[slot]
            return self.value(arg, depth) if isinstance(arg, LazyValue) else arg
        if (key := (id(args), slot)) not in self._found:
            self._found[key] = self._step(op, args, slot, depth)
        return self._found[key]

    def _step(self, op: CheckedOp, args: Sequence[Any], slot: int, depth: int) -> Any:
        name, slots, attrs = op.steps[slot - len(args)]
        dtype, shape = op.result_types[slot - len(args)]
        if name not in self._rules or (dtype.inexact and name not in _RELABELS):
            return None
        operands = []
        for x in slots:
            operand = self.slot(op, args, x, depth)
            if operand is None or not (name in _RELABELS or _is_integral(operand)):
                return None
            operands.append(operand)
        result = conversion.convert(np.asarray(self._rules[name](*operands, **attrs)), dtype)
        return result if result.shape == shape else np.broadcast_to(result, shape)
