"""Random tensors. They are drawn on the server, and `draws` has their formulas."""

from typing import Any

import numpy as np

from opwire._graph.random_keys import hashed_key
from opwire._ops import draws
from opwire._ops.draws import draw
from opwire._ops.factories import family
from opwire._ops.signatures import Name, Out, accepts_lengths, aliases, made, method
from opwire._tensor.arguments import Integers, read_integer, read_number, read_shape
from opwire._tensor.data_types import DTypeLike, read_optional_dtype
from opwire._tensor.defaults import DEFAULTS
from opwire._tensor.devices import PlaceLike
from opwire._tensor.dispatch import checked, overwrite, type_of, write_out
from opwire._tensor.tensor import Tensor
from opwire_core import conversion, dtypes
from opwire_core.dtypes import DType, Kind
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError
from opwire_core.graph import Shape
from opwire_core.ops.elementwise import check_fits


def _read_dtype(op: str, given: DTypeLike | None, *kinds: Kind) -> DType:
    default = dtypes.int64 if Kind.INTEGER in kinds else DEFAULTS.float_dtype
    if (wanted := read_optional_dtype(given) or default).kind not in kinds:
        names = " or ".join(kind.name.lower() for kind in kinds)
        raise InvalidDTypeError(
            f"{op}: dtype is {wanted}; expected {'an' if names[0] == 'i' else 'a'} {names} dtype"
        )
    return wanted


_KINDS = {"rand": [Kind.FLOAT], "randn": [Kind.FLOAT, Kind.COMPLEX]}


