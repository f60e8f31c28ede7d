"""Changing the size of pictures: by interpolation, or by trading pixels for channels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import product
from opwire._missing_names import left_out
from opwire._ops.nn import pooling
from opwire._ops.nn.sliding import Format, count_along
from opwire._ops.signatures import Name, aliases
from opwire._tensor.arguments import Integers, read_integer, read_integers, read_number
from opwire._tensor.dispatch import call, type_of
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show
from opwire_core.ops.partial_shapes import UNKNOWN

_Scales = float | Sequence[float] | Tensor
_RANKS = {
    "nearest": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
    "area": (3, 4),
}
_FORMATS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


class _Resize(NamedTuple):
    mode: str
    first_axis: int
    sizes: tuple[int, ...]
    scales: tuple[float, ...]
    """Either this or `sizes` is empty."""
    recomputes_scales: bool
    align_corners: bool
    align_mode: int

    def ratio(self, axis: int, old: int, new: int) -> float:
        """The distance in `x` between two neighbours of the result."""
        if new == 1 and (self.align_corners or self.mode != "linear"):  # as in Paddle
            return 0.0
        if self.align_corners:
            return (old - 1) / (new - 1)
        return 1 / self.scales[axis] if self.scales and not self.recomputes_scales else old / new


@aliases(input="x")
def interpolate(
    x: Tensor,
    size: Integers | None = None,
    scale_factor: _Scales | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int | None = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: Name = None,
) -> Tensor:
    """`x`, resized to `size` or by `scale_factor` along all axes but the batch and the channels.

    `mode` is `"nearest"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"` or `"area"`. Linear
    modes line up the pictures' outer edges; with `align_corners`, the centres of their corner
    pixels; and with an `align_mode` of 1, the centres of their first pixels.

    >>> interpolate(opwire.to_tensor([[[0.0, 4.0]]]), [4], mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    # In Paddle's other signature, `recompute_scale_factor` and `antialias` come here.
    if type(align_mode) is not int:
        recompute_scale_factor, antialias = bool(align_mode), antialias or bool(data_format)
        align_mode, data_format = 0, None
    rank, mode = len(type_of(x).shape), str(mode).lower()
    if rank not in _RANKS.get(mode, ()):
        fitting = ", ".join(repr(each) for each, ranks in _RANKS.items() if rank in ranks)
        raise InvalidArgumentError(
            f"interpolate: mode is {show(mode)}; x has {rank} axes, which suits {fitting or 'none'}"
        )
    layout = str(data_format or _FORMATS[rank][0]).upper()
    faults = {
        f"data_format is {show(data_format)}; expected one of {_FORMATS[rank]}": (
            layout not in _FORMATS[rank]
        ),
        "give either size or scale_factor": (size is None) == (scale_factor is None),
        "the mode 'area' needs a size": mode == "area" and size is None,
        "align_corners has no meaning for the mode 'nearest'": align_corners and mode == "nearest",
        f"align_mode is {align_mode}; expected 0 or 1": align_mode not in (0, 1),
        left_out("antialiasing"): antialias,
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InvalidArgumentError(f"interpolate: {fault}")
    given: Any = read_integers(size, "interpolate: size") if scale_factor is None else scale_factor
    listed = given.tolist() if hasattr(given, "tolist") else given
    numbers: Any = [
        read_number(each, "interpolate: scale_factor")
        for each in (listed if isinstance(listed, Sequence) else [listed])
    ]
    if len(numbers) not in (1, rank - 2) or not all(0 < n.real < np.inf for n in numbers):
        raise InvalidArgumentError(
            f"interpolate: got {numbers}; expected a number above 0 for each of {rank - 2} axes"
        )
    numbers, is_last = tuple(numbers) * ((rank - 2) // len(numbers)), layout == _FORMATS[rank][1]
    if mode == "area":
        pool = pooling._Adaptive.of(Format("interpolate", rank - 2, is_last), numbers)
        return call(Composite(pooling._adaptive_avg_pool, (pool,), label="interpolate"), x)
    sizes, scales = (numbers, ()) if scale_factor is None else ((), numbers)
    flags = bool(recompute_scale_factor), bool(align_corners), align_mode
    return call(Composite(_interpolate, (_Resize(mode, 2 - is_last, sizes, scales, *flags),)), x)


def upsample(
    x: Tensor,
    size: Integers | None = None,
    scale_factor: _Scales | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: Name = None,
) -> Tensor:
    """`interpolate`.

    >>> upsample(opwire.to_tensor([[[[1.0, 2.0]]]]), scale_factor=[1, 2]).tolist()
    [[[[1.0, 1.0, 2.0, 2.0]]]]
    """
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def _interpolate(resize: _Resize, x: Tracer) -> Tracer:
    """One axis at a time, from the last, whose gathers cost the most for each element."""
    if resize.mode != "nearest" and x.dtype not in dtypes.FLOATS:
        raise InvalidDTypeError(f"interpolate: x is {x.dtype}; expected a float dtype")
    old = x.shape[resize.first_axis :][: x.rank - 2]
    new = resize.sizes or tuple(
        UNKNOWN if n == UNKNOWN else int(n * scale)
        for n, scale in zip(old, resize.scales, strict=True)
    )
    if 0 in old + new:
        raise InvalidShapeError(f"interpolate: can't resize {list(old)} to {list(new)}")
    out = x if resize.mode == "nearest" else x.widen()
    for n in reversed(range(len(new))) if new != old else ():
        ratio = 1 if UNKNOWN in (old[n], new[n]) else resize.ratio(n, old[n], new[n])
        if ratio != 1 or old[n] != new[n]:
            out = _resized(resize, out, resize.first_axis + n, new[n], ratio)
    return out.cast(x.dtype)


def _resized(resize: _Resize, x: Tracer, axis: int, length: int, ratio: float) -> Tracer:
    def at(position: Tracer) -> Tracer:
        index = position.cast(dtypes.int64).op("minimum", x.shape[axis] - 1).op("maximum", 0)
        return x.op("gather", index, axis=axis)

    steps = count_along(x, axis, length)
    if resize.mode == "nearest":  # Paddle's choice between two pixels follows from float32.
        return at(steps.cast(dtypes.float32) * ratio)
    is_cubic = resize.mode == "bicubic"
    shift = 0.5 * (not resize.align_corners and (is_cubic or resize.align_mode == 0))
    place = (steps.double() + shift) * ratio - shift
    place = place if is_cubic else place.op("maximum", 0)
    whole = place.op("floor")
    t = place - whole
    weights = {0: 1 - t, 1: t}
    if is_cubic:  # Keys's kernel, with a = -0.75
        weights = {n: (d * 1.25 - 2.25) * d * d + 1 for n, d in ((0, t), (1, 1 - t))}
        weights |= {n: ((d * -0.75 + 3.75) * d - 6) * d + 3 for n, d in ((-1, t + 1), (2, 2 - t))}
    # A pixel whose weight is 0 has no bearing, even if it is infinite.
    first, *rest = (where(~w, 0, at(whole + n)) * w.cast(x.dtype) for n, w in weights.items())
    return sum(rest, first)


def _shuffled(name: str, x: Tensor, given: object, data_format: str) -> Tensor:
    if (factor := read_integer(given, f"{name}: the factor")) < 1:
        raise InvalidArgumentError(f"{name}: got {factor}; expected 1 or more")
    return call(Composite(_shuffle, (Format.of(name, 2, data_format), factor), label=name), x)


def _shuffle(form: Format, n: int, given: Tracer) -> Tracer:
    x = form.pictures(given)
    batch, channels, height, width = x.shape

    def over(length: int, divisor: int) -> int:
        if length != UNKNOWN and length % divisor:
            raise InvalidShapeError(
                f"{form.name}: {divisor} doesn't divide the {length} of {list(given.shape)}"
            )
        return length if length == UNKNOWN else length // divisor

    # `split` is transposed, and each list in `joined` then becomes one axis.
    if form.name == "pixel_shuffle":
        split, joined = [over(channels, n * n), n, n, height, width], [[1], [4, 2], [5, 3]]
    elif form.name == "pixel_unshuffle":
        split, joined = [channels, over(height, n), n, over(width, n), n], [[1, 3, 5], [2], [4]]
    else:
        split, joined = [n, over(channels, n), height, width], [[2, 1], [3], [4]]
    x = x.reshape((batch, *split))
    shape = (batch, *(product(x.shape[axis] for axis in axes) for axes in joined))
    return form.restored(
        x.transpose((0, *(axis for axes in joined for axis in axes))).reshape(shape)
    )


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    """Turn each `upscale_factor ** 2` channels into a square of pixels.

    >>> pixel_shuffle(opwire.arange(4).reshape([1, 4, 1, 1]), 2).tolist()
    [[[[0, 1], [2, 3]]]]
    """
    return _shuffled("pixel_shuffle", x, upscale_factor, data_format)


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    """Undo `pixel_shuffle`.

    >>> pixel_unshuffle(opwire.ones([1, 1, 2, 2]), 2).shape
    [1, 4, 1, 1]
    """
    return _shuffled("pixel_unshuffle", x, downscale_factor, data_format)


def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: Name = None) -> Tensor:
    """Split the channels into `groups`, and take one from each in turn.

    >>> channel_shuffle(opwire.arange(4).reshape([1, 4, 1, 1]), 2).flatten().tolist()
    [0, 2, 1, 3]
    """
    return _shuffled("channel_shuffle", x, groups, data_format)
