"""What `check` does with NumPy kernels, with bad input, and with opwire's own ops."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opwire
from opwire.testing import assert_correct, check
from opwire_checker.search import libraries
from tests.sweep import sampled, swept

ROOT = Path(__file__).parents[2]
PADDLE = Path(os.environ.get("PADDLE_PYTHON") or ROOT / ".peers/paddle/bin/python")
SMALL = {"dtypes": ["float32"], "shapes": [[(2, 3)]]}


def kinds(report):
    return {finding.kind for finding in report.findings}


def raising(x):
    raise KeyError("no such tile")


def in_place(x):
    return np.sign(x, out=x)


@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "bfloat16", "int32"], 4))
@pytest.mark.parametrize("op", ["pow", "sgn", "roll", *swept(["divide", "cumprod"])])
def test_our_own_kernels_have_no_finding_on_the_patterns_and_lengths(op, dtype):
    options = libraries.options("opwire", op)
    options["dtypes"] = "complex64" if (op, dtype) == ("sgn", "int32") else dtype
    assert not kinds(check(**options)) & {"wrong", "unsupported"}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (raising, "raised KeyError: 'no such tile'"),
        (lambda x, y: x, "missing 1 required positional argument"),
        (lambda x: None, "returned None"),
        (lambda x: np.sign(x).tolist(), "returned a list, not an array of numpy"),
        (lambda x: np.sign(x).astype(object), "dtype object"),
        (lambda x: np.sign(x).astype(np.float64), "has dtype float64, expected float32"),
        (lambda x: np.sign(x).ravel(), "has shape"),
        (in_place, "changed its input x"),
    ],
)
def test_a_kernel_that_misbehaves_fails_with_the_cause(kernel, message):
    with pytest.raises(AssertionError) as raised:
        assert_correct(kernel, "sgn", **SMALL)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "backward", [lambda g, x: raising(x), lambda g, x: (g, g), lambda g, x: None]
)
def test_a_gradient_that_cannot_be_checked_is_no_pass(backward):
    assert not check(np.sign, "sgn", backward=backward, **SMALL).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "sng"}, "unknown op 'sng'"),
        ({"spec": lambda x: x.tolist()}, "must return one opwire.Tensor"),
        ({"spec": lambda x: x.sgnn()}, "sgnn"),
        ({"spec": "roll"}, "roll needs 'shifts'"),
        ({"arrays": "troch"}, "did you mean 'torch'"),
        ({"device": "cuda"}, "numpy can't use 'cuda'"),
        ({"dtypes": ["float33"]}, "dtypes: unknown"),
        ({"dtypes": ["int32"]}, "int32"),
        ({"attrs": {"dim": 0}}, "sgn has no attribute 'dim'"),
        ({"shapes": [(2, 3)]}, "a list of cases"),
        ({"shapes": [[(2,), (3,)]]}, "takes 1 operands"),
        ({"ulp": -1}, "ulp: expected"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(opwire.OpwireError, match=message):
        check(np.sign, **{"spec": "sgn", **SMALL, **options})


def test_raising_is_unsupported_for_a_dtype_and_wrong_for_a_length():
    def kernel(x):
        assert x.dtype == np.float32
        assert x.size != 9
        return np.sign(x)

    assert kinds(report := check(kernel, "sgn", shapes=[[(8,)]])) == {"unsupported"}
    assert report.ok
    assert not check(kernel, "sgn", shapes=[[(8,)], [(9,)]]).ok


def test_edges_and_conventions_fail_only_a_strict_check():
    def flushed(x):
        return np.sign(x) * (np.abs(x) >= np.finfo(x.dtype).tiny)

    assert kinds(check(flushed, "sgn", **SMALL)) == {"edge"}
    assert [check(flushed, "sgn", strict=each, **SMALL).ok for each in (False, True)] == [
        True,
        False,
    ]
    report = check(np.divide, "divide", dtypes=["int32"], shapes=[[(3,), (3,)]])
    assert (report.ok, kinds(report)) == (True, {"convention"})


def test_ulp_sets_the_error_to_allow():
    def by_reciprocal(x, y):
        return x * (1 / y)

    options = {"dtypes": ["float32"], "shapes": [[(40,), (40,)]]}
    report = check(by_reciprocal, "divide", ulp=0.5, **options)
    assert not report.ok
    assert 0.5 < report.worst["float32"]["forward"] <= 1.5
    assert check(by_reciprocal, "divide", ulp=1.5, **options).ok


def test_no_gradient_passes_through_a_spec_that_detaches():
    def spec(x):
        return x * x.detach()

    assert check(np.square, spec, backward=lambda g, x: g * x, **SMALL).ok
    assert not check(np.square, spec, backward=lambda g, x: 2 * g * x, **SMALL).ok


def test_a_finding_is_small_the_same_each_time_and_can_be_pasted(url):
    def kernel(x):
        return np.where(np.arange(x.shape[-1]) < 128, 2 * x, 0).astype(x.dtype)

    with opwire.connect(url):
        options = {"dtypes": "float32", "shapes": [[(2, 300)]]}
        first, second = (check(kernel, lambda x: x + x, **options) for _ in range(2))
    assert str(first) == str(second)
    finding = first.findings[0]
    assert finding.operands[0].shape == (1, 129)
    assert "[1.0] * 129" in finding.code
    exec(finding.code, names := {"kernel": kernel})
    assert np.array_equal(names["got"], finding.got)
    assert (finding.got[0, -1], finding.expected[0, -1]) == (0, 2)


def test_jax_gradients_follow_its_convention_for_complex_numbers():
    pytest.importorskip("jax", reason="JAX is not installed")
    options = {"arrays": "jax", "dtypes": ["complex64"], "shapes": [[(2,), (2,)]]}
    report = check(lambda x, y: x * y, "multiply", **options)
    assert report.ok
    assert "backward" in report.worst["complex64"]
    assert check(lambda x, y: x * y, "multiply", backward=lambda g, x, y: (g * y, g * x), **options)


def reports_in_paddle(code):
    """The documents of the `reports` that this code makes."""
    if not PADDLE.exists():
        pytest.skip(f"Paddle's own environment is missing: {PADDLE}")
    script = f"""
