"""Making a plan: simplify the graph, schedule it, lower it to tasks, and number their buffers."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opwire_core import pacing
from opwire_core.graph import Node, ancestors, input_, scalar
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.movement import detach, reshape
from opwire_kernels.planning.early_checks import check_indices_early
from opwire_kernels.planning.fusion import schedule
from opwire_kernels.planning.lowering import lower
from opwire_kernels.planning.row_fusion import fuse_rows
from opwire_kernels.planning.simplify import empty, simplify
from opwire_kernels.planning.views import storage
from opwire_kernels.plans import Launch, Plan, Slot, Supports
from opwire_kernels.tasks import Task


class Specialization(NamedTuple):
    """What a plan is specialised for, beyond the types of its inputs."""

    orders: Mapping[str, tuple[int, ...]]
    """For each array that is not row-major, its axes from the longest stride down."""
    exponents: Mapping[str, float]
    """The numbers that are exponents with a short form."""
    needs_row_major: bool = True
    """Whether the outputs must be row-major, as those for the store must."""
    donated: Collection[str] = ()


def plan(
    outputs: Sequence[Node],
    specialization: Specialization,
    supports: Supports,
) -> Plan:
    order = (
        None if specialization.needs_row_major else _common_order(outputs, specialization.orders)
    )
    outputs = simplify(outputs, {} if order else specialization.orders, supports)
    results = {storage(node) for node in outputs}
    groups = schedule(outputs)
    calls = fuse_rows(lower(groups, results, specialization.exponents), results, supports)
    if donated_names := set(specialization.donated):
        calls = check_indices_early(calls, donated_names)
    last_read = {node: time for time, call in enumerate(calls) for node in call.inputs}
    slots: dict[Node, Slot] = {}

    def slots_of(nodes: Sequence[Node]) -> tuple[Slot, ...]:
        return tuple([slots.setdefault(node, len(slots)) for node in nodes])

    launches, tasks = [], dict[Task, Task]()
    for time, (task, inputs, stored) in enumerate(calls):
        pacing.check()
        dead = [n for n in dict.fromkeys(inputs) if last_read[n] == time and n not in results]
        launches.append(
            Launch(tasks.setdefault(task, task), slots_of(inputs), slots_of(stored), slots_of(dead))
        )

    typed = [(None if n.op is empty else slots_of([storage(n)])[0], n.type) for n in outputs]
    donated = [node for node in slots if node.op is input_ and node.attrs in donated_names]
    sized = [*donated, *(node for call in calls for node in call.outputs)]
    return Plan(
        tensors={slot: node.attrs for node, slot in slots.items() if node.op is input_},
        scalars={slot: (n.attrs, n.dtype) for n, slot in slots.items() if n.op is scalar},
        launches=tuple(launches),
        outputs=tuple(typed),
        nbytes={slots[node]: node.type.nbytes for node in sized},
        donated=slots_of(donated),
        operations=sum(map(len, groups)),
        order=order,
    )


def _common_order(
    outputs: Sequence[Node], orders: Mapping[str, tuple[int, ...]]
) -> tuple[int, ...] | None:
    """The order in memory that all inputs have, if the work is elementwise on one shape.

    Such work can go through memory as it lies, and its results then have that order too.
    """
    if not orders or not outputs:
        return None
    tensors = [node for node in ancestors(outputs) if node.op is not scalar]
    found = {orders.get(node.attrs) for node in tensors if node.op is input_}
    is_elementwise = all(
        isinstance(node.op, Elementwise) or node.op in (input_, reshape, detach) for node in tensors
    )
    is_alike = len(found) == len({node.shape for node in (*tensors, *outputs)}) == 1
    return found.pop() if is_elementwise and is_alike else None
