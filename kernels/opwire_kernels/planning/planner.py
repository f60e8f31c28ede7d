"""Making a plan: simplify the graph, schedule it, lower it to tasks, and number their buffers."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opwire_core import pacing
from opwire_core.graph import Node, input_, scalar
from opwire_kernels.planning.early_checks import check_indices_early
from opwire_kernels.planning.fusion import schedule
from opwire_kernels.planning.lowering import lower
from opwire_kernels.planning.row_fusion import fuse_rows
from opwire_kernels.planning.simplify import empty, simplify
from opwire_kernels.planning.views import storage
from opwire_kernels.plans import Launch, Order, Plan, Slot, Supports
from opwire_kernels.tasks import Task


class Specialization(NamedTuple):
    """What a plan is specialised for, beyond the types of its inputs."""

    orders: Mapping[str, Order]
    """The order of each array that is not row-major."""
    strides: Mapping[str, Sequence[int]]
    """Those of each array that is read with its gaps."""
    exponents: Mapping[str, float]
    """The numbers that are exponents with a short form."""
    fetched: int = 0
    """How many of the outputs go to the caller. The others are for the store."""
    donated: Collection[str] = ()


def plan(
    outputs: Sequence[Node],
    specialization: Specialization,
    supports: Supports,
) -> Plan:
    types = [node.type for node in outputs]
    outputs, orders = simplify(
        outputs, specialization.fetched, specialization.orders, specialization.strides, supports
    )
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

    result_slots = [None if n.op is empty else slots_of([storage(n)])[0] for n in outputs]
    donated = [node for node in slots if node.op is input_ and node.attrs in donated_names]
    sized = [*donated, *(node for call in calls for node in call.outputs)]
    return Plan(
        tensors={slot: node.attrs for node, slot in slots.items() if node.op is input_},
        scalars={slot: (n.attrs, n.dtype) for n, slot in slots.items() if n.op is scalar},
        launches=tuple(launches),
        outputs=tuple(zip(result_slots, types, strict=True)),
        nbytes={slots[node]: node.type.nbytes for node in sized},
        donated=slots_of(donated),
        operations=sum(map(len, groups)),
        orders=tuple((place, order) for place, order in enumerate(orders) if order),
    )
