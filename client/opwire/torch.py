"""The five ops as PyTorch functions, run on the connection of `opwire.connect`.

They work under autograd in both modes, the transforms of `torch.func`, and `torch.compile`.
"""

import functools
import math
import uuid
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree

from opwire._bridge.graphs import Graph
from opwire._bridge.resizable import Lengths, Resizable, Shapes
from opwire._bridge.torch_operator import apply, has_tangent, to_torch
from opwire._bridge.tracing import Trace, op_graph, read_operands
from opwire._captures import Framework
from opwire._client import Integers, RoundingMode
from opwire._paddle.dispatch import aliases
from opwire_core import dtypes
from opwire_core.dtypes import Array, DType
from opwire_core.errors import InvalidDTypeError
from opwire_core.graph import TensorType

__all__ = ["cumprod", "divide", "function", "pow", "roll", "sgn"]

Operand: TypeAlias = torch.Tensor | complex | np.generic | Array | Sequence[Any]
_F = TypeVar("_F", bound=Callable[..., Any])


def _compiled_apart(wrapper: _F) -> _F:
    """`torch.compile` keeps a few graphs for each code object, which wrappers would share."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=wrapper.__name__)
    return wrapper


@_compiled_apart
@aliases(input="x", other="y")
def divide(x: Operand, y: Operand, *, rounding_mode: RoundingMode | None = None) -> torch.Tensor:
    """`x / y`, broadcast, or that quotient rounded toward zero or down.

    >>> divide(torch.tensor([4.0, 9.0]), 2)
    tensor([2.0000, 4.5000])
    """
    return _op("divide", x, y, rounding_mode=rounding_mode)


@_compiled_apart
@aliases(input="x", exponent="y")
def pow(x: Operand, y: Operand) -> torch.Tensor:
    """`x ** y`, broadcast."""
    return _op("pow", x, y)


@_compiled_apart
@aliases(input="x", axis="dim")
def cumprod(
    x: Operand,
    dim: int | None = None,
    *,
    dtype: torch.dtype | DTypeLike | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> torch.Tensor:
    """The cumulative product along `dim`, or of the flattened tensor."""
    name = _dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype
    return _op("cumprod", x, dim=dim, dtype=name, exclusive=exclusive, reverse=reverse)


@_compiled_apart
@aliases(input="x")
def sgn(x: Operand) -> torch.Tensor:
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers."""
    return _op("sgn", x)


@_compiled_apart
@aliases(input="x", dims="axis")
def roll(x: Operand, shifts: Integers, axis: Integers | None = None) -> torch.Tensor:
    """Shift elements round along axes, or along the flattened tensor."""
    return _op("roll", x, shifts=shifts, axis=axis)


