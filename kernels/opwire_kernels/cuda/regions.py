"""A region as one kernel, written out from the functions in `ops.cuh`.

The source holds only the names of ops and dtypes, and which axes each operand has. Sizes and
numbers are arguments.
"""

from collections.abc import Iterator

import numpy as np

from opwire_kernels.cuda.kernel import WIDEST_ACCESS, Memory, Queue, ceil_div, shape_struct
from opwire_kernels.tasks import Region

# Past these, more lanes would only spill registers and slow the compiler.
MAX_UNROLLED_INSTRUCTIONS = 128
MAX_BYTES_IN_REGISTERS = 256

_KERNEL = """\
#include "region.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) region(
    {parameters}) {{
  for_each_pack<{lanes}>(size, [&](auto pack) {{
    constexpr int lanes = decltype(pack)::lanes;
    {loads}
#pragma unroll
    for (int i = 0; i < lanes; ++i) {{
      {work}
    }}
    {stores}
  }});
}}
"""


class RegionKernel:
    workspace = 0

    def __init__(self, region: Region) -> None:
        lanes = _lanes(region)
        self.sources = [_source(region, lanes)]
        self.outputs = [(region.dtype_of(value).numpy, region.size) for value in region.outputs]
        self._threads = ceil_div(region.size, lanes)
        self._geometry = np.int64(region.size), shape_struct(region.shape)
        self._guarded = [each for each in region.instructions if each.step]

    def __call__(self, queue: Queue, *inputs_then_outputs: Memory) -> None:
        fault = queue.watch(self._guarded) if self._guarded else ()
        arguments = *self._geometry, *inputs_then_outputs, *fault
        queue.call(self.sources[0], "region", self._threads, *arguments)


def _lanes(region: Region) -> int:
    """How many adjacent elements a thread takes."""
    sizes = [dtype.itemsize for dtype, strides in region.operands if strides and any(strides)]
    sizes += [region.dtype_of(value).itemsize for value in region.outputs]
    most = min(
        WIDEST_ACCESS // max(sizes),
        MAX_UNROLLED_INSTRUCTIONS // len(region.instructions),
        MAX_BYTES_IN_REGISTERS // sum(sizes),
    )
    return 1 << max(most.bit_length() - 1, 0)


def _source(region: Region, lanes: int) -> str:
    return _KERNEL.format(
        parameters=",\n    ".join(_parameters(region)),
        lanes=lanes,
        loads="\n    ".join(_loads(region, lanes)),
        work="\n      ".join(_work(region)),
        stores="\n    ".join(f"pack.store(out{n}, results{n});" for n in region.outputs),
    )


def _parameters(region: Region) -> Iterator[str]:
    yield f"Index size, Array<Divisor, {len(region.shape)}> shape"
    for n, (dtype, strides) in enumerate(region.operands):
        yield f"{dtype} v{n}" if strides is None else f"const {dtype}* __restrict__ in{n}"
    for n in region.outputs:
        yield f"{region.dtype_of(n)}* __restrict__ out{n}"
    if any(instruction.step for instruction in region.instructions):
        yield "unsigned* fault, unsigned first_fault"


def _loads(region: Region, lanes: int) -> Iterator[str]:
    """All of them come first, so that they are in flight together."""
    gather = "gather" if region.shape[-1] % lanes else "gather_in_row"
    for n, (dtype, strides) in enumerate(region.operands):
        if strides is None:
            continue
        if not any(strides):
            yield f"const {dtype} v{n} = *in{n};"
        elif all(strides):
            yield f"const auto operand{n} = pack.load(in{n});"
        else:
            axes = sum(1 << axis for axis, stride in enumerate(strides) if stride)
            yield f"const auto operand{n} = {gather}<{axes:#b}>(pack, shape, in{n});"
    for n in region.outputs:
        yield f"Array<{region.dtype_of(n)}, lanes> results{n};"


def _work(region: Region) -> Iterator[str]:
    for n, (dtype, strides) in enumerate(region.operands):
        if strides and any(strides):
            yield f"const {dtype} v{n} = operand{n}[i];"
    faults = 0
    for n, (op, args, work, dtype, step) in enumerate(region.instructions, len(region.operands)):
        call = f"{op}({', '.join(f'convert<{work}>(v{arg})' for arg in args)})"
        if step:
            yield f"if (divides_by_zero::{call}) note_fault(fault, first_fault + {faults});"
            faults += 1
        yield f"const {dtype} v{n} = convert<{dtype}>(op::{call});"
    for n in region.outputs:
        yield f"results{n}[i] = v{n};"
