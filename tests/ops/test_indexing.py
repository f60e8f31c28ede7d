"""Slices, joins and gathers, against Python's and NumPy's own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_core import ops
from opwire_core.errors import OpwireError

POSITIONS = st.integers(-9, 9) | st.sampled_from([2**63, -(2**63), 10**30])
CUTS = st.tuples(POSITIONS, POSITIONS, POSITIONS.filter(bool))
SHAPING = ["expand", "transpose", "slice", "put_slice", "concat", "gather", "scatter"]
SHAPING += ["scatter_add", "matmul", "prod", "max", "argmin", "cumsum"]
X = np.arange(35.0).reshape(5, 7)


@given(CUTS, CUTS)
def test_a_slice_selects_what_python_would(cpu, rows, columns):
    starts, stops, steps = map(list, zip(rows, columns, strict=True))
    window = {"axes": [0, -1], "starts": starts, "stops": stops, "steps": steps}
    key = np.ix_(range(5)[slice(*rows)], range(7)[slice(*columns)])
    np.testing.assert_array_equal(cpu.run("slice", X, **window), X[key], strict=True)
    expected = X.copy()
    expected[key] = -X[key]
    np.testing.assert_array_equal(cpu.run("put_slice", X, -X[key], **window), expected)


@pytest.mark.parametrize("wrong", [7, -8, 2**32, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("op", ["gather", "scatter", "scatter_add"])
def test_an_index_out_of_range_is_an_index_error_wherever_it_is(cpu, op, wrong):
    index = np.append(np.zeros(100_000, np.int64), wrong)
    with pytest.raises(IndexError, match="out of range"):
        cpu.run(op, X[0], index, *[1] * (op != "gather"))


def test_of_a_repeated_index_the_last_value_stays_and_alone_has_a_gradient(cpu):
    y = np.arange(200_000.0)
    outs = cpu.backward("scatter", X[0, :3], np.arange(y.size) % 2, y, return_out=True)
    assert outs["out"].tolist() == [y[-2], y[-1], 2]
    assert outs["x"].tolist() == [0, 0, 1]
    assert np.flatnonzero(outs["y"]).tolist() == [y.size - 2, y.size - 1]


def test_the_gradient_of_a_gather_adds_in_the_order_of_the_indices(cpu, rng):
    index, g = rng.integers(3, size=200_000), rng.normal(size=200_000).astype(np.float32)
    expected = [np.cumsum(g[index == each])[-1] for each in range(3)]
    gradient = cpu.backward("gather", np.zeros(3, np.float32), index, grad_out=g)["x"]
    assert gradient.tolist() == expected


def test_a_join_takes_hundreds_of_operands(cpu):
    parts = [np.full((2, count % 3), float(count)) for count in range(300)]
    joined = np.concatenate(parts, 1)
    outs = cpu.backward("concat", *parts, axis=1, grad_out=joined, return_out=True)
    np.testing.assert_array_equal(outs.pop("out"), joined)
    np.testing.assert_equal(list(outs.values()), parts)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("arange", (), {"length": 2**47}),
        ("arange", (), {"length": 10**400}),
        ("expand", (X,), {"shape": [2**40, 5, 7]}),
        ("expand", (X,), {"shape": [10**400, 5, 7]}),
        ("expand", (X,), {"shape": [1] * 40 + [5, 7]}),
        ("matmul", (np.ones((2**22, 0)), np.ones((0, 2**22))), {}),
        ("gather", (np.ones((2**20, 1), bool), np.zeros((1, 2**24), np.int8)), {"axis": 1}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_result_too_large_to_hold_is_refused_before_any_work(cpu, op, operands, attrs):
    with pytest.raises(OpwireError) as refusal:
        cpu.run(op, *operands, **attrs)
    assert refusal.value.code == "limit_exceeded"


@settings(max_examples=400)
@given(st.data())
def test_any_attributes_and_shapes_give_a_result_or_a_clear_refusal(cpu, data):
    op = ops.OPS[data.draw(st.sampled_from(SHAPING))]
    tensors = st.builds(
        np.zeros, st.lists(st.integers(0, 2), max_size=3), st.sampled_from(["f4", "i8"])
    )
    operands = [data.draw(tensors | st.just(1)) for _ in op.operand_names(2)]
    integers = st.integers(-2, 2) | st.sampled_from([10**30, -(10**30)])
    values = st.none() | integers | st.lists(integers, max_size=3)
    attrs = {each.name: data.draw(values) for each in op.attributes if each.default is not False}
    status = 200
    try:
        cpu.backward(op.name, *operands, **attrs)
    except OpwireError as error:
        status = error.status
    assert status in (200, 413, 422)
