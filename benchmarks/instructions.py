"""Counts of the GPU scans' instructions, registers and spills. They are counts, not speeds.

NVRTC and the ptxas inside it make the machine code, and cuobjdump lists it. No GPU is needed.

A count is all the instructions in a kernel's listing, over the elements that a thread takes from a
tile. So it includes the set-up and the code for infinities, though they seldom run. Only one warp
in eight runs the short loops that combine a block's summaries, so those count once.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import files
from pathlib import Path
from typing import NamedTuple

from benchmarks.__main__ import line
from benchmarks.measure import Row
from opwire_core import dtypes
from opwire_kernels.cuda.compiler import compile_cubin
from opwire_kernels.cuda.scans import tiling_of
from opwire_kernels.cuda.writers import commands_for
from opwire_kernels.tasks import AxisLayout, Scan

ARCHITECTURES = 90, 89
LAYOUTS = {"flat": AxisLayout(1, 1 << 26, 1), "first axis": AxisLayout(1, 8192, 8192)}
SCANS = {
    "cumprod": (["sweep"], 95 / 2),
    "cumsum": (["sweep"], 95 / 2),
    "cumprod_gradient": (["summarize", "sweep"], 500 / 2),
}
"""The kernels that are counted, and the most that they may come to."""


class Counts(NamedTuple):
    instructions: int
    registers: int
    stack_bytes: int
    """Which is where registers are spilled."""


def counts(cubin: bytes) -> dict[str, Counts]:
    """Those of each kernel."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage, listing = (_cuobjdump(option, file.name) for option in ("-res-usage", "-sass"))
    _, *parts = re.split(r"Function : (\w+)", listing)
    code = dict(zip(parts[::2], parts[1::2], strict=True))
    return {
        name: Counts(len(re.findall(r"/\*\w+\*/ +(?!NOP)\S", code[name])), int(used), int(stack))
        for name, used, stack in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", usage)
    }


def _cuobjdump(*arguments: str) -> str:
    def program(name: str) -> Path:
        return next(Path(f.locate()) for f in files(f"nvidia-cuda-{name}") or () if f.name == name)

    variables = os.environ | {"NVDISASM_PATH": str(program("nvdisasm").parent)}
    return subprocess.check_output([program("cuobjdump"), *arguments], env=variables, text=True)


def rows() -> Iterator[Row]:
    from cupy_backends.cuda.libs import nvrtc

    for architecture in ARCHITECTURES:
        for op, (names, most) in SCANS.items():
            for layout in LAYOUTS:
                task = Scan(op, LAYOUTS[layout], dtypes.float32, False, False)
                found = counts(compile_cubin(nvrtc, next(commands_for(task).sources), architecture))
                each = {name: found[name].instructions / tiling_of(task).items for name in found}
                note = "; ".join(
                    f"{name} {each[name]:.0f}, in {found[name].registers} registers"
                    for name in sorted(found)
                )
                title = f"sm_{architecture} {op}, {layout}"
                total = sum(each[name] for name in names)
                yield Row(f"{title}: instructions an element", total, note, at_most=most, unit="")
                spilled = sum(one.stack_bytes for one in found.values())
                yield Row(f"{title}: spills", spilled, at_most=0, unit="bytes")


if __name__ == "__main__":
    table = list(rows())
    print(*map(line, table), sep="\n")
    sys.exit(any(row.missed for row in table))
