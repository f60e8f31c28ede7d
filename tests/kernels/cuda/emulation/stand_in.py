"""A stand-in for the part of `cupy.cuda` that the back end calls. It is not a GPU.

It is as unhelpful as CUDA may be. Queued work is done only once somebody waits for it, freed memory
is handed out again at once, new memory holds garbage, and an error in a kernel sticks.
"""

import hashlib
import sys
import threading
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace

import numpy as np

from tests.kernels.cuda.emulation import nvrtc
from tests.kernels.cuda.emulation.cublas import Cublas
from tests.kernels.cuda.emulation.interpreter import LaunchError, Program

GAP = 4096
"""Bytes on each side of an allocation, so that a kernel that overruns it lands in no other."""
GARBAGE = 0x7B
NO_MEMORY, NO_DEVICE, ILLEGAL_ADDRESS = 2, 100, 700

_RECIPES = {}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, cause=""):
        super().__init__(f"CUDA error {status} {cause}".strip())
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class NVRTCError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Machine:
    """The state behind the calls, which tests set and read. `cuda` stands for `cupy.cuda`."""

    def __init__(self, capacity=1 << 32, devices=1, capability=(9, 0), version=None):
        self.capacity, self.devices, self.capability = capacity, devices, capability
        self.version = version or next(filter(nvrtc.library_path, nvrtc.VERSIONS), None)
        """Of CUDA. By default, the newest whose NVRTC is installed."""
        self.failure = None
        """Set it to break the context."""
        self.current = threading.local()
        self.contexts = set()
        self.waits = self.launches = self.compiles = self.copied_to_host = self.pinned_bytes = 0
        self.products = []
        """How many multiplications each call of cuBLAS was asked for."""
        self.used = self.peak = 0
        self.taken = 0
        """By all pools together, in use or not."""
        self.pool_limit = 0
        """What CUPY_GPU_MEMORY_LIMIT would say."""
        self.idle = defaultdict(list)
        """Freed memory, by its size."""
        self.modules = weakref.WeakSet()
        self.blocks = weakref.WeakValueDictionary()
        self.pinned = weakref.WeakValueDictionary()
        self.lock = threading.RLock()
        self.cuda = SimpleNamespace(
            runtime=Runtime(self),
            driver=Driver(self),
            nvrtc=Nvrtc(self),
            cublas=Cublas(self),
            memory=SimpleNamespace(
                SingleDeviceMemoryPool=partial(SingleDeviceMemoryPool, self),
                OutOfMemoryError=OutOfMemoryError,
            ),
            **{cls.__name__: partial(cls, self) for cls in (Stream, Event, Module, PinnedMemory)},
            PinnedMemoryPointer=PinnedMemoryPointer,
        )
        self.streams = {}

    @property
    def device(self):
        return getattr(self.current, "device", None)

    def check(self, device=None):
        if self.failure:
            raise CUDARuntimeError(ILLEGAL_ADDRESS, self.failure) from self.failure
        assert device in (None, self.device), "the calling thread has another device selected"


class Runtime:
    CUDARuntimeError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost = 1, 2

    def __init__(self, machine):
        self._machine = machine

    def getDeviceCount(self):
        if not self._machine.devices:
            raise CUDARuntimeError(NO_DEVICE)
        return self._machine.devices

    def getDeviceProperties(self, device):
        major, minor = self._machine.capability
        return {"name": b"Emulation", "major": major, "minor": minor}

    def getDevice(self):
        return self._machine.device or 0

    def setDevice(self, device):
        self._machine.current.device = device
        self._machine.contexts.add(device)

    def memGetInfo(self):
        return self._machine.capacity - self._machine.taken, self._machine.capacity

    def memcpyAsync(self, dst, src, size, kind, stream):
        machine, to_host = self._machine, kind == self.memcpyDeviceToHost
        with machine.lock:
            host = _find(machine.pinned, dst if to_host else src, size)
            device = _find(machine.blocks, src if to_host else dst, size)
            machine.copied_to_host += size * to_host
        machine.streams[stream].queue(
            partial(np.copyto, *((host, device) if to_host else (device, host)))
        )


def _find(allocations, address, size):
    for start, data in allocations.items():
        if start <= address and address + size <= start + data.size:
            return data[address - start :][:size]
    raise AssertionError("a copy must be between device memory and pinned memory, and inside both")


class Driver:
    CUDADriverError = CUDADriverError

    def __init__(self, machine):
        self._machine = machine

    def ctxGetCurrent(self):
        return int(self._machine.device is not None)


@lru_cache(maxsize=256)
def program_of(version, source, headers, options):
    return Program(nvrtc.ptx(version, source, dict(headers), options))


class Nvrtc:
    """Its machine code only says what to compile: NVRTC is called once a kernel is needed."""

    NVRTCError = NVRTCError

    def __init__(self, machine):
        self._machine = machine

    def getSupportedArchs(self):
        return (75, 80, 86, 89, 90)

    def getVersion(self):
        return self._machine.version or 13, 99  # no real one's, so none shares our cached kernels

    def createProgram(self, src, name, headers, include_names):
        texts = [sys.intern(each.decode()) for each in headers]  # every recipe holds them
        return [
            self._machine.version,
            src,
            tuple(zip(map(bytes.decode, include_names), texts, strict=True)),
        ]

    def compileProgram(self, prog, options):
        self._machine.compiles += 1
        self._machine.options = options
        prog.append(tuple(options))

    def getCUBIN(self, prog):
        name = hashlib.sha256(repr(prog).encode()).hexdigest().encode()
        _RECIPES[name] = tuple(prog)
        return name.ljust(10_000)

    def getProgramLog(self, prog):
        return ""

    def destroyProgram(self, prog):
        pass


