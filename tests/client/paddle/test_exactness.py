"""The functions that the client spells in several steps, against mpmath, over their whole range."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from mpmath import exp, log, log1p

import opwire as paddle
import opwire.nn.functional as F
from tests.sweep import sampled

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def softplus(x):
    return max(x, 0) + log1p(exp(-abs(x)))


def log_softmax(row):
    top, *others = sorted(row, reverse=True)
    rest = log1p(sum(exp(x - top) for x in others))
    return [x - top - rest for x in row]


def norm(row, p=2):
    return sum(abs(x) ** p for x in row) ** (1 / mpmath.mpf(p))


def std(row):
    return norm([x - sum(row) / len(row) for x in row]) / mpmath.sqrt(len(row) - 1)


def gelu_by_tanh(x):
    return x / (1 + exp(-mpmath.sqrt(8 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)))


def each(function):
    return lambda row: list(map(function, row))


def with_logits(label):
    return lambda x: F.binary_cross_entropy_with_logits(
        x, paddle.full_like(x, label), reduction="none"
    )


FUNCTIONS = {
    "softmax": (F.softmax, lambda row: list(map(exp, log_softmax(row)))),
    "log_softmax": (F.log_softmax, log_softmax),
    "softplus": (F.softplus, each(softplus)),
    "softplus with beta": (lambda x: F.softplus(x, 0.3), each(lambda x: softplus(x * 0.3) / 0.3)),
    "log_sigmoid": (F.log_sigmoid, each(lambda x: -softplus(-x))),
    "norm": (lambda x: x.norm(axis=-1, keepdim=True), lambda row: [norm(row)]),
    "3-norm": (lambda x: x.norm(3, -1, True), lambda row: [norm(row, 3)]),
    "normalize": (lambda x: F.normalize(x, epsilon=0), lambda row: [x / norm(row) for x in row]),
    "rsqrt": (lambda x: x.abs().rsqrt(), each(lambda x: abs(x) ** -0.5)),
    "gelu by tanh": (lambda x: F.gelu(x, True), each(gelu_by_tanh)),
    "mish": (F.mish, each(lambda x: x * mpmath.tanh(softplus(x)))),
    "std": (lambda x: x.std(-1, keepdim=True), lambda row: [std(row)]),
    "tan": (paddle.tan, each(mpmath.tan)),
    "log10": (lambda x: x.abs().log10(), each(lambda x: mpmath.log10(abs(x)))),
    "atan": (paddle.atan, each(mpmath.atan)),
    "logits, label 0": (with_logits(0), each(softplus)),
    "logits, label 1": (with_logits(1), each(lambda x: softplus(-x))),
    "logits, label 1/4": (with_logits(0.25), each(lambda x: (3 * softplus(x) + softplus(-x)) / 4)),
    "logsumexp": (lambda x: x.logsumexp(-1, True), lambda row: [max(row) - max(log_softmax(row))]),
}


def rows(rng, dtype):
    """Rows of five: ordinary, as wide as `exp` can take, and of any size that the dtype holds."""
    limits = ml_dtypes.finfo(getattr(paddle, dtype).dtype)
    sizes = np.exp2(rng.uniform(limits.minexp - limits.nmant + 1, limits.maxexp - 0.01, (24, 1)))
    near_zero = [rng.uniform(0, spread, (24, 5)) for spread in (1, 10, limits.maxexp * 0.7)]
    far = [rng.uniform(0.51, 1, (24, 5)) * size for size in (sizes, float(limits.max))]
    data = np.concatenate(near_zero + far)
    return paddle.to_tensor(data * rng.choice([-1, 1], data.shape), dtype)


def assert_within(ulp, got, exact):
    limits = ml_dtypes.finfo(got.dtype.dtype)
    for found, wanted in zip(np.ravel(got.tolist()), np.ravel(exact), strict=True):
        if abs(wanted) > float(limits.max) and abs(found) >= float(limits.max):
            assert (found > 0) == (wanted > 0)
        else:
            power = mpmath.floor(log(max(abs(wanted), float(limits.smallest_normal)), 2))
            assert abs(float(found) - wanted) <= ulp * 2**power * float(limits.eps), (found, wanted)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workprec(200):
        yield


@pytest.mark.parametrize("dtype", sampled(DTYPES, 2))
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp(name, dtype, rng):
    (ours, exact), x = FUNCTIONS[name], rows(rng, dtype)
    assert ours(x).dtype == dtype
    assert_within(4, ours(x), [exact(list(map(mpmath.mpf, row))) for row in x.tolist()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spread", [0.01, 3, 25])
def test_the_cross_entropy_of_a_class_and_its_gradient_are_within_four_ulp(dtype, spread, rng):
    data = rng.normal(0, spread, (60, 7))
    data[:10, 1] = data[:10, 0] = data[:10].max(1)
    classes = np.concatenate([data[:30].argmax(1), rng.integers(0, 7, 30)])
    x = paddle.to_tensor(data, dtype, stop_gradient=False)
    losses = F.cross_entropy(x, paddle.to_tensor(classes), reduction="none")
    logs = [log_softmax(list(map(mpmath.mpf, row))) for row in x.tolist()]
    assert_within(4, losses, [-row[own] for row, own in zip(logs, classes, strict=True)])
    slopes = [
        [mpmath.expm1(each) if at == own else exp(each) for at, each in enumerate(row)]
        for row, own in zip(logs, classes, strict=True)
    ]
    assert_within(4, paddle.grad(losses, x)[0], slopes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_soft", [True, False])
def test_a_soft_or_smoothed_label_keeps_the_small_gradient_of_a_sure_class(dtype, is_soft):
    x, doubt = paddle.to_tensor([[0, -30, -45]], dtype, stop_gradient=False), 2.0**-100
    if is_soft:
        loss = F.cross_entropy(x, paddle.to_tensor([[1, doubt, doubt]], dtype), soft_label=True)
    else:
        loss = F.cross_entropy(x, paddle.to_tensor([0]), label_smoothing=3 * doubt)
    others = [exp(each) - doubt for each in log_softmax(list(map(mpmath.mpf, [0, -30, -45])))[1:]]
    assert_within(4, paddle.grad(loss, x)[0], [-sum(others), *others])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("row", "seed"),
    [
        ([45, 0, 1], [3, 1, 0.5]),
        ([12, 0, 1], [0.75, 1, 2]),
        ([0, 1, 2], [2**20, 2**20 + 1, 2**20 + 7]),
    ],
    ids=["sure", "nearly sure", "seeds far from 0"],
)
def test_a_softmax_keeps_the_digits_of_a_gradient_that_cancels(dtype, row, seed):
    x = paddle.to_tensor(row, dtype, stop_gradient=False)
    chances = list(map(exp, log_softmax(list(map(mpmath.mpf, row)))))
    pairs = list(zip(chances, seed, strict=True))
    exact = [p * sum(q * (g - h) for q, h in pairs) for p, g in pairs]
    assert_within(8, paddle.grad(F.softmax(x), x, paddle.to_tensor(seed, dtype))[0], exact)


def test_a_seed_that_overflows_spoils_no_other_gradient_of_a_softmax():
    x, seed = paddle.to_tensor([0.0, 1, 2], stop_gradient=False), np.float32([3e38, -3e38, 3e38])
    p = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    (got,) = paddle.grad(F.softmax(x), x, paddle.to_tensor(seed))
    np.testing.assert_allclose(got.numpy()[::2], (p * (seed - p @ seed))[::2], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row", [[45, 0, 1], [2, 2, -1]], ids=["sure", "tied"])
def test_a_second_derivative_at_the_top_of_a_log_softmax_keeps_its_digits(dtype, row):
    x, label = paddle.to_tensor([row], dtype, stop_gradient=False), paddle.eye(1, 3, dtype)
    first, *others = map(exp, log_softmax(list(map(mpmath.mpf, row))))
    for loss in F.cross_entropy(x, label, soft_label=True), -F.log_softmax(x)[0, 0]:
        (slopes,) = paddle.grad(loss, x, create_graph=True)
        exact = [first * sum(others), *(-first * each for each in others)]
        assert_within(8, paddle.grad(slopes[0, 0], x)[0], exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cross_entropy_keeps_the_digits_of_a_small_chance(dtype):
    p = paddle.to_tensor([1e-30, 1e-9, 0.3, 1 - 2**-20], dtype)
    for label in 0, 0.25, 1:
        got = F.binary_cross_entropy(p, paddle.full_like(p, label), reduction="none")
        assert_within(4, got, [-label * log(x) - (1 - label) * log1p(-x) for x in p.tolist()])


def test_gelu_by_tanh_keeps_its_digits_down_to_subnormal_results():
    x = paddle.linspace(-21.6, 0, 1500, "float64")
    assert_within(4, F.gelu(x, True), [gelu_by_tanh(mpmath.mpf(each)) for each in x.tolist()])


@pytest.mark.parametrize(("count", "spread"), [(2, 0), (2, 1), (3, 15), (10, 3), (300, 1)])
@pytest.mark.parametrize("offset", [0, 1e-12, -1e-5, 0.6, -1])
def test_logsumexp_of_log_probabilities_keeps_its_digits(count, spread, offset, rng):
    x = F.log_softmax(paddle.to_tensor(rng.normal(0, spread, (8, count)))) + offset
    for row, found in zip(x.tolist(), x.logsumexp(1), strict=True):
        with mpmath.workprec(400):
            exact = log(sum(map(exp, row)))
        if abs(found.item() - exact) > 1e-32 * abs(max(row)):
            assert_within(4, found, exact)


@pytest.mark.parametrize("beta", [1e-3, 1e-20, -1e-300])
def test_softplus_with_a_tiny_beta_outlasts_its_power(beta):
    x = paddle.linspace(-1500, -600, 300, "float64") / beta
    exact = [softplus(mpmath.mpf(each) * beta) / beta for each in x.tolist()]
    assert_within(4, F.softplus(x, beta), exact)


def test_logsumexp_keeps_a_small_term_and_takes_infinities():
    inf = np.inf
    x = paddle.to_tensor([[0, -700], [1e308, 1e308], [-inf, 2], [-inf, -inf], [inf, 1]], "float64")
    assert x.logsumexp(1).tolist() == [pytest.approx(np.exp(-700), 1e-15, 0), 1e308, 2, -inf, inf]
    assert paddle.zeros([0]).logsumexp().item() == -inf


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: F.log_softmax(x)[0], [0, -60], [exp(-60), -exp(-60)]),
        (lambda x: x.logsumexp(), [1e30, 1e30], [0.5, 0.5]),
        (lambda x: F.softmax(x)[0], [0, -np.inf], [0, 0]),
        (F.softplus, [-80, 0, 1e30], [exp(-80), 0.5, 1]),
        (lambda x: F.softplus(x, 2), [-40, 0, 1e30], [exp(-80), 0.5, 1]),
        (with_logits(1), [-1e30, 0, 80], [-1, -0.5, -exp(-80)]),
        (with_logits(0), [-80, 0, 1e30], [exp(-80), 0.5, 1]),
        (paddle.norm, [3e30, -4e30], [0.6, -0.8]),
        (paddle.norm, [3e-30, 4e-30], [0.6, 0.8]),
        (paddle.norm, [0, 0], [0, 0]),
        (lambda x: F.gelu(x, True), [-1e30, 1e30], [0, 1]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients_at_the_ends_of_the_range(function, x, expected, dtype):
    x = paddle.to_tensor(x, dtype, stop_gradient=False)
    assert_within(4, paddle.grad(function(x), x)[0], list(map(mpmath.mpf, expected)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("x", "seed"),
    [
        ([0, -12, -14], [3, 2**-14, 0]),  # a softmax near 1, whose seed the sum must cancel
        ([0, -9, -np.inf], [1, 0, -2]),
        ([0.5] + [0] * 999, [1] * 999 + [300]),  # seeds whose sum is far larger than most
        ([2] * 1000, [1] * 999 + [300]),
    ],
)
def test_the_gradient_of_log_softmax_keeps_its_digits(x, seed, dtype):
    powers = [exp(each) for each in x]
    share = mpmath.fsum(seed) / mpmath.fsum(powers)
    x = paddle.to_tensor(x, dtype, stop_gradient=False)
    (got,) = paddle.grad(F.log_softmax(x), x, paddle.to_tensor(seed, dtype))
    assert_within(8, got, [g - power * share for g, power in zip(seed, powers, strict=True)])


@pytest.mark.parametrize(
    ("dtype", "x", "seed", "first"),
    [
        ("float32", [0, 0, -20], [1, 1, 0], exp(-20) / 2),
        ("float64", [0, 0, -40], [1, 1, 0], exp(-40) / 2),
        ("float32", [0, -80, -80], [1e30, 1, 1], 2e30 * exp(-80) - 2),
        ("float64", [0, -0.1], [1.5e308, -1.5e308], 1.5e308),
    ],
)
def test_the_gradient_of_log_softmax_at_ties_and_for_huge_seeds(dtype, x, seed, first):
    x = paddle.to_tensor(x, dtype, stop_gradient=False)
    (got,) = paddle.grad(F.log_softmax(x), x, paddle.to_tensor(seed, dtype))
    assert_within(4, got[:1], [mpmath.mpf(first)])


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_no_gradient_passes_a_softmax_that_casts_to_integers(function):
    x = paddle.to_tensor([0, 1.5, 2], stop_gradient=False)
    (got,) = paddle.grad(function(x, dtype="int32"), x, paddle.to_tensor([1.0, 2.0, 3.0]))
    assert got.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "function",
    [F.softplus, with_logits(0.25), F.softmax, F.log_softmax, F.normalize, lambda x: x.logsumexp()],
)
def test_second_derivatives_are_right_at_zeros_and_ties(function):
    def slope(array, create_graph=False):
        x = paddle.to_tensor(array, stop_gradient=False)
        total = (function(x) * paddle.to_tensor([1.0, 2.0, 4.0], "float64")).sum()
        return x, paddle.grad(total, x, create_graph=create_graph)[0]

    at, way = np.array([[0.0, 1.0, 1.0], [0.0, 3.0, 1.0]]), np.array([[1.0, -2.0, 0.5]] * 2)
    x, first = slope(at, create_graph=True)
    ahead, behind = (slope(at + step * way)[1].numpy() for step in (1e-5, -1e-5))
    second = paddle.grad(first, x, paddle.to_tensor(way))[0].numpy()
    np.testing.assert_allclose(second, (ahead - behind) / 2e-5, 1e-7, 1e-9)
