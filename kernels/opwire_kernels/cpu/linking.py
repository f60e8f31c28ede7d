"""Linking a plan's launches into commands, which name kernels and blocks of memory by number.

The commands hold no length and no address. So they also serve the same plan at other lengths, for
as long as its small temporaries fit their places in the arena.
"""

from array import array
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import count
from typing import NamedTuple

from opwire_core import pacing
from opwire_kernels.cpu import dispatch
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.kernel import Kernel
from opwire_kernels.cpu.memory_plan import ARENA, Allocator, Place
from opwire_kernels.plans import Launch, Plan, Slot

FIRST_INPUT = ARENA + 1
"""The number of the first input's block."""

Buffer = tuple[int, int]
"""The number of a kernel, and an index into its `sizes`."""


class Sized(NamedTuple):
    """A kernel, with what it needs on a given number of threads."""

    kernel: Kernel
    sizes: list[int]
    """The bytes of each buffer that it allocates, and last of its scratch."""
    shared_work: int

    @classmethod
    def of(cls, kernel: Kernel, threads: int) -> "Sized":
        sizes = [dtype.itemsize * size for dtype, size in kernel.buffers]
        sizes.append(max(dispatch.scratch_for(loop, threads) for loop in kernel.loops))
        shared = (loop.work for loop in kernel.loops if dispatch.threads_for(loop, threads) > 1)
        return cls(kernel, sizes, sum(shared))

    @property
    def interface(self) -> tuple[object, ...]:
        """All that commands depend on, but for sizes."""
        kernel = self.kernel
        return len(self.sizes), kernel.outputs, kernel.in_place, len(kernel.errors)


class LinkedPlan:
    """`numbers` has the number of each launch's kernel. Those in `growing` get room to grow."""

    def __init__(
        self, plan: Plan, kernels: Sequence[Sized], numbers: Sequence[int], growing: Container[int]
    ) -> None:
        self.inputs = list(zip([*plan.tensors, *plan.scalars], count(FIRST_INPUT)))
        """The slot and the block of each input."""
        self.overwritten: dict[Slot, int] = {}
        """The donated inputs that a task writes over, with their blocks."""
        self._interfaces = [each.interface for each in kernels]
        self._capacities: dict[Buffer, int] = {}
        self._occupants: defaultdict[int, set[Buffer]] = defaultdict(set)
        """The buffers that each block holds at some time."""

        linker = _Linker(self, plan, kernels, numbers, growing)
        self.commands, starts = array("q"), []
        for index, launch in enumerate(plan.launches):
            pacing.check()
            starts.append(len(self.commands))
            self.commands.extend(linker.command(index, launch))
        linker.allocator.finish()
        self.segments = linker.allocator.segments
        self.first_overwriting = linker.first_overwriting
        self.ends = [*(starts[each.first_launch] for each in self.segments[1:]), len(self.commands)]
        """For each segment, the index just past its last command."""
        self.blocks = linker.allocator.blocks
        self.arena_bytes = (
            linker.allocator.arena_bytes and linker.allocator.arena_bytes + CACHE_LINE
        )
        self.results = [
            (slot, linker.places[slot].block) for slot in linker.results if slot not in plan.tensors
        ]
        self.dtypes = {block: linker.results[slot] for slot, block in self.results}
        """The dtype of each block that ends as a result."""
        self.fault_words = max((len(each.kernel.errors) for each in kernels), default=0)
        self.frame_words = 1 + max(
            (each.kernel.inputs + len(each.sizes) for each in kernels), default=0
        )

    def block_sizes(self, plan: Plan, kernels: Sequence[Sized]) -> dict[int, int] | None:
        """The bytes of each block for these kernels, or None if they need other commands."""
        if self._interfaces != [each.interface for each in kernels] or any(
            kernels[number].sizes[index] > capacity
            for (number, index), capacity in self._capacities.items()
        ):
            return None
        sizes = {
            block: max([kernels[number].sizes[index] for number, index in occupants])
            for block, occupants in self._occupants.items()
        }
        # A result may be kept for long, so it must not sit in a larger block.
        exact = [*self.overwritten.items(), *self.results]
        return sizes if all(sizes[block] == plan.nbytes[slot] for slot, block in exact) else None

    def note(self, buffer: Buffer, place: Place) -> None:
        if place.block == ARENA:
            self._capacities[buffer] = min(
                self._capacities.get(buffer, place.capacity), place.capacity
            )
        else:
            self._occupants[place.block].add(buffer)


