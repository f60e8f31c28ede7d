"""Checks of sorting and of sliding windows that every back end must pass.

The operands are small integers, so every order of additions gives exactly the same sums.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def integers(rng, shape, dtype="float32"):
    return rng.integers(-3, 4, shape).astype(dtype)


def windows_of(x, window, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), fill=0):
    """`[batch, channels, rows, columns, *window]`."""
    padded = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]], constant_values=fill)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True)]
    view = sliding_window_view(padded, spans, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def check_conv(target, shape, filters, window, groups=1, dtype="float32", **steps):
    """The result, both gradients, and the transposed convolution."""
    rng = np.random.default_rng(0)
    x, weight = (integers(rng, s, dtype) for s in (shape, (filters, shape[1] // groups, *window)))

    def split(y, axis):
        return y.reshape(*y.shape[:axis], groups, -1, *y.shape[axis + 1 :])

    def contract(spec, *operands):
        return np.einsum(spec, *operands, optimize=True)

    windows, own = split(windows_of(x, window, **steps), 1), split(weight, 0)
    expected = contract("ngchwij,gmcij->ngmhw", windows, own)
    g = integers(rng, (shape[0], filters, *expected.shape[3:]), dtype)
    places = windows_of(np.arange(x.size).reshape(shape), window, **steps, fill=x.size)
    terms = contract("ngmhw,gmcij->ngchwij", split(g, 1), own)
    dx = np.bincount(places.ravel(), terms.ravel(), x.size + 1)[:-1].reshape(shape)
    dw = contract("ngmhw,ngchwij->gmcij", split(g, 1), windows).reshape(weight.shape)

    attrs = {name: list(each) for name, each in steps.items()} | {"groups": groups}
    found = target.backward("conv2d", x, weight, grad_out=g, **attrs)
    np.testing.assert_array_equal(
        target.run("conv2d", x, weight, **attrs), expected.reshape(g.shape)
    )
    np.testing.assert_array_equal(found["x"], dx)
    np.testing.assert_array_equal(found["weight"], dw)


def check_infinite_weights(target, channels, dtype, **steps):
    """In the gradient in `x`, an infinite or NaN weight reaches only the places of its own tap."""
    rng = np.random.default_rng(0)
    x, weight = (integers(rng, s, dtype) for s in [(2, 2 * channels, 5, 6), (4, channels, 3, 3)])
    weight[0, 0, 0, 0], weight[3, -1, 2, 1], weight[1, 1, 0, 2] = np.inf, -np.inf, np.nan
    places = windows_of(np.arange(x.size).reshape(x.shape), (3, 3), **steps, fill=x.size)
    g = np.abs(integers(rng, (2, 4, *places.shape[2:4]), dtype)) + 1
    terms = g.reshape(2, 2, 2, 1, *g.shape[2:], 1, 1) * weight.reshape(2, 2, -1, 1, 1, 3, 3)
    dx = np.bincount(places.ravel(), terms.sum(2).ravel(), x.size + 1)[:-1].reshape(x.shape)
    attrs = {name: list(each) for name, each in steps.items()}
    found = target.backward("conv2d", x, weight, grad_out=g, groups=2, **attrs)
    np.testing.assert_array_equal(found["x"], dx)


def random_conv(seed, longest):
    """Arguments for `check_conv`."""
    rng = np.random.default_rng(seed)

    def pick(choices, count=2):
        return tuple(rng.choice(choices, count).tolist())

    groups, channels, filters = (pick(x, 1)[0] for x in ([1, 1, 3], [1, 2, 9], [1, 3, 9, 20]))
    window, dilation, padding = pick([1, 1, 2, 3, 5]), pick([1, 1, 1, 2, 3]), pick([0, 0, 1, 4], 4)
    lengths = (
        max((taps - 1) * gap + 1 - sum(padding[2 * n : 2 * n + 2]), 1) + int(rng.integers(longest))
        for n, (taps, gap) in enumerate(zip(window, dilation, strict=True))
    )
    return {
        "shape": (*pick([1, 3], 1), groups * channels, *lengths),
        "filters": groups * filters,
        "window": window,
        "groups": groups,
        "dtype": pick(["float32", "float32", "float64"], 1)[0],
        "stride": pick([1, 1, 2, 2, 3, 6]),
        "padding": padding,
        "dilation": dilation,
    }


def check_argmax_pool(target, shape, window, dtype="float32", **steps):
    x = integers(np.random.default_rng(0), shape, dtype)
    places = np.broadcast_to(np.arange(shape[2] * shape[3]).reshape(shape[2:]), shape)
    values, places = (windows_of(y, window, **steps, fill=-9) for y in (x, places))
    values, places = (y.reshape(*y.shape[:4], -1) for y in (values, places))
    expected = np.take_along_axis(places, values.argmax(-1)[..., None], -1)[..., 0]
    attrs = {name: list(each) for name, each in steps.items()}
    found = target.run("argmax_pool2d", x, window=list(window), **attrs)
    np.testing.assert_array_equal(found, expected)


def check_argsort(target, shape, axis, dtype, count=None):
    """Half of the elements tie with others, and the rest differ in every byte."""
    rng = np.random.default_rng(0)
    wide = rng.uniform(-1, 1, shape) * 2.0 ** (8 * np.dtype(dtype).itemsize - 2)
    x = np.where(rng.random(shape) < 0.5, integers(rng, shape), wide).astype(dtype)
    for descending in False, True:
        order = np.argsort(-x if descending else x, axis, kind="stable")
        found = target.run("argsort", x, axis=axis, descending=descending, count=count)
        np.testing.assert_array_equal(found, order.take(range(count or shape[axis]), axis))
