"""The steps of one op, written for a batch. Each of the server's ops has one rule."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from opwire._graph.inference import CheckedOp
from opwire._graph.scripts import Constant, Script, Term, checked_attrs
from opwire._graph.step_types import step_type
from opwire_core import dtypes
from opwire_core.dtypes import Kind, Number
from opwire_core.graph import Shape, TensorType
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import Elementwise
from opwire_core.program import GRAD


class Operand(NamedTuple):
    """A term that holds `size` examples along its first axis, or else one that they all share."""

    term: Term
    size: int
    is_batched: bool = False

    @property
    def shape(self) -> Shape:
        """That of one example."""
        return self.term.shape[self.is_batched :]

    @property
    def type(self) -> TensorType | Number:
        return self.term.type if self.term.is_number else TensorType(self.term.dtype, self.shape)

    def shaped(self, shape: Shape) -> Term:
        """Each example in this shape, behind a first axis that is 1 long if they are shared."""
        return self.term.reshape((self.size if self.is_batched else 1, *shape))

    def aligned(self, rank: int) -> Term:
        """Ready to be broadcast against examples of this rank."""
        padded = (1,) * (rank - len(self.shape)) + self.shape
        return self.term if self.term.is_number else self.shaped(padded)

    def whole(self) -> Term:
        return self.term if self.is_batched else repeated(self.size, self.term)


def repeated(size: int, x: Term) -> Term:
    return x.expand((size, *x.shape))


def for_batch(op: CheckedOp, batched: tuple[int, ...], size: int, *terms: Term) -> Term:
    """The spelling of `op` for operands of which those at `batched` hold `size` examples."""
    script, slots = terms[0].script, list[Operand]()
    differentiated = {line.args[1] for line in op.lines if line.op == GRAD}

    def add(operand: Operand) -> None:
        # Each example has a gradient of its own, even in what they share.
        is_own = len(slots) in differentiated
        slots.append(Operand(operand.whole(), size, True) if is_own else operand)

    for at, term in enumerate(terms):
        add(Operand(term, size, at in batched))
    for name, args, attrs in op.lines:
        operands = [
            Operand(Term(script, x, x.number), size) if isinstance(x, Constant) else slots[x]
            for x in args
        ]
        is_batched = any(x.is_batched for x in operands)
        add(Operand(_step(script, name, operands, attrs), size, is_batched))
    return slots[-1].whole()


def _step(script: Script, op: str, operands: list[Operand], attrs: dict[str, object]) -> Term:
    if not any(x.is_batched for x in operands):
        return script.step(op, *(x.term for x in operands), **attrs)
    if op == GRAD:
        return script.step(op, *(x.term if x.term.is_number else x.whole() for x in operands))
    checked = checked_attrs(op, attrs, op)
    result = step_type(op, [x.type for x in operands], checked, op)
    rule = _elementwise if isinstance(OPS[op], Elementwise) else RULES[op]
    term = rule(op, result.shape, *operands, **dict(checked))
    return term.reshape((operands[0].size, *result.shape)).cast(result.dtype)


# A rule takes the op, the shape of one example's result, and the step's operands and attributes.
# It gives the right elements in the right order, and `_step` gives them their shape.


def _elementwise(op: str, shape: Shape, *operands: Operand, **attrs: Any) -> Term:
    terms = [x.aligned(len(shape)) for x in operands]
    # A 0-d float adapts to the floats beside it, and must still do so now that it has an axis.
    promoted = list(enumerate(operands))[op == "where" :]
    tensors = {at: x for at, x in promoted if not x.term.is_number}
    shaped = [x.term.dtype for x in tensors.values() if x.shape]
    if shaped and all(x.term.dtype.kind is Kind.FLOAT for x in tensors.values()):
        work = dtypes.computed_as(reduce(dtypes.promote, shaped))
        for at, x in tensors.items():
            terms[at] = terms[at] if x.shape else terms[at].cast(work)
    return terms[0].op(op, *terms[1:], **attrs)


def _after_batch(axes: Any, rank: int) -> Any:
    return [each % rank + 1 for each in axes] if isinstance(axes, tuple) else axes % rank + 1


def _along(name: str) -> Callable[..., Term]:
    """For an op of one operand with its axes in this attribute. With none, it takes them all."""

    def rule(op: str, _: Shape, x: Operand, /, **attrs: Any) -> Term:
        axes, term = attrs[name], x.term
        if axes == () and op in ("roll", "slice"):
            return term
        if axes in (None, ()) or not x.shape:
            return x.shaped((math.prod(x.shape),)).op(op, **{**attrs, name: 1})
        return term.op(op, **{**attrs, name: _after_batch(axes, len(x.shape))})

    return rule


def _transpose(op: str, shape: Shape, x: Operand, perm: Shape) -> Term:
    return x.term.transpose([0, *_after_batch(perm, len(shape))])


def _put_slice(op: str, shape: Shape, x: Operand, y: Operand, axes: Shape, **cuts: Any) -> Term:
    return x.whole().op(op, y.aligned(len(shape)), axes=_after_batch(axes, len(shape)), **cuts)


def _concat(op: str, shape: Shape, *parts: Operand, axis: int) -> Term:
    first, *rest = (part.whole() for part in parts)
    return first.op(op, *rest, axis=_after_batch(axis, len(shape)))


def _indexing(op: str, shape: Shape, x: Operand, *others: Operand, axis: int) -> Term:
    rank = len(shape)
    return x.whole().op(op, *(y.aligned(rank) for y in others), axis=_after_batch(axis, rank))


def _gather(op: str, shape: Shape, x: Operand, index: Operand, axis: int) -> Term:
    if x.is_batched:
        return _indexing(op, shape, x, index, axis=axis)
    # A shared table is not repeated: the examples' indices are laid end to end along the axis.
    axis, size, own = axis % len(shape), x.size, index.shape
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    joined = index.term.transpose(order).reshape((*own[:axis], size * own[axis], *own[axis + 1 :]))
    picked = x.term.op(op, joined, axis=axis).reshape((*shape[:axis], size, *shape[axis:]))
    return picked.transpose(map(order.index, range(len(order))))


def _matmul(op: str, shape: Shape, x: Operand, y: Operand) -> Term:
    rank = max(len(x.shape), len(y.shape), 2)
    right = y.shaped((*[1] * (rank - 2), *y.shape, 1)) if len(y.shape) == 1 else y.aligned(rank)
    return x.aligned(rank).op(op, right)


RULES: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("sum", "mean", "prod", "max", "min", "argmax", "argmin"), _along("axis")),
    "cumsum": _along("axis"),
    "cumprod": _along("dim"),
    "roll": _along("axis"),
    "slice": _along("axes"),
    "detach": lambda op, _, x: x.term.detach(),
    "reshape": lambda op, _, x, shape: x.term,
    "expand": lambda op, to, x, shape: x.aligned(len(to)).expand((x.size, *to)),
    "transpose": _transpose,
    "put_slice": _put_slice,
    "concat": _concat,
    "gather": _gather,
    "scatter": _indexing,
    "scatter_add": _indexing,
    "matmul": _matmul,
}
"""For the ops that take operands and are not elementwise."""
