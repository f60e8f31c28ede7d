"""Sorting, convolution, pooling, resizing and padding: against Paddle, and past what it does."""

import numpy as np
import pytest

import opwire
from opwire import static
from opwire.nn import functional
from tests.client.paddle.peer import evaluation
from tests.client.paddle.test_against_paddle import compare, outcomes  # noqa: F401

# These make pictures of `[2, 4, 6, 3]` and lines of `[2, 4, 9]`, with no two elements equal.
_PICTURE = "a = paddle.stack([x, y * 1.01, x * y / 1.3, x / y * 1.7, y + 3.01, x - 3.02], -1)"
PICTURE = f"{_PICTURE}.transpose([0, 2, 3, 1]); "
LINE = f"{PICTURE}a = a[:, :, :3].reshape([2, 4, 9]); "
FILTERS = "k = paddle.concat([m, n.T, p, q]).reshape([4, 2, 3, 2]); "

_LINES = {
    "": """
x.sort() | paddle.sort(x, 1, True) | x.argsort(axis=0) | paddle.argsort(input=x, dim=-2)
x.floor().argsort(-1, True, True) | s.sort() | s.argsort() | x.topk(2) | s.topk(1)
paddle.topk(x, k=1, axis=1, largest=False) | x.topk(T(3), dim=1).indices | m.topk(4).values
T([1, nan, -inf, nan, inf]).argsort(stable=True) | T([1, nan, inf]).topk(2)
""",
    PICTURE + FILTERS: """
F.conv2d(a[:, :2], k) | F.conv2d(a, k, v, groups=2) | F.conv2d(a, k, None, 2, 1, 1, 2)
F.conv2d(a, k, stride=[2, 1], padding=[0, 1, 2, 3], dilation=(1, 2), groups=2)
F.conv2d(a, k, padding="same", stride=[1, 2], groups=2) | F.conv2d(a, k, padding="VALID", groups=2)
F.conv2d(a, k, padding="SAME", dilation=2, groups=2) | F.conv2d(a, k[:, :1], v, padding=1, groups=4)
F.conv2d(a, k, padding=[[0, 0], [0, 0], [1, 2], [0, 1]], groups=2)
F.conv2d(a[..., :2], k, w, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC")
F.conv2d(input=a[..., :2], weight=k, padding=[2, 1], data_format="NHWC")
F.conv2d_transpose(a, k, v[:2]) | F.conv2d_transpose(a, k, v, 2, 1, 1, 1, 2)
F.conv2d_transpose(a, k, stride=[3, 2], padding=[0, 1, 2, 0], dilation=2)
F.conv2d_transpose(a, k, stride=2, output_size=[14, 6]) | F.conv2d_transpose(a, k[:, :1], groups=4)
F.conv2d_transpose(a, k, stride=2, padding="SAME")
F.conv2d_transpose(a.transpose([0, 2, 3, 1]), k, v[:2], stride=2, data_format="NHWC")
""",
    LINE + FILTERS + "k = k[..., 0]; ": """
F.conv1d(a, k, v, groups=2) | F.conv1d(a[:, :2], k, stride=[2], padding=[1, 2], dilation=2)
F.conv1d(a[..., :2], k, v, padding="SAME", data_format="NLC")
F.conv1d_transpose(a, k, v[:2], 2, [1, 2], 1) | F.conv1d_transpose(a, k, stride=2, output_size=20)
""",
    PICTURE: """
F.max_pool2d(a, 2) | F.max_pool2d(a, 3, 2, 1, True) | F.max_pool2d(a, [3, 2], 2, ceil_mode=True)
F.max_pool2d(a, 2, 1, "SAME") | F.max_pool2d(a, 3, 2, [0, 1, 2, 0], data_format="NHWC")
F.max_pool2d(a, 4) | F.max_pool2d(a.floor(), 2, 1, return_mask=True) | F.avg_pool2d(a, 2)
F.avg_pool2d(a, 3, 2, 1) | F.avg_pool2d(a, 3, 2, 1, True, False) | F.avg_pool2d(a, [6, 3])
F.avg_pool2d(a, 2, ceil_mode=True, exclusive=False) | F.avg_pool2d(a, 2, 1, 1, divisor_override=3)
F.avg_pool2d(a, 3, 2, "SAME", data_format="NHWC")
F.avg_pool2d(a, 3, 1, [0, 2, 1, 0], False, False)
F.adaptive_avg_pool2d(a, 1) | F.adaptive_avg_pool2d(a, [4, 2]) | F.adaptive_avg_pool2d(a, (3, None))
F.adaptive_avg_pool2d(a, 5, "NHWC") | F.adaptive_max_pool2d(a, 1) | F.adaptive_max_pool2d(a, [4, 5])
F.adaptive_max_pool2d(a.floor(), [4, 2], True) | F.adaptive_max_pool2d(a, [None, 2], True)
F.unfold(a, 2) | F.unfold(a, [3, 2], [2, 1], [0, 1, 2, 3], [1, 2]) | F.unfold(a, 3, 2, [2, 1])
F.fold(F.unfold(a, 2, [2, 1], [1, 2], [1, 2]), [6, 3], 2, [2, 1], [1, 2], [1, 2])
F.fold(a.flatten(2), [4, 7], 2) | F.max_unpool2d(*F.max_pool2d(a[..., :2], 2, 2, 0, True), 2)
F.max_unpool2d(*F.max_pool2d(a, 3, 3, 1, True), 3, 3, 1, output_size=a.shape)
F.interpolate(a, scale_factor=2) | F.interpolate(a, [4, 7]) | F.upsample(a, T([9, 2]))
F.interpolate(a, scale_factor=[1.5, 0.7], data_format="NHWC")
F.interpolate(a, [4, 2], mode="area")
F.interpolate(a, [9, 5], mode="bilinear") | F.interpolate(a, [4, 7], None, "bilinear", True)
F.interpolate(a, scale_factor=1.5, mode="bilinear", align_mode=1)
F.upsample(a, scale_factor=[0.75, 2.5], mode="BILINEAR", data_format="NHWC")
F.interpolate(a, None, 1.5, "bilinear", False, True) | F.interpolate(a, [9, 5], mode="bicubic")
F.interpolate(a, [4, 7], mode="bicubic", align_corners=True) | F.interpolate(a[None], [5, 2, 4])
F.interpolate(a[None], scale_factor=2, mode="trilinear") | F.pixel_shuffle(a, 2)
F.pixel_shuffle(a.transpose([0, 2, 3, 1]).tile([2]), 2, "NHWC") | F.pixel_unshuffle(a[..., :2], 2)
F.pixel_unshuffle(a, 2, "NHWC") | F.channel_shuffle(a, 2) | F.pad(a, [2, 1, 0, 3], "reflect")
F.pad(a, [4, 1, 0, 2], "replicate") | F.pad(a, [3, 1, 2, 0], "circular", data_format="NHWC")
F.pad(a[None], [1, 0, 0, 2, 3, 1], mode="reflect") | F.pad(a, [1, 2, 0, 1], mode="circular")
""",
    LINE: """
F.max_pool1d(a, 2) | F.max_pool1d(a, 3, 2, 1, True, True) | F.avg_pool1d(a, 4, 2, 1, False, True)
F.avg_pool1d(a, [2], padding="SAME") | F.adaptive_avg_pool1d(a, 4) | F.adaptive_avg_pool1d(a, 3)
F.adaptive_max_pool1d(a, 4, True) | F.interpolate(a, [13], mode="linear")
F.interpolate(a, scale_factor=0.5, mode="linear", data_format="NWC", align_corners=True)
F.pad(a, [2, 3], "reflect") | F.pad(a, [2, 3], "replicate", data_format="NLC")
""",
}
LINES = [
    start + line.strip()
    for start, text in _LINES.items()
    for line in text.strip().replace("\n", "|").split("|")
]


