"""Drawing random numbers on the server: `threefry`'s bits, and the distributions made of them.

An element's bits depend on the draw's key and on the element's position in row-major order.
A distribution is a function of the key, of those positions, and of its own numbers.
"""

import math
from collections.abc import Callable, Hashable

import ml_dtypes
import numpy as np

from opwire._graph.random_keys import KEY_SOURCE, STREAM, Key
from opwire._graph.sources import from_array
from opwire._graph.static_graph import BUILDING, Supplied
from opwire._graph.tape import Handle, record
from opwire._graph.tracing import Composite, Trace, Tracer, where
from opwire._graph.values import LazyValue
from opwire._tensor.devices import PlaceLike, device_for
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import DType, Kind
from opwire_core.graph import Shape
from opwire_core.ops.partial_shapes import UNKNOWN

_SMALL = 1 << 16
"""Up to this many positions come from one plain range, whose memory is too small to matter."""


def next_key(*operands: Tensor) -> Key:
    """The key for a draw that these tensors take part in."""
    if source := KEY_SOURCE.get():
        return source.next_key()
    if BUILDING.renews_draws or any(x._type.is_variable for x in operands):
        return _renewed_key()
    return STREAM.next_key()


def _renewed_key() -> Handle:
    """A key that changes at each run of a static graph."""

    def new() -> LazyValue:
        return from_array(np.array(STREAM.next_key(), np.int64), None).value

    key = new()

    def supply(is_run: bool) -> LazyValue:
        nonlocal key
        key = new() if is_run else key
        return key

    return Handle(Supplied(key.type, supply))


def draw(
    distribution: Callable[..., Tracer],
    parameters: tuple[Hashable, ...],
    shape: Shape | Tensor,
    *numbers: complex,
    place: PlaceLike | None = None,
    key: Key | None = None,
) -> Tensor:
    """Record a draw. A tensor in place of `shape` gives its shape, and its place unless told."""
    like = [shape] if isinstance(shape, Tensor) else []
    device = like[0]._type.device if like and place is None else device_for(place)
    operands: list[Handle | complex] = [next_key(*like) if key is None else key, *numbers]
    each = Composite(distribution, parameters)
    if like and UNKNOWN in like[0].shape:
        composite = Composite(_sample_like, (each,), device=device, label=each.name)
        return Tensor._wrap(record(composite, [like[0]._handle, *operands], False))
    lengths = shape._type.shape if isinstance(shape, Tensor) else shape
    composite = Composite(sample, (each, lengths), device=device, label=each.name)
    return Tensor._wrap(record(composite, operands, False))


def sample(
    distribution: Callable[..., Tracer], shape: Shape, key: Tracer, *numbers: Tracer
) -> Tracer:
    return distribution(key, _positions(key.trace, shape), *numbers).reshape(shape)


def _sample_like(distribution: Composite, like: Tracer, *operands: Tracer) -> Tracer:
    return sample(distribution.__call__, like.shape, *operands)


def _positions(trace: Trace, shape: Shape) -> Tracer:
    """0, 1, 2 and so on, as the sum of two short ranges, which fuses where one long range can't.

    It has `shape`, unless only another shape of that size can be cut in two that are short. The cut
    is as late as can be, so that a new batch size or sequence length seldom changes the steps.
    """
    if UNKNOWN in shape:
        return trace.arange(UNKNOWN).op("reshape", shape=shape)
    size = math.prod(shape)

    def makes_short_ranges(axis: int) -> bool:
        return max(math.prod(shape[:axis]), math.prod(shape[axis:])) <= max(_SMALL, size // 16)

    cut = next(filter(makes_short_ranges, reversed(range(len(shape) or 1))), None)
    if cut is None:
        columns = math.gcd(size, 2**10 * 3 * 5 * 7)
        shape, cut = (size // columns, columns), 1
    outer, inner = shape[:cut], shape[cut:]
    rows = trace.arange(math.prod(outer)).reshape(outer + (1,) * len(inner))
    return rows * math.prod(inner) + trace.arange(math.prod(inner)).reshape(inner)


def bits(key: Tracer, positions: Tracer) -> Tracer:
    return key.op("threefry", positions)


def _fraction(random_bits: Tracer, digits: int, dtype: DType) -> Tracer:
    """A uniform number from 0 to below 1, made from so many of the low bits."""
    return random_bits.op("bitwise_and", 2**digits - 1).cast(dtype) * 2.0**-digits


def rand(dtype: DType, key: Tracer, positions: Tracer) -> Tracer:
    """Uniform numbers on a grid that the dtype holds exactly, so that none rounds up to 1."""
    digits = ml_dtypes.finfo(dtype.numpy).nmant + 1  # type: ignore[no-untyped-call]
    return _fraction(bits(key, positions), digits, dtypes.computed_as(dtype)).cast(dtype)


def uniform(
    dtype: DType, key: Tracer, positions: Tracer, low: Tracer, high: Tracer, last: Tracer
) -> Tracer:
    """`last` is the greatest number below `high`, since rounding can reach `high` itself."""
    share = rand(dtypes.computed_as(dtype), key, positions)
    between = share.op("multiply_add", high, (1 - share) * low)  # `high - low` could overflow.
    return between.cast(dtype).op("maximum", low).op("minimum", last)


def randn(dtype: DType, key: Tracer, positions: Tracer) -> Tracer:
    """The Box-Muller transform. In float32, 40 bits give the radius and the rest the angle."""
    work, first = dtypes.computed_as(dtypes.real_part(dtype)), bits(key, positions)
    if work is dtypes.float32:
        digits, second = 40, first.op("bitwise_and", -(2**40))
    else:
        digits, second = 62, bits(key, -1 - positions)
    logarithm = (_fraction(first, digits, work) + 2.0 ** -(digits + 1)).op("log")
    angle = second.cast(work) * (math.pi / 2**63)
    if dtype.kind is Kind.COMPLEX:
        radius = (-logarithm).op("sqrt")
        return (radius * angle.op("cos")).op("complex", radius * angle.op("sin"))
    return ((logarithm * -2).op("sqrt") * angle.op("cos")).cast(dtype)


def normal(dtype: DType, key: Tracer, positions: Tracer, mean: Tracer, std: Tracer) -> Tracer:
    standard = randn(dtypes.computed_as(dtype), key, positions)
    return standard.op("multiply_add", std, mean).cast(dtype)


def randint_rounds(limit: int) -> int:
    """How many candidates `randint` needs, for all to be rejected with a chance below 2 ** -32."""
    rejected = 2**63 - 1 - limit
    return math.ceil(32 / (64 - math.log2(rejected))) if rejected else 1


def randint(
    dtype: DType,
    rounds: int,
    is_vast: bool,
    key: Tracer,
    positions: Tracer,
    offset: Tracer,
    span: Tracer,
    limit: Tracer,
) -> Tracer:
    """Bits above `limit` are drawn again, since they would favour some of the `span` integers.

    A vast span is one that int64 can't hold. Then the bits up to `limit` are as many as it is.
    """
    chosen = candidate = bits(key, positions)
    for _ in range(rounds - 1):
        candidate = bits(key, candidate)
        chosen = where(chosen <= limit, chosen, candidate)
    inside = chosen.op("minimum", limit) if is_vast else chosen.op("remainder", span)
    return (inside + offset).cast(dtype)


def threshold(chance: float) -> int:
    """The limit for which `is_below` is true with this chance."""
    return round(chance * 2**62)


def is_below(key: Tracer, positions: Tracer, threshold: Tracer) -> Tracer:
    return bits(key, positions).op("bitwise_and", 2**62 - 1) < threshold
