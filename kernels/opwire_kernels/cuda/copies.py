"""A copy: each move is a region that does no arithmetic, on words as wide as the elements."""

from opwire_core import dtypes
from opwire_kernels.cuda.commands import CommandList, Placeholder
from opwire_kernels.cuda.maps import write_map
from opwire_kernels.formulas import Formula, Input
from opwire_kernels.tasks import Copy, Region

WORDS = {
    each.itemsize: each
    for each in (dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.int64, dtypes.complex128)
}
"""For each width in bytes, a dtype in which any bits can be moved."""


def write_copy(commands: CommandList, task: Copy) -> Placeholder:
    """Gives the output, for commands that go on to change it."""
    out = commands.output(task.dtype, task.size)
    formula = Formula((Input(WORDS[task.dtype.itemsize]),), (), (0,))
    moves = list(zip(commands.inputs(len(task.moves)), task.moves, strict=True))
    for x, (source, target) in moves[1:] if commands.in_place else moves:
        write_map(commands, Region(source.size, formula, (source,), (None,)), [x], [out], target)
    return out
