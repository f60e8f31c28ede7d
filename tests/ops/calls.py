"""Calls of the companions at points where they are smooth, each with its spelling in PyTorch."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from opwire_checker.samples import ordinary

REAL = ("float64",)
BOTH = ("float64", "complex128")
MASK = np.array([[True, False, False], [False, True, True]])
ROWS = np.array([[2], [0], [-1], [0]])
EACH = np.array([[1, 1, 0], [2, 0, 2]])
CONV = {"stride": [2, 1], "padding": 1, "dilation": [1, 2], "groups": 2}
WINDOW = {"axes": [1, 0], "starts": [-1, 1], "stops": [0, 9], "steps": [-2, 1]}


class Call(NamedTuple):
    op: str
    given: tuple
    """For each operand, an array, or the shape of one to draw."""
    in_pytorch: Callable
    """Given `torch` and then the operands."""
    dtypes: tuple = REAL
    attrs: Mapping = MappingProxyType({})
    prepare: Callable = lambda x: x

    def operands(self, rng, dtype):
        return [
            each if isinstance(each, np.ndarray) else self.prepare(ordinary(rng, dtype, each, 1.6))
            for each in self.given
        ]


def _function(op, prepare=lambda x: np.append(x, 0)):
    """0 is among the points: a formula that takes `abs(x)` apart has a false corner there."""

    def in_pytorch(torch, x):
        return getattr(torch if hasattr(torch, op) else torch.nn.functional, op)(x)

    return Call(op, ((5,),), in_pytorch, prepare=prepare)


def _binary(op, dtypes=REAL):
    return Call(op, ((2, 1), (3,)), lambda torch, x, y: getattr(torch, op)(x, y), dtypes)


def _matmul(*shapes):
    return Call("matmul", shapes, lambda _, x, y: x @ y, BOTH)


def _with_zeros(x):
    x[0, 1, 1] = x[1, 2, 0] = x[0, 2, 1] = 0
    return x


def _put_slice(torch, x, y):
    out = x.clone()
    out[1:, [4, 2]] = y
    return out


def _scatter(torch, x, index, y):
    """PyTorch would give a gradient to the values that are overwritten too."""
    out = x.clone()
    for row, value in zip(index[:, 0].tolist(), y, strict=True):
        out[row] = value
    return out


CALLS = {
    **{
        op: _function(op)
        for op in ["expm1", "sin", "cos", "tanh", "sigmoid", "silu", "erf", "gelu"]
    },
    **{op: _function(op, lambda x: np.append(x / 2, 0)) for op in ("log1p", "asin", "acos")},
    "log2": _function("log2", abs),
    **{op: _binary(op) for op in ("atan2", "maximum", "minimum", "remainder", "complex")},
    "imag": Call("imag", ((4,),), lambda _, x: x.imag, BOTH[1:]),
    "multiply_add": Call("multiply_add", ((2, 1), (3,), ()), lambda _, x, y, z: x * y + z, BOTH),
    "shifted_exp": Call("shifted_exp", ((2, 3), (2, 1)), lambda _, x, y: (x - y).exp()),
    "where": Call("where", (MASK, (3,), (2, 1)), lambda torch, *each: torch.where(*each), BOTH),
    "prod": Call("prod", ((2, 3, 2),), lambda _, x: x.prod(2).prod(0), BOTH, {"axis": [0, 2]}),
    "prod with zeros": Call(
        "prod",
        ((2, 3, 2),),
        lambda _, x: x[:, 0] * x[:, 1] * x[:, 2],
        BOTH,
        {"axis": 1},
        _with_zeros,
    ),
    "max": Call("max", ((2, 3, 2),), lambda _, x: x.amax((0, 2)), REAL, {"axis": [0, 2]}),
    "min": Call("min", ((2, 3),), lambda _, x: x.min()),
    "cumsum": Call("cumsum", ((2, 3),), lambda _, x: x.flatten().cumsum(0), BOTH),
    "cumsum backwards": Call(
        "cumsum",
        ((4, 2),),
        lambda _, x: x.sum(0) - x.cumsum(0),
        BOTH,
        {"axis": 0, "exclusive": True, "reverse": True},
    ),
    "expand": Call("expand", ((2, 1),), lambda _, x: x.expand(2, 2, 3), BOTH, {"shape": [2, 2, 3]}),
    "transpose": Call(
        "transpose", ((2, 3, 4),), lambda _, x: x.permute(2, 0, 1), BOTH, {"perm": [2, 0, 1]}
    ),
    "slice": Call("slice", ((3, 5),), lambda _, x: x[1:, [4, 2]], BOTH, WINDOW),
    "put_slice": Call("put_slice", ((3, 5), (2,)), _put_slice, BOTH, WINDOW),
    "concat": Call(
        "concat", ((2, 1), (2, 3), (2, 2)), lambda torch, *xs: torch.cat(xs, 1), BOTH, {"axis": 1}
    ),
    "gather rows": Call("gather", ((3, 2), ROWS), lambda _, x, index: x[index[:, 0]], BOTH),
    "gather": Call("gather", ((2, 3), EACH), lambda _, x, i: x.gather(1, i), BOTH, {"axis": 1}),
    "scatter": Call("scatter", ((3, 2), ROWS, (4, 2)), _scatter, BOTH),
    "scatter_add": Call(
        "scatter_add",
        ((2, 3), EACH, (3,)),
        lambda _, x, index, y: x.scatter_add(1, index, y.expand(2, 3)),
        BOTH,
        {"axis": 1},
    ),
    **{
        ours: Call(
            ours,
            ((2, 4, 3, 4), (4, 2, 2, 3)),
            lambda torch, x, w, name=theirs: getattr(torch, name)(x, w, **CONV),
            attrs=CONV,
        )
        for ours, theirs in [("conv2d", "conv2d"), ("conv2d_transpose", "conv_transpose2d")]
    },
    "matmul in batches": _matmul((2, 1, 2, 3), (2, 3, 2)),
    "matmul by one matrix": _matmul((2, 2, 3), (3, 2)),
    "matmul of a row": _matmul((3,), (2, 3, 2)),
    "matmul of vectors": _matmul((3,), (3,)),
}
