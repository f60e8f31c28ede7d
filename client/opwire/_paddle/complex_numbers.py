"""The parts of complex numbers."""

from opwire._graph.scripts import Spelling, Term
from opwire._graph.spellings import single
from opwire._paddle.dispatch import call, deliver, unary
from opwire._paddle.state import T
from opwire_core import dtypes
from opwire_core.dtypes import Kind


@unary
def conj(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The complex conjugate. Other dtypes pass unchanged.

    >>> conj(to_tensor([3 + 4j])).tolist()
    [(3-4j)]
    """
    return deliver(call(single("conj"), x), out)


@unary
def real(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The real part.

    >>> real(to_tensor([3 + 4j])).tolist()
    [3.0]
    """
    return deliver(call(Spelling(_real), x), out)


def _real(x: Term) -> Term:
    return x.cast(dtypes.real_part(x.dtype))


@unary
def imag(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The imaginary part of a complex tensor.

    >>> imag(to_tensor([3 + 4j])).tolist()
    [4.0]
    """
    return deliver(call(single("imag"), x), out)


@unary
def angle(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The argument, from -pi to pi. That of a real number is 0, or pi if it is negative.

    >>> angle(to_tensor([2 + 0j])).tolist()
    [0.0]
    """
    return deliver(call(Spelling(_angle), x), out)


def _angle(x: Term) -> Term:
    if x.dtype.kind is Kind.COMPLEX:
        return x.op("imag").op("atan2", _real(x))
    return x.script.step("atan2", 0, x + 0.0)  # The sum makes 0.0 of -0.0.


def complex(real: T, imag: T, name: str | None = None, *, out: T | None = None) -> T:
    """`real + imag * 1j`, broadcast, with no arithmetic done.

    >>> complex(to_tensor([3.0]), to_tensor([4.0])).tolist()
    [(3+4j)]
    """
    return deliver(call(single("complex"), real, imag), out)
