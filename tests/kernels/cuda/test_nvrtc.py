"""NVIDIA's compiler takes our kernels. It needs no GPU and no driver."""

import re

import pytest

from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_kernels.cuda import compiler, kernel_for
from opwire_kernels.cuda.sources import files_by_name
from opwire_kernels.tasks import Instruction, Layout, Operand, Region, Roll, Scan, Sum
from tests.kernels.cuda.targets import FULL_SWEEP

nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc", reason="CuPy is not installed")

BOOL, INTEGER, FLOAT, COMPLEX = Kind
ANY, REAL, INEXACT = set(Kind), {BOOL, INTEGER, FLOAT}, {FLOAT, COMPLEX}
OPS = {
    **dict.fromkeys(["cast", "conj", "abs"], (1, ANY)),
    **dict.fromkeys(["exp", "log", "sqrt", "sgn", "negative"], (1, INEXACT)),
    **dict.fromkeys(["add", "multiply", "equal"], (2, ANY)),
    **dict.fromkeys(["subtract", "pow"], (2, ANY - {BOOL})),
    **dict.fromkeys(["divide", "unless_zero", "times_log"], (2, INEXACT)),
    **dict.fromkeys(["floor_divide", "trunc_divide"], (2, {INTEGER, FLOAT})),
    **dict.fromkeys(["less", "less_equal"], (2, REAL)),
    "sign": (1, REAL),
    "pow_term": (4, INEXACT),
}
"""The number of operands of each, and the kinds that it works in."""

SHORT, LONG, COLUMNS = Layout(9, 5, 1), Layout(1, 1 << 26, 1), Layout(1, 8192, 8192)


def region(dtype):
    """Every op on this dtype, every cast from it, and every kind of operand."""
    operands = [Operand(dtype, each) for each in ((7, 1), (0, 1), (0, 0), None)]
    instructions = [Instruction("cast", (0,), dtype, each) for each in dtypes.ALL]
    for op, (count, kinds) in OPS.items():
        if dtype.kind in kinds:
            guard = "step" * (dtype.kind is INTEGER and op.endswith(("_divide", "pow")))
            args = tuple(range(count))
            instructions.append(Instruction(op, args, dtypes.computed_as(dtype), dtype, guard))
    outputs = tuple(range(4, 4 + len(instructions)))
    return Region((5, 7), tuple(operands), tuple(instructions), outputs)


def widest_region(dtype, columns):
    operands = Operand(dtype, (columns, 1)), Operand(dtype, (0, 1)), Operand(dtype, (1, 0))
    work = dtypes.computed_as(dtype)
    sums = Instruction("add", (0, 1), work, dtype), Instruction("add", (2, 3), work, dtype)
    return Region((5, columns), operands, sums, (4,))


def every_task(dtype):
    yield from (region(dtype), widest_region(dtype, 32), widest_region(dtype, 33))
    yield from (Roll((3,) * rank, (1,) * rank, dtype) for rank in (1, 3))
    for layout, reverse in (SHORT, False), (LONG, True), (COLUMNS, False):
        yield Sum(layout, dtype, dtype if dtype.inexact else dtypes.int64)
        if dtype.inexact or dtype in (dtypes.int32, dtypes.int64):
            yield Scan("cumprod", layout, dtype, False, reverse)
            yield Scan("cumsum", layout, dtype, False, reverse)
        if dtype.inexact:
            yield Scan("cumprod_gradient", layout, dtype, False, reverse)
        if dtype in (dtypes.float64, dtypes.complex128):
            yield Scan("recurrence", layout, dtype, False, False)


def some_tasks():
    """Each op of each kind, each template, and the kernel with the most shared memory."""
    yield from map(region, (dtypes.int16, dtypes.float16, dtypes.complex64))
    yield from (widest_region(dtypes.bfloat16, 32), Roll((3, 3), (1, 1), dtypes.float32))
    yield Sum(SHORT, dtypes.int8, dtypes.int64)
    yield Scan("cumprod", Layout(1, 5000, 1), dtypes.float32, False, False)
    yield Scan("cumprod_gradient", Layout(1 << 20, 16, 4), dtypes.complex64, True, False)
    yield Scan("recurrence", SHORT, dtypes.float64, False, False)


def sources(tasks):
    return list(dict.fromkeys(source for task in tasks for source in kernel_for(task).sources))


def test_no_op_and_no_template_is_left_out():
    header = files_by_name()["ops.cuh"].partition("// namespace op")[0]
    assert set(re.findall(r"^template .*? (\w+)\(", header, re.MULTILINE)) - {"widen"} == set(OPS)
    compiled = "".join(sources(some_tasks()))
    for name, text in files_by_name().items():
        assert name.endswith(".cuh") or text in compiled


def test_no_arm_of_a_conditional_builds_a_struct_in_braces():
    """There NVRTC 12.9 to 13.5 may not zero the members that are left out. Use an `if`."""
    for text in (*files_by_name().values(), *sources(some_tasks())):
        assert re.findall(r"\?[^;{]*[\w>]\{.*", re.sub("//.*", "", text)) == []


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", dtypes.ALL if FULL_SWEEP else ["some"], ids=str)
def test_every_kernel_compiles(dtype, architecture):
    for source in sources(every_task(dtype) if FULL_SWEEP else some_tasks()):
        cubin = compiler.compile_cubin(nvrtc, source, architecture)
        assert cubin.startswith(b"\x7fELF")
        assert b".text." in cubin


@pytest.mark.skipif(not FULL_SWEEP, reason="it is slow; set FULL_SWEEP=1")
@pytest.mark.parametrize("dtype", [dtypes.float64, dtypes.complex64], ids=str)
def test_the_smallest_teams_fit_in_shared_memory(dtype):
    """They take the most, since each team keeps a total there."""
    layouts = [Layout(1 << 20, length, inner) for length in (4, 16, 32) for inner in (1, 2, 4)]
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
    single = dtypes.float32
    ops = {"multiply": (0, 1), "add": (2, 0), "divide": (3, 1)}
    instructions = tuple(Instruction(op, args, single, single) for op, args in ops.items())
    (source,) = sources([Region((999,), (Operand(single, (1,)),) * 2, instructions, (4,))])
    compiler.compile_cubin(recorder := KeepsPtx(), source, 90)
    assert len(re.findall(r"(?:ld|st)\.global(?:\.nc)?\.v4\.\w32", recorder.ptx)) == 3
    assert "div.rn.f32" in recorder.ptx
    assert not re.search(r"\.ftz|fma\.|\.approx|\.local", recorder.ptx)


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
