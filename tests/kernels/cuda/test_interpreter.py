"""The emulation computes what PTX defines, and refuses what a GPU would get wrong."""

import numpy as np
import pytest

from opwire_core import dtypes
from opwire_kernels.cuda.compiler import OPTIONS
from tests.kernels.cuda.emulation import nvrtc
from tests.kernels.cuda.emulation.assembler import GARBAGE, UnknownPtxError
from tests.kernels.cuda.emulation.interpreter import LaunchError, Program

TINY = 2.0**-60


@pytest.fixture
def run(emulated):
    """Runs `out[i] = ...` on two blocks of 64 threads, and gives `out`."""

    def run(body, x=0, dtype="float64"):
        x, out = np.resize(np.asarray(x, np.float64), 128), np.zeros(128, dtype)
        element = {"float64": "double", "uint16": "unsigned short", "int64": "long long"}[dtype]
        source = f"""extern "C" __global__ void kernel(const double* x, {element}* out) {{
            const int i = blockIdx.x * 64 + threadIdx.x, own = threadIdx.x;
            {body};
        }}"""
        options = [*OPTIONS, "--gpu-architecture=sm_90"]
        program = Program(nvrtc.ptx(emulated.machine.version, source, {}, options))
        pointers = [np.uint64(each.ctypes.data).tobytes() for each in (x, out)]
        program.launch("kernel", range(2), 64, pointers, [x, out])
        return out

    return run


@pytest.mark.parametrize(
    ("mode", "added", "narrowed", "whole"),
    [
        ("rn", [1, -1], [1, -1], [2, -2]),
        ("rz", [1, -1 + 2**-53], [1, -1], [2, -2]),
        ("rd", [1, -1], [1, -1 - 2**-23], [2, -3]),
        ("ru", [1 + 2**-52, -1 + 2**-53], [1 + 2**-23, -1], [3, -2]),
    ],
)
def test_each_rounding_mode_is_honoured(run, mode, added, narrowed, whole):
    body = f"""out[i] = i < 2 ? __dadd_{mode}(x[i], {TINY})
        : i < 4 ? __double2float_{mode}(x[i]) : __double2int_{mode}(x[i])"""
    got = run(body, [1, -1, 1 + 2**-30, -1 - 2**-30, 2.5, -2.5])
    assert got[:6].tolist() == added + narrowed + whole


@pytest.mark.parametrize(("name", "half"), [("f16", dtypes.float16), ("bf16", dtypes.bfloat16)])
@np.errstate(over="ignore")
def test_16_bit_floats_are_rounded_as_asked(run, rng, name, half):
    edges = [0, -0.0, np.inf, -np.inf, 65519.9, 65520, -1e5, 3.4e38, 2.0**-25, 1e-40]
    x = np.float32([*edges, *rng.normal(size=118) * 2.0 ** rng.integers(-28, 18, 118)])
    nearest = x.astype(half.numpy)
    toward_zero = nearest.view(np.uint16) - (abs(nearest.astype(np.float32)) > abs(x))
    for mode, expected in ("rn", nearest.view(np.uint16)), ("rz", toward_zero):
        body = f'asm("cvt.{mode}.{name}.f32 %0, %1;" : "=h"(out[i]) : "f"(float(x[i])))'
        assert run(body, x, "uint16").tolist() == expected.tolist()


def test_a_float_saturates_on_its_way_to_an_integer(run):
    body = "out[i] = i < 3 ? __float2int_rz(x[i]) : __double2ll_rz(x[i])"
    got = run(body, [1e30, -1e30, np.nan] * 2, "int64")
    assert got[:6].tolist() == [2**31 - 1, -(2**31), 0, 2**63 - 1, -(2**63), -(2**63)]


def test_shuffles_keep_to_their_width_and_their_mask(run):
    up = run("out[i] = __shfl_up_sync(~0u, i, 3, 8)")
    assert up.tolist() == [i - 3 if i % 8 >= 3 else i for i in range(128)]
    down = run("out[i] = __shfl_down_sync(~0u, i, 3, 8)")
    assert down.tolist() == [i + 3 if i % 8 < 5 else i for i in range(128)]
    half = run("if (i < 16) out[i] = __shfl_sync(0xffff, i, i + 1)")
    assert half[:16].tolist() == [*range(1, 16), GARBAGE % 2**32]


def test_votes_count_a_warp_or_a_block(run):
    got = run("out[i] = __any_sync(~0u, i == 40) + 2 * __syncthreads_or(i == 70)")
    assert got.tolist() == [0] * 32 + [1] * 32 + [2] * 64


STAGED = "__shared__ double stage[64]; stage[own] = x[i];"


def test_a_barrier_orders_the_threads_that_it_holds(run):
    for barrier, other in ("__syncthreads", 63), ("__syncwarp", 31):
        got = run(f"{STAGED} {barrier}(); out[i] = stage[own ^ {other}]", range(128))
        assert got.tolist() == [i ^ other for i in range(128)]


FAULTS = {
    "out[i] = x[i + 1]": "outside the kernel's buffers",
    "out[i - 1] = 0": "outside the kernel's buffers",
    "out[i] = *(const double*)((const char*)x + 4)": "misaligned",
    "out[i / 2] = i": "a race in global memory",
    f"{STAGED} __syncthreads(); out[i] = stage[own + 1]": "outside its variable",
    f"{STAGED} out[i] = stage[own ^ 1]": "shared memory",
    f"{STAGED} __syncwarp(); out[i] = stage[own ^ 32]": "shared memory",
    f"{STAGED} __syncthreads(); out[i] = stage[own ^ 1]; stage[own] = 0": "a race in shared",
    "static const double table[] = {1, 2, 3}; out[i] = table[i % 4]": "outside its variable",
    "double a[9]; for (int n = 0; n < 9; ++n) a[n] = x[n]; out[i] = a[i]": "outside its variable",
    "out[i] = __shfl_sync(0xffff, i, 0)": "not in its own mask",
    "if (i != 5) out[i] = __shfl_sync(~0u, i, 0)": "missed a shuffle",
    "if (i != 5) __syncthreads()": "missed a barrier",
}


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_is_caught(run, body):
    with pytest.raises(LaunchError, match=FAULTS[body]):
        run(body)


@pytest.mark.parametrize(
    ("expression", "unknown"),
    [("clock()", "%clock"), ("__sinf(x[i])", "sin.approx"), ("threadIdx.y", "%tid.y")],
)
def test_what_it_does_not_know_is_an_error_even_if_it_never_runs(run, expression, unknown):
    with pytest.raises(UnknownPtxError, match=unknown):
        run(f"if (x[i]) out[i] = {expression}")
