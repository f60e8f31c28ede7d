"""Rolls, and moves of every kind."""

import numpy as np
import pytest

from opwire_checker.samples import scattered
from opwire_core import dtypes
from opwire_kernels.access import Access, Axis
from opwire_kernels.tasks import Copy, Move
from tests.programs import assert_same_bits, with_gaps
from tests.sweep import swept

pytestmark = pytest.mark.usefixtures("either_way")

ROLLS = [
    ((5003,), [1234]),
    ((4096,), [48]),
    ((700, 3), [5, 1]),
    ((37, 130), [0, 129]),
    ((37, 130), [36, 0]),
    ((3, 5, 7, 24), [1, 0, 6, 10]),
]


@pytest.mark.parametrize(
    "dtype", ["bfloat16", *swept(["uint8", "float32", "float64", "complex128"])]
)
def test_every_width_is_rolled_across_packs_and_blocks(target, rng, dtype):
    def roll(x, shifts):
        return lambda each: each.run("roll", x, shifts=shifts, axis=list(range(x.ndim)))

    trials = [(scattered(rng, dtype, shape), shifts) for shape, shifts in ROLLS]
    target.prebuild(roll(*trial) for trial in trials)
    for x, shifts in trials:
        assert_same_bits(roll(x, shifts)(target), np.roll(x, shifts, range(x.ndim)))


def access_of(view, buffer):
    pairs = zip(view.shape, view.strides, strict=True)
    axes = tuple(Axis(length, stride // view.itemsize) for length, stride in pairs)
    return Access(axes, (view.ctypes.data - buffer.ctypes.data) // view.itemsize).coalesced()


def assert_copied(target, expected, *views):
    """Each of `views` is a buffer, a view of it, and a view of `expected`, which NumPy fills."""
    moves = []
    for buffer, source, place in views:
        place[...] = source
        moves.append(Move(access_of(source, buffer), access_of(place, expected)))
    task = Copy(dtypes.parse(expected.dtype.name), expected.size, tuple(moves))
    kernel = target.backend.compile(task, lambda: None)
    with target.backend.start(lambda: None) as run:
        inputs = [run.upload(buffer.reshape(-1)) for buffer, _, _ in views]
        assert run.finish(run.launch(kernel, inputs))[0].tobytes() == expected.tobytes()


def test_a_transpose_has_whole_tiles_and_ragged_edges_in_any_layout(target, rng):
    trials = [((70, 45), (1, 0)), ((64, 96), (1, 0)), ((3, 33, 2, 40), (0, 3, 2, 1))]
    for shape, order in trials[: None if target.is_thorough else 1]:
        x = scattered(rng, "float32", shape)
        for view in x.transpose(order), np.flip(x).transpose(order):
            out = np.empty(view.shape, x.dtype)
            assert_copied(target, out, (x, view, out))


def test_an_input_is_uploaded_without_its_gaps(target, rng):
    for _ in range(8):
        x = rng.integers(99, size=(3, 4, 5))
        assert_same_bits(target.run("roll", with_gaps(rng, x), shifts=1, axis=1), np.roll(x, 1, 1))


def test_moves_may_start_anywhere_and_later_ones_overwrite(target, rng):
    x, y = scattered(rng, "float32", (20, 48)), scattered(rng, "float32", (30, 40))
    out = np.empty((20, 40), x.dtype)
    assert_copied(
        target,
        out,
        (x, x[:, 4:44], out),
        (y, y.reshape(-1)[1:100], out.reshape(-1)[400:499]),
        (y, y.reshape(-1)[8:107], out.reshape(-1)[3:102]),
        (y, y[::-3, 5::2], out[1::2, 21:3:-1]),
        (x, np.broadcast_to(x[3, 7:8], (2, 8)), out[:2, 8:16]),
    )
