"""The composites that the tape and the operators need. The rest are beside their public names."""

from functools import lru_cache

from opwire._graph.step_types import Attrs
from opwire._graph.tracing import Composite, Tracer, checked_attrs
from opwire_core.program import GRAD


def primitive(op: str, **attrs: object) -> Composite:
    """The composite that is just one of the server's ops."""
    try:
        return _primitive(op, **attrs)
    except TypeError:  # An attribute is a list or an array, which can't be a key of the cache.
        return _primitive.__wrapped__(op, **attrs)


@lru_cache(maxsize=1024, typed=True)
def _primitive(op: str, **attrs: object) -> Composite:
    return Composite(_one_step, (op, checked_attrs(op, attrs, op)), label=op)


def _one_step(op: str, attrs: Attrs, first: Tracer, *others: Tracer) -> Tracer:
    return first.op(op, *others, **dict(attrs))


def gradient(composite: Composite, index: int, *operands: Tracer) -> Tracer:
    """The gradient of an op in one operand. The last operand is the gradient in the op's result.

    The operand passes through an identity, so that the engine differentiates this one use of it.
    """
    if composite.gradient:
        return composite.gradient(*composite.parameters, index, *operands)
    *args, seed = operands
    args[index] = args[index].identity()
    return composite(*args).op(GRAD, args[index], seed)


def _neg(x: Tracer) -> Tracer:
    return -x


def not_equal(x: Tracer, y: Tracer) -> Tracer:
    return x.op("equal", y).op("equal", False)


def _ones(like: Tracer) -> Tracer:
    return like.trace.step("cast", 1, dtype=like.dtype).expand(like.shape)


def _zeros(like: Tracer) -> Tracer:
    return like.trace.step("cast", 0, dtype=like.dtype).expand(like.shape)


ADD, SUBTRACT, MULTIPLY = map(primitive, ("add", "subtract", "multiply"))
DIVIDE, POW, MULTIPLY_ADD = map(primitive, ("divide", "pow", "multiply_add"))
EQUAL, LESS, LESS_EQUAL = map(primitive, ("equal", "less", "less_equal"))
FLOOR_DIVIDE = primitive("divide", rounding_mode="floor")
NOT_EQUAL, NEGATIVE = Composite(not_equal), Composite(_neg)
IDENTITY, ONES, ZEROS = Composite(Tracer.identity), Composite(_ones), Composite(_zeros)
