"""Matrix products: every layout that cuBLAS is given, pieces, and those that it can't take."""

import numpy as np
import pytest

from opwire_checker.samples import scattered
from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.errors import (
    DeadlineExceededError,
    DeviceUnavailableError,
    OpwireError,
)
from opwire_kernels import tasks
from opwire_kernels.access import Access
from opwire_kernels.cuda import matrices
from opwire_kernels.cuda.run import DeviceBuffer
from opwire_kernels.cuda.writers import commands_for
from tests.kernels.cuda.emulation.cublas import Cublas
from tests.kernels.cuda.emulation.stand_in import Machine
from tests.kernels.cuda.lines import small_integers
from tests.kernels.cuda.targets import EmulatedTarget
from tests.kernels.viewed_products import assert_products_of_views_are_exact
from tests.programs import assert_same_bits, step

SHAPES = [
    ((13, 7), (7, 5)),
    ((1, 70), (70, 1)),
    ((9, 1), (1, 8)),
    ((3, 2, 9, 7), (3, 2, 7, 4)),
    ((3, 1, 9, 7), (4, 7, 2)),
    ((5, 9, 7), (7, 3)),
]


@pytest.fixture
def small_pieces(monkeypatch):
    for name, work in {"PIECE_WORK": 800, "REGION_PIECE_WORK": 200}.items():
        monkeypatch.setattr(matrices, name, work)
    monkeypatch.setattr(matrices, "REGION_RATE", 10)
    monkeypatch.setitem(matrices.BLAS_RATES, dtypes.float32, 10)
    commands_for.cache_clear()
    yield
    commands_for.cache_clear()


def product(target, x, y, turn_x=False, turn_y=False, flip=False):
    """`x @ y`, where an operand may reach the op as a transposed view, and `x` as a flipped one."""
    steps, inputs = [], {}
    for name, given, turn in ("x", np.flip(x, 0) if flip else x, turn_x), ("y", y, turn_y):
        perm = [*range(given.ndim - 2), *([-1, -2] if turn else [-2, -1])]
        inputs[f"{name}0"] = given.transpose(perm)
        steps.append(step("transpose", f"{name}0", out=name, perm=[n % given.ndim for n in perm]))
    ends = (
        {"starts": [-1], "stops": [-99], "steps": [-1]} if flip else {"starts": [0], "stops": [99]}
    )
    steps += [
        step("slice", "x", out="view", axes=[0], **ends),
        step("matmul", "view", "y", out="z"),
    ]
    return target.execute(steps, inputs, ["z"])["z"]


def test_a_product_of_any_views_is_exact(target, rng):
    assert_products_of_views_are_exact(target, rng, ["float32"] * 2, [1, 1, 3, 8], 30)


@pytest.mark.parametrize("is_cut", [False, True], ids=["whole", "in pieces"])
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int16"]
)
def test_a_product_is_exact_in_every_layout(request, target, rng, dtype, is_cut):
    if is_cut:
        request.getfixturevalue("small_pieces")
    for shapes in SHAPES:
        x, y = (small_integers(rng, dtype, shape) for shape in shapes)
        if "complex" in dtype:
            x, y = x + 1j * np.roll(x, 1), y - 1j * np.roll(y, 1)
        exact = (x.astype(float) @ y.astype(float)).astype(x.dtype) if "16" in dtype else x @ y
        for views in [], [True], [False, True], [True, True, True]:
            np.testing.assert_array_equal(product(target, x, y, *views), exact, strict=True)


def test_float32_operands_keep_every_digit(target):
    """TF32 would round them to 11 bits."""
    x = np.full((256, 256), 1 + 2.0**-20, np.float32)
    assert_same_bits(target.run("matmul", x, np.eye(256, dtype=np.float32)), x)


