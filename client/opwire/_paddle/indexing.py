"""`x[index]` and `x[index] = value`.

As in Paddle, integers, slices and None are applied first, and give a view. Integer tensors and
lists then pick from that as they do in NumPy, and give a copy.
"""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opwire._arrays import as_array, private_array
from opwire._graph import sources
from opwire._graph.scripts import Spelling, Term, where
from opwire._graph.tape import TAPING, Handle, record
from opwire._graph.value_types import fits
from opwire._paddle import positions
from opwire._paddle.dispatch import as_element, operand_of
from opwire._paddle.missing import left_out
from opwire._paddle.parts import Pins
from opwire._paddle.positions import END, WHOLE, Basic, Cut
from opwire._paddle.state import T, TensorState
from opwire._paddle.storage import Storage
from opwire._paddle.views import Lens, View
from opwire_core import dtypes
from opwire_core.errors import (
    IndexOutOfRangeError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    show,
)
from opwire_core.graph import Shape


class _Index(NamedTuple):
    """An index, sorted by kind. The keys are axes of `x[basic]`, which leaves those whole."""

    basic: Basic
    points: dict[int, Handle]
    """0-d integer tensors. Each acts as an integer, although only the server knows which."""
    arrays: dict[int, Handle]
    """Integer tensors and masks. Their axes are counted once the points are applied."""


def get_item(x: T, given: object) -> T:
    index = _parse(given, x._type.shape)
    if any(each.value.type.dtype is dtypes.bool_ for each in index.arrays.values()):
        raise InvalidDTypeError(
            f"x[mask]: {left_out('shapes that depend on data')}; "
            "use where(mask, x, 0), or x.numpy()[mask.numpy()]"
        )
    if not index.arrays or index.basic.count(WHOLE) < len(index.basic):
        x = view_at(x, index.basic)
    for lens in _point_lenses(index):
        x = x._view(lens)
    if not index.arrays:
        return x
    spelling = Spelling(positions.gather, (tuple(index.arrays),))
    return x._of(record(spelling, [x._handle, *index.arrays.values()], TAPING.get()))


def set_item(x: TensorState, given: object, value: object) -> None:
    index, taping = _parse(given, x._type.shape), TAPING.get()
    if isinstance(value, list | tuple):
        value = private_array(value, x._type.dtype)
    contents = operand_of(value)
    if not isinstance(contents, Handle):
        contents = as_element(contents, x._type.dtype)
    parent = x._linked()
    pins = _as_pins(parent, index.basic)
    if isinstance(contents, Handle):
        gives_origin = taping and contents.origin is not None and not parent.follows
        pins = None if gives_origin or contents.value.type.is_variable else pins
    taping = taping and (parent.follows or not pins)
    target = View(parent, _lens(index.basic), pins, True)
    for lens in _point_lenses(index):
        target = View(target, lens, None, True)
    if index.arrays:
        operands = target.handle(), *index.arrays.values(), contents
        contents = record(Spelling(_assign, (tuple(index.arrays),)), [*operands], taping)
    parent.storage.warn_if_copy()
    target.write(contents, taping)


def view_at(x: T, basic: Basic) -> T:
    return x._view(_lens(basic), _as_pins(x._linked(), basic))


def _lens(basic: Basic) -> Lens:
    return Lens(
        Spelling(positions.index, (basic,), on_host=positions.index_on_host),
        Spelling(positions.assign_by_index, (basic,)),
    )


def _point_lenses(index: _Index) -> Iterator[Lens]:
    for axis, point in reversed(index.points.items()):
        axes = (axis,)
        yield Lens(
            Spelling(positions.gather, (axes,)),
            Spelling(positions.scatter, ("scatter", axes)),
            (point,),
        )


def _as_pins(parent: Storage | View, basic: Basic) -> Pins | None:
    """The part of the storage that `basic` selects, if integers alone have led there."""
    whole = parent.storage.type
    is_by_integers = all(item is WHOLE or type(item) is int for item in basic)
    if whole.is_variable or not is_by_integers or not parent.pins:
        return None
    pinned = dict(zip(*parent.pins, strict=True))
    free = [axis for axis in range(len(whole.shape)) if axis not in pinned]
    for axis, item in zip(free, basic, strict=True):
        if isinstance(item, int):
            pinned[axis] = item % whole.shape[axis]
    axes = tuple(sorted(pinned))
    return Pins(axes, tuple(pinned[axis] for axis in axes)) if axes else None


