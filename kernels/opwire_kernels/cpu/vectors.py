"""What the CPU's loops add to the kernel language: memory, lanes, atomics and calls.

An address is an int64. Loads and stores need no alignment.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

from opwire_core import dtypes
from opwire_core.dtypes import DType, Kind, int32, int64
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    maximum,
    minimum,
    tree_leaves,
    tree_map,
    when,
    where,
)
from opwire_kernels.language.recording import current
from opwire_kernels.language.values import add

Integer = TypeVar("Integer", int, Value)

WORD = 8
WIDEST_LANES = 16
"""The most elements in a register, on any CPU and in any dtype that arithmetic is done in."""
AHEAD = 2048
"""How many bytes ahead of itself a loop prefetches, as a rule."""


class ActiveLanes(NamedTuple):
    """The lanes from `low` to below `high`. No memory is touched for the others."""

    low: Value | Literal[0]
    high: Value
    is_partial: bool = False
    """Whether some lanes are known to be left out. A loop then works out its mask only once."""


def lane_numbers(lanes: int, dtype: DType = int32) -> Value:
    return current().add_pure(Value("lane_numbers", dtype, lanes), ("lanes", lanes, dtype))


def shuffle(tree: Any, picks: Sequence[int]) -> Any:
    """A tree of vectors that have only the lanes with these numbers, in this order."""
    return tree_map(lambda x: x if x.lanes == 1 else pick(x, x, picks), tree)


def fold_lanes(combine: Callable[[Any, Any], Any], tree: Any, lanes: int, groups: int = 1) -> Any:
    """Combine each group of `lanes` into one: its lower half with its upper, again and again."""
    for half in (lanes >> k for k in range(1, lanes.bit_length())):
        lower = [lane for lane in range(groups * 2 * half) if not lane & half]
        tree = combine(shuffle(tree, lower), shuffle(tree, [lane + half for lane in lower]))
    return tree


def pick(x: Value, y: Value, picks: Sequence[int]) -> Value:
    """Shuffle two vectors into one. The lanes of `y` are numbered after those of `x`."""
    return add("shuffle", x.dtype, len(picks), x, _vector(y, x.lanes), attr=picks)


def join(trees: Sequence[Any]) -> Any:
    """One vector with the lanes of all these, in order. Any lanes after those are repeats."""
    while len(trees) > 1:
        both = partial(pick, picks=range(2 * tree_leaves(trees[0])[0].lanes))
        trees = list(map(partial(tree_map, both), trees[::2], [*trees[1::2], trees[-1]]))
    return trees[0]


def load(
    dtype: DType, address: Value, lanes: int = 1, active: ActiveLanes | None = None, fill: float = 0
) -> Element:
    """Load consecutive elements. The lanes that are not active get `fill`."""
    if dtype is dtypes.bool_:
        return load(dtypes.uint8, address, lanes, active, fill) != 0
    if dtype.kind is Kind.COMPLEX:
        if lanes == 1 and active is None:  # apart, so that a splat of either is one instruction
            half = dtypes.real_part(dtype)
            return Complex(load(half, address), load(half, address + half.itemsize))
        both = load(dtypes.real_part(dtype), address, 2 * lanes, _doubled(active))
        real, imag = (shuffle(both, range(part, 2 * lanes, 2)) for part in (0, 1))
        return Complex(
            where(active_mask(active, lanes), real, fill) if active and fill else real, imag
        )
    if active is None:
        return add("load", dtype, lanes, address)
    if active.is_partial:
        some = add("load", dtype, lanes, address, mask := active_mask(active, lanes))
        return where(mask, some, fill) if fill else some
    result = Variable(constant(0, dtype), lanes)
    with when(~_is_whole(active, lanes), is_rare=True):
        result.value = load(dtype, address, lanes, active._replace(is_partial=True), fill)
        _otherwise()
        result.value = load(dtype, address, lanes)
    return result.value


def store(address: Value, x: Element, lanes: int = 1, active: ActiveLanes | None = None) -> None:
    if isinstance(x, Complex):
        real, imag = (_vector(part, lanes) for part in tree_leaves(x))
        picks = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
        store(address, pick(real, imag, picks), 2 * lanes, _doubled(active))
        return
    x = _vector(x.to(dtypes.uint8) if x.dtype is dtypes.bool_ else x, lanes)
    if active is None:
        _effect("store", address, x)
    elif active.is_partial:
        _effect("store", address, x, active_mask(active, lanes))
    else:
        with when(~_is_whole(active, lanes), is_rare=True):
            store(address, x, lanes, active._replace(is_partial=True))
            _otherwise()
            store(address, x, lanes)


def copy_bytes(to: Value, source: Value, nbytes: Value) -> None:
    """C's `memmove`, which on many CPUs can write whole cache lines without reading them first."""
    _effect("copy_bytes", to, source, nbytes)


def words(address: Value, count: int) -> list[Value]:
    """Load `count` consecutive int64 values."""
    return [load(int64, address + WORD * index) for index in range(count)]


def spill(address: Value, tree: Any, lanes: int) -> None:
    """Save a tree to memory, in one word for each lane of each leaf."""
    for index, part in enumerate(tree_leaves(tree)):
        store(address + index * lanes * WORD, part, lanes)


