"""Writes by integer indices, which wait until something needs the whole, and are made together."""

from opwire._graph import composites, sources
from opwire._graph.backward import tape_behind
from opwire._graph.tape import GradFn, Handle, TapeEntry, record
from opwire._graph.tracing import Composite
from opwire._graph.value_types import Axes
from opwire._graph.values import LazyValue, next_serial
from opwire._tensor.concatenation import MAX_OPERANDS
from opwire._tensor.indexing import coalescing, slicing
from opwire._tensor.indexing.coalescing import Part, Position
from opwire._tensor.undo import TRANSACTION, Failed
from opwire_core.dtypes import Array, Number


class DeferredWrites:
    """The deferred writes of one storage. They share their indexed axes and `grad_enabled`."""

    def __init__(self, axes: Axes, grad_enabled: bool) -> None:
        self.axes, self.grad_enabled = axes, grad_enabled
        self.transaction = TRANSACTION.get()
        self.needs_grad = False
        self.log: list[tuple[Position, LazyValue | None, GradFn | None]] = []
        """Each write of a tensor, in order. A value of None marks a number written over one."""
        self._numbers: dict[Position, Array] = {}
        self._tensors: dict[Position, Handle] = {}
        """These are written after the numbers, and so over them."""
        self._written_at = 0
        """The serial number at the last write."""
        self._early_reads: list[tuple[TapeEntry, Part]] = []
        """The parts that have been read since then."""

    def takes(self, part: Part, grad_enabled: bool) -> bool:
        is_alike = part.axes == self.axes and grad_enabled == self.grad_enabled
        return is_alike and len(self.log) < MAX_OPERANDS and TRANSACTION.get() is self.transaction

    def add(self, whole: Handle, part: Part, contents: Handle | Number) -> None:
        if isinstance(contents, Handle):
            dtype, shape, *_ = part.type_in(whole.value.type)
            if contents.value.type[:2] != (dtype, shape):
                fit = Composite(slicing.assigned_value, (shape, dtype))
                contents = record(fit, [contents], self.grad_enabled)
            self._tensors[part.position] = contents
            self.log.append((part.position, contents.value, contents.grad_fn))
            self.needs_grad |= self.grad_enabled and contents.grad_fn is not None
        else:
            self._numbers[part.position] = sources.element(contents, whole.value.type.dtype)
            if self._tensors.pop(part.position, None):
                self.log.append((part.position, None, None))
        self._written_at, self._early_reads = next_serial(), []

    def read(self, whole: Handle, part: Part, grad_enabled: bool) -> Handle | None:
        """A part as it will be after the writes, or None if they have to be made first."""
        is_on_tape = self.needs_grad or whole.grad_fn is not None
        can_defer = part.axes == self.axes and (self.grad_enabled or not is_on_tape)
        if not can_defer or len(self._early_reads) >= MAX_OPERANDS:
            return None
        if written := self._tensors.get(part.position):
            read = record(composites.IDENTITY, [written], grad_enabled and self.grad_enabled)
        elif (number := self._numbers.get(part.position)) is not None:
            read = sources.constant(number.item(), *part.type_in(whole.value.type)[:3])
        else:
            read = record(coalescing.reading(part), [whole], grad_enabled)
        if isinstance(read.grad_fn, TapeEntry):
            self._early_reads.append((read.grad_fn, part))
        return read if read.grad_fn or not (grad_enabled and is_on_tape) else None

    def apply(self, whole: Handle) -> Handle:
        new = self._write(whole, self._tensors)
        if self._early_reads:
            self._reroute_early_reads(new)
        return new

    def close(self) -> None:
        """Let go of the parts, once the storage has the result."""
        self._tensors, self._early_reads = {}, []

    def apply_all_but(self, whole: Handle, failed: Failed) -> Handle:
        """Make the writes again, without those of a value that has failed."""
        if whole.value in failed:
            return whole
        tensors = {}
        for position, value, grad_fn in self.log:
            if value not in failed:
                tensors[position] = value and Handle(value, grad_fn)
        return self._write(whole, {position: x for position, x in tensors.items() if x})

    def _write(self, whole: Handle, tensors: dict[Position, Handle]) -> Handle:
        new = coalescing.fill(whole, self.axes, self._numbers, self.grad_enabled)
        new = coalescing.write(new, self.axes, list(tensors.items()), self.grad_enabled)
        return new if self.grad_enabled else Handle(new.value, whole.grad_fn)

    def _reroute_early_reads(self, whole: Handle) -> None:
        """Rewrite the tape as if the writes had been made at once. `whole` is their result.

        In `x[0] = a; b = x[1]`, the deferred write let `b` be read from the old `x`. Its value is
        right, but a gradient that is asked for in the new `x` would miss it. So each such read
        now takes `whole` for its operand.
        """
        # A backward pass goes by serial numbers, so the writes must be older than those reads.
        # They take fractions between the number of the last write and the next whole one.
        writes = tape_behind([whole], since=self._written_at)
        for rank, node in enumerate(writes, 1):
            node.serial = self._written_at + rank / (len(writes) + 1)
        for entry, part in self._early_reads:
            entry.composite = coalescing.reading(part)
            entry.args, entry.parents = (whole.value,), [whole.grad_fn]