class Module:
    def __init__(self, machine):
        self.machine = machine

    def load(self, cubin):
        self.machine.check()
        self.recipe = _RECIPES[cubin.split()[0]]
        self.device = self.machine.device
        self.machine.modules.add(self)

    def get_function(self, name):
        self.program = program_of(*self.recipe)
        assert name in self.program.kernels
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self._module, self._name = module, funcname

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        self._module.machine.check(self._module.device)
        ((blocks,), (threads,)) = grid, block
        assert 0 < blocks < 2**31
        buffers = [each.block.data for each in args if isinstance(each, MemoryPointer)]
        launch = self._name, range(blocks), threads, list(map(argument_bytes, args)), buffers
        stream.queue(partial(_launch, weakref.ref(self._module), launch))


def _launch(module_reference, launch):
    module = module_reference()
    if module is None:
        raise LaunchError("a module was unloaded before its kernel ran")
    module.machine.launches += 1
    module.program.launch(*launch, order=module.machine.launches)


def argument_bytes(argument):
    if argument is None or isinstance(argument, MemoryPointer):
        return np.uint64(argument.ptr if argument else 0).tobytes()
    # CuPy would guess the width of a Python number.
    assert isinstance(argument, np.ndarray | np.generic)
    assert argument.size == 1
    return argument.tobytes()


class Stream:
    def __init__(self, machine, null=False, non_blocking=False):
        self._machine, self._device, self._work = machine, machine.device, deque()
        self.queued = 0
        self.ptr = len(machine.streams) + 1
        machine.streams[self.ptr] = self

    def __enter__(self):
        self._machine.check(self._device)
        self._machine.current.stream = self

    def __exit__(self, *error):
        del self._machine.current.stream

    def queue(self, work):
        with self._machine.lock:
            self._machine.check(self._device)
            self._work.append(work)
            self.queued += 1

    def synchronize(self):
        self.wait_for(self.queued)

    def wait_for(self, count):
        machine = self._machine
        with machine.lock:
            machine.waits += 1
            while not machine.failure and self.queued - len(self._work) < count:
                try:
                    self._work.popleft()()
                except LaunchError as error:
                    machine.failure = error
            machine.check()


class Event:
    def __init__(self, machine, block=False, disable_timing=False):
        self._machine = machine

    def record(self, stream=None):
        self._machine.check()
        self._stream, self._count = stream, stream.queued

    def synchronize(self):
        self._stream.wait_for(self._count)


class PinnedMemory:
    def __init__(self, machine, size):
        self.data = np.full(size, GARBAGE, np.uint8)
        with machine.lock:
            machine.pinned_bytes += size
            machine.pinned[self.data.ctypes.data] = self.data


class PinnedMemoryPointer(np.ndarray):
    """CuPy's offers the buffer protocol too."""

    def __new__(cls, mem, offset):
        return mem.data[offset:].view(cls)


class _Block:
    def __init__(self, size):
        whole = np.empty(size + 2 * GAP + 256, np.uint8)
        self.data = whole[GAP + -whole.ctypes.data % 256 :][:size]
        self.ptr = self.data.ctypes.data


class MemoryPointer:
    def __init__(self, block):
        self.block, self.ptr = block, block.ptr

    def __add__(self, offset):
        moved = MemoryPointer(self.block)
        moved.ptr, moved.owner = self.ptr + offset, self
        return moved


@dataclass(eq=False)
class _Allocation:
    """What a pool got from the driver."""

    size: int
    free: int


class SingleDeviceMemoryPool:
    """As CuPy's, it cuts from the smallest free piece that fits, and gives back only wholes."""

    KEPT = 64
    """Sizes of free blocks. More would only slow the search for an address."""

    def __init__(self, machine):
        self._machine, self._allocations, self._limit = machine, [], machine.pool_limit

    def malloc(self, size):
        machine = self._machine
        with machine.lock:
            fitting = [each for each in self._allocations if each.free >= size]
            allocation = min(fitting, key=lambda each: each.free, default=None) or self._grow(size)
            allocation.free -= size
            machine.used += size
            machine.peak = max(machine.peak, machine.used)
            if len(machine.idle) > self.KEPT:
                machine.idle = defaultdict(list)
            block = machine.idle[size].pop() if machine.idle[size] else _Block(size)
            machine.blocks[block.ptr] = block.data
            # What an earlier kernel left there might happen to be the right answer.
            (stream,) = machine.streams.values()
            stream.queue(partial(block.data.fill, GARBAGE))
        pointer = MemoryPointer(block)
        weakref.finalize(pointer, self._release, block, allocation)
        return pointer

    def _grow(self, size):
        def has_room():
            within_limit = not self._limit or self.total_bytes() + size <= self._limit
            return within_limit and self._machine.taken + size <= self._machine.capacity

        if not has_room():
            self.free_all_blocks()
        if not has_room():
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        self._machine.taken += size
        self._allocations.append(_Allocation(size, size))
        return self._allocations[-1]

    def _release(self, block, allocation):
        with self._machine.lock:
            allocation.free += block.data.size
            self._machine.used -= block.data.size
            self._machine.idle[block.data.size].append(block)

    def used_bytes(self):
        return sum(each.size - each.free for each in self._allocations)

    def total_bytes(self):
        return sum(each.size for each in self._allocations)

    def get_limit(self):
        return self._limit

    def set_limit(self, size=None, fraction=None):
        self._limit = size

    def free_all_blocks(self, stream=None):
        with self._machine.lock:
            self._machine.taken -= self.total_bytes()
            self._allocations = [each for each in self._allocations if each.free < each.size]
            self._machine.taken += self.total_bytes()
