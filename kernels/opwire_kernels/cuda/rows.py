"""A `Rows` task as one kernel, in which a team of threads takes a row through every stage.

A value with one element for each row stays in registers, in every member of the team. A value
with a whole row of elements is computed again by each stage that needs it, from inputs that are
still in the cache. So a row of any length takes no more registers, and no shared memory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwire_core.dtypes import DType, Kind, int64
from opwire_kernels.access import Access, Axis
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cuda.addressing import Sizes, Table, reach_of
from opwire_kernels.cuda.commands import CommandList
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Buffer, thread_number
from opwire_kernels.cuda.packs import Form, PackWork, longest_pack
from opwire_kernels.cuda.partition import fit_one_kernel
from opwire_kernels.cuda.sizes import WARP
from opwire_kernels.cuda.teams import RUN, Accumulators, Reduction, Sharing, share_of_row
from opwire_kernels.formulas import Formula, Input, Instruction
from opwire_kernels.language import minimum, when, where
from opwire_kernels.tasks import AxisLayout, Reduce, Region, Rows


class _Read(NamedTuple):
    """A value of the task, as a formula's input. With no access it is a number, or in registers."""

    value: int
    input: Input
    access: Access | None


class _Sweep(NamedTuple):
    """A stage, together with the arithmetic of earlier stages that it repeats."""

    formula: Formula
    loads: list[_Read]
    in_registers: tuple[int, ...]
    """The values that are the formula's last inputs."""
    makes: tuple[int, ...]
    reductions: tuple[Reduce | None, ...]
    is_per_row: bool
    """Whether it has one element for each row."""


class _SweepForm(NamedTuple):
    """The part of a `_Sweep` that the kernel's source depends on."""

    form: Form
    in_registers: tuple[int, ...]
    reductions: tuple[Reduction, ...]
    keeps: tuple[int, ...]
    """The values that it leaves in registers."""
    is_per_row: bool


def supports_rows(task: Rows) -> bool:
    layout = AxisLayout(task.rows, task.length, 1)
    regions = [own for own, _ in task.stages if isinstance(own, Region)]
    reductions = [each for region in regions for each in region.reductions if each]
    ways, team = Sharing.of(layout)
    return (
        ways == team
        and len(regions) == len(task.stages)
        and _keeps_elements_in_place(task)
        and all(each.layout == layout for each in reductions)
        and not any(region.guards for region in regions)
        # A complex product depends on the order of its factors, so a team would not agree on it.
        and not any(each.op == "prod" and each.dtype.kind is Kind.COMPLEX for each in reductions)
        and fit_one_kernel(
            [(sweep.formula, [read.access for read in sweep.loads]) for sweep in _sweeps(task)]
        )
    )


def _keeps_elements_in_place(task: Rows) -> bool:
    """Whether each thread needs only its own elements of earlier stages, and their rows' values."""
    rows, whole = task.rows, task.rows * task.length
    repeated = Access((Axis(rows, 1), Axis(task.length, 0))).coalesced()
    sizes = [size for stage in task.stages for _, size in stage.task.outputs]
    return all(own.size in (rows, whole) for own, _ in task.stages) and all(
        access == Access.flat(size) or (size == rows and access == repeated)
        for own, values in task.stages
        for value, access in zip(values, own.accesses, strict=True)
        if value >= task.inputs and (size := sizes[value - task.inputs])
    )


def write_rows(commands: CommandList, task: Rows) -> None:
    sweeps, (_, team) = _sweeps(task), Sharing.of(AxisLayout(task.rows, task.length, 1))
    whole = Access.dense((task.rows * task.length,))
    accesses = [read.access for sweep in sweeps for read in sweep.loads if read.access]
    table = Table(max(map(reach_of, [whole, *accesses])))
    types = [each for stage in task.stages for each in stage.task.outputs]
    outputs = {value: commands.output(*types[value - task.inputs]) for value in task.outputs}
    inputs, forms, arguments = commands.inputs(task.inputs), [], []
    for formula, loads, in_registers, makes, reductions, is_per_row in sweeps:
        accesses_of_loads = [read.access for read in loads]
        pack = 1 if is_per_row else math.gcd(longest_pack(formula, accesses_of_loads), RUN)
        aligned = pack if task.rows == 1 or task.length % pack == 0 else 1
        sources = tuple(access and table.address(access, aligned) for access in accesses_of_loads)
        stays = [is_per_row or bool(reduce) for reduce in reductions]
        targets = tuple(None if each else table.address(whole, aligned) for each in stays)
        reduced = zip(formula.outputs, reductions, strict=True)
        forms.append(
            _SweepForm(
                Form(formula, sources, targets, pack, is_general=False),
                in_registers,
                tuple(Reduction(r.op, formula.dtype_of(x), r.dtype) for x, r in reduced if r),
                tuple(value for value, each in zip(makes, stays, strict=True) if each),
                is_per_row,
            )
        )
        arguments += [inputs[x] if access else inputs[x].by_value() for x, _, access in loads]
        arguments += [outputs[x] for x, each in zip(makes, stays, strict=True) if not each]
    kept = [value for sweep in forms for value in sweep.keeps if value in outputs]
    stored = tuple((value, types[value - task.inputs][0]) for value in kept)
    table.name(rows=task.rows, length=task.length)
    table.name_divisors(team=team)
    grid = Grid(task.rows * team, table, _rows, team > WARP, tuple(forms), stored)
    commands.add(grid.launch(*arguments, *(outputs[value] for value in kept)))


