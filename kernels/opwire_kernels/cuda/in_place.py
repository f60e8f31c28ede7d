"""Which launches of a plan write over a donated input, in place of making a new buffer.

The host learns of a fault in the data only when the program ends. So a kernel that overwrites comes
after every kernel that can note a fault, and does nothing if one has been noted.
"""

from collections import Counter
from collections.abc import Iterator

from opwire_kernels.access import Access
from opwire_kernels.cuda.commands import InPlace
from opwire_kernels.cuda.partition import lengths_of_parts
from opwire_kernels.cuda.writers import commands_for
from opwire_kernels.plans import Plan
from opwire_kernels.tasks import Copy, Move, Region, Scatter, Task


def in_place_of(plan: Plan) -> list[InPlace]:
    """For each launch, the outputs that take over a donated input's memory."""
    found: list[InPlace] = [()] * len(plan.launches)
    for at in reversed(range(len(plan.launches) if plan.donated else 0)):
        task, inputs, outputs, frees = plan.launches[at]
        dying = set(frees).intersection(plan.donated)
        pairs, reads = dict[int, int](), Counter(inputs)
        for output, input in _possible(task) if dying else ():
            slot = inputs[input]
            is_free = slot in dying and reads[slot] == 1 and output not in pairs
            if is_free and plan.nbytes[slot] == plan.nbytes[outputs[output]]:
                pairs[output] = input
                dying.remove(slot)
        found[at] = tuple(pairs.items())
        if commands_for(task, found[at]).faults:
            break
    return found


def _possible(task: Task) -> Iterator[tuple[int, int]]:
    """The pairs of an output and an input that could share memory.

    In each pair, a thread writes only the elements that it has read.
    """
    if isinstance(task, Scatter):  # It checks all its indices before it writes.
        task = task.start
    if isinstance(task, Copy):
        whole = Access.dense((task.size,)).coalesced()
        if task.moves[0] == Move(whole, whole):
            yield 0, 0
    elif isinstance(task, Region) and task.is_fused and not (any(task.reductions) or task.guards):
        whole, formula = Access.dense((task.size,)).coalesced(), task.formula
        if len(lengths_of_parts(task, formula)) == 1:
            for output, value in enumerate(formula.outputs):
                for input, access in enumerate(task.accesses):
                    if access == whole and formula.dtype_of(input) is formula.dtype_of(value):
                        yield output, input