def _assign(axes: tuple[int, ...], x: Term, *operands: Term) -> Term:
    *indices, value = operands
    if all(each.dtype is not dtypes.bool_ for each in indices):
        return positions.scatter("scatter", axes, x, *operands)
    mask, start = indices[0], axes[0]
    after = x.shape[start + mask.rank :]
    # How many elements the mask selects is not known, so the value can't vary among them.
    if len(indices) > 1 or (value.rank > len(after) and value.shape[-len(after) - 1] != 1):
        raise InvalidShapeError(
            f"x[mask] = value: {left_out('shapes that depend on data')}, so the mask must be the "
            "only tensor in the index, and the value the same wherever it is true; use where()"
        )
    if not fits(mask.shape, x.shape[start : start + mask.rank]):
        raise IndexOutOfRangeError(
            f"a mask of shape {list(mask.shape)} does not match {list(x.shape)} from axis {start}"
        )
    if value.shape:
        value = positions.spread((*x.shape[:start], 1, *after), x.dtype, value)
        value = value.reshape([*x.shape[:start], *[1] * mask.rank, *after])
    chosen = value if value.is_number else value.cast(x.dtype)
    return where(mask.reshape([*mask.shape, *[1] * len(after)]), chosen, x)


def _parse(given: object, shape: Shape) -> _Index:
    items = [_read_item(item) for item in (given if isinstance(given, tuple) else (given,))]
    spare = len(shape) - sum(map(_axes_taken, items))
    ellipses = [at for at, item in enumerate(items) if item is ...]
    if spare < 0:
        raise IndexOutOfRangeError(
            f"too many indices: got {len(shape) - spare}, for a tensor of shape {list(shape)}"
        )
    if len(ellipses) > 1:
        raise IndexOutOfRangeError("an index may have only one '...'")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [WHOLE] * spare

    basic: list[int | Cut | None] = []
    points: dict[int, Handle] = {}
    arrays: dict[int, Handle] = {}
    source = result = 0  # the next axis of x, and of x[basic]
    for item in items:
        taken = _axes_taken(item)
        if isinstance(item, int):
            positions.check_position(item, source, shape[source])
        elif isinstance(item, np.ndarray):
            for offset, each in enumerate(_integer_arrays(item, shape, source)):
                arrays[result + offset - len(points)] = sources.from_array(each, None)
        elif isinstance(item, Handle):
            if item.value.type.shape or item.value.type.dtype is dtypes.bool_:
                arrays[result - len(points)] = item
            else:
                points[result] = item
        is_data = isinstance(item, np.ndarray | Handle)
        basic += [WHOLE] * taken if is_data else [item]
        source += taken
        result += taken if is_data else not isinstance(item, int)
    return _Index(tuple(basic), points, arrays)


def _read_item(item: Any) -> Any:
    """An integer, a cut, None, `...`, an array, or the handle of a tensor."""
    if type(item) is int or item is None or item is ...:
        return item
    if isinstance(item, slice):
        return _read_slice(item)
    if isinstance(item, TensorState):
        if not item._type.dtype.inexact:
            return Handle(item._handle.value)
    elif isinstance(item, list | tuple | range | np.ndarray):
        array = as_array(item)
        if not array.size and not isinstance(item, np.ndarray):
            return array.astype(np.int64)
        if not dtypes.from_numpy(array.dtype).inexact and (array.ndim or array.dtype != np.bool_):
            return array.copy() if array.ndim else int(array)
    elif hasattr(item, "__index__") and not isinstance(item, bool | np.bool_):
        return operator.index(item)
    what = f"a tensor of {item._type.dtype}" if isinstance(item, TensorState) else show(item)
    raise InvalidDTypeError(
        f"index: got {what}; expected integers, slices, None, ..., or integer tensors or lists"
    )


def _read_slice(given: slice) -> Cut:
    """A tensor in it is read now, since the shape of the result depends on it."""
    try:
        start, stop, step = (
            None if bound is None else max(-END, min(operator.index(bound), END))
            for bound in (given.start, given.stop, given.step)
        )
    except TypeError:
        raise InvalidDTypeError(f"index: a slice takes integers, got {show(given)}") from None
    if step == 0:
        raise InvalidArgumentError("index: the step of a slice can't be 0")
    first, last = (0, END) if step is None or step > 0 else (-1, -END)
    cut = first if start is None else start, last if stop is None else stop, step or 1
    return WHOLE if cut == WHOLE else cut


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == np.bool_:
        return item.ndim
    if isinstance(item, Handle) and item.value.type.dtype is dtypes.bool_:
        return len(item.value.type.shape)
    return int(item is not None and item is not ...)


def _integer_arrays(array: dtypes.Array, shape: Shape, axis: int) -> Iterator[dtypes.Array]:
    """An index whose data is here, checked, as one array for each axis that it takes."""
    if array.dtype != np.bool_:
        for position in (array.min(), array.max()) if array.size else ():
            positions.check_position(int(position), axis, shape[axis])
        yield array
    elif fits(array.shape, shape[axis : axis + array.ndim]):
        yield from map(np.ascontiguousarray, array.nonzero())
    else:
        raise IndexOutOfRangeError(
            f"a mask of shape {list(array.shape)} does not match {list(shape)} from axis {axis}"
        )
