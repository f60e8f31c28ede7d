"""Composites give the value that fits, and its gradient, at the edges of each dtype."""

from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest

import opwire as paddle

F = paddle.nn.functional
BIG = 2**60


def T(data, dtype=None):
    return paddle.to_tensor(data, dtype)


def D(data):
    return paddle.to_tensor(data, "float64")


def H(data):
    return paddle.to_tensor(data, "float16")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("D([1e-170, 3e-170]).std(unbiased=False)", 1e-170),
        ("D([-1.7e308, 1.7e308, 1.7e308, -1.7e308]).std(unbiased=False)", 1.7e308),
        ("D([0, 2e-323]).std(unbiased=False)", 1e-323),
        ("D([-1.5e154, 0, 0, 0, 1.5e154]).var()", 1.125e308),
        ("D([1.7e308, 1.7e308]).var()", 0),
        ("D([1, 1 + 2**-52]).var(correction=0)", 2**-106),
        ("T([BIG, BIG + 2]).var()", 2),
        ("T([3e38, -3e38]).std(unbiased=False)", 3e38),
        ("paddle.addmm(T([[inf]]), T([[2.0]]), T([[3.0]]), beta=0)", [[6]]),
        ("paddle.addmm(T([[1.0]]), T([[nan]]), T([[3.0]]), alpha=0)", [[1]]),
        ("paddle.addmm(T([[-3e38]]), T([[3e38]]), T([[1.0]]), alpha=2)", [[3e38]]),
        ("paddle.addmm(D([[-1e308]]), D([[1e308]]), D([[1]]), 3, 4)", [[1e308]]),
        ("F.leaky_relu(T([-inf, -1, inf]), 0)", [0, 0, inf]),
        ("F.prelu(T([[-inf, -inf]]), T([0.0, 2.0]))", [[0, -inf]]),
        ("F.layer_norm(D([[1e-170, 3e-170]]), 2, epsilon=0)", [[-1, 1]]),
        (
            "F.layer_norm(D([[-1e-300, 1e-300], [1e308] * 2]), 2, epsilon=0.25)",
            [[-2e-300, 2e-300], [0, 0]],
        ),
        ("F.batch_norm(T([[3e38]]), T([-3e38]), T([16.0]), epsilon=0)", [[1.5e38]]),
        ("F.batch_norm(D([[1e308]]), D([-1e308]), D([16]), epsilon=0)", [[5e307]]),
        ("paddle.nn.ClipGradByGlobalNorm(5e-5)([(None, T([2.4e38, 3.2e38]))])[0][1]", [3e-5, 4e-5]),
        ("T([0.0, 3.0]).clip(min=nan)", [nan, nan]),
        ("D([0.0, 3.0]).clip(1, T(nan))", [nan, nan]),
        ("T([5, -5], 'int8').clip(T(-1000), T(1000))", [5, -5]),
        ("paddle.lerp(D(1e308), D(-1e308), D([0, 0.25, 0.5, 1]))", [1e308, 5e307, 0, -1e308]),
        ("paddle.lerp(T([1, inf, inf]), T([inf, 2, inf]), T([0, 1, 0.5]))", [1, 2, inf]),
        ("T([3e38]).scale(0.25, 3e38, bias_after_scale=False)", [1.5e38]),
        ("T([3000004.0, 3e38, -inf]).round(2)", [3000004, 3e38, -inf]),
        ("D([1.234e-310]).round(312)", [1.23e-310]),
        ("D([1.7e308]).round(-309)", [0]),
        ("T([1234, 1250, 1350, -1251, BIG]).round(-2)", [1200, 1200, 1400, -1300, BIG + 24]),
        ("paddle.linspace(0, 30, 23, 'int64')[11]", 15),
        ("paddle.linspace(-1e308, 1e308, 5, 'float64')", [-1e308, -5e307, 0, 5e307, 1e308]),
        ("paddle.linspace(-0.7, 0.7, 99, 'float64')[49]", 0),
        ("paddle.linspace(-(2**63), 2**63 - 1, 3, 'int64')", [-(2**63), 0, 2**63 - 1]),
        ("paddle.arange(1e9, 1e9 + 1, 1e-5, 'float64')[50000]", 1e9 + 0.5),
        ("paddle.arange(-1e308, 1.5e308, 1e308, 'float64')", [-1e308, 0, 1e308]),
        ("paddle.arange(250, 256, 2, 'uint8')", [250, 252, 254]),
        ("F.linear(H([300]), H([[300]]), H([-60000]))", [30000]),
        ("F.normalize(D([[1e308, 1e308]]), p=1)", [[0.5, 0.5]]),
        ("F.normalize(D([[1e-320]]))", [[1e-320 / 1e-12]]),
        ("F.mse_loss(T([3e19, 0, 0, 0]), paddle.zeros([4]))", 2.25e38),
        ("F.mse_loss(D([2e154, 0, 0, 0]), D([0, 0, 0, 0]))", 1e308),
        ("F.mse_loss(D([1e308, 3, inf]), D([-1e308, 1, 0]), 'none')", [inf, 4, inf]),
        ("F.mse_loss(H([300]), T([0.0]))", 90000),
        ("F.l1_loss(T([3e38, 0]), T([-3e38, 0]))", 3e38),
        ("F.l1_loss(D([1e308, 0]), D([-1e308, 0]))", 1e308),
        ("paddle.isclose(T([BIG, BIG]), T([BIG + 1, BIG]), 0, 0)", [False, True]),
        ("paddle.isclose(D([inf, 1e308]), D([1e308, -1e308]), 1.9)", [False, False]),
        ("F.avg_pool1d(paddle.full([1, 1, 4], 3e38), 3, 2, 1)", [[[3e38] * 2]]),
        ("F.adaptive_avg_pool1d(paddle.full([1, 1, 5], 3e38), 3)", [[[3e38] * 3]]),
        ("F.interpolate(T([[[1, inf]]]), [3], None, 'linear', True)", [[[1, inf, inf]]]),
        ("F.celu(T([-1e-30]), 1e20)", [-1e-30]),
        ("F.glu(T([2.0**100, -120]))", [2**100 * np.exp(-120)]),
        ("F.glu(D([2.0**1000, -800]))", [2.0**1000 * np.exp(-400) * np.exp(-400)]),
        ("F.swiglu(T([-120, -inf]), T([2.0**100, 1]))", [-120 * np.exp(-120) * 2**100, 0]),
        ("F.smooth_l1_loss(T([3e38, 0]), T([-3e38, 0]))", 3e38),
        ("F.cross_entropy(T([[3e38, -3e38], [0, -999]]), T([1, 0]))", 3e38),
        ("F.kl_div(H([[-6e4]] * 2), H([[1]] * 2), 'batchmean')", 6e4),
        ("F.kl_div(T([-2.0**100]), T([-120.0]), log_target=True)", 2**100 * np.exp(-120)),
        ("F.smooth_l1_loss(D([1e308]), D([-1e308]), 'none', 0.25)", [5e307]),
        ("F.nll_loss(D([[-1e-200]]), T([0]), D([1e-200]))", 1e-200),
        ("F.nll_loss(D([[-3], [-5]]), T([0, 0]), D([1e308]))", 4),
        ("F.nll_loss(T([[-1e30]]), T([0]), T([1e30]))", 1e30),
        ("F.layer_norm(D([-1.7e308] + [1.7e308] * 4), [5])", [-2, 0.5, 0.5, 0.5, 0.5]),
        ("paddle.nn.ClipGradByNorm(2)([(None, D([1.7e308] * 4))])[0][1]", [1] * 4),
        ("F.label_smooth(H([1, 0]), epsilon=0.1) == H([0.95, 0.05])", [True, True]),
        ("paddle.assign(42)", [42]),
    ],
)
def test_a_value_that_fits_is_right(line, expected):
    got = eval(line).numpy()
    assert got.shape == np.shape(expected)
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, np.array(expected, got.dtype), 2 * np.finfo(got.dtype).eps)
    else:
        assert got.tolist() == expected


