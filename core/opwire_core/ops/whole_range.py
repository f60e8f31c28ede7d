"""Ops that keep a first derivative right where a value on the way to it leaves the dtype's range.

Each takes the plain result first, and passes it on but for the rare elements where it is wrong.
Higher derivatives are those of the plain result.
"""

from functools import cache

from opwire_core import dtypes
from opwire_core.graph import Node, Op
from opwire_core.ops.elementwise import Elementwise


class _Correction(Elementwise):
    def __init__(self, name: str, parameters: tuple[int, ...] = ()) -> None:
        self.name, self.parameters = name, parameters  # type: ignore[misc]

    def __call__(self, plain: Node, *operands: Node) -> Node:  # type: ignore[override]
        return Node(self, (plain, *operands), plain.dtype, plain.dtype, plain.shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node | None:
        return None if index else g


class _Recomputed(_Correction):
    def gradient(self, node: Node, g: Node, index: int) -> Node | None:
        """The whole gradient of a double-precision term passes through its `small_part`."""
        return None if index or node.dtype is node.attrs else g


@cache
def exact_gradient(function: str) -> _Correction:
    """The op `(plain, g, *operands)`: `g` times a slope that may itself be out of range."""
    return _Correction(f"{function}_gradient")


OVERFLOWING_TERMS = (
    *("multiply", "divide", "divisor_gradient", "pow_derivative"),
    *("remainder_gradient", "atan2_gradient", "shifted_exp_gradient"),
)
"""The ops whose result, as a term of a broadcast operand's gradient, can overflow."""
LARGE_TERM = 2.0**960
"""Terms below this size can be summed safely: no tensor has enough of them to overflow."""
SHRINKING = 1980
"""The power of two by which `large_part` scales down."""

small_part = _Correction("small_part")
"""A float64 or complex128 term, or 0 where it is a `LARGE_TERM`."""


def widened(term: Node) -> Node:
    """A single-precision term in double precision, computed anew where it has overflowed."""
    args = term, *_operands(term)
    return Node(_recomputed(term.op), args, term.dtype, dtypes.widest(term.dtype), term.shape)


def large_part(term: Node) -> Node:
    """What `small_part` leaves out of a term, scaled down so that it does not overflow."""
    return _recomputed(term.op)(term, *_operands(term))


@cache
def _recomputed(op: Op) -> _Recomputed:
    assert isinstance(op, Elementwise)
    return _Recomputed(f"recomputed_{op.name}", op.parameters)


def _operands(term: Node) -> tuple[Node, ...]:
    """The term is linear in the first of these."""
    return term.args[1:] if isinstance(term.op, _Correction) else term.args
