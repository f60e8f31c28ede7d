"""NVIDIA's compiler takes our kernels. It needs no GPU and no driver."""

import re
from itertools import cycle

import numpy as np
import pytest

from opwire_core import dtypes
from opwire_kernels.cuda import compiler, partition
from opwire_kernels.cuda.sources import files_by_name
from opwire_kernels.cuda.writers import commands_for
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout, Scan
from tests.kernels.cuda.targets import sources_of
from tests.kernels.cuda.test_same_bits import every_op
from tests.programs import step

nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc", reason="CuPy is not installed")

SHORT, LONG, COLUMNS = AxisLayout(9, 5, 1), AxisLayout(1, 1 << 26, 1), AxisLayout(1, 8192, 8192)


def large(dtype, columns=256):
    return np.zeros((FUSED_SIZE // 256, columns), dtype.numpy)


def regions_and_copies(dtype):
    """Every op and gradient, every kind of operand, and each kind of reduction and move."""
    x, index = large(dtype), large(dtypes.int64, 1)
    steps, inputs, fetch = every_op(x, x)
    return sources_of(
        [
            lambda target: target.execute(steps, inputs, fetch),
            lambda target: target.run("add", x, x[0]),
            lambda target: target.run("add", large(dtype, 257), x[:, :1]),
            lambda target: target.run("add", x[0], 1),
            lambda target: target.run("roll", x, shifts=[1, 1], axis=[0, 1]),
            lambda target: target.run("sum", x),
            lambda target: target.run("sum", x, axis=0),
            lambda target: target.run("argmax", x, axis=1),
            lambda target: target.run("gather", x, index, axis=0),
            lambda target: target.run("scatter", x, index, x, axis=0),
            lambda target: target.run("scatter_add", x, index, x, axis=0),
        ]
    )


def every_scan(dtype):
    for layout, reverse in (SHORT, False), (LONG, True), (COLUMNS, False):
        if dtype.inexact or dtype in (dtypes.int32, dtypes.int64):
            yield Scan("cumprod", layout, dtype, False, reverse)
            yield Scan("cumsum", layout, dtype, False, reverse)
        if dtype.inexact:
            yield Scan("cumprod_gradient", layout, dtype, False, reverse)
        if dtype in (dtypes.float64, dtypes.complex128):
            yield Scan("recurrence", layout, dtype, False, False)


def some_scans():
    """Each template, and the kernel with the most shared memory."""
    yield Scan("cumprod", AxisLayout(1, 5000, 1), dtypes.float32, False, False)
    yield Scan("cumprod_gradient", AxisLayout(1 << 20, 16, 4), dtypes.complex64, True, False)
    yield Scan("recurrence", SHORT, dtypes.float64, False, False)


def sources(tasks):
    return list(dict.fromkeys(source for task in tasks for source in commands_for(task).sources))


def test_no_template_is_left_out():
    compiled = "".join(sources(some_scans()))
    for name, text in files_by_name().items():
        assert name.endswith(".cuh") or text in compiled


def test_no_arm_of_a_conditional_builds_a_struct_in_braces():
    """There NVRTC 12.9 to 13.5 may not zero the members that are left out. Use an `if`."""
    for text in (*files_by_name().values(), *regions_and_copies(dtypes.bfloat16)):
        assert re.findall(r"\?[^;{]*[\w>]\{.*", re.sub("//.*", "", text)) == []


def assert_compile(kernels):
    for source, architecture in zip(kernels, cycle([80, 90])):
        cubin = compiler.compile_cubin(nvrtc, source, architecture)
        assert cubin.startswith(b"\x7fELF")
        assert b".text." in cubin


def test_a_kernel_of_each_kind_compiles():
    assert_compile(sources(some_scans()) + regions_and_copies(dtypes.int16))


@pytest.mark.full_sweep
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_kernel_compiles(dtype):
    assert_compile(sources(every_scan(dtype)) + regions_and_copies(dtype))


@pytest.mark.full_sweep
@pytest.mark.parametrize("dtype", [dtypes.float64, dtypes.complex64], ids=str)
def test_the_smallest_teams_fit_in_shared_memory(dtype):
    """They take the most, since each team keeps a total there."""
    layouts = [AxisLayout(1 << 20, length, inner) for length in (4, 16, 32) for inner in (1, 2, 4)]
    for source in sources(Scan("cumprod_gradient", each, dtype, False, False) for each in layouts):
        assert compiler.compile_cubin(nvrtc, source, 90).startswith(b"\x7fELF")


class KeepsPtx:
    """NVRTC, but it also keeps the assembly that it makes on the way to machine code."""

    def __getattr__(self, name):
        return getattr(nvrtc, name)

    def getCUBIN(self, program):
        self.ptx = nvrtc.getPTX(program).decode()
        return nvrtc.getCUBIN(program)


def test_a_region_moves_16_bytes_at_a_time_and_cuts_no_corners():
    steps = [step("multiply", "x", "y", out="a"), step("add", "a", "x", out="b")]
    steps.append(step("divide", "b", "y", out="c"))
    x = large(dtypes.float32, 257)
    (source,) = sources_of([lambda target: target.execute(steps, {"x": x, "y": x}, ["c"])])
    compiler.compile_cubin(recorder := KeepsPtx(), source, 90)
    assert len(re.findall(r"(?:ld|st)\.global(?:\.nc)?\.v4\.\w32", recorder.ptx)) == 3
    assert "div.rn.f32" in recorder.ptx
    assert not re.search(r"\.ftz|fma\.|\.approx|\.local", recorder.ptx)


def test_indices_are_short_and_their_divisions_are_shared_multiplications():
    x = large(dtypes.float32)
    inputs = {"x": x, "row": x[0], "column": x[:, :1], "other": x[:, 1:2]}
    steps = [
        step("add", "x", "row", out="a"),
        step("multiply_add", "a", "column", "other", out="b"),
    ]
    (source,) = sources_of([lambda target: target.execute(steps, inputs, ["b"])])
    compiler.compile_cubin(recorder := KeepsPtx(), source, 90)
    assert len(re.findall(r"(?:ld|st)\.global(?:\.nc)?\.v4\.\w32", recorder.ptx)) == 3
    assert re.findall(r"(?:mul\.hi|mad\.hi|div|rem)\.[us](\d+)", recorder.ptx) == ["32"]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_long_chain_of_powers_has_short_sources_that_define_each_function_once(dtype):
    """The time to compile grows with their length."""
    steps = [step("pow", f"v{n}", "y", out=f"v{n + 1}") for n in range(64)]
    steps += [step("grad", "v64", name, out=f"d{name}") for name in ("v0", "y")]
    x = large(dtypes.parse(dtype))
    found = sources_of([lambda target: target.execute(steps, {"v0": x, "y": x}, ["dv0", "dy"])])
    assert len(found) > 2
    for source in found:
        assert source.count("\n") < 1.2 * partition.SOURCE_COST
        bodies = re.findall(r"__noinline__ \w+ (\w+)_\d+(\(.*?\n})", source, re.DOTALL)
        assert len(set(bodies)) == len(bodies) > 0


def test_machine_code_is_a_whole_file():
    cubin = compiler.compile_cubin(nvrtc, 'extern "C" __global__ void nothing() {}', 90)

    def field(at, size):
        return int.from_bytes(cubin[at : at + size], "little")

    # An ELF file ends with one of its two tables, whose offset, width and length are in its header.
    ends = [field(at, 8) + field(size, 2) * field(size + 2, 2) for at, size in ((32, 54), (40, 58))]
    assert max(ends) <= len(cubin)


def test_a_compile_error_comes_with_its_log():
    with pytest.raises(RuntimeError, match='identifier "nonsense" is undefined'):
        compiler.compile_cubin(nvrtc, "__global__ void broken() { nonsense(); }", 90)