def reload(address: Value, like: Any, lanes: int, only_lane: Value | None = None) -> Any:
    """Load what `spill` has saved."""
    offsets = iter(range(0, 1 << 30, lanes * WORD))

    def next_leaf(leaf: Value) -> Element:
        start = address + next(offsets)
        if only_lane is None:
            return load(leaf.dtype, start, lanes)
        return load(leaf.dtype, start + only_lane * leaf.dtype.itemsize)

    return tree_map(next_leaf, like)


def transposed(lines: Sequence[Any]) -> list[Any]:
    """Transpose a square of vectors: first its blocks that are 16 bytes wide, and then their grid.

    A CPU shuffles within 16 bytes, or moves such blocks whole, in one quick instruction.
    """
    side, lines = len(lines), list(lines)
    block = min(16 // tree_leaves(lines[0])[0].dtype.itemsize, side)

    def mix(first: int, second: int, picks: Sequence[int], shift: int) -> list[Any]:
        both = picks, [lane + shift for lane in picks]
        return [tree_map(partial(pick, picks=own), lines[first], lines[second]) for own in both]

    # In each block, a round interleaves the first half of the lines with the second.
    half = block // 2
    zipped = [lane - lane % block + lane % block // 2 + lane % 2 * side for lane in range(side)]
    for _ in range(block.bit_length() - 1):
        pairs = (mix(top, top + half, zipped, half) for top in range(side) if top % block < half)
        lines = list(chain.from_iterable(pairs))
    for gap in (block << k for k in range((side // block).bit_length() - 1)):
        swapped = [lane + side - gap if lane & gap else lane for lane in range(side)]
        for top in (top for top in range(side) if not top & gap):
            lines[top], lines[top + gap] = mix(top, top + gap, swapped, gap)
    return lines


def is_index(x: Value, length: Value) -> Value:
    """Whether `0 <= x < length`, in one unsigned comparison."""
    return add("unsigned_less", dtypes.bool_, x.lanes, x, length)


def prefetch(address: Value) -> None:
    """Start to bring a line into the cache. The address need not be valid."""
    _effect("prefetch", address)


def prefetch_ahead(address: Value, nbytes: int, ahead: int = AHEAD) -> None:
    """For a loop that takes `nbytes` at each turn: fetch what it will take `ahead` bytes later.

    The CPU's own prefetcher starts anew at each page.
    """
    for offset in range(ahead, ahead + nbytes, CACHE_LINE):
        prefetch(address + offset)


def pause(target: Target) -> None:
    """Tell the CPU that this is a spin-wait loop."""
    _effect("arm_pause" if target.is_arm else "x86_pause")


@contextmanager
def default_float_mode(target: Target) -> Iterator[None]:
    """In this block the thread keeps subnormals and rounds to nearest, whatever its own mode is.

    XLA flushes subnormals around a callback, and a thread that is started there inherits that.
    """
    # 0x1F80 is x86's MXCSR at start-up: every exception masked, and no other bit set.
    op, default = ("arm_swap_float_mode", 0) if target.is_arm else ("x86_swap_float_mode", 0x1F80)
    own = _effect(op, default)
    yield
    _effect(op, own)


def atomic_add(address: Value, amount: Value | int) -> Value:
    """Add to an int64 in memory. This and the next two give its old value."""
    return _effect("atomic_add", address, amount)


def atomic_exchange(address: Value, new: int) -> Value:
    return _effect("atomic_exchange", address, new)


def atomic_compare_exchange(address: Value, expected: Value, new: Value) -> Value:
    return _effect("atomic_compare_exchange", address, expected, new)


def atomic_load(address: Value) -> Value:
    return _effect("atomic_load", address)


def invoke(address: Value, *args: Value) -> None:
    """Call compiled code, whose arguments are all int64."""
    _effect("invoke", address, *args)


def call_python(name: str, *args: Value | int) -> Value:
    """Call a function of CPython's C API. Its arguments and any result count as int64."""
    return _effect("call_python", *args, attr=name)


def return_(result: Value) -> None:
    """Give a function an int64 result. This must be its last statement."""
    _effect("return", result)


def _otherwise() -> None:
    """Begin the `else` of a `when`."""
    current().blocks[-1].needs.append(add("otherwise", dtypes.bool_, 1))
    current().forget_block()


def _effect(op: str, *args: Value | int, attr: object = None) -> Value:
    values = tuple(each if isinstance(each, Value) else constant(each, int64) for each in args)
    return current().add(Value(op, int64, 1, values, attr), has_effect=True)


def _vector(x: Value, lanes: int) -> Value:
    return (
        x
        if x.lanes == lanes
        else current().add_pure(Value("splat", x.dtype, lanes, (x,)), ("splat", lanes, x.number))
    )


def _doubled(active: ActiveLanes | None) -> ActiveLanes | None:
    return active and active._replace(
        low=0 if isinstance(active.low, int) else active.low * 2, high=active.high * 2
    )


def _is_whole(active: ActiveLanes, lanes: int) -> Value:
    reaches = active.high >= lanes
    return reaches if isinstance(active.low, int) else reaches & (active.low <= 0)


def active_mask(active: ActiveLanes, lanes: int) -> Value:
    numbers = lane_numbers(lanes)
    high, low = (
        minimum(maximum(x, 0), lanes).to(int32) if isinstance(x, Value) else x
        for x in (active.high, active.low)
    )
    return numbers < high if isinstance(low, int) else (numbers < high) & (numbers >= low)
