"""Products of vectors and matrices."""

from opwire._graph.scripts import Spelling, Term
from opwire._graph.value_types import fits, product
from opwire._paddle.dispatch import aliases, binary, call, deliver, type_of
from opwire._paddle.state import T
from opwire_core import dtypes
from opwire_core.errors import InvalidShapeError


@binary
def matmul(
    x: T,
    y: T,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The matrix product over the last two axes. The others broadcast, and a vector is taken too.

    >>> matmul(to_tensor([[1, 2], [3, 4]]), to_tensor([1, 10])).tolist()
    [21, 43]
    """
    return deliver(call(Spelling(_matmul, (bool(transpose_x), bool(transpose_y))), x, y), out)


def _matmul(transpose_x: bool, transpose_y: bool, x: Term, y: Term) -> Term:
    return (_turned(x) if transpose_x else x).op("matmul", _turned(y) if transpose_y else y)


def _turned(x: Term) -> Term:
    return x if x.rank < 2 else x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def mm(input: T, mat2: T, name: str | None = None, *, out: T | None = None) -> T:
    """`matmul`.

    >>> mm(to_tensor([[1, 2]]), to_tensor([[3], [4]])).tolist()
    [[11]]
    """
    return matmul(input, mat2, out=out)


@aliases(input="x", mat2="y")
def bmm(x: T, y: T, name: str | None = None, *, out: T | None = None) -> T:
    """`matmul`, of two batches of matrices.

    >>> bmm(ones([5, 2, 3]), ones([5, 3, 4])).shape
    [5, 2, 4]
    """
    shapes = type_of(x).shape, type_of(y, "y").shape
    if not (len(shapes[0]) == len(shapes[1]) == 3 and fits(shapes[0][:1], shapes[1][:1])):
        raise InvalidShapeError(
            f"bmm: got shapes {list(shapes[0])} and {list(shapes[1])}; expected [b, m, k] and "
            "[b, k, n]. matmul broadcasts"
        )
    return matmul(x, y, out=out)


@aliases(mat1="x", mat2="y")
def addmm(
    input: T, x: T, y: T, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> T:
    """`beta * input + alpha * (x @ y)`.

    >>> addmm(ones([1]), to_tensor([[1.0, 2.0]]), to_tensor([[3.0], [4.0]]), beta=100).tolist()
    [[111.0]]
    """
    return call(Spelling(_addmm), input, x, y, beta, alpha)


def _addmm(input: Term, x: Term, y: Term, beta: Term, alpha: Term) -> Term:
    scaled = x.widen().op("matmul", y.widen()) * alpha
    dtype = dtypes.promote(x.inexact_dtype, y.inexact_dtype)
    return input.op("multiply_add", beta, scaled).cast(dtype)


@aliases(input="x", vec2="y")
def outer(x: T, y: T, name: str | None = None, *, out: T | None = None) -> T:
    """Each element of `x` times each of `y`. Both are flattened first.

    >>> outer(to_tensor([1, 2]), to_tensor([1, 10])).tolist()
    [[1, 10], [2, 20]]
    """
    return deliver(call(Spelling(_outer), x, y), out)


def _outer(x: Term, y: Term) -> Term:
    return x.reshape([product(x.shape), 1]) * y.reshape([product(y.shape)])


@aliases(input="x", tensor="y")
def dot(x: T, y: T, name: str | None = None, *, out: T | None = None) -> T:
    """The sum of `x * y` along the last axis.

    >>> dot(to_tensor([1, 2]), to_tensor([3, 4])).item()
    11
    """
    return deliver(call(Spelling(_dot), x, y), out)


def _dot(x: Term, y: Term) -> Term:
    if not (x.shape and fits(x.shape, y.shape)):
        raise InvalidShapeError(
            f"dot: got shapes {list(x.shape)} and {list(y.shape)}; expected one, with an axis"
        )
    *batch, length = x.shape
    return (
        x.reshape([*batch, 1, length]).op("matmul", y.reshape([*batch, length, 1])).reshape(batch)
    )
