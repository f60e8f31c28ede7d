"""Walking the tape backward. It records the gradients as values, and computes nothing.

Each use of a tensor gets a `grad` step of its own, and the results are added from the last use to
the first, as the engine adds them. So the order of every sum is fixed here, and a read can be cut
between any two values, at any order of derivative, with no change to a bit. Only sparse gradients
are taken out of that order: they are added last, together.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from opwire._graph import composites
from opwire._graph.inference import CheckedOp, check_op
from opwire._graph.tape import GradFn, Handle, TapeEntry, record
from opwire._graph.tracing import Composite
from opwire._graph.traversal import by_serial, toposort
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidDTypeError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN, fits

_parents_of = attrgetter("parents")


class SparseGradient(NamedTuple):
    """A gradient that is zero outside a small part of its operand. A `vjp` may give one."""

    add_up: Callable[[Sequence["SparseGradient"], bool], Handle]
    """Gives the dense sum of all those of one operand. It takes `grad_enabled` too."""
    whole: ValueType
    part: Any
    values: Handle


def tape_behind(
    outputs: Iterable[Handle], since: float = 0, blocked: Collection[GradFn | None] = ()
) -> list[GradFn]:
    """The tape behind the outputs, oldest first, back to the serial number `since`."""
    include = (lambda x: x.serial >= since and x not in blocked) if since or blocked else None
    return toposort([handle.grad_fn for handle in outputs], _parents_of, include)


def downstream(tape: Iterable[GradFn], sources: Iterable[GradFn | None]) -> set[GradFn]:
    """The sources that are on the tape, and the entries from which a gradient reaches one."""
    reached: set[GradFn] = set()
    wanted = set(sources)
    for node in tape:
        if node in wanted or not reached.isdisjoint(node.parents):
            reached.add(node)
    return reached


def gradients(
    outputs: Sequence[Handle],
    seeds: Sequence[Handle | None],
    inputs: Sequence[Handle],
    blocked: Collection[GradFn | None] = (),
    grad_enabled: bool = False,
    tape: Sequence[GradFn] = (),
    fills_grads: bool = False,
) -> list[Handle | None]:
    """The gradient in each input, or None if no output was made from it.

    No gradient passes through the `blocked` nodes. A caller that has the `tape` may give it.
    `fills_grads` is passed on to the hooks.
    """
    for handle in (*outputs, *inputs):
        if not (dtype := handle.value.type.dtype).inexact:
            raise InvalidDTypeError(
                f"a tensor of {dtype} has no gradient; cast it to a float or complex dtype first"
            )
    asked = {handle.grad_fn for handle in inputs if handle.grad_fn}
    tape = tape or tape_behind(outputs, min(map(by_serial, asked), default=0), blocked)
    varying = downstream(tape, [*asked, *(x for x in tape if x.hooks)] if fills_grads else asked)
    found: dict[GradFn | None, Handle] = {}
    sparse: dict[GradFn | None, list[SparseGradient]] = {}

    def accumulate(node: GradFn | None, term: Handle) -> None:
        found[node] = (
            record(composites.ADD, [found[node], term], grad_enabled) if node in found else term
        )

    for output, seed in zip(outputs, seeds, strict=True):
        start = _seed(output, seed, grad_enabled)
        if output.grad_fn in varying:
            accumulate(output.grad_fn, start)
    for node in reversed(tape):
        if sparse and (terms := sparse.pop(node, None)):
            accumulate(node, terms[0].add_up(terms, grad_enabled))
        if (total := found.pop(node, None)) is None:
            continue
        for hook in node.hooks:
            total = hook(total, fills_grads)
            total = total if grad_enabled else Handle(total.value)
        if node in asked:
            found[node] = total
        if type(node) is TapeEntry:
            parents, site = node.parents, node.site
            indices = [index for index, parent in enumerate(parents) if parent in varying]
            results = (node.composite.vjp or autodiff_vjp)(node, indices, total, grad_enabled)
            for index, term in zip(indices, results, strict=False):
                if type(term) is Handle:
                    if site is not None and term.value is not total.value:
                        term.value.site = site
                    accumulate(parents[index], term)
                elif isinstance(term, SparseGradient):
                    sparse.setdefault(parents[index], []).append(term)

    return [
        found.get(handle.grad_fn) or record(composites.ZEROS, [handle], grad_enabled)
        if handle.grad_fn in varying
        else None
        for handle in inputs
    ]


def autodiff_vjp(
    entry: TapeEntry, indices: Sequence[int], seed: Handle, grad_enabled: bool
) -> list[Handle | None]:
    """An op's gradient in each operand at `indices`, given the gradient `seed` in its result.

    None stands for a gradient that is zero whatever the seed. Real zeros would not do, because they
    would turn any infinity further back into NaN.
    """
    terms: list[Handle | None] = []
    for index in indices:
        op, uses_seed, is_seed, unread = _gradient_op(entry.op, index, seed.value.type)
        if not uses_seed or (is_seed and not grad_enabled):
            terms.append(seed if uses_seed else None)
            continue
        args = [*entry.args, seed.value]
        for slot in unread:
            args[slot] = seed.value
        if grad_enabled or op.is_variable:
            term = record(op.composite, [*entry.operands(), seed], grad_enabled)
            term.value.args = tuple(args)
        else:  # The op is checked already, and needs no place on the tape.
            term = Handle(LazyValue(op.type, op, tuple(args)))
        terms.append(term)
    return terms


class _GradientOp(NamedTuple):
    op: CheckedOp
    uses_seed: bool
    is_seed: bool
    """Whether the op gives the seed unchanged, as the gradient of `x + y` does."""
    unread: Sequence[int]
    """Operands that matter only for their type. The seed replaces them, so they can be freed."""


@lru_cache(maxsize=8192)
def _gradient_op(forward: CheckedOp, index: int, seed: ValueType) -> _GradientOp:
    composite = Composite(composites.gradient, (forward.composite, index))
    op, last = check_op(composite, *forward.operands, seed), len(forward.operands)
    uses, equals = op.dependence
    alike = [] if UNKNOWN in seed.shape else [n for n in range(last) if op.operands[n] == seed]
    is_seed = equals == last and op.type == seed
    return _GradientOp(op, last in uses, is_seed, [slot for slot in alike if slot not in uses])


def _seed(output: Handle, seed: Handle | None, grad_enabled: bool) -> Handle:
    if seed is None:
        return record(composites.ONES, [output], False)
    wanted, given = output.value.type, seed.value.type
    if given == wanted and seed.grad_fn is None:
        return seed
    if not fits(given.shape, wanted.shape):
        raise InvalidShapeError(
            f"the gradient given has shape {list(given.shape)}; "
            f"expected the output's, {list(wanted.shape)}"
        )
    if given.dtype.kind is Kind.COMPLEX and wanted.dtype.kind is not Kind.COMPLEX:
        raise InvalidDTypeError(f"the gradient given is complex, but the output is {wanted.dtype}")
    return record(composites.primitive("cast", dtype=wanted.dtype), [seed], grad_enabled)
