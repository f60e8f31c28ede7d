"""Views write through and see later writes, as NumPy's do, and gradients follow."""

import operator
import random

import numpy as np
import pytest

import opwire as paddle
from opwire._graph.values import next_serial
from tests.sweep import sampled


def leaf(data):
    return paddle.to_tensor(data, "float64", stop_gradient=False)


def random_basic(rng, shape):
    kinds = lambda n: [slice(None), slice(rng.randint(0, 1), None, rng.choice([1, 2, -1]))]  # noqa: E731
    items = (rng.choice(kinds(n) + [rng.randrange(n)] * 4 if n else kinds(n)) for n in shape)
    return (*tuple(items)[: rng.randint(1, 3)], ...)


def play(seed, start, factor, module):
    """Seeded moves on a tensor and on views of it, in NumPy or opwire. It gives them all."""
    rng, pool = random.Random(seed), [start * factor]
    for turn in range(60):
        x, move = rng.choice([pool[0], *pool[-3:]]), rng.random()
        index = random_basic(rng, x.shape) if len(x.shape) else ...
        source = pool[0][(*(rng.randrange(n) for n in start.shape), ...)]
        if move < 0.15:
            pool.append(x[index])
        elif move < 0.2:
            pool.append(x.T if rng.random() < 0.5 else x.squeeze())
        elif move < 0.5:
            x[index] = turn
        elif move < 0.8:
            x[index] = source * factor
        elif move < 0.9:
            x[index] += source * 1
        else:
            (operator.imul if module is np else paddle.multiply_)(x[index], factor)
    return pool


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_views_and_writes_agrees_with_numpy_in_values_and_gradients(seed):
    """In NumPy, a tiny imaginary part carries the derivative in `factor`."""
    start = np.arange(24.0).reshape(2, 3, 4)
    expected = play(seed, start, 1.0625 + 1e-30j, np)
    factor = leaf(1.0625)
    pool = play(seed, paddle.to_tensor(start), factor, paddle)
    (slope,) = paddle.grad(pool, factor)
    for got, array in zip(paddle.fetch(*pool), expected, strict=True):
        np.testing.assert_allclose(got, array.real, 1e-13, strict=True)
    assert slope.item() == pytest.approx(sum(x.imag.sum() for x in expected) * 1e30, 1e-12)


VIEWS = {
    "data": lambda x: x.data,
    "detach": lambda x: x.detach(),
    "reshape": lambda x: x.reshape([4, 1]),
    "unsqueeze": lambda x: x.T.unsqueeze(1),
    "T": lambda x: x.T,
    "t": lambda x: x.t(),
    "transpose": lambda x: x.transpose([1, 0]),
    "squeeze": lambda x: x[None].squeeze(0),
    "flatten": lambda x: x.flatten(),
    "split": lambda x: x.split([1, -1], axis=1)[0],
    "chunk": lambda x: x.chunk(2)[0],
    "unbind": lambda x: x.unbind(1)[0],
    "slice": lambda x: paddle.slice(x, [0], [0], [1]),
    "a 0-d tensor": lambda x: x[paddle.to_tensor(0)],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_writes_through_and_sees_later_writes(name, connected):
    x = paddle.zeros([2, 2])
    view = VIEWS[name](x)
    earlier = view * 1
    view[(0,) * view.ndim] = 1
    assert x.tolist() == [[1, 0], [0, 0]]
    x.add_(1)
    assert (view.max().item(), view.min().item(), earlier.max().item()) == (2, 1, 0)


def random_view(rng, x):
    """One more view, of any kind. NumPy decides, as Paddle does, whether a reshape is one."""
    move, rank = rng.random(), len(x.shape)
    if move < 0.45 and rank:
        cuts = [slice(None)] * 3 + [slice(1, None), slice(None, None, -1), slice(None, None, 2)]
        return x[(*(rng.choice([*cuts, 0]) if n > 1 else slice(None) for n in x.shape), ...)]
    if move < 0.7:
        return x.transpose(rng.sample(range(rank), rank))
    left, shape = int(np.prod(x.shape)), []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in (1, 2, 3, 4) if left % n == 0]))
        left //= shape[-1]
    return x.reshape([*shape, left])


