"""A formula on a pack, the few adjacent elements that a thread takes at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opwire_kernels.access import Access
from opwire_kernels.arithmetic import cost_of, evaluate
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cuda.addressing import Address, Sizes, Table, reach_of
from opwire_kernels.cuda.commands import Argument, CommandList, Fault, Placeholder
from opwire_kernels.cuda.intrinsics import Buffer, Faults, number_parameter
from opwire_kernels.cuda.sizes import WIDEST_ACCESS
from opwire_kernels.formulas import Formula
from opwire_kernels.language import Value, Variable, minimum, when
from opwire_kernels.tasks import Guard, Region

# Past these, a longer pack would only spill registers and slow the compiler.
MAX_UNROLLED_COST = 1600
MAX_BYTES_IN_REGISTERS = 256
TERM_COST = 8
"""What each axis of an address costs, in the units of `cost_of`."""

_NOWHERE = Access(())


class Form(NamedTuple):
    """All that a region's kernel source depends on. No size is part of it.

    The formula may have more inputs than there are `sources`. The kernel has those in registers.
    """

    formula: Formula
    sources: tuple[Address | None, ...]
    """The address of each input, or None for a number."""
    targets: tuple[Address | None, ...]
    """The address of each output, or None if it is not stored."""
    pack: int
    is_general: bool
    """Whether it is made to serve all small work, so that any input may also be a number."""
    overwrites: bool = False
    """Whether an output may have the memory of an input."""


def pack_length(region: Region) -> int:
    return longest_pack(region.formula, region.accesses) if region.is_fused else 1


def longest_pack(formula: Formula, accesses: Sequence[Access | None]) -> int:
    sizes = [each.dtype.itemsize for each in formula.inputs if not each.is_uniform]
    sizes += [formula.dtype_of(value).itemsize for value in formula.outputs]
    cost = sum(map(cost_of, formula.instructions))
    cost += TERM_COST * sum(len(access.axes) for access in accesses if access)
    most = min(
        WIDEST_ACCESS // max(sizes),
        MAX_UNROLLED_COST // max(cost, 1),
        MAX_BYTES_IN_REGISTERS // sum(sizes),
    )
    return 1 << max(most.bit_length() - 1, 0)


def _fault(guard: Guard) -> Fault:
    return lambda _: guard.division_by_zero()


class Operands:
    """The host's side of a region's kernel. Its stored outputs go to `target`, or else in order.

    `is_aligned` is whether every pack starts on a multiple of its length. `threads` is the size of
    the grid, where that may be more than the region's.
    """

    def __init__(
        self,
        region: Region,
        pack: int,
        is_aligned: bool = True,
        target: Access | None = None,
        threads: int = 0,
        overwrites: bool = False,
    ) -> None:
        accesses = filter(None, (target, *region.accesses))
        self.table = table = Table(max(region.size, threads, *map(reach_of, accesses)))
        self._faults, aligned = list(map(_fault, region.guards)), pack if is_aligned else 1

        def address(access: Access | None) -> Address | None:
            if not region.is_fused:
                return table.general_address(access or _NOWHERE)
            return access and table.address(access, aligned)

        sources = tuple(map(address, region.accesses))
        stored = address(target) if target else table.address(Access.dense((region.size,)), aligned)
        targets = tuple(None if reduce else stored for reduce in region.reductions)
        self.form = Form(region.formula, sources, targets, pack, not region.is_fused, overwrites)

    def arguments(self, commands: CommandList, inputs: Sequence[Placeholder]) -> Iterator[Argument]:
        """The arguments before the outputs. A general kernel takes a pointer and a number each."""
        if self._faults:
            yield from commands.watch(self._faults)
        for given, each in zip(inputs, self.form.formula.inputs, strict=True):
            if not self.form.is_general:
                yield given
            elif given.role == "number":
                yield from (None, given)
            else:
                yield from (given, np.zeros((), each.dtype.numpy))


class PackWork:
    """The device's side of a region's kernel.

    It declares the parameters for `Operands.arguments`, and for the stored outputs.
    """

    def __init__(self, form: Form, sizes: Sizes) -> None:
        self.form, self._sizes, formula = form, sizes, form.formula
        self._faults = Faults() if any(each.is_guarded for each in formula.instructions) else None
        inputs = formula.inputs[: len(form.sources)]
        self._inputs = [
            (
                address and Buffer(each.dtype, may_alias=form.overwrites),
                number_parameter(each.dtype) if form.is_general or not address else None,
            )
            for each, address in zip(inputs, form.sources, strict=True)
        ]
        self._outputs = [
            address and Buffer(formula.dtype_of(value), is_written=True, may_alias=form.overwrites)
            for value, address in zip(formula.outputs, form.targets, strict=True)
        ]

    def __call__(self, first: Value, last: Value, *in_registers: Element) -> list[list[Element]]:
        """Compute the pack that starts at `first`. Gives each element's outputs that aren't stored.

        A pack that would pass `last` repeats that element, so the arithmetic needs no masks.
        """
        form = self.form
        indices = [first, *(minimum(first + n, last) for n in range(1, form.pack))]
        is_whole = first + (form.pack - 1) <= last
        results = []
        loaded = self._load(indices, is_whole)
        for n in range(form.pack):
            inputs = [*(pack[n] for pack in loaded), *in_registers]
            outputs, faults = evaluate(form.formula, inputs)
            results.append(outputs)
            for guard, fault in enumerate(faults):
                assert self._faults
                self._faults.note(guard, fault)
        self._store(indices, is_whole, list(zip(*results, strict=True)))
        return [[x for x, to in zip(each, form.targets, strict=True) if not to] for each in results]

    def _places(self, address: Address, indices: Sequence[Value]) -> list[Value]:
        return [self._sizes.locate(address, n, indices[0]) for n in indices]

    def _load(self, indices: Sequence[Value], is_whole: Value) -> list[Sequence[Element]]:
        """All loads come before the arithmetic, so that they are in flight together."""
        form, packs, packed = self.form, list[Variable[Sequence[Element]]](), []

        def one_by_one(buffer: Buffer, address: Address) -> Sequence[Element]:
            return tuple(buffer[at] for at in self._places(address, indices))

        for (buffer, given), address in zip(self._inputs, form.sources, strict=True):
            if not buffer or not address:
                pack = Variable[Sequence[Element]]((given,) * form.pack)
            elif form.is_general:
                pack = Variable((given,))
                with when(buffer.is_given):
                    pack.value = one_by_one(buffer, address)
            elif address.is_packed:
                pack = Variable((number(0, buffer.dtype),) * form.pack)
                packed.append((pack, buffer, address))
            else:
                pack = Variable(one_by_one(buffer, address))
            packs.append(pack)
        with when(is_whole):
            for pack, buffer, address in packed:
                pack.value = tuple(buffer.load(self._places(address, indices)[0], form.pack))
        with when(~is_whole):
            for pack, buffer, address in packed:
                pack.value = one_by_one(buffer, address)
        return [pack.value for pack in packs]

    def _store(
        self, indices: Sequence[Value], is_whole: Value, packs: Sequence[Sequence[Element]]
    ) -> None:
        def one_by_one(buffer: Buffer, address: Address, pack: Sequence[Element]) -> None:
            for at, element in zip(self._places(address, indices), pack, strict=True):
                buffer[at] = element

        packed = []
        for buffer, address, pack in zip(self._outputs, self.form.targets, packs, strict=True):
            if buffer and address and address.is_packed:
                packed.append((buffer, address, pack))
            elif buffer and address:
                one_by_one(buffer, address, pack)
        with when(is_whole):
            for buffer, address, pack in packed:
                buffer.store(self._places(address, indices)[0], pack)
        with when(~is_whole):
            for each in packed:
                one_by_one(*each)
