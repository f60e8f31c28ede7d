"""The five ops as differentiable PyTorch functions, run on the connection of `opwire.connect`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import DTypeLike

import opwire
from opwire._arrays import as_array, as_number
from opwire._client import Integers, RoundingMode
from opwire._graph.sources import from_array
from opwire._graph.tape import Handle
from opwire._graph.value_types import ValueType
from opwire._graph.values import Placeholder
from opwire._paddle.variables import bind
from opwire._residency.materialize import materialize
from opwire_core import dtypes
from opwire_core.dtypes import Array
from opwire_core.errors import InvalidDTypeError, show

__all__ = ["cumprod", "divide", "function", "pow", "roll", "sgn"]

Operand: TypeAlias = torch.Tensor | complex | np.generic | Array | Sequence[Any]


def divide(x: Operand, y: Operand, *, rounding_mode: RoundingMode | None = None) -> torch.Tensor:
    """`x / y`, broadcast, or that quotient rounded toward zero or down.

    >>> divide(torch.tensor([4.0, 9.0]), 2)
    tensor([2.0000, 4.5000])
    """
    return _run(opwire.divide, x, y, rounding_mode=rounding_mode)


def pow(x: Operand, y: Operand) -> torch.Tensor:
    """`x ** y`, broadcast."""
    return _run(opwire.pow, x, y)


def cumprod(
    x: Operand,
    dim: int | None = None,
    *,
    dtype: torch.dtype | DTypeLike | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> torch.Tensor:
    """The cumulative product along `dim`, or of the flattened tensor."""
    name = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
    return _run(opwire.cumprod, x, dim=dim, dtype=name, exclusive=exclusive, reverse=reverse)


def sgn(x: Operand) -> torch.Tensor:
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers."""
    return _run(opwire.sgn, x)


def roll(x: Operand, shifts: Integers, axis: Integers | None = None) -> torch.Tensor:
    """Shift elements round along axes, or along the flattened tensor."""
    return _run(opwire.roll, x, shifts=shifts, axis=axis)


def function(f: Callable[..., opwire.Tensor | Sequence[opwire.Tensor]]) -> Callable[..., Any]:
    """Make a PyTorch function of `f`, which costs one request forward and one backward.

    `f` gets an `opwire.Tensor` for each argument that is a PyTorch tensor, and the others as they
    are. It gives a tensor, or a tuple of them. It can see its tensors' shapes but not their values.

    >>> survival = function(lambda hazard: opwire.cumprod(1 - hazard, dim=0).sum())
    >>> hazard = torch.tensor([0.5, 1.0], requires_grad=True)
    >>> survival(hazard).backward()
    >>> hazard.grad
    tensor([-1.0000, -0.5000])
    """

    @functools.wraps(f)
    def in_pytorch(*args: object, **keywords: object) -> Any:
        tensors: list[torch.Tensor] = []
        variables: list[opwire.Tensor] = []

        def stand_in(argument: object) -> object:
            if not isinstance(argument, torch.Tensor):
                return argument
            tensors.append(argument)
            variables.append(_variable(argument))
            return variables[-1]

        result = f(*map(stand_in, args), **{key: stand_in(x) for key, x in keywords.items()})
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(output, opwire.Tensor) for output in outputs):
            raise InvalidDTypeError(f"the function must give opwire tensors, not {show(result)}")
        results = _apply(_Graph(variables, outputs), *tensors)
        return results if isinstance(result, tuple | list) else results[0]

    return in_pytorch


def _run(op: Callable[..., opwire.Tensor], *operands: Any, **attrs: object) -> torch.Tensor:
    """Operands are read as `Client` reads them."""
    if all(as_number(x) is not None for x in operands):
        operands = tuple(np.array(x, np.result_type(x, np.float64)) for x in operands)
    given = (
        x
        if isinstance(x, torch.Tensor) or as_number(x) is not None
        else _to_torch(as_array(x).copy())
        for x in operands
    )
    result: torch.Tensor = function(functools.partial(op, **attrs))(*given)
    return result


_names = map(str, itertools.count())


def _variable(like: torch.Tensor) -> opwire.Tensor:
    dtype = dtypes.parse(str(like.dtype).removeprefix("torch."))
    placeholder = Placeholder(next(_names), ValueType(dtype, tuple(like.shape), is_variable=True))
    variable = opwire.Tensor._of(Handle(placeholder))
    variable.stop_gradient = not like.requires_grad
    return variable


def _to_torch(array: Array) -> torch.Tensor:
    if array.dtype == dtypes.bfloat16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Graph(NamedTuple):
    """A static graph. Its gradient is another, so PyTorch can differentiate to any order."""

    inputs: Sequence[opwire.Tensor]
    outputs: Sequence[Any]

    def run(self, tensors: Sequence[torch.Tensor]) -> list[Array]:
        placeholders: list[Any] = [variable._handle.value for variable in self.inputs]
        feed = {
            placeholder.name: opwire.Tensor._of(from_array(as_array(tensor), None))
            for placeholder, tensor in zip(placeholders, tensors, strict=True)
        }
        values = bind([output._handle.value for output in self.outputs], feed, None)
        del feed  # or the server would be asked to keep the inputs
        # What is made here for one output alone can be handed over with no copy.
        fresh = [
            output._handle.value is not value and value.array is None and values.count(value) == 1
            for output, value in zip(self.outputs, values, strict=True)
        ]
        return [x if own else x.copy() for x, own in zip(materialize(values), fresh, strict=True)]


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, graph: _Graph, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        context.graph = graph
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        device = tensors[0].device if tensors else "cpu"
        results = tuple(_to_torch(array).to(device) for array in graph.run(tensors))
        constant = (
            x for x, output in zip(results, graph.outputs, strict=True) if output.stop_gradient
        )
        context.mark_non_differentiable(*constant)
        return results

    @staticmethod
    def backward(context: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        inputs, outputs = context.graph
        given = [(x, seed) for x, seed in zip(outputs, seeds, strict=True) if seed is not None]
        asked = [index for index, variable in enumerate(inputs) if not variable.stop_gradient]
        gradients: dict[int, torch.Tensor] = {}
        if given:
            ends, tensors = zip(*given, strict=True)
            variables = list(map(_variable, tensors))
            starts = [inputs[index] for index in asked]
            found = opwire.grad(ends, starts, variables, create_graph=True, allow_unused=True)
            used = {index: x for index, x in zip(asked, found, strict=True) if x is not None}
            graph = _Graph([*inputs, *variables], list(used.values()))
            gradients.update(
                zip(used, _apply(graph, *context.saved_tensors, *tensors), strict=True)
            )
        return None, *map(gradients.get, range(len(inputs)))


_apply: Callable[..., tuple[torch.Tensor, ...]] = _Function.apply
