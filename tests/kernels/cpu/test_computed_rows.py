"""Rows that are reduced as they are computed have the bits of rows that are stored first."""

import numpy as np
import pytest

from opwire_checker.samples import ordinary
from opwire_core.errors import DivisionByZeroError
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cpu.reductions.rows import along_computed_rows
from opwire_kernels.cpu.regions import region_kernel
from opwire_kernels.tasks import FUSED_SIZE
from tests.programs import assert_same_bits, step
from tests.sweep import sampled
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))
LENGTHS = [16, 37, 64, 149, 1024, 2100, 70_001]


def is_one_stage(*program):
    (launch,) = cpu.prepare(*program).executable.plan.launches
    first_stage, *_ = region_kernel(launch.task).loops[0].code.values()
    return first_stage[0] is along_computed_rows


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    ("dtype", "ops"),
    sampled(
        [
            ("float32", "sum prod argmax"),
            ("float64", "mean prod max"),
            ("float16", "sum min"),
            ("complex64", "sum prod"),
            ("int8", "sum argmin"),
        ],
        2,
    ),
)
def test_several_reductions_of_one_formula(rng, dtype, ops, length):
    x, y = (ordinary(rng, dtype, (FUSED_SIZE // length + 3, length), spread=1.01) for _ in "xy")
    steps = [step("multiply", "x", "y", out="z"), step("less", "x", "y", out="is_less")]
    if "complex" in dtype:
        steps[1] = step("equal", "x", "y", out="is_less")
    stored = cpu.execute(steps, {"x": x, "y": y}, ["z", "is_less"])
    expected = {op: cpu.run(op, stored["z"], axis=1) for op in ops.split()}
    steps += [step(op, "z", out=op, axis=1) for op in expected]
    steps += [step("sum", "is_less", out="count", axis=1)]
    for more in {"count": stored["is_less"].sum(1)}, {"z": stored["z"]}:
        program = steps, {"x": x, "y": y}, [*expected, *more]
        assert is_one_stage(*program)
        assert_same_bits(cpu.execute(*program), expected | more)


@pytest.mark.parametrize("length", sampled([64, 149, 2100], 1))
@pytest.mark.parametrize("kept", ["001", "110", "101", "011"])
def test_broadcast_and_sliced_operands_are_followed_from_row_to_row(rng, kept, length):
    shape = 7, FUSED_SIZE // (7 * length) + 2, length
    x = rng.normal(size=(*shape[:2], length + 5))[..., :length]
    y = rng.normal(
        size=[n if is_kept == "1" else 1 for n, is_kept in zip(shape, kept, strict=True)]
    )
    steps = [step("divide", "x", "y", out="z"), step("sum", "z", out="sums", axis=2)]
    program = steps, {"x": x, "y": y}, ["sums"]
    assert is_one_stage(*program) == (kept != "011")  # There each of its rows is a whole matrix.
    assert_same_bits(cpu.execute(*program)["sums"], cpu.run("sum", x / y, axis=2))


def test_only_a_divisor_within_a_row_is_a_fault():
    x, y = np.ones((2000, 37), np.int32), np.full((2000, 37), 2, np.int32)
    steps = [
        step("subtract", "y", "x", out="divisor"),  # 0 in the lanes past a row's end
        step("remainder", "x", "divisor", out="z"),
        step("sum", "z", out="sums", axis=1),
    ]
    program = steps, {"x": x, "y": y}, ["sums"]
    assert is_one_stage(*program)
    assert not cpu.execute(*program)["sums"].any()
    y[-1, -1] = 1
    with pytest.raises(DivisionByZeroError):
        cpu.execute(*program)
