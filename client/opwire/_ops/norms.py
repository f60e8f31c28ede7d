"""Vector norms, with no overflow or underflow on the way."""

from typing import Any

from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import Axes
from opwire._missing_names import left_out
from opwire._ops.arithmetic import cast
from opwire._ops.signatures import Dims, Name, Out, aliases, method
from opwire._ops.stable import read_norm_order, scaled_norm
from opwire._tensor.arguments import read_axes
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.dispatch import call, write_out
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show


@method(input="x", A="x", ord="p", dim="axis")
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Dims = None,
    keepdim: bool = False,
    out: Out = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """The `p`-norm along one axis or of the flattened tensor, or the Frobenius norm over two axes.

    `p` is any number, `inf`, `-inf` or `"fro"`, and by default 2. The gradient at 0 is 0.

    >>> norm(opwire.to_tensor([[3.0, 4.0], [0.0, 1e30]]), axis=1).tolist()[0]
    5.0
    """
    axes, is_frobenius = read_axes(axis, "norm"), p is None or p == "fro"
    if not is_frobenius and (isinstance(p, str) or (axes and len(axes) == 2)):
        raise InvalidArgumentError(
            f"norm: p is {show(p)}, but {left_out('matrix norms')} other than 'fro'; "
            "linalg.vector_norm takes several axes as one vector"
        )
    order: Any = 2 if is_frobenius else p
    return vector_norm(x, order, axes, keepdim, dtype=dtype, out=out)


@aliases(input="x", ord="p", dim="axis")
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Dims = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor:
    """`sum(abs(x) ** p) ** (1 / p)`, over some axes or all.

    >>> vector_norm(opwire.to_tensor([[3.0], [-4.0]]), 1, [0, 1]).item()
    7.0
    """
    composite = Composite(_norm, (read_norm_order(p), read_axes(axis, "norm"), bool(keepdim)))
    return write_out(call(composite, x if dtype is None else cast(x, dtype)), out)


@method(x1="x", x2="y")
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: Name = None,
) -> Tensor:
    """The `p`-norm of each row of `x` less each row of `y`. No `compute_mode` costs it digits.

    >>> cdist(opwire.to_tensor([[3.0, 4.0]]), opwire.zeros([2, 2])).tolist()
    [[5.0, 5.0]]
    """
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1]:
        raise InvalidShapeError(f"cdist: got {x.shape} and {y.shape}; expected rows of one length")
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _norm(p: float, axes: Axes | None, keepdim: bool, x: Tracer) -> Tracer:
    if p == 1:  # A sum needs no scale, which would cost its least terms their gradients.
        total = x.double().op("abs").op("sum", axis=axes, keepdim=keepdim)
        return total.cast(dtypes.real_part(x.inexact_dtype))
    length, scale = scaled_norm(p, axes, x.double(), x.dtype)
    if scale:
        length *= scale
    kept = length if keepdim else length.op("sum", axis=axes)
    return kept.cast(dtypes.real_part(x.inexact_dtype))
