"""Random tensors. They are drawn on the client, so that a lost one can be sent again."""

import operator
from functools import cache

import ml_dtypes
import numpy as np

from opwire._paddle.creation import from_numbers, read_shape
from opwire._paddle.dispatch import Integers, aliases
from opwire._paddle.dtype import DTypeLike, read_dtype
from opwire._paddle.places import PlaceLike
from opwire._paddle.tensor import Tensor
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidDTypeError


@cache
def _generator() -> "np.random.Generator":
    return np.random.default_rng()  # not at import, which would load numpy.random


def seed(seed: int) -> None:
    """Make `rand` and `randn` repeat. The numbers are not those that Paddle draws.

    >>> seed(7); first = rand([3]).tolist()
    >>> seed(7); first == rand([3]).tolist()
    True
    """
    _generator().bit_generator.state = np.random.PCG64(operator.index(seed) % 2**64).state


@aliases(size="shape")
def rand(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform floats from 0 to below 1, in float32 unless told.

    >>> rand([]).item() < 1
    True
    """
    wanted = read_dtype(dtype or "float32")
    if wanted.kind is not Kind.FLOAT:
        raise InvalidDTypeError(f"rand: dtype is {wanted}; expected a float dtype")
    # On a grid that the dtype holds exactly, so that none rounds up to 1.
    points = 2 ** (ml_dtypes.finfo(wanted.numpy).nmant + 1)  # type: ignore[no-untyped-call]
    array = np.asarray(_generator().integers(points, size=read_shape(shape)) / points)
    return from_numbers(array, wanted.name, device, requires_grad)


@aliases(size="shape")
def randn(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers with mean 0 and variance 1, in float32 unless told.

    >>> randn([2, 3], dtype="float64").shape
    [2, 3]
    """
    wanted, lengths = read_dtype(dtype or "float32"), read_shape(shape)
    if not wanted.inexact:
        raise InvalidDTypeError(f"randn: dtype is {wanted}; expected a float or complex dtype")
    array = _generator().standard_normal(lengths)
    if wanted.kind is Kind.COMPLEX:
        array = np.asarray((array + 1j * _generator().standard_normal(lengths)) * 0.5**0.5)
    return from_numbers(array, wanted.name, device, requires_grad)
