"""Padding."""

from opwire._graph import sources
from opwire._graph.tracing import Composite, Tracer
from opwire._ops.signatures import Name, aliases
from opwire._tensor.arguments import Integers, read_integers, read_number
from opwire._tensor.dispatch import call, type_of
from opwire._tensor.indexing import slicing
from opwire._tensor.indexing.slicing import END, BasicIndex
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show
from opwire_core.ops.partial_shapes import UNKNOWN
from opwire_core.ops.slices import with_length

_MODES = "constant", "reflect", "replicate", "circular"
_CHANNELS_LAST = {"NLC", "NHWC", "NDHWC"}
_CHANNELS_FIRST = {"NCL", "NCHW", "NCDHW"}


@aliases(input="x")
def pad(
    x: Tensor,
    pad: Integers,
    mode: str = "constant",
    value: float | Tensor = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: Name = None,
) -> Tensor:
    """`x`, with so many of `value` before and after some axes. A negative count cuts.

    `pad` has two counts for each axis, from the last axis back. As in Paddle, it runs from the
    first axis on if it covers them all, and skips a `data_format`'s last axis, the channels, if it
    covers all but two. The other modes take the padding from `x`: `"reflect"` mirrors it about its
    ends, `"replicate"` repeats them, and `"circular"` wraps round.

    >>> pad(opwire.to_tensor([[1, 2]]), [1, 0], value=9).tolist()
    [[9, 1, 2]]
    """
    if mode not in _MODES:
        raise InvalidArgumentError(f"pad: mode is {show(mode)}; expected one of {_MODES}")
    counts, rank = read_integers(pad, "pad: pad"), len(type_of(x).shape)
    if len(counts) % 2 or len(counts) > 2 * rank:
        raise InvalidArgumentError(
            f"pad: got {list(counts)}; expected pairs, for {rank} axes at most"
        )
    layout = data_format.upper() if isinstance(data_format, str) else data_format
    if layout is not None and layout not in _CHANNELS_FIRST | _CHANNELS_LAST:
        raise InvalidArgumentError(
            f"pad: data_format is {show(data_format)}; expected one like 'NCHW'"
        )
    pairs = list(zip(counts[::2], counts[1::2], strict=True))
    if len(pairs) < rank or not pad_from_left_axis:
        skips_channels = layout in _CHANNELS_LAST and 0 < len(pairs) == rank - 2
        pairs = [*pairs[::-1], *[(0, 0)] * skips_channels]
    margins = (*[(0, 0)] * (rank - len(pairs)), *pairs)
    if mode != "constant":
        return call(Composite(_pad_from_inside, (mode, margins), label="pad"), x)
    if isinstance(value, Tensor):
        return call(Composite(_pad, (margins,)), x, value.reshape([]).to(x.dtype))
    filler = sources.element(read_number(value, "pad: value"), x._type.dtype)
    return call(Composite(_pad, (margins,)), x, filler)


def _pad(margins: tuple[tuple[int, int], ...], x: Tracer, filler: Tracer) -> Tracer:
    shape = [n if n == UNKNOWN else n + sum(pair) for n, pair in zip(x.shape, margins, strict=True)]
    if any(new < 0 <= old for new, old in zip(shape, x.shape, strict=True)):
        raise InvalidShapeError(f"pad: that would cut more than all of {list(x.shape)}")

    def inside(sign: int) -> BasicIndex:
        return tuple((max(sign * a, 0), -max(sign * b, 0) or END, 1) for a, b in margins)

    return slicing.assign_by_index(inside(1), filler.expand(shape), slicing.index(inside(-1), x))


def _pad_from_inside(mode: str, margins: tuple[tuple[int, int], ...], x: Tracer) -> Tracer:
    for axis, (before, after) in enumerate(margins):
        if not (before or after) or (length := x.shape[axis]) == UNKNOWN:
            continue
        most = {"reflect": length - 1, "circular": length}.get(mode, END * bool(length))
        if max(before, after) > most or length + before + after < 0:
            raise InvalidShapeError(
                f"pad: an axis of {length} is too short for {mode!r} by {before} and {after}"
            )
        cuts = {
            "reflect": [(before, 0, -1), (-2, -2 - after, -1)],
            "replicate": [(0, 1, 1), (-1, END, 1)],
            "circular": [(-before, END, 1), (0, after, 1)],
        }[mode]
        middle = max(-before, 0), length + min(after, 0), 1
        first, last, kept = (
            slicing.index(slicing.along_axis(axis, cut, x.rank), x) for cut in (*cuts, middle)
        )
        parts = [(first, before), (kept, kept.shape[axis]), (last, after)]
        head, *rest = (
            y.expand(with_length(y.shape, axis, n)) for y, n in parts if n > 0 or y is kept
        )
        x = head.op("concat", *rest, axis=axis)
    return x


def zeropad2d(x: Tensor, padding: Integers, data_format: str = "NCHW", name: Name = None) -> Tensor:
    """`pad` with zeros, by left, right, top and bottom.

    >>> zeropad2d(opwire.ones([1, 1, 1, 1]), [1, 0, 0, 0]).tolist()
    [[[[0.0, 1.0]]]]
    """
    return pad(x, padding, data_format=data_format)
