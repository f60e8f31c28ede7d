"""Elementwise kernels: packs, views, parts, and what may reach their source."""

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_checker.samples import ordinary, scattered
from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.errors import DeadlineExceededError, DivisionByZeroError
from opwire_kernels.access import Access
from opwire_kernels.cuda import addressing, maps, partition
from opwire_kernels.cuda.sizes import divisor
from opwire_kernels.cuda.writers import commands_for
from opwire_kernels.formulas import Formula, Input, Instruction
from opwire_kernels.tasks import FUSED_SIZE, Region
from tests.kernels.cuda.targets import sources_of, tries_every_case
from tests.programs import assert_same_bits, random_program, step, step_by_step
from tests.sweep import sampled, swept

BROADCASTS = [
    ((4099,), (4099,)),
    ((4097,), (4097,)),
    ((4099,), ()),
    ((70, 32), (32,)),
    ((70, 32), (70, 1)),
    ((70, 33), (33,)),
    ((700, 1), (3,)),
    ((5, 1, 7, 1, 16), (6, 1, 3, 16)),
    ((2, 1) * 6, (1, 2) * 6),
]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("dtype", ["float32", *swept(["int8", "float16", "complex128"])])
def test_operands_broadcast_across_packs_and_blocks(target, rng, dtype):
    pairs = [[ordinary(rng, dtype, shape) for shape in shapes] for shapes in BROADCASTS]
    target.prebuild(lambda each, pair=pair: each.run("subtract", *pair) for pair in pairs)
    for x, y in pairs:
        assert_same_bits(target.run("subtract", x, y), x - y)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("reach", [addressing.SHORT_REACH, 0], ids=["int32", "int64"])
def test_rolled_operands_are_read_in_place(monkeypatch, target, rng, reach):
    monkeypatch.setattr(addressing, "SHORT_REACH", reach)
    shape = 7, 9 + bool(reach), 12
    x, y = ordinary(rng, "float32", shape), ordinary(rng, "float32", shape[1:])
    steps = [
        step("roll", "x", out="by_packs", shifts=[2, 8], axis=[0, 2]),
        step("roll", "x", out="flat", shifts=5),
        step("roll", "y", out="within_packs", shifts=[1, 3], axis=[0, 1]),
        step("subtract", "by_packs", "flat", out="difference"),
        step("divide", "difference", "within_packs", out="out"),
    ]
    expected = (np.roll(x, (2, 8), (0, 2)) - np.roll(x, 5)) / np.roll(y, (1, 3), (0, 1))
    assert_same_bits(target.execute(steps, {"x": x, "y": y}, ["out"])["out"], expected)


@pytest.mark.usefixtures("fused")
@pytest.mark.parametrize(
    ("shape", "order"),
    sampled(
        [
            ((70, 45), (1, 0)),
            ((64, 96), (1, 0)),
            ((700, 3), (1, 0)),
            ((9, 130), (1, 0)),
            ((3, 33, 2, 40), (0, 3, 2, 1)),
        ],
        every=4,
    ),
)
def test_a_transposed_operand_is_taken_in_tiles_in_any_layout(target, rng, shape, order):
    x = ordinary(rng, "float32", shape)
    y = ordinary(rng, "float32", x.transpose(order).shape)
    steps = [
        step("transpose", "x", out="turned", perm=list(order)),
        step("roll", "y", out="rolled", shifts=3, axis=-1),
        step("subtract", "turned", "rolled", out="out"),
    ]
    program = steps, {"x": x, "y": y}, ["out"]
    assert_same_bits(target.execute(*program)["out"], x.transpose(order) - np.roll(y, 3, -1))


