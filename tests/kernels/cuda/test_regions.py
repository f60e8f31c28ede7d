"""Fused elementwise kernels: packs, broadcasting, and what may reach their source."""

import numpy as np
import pytest

from opwire.testing._formats import FORMATS
from opwire.testing._samples import ordinary, scattered
from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.errors import DivisionByZeroError
from opwire_kernels.cuda.kernel import divisor
from tests.kernels.cuda.targets import sources_of
from tests.programs import assert_same_bits, random_program, step, step_by_step

BROADCASTS = [
    ((4099,), (4099,)),
    ((4099,), ()),
    ((70, 32), (32,)),
    ((70, 32), (70, 1)),
    ((70, 33), (33,)),
    ((700, 1), (3,)),
    ((5, 1, 7, 1, 16), (6, 1, 3, 16)),
    ((2, 1) * 6, (1, 2) * 6),
]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_operands_broadcast_across_packs_and_blocks(target, rng, dtype):
    pairs = [[ordinary(rng, dtype, shape) for shape in shapes] for shapes in BROADCASTS]
    target.prebuild(lambda each, pair=pair: each.run("subtract", *pair) for pair in pairs)
    for x, y in pairs:
        assert_same_bits(target.run("subtract", x, y), x - y)


def test_a_region_may_have_many_axes_operands_and_results(target, rng):
    shapes = [tuple(2 if axis == own else 1 for axis in range(12)) for own in range(12)]
    inputs = {f"x{n}": ordinary(rng, "complex128", shapes[n % 12]) for n in range(30)}
    inputs["s0"] = total = np.zeros((2,) * 12, np.complex128)
    steps = [step("add", f"s{n}", f"x{n}", out=f"s{n + 1}") for n in range(30)]
    sums = target.execute(steps, inputs, [each["out"] for each in steps])
    for n in range(30):
        total = total + inputs[f"x{n}"]
        assert_same_bits(sums[f"s{n + 1}"], total)


@pytest.mark.parametrize("value", [1, 2, 3, 7, 641, 2**31 - 1, 2**32 + 1, 2**47 + 5, 2**48])
def test_a_multiplier_divides_every_index(rng, value):
    _, multiplier, shift = divisor(value)
    assert multiplier < 2**64
    multiples = [int(each) // value * value for each in rng.integers(value, 2**63, 100)]
    for n in [0, 2**63 - 1, *multiples, *(each - 1 for each in multiples)]:
        assert ((n * multiplier >> 64) + n) >> shift == n // value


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
def test_float32_powers_are_within_two_ulp_for_results_of_every_size(target, rng, spread):
    x = abs(ordinary(rng, "float32", (20_000,), spread))
    y = (rng.uniform(-152, 127.9, x.shape) / np.log2(x.astype(np.float64))).astype(np.float32)
    exact = x.astype(np.float64) ** y.astype(np.float64)
    error = abs(target.run("pow", x, y) - exact) / np.spacing(exact.astype(np.float32))
    assert error.max() <= 2


def test_subnormals_are_kept(target):
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        tiny = FORMATS[dtype].ulp(0)
        quotient = target.run("divide", FORMATS[dtype].array([6 * tiny]), 2)
        assert float(quotient[0]) == 3 * tiny


def test_fusing_changes_no_bit(target):
    programs = [random_program(seed, grads=0) for seed in range(40 if target.is_thorough else 2)]
    target.prebuild(lambda each, program=program: each.execute(*program) for program in programs)
    for program in programs:
        assert_same_bits(target.execute(*program), step_by_step(target, program))


def test_random_programs_agree_with_the_cpu(target, cpu):
    seeds = range(100 if target.is_thorough else 5)
    programs = [random_program(seed, shape=(3, 20, 11), dtypes=["float64"]) for seed in seeds]
    target.prebuild(lambda each, program=program: each.execute(*program) for program in programs)
    for program in programs:
        got = target.execute(*program)
        for name, expected in cpu.execute(*program).items():
            scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(got[name], expected, 0, tolerance * scale, strict=True)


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


def test_neither_names_nor_numbers_nor_sizes_reach_the_source(rng):
    def request(name, number, size, skipped):
        steps = [step("sign", name, out=f"unused{n}") for n in range(skipped)]
        steps.append(step("divide", name, "number", out="q", rounding_mode="floor"))
        inputs = {name: scattered(rng, "int32", (size,)), "number": number}
        return lambda target: target.execute(steps, inputs, ["q"])

    (source,) = sources_of([request("*/ hello", 12345, 777, 0), request("x", 2, 64, 3)])
    assert not any(text in source for text in ("hello", "12345", "777", "steps"))
