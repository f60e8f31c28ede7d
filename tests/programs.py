"""Seeded random programs that are always valid, and ways to compare their results."""

from typing import NamedTuple

import numpy as np

from opwire_checker.formats import FORMATS
from opwire_checker.samples import ordinary
from opwire_core.errors import OpwireError
from opwire_core.program import type_of
from opwire_core.requests import read_program
from opwire_core.tracing import trace

_UNARY = ["sgn", "exp", "log", "sqrt", "abs", "sign", "conj", "detach"]
_BINARY = ["divide", "pow", "add", "subtract", "multiply"] * 2 + ["equal", "less", "less_equal"]
_OTHERS = ["cumprod", "roll", "sum", "reshape", "cast"] * 2 + ["mean", "multiply_add"]
_FUNCTIONS = [
    "log1p",
    "log2",
    "expm1",
    "sin",
    "cos",
    "asin",
    "acos",
    "tanh",
    "sigmoid",
    "silu",
    "erf",
    "gelu",
]
_MORE_UNARY = [*_FUNCTIONS, "floor", "ceil", "round", "trunc", "imag"]
_MORE_BINARY = [
    "maximum",
    "minimum",
    "remainder",
    "atan2",
    "shifted_exp",
    "complex",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
]
_REDUCTIONS = ["sum", "mean", "prod", "max", "min", "argmax", "argmin"]
_PLACING = [
    "where",
    "expand",
    "transpose",
    "slice",
    "put_slice",
    "concat",
    "gather",
    "scatter",
    "scatter_add",
]
_MORE = [*_MORE_UNARY, *_MORE_BINARY, *_REDUCTIONS[2:], *_PLACING * 2, "cumsum", "arange", "matmul"]
_NUMBERS = {"two": 2, "half": 0.5, "one": 1.0}


class RandomProgram(NamedTuple):
    """The arguments of `execute`."""

    steps: list
    inputs: dict
    fetch: list


def step(op, *args, out, **attrs):
    return {"op": op, "args": list(args), "attrs": attrs, "out": out}