def short(line):
    return line.rpartition("; ")[2]


@pytest.mark.parametrize(
    ("line", "dtypes"), [pytest.param(x, ("float32", "float64"), id=short(x)) for x in LINES]
)
def test_each_function_agrees_with_paddle_in_each_form(line, dtypes, outcomes):  # noqa: F811
    """Paddle works out the weights of an interpolation, and of a mean's gradient, in float32."""
    has_weights = any(word in line.lower() for word in ("linear", "cubic", "avg"))
    compare(line, dtypes, outcomes, least_tolerance=1e-5 * has_weights)


def pictures(*shape, dtype="float64"):
    x = opwire.to_tensor(np.random.default_rng(sum(shape)).standard_normal(shape), dtype)
    x.stop_gradient = False
    return x


CALLS = {
    "conv2d": lambda x: functional.conv2d(
        x, pictures(6, 2, 3, 2), pictures(6), 2, "SAME", groups=2
    ),
    "conv2d_transpose": lambda x: functional.conv2d_transpose(x, pictures(4, 2, 3, 2), stride=2),
    "max_pool2d": lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "avg_pool2d": lambda x: functional.avg_pool2d(x, 3, 2, 1),
    "adaptive_avg_pool2d": lambda x: functional.adaptive_avg_pool2d(x, [4, None]),
    "adaptive_max_pool2d": lambda x: functional.adaptive_max_pool2d(x, [4, 3]),
    "unfold": lambda x: functional.unfold(x, 2, paddings=1),
    "interpolate": lambda x: functional.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "interpolate to a size": lambda x: functional.interpolate(x, [4, 9]),
    "pixel_shuffle": lambda x: functional.pixel_shuffle(x, 2),
    "pad": lambda x: functional.pad(x, [1, 2, 3, 0], "reflect"),
    "topk": lambda x: x.topk(3).values,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("shape", [[-1, 4, 6, 5], [-1, 4, -1, -1]])
def test_a_static_graph_may_leave_lengths_to_its_feed(name, shape):
    x = pictures(2, 4, 6, 5)
    with static.program_guard(static.Program()):
        out = CALLS[name](static.data("x", shape, "float64"))
        (found,) = static.Executor().run(feed={"x": x.numpy()}, fetch_list=[out])
    np.testing.assert_array_equal(found, CALLS[name](x).numpy())
    assert all(n in (-1, m) for n, m in zip(out.shape, found.shape, strict=True))


@pytest.mark.parametrize("name", CALLS)
def test_an_empty_batch_gives_an_empty_result_and_gradient(name):
    out = CALLS[name](x := pictures(0, 4, 6, 5))
    assert out.numpy().shape == (0, *CALLS[name](pictures(1, 4, 6, 5)).shape[1:])
    assert opwire.grad(out, x)[0].numpy().shape == (0, 4, 6, 5)


@pytest.mark.parametrize("convolve", [functional.conv2d, functional.conv2d_transpose])
@pytest.mark.parametrize("side", [4, 16])
def test_a_convolution_has_a_second_derivative(convolve, side):
    def penalty(x, weight):
        out = convolve(x, weight, stride=[2, 1], padding=1, dilation=[1, 2], groups=2)
        slopes = opwire.grad(out.sin().sum(), [x, weight], create_graph=True)
        return sum((slope * slope).sum() for slope in slopes)

    operands, step = [pictures(2, 4, side, side), pictures(4, 2, 3, 2)], 1e-6
    for at, slope in enumerate(opwire.grad(penalty(*operands), operands)):
        direction = operands[at].detach().flip(-1)
        ahead, behind = (
            penalty(*(x + way * step * direction if n == at else x for n, x in enumerate(operands)))
            for way in (1, -1)
        )
        expected = (ahead - behind).item() / (2 * step)
        assert (slope * direction).sum().item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_convolution_is_rounded_once_after_its_bias(dtype):
    operands = [pictures(*shape, dtype=dtype) for shape in [(2, 9, 5, 5), (6, 9, 3, 3), (6,)]]
    wide = functional.conv2d(*(each.astype("float32") for each in operands))
    found = functional.conv2d(*operands)
    assert found.dtype == operands[0].dtype
    assert found.tolist() == wide.astype(dtype).tolist()


def test_a_window_of_padding_alone_has_no_max():
    x = opwire.to_tensor([[[1.0, 2.0, 3.0]]], stop_gradient=False)
    values, mask = functional.max_pool1d(x, 2, 2, 1, return_mask=True, ceil_mode=True)
    assert (values.tolist(), mask.tolist()) == ([[[1, 3, -np.inf]]], [[[0, 2, -1]]])
    assert opwire.grad(values, x)[0].tolist() == [[[1, 0, 1]]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("F.conv2d(a, k)", "channels don't match in 1 groups"),
        ("F.conv2d(a[0], k)", "expected 4 axes"),
        ("F.conv2d(a, k, v[:3], groups=2)", r"bias has shape \[3\]; expected \[4\]"),
        ("F.conv2d(a, k, groups=2, dilation=5)", "gives no result"),
        ("F.conv2d(a, k, groups=2, stride=0)", r"stride is \[0\]"),
        ("F.conv2d(a, k, groups=2, padding=[[1, 0], [0, 0], [0, 0], [0, 0]])", "padding is"),
        ("F.conv2d(a, k, groups=2, padding=-1)", "padding is -1"),
        ("F.conv2d(a, k, data_format='NCL')", "expected 'NCHW' or 'NHWC'"),
        ("F.conv2d(a.astype('int32'), k, v, groups=2)", "expected a float dtype"),
        ("F.conv2d_transpose(a, k, output_size=[9, 4])", r"expected \[8, 4\]"),
        ("F.max_pool2d(a, 9, 1)", "gives no result"),
        ("F.interpolate(a, [2, 2], 2)", "either size or scale_factor"),
        ("F.interpolate(a, [2, 2], mode='linear')", "suits 'nearest', 'bilinear'"),
        ("F.interpolate(a, [2, 2], mode='bilinear', antialias=True)", "leaves out antialiasing"),
        ("F.pixel_shuffle(a, 3)", "9 doesn't divide the 4"),
        ("F.pad(a, [3, 0, 0, 0], 'reflect')", "an axis of 3 is too short"),
        ("a.topk(4)", "topk: can't take the first 4 along an axis of length 3"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(line, message):
    with pytest.raises(opwire.OpwireError, match=message):
        evaluation.evaluate("opwire", PICTURE + FILTERS + line, "float32")
