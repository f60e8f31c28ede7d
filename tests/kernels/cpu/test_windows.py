"""Sorting and sliding windows, at sizes that take several blocks, bands and threads."""

import numpy as np
import pytest

from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cpu.machine_code import Target, host
from tests.kernels.windows import (
    check_argmax_pool,
    check_argsort,
    check_conv,
    check_infinite_weights,
    random_conv,
)
from tests.targets import EngineTarget

SAME = {"padding": (1, 1, 1, 1)}


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.full_sweep) for n in range(40, 400))]
)
def test_a_convolution_of_any_geometry_has_the_exact_sums(cpu, seed):
    check_conv(cpu, **random_conv(seed, longest=30))


@pytest.mark.parametrize(
    ("shape", "filters", "window", "more"),
    [
        ((3, 70, 19, 21), 75, (3, 3), SAME),
        ((2, 3, 130, 141), 6, (3, 3), {"groups": 3, **SAME}),
        ((2, 4, 131, 140), 4, (3, 3), {"groups": 4, "stride": (2, 2), **SAME}),
        ((2, 40, 33, 50), 3, (3, 3), SAME),
        ((2, 5, 1, 9000), 2, (1, 4), {"dilation": (1, 300)}),
        ((4, 20, 12, 12), 30, (1, 1), {}),
        ((4, 20, 3, 3), 30, (1, 1), {"groups": 2}),
        ((2, 3, 32, 32), 24, (16, 16), {"stride": (16, 16)}),
        ((5, 6, 7, 7), 10, (7, 7), {}),
    ],
)
def test_large_convolutions_have_the_exact_sums(cpu, shape, filters, window, more):
    check_conv(cpu, shape, filters, window, **more)


@pytest.mark.parametrize(
    ("window", "stride"), [((3, 3), (1, 1)), ((3, 2), (2, 3)), ((1, 1), (1, 1))]
)
def test_a_plan_is_right_again_at_other_lengths(cpu, window, stride):
    for batch, height, width in (2, 9, 8), (3, 12, 11), (5, 7, 20), (4, 30, 3), (1, 3, 3):
        check_conv(cpu, (batch, 4, height, width), 6, window, stride=stride)
        check_argmax_pool(cpu, (batch, 4, height, width), window, stride=stride)
        check_argsort(cpu, (batch, height * width), -1, "float32", count=5)


class WideTarget(Target):
    """This CPU, with kernels that are laid out for AVX-512. LLVM splits their vectors."""

    vector_bytes, vector_registers = 64, 32


@pytest.mark.full_sweep
def test_the_widest_vectors_give_the_same_sums():
    # The compiler caches code by a target's fields, so a comma sets this one apart.
    target = EngineTarget(CpuBackend(1, target=WideTarget(host().cpu, host().features + ",")))
    for seed in range(30):
        check_conv(target, **random_conv(seed, longest=40))
    check_argmax_pool(target, (1, 2, 9, 70), (3, 3), stride=(2, 2), padding=(1, 1, 1, 1))


@pytest.mark.parametrize("groups", [1, 48])
def test_a_convolution_has_the_same_bits_on_any_number_of_threads(groups):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal(s, np.float32) for s in [(4, 48, 30, 30), (48, 48 // groups, 3, 3)]
    )
    found = []
    for threads in 1, 3:
        target, attrs = EngineTarget(CpuBackend(threads)), {"padding": 1, "groups": groups}
        gradients = target.backward("conv2d", x, weight, grad_out=x, **attrs)
        out = target.run("conv2d", x, weight, **attrs)
        found.append([each.tobytes() for each in (out, gradients["x"], gradients["weight"])])
    assert found[0] == found[1]


@pytest.mark.parametrize("groups", [1, 32])
def test_a_convolution_never_holds_all_its_windows(cpu, groups):
    """It holds `x`, `y`, `dx` and one padded copy. The windows would take 25 times as much."""
    inputs = {"x": np.zeros((8, 32, 64, 64), "f4"), "w": np.zeros((32, 32 // groups, 5, 5), "f4")}
    steps = [
        {"op": "conv2d", "args": ["x", "w"], "attrs": {"padding": 2, "groups": groups}, "out": "y"}
    ]
    steps += [{"op": "grad", "args": ["y", name, "y"], "out": f"d{name}"} for name in "xw"]
    assert cpu.prepare(steps, inputs, ["dx", "dw"]).peak_bytes < 5 * inputs["x"].nbytes


@pytest.mark.parametrize("filters", [1, 9])
def test_a_nan_reaches_only_the_windows_that_hold_it(cpu, filters):
    x, weight = np.ones((1, 1, 1, 20), "f4"), np.ones((filters, 1, 1, 3), "f4")
    x[..., -1] = np.nan
    assert np.isnan(cpu.run("conv2d", x, weight)[0, 0, 0]).tolist() == [False] * 17 + [True]
    found = cpu.backward("conv2d", x, weight)["weight"]
    assert np.isnan(found[0, 0, 0]).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(3, 2, 1), (1, 2, 1), (5, 3, 1), (3, 2, 2), (4, 3, 2)]
)
def test_an_infinity_reaches_only_the_places_of_its_taps(cpu, taps, stride, dilation):
    x, weight = np.zeros((1, 1, 3, 3), "f4"), np.ones((1, 1, taps, taps), "f4")
    x[..., 1, 1] = np.inf
    found = cpu.run("conv2d_transpose", x, weight, stride=stride, dilation=dilation)
    expected, reached = np.zeros_like(found), stride + dilation * np.arange(taps)
    expected[0, 0, reached[:, None], reached] = np.inf
    np.testing.assert_array_equal(found, expected)
    found = cpu.backward("conv2d", found, weight, grad_out=x, stride=stride, dilation=dilation)
    np.testing.assert_array_equal(found["x"], expected)


@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 3), (2, 5)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_pool_finds_the_first_greatest_in_every_band(cpu, stride, dtype):
    check_argmax_pool(cpu, (2, 3, 150, 101), (3, 4), dtype, stride=stride, padding=(1, 2, 3, 0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("count", [None, 1, 20, 700])
def test_long_lines_are_sorted_stably(cpu, dtype, count):
    check_argsort(cpu, (2, 3000, 3), 1, dtype, count)


@pytest.mark.parametrize(("channels", "dtype"), [(2, "float64"), (9, "float32")])
@pytest.mark.parametrize("steps", [{}, SAME, {"stride": (2, 1), "dilation": (1, 2), **SAME}])
def test_an_infinite_weight_meets_nothing_past_the_border(cpu, channels, dtype, steps):
    check_infinite_weights(cpu, channels, dtype, **steps)


def test_a_transposed_convolution_multiplies_no_padding(cpu):
    x, weight = np.float32([[[[1, 2]]]]), np.float32([[[[np.inf, 1]]]])
    assert cpu.run("conv2d_transpose", x, weight).tolist() == [[[[np.inf, np.inf, 2]]]]
    found = cpu.backward("conv2d_transpose", x, x, grad_out=np.float32([[[[np.inf, 1, 1]]]]))
    assert found["weight"].tolist() == [[[[np.inf, 3]]]]
