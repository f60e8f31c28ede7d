"""Each call that the stand-in offers is there in the installed CuPy, with the same parameters."""

import inspect
import re
from importlib.metadata import files

import numpy as np
import pytest

from opwire_kernels.cuda.discovery import load_cublas
from tests.kernels.cuda.emulation import cublas, stand_in

cuda = pytest.importorskip("cupy", reason="CuPy is not installed").cuda

REAL = {
    stand_in.Runtime: cuda.runtime,
    stand_in.Driver: cuda.driver,
    stand_in.Nvrtc: cuda.nvrtc,
    stand_in.Module: cuda.Module,
    stand_in.Stream: cuda.Stream,
    stand_in.Event: cuda.Event,
    stand_in.SingleDeviceMemoryPool: cuda.memory.SingleDeviceMemoryPool,
}
OUR_OWN = {"queue", "wait_for", "run_until"}
MEMBERS = [
    (cls, name) for cls in REAL for name in vars(cls) if name[0] != "_" and name not in OUR_OWN
]


def parameters(function):
    """Their names. Cython writes the signature of a compiled function into its docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)", function.__doc__)[1]
        names = [each.partition("=")[0].split()[-1] for each in listed.split(",") if each]
    return [name for name in names if name not in ("self", "machine")]


def assert_fits(ours, theirs):
    """Ours may leave out trailing parameters, which the back end then can't pass."""
    assert parameters(ours) == parameters(theirs)[: len(parameters(ours))]


@pytest.mark.parametrize(("cls", "name"), MEMBERS, ids=lambda each: getattr(each, "__name__", each))
def test_a_member_is_that_of_cupy(cls, name):
    ours, theirs = getattr(cls, name), getattr(REAL[cls], name)
    if inspect.isfunction(ours):
        assert parameters(ours) == parameters(theirs)
    elif inspect.isclass(ours):
        assert ours.__bases__ == theirs.__bases__
    else:
        assert ours == theirs


@pytest.mark.parametrize(
    "name", ["Stream", "Event", "Memory", "PinnedMemory", "PinnedMemoryPointer"]
)
def test_a_constructor_is_that_of_cupy(name):
    assert_fits(getattr(stand_in, name), getattr(cuda, name))


def test_errors_are_those_of_cupy():
    names = {
        stand_in.NO_MEMORY: "cudaErrorMemoryAllocation",
        stand_in.NO_DEVICE: "cudaErrorNoDevice",
        stand_in.ILLEGAL_ADDRESS: "cudaErrorIllegalAddress",
    }
    for status, name in names.items():
        error = cuda.runtime.CUDARuntimeError(status)
        assert (error.status, str(error).partition(":")[0]) == (status, name)


def test_numpy_can_view_cupys_pointer_to_pinned_memory():
    data = np.arange(8, dtype=np.uint8)
    memory = type("Memory", (), {"ptr": data.ctypes.data, "size": 8})
    view = np.frombuffer(cuda.PinnedMemoryPointer(memory, 0), np.uint8, 8)
    view[:] = 7
    assert data.tolist() == [7] * 8


def test_a_function_and_a_block_of_memory_tell_their_addresses():
    assert hasattr(cuda.Function, "ptr")
    assert hasattr(cuda.Memory, "ptr")


@pytest.fixture(scope="module")
def cublas_header():
    return next(f for f in files("nvidia-cublas") if f.name == "cublas_api.h").read_text()


@pytest.mark.parametrize("name", [name for name in vars(cublas.Cublas) if name[0] != "_"])
def test_a_function_of_cublas_is_in_the_library_with_those_parameters(cublas_header, name):
    assert hasattr(load_cublas(), name)
    declared = re.search(rf"CUBLASWINAPI\s+{name}\((.*?)\)", cublas_header, re.DOTALL)[1]
    assert parameters(getattr(cublas.Cublas, name)) == re.findall(r"(\w+)(?:,|$)", declared)


def test_the_constants_of_cublas_are_those_of_its_header(cublas_header):
    for name, value in vars(cublas).items():
        if name.isupper() and name not in ("TYPES", "HANDLE_BYTES"):
            assert re.search(rf"CUBLAS_(STATUS_|MATH_)?{name} = {value}\b", cublas_header)