@pytest.mark.parametrize(
    ("line", "at", "expected"),
    [
        ("x.logsumexp().exp()", [-inf, -inf], [0, 0]),
        ("x.logsumexp(1)", [[-inf, -inf], [0, -inf], [inf, 1]], [[0, 0], [1, 0], [1, 0]]),
        ("x.std()", [0, 0, 0, 0], [0, 0, 0, 0]),
        ("x.std(unbiased=False)", [1e-40, 3e-40], [-0.5, 0.5]),
        ("x.var()", [-1e30, 1e30], [-2e30, 2e30]),
        ("paddle.linspace(x, 5, 5).sum() * x", 1, 17.5),
        ("paddle.linspace(0, x, 3)", [4], [1.5]),
        ("paddle.arange(x[0], 7, x[1])", [1, 2], [3, 3]),
        ("paddle.full([3], x) + paddle.full_like(T([0.0]), x)", [2], [6]),
        ("F.pad(T([1.0]), [2, 1], value=x)", 5, 3),
        ("F.binary_cross_entropy_with_logits(T([2.0] * 3), x, None, 'sum')", [0, 0.5, 1], [-2] * 3),
        ("F.binary_cross_entropy_with_logits(T([-99.0]), T([1.0]), pos_weight=x)", [3], [99]),
        ("F.binary_cross_entropy(T([0, 0.5, 1]), x, None, 'sum')", [0, 1, 1], [100, 0, -100]),
        ("T([0.0, 1, 2, 9]).clip(x[0], x[1:])", [1.5, 3], [2, 1]),
        ("T([1.0, 2.0]).scale(x)", [5], [3]),
        ("paddle.add(T([1.0]), T([7.0]), alpha=x)", 1, 7),
        ("paddle.lerp(x[0], x[1], 0.25)", [3e38, -3e38], [0.75, 0.25]),
        ("F.prelu(T([inf, -1]), x)", [0.5], [-1]),
        ("paddle.addmm(x, T([[2.0]]), T([[3.0]]), beta=0)", [[inf]], [[0]]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_gradient_that_fits_is_right(line, at, expected, dtype):
    x = paddle.to_tensor(at, dtype, stop_gradient=False)
    eval(line).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), expected, 1e-6)


@pytest.mark.parametrize(
    ("line", "at", "expected"),
    [
        ("x.var()", [1e-300, -1e-300], [2e-300, -2e-300]),
        ("x.var()", [1e200, -1e200], [2e200, -2e200]),
        ("x.std()", [1e300, -1e300, 0], [0.5, -0.5, 0]),
        ("F.mse_loss(x, D([0] * 4))", [1e300, 0, 0, 0], [5e299, 0, 0, 0]),
        ("F.mse_loss(x, D([0, 0]))", [1.5e308, 3], [1.5e308, 3]),
        ("F.mse_loss(x, D([-1e308, 0, 0, 0]))", [1e308, 2, 0, 0], [1e308, 1, 0, 0]),
        ("F.mse_loss(D([1e308, 0]), x, 'none').sum() / 8", [-1e308, 4], [-5e307, 1]),
        ("F.l1_loss(x, D([-1e308, 0])) * 1e300", [1e308, 0], [5e299, 0]),
        ("x.norm(1)", [1e308, -1e-300], [1, -1]),
        ("paddle.lerp(x[0], x[1], x[2])", [1e308, -1e308, 0], [1, 0, -inf]),
    ],
)
def test_a_gradient_in_float64_fits_where_its_op_underflows_or_overflows(line, at, expected):
    test_a_gradient_that_fits_is_right(line, at, expected, "float64")


@pytest.mark.parametrize(
    ("line", "slopes"),
    [
        ("F.smooth_l1_loss(x, T([[-top, -top], [0, -999]], x.dtype)) * 2", [0.5, 0]),
        ("F.cross_entropy(x, T([1, 0]))", [0.5, -0.5]),
        ("F.cross_entropy(x, T([1, 0]), ignore_index=5)", [0.5, -0.5]),
        ("F.cross_entropy(x, T([1, 0]), T([8, 8], x.dtype))", [0.5, -0.5]),
        ("F.cross_entropy(x, T([[0, 1], [1, 0]], x.dtype), soft_label=True)", [0.5, -0.5]),
        ("F.cross_entropy(x, T([0, 0]), label_smoothing=0.5) * 4", [0.5, -0.5]),
        ("F.nll_loss(x[:1].expand([4, 2]), T([1] * 4))", [0, -1]),
        ("F.kl_div(x, T([[0, 4], [0, 0]], x.dtype))", [0, -1]),
        ("F.kl_div(x, T([[0, 2], [0, 0]], x.dtype), 'batchmean')", [0, -1]),
        ("F.binary_cross_entropy_with_logits(x, paddle.ones_like(x), T(4, x.dtype))", [0, -1]),
        ("F.binary_cross_entropy_with_logits(x, x * 0 + 1, pos_weight=T(4, x.dtype))", [0, -1]),
    ],
)
@pytest.mark.parametrize(("dtype", "top"), [("float32", 3e38), ("float64", 1.7e308)])
def test_a_mean_loss_fits_where_the_loss_of_a_sample_does_not(line, slopes, dtype, top):
    x = paddle.to_tensor([[top, -top], [0, -999]], dtype, stop_gradient=False)
    loss = eval(line)
    loss.backward()
    assert loss.dtype == dtype
    np.testing.assert_allclose(loss.item(), top, 2 * np.finfo(dtype).eps)
    np.testing.assert_allclose(x.grad.numpy()[0], slopes, 1e-6)


@pytest.mark.parametrize(
    "line",
    [
        "paddle.arange(250, 260, 2, dtype='uint8')",
        "paddle.arange(-1.0, 3, dtype='uint8')",
        "paddle.linspace(0, 200, 3, 'int8')",
    ],
)
def test_a_range_that_its_dtype_cannot_hold_is_refused(line):
    with pytest.raises(OverflowError):
        eval(line)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("decimals", [-2, 1, 2, 5])
def test_round_is_pythons(decimals, dtype, rng):
    near_ties = (rng.integers(-9999, 9999, 300) + 0.5) / 10.0**decimals
    x = np.concatenate([near_ties, 10 ** rng.uniform(-6, 18, 300)]).astype(dtype)
    expected = np.array([round(each, decimals) for each in x.tolist()], dtype)
    np.testing.assert_array_equal(T(x).round(decimals).numpy(), expected)


def test_linspace_is_within_two_ulp_and_truncates_exactly(rng):
    for _ in range(20):
        (a, b), count = rng.integers(-(2**62), 2**62, 2).tolist(), int(rng.integers(2, 200))
        exact = [a + Fraction((b - a) * n, count - 1) for n in range(count)]
        assert paddle.linspace(a, b, count, "int64").tolist() == list(map(int, exact))
        a, b = Fraction(a / 1e18), Fraction(b / 1e18)
        exact = [float(a + (b - a) * n / (count - 1)) for n in range(count)]
        found = paddle.linspace(float(a), float(b), count, "float64").numpy()
        np.testing.assert_array_max_ulp(found, np.array(exact), 2)


def test_einsum_takes_the_order_that_keeps_its_products_small():
    u, v, m = (paddle.ones(shape) for shape in ([10**6], [10**6], [10**6, 2]))
    assert paddle.einsum("i,j,jk->ik", u, v, m).min().item() == 10**6  # or it would take 4 TB


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...i,ij,...j,k->...k", [(2, 1, 3), (3, 4), (5, 4), (2,)]),
        ("ab,cd,bc,da,e", [(2, 3), (4, 5), (3, 4), (5, 2), (3,)]),
        ("ii,ij,j->j", [(3, 3), (3, 0), (0,)]),
        ("i,i,i->", [(4,), (1,), (4,)]),
    ],
)
def test_einsum_of_many_operands_is_numpys(equation, shapes, rng):
    arrays = [rng.integers(-9, 9, shape) for shape in shapes]
    found = paddle.einsum(equation, *map(T, arrays)).numpy()
    np.testing.assert_array_equal(found, np.einsum(equation, *arrays))