class _Linker:
    def __init__(
        self,
        linked: LinkedPlan,
        plan: Plan,
        kernels: Sequence[Sized],
        numbers: Sequence[int],
        growing: Container[int],
    ) -> None:
        self._linked, self._plan = linked, plan
        self._kernels, self._numbers, self._growing = kernels, numbers, growing
        self.allocator = Allocator(FIRST_INPUT + len(linked.inputs))
        self.places = {slot: Place(block) for slot, block in linked.inputs}
        self.results = {slot: type.dtype.numpy for slot, type in plan.outputs if slot is not None}
        self.first_overwriting: int | None = None
        """The segment before which the donated inputs must be claimed."""
        checks = (index for index, number in enumerate(numbers) if kernels[number].kernel.errors)
        self._last_check = max(checks, default=-1)

    def command(self, index: int, launch: Launch) -> list[int]:
        """Find places for what a launch makes, and free those of what it is the last to read."""
        number, allocator = self._numbers[index], self.allocator
        kernel, sizes, _ = self._kernels[number]
        slots = {
            place - kernel.inputs: slot
            for place, slot in zip(kernel.outputs, launch.outputs, strict=True)
        }
        dying = {slot: self.places[slot] for slot in launch.frees if self.places[slot].nbytes}
        made, skips = self._in_place(index, launch, slots, dying)
        allocator.prepare(index, [size for own, size in enumerate(sizes) if own not in made])
        for own, size in enumerate(sizes):
            if own not in made:
                is_result, may_grow = slots.get(own) in self.results, number in self._growing
                made[own] = Place(ARENA)
                if size:
                    made[own] = allocator.allocate(size, needs_block=is_result, may_grow=may_grow)
            self._linked.note((number, own), made[own])
        for place in (*(made[own] for own in made if own not in slots), *dying.values()):
            # A donated block is Python's to free.
            if place.nbytes and not FIRST_INPUT <= place.block < FIRST_INPUT + len(
                self._linked.inputs
            ):
                allocator.free(place)
        self.places.update((slot, made[own]) for own, slot in slots.items())
        *buffers, scratch = (made[own] for own in range(len(sizes)))
        frame = [scratch, *map(self.places.__getitem__, launch.inputs), *buffers]
        return [number, skips, len(frame), *[each for place in frame for each in place[:2]]]

    def _in_place(
        self, index: int, launch: Launch, slots: dict[int, Slot], dying: dict[Slot, Place]
    ) -> tuple[dict[int, Place], int]:
        """The outputs that take over a dying input's place, and how many loops that saves."""
        kernel, sizes, _ = self._kernels[self._numbers[index]]
        made: dict[int, Place] = {}
        reads, skips = launch.inputs.count, 0
        for output, input, skipped_loops in kernel.in_place:
            own, slot = output - kernel.inputs, launch.inputs[input]
            if own in made or reads(slot) > 1 or self._plan.nbytes.get(slot) != sizes[own]:
                continue
            is_result = slots[own] in self.results
            if slot in dying and not (is_result and dying[slot].block == ARENA):
                made[own] = dying.pop(slot)
            elif self._may_overwrite(index, launch, slot):
                made[own] = self.places[slot]._replace(nbytes=sizes[own])
                self._linked.overwritten[slot] = made[own].block
                if self.first_overwriting is None:
                    self.allocator.start_segment(index)
                    self.first_overwriting = len(self.allocator.segments) - 1
            else:
                continue
            skips += skipped_loops
        return made, skips

    def _may_overwrite(self, index: int, launch: Launch, slot: Slot) -> bool:
        """A donated input may be overwritten only by its last reader, after every check on data."""
        is_free = slot in self._plan.donated and slot not in self._linked.overwritten
        return is_free and index > self._last_check and slot in launch.frees
