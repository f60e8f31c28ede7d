"""What layers do to their inputs, beside activations and norms."""

from opwire._graph.tape import GRAD_ENABLED, Handle, record
from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import Axes
from opwire._ops import draws
from opwire._ops.nn.layouts import channel_axis
from opwire._ops.products import matmul
from opwire._ops.signatures import Dims, Name, Out, aliases
from opwire._ops.stable import read_norm_order, scaled_norm
from opwire._tensor.arguments import read_axes, read_integer
from opwire._tensor.dispatch import call, overwrite, type_of, write_out
from opwire._tensor.indexing import gathering
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.attributes import normalize_axis
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show


@aliases(input="x")
def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: Name = None) -> Tensor:
    """A new last axis in float32, with 1 at each label and 0 elsewhere.

    A label outside 0 to below `num_classes` fails the read. With no `num_classes`, `x` is read now.

    >>> one_hot(opwire.to_tensor([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    if type_of(x).dtype.kind is not Kind.INTEGER:
        raise InvalidDTypeError(f"one_hot: x is {x._type.dtype}; expected an integer dtype")
    if (count := read_integer(num_classes, "one_hot: num_classes")) == -1:
        count = int(x.max()) + 1
    if count < 1:
        raise InvalidArgumentError(f"one_hot: num_classes is {count}; expected 1 or more")
    return call(Composite(_one_hot, (count,)), x)


def _one_hot(count: int, x: Tracer) -> Tracer:
    classes = x.trace.arange(count)
    labels = gathering.look_up(classes, x)  # This only checks them.
    return labels.reshape([*x.shape, 1]).op("equal", classes).cast(dtypes.float32)


@aliases(input="x")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: Name = None) -> Tensor:
    """`x @ weight + bias`. As in Paddle, `weight` has a row for each input.

    >>> linear(opwire.ones([2]), opwire.to_tensor([[1.0], [2.0]]), opwire.ones([1])).tolist()
    [4.0]
    """
    return matmul(x, weight) if bias is None else call(Composite(_linear), x, weight, bias)


def _linear(x: Tracer, weight: Tracer, bias: Tracer) -> Tracer:
    """A 16-bit product meets the bias before it is rounded, since only their sum need fit."""
    dtype = dtypes.promote(x.dtype, weight.dtype)
    if dtypes.computed_as(dtype) is dtype:
        return x.op("matmul", weight) + bias
    total = x.widen().op("matmul", weight.widen()) + bias
    is_wider = bias.shape or bias.dtype.kind is Kind.COMPLEX
    return total.cast(dtypes.promote(dtype, bias.dtype) if is_wider else dtype)


@aliases(input="x")
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: Dims = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: Name = None,
) -> Tensor:
    """While `training`, zero each element with the chance `p`, or each slice along `axis`.

    The rest are divided by `1 - p`. With the mode `"downscale_in_infer"` they are not, and outside
    training `x` is multiplied by it.

    >>> dropout(opwire.ones([2]), 1.0).tolist()
    [0.0, 0.0]
    """
    if isinstance(p, Tensor):
        p = p.item()
    if not 0 <= p <= 1:
        raise InvalidArgumentError(f"dropout: p is {p}; expected a chance from 0 to 1")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise InvalidArgumentError(
            f"dropout: mode is {show(mode)}; expected 'upscale_in_train' or 'downscale_in_infer'"
        )
    upscales, shape = mode == "upscale_in_train", type_of(x).shape
    if not p or (upscales and not training):
        return x.clone() if p and axis is None and not inplace else x  # as in Paddle
    if training:
        named = read_axes(axis, "dropout") or range(len(shape))
        axes = frozenset(normalize_axis(each, len(shape), "dropout: axis") for each in named)
        numbers = draws.threshold(p), 1.0 - p if upscales and p < 1 else 1.0
        operands: list[Handle | complex] = [x._handle, draws.next_key(x), *numbers]
        result = Tensor._wrap(record(Composite(_dropout, (axes,)), operands, GRAD_ENABLED.get()))
    else:
        result = x * (1 - p)
    return overwrite(x, result) if inplace else result


def _dropout(
    axes: frozenset[int], x: Tracer, key: Tracer, threshold: Tracer, divisor: Tracer
) -> Tracer:
    """The gradient draws the mask again from the key, so no mask is ever stored."""
    shape = tuple(length if axis in axes else 1 for axis, length in enumerate(x.shape))
    return where(draws.sample(draws.is_below, shape, key, threshold), 0, x / divisor)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    """`dropout` of whole channels of images."""
    if len(shape := type_of(x).shape) != 4:
        raise InvalidShapeError(f"dropout2d: got shape {list(shape)}; expected 4 axes")
    return dropout(x, p, [0, channel_axis(data_format, "dropout2d")], training)


@aliases(input="x", dim="axis", eps="epsilon")
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Out = None,
    name: Name = None,
) -> Tensor:
    """`x / max(norm(x), epsilon)` along `axis`.

    >>> normalize(opwire.to_tensor([[0.0, -1e30]])).tolist()
    [[0.0, -1.0]]
    """
    composite = Composite(_normalize, (read_norm_order(p), read_axes(axis, "normalize")))
    return write_out(call(composite, x, epsilon), out)


def _normalize(p: float, axes: Axes | None, x: Tracer, epsilon: Tracer) -> Tracer:
    wide = x.double()
    length, scale = scaled_norm(p, axes, wide, x.dtype)
    if scale:
        wide, epsilon = wide / scale, epsilon / scale
    return (wide / length.op("maximum", epsilon)).cast(x.inexact_dtype)
