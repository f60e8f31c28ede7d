"""Reads and assignments by index, against NumPy."""

import random
import sys

import numpy as np
import pytest

import opwire as paddle
from tests.sweep import sampled

SHAPE = 3, 4, 2, 5


def random_index(rng):
    """One that NumPy and Paddle read alike: integers never stand beside arrays."""
    has_arrays, count, items = rng.random() < 0.5, rng.randint(0, 3), []
    for length in SHAPE[: rng.randint(0, 4)]:
        start, stop = (rng.choice([None, rng.randint(-length - 1, length + 1)]) for _ in range(2))
        picks = np.array([rng.randrange(-length, length) for _ in range(count)], np.int64)
        kinds = [slice(None), slice(start, stop, rng.choice([None, 2, -1, -3]))]
        kinds += [picks, picks[:, None]] if has_arrays else [rng.randrange(-length, length)]
        items.append(rng.choice(kinds))
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items)


def with_tensors(index, rng):
    def convert(item):
        is_data = isinstance(item, np.ndarray | int) and rng.random() < 0.5
        return paddle.to_tensor(item) if is_data else item

    return tuple(map(convert, index))


def numbered(shape, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int), dtype=float).reshape(shape)


@pytest.mark.parametrize("seed", sampled(range(120), 3))
def test_a_read_and_an_assignment_move_elements_and_gradients_as_numpy_would(seed):
    """Each element is its own number, so NumPy's result says where each came from."""
    rng = random.Random(seed)
    index, whole = random_index(rng), numbered(SHAPE)
    picked = np.asarray(whole[index])
    part = numbered(picked.shape[rng.randint(0, picked.ndim) :], start=whole.size)
    written = whole.copy()
    written[index] = part

    x, value = (paddle.to_tensor(each, stop_gradient=False) for each in (whole, part))
    target = x * 1
    target[with_tensors(index, rng)] = value
    for got, expected in (x[with_tensors(index, rng)], picked), (target, written):
        weights = numbered(expected.shape, start=1)
        found = paddle.grad(got, [x, value], paddle.to_tensor(weights), allow_unused=True)
        found[1] = paddle.zeros_like(value) if found[1] is None else found[1]
        data, *gradients = paddle.fetch(got, *found)
        np.testing.assert_array_equal(data, expected, strict=True)
        totals = np.bincount(expected.ravel().astype(int), weights.ravel(), whole.size + part.size)
        assert np.concatenate([each.ravel() for each in gradients]).tolist() == totals.tolist()


def test_integers_are_applied_before_index_tensors_as_in_paddle():
    assert paddle.ones([2, 3, 4])[0, :, [1, 2]].shape == [3, 2]


def test_a_mask_takes_a_number_or_one_row(connected):
    x = paddle.arange(6.0).reshape([3, 2]) * 1
    row = paddle.to_tensor([7.0, 8.0], stop_gradient=False)
    x[x > 4] = -1
    x[x[:, 0] < 3] = row
    x[:, paddle.to_tensor([True, False])] = row[:1] * 10
    x.backward()
    assert (x.tolist(), row.grad.tolist()) == ([[70, 8], [70, 8], [70, -1]], [30, 2])


def test_iteration_gives_views_along_the_first_axis():
    x = paddle.zeros([2, 2])
    for number, row in enumerate(x):
        row.add_(number + 1)
    assert ([row.tolist() for row in reversed(x)], 2 in x, 3 in x) == (
        [[2, 2], [1, 1]],
        True,
        False,
    )


