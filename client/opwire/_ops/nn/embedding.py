"""Looking up the rows of a table."""

from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.grad_mode import no_grad
from opwire._ops.norms import norm
from opwire._ops.signatures import Name, aliases
from opwire._tensor.dispatch import call, checked, type_of
from opwire._tensor.indexing import gathering
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError


@aliases(input="x")
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: Name = None,
) -> Tensor:
    """The rows of `weight` at the integers `x`. `padding_idx` gives zeros, and has no gradient.

    With `max_norm`, the rows that are looked up are first scaled down to that norm, in place. The
    gradient is dense, so `sparse` only marks `weight` for the `lazy_mode` of `Adam`.

    >>> embedding(opwire.to_tensor([1, 0]), opwire.to_tensor([[1.0], [2.0]])).tolist()
    [[2.0], [1.0]]
    """
    if type_of(x).dtype.kind is not Kind.INTEGER:
        raise InvalidDTypeError(f"embedding: x is {x._type.dtype}; expected an integer dtype")
    if checked(weight, "weight").ndim != 2:
        raise InvalidShapeError(f"embedding: weight has shape {weight.shape}; expected a matrix")
    count = weight.shape[0]
    if padding_idx is not None and not -count <= padding_idx < count:
        raise InvalidArgumentError(f"embedding: padding_idx is {padding_idx}, for {count} rows")
    if scale_grad_by_freq:
        raise InvalidArgumentError("embedding: opwire leaves out scale_grad_by_freq")
    if sparse:
        vars(weight)["_is_sparse"] = True
    if max_norm:
        with no_grad():
            rows = embedding(x, weight)
            sizes = norm(rows, norm_type, -1, keepdim=True)
            weight[x] = (sizes > max_norm).where(rows * (max_norm / (sizes + 1e-7)), rows)
    padding = [] if padding_idx is None else [int(padding_idx) % count]
    return call(Composite(_embedding), weight, x, *padding)


def _embedding(weight: Tracer, x: Tracer, *padding: Tracer) -> Tracer:
    rows = gathering.look_up(weight, x)
    for index in padding:
        rows = where(x.cast(dtypes.int64).op("equal", index).reshape([*x.shape, 1]), False, rows)
    return rows