def _drawn(
    op: str,
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    formula, wanted = getattr(draws, op), _read_dtype(op, dtype, *_KINDS[op])
    return made(draw(formula, (wanted,), read_shape(shape), place=device), requires_grad, out)


def _drawn_like(
    op: str,
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    plain, own = op.removesuffix("_like"), checked(x, "x").dtype
    wanted = _read_dtype(op, dtype or own, *_KINDS[plain])
    return made(draw(getattr(draws, plain), (wanted,), x, place=device), requires_grad)


_draw, _draw_like = family(_drawn, aliases(size="shape")), family(_drawn_like, aliases(input="x"))
rand = accepts_lengths(_draw("rand", "Uniform floats from 0 to below 1.", "([]).item() < 1", True))
randn = standard_normal = accepts_lengths(
    _draw("randn", "Normal numbers with mean 0 and variance 1.", "([2, 3]).shape", [2, 3])
)
_LIKE = "with the shape of `x`, and its dtype and place unless told."
rand_like = _draw_like("rand_like", f"`rand`, {_LIKE}", "(ones([2, 3])).shape", [2, 3])
randn_like = _draw_like("randn_like", f"`randn`, {_LIKE}", "(ones([2, 3])).shape", [2, 3])


@aliases(size="shape")
def normal(
    mean: complex | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Integers | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Normal numbers. A tensor as `mean` or `std` gives the shape and dtype, and has a gradient.

    >>> normal(5.0, 0.0, [2]).tolist()
    [5.0, 5.0]
    """
    if isinstance(mean, Tensor):
        same_size = isinstance(std, Tensor) and std.size == mean.size
        spread: Any = std.reshape(mean.shape) if isinstance(std, Tensor) and same_size else std
        return write_out((randn_like(mean) * spread + mean).to(mean.dtype), out)
    if isinstance(std, Tensor):
        return write_out(randn_like(std) * std + mean, out)
    if shape is None:
        raise InvalidArgumentError("normal: give a shape, or a tensor as mean or std")
    center, spread = read_number(mean, "normal: mean"), read_number(std, "normal: std")
    wanted = dtypes.promote_weak(DEFAULTS.float_dtype, dtypes.of_number(center).kind)
    numbers = center * 1.0, spread * 1.0
    return write_out(draw(draws.normal, (wanted,), read_shape(shape), *numbers), out)


def uniform(
    shape: Integers,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: Name = None,
    *,
    out: Out = None,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform floats from `min` to below `max`. A `seed` other than 0 fixes this one draw.

    >>> 2 <= uniform([], min=2, max=3).item() < 3
    True
    """
    wanted = _read_dtype("uniform", dtype, Kind.FLOAT)
    given: Any = read_number(min, "min"), read_number(max, "max")
    low, high = conversion.convert(np.array(given, np.float64), wanted)
    if not -np.inf < low <= high < np.inf:
        raise InvalidArgumentError(f"uniform: got {low} to {high}; expected finite bounds in order")
    bounds = map(float, (low, high, np.nextafter(high, low)))
    key = hashed_key(read_integer(seed, "uniform: seed")) if seed else None
    result = draw(draws.uniform, (wanted,), read_shape(shape), *bounds, place=device, key=key)
    return made(result, requires_grad, out)


def randint(
    low: int = 0,
    high: int | None = None,
    shape: Integers = (1,),
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """Uniform integers from `low` to below `high`, or from 0 to below the one bound given.

    >>> randint(3, 4, [2]).tolist()
    [3, 3]
    """
    return _integers(low, high, read_shape(shape), _read_dtype("randint", dtype, Kind.INTEGER))


def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """`randint`, with the shape and place of `x`, and its dtype unless told.

    >>> randint_like(ones([2]), 3, 4).tolist()
    [3.0, 3.0]
    """
    own = type_of(x).dtype
    return _integers(low, high, x, read_optional_dtype(dtype) or own)


def _integers(low: int, high: int | None, shape: Shape | Tensor, dtype: DType) -> Tensor:
    first, stop = (read_integer(n, "randint") for n in ((0, low) if high is None else (low, high)))
    if first >= stop:
        raise InvalidArgumentError(f"randint: there is no integer from {first} to below {stop}")
    for bound in first, stop - 1:
        check_fits(bound, dtype if dtype.kind is Kind.INTEGER else dtypes.int64)
    span = stop - first
    if is_vast := span >= 2**63:
        numbers = first + 2**63 if first < 0 else -(2**63), 0, span - 2**63 - 1
    else:
        numbers = first, span, 2**63 - 1 - 2**64 % span
    rounds = draws.randint_rounds(limit=numbers[2])
    return draw(draws.randint, (dtype, rounds, is_vast), shape, *numbers)


@aliases(input="x")
def bernoulli(x: Tensor, p: float | None = None, name: Name = None) -> Tensor:
    """1 with the chance `x`, or else `p`, and otherwise 0, in the shape and dtype of `x`.

    >>> bernoulli(to_tensor([0.0, 1.0])).tolist()
    [0.0, 1.0]
    """
    if p is not None and not 0 <= p <= 1:
        raise InvalidArgumentError(f"bernoulli: p is {p}; expected a chance from 0 to 1")
    # In float64, so that a chance far below 2 ** -24 is still that chance.
    return (rand_like(x, "float64") < (x if p is None else p)).astype(x.dtype)


@method(**{"from": "min", "to": "max"})
def uniform_(
    x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: Name = None
) -> Tensor:
    """Fill `x` as by `uniform`.

    >>> zeros([2]).uniform_(3, 3).tolist()
    [3.0, 3.0]
    """
    return overwrite(
        x, uniform(checked(x, "x").shape, x.dtype, min, max, seed, device=x._type.device)
    )


@method()
def normal_(x: Tensor, mean: complex = 0.0, std: float = 1.0, name: Name = None) -> Tensor:
    """Fill `x` as by `normal`.

    >>> zeros([2]).normal_(3, 0).tolist()
    [3.0, 3.0]
    """
    dtype = _read_dtype("normal_", checked(x, "x").dtype, Kind.FLOAT, Kind.COMPLEX)
    numbers = (read_number(each, "normal_") * 1.0 for each in (mean, std))
    return overwrite(x, draw(draws.normal, (dtype,), x, *numbers).astype(x.dtype))
