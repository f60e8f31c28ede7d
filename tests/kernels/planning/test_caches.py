"""Plans and kernels are kept for later programs, but no caller can make them fill the memory."""

import gc
import json
import tracemalloc

import numpy as np
import pytest

from opwire_kernels import plan_cache
from opwire_kernels.backend import RECENT_KERNELS
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.lru import Lru
from tests.programs import step
from tests.sweep import sampled
from tests.targets import EngineTarget


def chain(length, op, *others, name="v{}".format, **attrs):
    return [step(op, name(n), *others, out=name(n + 1), **attrs) for n in range(length)]


def ones(*shape):
    return np.ones(shape, np.float16)


def broadcasts(n):
    shapes = ([1 + (k >> axis & 1) for axis in range(5)] * 2 for k in range(23))
    inputs = {f"y{k}": ones(*shape, n) for k, shape in enumerate(shapes)}
    steps = [step("divide", f"v{k}", f"y{k % 23}", out=f"v{k + 1}") for k in range(46)]
    return steps, {"v0": ones(*[2] * 10, n), **inputs}


def rolls(n):
    attrs = ({"shifts": [k] + [1] * 7, "axis": list(range(8))} for k in range(1, 50))
    steps = [step("roll", f"v{k}", out=f"v{k + 1}", **each) for k, each in enumerate(attrs)]
    return steps, {"v0": ones(50 + n, *[2] * 7, *[1] * 24)}


wide = ("\N{SNAKE}" * 120 + "{}").format
PROGRAMS = {
    "one op": lambda n: (chain(1, "sgn"), {"v0": ones(n)}),
    "a region with conversions": lambda n: (chain(64, "pow", "v0"), {"v0": ones(n)}),
    "broadcasts": broadcasts,
    "rolls of high rank": rolls,
    "scans": lambda n: (chain(50, "cumprod", dim=0), {"v0": ones(n)}),
    "gradients": lambda n: (
        [*chain(100, "pow", "v0"), step("grad", "v100", "v0", out="g")],
        {"v0": ones(n)},
    ),
    "long names": lambda n: (chain(50, "sgn", name=wide), {wide(0): ones(n)}),
    "vast shifts": lambda n: (
        chain(2, "roll", shifts=[10**1000] * 256, axis=[0] * 256),
        {"v0": ones(n)},
    ),
    "vast unused numbers": lambda n: (
        chain(1, "sgn"),
        {"v0": ones(n)} | {f"n{k}": 10**4000 + k for k in range(100)},
    ),
}


def compiled(target, steps, inputs):
    steps = json.loads(json.dumps(steps))  # as from a request, which shares no object
    executable = target.prepare(steps, inputs, [steps[-1]["out"]]).executable
    executable.compiled(lambda: None)
    return executable


def memory_left_by(work):
    tracemalloc.start()
    try:
        result = work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], result
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", sampled(PROGRAMS, 4))
def test_a_plan_takes_no_more_than_it_is_charged(name):
    target, program = EngineTarget(CpuBackend(threads=1)), PROGRAMS[name]
    compiled(target, *program(2))
    taken, charged = memory_left_by(
        lambda: sum(compiled(target, *program(n)).nbytes for n in range(3, 7))
    )
    assert taken <= charged <= 8 * taken


def test_ever_new_programs_leave_only_what_the_caches_hold(monkeypatch):
    monkeypatch.setattr(plan_cache, "CACHE_BYTES", 100_000)
    target = EngineTarget(CpuBackend(threads=1))

    def run(sizes):
        for n in sizes:
            compiled(target, chain(1, "sgn"), {"v0": ones(n)})

    run([2])
    taken, _ = memory_left_by(lambda: run(range(3, 1000)))
    assert taken <= 100_000 + RECENT_KERNELS * 4000


def test_the_least_recently_used_value_goes_first():
    cache = Lru(10)
    cache.add("a", 1, 4)
    cache.add("b", 2, 4)
    cache.get("a")
    cache.add("c", 3, 4)
    cache.add("too large", 4, 11)
    assert list(map(cache.get, ["a", "b", "c", "too large"])) == [1, None, 3, None]


def plan_of(target, op, x, y):
    return target.prepare([step(op, "x", "y", out="out")], {"x": x, "y": y}, ["out"]).executable


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_new_integer_each_time_is_planned_once(cpu, dtype):
    x = np.array([840_000], dtype)
    numbers = [1, 2, 3, 7, -1, 200, 70_000]
    assert len({id(plan_of(cpu, "divide", x, n)) for n in numbers}) == 1
    assert [cpu.run("divide", x, n)[0] for n in numbers] == [840_000 / n for n in numbers]


def test_a_cached_plan_still_refuses_an_integer_that_does_not_fit(cpu):
    x = np.int8([1])
    assert cpu.run("add", x, 100).tolist() == [101]
    with pytest.raises(OverflowError, match="200 does not fit int8"):
        cpu.run("add", x, 200)


def test_only_an_exponent_with_a_short_form_has_a_plan_of_its_own(cpu):
    x = np.ones(3, np.float32)
    assert plan_of(cpu, "pow", x, 1.7) is plan_of(cpu, "pow", x, 2.5)
    assert len({id(plan_of(cpu, "pow", x, y)) for y in (1.7, 2.0, 3.0, 0.5)}) == 4