import json, sys
sys.path += {sys.path!r}  # for opwire and what it needs, after Paddle's own packages
import paddle
from opwire.testing import check
{code}
print(json.dumps([each.document() for each in reports]))
"""
    packages = [str(ROOT / each) for each in ("core", "kernels", "client", "checker")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(packages)}
    printed = subprocess.check_output([PADDLE, "-c", script], env=environment)
    return json.loads(printed.splitlines()[-1])


def test_paddle_kernels_are_checked_both_ways():
    code = f"""
kernels = [lambda x: x * x, lambda x: x * x.detach()]
reports = [check(each, lambda x: x * x, arrays="paddle", **{SMALL!r}) for each in kernels]
long = {{"dtypes": "float32", "shapes": [[(5,)], [(8192,)]], "attrs": {{"dim": 0}}}}
reports.append(check(paddle.cumprod, "cumprod", arrays="paddle", **long))
x, labels = paddle.randn([3, 8]), paddle.to_tensor([7, -100, 0])
x.stop_gradient = False
def losses(x, labels, least=0):
    picked = x.take_along_axis(labels.clip(0)[:, None], 1)[:, 0]
    total = (x - x.max(-1, keepdim=True).detach()).exp().sum(-1).log() + x.max(-1).detach()
    return paddle.where(labels >= least, total - picked, paddle.zeros_like(picked))
def reference(x, labels):
    picked = (x - x.logsumexp(-1, keepdim=True)).take_along_axis(labels.clip(0)[:, None], 1)[:, 0]
    return paddle.where(labels >= 0, -picked, paddle.zeros_like(picked))
for kernel in losses, lambda x, labels: losses(x, labels, 1):
    reports.append(check(kernel, reference=reference, inputs=(x, labels)))
"""
    right, wrong, scan, loss, wrong_loss = reports_in_paddle(code)
    assert right["ok"]
    assert scan["ok"]
    assert (loss["ok"], wrong_loss["ok"]) == (True, False), loss["findings"]
    assert loss["worst"]["float32"].keys() == {"forward", "backward"}
    assert (wrong["ok"], wrong["findings"][0]["direction"]) == (False, "backward")


def test_beside_a_paddle_reference_a_kernel_may_read_its_rounded_output_and_reorder_ties():
    code = """
from functools import partial
def weights(q, k):
    causal = paddle.ones([q.shape[-2]] * 2).tril().log()
    return paddle.nn.functional.softmax(q.float() @ k.float().mT / 8**0.5 + causal)
def attention(q, k, v):
    return (weights(q, k) @ v.float()).astype(v.dtype)
def flash(g, q, k, v, share):
    sums = share * (g.float() * attention(q, k, v).float()).sum(-1, keepdim=True)
    slopes = weights(q, k) * (g.float() @ v.float().mT - sums) / 8**0.5
    return (slopes @ k.float()).astype(q.dtype), (slopes.mT @ q.float()).astype(k.dtype), None
q = paddle.ones([8, 3, 8], "bfloat16")
q.stop_gradient = False
beside = partial(check, attention, reference=attention, inputs=(q, q, q))
reports = [beside(backward=partial(flash, share=share)) for share in (1, 0.9)]

def last_first(x):
    return 8 - x.flip(-1).argsort(stable=True)
def least_two(x):
    return x.take_along_axis(chosen := last_first(x)[:, :2], 1), chosen
x = paddle.ones([3, 9])
x.stop_gradient = False
reports += [
    check(least_two, reference=lambda x: x.topk(2, largest=False), inputs=(x,)),
    check(last_first, reference=paddle.argsort, inputs=(x,)),
    check(last_first, reference=lambda x: x.argsort(stable=True), inputs=(x,)),
]
"""
    reports = reports_in_paddle(code)
    assert [each["ok"] for each in reports] == [True, False, True, True, False], reports
    assert "raised" not in str(reports)
