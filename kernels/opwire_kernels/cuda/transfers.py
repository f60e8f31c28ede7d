"""Moving data between host and device, through a fixed amount of pinned memory."""

from collections.abc import Iterator

import numpy as np

from opwire_core.dtypes import Array
from opwire_kernels.backend import StopCheck
from opwire_kernels.cuda.gpu import Gpu
from opwire_kernels.cuda.kernel import Memory, ceil_div

SLAB_BYTES = 8 << 20
ALIGNMENT = 256


class _Slab:
    """Pinned memory. Nothing in it may be read or reused until its event has passed."""

    def __init__(self, gpu: Gpu) -> None:
        self._stream = gpu.stream
        pinned = gpu.cuda.PinnedMemoryPointer(gpu.cuda.PinnedMemory(SLAB_BYTES), 0)
        self.memory = np.frombuffer(pinned, np.uint8, SLAB_BYTES)
        self.used = 0
        self.deliveries: list[tuple[Array, Array]] = []
        """Parts of this slab that are being downloaded, and where each is to go."""
        # A thread that waits sleeps, and leaves its core to the others.
        self._event = gpu.cuda.Event(block=True, disable_timing=True)
        self._is_sealed = False

    def seal(self) -> None:
        self._event.record(self._stream)
        self._is_sealed = True

    def drain(self) -> None:
        if self._is_sealed:
            self._event.synchronize()
            for staged, destination in self.deliveries:
                destination[:] = staged
            self.used, self.deliveries, self._is_sealed = 0, [], False


class Transfers:
    """Two slabs, for one program at a time: the host fills or empties one while the other moves.

    Pinning memory costs far more than copying to it, so they are kept for the next program. A
    program whose data fit one slab waits just once, in `wait`.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._runtime, self._stream = gpu.cuda.runtime, gpu.stream
        self._current, self._other = _Slab(gpu), _Slab(gpu)

    def upload(self, array: Array, memory: Memory, check_stop: StopCheck) -> None:
        kind = self._runtime.memcpyHostToDevice
        for offset, part, staged in self._staged(np.ascontiguousarray(array), check_stop):
            staged[:] = part
            self._copy(memory.ptr + offset, staged.ctypes.data, part.size, kind)

    def download(self, memory: Memory, array: Array, check_stop: StopCheck) -> None:
        """`array` is whole only after `wait`."""
        kind = self._runtime.memcpyDeviceToHost
        for offset, part, staged in self._staged(array, check_stop):
            self._copy(staged.ctypes.data, memory.ptr + offset, part.size, kind)
            self._current.deliveries.append((staged, part))

    def wait(self) -> None:
        """Until all that has been queued so far is done. What others queue later is no matter."""
        self._current.seal()
        self._other.drain()
        self._current.drain()

    def _copy(self, to: int, source: int, nbytes: int, kind: int) -> None:
        self._runtime.memcpyAsync(to, source, nbytes, kind, self._stream.ptr)

    def _staged(self, array: Array, check_stop: StopCheck) -> Iterator[tuple[int, Array, Array]]:
        """The bytes of `array` in parts: each one's offset, itself, and room for it in a slab."""
        data, offset = array.view(np.uint8), 0
        while offset < data.size:
            if self._current.used >= self._current.memory.size:
                check_stop()
                self._current.seal()
                self._current, self._other = self._other, self._current
                self._current.drain()
            slab = self._current
            staged = slab.memory[slab.used : slab.used + data.size - offset]
            slab.used += ceil_div(staged.size, ALIGNMENT) * ALIGNMENT
            yield offset, data[offset : offset + staged.size], staged
            offset += staged.size
