"""Tensors of more than 2**31 elements, indices past 2**32, and a full GPU."""

import mmap

import numpy as np
import pytest

from opwire_core import dtypes
from opwire_core.errors import OutOfMemoryError
from opwire_kernels.access import Access, Axis
from opwire_kernels.cuda.commands import Placeholder
from opwire_kernels.cuda.sizes import THREADS, ceil_div
from opwire_kernels.cuda.writers import commands_for
from opwire_kernels.formulas import Formula, Input, Instruction
from opwire_kernels.tasks import AxisLayout, Copy, Move, Reduce, Region, Scan

ROWS, COLUMNS = 2**22 + 3, 1031
SIZE = ROWS * COLUMNS
WHOLE = Access.dense((SIZE,))


def untouched(dtype):
    """Zeros, which take memory only where they are written."""
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)
    pages = mmap.mmap(-1, SIZE * np.dtype(dtype).itemsize, flags=flags)
    return np.frombuffer(pages, dtype).reshape(ROWS, COLUMNS)


def run_last_blocks(target, task, *inputs_then_output):
    """Emulates only the end of each grid: all of it would take hours."""
    (*inputs, out), gpu = inputs_then_output, target.backend.gpu

    def as_bytes(argument):
        if isinstance(argument, Placeholder):
            array = {"input": inputs, "output": [out]}[argument.role][argument.position]
            return np.uint64(array.ctypes.data).tobytes()
        return bytes(8) if argument is None else argument.tobytes()

    for source, name, threads, arguments in commands_for(task).commands:
        with gpu.in_use():
            program = gpu.modules.function(source(), name).module.program
        blocks = range(ceil_div(threads, THREADS))[-8:]
        program.launch(name, blocks, THREADS, list(map(as_bytes, arguments)), inputs_then_output)


@pytest.fixture
def last_row(rng):
    """A vast float16 tensor whose last row alone is not zero."""
    assert SIZE > 2**32
    x = untouched(np.float16)
    x[-1] = rng.choice([-1, 1], COLUMNS)
    return x


def test_a_region_reaches_the_end(emulated, last_row):
    half, y, out = dtypes.float16, np.zeros(ROWS, np.float16), untouched(np.float16)
    y[-1] = 5
    add = Instruction("add", (0, 1), dtypes.float32, half)
    column = Access((Axis(ROWS, 1), Axis(COLUMNS, 0)))
    region = Region(SIZE, Formula((Input(half),) * 2, (add,), (2,)), (WHOLE, column), (None,))
    run_last_blocks(emulated, region, last_row, y, out)
    np.testing.assert_array_equal(out[-1], last_row[-1] + 5)


def test_a_roll_reaches_the_end(emulated, last_row):
    out = untouched(np.float16)
    move = Move(Access.dense((ROWS, COLUMNS)).rolled((0, 7)), WHOLE)
    run_last_blocks(emulated, Copy(dtypes.float16, SIZE, (move,)), last_row, out)
    np.testing.assert_array_equal(out[-1], np.roll(last_row[-1], 7))


def test_a_transpose_reaches_the_end(emulated, last_row):
    out = untouched(np.float16).reshape(COLUMNS, ROWS)
    move = Move(Access.dense((ROWS, COLUMNS)).permuted((1, 0)), WHOLE)
    run_last_blocks(emulated, Copy(dtypes.float16, SIZE, (move,)), last_row, out)
    np.testing.assert_array_equal(out[-7:, -1], last_row[-1, -7:])


def test_a_scan_and_a_sum_reach_the_end(emulated, last_row):
    layout, half = AxisLayout(ROWS, COLUMNS, 1), dtypes.float16
    products, sums = untouched(np.float16), np.zeros(ROWS, np.float16)
    run_last_blocks(emulated, Scan("cumprod", layout, half, False, False), last_row, products)
    sum_ = Region(SIZE, Formula((Input(half),), (), (0,)), (WHOLE,), (Reduce("sum", layout, half),))
    run_last_blocks(emulated, sum_, last_row, sums)
    np.testing.assert_array_equal(products[-1], np.cumprod(last_row[-1]))
    assert sums[-1] == last_row[-1].sum(dtype=float)


def test_a_scan_reaches_the_last_of_billions_of_lines(emulated):
    x, out = untouched(np.float16), untouched(np.float16)
    x[-1] = np.arange(COLUMNS)
    task = Scan("cumsum", AxisLayout(SIZE, 1, 1), dtypes.float16, False, False)
    run_last_blocks(emulated, task, x, out)
    np.testing.assert_array_equal(out[-1], x[-1])


def test_a_scan_strides_across_the_whole_tensor(emulated, last_row):
    x, out = (each.reshape(COLUMNS, ROWS) for each in (last_row, untouched(np.float16)))
    x[0, -COLUMNS:] = 5
    task = Scan("cumsum", AxisLayout(1, COLUMNS, ROWS), dtypes.float16, False, False)
    run_last_blocks(emulated, task, x, out)
    np.testing.assert_array_equal(out[-1, -COLUMNS:], x[-1, -COLUMNS:] + 5)


def test_whole_tensors_of_over_two_billion_elements(target):
    """It takes about 20 GiB on a GPU, and as much on the host. Emulated, it is scaled down."""
    boundary = 2**31 if target.is_hardware else 2**10
    size, flip = boundary + 4100, boundary + 9
    x = np.ones(size, np.float16)
    x[flip] = -1

    def assert_signs(got, negative):
        bits = got.reshape(-1).view(np.uint16)
        assert np.flatnonzero(bits != 0x3C00).tolist() == list(negative)
        assert (got.reshape(-1)[list(negative)] == -1).all()

    assert_signs(target.run("divide", x.reshape(-1, 2), np.ones(2, np.float16)), [flip])
    assert_signs(target.run("roll", x, shifts=4101), [flip + 4101 - size])
    assert_signs(target.run("cumprod", x), range(flip, size))
    assert_signs(target.run("cumprod", x.reshape(-1, 2), dim=0), range(flip, size, 2))
    assert target.run("sum", x.view(np.int16)) == 0x3C00 * size - 0x8000

    g = np.zeros(size, np.float16)
    g[-1] = -1
    assert_signs(target.backward("cumprod", x, grad_out=g)["x"], [flip])


@pytest.mark.parametrize("target", ["hardware"], indirect=True)
def test_a_real_gpu_fills_up_and_recovers(target):
    held = []

    def fill():
        with target.backend.start(lambda: None) as run:
            while True:
                held.append(run.allocate(target.backend.gpu.capacity // 4))

    with pytest.raises(OutOfMemoryError):
        fill()
    held.clear()
    target.backend.gpu.pool.free_all_blocks()
    assert target.backend.healthy
    assert target.run("divide", np.ones(3), 2.0).tolist() == [0.5] * 3
