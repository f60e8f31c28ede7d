"""Sorting and sliding windows."""

import pytest

from opwire_kernels.cuda import convolution
from opwire_kernels.cuda.writers import commands_for
from tests.kernels.windows import (
    check_argmax_pool,
    check_argsort,
    check_conv,
    check_infinite_weights,
    random_conv,
)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.full_sweep) for n in range(2, 14))]
)
def test_a_convolution_of_any_geometry_has_the_exact_sums(target, seed):
    check_conv(target, **random_conv(seed, longest=6))


@pytest.mark.parametrize(
    ("shape", "groups", "window"),
    [((2, 9, 5, 6), 1, (3, 3)), ((3, 6, 4, 4), 3, (1, 2)), ((2, 1, 20, 20), 1, (2, 2))],
)
def test_windows_are_multiplied_a_piece_at_a_time(target, monkeypatch, shape, groups, window):
    monkeypatch.setattr(convolution, "LEAST_PIECE_BYTES", 1)
    commands_for.cache_clear()
    check_conv(target, shape, 9 * groups, window, groups, padding=(1, 1, 0, 1))
    commands_for.cache_clear()


def test_a_warp_shares_each_long_sum_of_a_depthwise_gradient(target):
    check_conv(target, (2, 3, 18, 19), 3, (3, 3), groups=3, padding=(1, 1, 1, 1))


def test_a_pool_finds_the_first_greatest(target):
    check_argmax_pool(target, (2, 3, 9, 11), (3, 4), stride=(2, 1), padding=(1, 2, 3, 0))


@pytest.mark.parametrize(("dtype", "count"), [("float32", None), ("int64", 5)])
def test_lines_are_sorted_stably(target, dtype, count):
    check_argsort(target, (2, 300, 2), 1, dtype, count)


@pytest.mark.parametrize("channels", [2, 9])
def test_an_infinite_weight_meets_nothing_past_the_border(target, channels):
    check_infinite_weights(target, channels, "float32", padding=(1, 0, 0, 1))
