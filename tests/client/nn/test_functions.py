"""Where Paddle can't be the judge: what it lacks on a CPU, and the edges of a dtype."""

import math

import numpy as np
import pytest

import opwire as paddle
import opwire.nn.functional as F
from opwire import nn
from opwire import to_tensor as T


def test_nll_loss_weighs_and_ignores():
    logs = T([[-1.0, -2.0], [-3.0, -math.inf], [-5.0, -6.0]], stop_gradient=False)
    labels = T([1, -100, 0])
    assert nn.NLLLoss(reduction="none")(logs, labels).tolist() == [2, 0, 5]
    assert F.nll_loss(logs, labels).item() == 3.5
    (loss := F.nll_loss(logs, labels, T([1.0, 3.0]))).backward()
    assert (loss.item(), logs.grad.tolist()) == (2.75, [[0, -0.75], [0, 0], [-0.25, 0]])
    assert F.nll_loss(logs.T[None], labels[None], reduction="none").tolist() == [[2, 0, 5]]


@pytest.mark.parametrize("centered", [False, True])
def test_norms_have_the_first_two_derivatives_of_their_formulas(centered):
    paddle.seed(0)
    x, w, seed = (
        paddle.randn(shape, "float64", requires_grad=True) for shape in ([3, 4], [4], [3, 4])
    )
    c = x - x.mean(-1, True) if centered else x
    plain = c / ((c * c).mean(-1, True) + 1e-5).sqrt() * w
    found = []
    for y in plain, F.layer_norm(x, 4, w) if centered else F.rms_norm(x, [4], w)[0]:
        first = paddle.grad(y, [x, w], seed, create_graph=True)
        found.append(paddle.fetch(y, *first, *paddle.grad(first[0] ** 2, [x, w])))
    for expected, got in zip(*found, strict=True):
        np.testing.assert_allclose(got, expected, 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: F.layer_norm(T([1e200, 3e200], "float64"), 2), [-1, 1]),
        (lambda: F.layer_norm(T([2.0**24, 2.0**24 + 2]), 2, epsilon=0), [-1, 1]),
        (lambda: nn.RMSNorm(2)(T([-6e4, 6e4], "float16")), [-1, 1]),
        (lambda: F.tanhshrink(T([1e-3], "float64")), [1e-9 / 3 - 2e-15 / 15]),
        (lambda: F.cross_entropy(T([[0.0, 50.0, -math.inf]]), T([1])), math.exp(-50)),
        (
            lambda: F.cosine_similarity(T([[1e200, 0]], "float64"), T([[3e200, 4e200]], "float64")),
            [0.6],
        ),
        (lambda: F.hardswish(T([-math.inf, 3e38])), [0, 3e38]),
        (lambda: F.softsign(T([-math.inf])), [-1]),
        (
            lambda: F.scaled_dot_product_attention(*[paddle.full([1, 1, 1], 300, "float16")] * 3),
            [[[300]]],
        ),
    ],
)
def test_a_result_that_fits_is_right(compute, expected):
    np.testing.assert_allclose(compute().astype("float64").numpy(), expected, 1e-6)


def test_the_gradient_of_a_sure_guess_keeps_its_digits():
    logits = T([[0.0, 50.0]], stop_gradient=False)
    F.cross_entropy(logits, T([1])).backward()
    np.testing.assert_allclose(logits.grad.numpy(), [[math.exp(-50), -math.exp(-50)]], 1e-6)


@pytest.mark.parametrize("gap", [-40.0, 0.0, 40.0])
def test_the_second_derivative_keeps_its_digits_however_sure_the_guess(gap):
    logits = T([[0.0, gap, -1.0]], "float64", stop_gradient=False)
    (slope,) = paddle.grad(F.cross_entropy(logits, T([1])), logits, create_graph=True)
    a, b, c = np.exp([0, gap, -1]) / np.exp([0, gap, -1]).sum()
    curvature = paddle.grad(slope[0, 1], logits)[0].numpy()
    np.testing.assert_allclose(curvature[0, ::2], [-a * b, -b * c], 1e-13)


USES_OF_IDS = [
    F.cross_entropy,
    F.nll_loss,
    lambda x, ids: F.embedding(ids, x),
    lambda x, ids: F.one_hot(ids, len(x)),
]


@pytest.mark.parametrize("index", [-1, 2])
@pytest.mark.parametrize("use", USES_OF_IDS)
def test_an_index_out_of_range_is_refused_at_the_op(use, index):
    with pytest.raises(IndexError, match=f"index {index} is out of range.*expected 0 to 1"):
        use(paddle.ones([2, 2]), T([0, index]))


@pytest.mark.parametrize("index", [-1, 2])
@pytest.mark.parametrize("use", USES_OF_IDS)
def test_one_that_the_server_computes_is_refused_at_the_read(use, index):
    result = use(paddle.ones([2, 2]), T([0.0, index]).floor().astype("int64"))
    with pytest.raises(IndexError, match=f"index {index} is out of range.*expected 0 to 1"):
        result.numpy()


def test_the_number_of_classes_must_be_known():
    with paddle.static.program_guard(paddle.static.Program()):
        logits, labels = paddle.static.data("x", [2, -1]), paddle.static.data("y", [2], "int64")
        with pytest.raises(ValueError, match=r"cross_entropy: .* give the number of classes"):
            F.cross_entropy(logits, labels)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_an_ignored_label_hides_no_wrong_one(dtype):
    logits = paddle.zeros([3, 2])
    assert F.nll_loss(logits + 1, T([0, 100, 1], dtype), ignore_index=100).item() == -1
    with pytest.raises(IndexError, match="index 7 is"):
        F.cross_entropy(logits, T([100, 7, 1], dtype), ignore_index=100)
    with pytest.raises(IndexError, match="index 100 is"):
        F.cross_entropy(logits, T([0, 100, 1], dtype), ignore_index=356)