def test_a_part_of_data_at_hand_is_read_with_no_request(programs):
    x = paddle.to_tensor(numbered([1000, 3]))
    assert (x[999, -1].item(), x[1][::-1].tolist(), programs) == (2999, [5, 4, 3], [])


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda x: x[2], IndexError, "index 2 is out of range for axis 0, which has length 2"),
        (lambda x: x[0][-4], IndexError, "index -4 is out of range"),
        (lambda x: x[:, [0, 3]], IndexError, "index 3 is out of range for axis 1"),
        (lambda x: x[10**30], IndexError, "out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[..., ...], IndexError, "only one"),
        (lambda x: x[[True]], IndexError, "mask of shape"),
        (lambda x: x[[0, 1], [0, 1, 2]], ValueError, "do not broadcast"),
        (lambda x: x[::0], ValueError, "step"),
        (lambda x: x[1.0], TypeError, "got 1.0"),
        (lambda x: x[:0.5], TypeError, "a slice takes integers"),
        (lambda x: x[x], TypeError, "a tensor of float32"),
        (lambda x: x[x[0, 0] > 0], TypeError, "the mask has no axes"),
        (lambda x: list(x[0, 0]), TypeError, "no len"),
        (lambda x: x.__setitem__(2, 0), IndexError, "index 2"),
        (lambda x: x.__setitem__(0, x), ValueError, r"shape \[2, 3\] can't be assigned"),
        (lambda x: x.__setitem__(0, x[0, :2]), ValueError, "broadcast"),
        (lambda x: x.__setitem__(0, "1"), TypeError, "expected a Tensor or a number"),
        (lambda x: x.__setitem__(x[0] > 0, 0), IndexError, "mask of shape"),
        (lambda x: x.astype("int8").__setitem__(0, 300), OverflowError, "300 does not fit"),
    ],
)
def test_a_bad_index_is_refused_on_its_line_and_changes_nothing(act, error, message, programs):
    x = paddle.ones([2, 3])
    with pytest.raises(error, match=message) as caught:
        act(x)
    assert isinstance(caught.value, paddle.OpwireError)
    assert (x.tolist(), programs) == ([[1] * 3] * 2, [])


def test_a_tensor_as_a_mask_selects_as_an_array_does():
    x = paddle.arange(6.0).reshape([2, 3])
    assert (x[x > 2].tolist(), x[:, x[0] > 0].tolist()) == ([3, 4, 5], [[1, 2], [4, 5]])
    x[x > 2] *= 2
    assert x.tolist() == [[0, 1, 2], [6, 8, 10]]


def next_line():
    return f"{__file__}:{sys._getframe(1).f_lineno + 1}: "


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[i[1]],
        lambda x, i: x[i * 0, i],
        lambda x, i: x.gather(i, 1),
        lambda x, i: x.gather_nd(i.flip(0)),
        lambda x, i: x.take_along_axis(i[None], 1),
        lambda x, i: paddle.nn.functional.one_hot(i, 3),
        lambda x, i: (x.__setitem__((i * 0, i), 5), x)[1],
    ],
)
@pytest.mark.parametrize("position", [3, -4, 2**62])
def test_data_out_of_range_fails_its_op_or_else_the_read_which_names_it(pick, position, connected):
    x, good = paddle.ones([3, 3]), paddle.to_tensor([0, 1])
    before = x[good].sum() + good // 2
    with pytest.raises(IndexError, match="out of range"):
        pick(x * 1, paddle.to_tensor([0, position]))
    result = pick(x * 1, paddle.to_tensor([0, position]) // 1).sum()
    total = result + before + x[good, good].sum()
    with pytest.raises(IndexError, match=f"^{__file__}:{pick.__code__.co_firstlineno}: "):
        total.numpy()
    assert before.tolist() == [6, 6]


def test_a_negative_label_has_no_one_hot():
    with pytest.raises(IndexError):
        paddle.nn.functional.one_hot(paddle.to_tensor([-1]), 3).numpy()


def test_other_errors_at_a_read_name_their_lines_too(connected):
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    line = next_line()
    picked = x[paddle.to_tensor([2]).abs()]
    with pytest.raises(IndexError, match=line):
        paddle.grad(picked, x)[0].numpy()
    line = next_line()
    rest = paddle.to_tensor([1]) % 0
    with pytest.raises(ZeroDivisionError, match=line):
        (rest // 2).numpy()


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x.expand([2**22, 2**22]),
        lambda x: x.tile([2**22, 2**22]),
        lambda x: paddle.nn.functional.one_hot(x.expand([2**22]), 2**22),
    ],
)
def test_a_result_past_the_memory_limit_is_refused_and_names_its_line(grow, connected):
    with pytest.raises(paddle.LimitExceededError, match="max_memory") as caught:
        grow(paddle.to_tensor([1])).numpy()
    assert str(caught.value).startswith(f"{__file__}:{grow.__code__.co_firstlineno}: ")
