"""Seeded random programs that are always valid, and ways to compare their results."""

from typing import NamedTuple

import numpy as np

from opwire.testing._formats import FORMATS
from opwire.testing._samples import ordinary
from opwire_core.errors import OpwireError
from opwire_core.program import type_of
from opwire_core.requests import read_program
from opwire_core.tracing import trace

_UNARY = ["sgn", "exp", "log", "sqrt", "abs", "sign", "conj", "detach"]
_BINARY = ["divide", "pow", "add", "subtract", "multiply"] * 2 + ["equal", "less", "less_equal"]
_OTHERS = ["cumprod", "roll", "sum", "reshape", "cast"] * 2 + ["mean", "multiply_add"]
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

    No step can divide an integer by zero. Values may well be zero, infinite or NaN.
    """
    rng = np.random.default_rng(seed)
    inputs = dict(_NUMBERS)
    for index in range(4):
        own = tuple(n if index < 2 or rng.random() < 0.6 else 1 for n in shape)
        own = own[rng.integers(len(own) + 1) :] if index == 3 else own
        inputs[f"x{index}"] = x = ordinary(rng, _pick(rng, dtypes), own, spread=1.2)
        x[rng.random(own) < 0.02] = 0
    types = {name: type_of(x) for name, x in inputs.items() if name not in _NUMBERS}
    kinds = [_UNARY + _BINARY + _OTHERS] * length
    for _ in range(grads):
        kinds.insert(rng.integers(length // 2, len(kinds) + 1), ["grad"])

    steps = []
    for choices in kinds:
        for _ in range(20):
            drawn = _draw(rng, _pick(rng, choices), types, dtypes, f"v{len(steps)}")
            if (result := _type_of(drawn, types)) is not None:
                steps.append(drawn)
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


def _draw(rng, op, types, dtypes, out):
    names = list(types)
    x = _pick(rng, names[-3:] if rng.random() < 0.7 else names)
    shape = types[x].shape
    axis = int(rng.integers(-len(shape), len(shape))) if shape and rng.random() < 0.85 else None
    flag, other_flag = (bool(each) for each in rng.integers(2, size=2))
    if op in _BINARY:
        y = _pick(rng, names + list(_NUMBERS))
        if op in ("divide", "pow") and not types[x].dtype.inexact:
            return step(op, x, "two", out=out, **_rounding(rng, op))
        return step(op, *((x, y) if flag else (y, x)), out=out, **_rounding(rng, op))
    if op == "multiply_add":
        return step(op, x, _pick(rng, names + list(_NUMBERS)), _pick(rng, names), out=out)
    if op == "grad":
        return step(op, x, _pick(rng, names[:4] if flag else names), *[x] * other_flag, out=out)
    attrs = {
        "cumprod": {"dim": axis, "exclusive": flag, "reverse": other_flag},
        "roll": {"shifts": int(rng.integers(-7, 8)), "axis": axis},
        "sum": {"axis": axis, "keepdim": flag or other_flag},
        "mean": {"axis": axis, "keepdim": flag or other_flag},
        "reshape": {"shape": list(shape[::-1]) if flag else [n for n in shape if n != 1]},
        "cast": {"dtype": _pick(rng, dtypes)},
    }
    return step(op, x, out=out, **attrs.get(op, {}))


def _rounding(rng, op):
    modes = [None, None, "trunc", "floor"]
    return {"rounding_mode": _pick(rng, modes)} if op == "divide" else {}


def _type_of(drawn, types):
    """The type of a step's result; None if it is refused, or larger than every value so far."""
    program = read_program({"steps": [drawn], "fetch": [drawn["out"]]}).program
    try:
        (node,) = trace(types | _NUMBERS, program.steps, program.fetch)
    except OpwireError:
        return None
    return node.type if node.size <= max(np.prod(each.shape) for each in types.values()) else None