def test_a_block_uses_whole_sectors_of_a_transposed_operand():
    x, y = Access.dense((8192, 8192)).permuted((1, 0)), Access.dense((8192**2,))
    add = Instruction("add", (0, 1), dtypes.float32, dtypes.float32)
    formula = Formula((Input(dtypes.float32),) * 2, (add,), (2,))
    (launch,) = commands_for(Region(x.size, formula, (x, y), (None,))).commands
    _, record, (_, divisors) = launch.source.args
    assert record is maps._map_in_tiles
    assert [launch.arguments[0][slot] for slot in divisors[:2]] == [8, 32]


@pytest.mark.usefixtures("either_way")
def test_a_region_may_have_many_axes_operands_and_results(target, rng):
    shapes = [tuple(2 if axis == own else 1 for axis in range(12)) for own in range(12)]
    inputs = {f"x{n}": ordinary(rng, "complex128", shapes[n % 12]) for n in range(30)}
    inputs["s0"] = total = np.zeros((2,) * 12, np.complex128)
    steps = [step("add", f"s{n}", f"x{n}", out=f"s{n + 1}") for n in range(30)]
    sums = target.execute(steps, inputs, [each["out"] for each in steps])
    for n in range(30):
        total = total + inputs[f"x{n}"]
        assert_same_bits(sums[f"s{n + 1}"], total)


@pytest.mark.parametrize("bits", [32, 64])
def test_a_multiplier_divides_every_index(rng, bits):
    past = 2 ** (bits - 1)
    for value in 1, 2, 3, 7, 641, 2**30, 2**31 - 1, past // 2**16 + 5, past // 2 + 1:
        _, multiplier, shift = divisor(value, bits)
        assert multiplier < 2**bits
        multiples = [int(each) // value * value for each in rng.integers(value, past, 100)]
        for n in [0, past - 1, *multiples, *(each - 1 for each in multiples)]:
            assert ((n * multiplier >> bits) + n) >> shift == n // value


@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_every_16_bit_value_is_read_and_every_tie_rounded_once(target, half):
    x = np.arange(2**16, dtype=np.uint16).view(half.numpy)
    wide = convert(x, dtypes.float64)
    assert_same_bits(target.run("cast", x, dtype="float64"), wide)
    with np.errstate(all="ignore"):
        ties = ((wide[1:] + wide[:-1]) / 2)[::3]
        near = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    assert_same_bits(target.run("cast", near, dtype=half.name), convert(near, half))


@pytest.mark.parametrize("spread", [1.00001, 1.5, 1e38])
@np.errstate(all="ignore")
def test_float32_powers_are_within_one_ulp_for_results_of_every_size(target, rng, spread):
    x = abs(ordinary(rng, "float32", (20_000,), spread))
    y = (rng.uniform(-152, 127.9, x.shape) / np.log2(x.astype(np.float64))).astype(np.float32)
    exact = x.astype(np.float64) ** y.astype(np.float64)
    error = abs(target.run("pow", x, y) - exact) / np.spacing(exact.astype(np.float32))
    assert error.max() < 1


def test_subnormals_are_kept(target):
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        tiny = FORMATS[dtype].ulp(0)
        quotient = target.run("divide", FORMATS[dtype].array([6 * tiny]), 2)
        assert float(quotient[0]) == 3 * tiny


@pytest.mark.usefixtures("fused")
def test_fusing_changes_no_bit(target):
    programs = [
        random_program(seed, grads=0) for seed in range(12 if tries_every_case(target) else 1)
    ]
    target.prebuild(lambda each, program=program: each.execute(*program) for program in programs)
    for program in programs:
        assert_same_bits(target.execute(*program), step_by_step(target, program))


def test_random_programs_agree_with_the_cpu(target, cpu):
    seeds = range(100 if tries_every_case(target) else 5)
    programs = [random_program(seed, shape=(3, 20, 11), dtypes=["float64"]) for seed in seeds]
    target.prebuild(lambda each, program=program: each.execute(*program) for program in programs)
    for program in programs:
        got = target.execute(*program)
        for name, expected in cpu.execute(*program).items():
            scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=1)
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(got[name], expected, 0, tolerance * scale, strict=True)


