"""Walking the tape backward. It records the gradients as values, and computes nothing.

Each use of a tensor gets a `grad` step of its own, and the results are added from the last use to
the first, as the engine adds them. So the order of every sum is fixed here, and a read can be cut
between any two values, at any order of derivative, with no change to a bit.
Only the uses with a `joint_pullback` are taken out of turn: they are added last, together.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from opwire._graph import spellings
from opwire._graph.scripts import Spelling
from opwire._graph.tape import Handle, Leaf, Origin, TapeEntry, record, type_of
from opwire._graph.value_types import UNKNOWN, ValueType, fits
from opwire._graph.values import LazyValue
from opwire_core.dtypes import Kind, Number
from opwire_core.errors import InvalidDTypeError, InvalidShapeError


class _Joint(NamedTuple):
    """The gradients in some parts of one tensor, to be passed back together, after all others."""

    pullback: Callable[..., Handle]
    type: ValueType
    seeds: list[tuple[object, Handle]]


def check_differentiable(handle: Handle) -> None:
    if not (dtype := handle.value.type.dtype).inexact:
        raise InvalidDTypeError(
            f"a tensor of {dtype} has no gradient; cast it to a float or complex dtype first"
        )


def leaves(output: Handle) -> list[Leaf]:
    return [origin for origin in _reach([output], 0, ()) if isinstance(origin, Leaf)]


def backdate(output: Handle, serial: int) -> None:
    """Move the entries that led to `output` since `serial` to just after it, in their order."""
    for rank, origin in enumerate(_reach([output], serial, ())):
        origin.serial = serial + 1 - 1 / (rank + 2)


def gradients(
    outputs: Sequence[Handle],
    seeds: Sequence[Handle | None],
    inputs: Sequence[Handle],
    blocked: Collection[Origin | None] = (),
    taping: bool = False,
) -> list[Handle | None]:
    """The gradient in each input, or None if no output was made from it."""
    for handle in (*outputs, *inputs):
        check_differentiable(handle)
    asked = {handle.origin for handle in inputs if handle.origin}
    order = _reach(outputs, min((origin.serial for origin in asked), default=0), blocked)
    varying = asked.intersection(order)
    for origin in order:
        if not varying.isdisjoint(origin.parents):
            varying.add(origin)

    found: dict[Origin, Handle] = {}
    joint: dict[Origin | None, _Joint] = {}

    def contribute(origin: Origin, term: Handle) -> None:
        found[origin] = (
            record(spellings.ADD, [found[origin], term], taping) if origin in found else term
        )

    for output, seed in zip(outputs, seeds, strict=True):
        term = _seed(output, seed, taping)
        if output.origin is not None and output.origin in varying:
            contribute(output.origin, term)
    for origin in reversed(order):
        if gathered := joint.pop(origin, None):
            contribute(origin, gathered.pullback(gathered.type, gathered.seeds, taping))
        if isinstance(origin, TapeEntry) and origin in found:
            seed = found[origin] if origin in asked else found.pop(origin)
            pullback, parent = origin.spelling.joint_pullback, origin.parents[0]
            if pullback and parent in varying and isinstance(whole := origin.args[0], LazyValue):
                gathered = joint.setdefault(parent, _Joint(pullback, whole.type, []))
                gathered.seeds.append((origin.spelling.parameters, seed))
                continue
            for parent, passed in _pass_back(origin, seed, varying, taping):
                contribute(parent, passed)

    return [
        found.get(handle.origin) or record(spellings.ZEROS, [handle], taping)
        if handle.origin is not None and handle.origin in varying
        else None
        for handle in inputs
    ]


def _pass_back(
    entry: TapeEntry, seed: Handle, varying: Collection[Origin], taping: bool
) -> Iterator[tuple[Origin, Handle]]:
    """An op's gradient in each operand that is `varying`, less those that are always zero."""
    spelling, operands, pullbacks = entry.spelling, _operands(entry), None
    if spelling.pullbacks:
        types = [arg.type for arg in entry.args if isinstance(arg, LazyValue)]
        if not any(UNKNOWN in type.shape for type in types):
            pullbacks = list(spelling.pullbacks(*spelling.parameters, types))
    for index, parent in enumerate(entry.parents):
        if parent is None or parent not in varying:
            continue
        if pullbacks:
            yield parent, record(pullbacks[index], [seed], taping)
        elif term := _gradient(spelling, index, operands, seed, taping):
            term.value.site = entry.site or term.value.site
            yield parent, term


def _gradient(
    spelling: Spelling, index: int, operands: list[Handle | Number], seed: Handle, taping: bool
) -> Handle | None:
    """An op's gradient in one operand, or None if that is zero whatever the seed."""
    term = record(Spelling(spellings.gradient, (spelling, index)), [*operands, seed], taping)
    value, stand_in = term.value, seed.value
    assert value.op
    if len(operands) not in value.op.uses:
        return None  # zeros would turn any infinity further back into NaN
    if not value.type.is_variable:
        # Where only an operand's type matters the seed will do, and the operand need not be kept.
        value.args = tuple(
            stand_in if slot not in value.op.uses and type_of(arg) == stand_in.type else arg
            for slot, arg in enumerate(value.args)
        )
    return term


def _reach(
    outputs: Iterable[Handle], since: float, blocked: Collection[Origin | None]
) -> list[Origin]:
    """The tape behind the outputs, oldest first."""
    seen: set[Origin] = set()
    stack = [handle.origin for handle in outputs]
    while stack:
        origin = stack.pop()
        if origin and origin.serial >= since and origin not in seen and origin not in blocked:
            seen.add(origin)
            stack.extend(origin.parents)
    return sorted(seen, key=lambda origin: origin.serial)


def _operands(entry: TapeEntry) -> list[Handle | Number]:
    pairs = zip(entry.args, entry.parents, strict=True)
    return [Handle(arg, parent) if isinstance(arg, LazyValue) else arg for arg, parent in pairs]


def _seed(output: Handle, seed: Handle | None, taping: bool) -> Handle:
    if seed is None:
        return record(spellings.ONES, [output], False)
    wanted, given = output.value.type, seed.value.type
    if not fits(given.shape, wanted.shape):
        raise InvalidShapeError(
            f"the gradient given has shape {list(given.shape)}; "
            f"expected the output's, {list(wanted.shape)}"
        )
    if given.dtype.kind is Kind.COMPLEX and wanted.dtype.kind is not Kind.COMPLEX:
        raise InvalidDTypeError(f"the gradient given is complex, but the output is {wanted.dtype}")
    return record(spellings.single("cast", dtype=wanted.dtype), [seed], taping)
