"""Every elementwise op and gradient gives the CPU's bits, fused too. See also test_records.py."""

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_checker.samples import edges, ordinary, scattered
from opwire_core.errors import OpwireError
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import Elementwise
from opwire_core.program import type_of
from opwire_core.requests import read_program
from opwire_core.tracing import trace
from tests.programs import assert_same_bits, step
from tests.sweep import swept

ELEMENTWISE = [name for name, op in OPS.items() if isinstance(op, Elementwise)]
EXPONENTS = {"square": 2, "cube": 3, "root": 0.5, "inverse": -1.0, "inverse_root": -0.5, "p": 1.7}
QUICK = ["int8", "bfloat16"]


def every_op(x, y):
    """One program with each op, short form and gradient that the dtype allows."""
    is_integer = x.dtype.kind in "iub"
    divisor = np.where(y == 0, 1, y).astype(y.dtype) if is_integer else y
    inputs = {
        "x": x,
        "y": divisor,
        "z": np.roll(y, 1),
        "mask": np.arange(y.size).reshape(y.shape) % 3 == 0,
    } | EXPONENTS
    types = {name: type_of(each) for name, each in inputs.items() if name not in EXPONENTS}
    calls = [("pow", ["x", name], {}) for name in EXPONENTS]
    calls += [("divide", "xy", {"rounding_mode": mode}) for mode in ("trunc", "floor")]
    calls += [("cast", "x", {"dtype": name}) for name in FORMATS]
    for name in ELEMENTWISE:
        operands = iter("yx" if is_integer and name == "pow" else "xyz")
        names = OPS[name].operands
        calls.append((name, ["mask" if n == "condition" else next(operands) for n in names], {}))

    steps = []

    def attempt(*more):
        try:
            program = read_program({"steps": list(more), "fetch": [more[-1]["out"]]}).program
            trace(types | EXPONENTS, program.steps, program.fetch)
        except OpwireError:
            return
        steps.append(more[-1])

    for n, (op, args, attrs) in enumerate(calls):
        attempt(forward := step(op, *args, out=f"{op}{n}", **attrs))
        for arg in args:  # each result is its own seed
            attempt(forward, step("grad", f"{op}{n}", arg, f"{op}{n}", out=f"{op}{n}_{arg}"))
    return steps, inputs, [each["out"] for each in steps]


def operands(rng, dtype):
    """Pairs of edges, pairs from all over the range, and ordinary ones."""
    special = edges(dtype)
    pairs = rng.permutation(np.indices((special.size,) * 2).reshape(2, -1), axis=1)[:, :2000]
    return [
        np.concatenate(
            [special[picks], scattered(rng, dtype, (500,)), ordinary(rng, dtype, (501,))]
        )
        for picks in pairs
    ]


@pytest.mark.parametrize("dtype", [*QUICK, *swept(x for x in FORMATS if x not in QUICK)])
def test_every_op_and_gradient_gives_the_bits_of_the_cpu(request, target, cpu, rng, dtype):
    program = every_op(*operands(rng, dtype))
    assert len(program[0]) > 20
    expected = cpu.execute(*program)
    request.getfixturevalue("fused")
    target.prebuild([lambda each: each.execute(*program)])
    assert_same_bits(target.execute(*program), expected)


def test_no_op_is_refused_in_every_dtype_and_so_left_out():
    ones = [np.ones(3, dtype) for dtype in ("int32", "float32", "complex64")]
    ran = {each["op"] for x in ones for each in every_op(x, x)[0]}
    assert ran == {*ELEMENTWISE, "grad"} > {"divide", "pow", "sgn"}