@pytest.mark.parametrize("seed", sampled(range(60), 5))
def test_chains_of_views_read_and_write_what_numpys_do(seed):
    def chain(x, factor):
        rng, view, held = random.Random(seed), x, []
        for turn in range(12):
            view = random_view(rng, view)
            held += [view] * (rng.random() < 0.3)
            if rng.random() < 0.4:
                view[...] = view * factor + turn
            elif len(view.shape) and rng.random() < 0.3:
                view[-1] = turn
        return [x, view, *held]

    start = np.arange(360.0).reshape(4, 6, 15)
    expected = chain(start * (1.5 + 1e-30j), 1.5 + 1e-30j)
    factor = leaf(1.5) if seed % 2 else paddle.to_tensor(1.5, "float64")
    got = chain(paddle.to_tensor(start) * factor, factor)
    assert [x.tolist() for x in paddle.fetch(*got)] == [x.real.tolist() for x in expected]
    if seed % 2:
        slope = sum(x.imag.sum() for x in expected) * 1e30
        assert paddle.grad(got, factor)[0].item() == pytest.approx(slope, 1e-12)


@pytest.mark.parametrize("on_tape", [False, True])
@pytest.mark.parametrize(
    "turn",
    [
        lambda v, i: v.__setitem__(0, i),
        lambda v, i: v[:1].add_(i),
        lambda v, i: v.T.reshape([-1])[:1].fill_(i),
    ],
)
def test_a_loop_of_views_of_views_records_no_more_each_turn(turn, on_tape):
    x = paddle.zeros([201], requires_grad=on_tape) * 1
    held = v = x[:]
    serials = []
    for i in range(200):
        v = v[1:]
        turn(v, i)
        serials.append(next_serial())
    assert serials[199] - serials[150] <= serials[59] - serials[10]
    assert held.tolist() == [0, *range(200)]


def test_a_leaf_takes_a_write_only_off_the_tape_and_stays_a_leaf():
    w = leaf([1.0, 2.0, 3.0])
    tail = w[1:]
    for write in (lambda: w.__setitem__(0, 5), lambda: tail.add_(1), lambda: w[0].zero_()):
        with pytest.raises(ValueError, match="no_grad"):
            write()
    w.data[0] = 4
    with paddle.no_grad():
        w[1] = 5
        tail[1:].add_(3)
    (w[0] * tail).backward()
    assert (w.is_leaf, w.tolist(), w.grad.tolist()) == (True, [4, 5, 6], [11, 4, 4])


def test_a_view_can_become_a_leaf_or_a_constant_by_itself():
    x = paddle.ones([2, 2])
    row = x[0]
    row.stop_gradient = False
    (row * 3).backward()
    assert (row.grad.tolist(), x.stop_gradient) == ([3, 3], True)
    y = leaf([1.0, 2.0])
    cut = y[0]
    cut.stop_gradient = True
    assert paddle.grad(cut * y, y)[0].tolist() == [1, 1]


@pytest.mark.parametrize("writes", [0, 1, 3, 9])
def test_a_gradient_in_a_tensor_or_a_view_counts_the_reads_of_its_parts(writes):
    w = leaf(2.0)
    x = paddle.ones([10, 2], "float64") * w
    for i in range(writes):
        x[i, 1] = w * w
    corners = x[0, 1] * 3 + x[9, 0] * 5
    row = x[0]
    total = corners + row[1] * 7 + row.sum() + x.sum()
    in_x, in_row, in_w = paddle.grad(total, [x, row, w])
    assert (in_x.tolist(), in_row.tolist()) == ([[2, 12], *[[1, 1]] * 8, [6, 1]], [1, 8])
    assert in_w.item() == 37 + (3 * (11 + writes) if writes else 0)


def test_a_view_keeps_its_dtype_and_outlasts_a_change_of_its_parents():
    x = paddle.to_tensor([[2, 4]])
    row = x[0]
    with pytest.raises(TypeError, match="a view of int64"):
        row.divide_(2)
    x.divide_(2)
    assert (x.tolist(), row.tolist()) == ([[1.0, 2.0]], [2, 4])


def test_a_reshape_whose_source_is_gone_is_a_whole_tensor(programs):
    x = paddle.arange(4).reshape([2, 2]).unsqueeze(0)
    assert x.divide_(2).tolist() == [[[0, 0.5], [1, 1.5]]]
    grid = paddle.zeros([200]).reshape([100, 2])
    for i in range(100):
        grid[i] = i
    assert (grid.sum().item(), copies_of_the_whole(programs)) == (9900, 1)
    source = paddle.arange(4)
    with pytest.raises(TypeError, match="a view of int64"):
        source.reshape([2, 2]).divide_(2)


