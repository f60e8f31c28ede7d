"""Each call that the stand-in offers is there in the installed CuPy, with the same parameters."""

import inspect
import re

import numpy as np
import pytest

from tests.kernels.cuda.emulation import cublas, stand_in

cuda = pytest.importorskip("cupy", reason="CuPy is not installed").cuda

REAL = {
    stand_in.Runtime: cuda.runtime,
    stand_in.Driver: cuda.driver,
    stand_in.Nvrtc: cuda.nvrtc,
    cublas.Cublas: cuda.cublas,
    stand_in.Module: cuda.Module,
    stand_in.Stream: cuda.Stream,
    stand_in.Event: cuda.Event,
    stand_in.SingleDeviceMemoryPool: cuda.memory.SingleDeviceMemoryPool,
}
OUR_OWN = {"queue", "wait_for", "KEPT"}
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


@pytest.mark.parametrize("name", ["Stream", "Event", "PinnedMemory", "PinnedMemoryPointer"])
def test_a_constructor_is_that_of_cupy(name):
    assert_fits(getattr(stand_in, name), getattr(cuda, name))


def test_errors_are_those_of_cupy():
    assert stand_in.OutOfMemoryError.__bases__ == cuda.memory.OutOfMemoryError.__bases__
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


def test_a_pointer_can_be_moved_and_a_stream_made_current():
    memory = cuda.UnownedMemory(4096, 64, None, 0)
    assert (cuda.MemoryPointer(memory, 0) + 24).ptr == 4096 + 24
    assert hasattr(cuda.Stream, "__enter__")


def test_the_statuses_of_cublas_are_those_of_cupy():
    for name in "ALLOC_FAILED", "INVALID_VALUE", "EXECUTION_FAILED":
        assert str(cuda.cublas.CUBLASError(getattr(cublas, name))) == f"CUBLAS_STATUS_{name}"


def test_a_launch_takes_the_arguments_that_we_give():
    # This call has no signature to read. A function of no module gets as far as CUDA itself.
    function = cuda.Function.__new__(cuda.Function)
    arguments = None, np.int64(1), np.uint32(1), np.zeros(1, "V24"), np.array(1, np.complex128)
    with pytest.raises((cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)):
        function((1,), (32,), arguments, stream=cuda.Stream.null)
    with pytest.raises(TypeError, match="size one"):
        function((1,), (32,), (np.zeros(2),), stream=cuda.Stream.null)
