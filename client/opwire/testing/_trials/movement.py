"""Cases of the ops that move elements."""

from collections.abc import Iterator

from opwire.testing._case import Case
from opwire.testing._samples import edges
from opwire.testing._trials import Trials


def roll(t: Trials) -> Iterator[Case]:
    yield t.case(edges(t.dtype), shifts=2)
    for shape, shifts, axis in [
        ((), 3, None),
        ((2, 0), 3, 1),
        ((3, 4), -5, None),
        ((3, 4), 1, 0),
        ((3, 4), 2**70 + 1, -1),
        ((5,), [1, 2], [0, -1]),
        ((2, 3, 4), [-1, 6], [2, 0]),
        ((2, 3, 2, 3, 4), [1, -1, 3, 2, -7], [0, 1, 2, 3, 4]),
        ((2, 3, 1, 3, 2), [2, 1], [1, -2]),
        ((3, 4), [3, -8], [0, 1]),
        ((0,), [1], None),
    ]:
        yield t.case(t.scattered(shape), shifts=shifts, axis=axis)
    x = t.ordinary((2, 3))
    for shifts, axis in t.some([([1, 2], 0), (1, 2), (1, [0, 1]), ([1, 2], None)], 2):
        yield t.case(x, shifts=shifts, axis=axis, error="invalid_argument")


def reshape(t: Trials) -> Iterator[Case]:
    for before, after in [((2, 3), [3, -1]), ((), [1, 1]), ((1,), []), ((2, 0), [0, 5])]:
        yield t.case(t.scattered(before), shape=after)
    for after in ([4], [-1, -1], [0, 3]):
        yield t.case(t.ordinary((2, 3)), shape=after, error="invalid_shape")
