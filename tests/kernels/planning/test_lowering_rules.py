"""Views, joins and indexing give what NumPy gives, however they are stacked on each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels.cpu import CpuBackend
from opwire_kernels.tasks import Copy, Matmul, Region
from tests.programs import assert_same_bits, step
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))
END = 2**62


def plan_of(*program):
    return cpu.prepare(*program).executable


def kinds_of_task(*program):
    return [type(launch.task) for launch in plan_of(*program).plan.launches]


class Moves:
    """A random program that rearranges whole numbers, with NumPy's value for each step."""

    def __init__(self, seed, shape, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.steps, self.inputs, self.values = [], {}, {}
        self.last = self.fresh(shape)

    def give(self, value):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = self.values[name] = value
        return name

    def fresh(self, shape):
        return self.give(self.rng.integers(-3, 4, shape).astype(self.dtype))

    def add(self, value, op, *args, **attrs):
        self.steps.append(step(op, *args, out=(name := f"v{len(self.steps)}"), **attrs))
        self.values[name] = value
        return name

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def thinned(self, shape, keep=None):
        ones = self.rng.random(len(shape)) < 0.4
        return [1 if one and axis != keep else n for axis, (n, one) in enumerate(zip(shape, ones))]  # noqa: B905

    def source(self, shape):
        """A number, a broadcast or a flipped tensor."""
        if (kind := self.rng.integers(4)) == 0:
            return self.give(2)
        name = self.fresh(self.thinned(shape) if kind == 1 else shape)
        flip = {"axes": 0, "starts": -1, "stops": -END, "steps": -1}
        return self.add(self.values[name][::-1], "slice", name, **flip) if kind == 2 else name

    def window(self, x):
        axis, stride = self.axis(x), int(self.rng.choice([1, 1, 2, -1, -3]))
        ends = sorted(map(int, self.rng.integers(x.shape[axis] + 1, size=2)))
        start, stop = (ends if self.rng.random() < 0.5 else [0, END])[:: np.sign(stride)]
        key = (slice(None),) * axis + (slice(start, stop, stride),)
        return key, {"axes": axis, "starts": start, "stops": stop, "steps": stride}

    def picks(self, x):
        axis = self.axis(x)
        shape = [
            *x.shape[:axis],
            int(self.rng.integers(1, x.shape[axis] + 3)),
            *x.shape[axis + 1 :],
        ]
        index = self.rng.integers(-x.shape[axis], x.shape[axis], self.thinned(shape, axis))
        key = list(np.indices(shape, sparse=True))
        key[axis] = np.broadcast_to(index, shape)
        return axis, self.give(index), tuple(key)

    def transpose(self, name, x):
        perm = self.rng.permutation(x.ndim).tolist()
        return self.add(x.transpose(perm), "transpose", name, perm=perm)

    def reshape(self, name, x):
        return self.add(x.reshape(x.shape[::-1]), "reshape", name, shape=list(x.shape[::-1]))

    def roll(self, name, x):
        axis = self.axis(x)
        return self.add(np.roll(x, 2, axis), "roll", name, shifts=2, axis=axis)

    def expand(self, name, x):
        shape = [3 if n == 1 else n for n in x.shape]
        return self.add(np.broadcast_to(x, shape), "expand", name, shape=shape)

    def slice(self, name, x):
        key, attrs = self.window(x)
        return self.add(x[key], "slice", name, **attrs) if x[key].size else name

    def put_slice(self, name, x):
        (key, attrs), x = self.window(x), x.copy()
        x[key] = self.values[y := self.source(x[key].shape)]
        return self.add(x, "put_slice", name, y, **attrs)

    def concat(self, name, x):
        axis = self.axis(x)
        other = self.fresh([*x.shape[:axis], self.rng.integers(3), *x.shape[axis + 1 :]])
        return self.add(
            np.concatenate([self.values[other], x], axis), "concat", other, name, axis=axis
        )

    def gather(self, name, x):
        axis, index, key = self.picks(x)
        return self.add(x[key], "gather", name, index, axis=axis)

    def scatter(self, name, x):
        (axis, index, key), x = self.picks(x), x.copy()
        x[key] = self.values[y := self.source(x[key].shape)]
        return self.add(x, "scatter", name, index, y, axis=axis)

    def scatter_add(self, name, x):
        (axis, index, key), x = self.picks(x), x.copy()
        np.add.at(x, key, self.values[y := self.source(x[key].shape)])
        return self.add(x, "scatter_add", name, index, y, axis=axis)

    def matmul(self, name, x):
        count = x.shape[-1]
        shuffle = np.eye(count, dtype=self.dtype)[self.rng.permutation(count)]
        return self.add(x @ shuffle, "matmul", name, self.give(shuffle))

    def subtract(self, name, x):
        y = self.source(x.shape)
        return self.add(x - self.values[y], "subtract", name, y)

    def max(self, name, x):
        axis = self.axis(x)
        if x.dtype.kind == "c":
            return name
        return self.add(x.max(axis, keepdims=True), "max", name, axis=axis, keepdim=True)

    OPS = (
        *(transpose, reshape, roll, expand, slice) * 2,
        *(put_slice, put_slice, concat, gather, scatter, scatter_add, matmul, subtract, max),
    )

    def program(self, length):
        for op in self.rng.choice(self.OPS, length):
            self.last = op(self, self.last, self.values[self.last])
        some = [each["out"] for each in self.steps if self.rng.random() < 0.15]
        return self.steps, self.inputs, sorted({*some, self.last})


def assert_equals_numpy(seed, shape, dtype):
    moves = Moves(seed, shape, dtype)
    for name, got in cpu.execute(*moves.program(10)).items():
        np.testing.assert_array_equal(got, moves.values[name], strict=True)


SEEDS = st.integers(0, 2**32)
DTYPES = st.sampled_from(["int8", "float32", "complex128"])


@settings(max_examples=300)
@given(SEEDS, st.lists(st.sampled_from([1, 2, 3, 4, 19]), min_size=1, max_size=4), DTYPES)
def test_any_stack_of_moves_equals_numpy(seed, shape, dtype):
    assert_equals_numpy(seed, shape, dtype)


@settings(max_examples=12)
@given(SEEDS, st.sampled_from([(600, 500), (40, 300, 33), (3, 70, 70, 20)]), DTYPES)
def test_so_it_does_over_many_tiles_and_threads(seed, shape, dtype):
    assert_equals_numpy(seed, shape, dtype)


def test_slices_and_transposes_that_feed_elementwise_work_are_not_copied():
    steps = [
        step("transpose", "x", out="t", perm=[1, 0]),
        step("slice", "t", out="s", axes=[0, 1], starts=[1, -1], stops=[9, 0], steps=[3, -50]),
        step("exp", "s", out="y"),
    ]
    assert kinds_of_task(steps, {"x": np.ones((100, 10))}, ["y"]) == [Region]


def test_a_transpose_reaches_blas_as_strides():
    steps = [step("transpose", "x", out="t", perm=[0, 2, 1]), step("matmul", "t", "x", out="y")]
    assert kinds_of_task(steps, {"x": np.ones((2, 3, 4))}, ["y"]) == [Matmul]


def test_a_small_slice_does_not_keep_a_large_temporary_alive():
    steps = [step("exp", "x0", out="x1")]
    for n in range(1, 20):
        steps.append(step("slice", f"x{n}", out=f"s{n}", axes=0, starts=0, stops=2))
        steps.append(step("sqrt", f"x{n}", out=f"x{n + 1}"))
    steps.append(step("concat", *(f"s{n}" for n in range(1, 20)), out="y"))
    x = np.ones(1_000_000)
    assert plan_of(steps, {"x0": x}, ["y"]).peak_bytes < 2.1 * x.nbytes


def test_a_fetched_slice_has_a_buffer_of_its_own_size():
    out = cpu.run("slice", np.ones(1_000_000), axes=0, starts=5, stops=8)
    assert out.base.nbytes == out.nbytes


def test_a_constant_is_padded_into_without_being_made_first():
    steps = [
        step("expand", "zero", out="blank", shape=[1000, 1000]),
        step("put_slice", "blank", "x", out="y", axes=0, starts=3, stops=5),
    ]
    inputs = {"zero": np.zeros(()), "x": np.ones(1000)}
    assert kinds_of_task(steps, inputs, ["y"]) == [Copy]


def test_a_mask_made_of_ranges_takes_no_memory():
    steps = [
        step("arange", out="columns", length=3000),
        step("reshape", "columns", out="rows", shape=[-1, 1]),
        step("less", "rows", "columns", out="mask"),
        step("sum", "mask", out="count"),
    ]
    assert plan_of(steps, {}, ["count"]).peak_bytes < 3000 * 3000 / 20
    assert cpu.execute(steps, {}, ["count"])["count"] == 3000 * 2999 // 2


def test_a_run_of_assignments_shares_its_copies():
    steps = [
        step("put_slice", f"x{n}", "seven", out=f"x{n + 1}", axes=0, starts=2 * n, stops=2 * n + 1)
        for n in range(300)
    ]
    program = steps, {"x0": np.zeros(600), "seven": 7}, ["x100", "x300"]
    assert len(kinds_of_task(*program)) < 15
    expected = {f"x{n}": np.array([7.0, 0] * n + [0] * (600 - 2 * n)) for n in (100, 300)}
    assert_same_bits(cpu.execute(*program), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_hundreds_of_operands_join(axis):
    parts = [np.full((n % 4, 3)[:: 1 - 2 * axis], n) for n in range(500)]
    assert_same_bits(cpu.run("concat", *parts, axis=axis), np.concatenate(parts, axis))


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
@pytest.mark.parametrize("width", [2, 3, 7])
def test_short_rows_broadcast_either_way_and_long_ones_flip(width, dtype):
    x = np.arange(5 * 2001).astype(dtype)
    shape = [5, 2001, width]
    for part in x.reshape(5, -1, 1), x[: 5 * width].reshape(5, 1, -1):
        assert_same_bits(cpu.run("expand", part, shape=shape), np.broadcast_to(part, shape))
    rows = x.reshape(5, -1)
    flipped = cpu.run("slice", rows, axes=1, starts=-width, stops=-END, steps=-1)
    assert_same_bits(flipped, rows[:, -width::-1])


@pytest.mark.parametrize("shapes", [((5, 3), (4, 3)), ((2, 5, 3), (2, 4, 3)), ((2, 3), (1, 3))])
def test_the_gradient_of_transposed_weights_needs_no_copy(rng, shapes):
    x, w = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    g = (x @ w.mT)[::-1].copy()
    steps = [
        step("transpose", "w", out="t", perm=[*range(x.ndim - 2), -1, -2]),
        step("matmul", "x", "t", out="y"),
        step("grad", "y", "w", "g", out="dw"),
    ]
    program = steps, {"x": x, "w": w, "g": g}, ["dw"]
    assert kinds_of_task(*program) == [Matmul]
    np.testing.assert_array_equal(cpu.execute(*program)["dw"], g.mT @ x, strict=True)