@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(4, 30_000, 4), (64, 4096, 48), (1, 5000, 256)], ids=str)
def test_16_bit_products_are_added_in_float32_and_rounded_once(target, rng, half, shape):
    """These depths tempt cuBLAS to split a sum. No partial sum here fits 16 bits."""
    rows, depth, columns = shape
    x, y = (rng.integers(0, 4, each).astype(float) for each in [(rows, depth), (depth, columns)])
    x[:, depth // 2 :] *= -1
    x[:, :3] *= 16
    assert_same_bits(target.run("matmul", convert(x, half), convert(y, half)), convert(x @ y, half))


def test_a_16_bit_product_makes_no_float32_copy_and_plans_its_workspace(emulated):
    x = np.ones((64, 64), dtypes.bfloat16.numpy)
    job = emulated.prepare([step("matmul", "x", "y", out="z")], {"x": x, "y": x.copy()}, ["z"])
    assert (job.run()["z"] == 64).all()
    assert (emulated.machine.launches, emulated.machine.product_dtypes) == (0, ["bfloat16"])
    workspace = matrices.WORKSPACE_PER_RESULT * x.size
    assert emulated.machine.peak == job.peak_bytes == 3 * x.nbytes + workspace


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "float32"])
def test_a_product_of_4096_squared_waits_once(dtype):
    machine = Machine()
    machine.runs_kernels = False
    x = np.empty((4096, 4096), dtypes.parse(dtype).numpy)
    backend = (target := EmulatedTarget(machine, is_strict=False)).backend
    job = target.prepare([step("matmul", "x", "x", out="z")], {"x": x}, ["z"])
    (launch,) = job.executable.plan.launches
    with backend.start(lambda: None) as run:
        operand = DeviceBuffer(run.allocate(x.nbytes), x.dtype, x.size)
        run.launch(backend.compile(launch.task, lambda: None), [operand] * 2)
    assert machine.waits == 1


def test_a_vast_product_is_planned_in_a_few_commands():
    side = Access.dense((2**20 + 1, 2**20))
    task = tasks.Matmul(dtypes.int32, side, side.permuted((1, 0)), (dtypes.int32,) * 2)
    assert len(list(commands_for(task).commands)) <= 4


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integers_wrap_and_their_products_are_not_stored(emulated, rng, dtype):
    x, y = scattered(rng, dtype, (50, 41)), scattered(rng, dtype, (41, 36))
    assert_same_bits(emulated.run("matmul", x, y), x @ y)
    assert emulated.machine.peak == x.nbytes + y.nbytes + (x @ y).nbytes
    assert emulated.machine.products == []


def test_a_batch_is_one_call_and_a_swarm_of_tiny_ones_is_none(emulated, rng):
    x, y = (
        small_integers(rng, "float32", (20, 30, 2, 3)),
        small_integers(rng, "float32", (30, 3, 2)),
    )
    np.testing.assert_array_equal(emulated.run("matmul", x, y), x @ y)
    assert emulated.machine.products == []
    np.testing.assert_array_equal(emulated.run("matmul", x, y[0]), x @ y[0])
    assert emulated.machine.products == [x.size * 2]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_large_product_stops_between_its_pieces(emulated, dtype):
    def check_stop():
        if emulated.machine.waits == 2:
            raise DeadlineExceededError("time is up")

    x, y = np.ones((500, 10), dtype), np.ones((10, 10), dtype)
    job = emulated.prepare([step("matmul", "x", "y", out="z")], {"x": x, "y": y}, ["z"])
    with pytest.raises(DeadlineExceededError):
        job.run(check_stop)
    assert 0 < len(emulated.machine.products) + emulated.machine.launches <= 4
    assert (job.run()["z"] == 10).all()


def test_without_cublas_only_a_product_is_refused():
    machine = Machine()
    machine.cublas = None
    target = EmulatedTarget(machine)
    with pytest.raises(DeviceUnavailableError, match=r"needs cuBLAS.*cuda12 or cuda13"):
        target.run("matmul", np.eye(2), np.eye(2))
    assert target.run("divide", np.ones(1), 2.0) == 0.5


def test_a_product_works_once_the_gpu_has_no_room_for_a_handle(emulated):
    emulated.machine.taken = emulated.machine.capacity
    assert_same_bits(emulated.run("matmul", np.eye(2), np.eye(2)), np.eye(2))


def test_a_context_that_cublas_finds_broken_stays_broken(monkeypatch, emulated):
    def fall(self, *arguments):
        emulated.machine.failure = RuntimeError("the GPU has fallen off the bus")
        return 0

    monkeypatch.setattr(Cublas, "cublasSetWorkspace_v2", fall)
    with pytest.raises(OpwireError, match="cuda:0 failed"):
        emulated.run("matmul", np.eye(2), np.eye(2))
    assert not emulated.backend.healthy