def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a PyTorch function of `f`, which costs one request forward and one backward.

    `f` gets an `opwire.Tensor` for each PyTorch tensor in its arguments, and the rest as they are.
    It gives a tensor, or a tuple or dict of them. It can see its tensors' shapes but not their
    values. A PyTorch tensor that needs a gradient must be an argument, and not captured.

    >>> survival = function(lambda hazard: opwire.cumprod(1 - hazard, dim=0).sum())
    >>> hazard = torch.tensor([0.5, 1.0], requires_grad=True)
    >>> survival(hazard).backward()
    >>> hazard.grad
    tensor([-1.0000, -0.5000])
    """
    is_self_contained = isinstance(f, FunctionType) and not f.__code__.co_freevars
    if is_self_contained and torch.compiler.is_dynamo_compiling():
        return lambda *args, **keywords: _call_in_graph(f, args, keywords)
    wrapper: Callable[..., Any] = _wrap(f)
    return wrapper


@torch.compiler.disable(reason="wrap a closure outside the compiled code")  # type: ignore[untyped-decorator]
def _wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    @_compiled_apart
    @functools.wraps(f)
    def in_pytorch(*args: object, **keywords: object) -> Any:
        call = _call_in_graph if torch.compiler.is_dynamo_compiling() else _call
        return call(f, args, keywords)

    return in_pytorch


_kept: dict[str, Any] = {}
"""The functions and other objects that compiled graphs name, since those hold only plain data."""
_PLAIN = (
    torch.Tensor,
    torch.dtype,
    np.ndarray,
    int,
    float,
    complex,
    str,
    list,
    tuple,
    dict,
    type(None),
)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: object, identity: int) -> str:
    """To find `identity`, the compiler must check that later calls bring the same object."""
    _kept[key := uuid.uuid4().hex] = value
    return key


def _call_in_graph(f: object, args: Sequence[object], keywords: dict[str, object]) -> Any:
    def plain(x: object) -> object:
        return x if isinstance(x, _PLAIN) else _keep(x, id(x))

    return _call_kept(
        _keep(f, id(f)), [plain(x) for x in args], {k: plain(x) for k, x in keywords.items()}
    )


def _call_kept(key: str, args: Sequence[object], keywords: dict[str, object]) -> Any:
    def found(x: object) -> object:
        return _kept.get(x, x) if isinstance(x, str) else x

    return _call(_kept[key], list(map(found, args)), {k: found(x) for k, x in keywords.items()})


def _traced_call(f: Callable[..., Any], args: Sequence[object], keywords: dict[str, object]) -> Any:
    trace, tensors = Trace(_PYTORCH), []

    def variable(x: Any) -> object:
        if not _is_tensor(x):
            return _concrete(x)
        tensors.append(x)
        return trace.variable(_type_of(x), is_leaf=x.requires_grad)

    def stand_in(argument: object) -> object:
        is_traced = pytree.tree_any(lambda x: _is_tensor(x) or _concrete(x) is not x, argument)
        return pytree.tree_map(variable, argument) if is_traced else argument

    with trace.recording():
        result = f(*map(stand_in, args), **{key: stand_in(x) for key, x in keywords.items()})
        results, layout = pytree.tree_flatten(tuple(result) if isinstance(result, list) else result)
        graph = trace.graph(results, _same_dtype)
    return pytree.tree_unflatten(apply(graph, *tensors), layout)


def _op(name: str, *operands: Any, **attrs: object) -> torch.Tensor:
    for x in operands:
        if isinstance(x, list | tuple) and pytree.tree_any_only(torch.Tensor, _is_followed, x):
            raise InvalidDTypeError(
                f"{name}: the tensors in a list would get no gradient; join them with torch.stack"
            )
    read = read_operands(list(map(_concrete, operands)), _is_tensor)
    given = [to_torch(x) if isinstance(x, np.ndarray) else x for x in read]
    tensors = list(filter(_is_tensor, given))
    if any(isinstance(n, torch.SymInt) for x in tensors for n in x.shape):
        graph = _resizable_graph(name, given, pytree.tree_map(_concrete, attrs))
    else:
        graph = op_graph(name, list(map(_type_or_number, given)), attrs, _same_dtype)
    return apply(graph, *tensors)[0]


def _resizable_graph(name: str, operands: Sequence[Any], attrs: dict[str, object]) -> Graph:
    """One of the five ops. Its result has the operands' broadcast shape, or is that flattened."""
    lengths = [n for x in operands if _is_tensor(x) for n in x.shape]
    ranks = [x.ndim for x in operands if _is_tensor(x)]
    kinds = [_dtype_of(x) if _is_tensor(x) else x for x in operands]

    def split(lengths: Lengths) -> Shapes:
        return [tuple(lengths[a:b]) for a, b in pairwise(accumulate(ranks, initial=0))]

    def make(lengths: Lengths) -> Graph:
        own = iter(split(lengths))
        types = [TensorType(x, tuple(next(own))) if isinstance(x, DType) else x for x in kinds]
        return op_graph(name, types, attrs, _same_dtype)

    def shapes(lengths: Lengths) -> tuple[Shapes, Shapes]:
        whole = torch.broadcast_shapes(*split(lengths))
        return split(lengths), [whole if len(whole) == rank else [math.prod(whole)]]

    example = make(list(map(optimization_hint, lengths)))
    rank = len(example.output_shape(0))
    return Resizable(example, lengths, make, shapes)


# The compiler's front end records these calls whole, and its back end sees only the operator.
torch.compiler.allow_in_graph([_op, _call_kept])
_call = torch.compiler.disable(_traced_call)


def _is_tensor(x: object) -> bool:
    return isinstance(x, torch.Tensor)


def _is_followed(x: torch.Tensor) -> bool:
    return bool(
        (x.requires_grad and torch.is_grad_enabled())
        or torch.compiler.is_compiling()
        or torch.func.debug_unwrap(x) is not x
        or has_tangent(x)
    )


_PYTORCH = Framework("PyTorch tensor", _is_tensor, _is_followed)


def _concrete(x: Any) -> Any:
    """A graph holds its numbers, so the compiler is made to settle on them."""
    for symbolic, plain in (torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool):
        if isinstance(x, symbolic):
            return plain(x)
    return x


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _dtype_of(x: torch.Tensor) -> DType:
    return dtypes.parse(_dtype_name(x.dtype))


def _type_of(x: torch.Tensor) -> TensorType:
    return TensorType(_dtype_of(x), tuple(map(int, x.shape)))


def _type_or_number(x: Any) -> Any:
    return _type_of(x) if _is_tensor(x) else x


def _same_dtype(dtype: DType) -> DType:
    return dtype
