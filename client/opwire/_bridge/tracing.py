"""From a function of opwire tensors, or one of the five ops, to a graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opwire._arrays import as_array
from opwire._bridge.graphs import Graph, new_input
from opwire._captures import TRACING_FOR, Framework, check_not_captured
from opwire._graph.composites import primitive
from opwire._graph.random_keys import KEY_SOURCE, Key, TracedKeys
from opwire._graph.tape import Handle, TapeEntry, record
from opwire._graph.tracing import Composite
from opwire._lists import as_number
from opwire._ops import five
from opwire._ops.grad_mode import enable_grad
from opwire._tensor.tensor import Tensor
from opwire_core.contexts import assigned
from opwire_core.dtypes import Array, DType, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show
from opwire_core.graph import TensorType


def _same(dtype: DType) -> DType:
    return dtype


class GraphBuilder:
    """Hands out the variables that a function is called with, and makes a graph of its results."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._inputs: list[Handle] = []

    def variable(self, type: TensorType, is_leaf: bool = False) -> Tensor:
        """A leaf gets a `grad` from `backward`, and any other variable can be written into."""
        handle = new_input(*type)
        variable = Tensor._wrap(Handle(handle.value) if is_leaf else handle)
        if is_leaf:
            variable.stop_gradient = False
        self._inputs.append(variable._handle)
        return variable

    @contextmanager
    def recording(self, new_key: Callable[[], Key]) -> Iterator[None]:
        """Record gradients even under `opwire.no_grad`: the framework decides what needs one.

        If the function draws random numbers with no seed of its own, they follow from `new_key()`.
        """
        keys = TracedKeys(new_key)
        with assigned(TRACING_FOR, self._framework), assigned(KEY_SOURCE, keys), enable_grad():
            yield

    def graph(self, results: Sequence[Any], dtype_for: Callable[[DType], DType] = _same) -> Graph:
        """Call it while `recording`. `dtype_for` gives the framework's dtype for one of ours."""
        for result in results:
            if not isinstance(result, Tensor):
                check_not_captured(result, may_be_constant=True)
                raise InvalidDTypeError(
                    f"the function must give opwire tensors, not {show(result)}"
                )
        graph = Graph(self._inputs, [_cast(x._handle, dtype_for(x._type.dtype)) for x in results])
        own = {each.value for each in self._inputs}
        if any(value.op is None and value not in own for value in graph.needed):
            raise InvalidArgumentError(
                "the function uses a variable of another graph; pass it as an argument"
            )
        return graph


def read_operands(operands: Sequence[Any], owns: Callable[[Any], bool]) -> list[Any]:
    """Read operands as `Client` does, but leave the framework's own tensors as they are."""
    if all(not owns(x) and as_number(x) is not None for x in operands):
        return [np.array(x, np.result_type(x, np.float64)) for x in operands]
    return [x if owns(x) else _number_or_array(x) for x in operands]


def _number_or_array(operand: object) -> Number | Array:
    number = as_number(operand)
    return as_array(operand).copy() if number is None else number


class _Literal(NamedTuple):
    """A number as a key. Its text tells 1 from 1.0, and 0.0 from -0.0."""

    number: Number
    text: str


def op_graph(
    name: str,
    operands: Sequence[TensorType | Number],
    attrs: Mapping[str, object],
    dtype_for: Callable[[DType], DType] = _same,
) -> Graph:
    """The graph of one of the five ops. Equal calls share it, with all that is derived from it."""
    given = (Tensor._wrap(new_input(*x)) if isinstance(x, TensorType) else x for x in operands)
    op = getattr(five, name)(*given, **attrs)._handle.value.op
    keys = (x if isinstance(x, TensorType) else _Literal(x, repr(x)) for x in operands)
    return _shared_graph(op.composite, dtype_for(op.type.dtype), *keys)


@lru_cache(maxsize=256)
def _shared_graph(composite: Composite, dtype: DType, *keys: TensorType | _Literal) -> Graph:
    operands = [x.number if isinstance(x, _Literal) else new_input(*x) for x in keys]
    result = record(composite, operands, True)
    result.value.site = None  # It would name the first caller's line in every caller's error.
    if isinstance(result.grad_fn, TapeEntry):
        result.grad_fn.site = None
    return Graph([x for x in operands if isinstance(x, Handle)], [_cast(result, dtype)])


def _cast(result: Handle, dtype: DType) -> Handle:
    if dtype is result.value.type.dtype:
        return result
    return record(primitive("cast", dtype=dtype), [result], True)