@pytest.mark.usefixtures("either_way")
def test_the_first_division_by_zero_is_reported_as_on_the_cpu(target, cpu):
    x, y = np.ones(5000, np.int32), np.ones(5000, np.int32)
    steps = [
        step("divide", "x", "x", out="a", rounding_mode="trunc"),
        step("roll", "a", out="b", shifts=1),
        step("divide", "b", "x", out="c", rounding_mode="floor"),
        step("subtract", "c", "y", out="d"),
        step("pow", "d", "minus", out="e"),
        step("divide", "e", "d", out="f", rounding_mode="floor"),
    ]
    program = steps, {"x": x, "y": y, "minus": -1}, ["f"]
    y[:-1] = 2
    messages = []
    for each in target, cpu:
        with pytest.raises(DivisionByZeroError) as raised:
            each.execute(*program)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    assert messages[0].startswith("steps[4] (pow)")
    y[-1] = 2
    assert (target.execute(*program)["f"] == 1).all()


@pytest.mark.usefixtures("fused")
def test_the_end_of_a_pack_that_has_no_elements_divides_by_no_zero(target):
    x = np.arange(1, 1026, dtype=np.int32)
    assert (target.run("divide", x, x, rounding_mode="floor") == 1).all()


def chain(length, size):
    steps = [step("divide", f"v{n}", "y", out=f"v{n + 1}") for n in range(length)]
    steps += [step("subtract", f"v{length}", "v1", out="z"), step("sum", "z", out="total")]
    return steps, {"v0": np.full(size, 2.0**length), "y": np.full(size, 2.0)}, ["total", "v0", "y"]


def test_small_work_shares_its_kernels_and_large_work_is_fused():
    def sources(*programs):
        return sources_of(lambda target, p=program: target.execute(*p) for program in programs)

    def broadcast(x, y):
        return [step("divide", "x", "y", out="z")], {"x": x, "y": y}, ["z"]

    square = np.ones((9, 9))
    others = broadcast(square, 3.0), broadcast(2.0, square), broadcast(square, np.ones(9))
    assert sources(chain(2, 9), chain(30, 9), *others) == sources(chain(2, 9))
    assert sum(" / " in each for each in sources(chain(30, 9))) == 1
    assert max(each.count(" / ") for each in sources(chain(30, FUSED_SIZE))) >= 30


@pytest.mark.usefixtures("either_way")
def test_the_plan_counts_the_buffers_between_a_regions_kernels(monkeypatch, emulated):
    monkeypatch.setattr(partition, "cost_of", lambda _: partition.KERNEL_COST // 4)
    job = emulated.prepare(*chain(12, 1000))
    assert job.run()["total"] == 1000 * (1 - 2**11)
    assert emulated.machine.launches > 2
    assert emulated.machine.peak == job.peak_bytes > 4 * 8000


def test_compiling_stops_at_a_deadline_between_the_kernels_of_a_region(emulated):
    def check_stop():
        if emulated.machine.compiles:
            raise DeadlineExceededError("time is up")

    job = emulated.prepare(*chain(3, 9))
    assert len(job.executable.plan.launches) == 1
    with pytest.raises(DeadlineExceededError):
        job.run(check_stop)
    assert emulated.machine.compiles == 1


@pytest.mark.usefixtures("either_way")
def test_neither_names_nor_numbers_nor_sizes_reach_the_source(rng):
    def request(name, number, size, skipped):
        steps = [step("sign", name, out=f"unused{n}") for n in range(skipped)]
        steps.append(step("divide", name, "number", out="q", rounding_mode="floor"))
        inputs = {name: scattered(rng, "int32", (size,)), "number": number}
        return lambda target: target.execute(steps, inputs, ["q"])

    (source,) = sources_of([request("*/ hello", 12345, 777, 0), request("x", 2, 64, 3)])
    assert not any(text in source for text in ("hello", "12345", "777", "steps"))