def _sweeps(task: Rows) -> list[_Sweep]:
    """The stages that store or reduce anything, each with all the arithmetic that it needs."""
    nodes: list[_Read | Instruction] = []
    """The reads and instructions of all stages. The `args` of an instruction index this list."""
    recomputed: dict[int, int] = {}
    """The node of each value that has a whole row of elements."""
    sweeps, first_made = [], task.inputs
    for region, values in task.stages:
        assert isinstance(region, Region)
        own = []
        for read in map(_Read, values, region.formula.inputs, region.accesses):
            if read.value >= task.inputs:
                read = _Read(read.value, Input(read.input.dtype, is_uniform=True), None)
            if read.value not in recomputed and read not in nodes:
                nodes.append(read)
            own.append(recomputed[read.value] if read.value in recomputed else nodes.index(read))
        for each in region.formula.instructions:
            own.append(len(nodes))
            nodes.append(each._replace(args=tuple(own[arg] for arg in each.args)))

        is_per_row, wanted = region.size == task.rows, []
        for output, reduce in zip(region.formula.outputs, region.reductions, strict=True):
            if is_per_row or reduce or first_made in task.outputs:
                wanted.append((own[output], first_made, reduce))
            if not is_per_row and not reduce:
                recomputed[first_made] = own[output]
            first_made += 1
        if wanted:
            roots, makes, reductions = zip(*wanted, strict=True)
            sweeps.append(
                _Sweep(*_formula(nodes, roots, task.inputs), makes, reductions, is_per_row)
            )
    return sweeps


def _formula(
    nodes: Sequence[_Read | Instruction], roots: Sequence[int], task_inputs: int
) -> tuple[Formula, list[_Read], tuple[int, ...]]:
    """The formula that computes these nodes, what it loads, and what it finds in registers."""
    needed = set(roots)
    for at in reversed(range(len(nodes))):
        if at in needed and isinstance(node := nodes[at], Instruction):
            needed.update(node.args)
    reads = {at: node for at in sorted(needed) if isinstance(node := nodes[at], _Read)}
    loads = {at: read for at, read in reads.items() if read.value < task_inputs}
    held = {at: read for at, read in reads.items() if at not in loads}
    work = {at: node for at in sorted(needed) if isinstance(node := nodes[at], Instruction)}
    place = {at: n for n, at in enumerate([*loads, *held, *work])}.__getitem__
    formula = Formula(
        tuple(read.input for read in (loads | held).values()),
        tuple(each._replace(args=tuple(map(place, each.args))) for each in work.values()),
        tuple(map(place, roots)),
    )
    return formula, list(loads.values()), tuple(read.value for read in held.values())


def _rows(
    sizes: Sizes,
    spans_warps: bool,
    forms: Sequence[_SweepForm],
    stored: Sequence[tuple[int, DType]],
) -> None:
    works = [PackWork(sweep.form, sizes) for sweep in forms]
    buffers = {value: Buffer(dtype, is_written=True) for value, dtype in stored}
    row, member = sizes.divide(thread_number(sizes.index), "team")
    # Threads past the last row run on with no elements, since a team's exchanges need them.
    exists, row, length = row < sizes["rows"], minimum(row, sizes["rows"] - 1), sizes["length"]
    share = where(exists, length, 0)
    registers: dict[int, Element] = {}
    for sweep, work in zip(forms, works, strict=True):
        given = [registers[value] for value in sweep.in_registers]
        elements = share_of_row(work, row * length, share, member, sizes["team"], *given)
        if sweep.is_per_row:
            (results,) = work(row, row, *given)
        elif sweep.reductions:
            own = Accumulators(sweep.reductions)
            own.take(elements)
            own.combine_in_team(sizes["team"], spans_warps)
            results = own.results(length.to(int64))
        else:  # Going through the elements records their stores.
            results = [output for each in elements for output in each.outputs]
        registers.update(zip(sweep.keeps, results, strict=True))
    with when(exists & (member == 0)):
        for value, buffer in buffers.items():
            buffer[row] = registers[value]