def random_program(seed, shape=(3, 4, 5), length=12, dtypes=tuple(FORMATS), grads=2):
    """`length` ops and up to `grads` grad steps, on tensors that broadcast to `shape`.

    No step can divide an integer by zero, or index out of range. Only integers go into `matmul`,
    whose rounding is the BLAS's affair. Values may well be zero, infinite or NaN.
    """
    rng = np.random.default_rng(seed)
    inputs = dict(_NUMBERS)
    for index in range(4):
        own = tuple(n if index < 2 or rng.random() < 0.6 else 1 for n in shape)
        own = own[rng.integers(len(own) + 1) :] if index == 3 else own
        inputs[f"x{index}"] = x = ordinary(rng, _pick(rng, dtypes), own, spread=1.2)
        x[rng.random(own) < 0.02] = 0
    types = {name: type_of(x) for name, x in inputs.items() if name not in _NUMBERS}
    kinds = [_UNARY + _BINARY + _OTHERS if rng.random() < 0.6 else _MORE for _ in range(length)]
    for _ in range(grads):
        kinds.insert(rng.integers(length // 2, len(kinds) + 1), ["grad"])

    steps = []
    for choices in kinds:
        for _ in range(20):
            given = {}
            drawn = _draw(rng, _pick(rng, choices), types, dtypes, f"v{len(steps)}", given)
            if (result := _type_of(drawn, types, given)) is not None:
                steps.append(drawn)
                inputs |= given
                types[drawn["out"]] = result
                break
    names = [each["out"] for each in steps]
    kept = {each["out"] for each in steps if each["op"] == "grad" or rng.random() < 0.2}
    return RandomProgram(steps, inputs, sorted(kept | set(names[-1:])))


def step_by_step(target, program):
    """The results of a program with no grad steps, from one request for each step."""
    values = dict(program.inputs)
    for each in program.steps:
        operands = [values[name] for name in each["args"]]
        values[each["out"]] = target.run(each["op"], *operands, **each["attrs"])
    return {name: values[name] for name in program.fetch}


def assert_same_bits(got, expected):
    """For two arrays, or two dicts of them. One NaN is as good as another."""
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for name in expected:
            assert_same_bits(got[name], expected[name])
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(_bits(got), _bits(expected))


def _bits(array):
    format = FORMATS[array.dtype.name]
    parts = array.flatten().view(format.real.numpy)
    if format.inexact:
        with np.errstate(invalid="ignore"):
            parts[np.isnan(parts)] = np.nan
    return parts.view(f"u{parts.itemsize}")


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _draw(rng, op, types, dtypes, out, given):
    """A step, which may be invalid. Any new input that it needs goes into `given`."""
    names = list(types)
    x = _pick(rng, names[-3:] if rng.random() < 0.7 else names)
    shape = types[x].shape
    axis = int(rng.integers(-len(shape), len(shape))) if shape and rng.random() < 0.85 else None
    flag, other_flag = (bool(each) for each in rng.integers(2, size=2))
    if op in _BINARY + _MORE_BINARY:
        y = _pick(rng, names + list(_NUMBERS))
        if op in ("divide", "pow", "remainder") and not types[x].dtype.inexact:
            return step(op, x, "two", out=out, **_rounding(rng, op))
        return step(op, *((x, y) if flag else (y, x)), out=out, **_rounding(rng, op))
    if op == "multiply_add":
        return step(op, x, _pick(rng, names + list(_NUMBERS)), _pick(rng, names), out=out)
    if op in _PLACING:
        return _draw_placing(rng, op, x, types, out, given)
    if op == "arange":
        return step(op, out=out, length=shape[-1] if shape else 1)
    if op == "matmul":
        if types[x].dtype.inexact:
            return step("cast", x, out=out, dtype="int32")
        given[f"{out}_y"] = ordinary(rng, "int32", shape[-1:] * 2)
        return step(op, x, f"{out}_y", out=out)
    if op in _REDUCTIONS:
        return step(op, x, out=out, axis=axis, keepdim=flag or other_flag)
    if op == "grad":
        return step(op, x, _pick(rng, names[:4] if flag else names), *[x] * other_flag, out=out)
    attrs = {
        "cumprod": {"dim": axis, "exclusive": flag, "reverse": other_flag},
        "roll": {"shifts": int(rng.integers(-7, 8)), "axis": axis},
        "cumsum": {"axis": axis, "exclusive": flag, "reverse": other_flag},
        "reshape": {"shape": list(shape[::-1]) if flag else [n for n in shape if n != 1]},
        "cast": {"dtype": _pick(rng, dtypes)},
    }
    return step(op, x, out=out, **attrs.get(op, {}))


def _draw_placing(rng, op, x, types, out, given):
    shape, other = types[x].shape, _pick(rng, [*types, "two"])
    if op == "where":
        given[f"{out}_mask"] = np.array(rng.random(shape[rng.integers(2) :]) < 0.5)
        return step(op, f"{out}_mask", x, other, out=out)
    if op == "expand" or not shape:
        return step("expand", x, out=out, shape=list(types[_pick(rng, list(types))].shape))
    if op == "transpose":
        return step(op, x, out=out, perm=rng.permutation(len(shape)).tolist())
    axis = int(rng.integers(len(shape)))
    length = shape[axis]
    if op == "concat":
        return step(op, x, other, out=out, axis=axis)
    if "slice" in op:
        stride = _pick(rng, [1, 1, -1, 2, -3])
        start = int(rng.integers(length // 2 + 1))
        start, stop = (start, length) if stride > 0 else (-1 - start, -1 - length)
        window = {"axes": [axis], "starts": [start], "stops": [stop], "steps": [stride]}
        return step(op, x, *[other] * (op == "put_slice"), out=out, **window)
    picks = [n if each == axis or rng.random() < 0.5 else 1 for each, n in enumerate(shape)]
    given[f"{out}_index"] = rng.integers(-length, max(length, 1), picks)
    return step(op, x, f"{out}_index", *[other] * (op != "gather"), out=out, axis=axis)


def _rounding(rng, op):
    modes = [None, None, "trunc", "floor"]
    return {"rounding_mode": _pick(rng, modes)} if op == "divide" else {}


def _type_of(drawn, types, given):
    """The type of a step's result; None if it is refused, or larger than every value so far."""
    program = read_program({"steps": [drawn], "fetch": [drawn["out"]]}).program
    new = {name: type_of(x) for name, x in given.items()}
    try:
        (node,) = trace(types | new | _NUMBERS, program.steps, program.fetch)
    except OpwireError:
        return None
    return node.type if node.size <= max(np.prod(each.shape) for each in types.values()) else None


def with_gaps(rng, x):
    """`x` as a slice of a larger array, whose axes are in any order and whose gaps hold 99."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 2, 3], x.ndim)
    margins = rng.choice([0, 1, 5], x.ndim)
    whole = np.full((margins + steps * x.shape)[order], 99).astype(x.dtype)
    view = whole.transpose(np.argsort(order))[..., *map(slice, margins, [None] * x.ndim, steps)]
    view[...] = x
    return view