def test_the_gradient_of_a_loop_over_the_rows_of_a_view_is_one_scatter(programs):
    w = paddle.ones([200], requires_grad=True)
    sum(row * i for i, row in enumerate((w * 2).reshape([100, 2]))).backward()
    assert (w.grad[::2].tolist(), copies_of_the_whole(programs)) == (list(range(0, 200, 2)), 1)


def test_a_view_keeps_the_gradient_of_a_later_write_when_its_source_is_gone():
    w, x = leaf(2.0), paddle.zeros([2], "float64")
    tail = x[1:]
    x.add_(w)
    detached = x.detach()
    del x
    detached[0] = 5
    assert paddle.grad(tail * 3, w)[0].item() == 3


def test_a_copy_of_a_view_is_computed_before_its_source_is_released(programs):
    copy = (paddle.ones([400]) * 2).reshape([2, 200]).clone()
    (paddle.ones([1]) * 2).item()
    assert [len(each["keep"]) for each in programs] == [1]
    assert copy.max().item() == 2


def test_out_and_set_value_write_through():
    x = paddle.zeros([2, 2])
    row = x[1]
    paddle.add(paddle.ones([2]), 1, out=x[0])
    row.set_value([3, 4])
    assert x.tolist() == [[2, 2], [3, 4]]
    paddle.neg(x, out=x)
    assert row.tolist() == [-3, -4]


def test_a_long_chain_of_views_needs_no_recursion():
    x = view = paddle.zeros([2001])
    for _ in range(2000):
        view = view[1:]
    view[0] = 1
    assert (view.item(), x.argmax().item()) == (1, 2000)


def test_a_view_is_not_stored_beside_its_parent(programs):
    x = paddle.to_tensor(np.ones([100, 100])) * 1
    views = x[1:], x.T
    total = views[0].sum() + (views[1] * 2).sum()
    assert total.item() == 29_900
    assert [len(each["keep"]) for each in programs] == [1]


def copies_of_the_whole(programs):
    return sum(
        step["op"] in ("put_slice", "scatter", "scatter_add")
        for x in programs
        for step in x["steps"]
    )


def test_ten_thousand_assignments_of_numbers_copy_the_tensor_once(programs):
    x = paddle.zeros([100, 100])
    for i in range(100):
        for j in range(100):
            x[i][j] = i - j
    np.testing.assert_array_equal(x.numpy(), np.subtract.outer(range(100), range(100)))
    assert copies_of_the_whole(programs) == 1


def test_a_loop_that_reads_what_it_wrote_copies_the_tensor_rarely(programs):
    rate, x = leaf(1.0), paddle.ones([2, 1000], "float64")
    for i in range(1, 1000):
        x[:, i] = x[:, i - 1] * rate
    x[:, -1].backward()
    assert (x.min().item(), rate.grad.item()) == (1, 2 * 999)
    assert copies_of_the_whole(programs) < 20


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_gradient_of_a_loop_over_rows_is_one_scatter_to_any_order(dtype, programs):
    w = paddle.ones([200, 3], dtype, requires_grad=True)
    x = paddle.zeros([200, 3], dtype)
    for i, row in enumerate(w):
        x[i] = row * w[i // 2]
    (first,) = paddle.grad(x[:, 1:], w, create_graph=True)
    assert first.tolist() == [[0, 3, 3]] * 100 + [[0, 1, 1]] * 100
    assert copies_of_the_whole(programs) < 8
    assert paddle.grad(first[:, 1], w)[0][:, 1].tolist() == [3] * 100 + [1] * 100


def test_a_loop_through_data_copies_a_leaf_once(programs):
    w = paddle.zeros([1000], requires_grad=True)
    for i in range(1000):
        w.data[i] = i
    assert (w.sum().item(), w.is_leaf, copies_of_the_whole(programs)) == (499_500, True, 1)


def test_any_number_of_tensors_can_be_joined_and_differentiated(advertise, programs):
    advertise({"max_steps": 2000})
    parts = [leaf([float(n)]) for n in range(600)]
    (paddle.stack(parts, axis=1) * paddle.concat(parts)).sum().backward()
    assert [x.item() for x in paddle.fetch(*(x.grad for x in parts))] == list(range(0, 1200, 2))
    assert sum(len(step["args"]) for each in programs for step in each["steps"]) < 20 * 600


def test_a_reshape_in_place_is_refused_where_it_would_part_a_view_from_its_source():
    x = paddle.zeros([2, 2])
    row = x[0]
    for shared in x, row:
        with pytest.raises(ValueError, match="is a view, or has had one"):
            shared.unsqueeze_(0)
    assert (alone := x.clone()).reshape_([-1]).shape == alone.shape == [4]
