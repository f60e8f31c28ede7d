"""`check` with the author's own reference and an example call, and what its reports say."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import opwire
from opwire.nn.functional import log_softmax, softmax
from opwire.testing import assert_correct, check
from tests.sweep import sampled

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from benchmarks.checked import layers, leaf, softmaxes, with_backward  # noqa: E402

tf, f32 = torch.nn.functional, torch.float32


def first_wrong(*args, **options):
    report = check(*args, **options)
    assert not report.ok
    assert report.findings[0].kind == "wrong"
    return report.findings[0]


def seen_by(function, **options):
    """The arguments of each call that a check makes of a kernel."""
    calls = []

    def kernel(x, labels, mask, scale):
        calls.append((x.copy(), labels.copy(), mask.copy(), scale))
        return function(x, labels, mask, scale)

    assert_correct(kernel, reference=function, **options)
    return zip(*calls, strict=True)


def test_operands_are_drawn_like_the_example_and_within_their_ranges():
    inputs = np.zeros((2, 5), np.float16), np.int32([3, -100, 6, 3]), np.ones(5, bool), 0.5
    xs, labels, masks, scales = seen_by(
        lambda x, labels, mask, scale: x * mask * scale, inputs=inputs, ranges={"x": (0.1, 0.7)}
    )
    assert {(x.dtype, x.shape) for x in xs} == {(np.dtype("float16"), (2, 5))}
    assert 0.1 <= float(np.min(xs)) < 0.101
    assert 0.699 < float(np.max(xs)) <= 0.7
    assert set(np.ravel(labels)) == {-100, 3, 4, 5, 6}
    assert {mask.sum() for mask in masks} == set(range(6))
    assert set(scales) == {0.5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "exp"}, "either spec or reference"),
        ({"reference": None}, "either spec or reference"),
        ({"reference": None, "spec": torch.exp}, "goes in reference="),
        ({"reference": lambda x: x.expp()}, "reference: on float32.*expp"),
        ({"reference": tf.dropout, "inputs": (torch.ones(64),)}, "turn dropout off"),
        ({"inputs": torch.ones(2)}, "inputs: expected a tuple"),
        ({"inputs": (1.0,)}, "none is an array"),
        ({"arrays": "jax"}, "inputs are arrays of torch"),
        ({"ranges": {"y": (0, 1)}}, "no array is called 'y'"),
        ({"ranges": {"x": (1, 0)}}, r"expected \(least, greatest\)"),
        ({"overwrites": ["out"]}, "no array is called 'out'"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    given = {"reference": torch.exp, "inputs": (torch.ones(2),)} | options
    with pytest.raises(opwire.OpwireError, match=message):
        check(lambda x: x.exp(), **given)


def test_only_an_operand_that_is_named_may_be_written_over():
    def kernel(x, y):
        return x.mul_(2) + y

    options = {"reference": lambda x, y: 2 * x + y, "inputs": (leaf(f32, 3), leaf(f32, 3))}
    assert "changed its input x" in first_wrong(kernel, **options, overwrites=["y"]).message
    assert "backward" in check(kernel, **options, overwrites=["x"]).worst["float32"]
    assert_correct(kernel, **options, overwrites=["x"])


def test_a_backward_function_takes_a_seed_for_each_output_and_may_write_over_them():
    def pair(x, scale, y):
        return x * scale, x * y

    def backward(grad_out, x, scale, y, sign=1):
        return grad_out[0].mul_(scale) + sign * grad_out[1] * y, None, grad_out[1] * x

    options = {
        "reference": pair,
        "inputs": (torch.ones(3), 3, torch.ones(3)),
        "overwrites": "grad_out",
    }
    assert_correct(pair, backward=backward, **options)
    finding = first_wrong(pair, backward=(wrong := partial(backward, sign=-1)), **options)
    exec(finding.code, names := {"backward": wrong})
    assert np.array_equal(names["got"][0], finding.got)


def test_only_the_gradients_that_the_example_needs_are_checked():
    def kernel(x, y):
        return x * y.detach()

    options = {"reference": torch.mul}
    assert_correct(kernel, inputs=(leaf(f32, 3), torch.ones(3)), **options)
    finding = first_wrong(kernel, inputs=(leaf(f32, 3), leaf(f32, 3)), **options)
    assert finding.message.startswith("gave no gradient in y")
    assert "none was checked" in str(check(kernel, inputs=(torch.ones(3),) * 2, **options))


def test_runs_may_differ_within_the_bound_and_the_report_says_so():
    family = layers.FAMILIES["sum by index"]
    report = family.check(layers.atomic_sum, "float32")
    assert (report.ok, report.nondeterministic) == (True, ["forward"])
    assert "differ" in str(report)
    assert not family.check(family.reference, "float32").nondeterministic


def test_a_deliberate_infinity_in_a_spec_is_no_overflow():
    def masked(x):
        future = opwire.to_tensor(np.triu(np.ones((x.shape[-1],) * 2, bool), 1))
        return x.masked_fill(future, -math.inf)

    options = {"arrays": "torch", "dtypes": "float32", "shapes": [[(4, 4)]]}
    first_wrong(lambda x: x.softmax(-1), lambda x: softmax(masked(x), -1), **options)
    first_wrong(torch.clone, masked, **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorchs_cross_entropy_passes_beside_references_that_are_more_exact(dtype):
    def spec(x, labels):
        return -log_softmax(x, -1).take_along_axis(labels[:, None], 1).mean()

    def reference(x, labels):  # The gradient of the maximum cancels that of p - 1.
        x = x - x.max(-1, keepdim=True).values
        return -(x - x.exp().sum(-1, keepdim=True).log()).gather(1, labels[:, None]).mean()

    inputs = leaf(getattr(torch, dtype), 3, 8), torch.tensor([7, 2, 0])
    for seed in range(2):
        assert_correct(tf.cross_entropy, spec, inputs=inputs, seed=seed)
        assert_correct(tf.cross_entropy, reference=reference, inputs=inputs, seed=seed)


@pytest.mark.parametrize("dtype", sampled([f32, torch.bfloat16], 2), ids=str)
def test_a_mask_that_the_reference_computes_in_floats_does_not_widen_the_allowance(dtype):
    def reference(q, k, v):
        seen = torch.ones(q.shape[-2], q.shape[-2]).tril()
        scores = (
            q @ k.mT / math.sqrt(q.shape[-1]) + (1 - seen).to(q.dtype) * torch.finfo(q.dtype).min
        )
        return scores.softmax(-1, dtype=f32).to(q.dtype) @ v

    options = {"reference": reference, "inputs": softmaxes.qkv(dtype, 5)}
    assert_correct(softmaxes.flash(), **options)
    first_wrong(softmaxes.flash("leak"), **options)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.bfloat16, (1, 32, 3, 8)), (f32, (1, 1, 40, 32))],
    ids=["reads its rounded output", "computes its scores again"],
)
def test_the_backward_pass_of_flash_attention_is_no_false_alarm(dtype, shape):
    kernel = partial(tf.scaled_dot_product_attention, is_causal=True)
    inputs = [torch.ones(shape, dtype=dtype, requires_grad=True)] * 3
    assert_correct(kernel, reference=softmaxes.attention, inputs=inputs)


def test_a_backward_pass_that_goes_wrong_only_when_it_is_repeated_is_wrong():
    totals = {}

    def backward(g, x):  # It never clears the buffer that it adds to.
        totals[x.tobytes()] = totals.get(x.tobytes(), 0) + 2 * g
        return totals[x.tobytes()]

    options = {"inputs": (np.ones(3, np.float32),), "ranges": {"x": (1, 2)}}
    report = check(lambda x: 2 * x, reference=lambda x: x + x, backward=backward, **options)
    assert (report.ok, report.nondeterministic) == (False, ["backward"])


def test_a_module_with_weights_of_its_own_is_a_reference():
    linear = torch.nn.Linear(6, 4)
    options = {"reference": linear, "inputs": (leaf(f32, 3, 6),)}
    assert_correct(lambda x: (x[:, None] * linear.weight).sum(-1) + linear.bias, **options)
    first_wrong(lambda x: linear(x.half().float()), **options)
    assert linear.weight.grad is None


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: x.softmax(-1) * (1 + 2e-5),
        lambda x: (p := x.softmax(-1)) * (p > 1e-12),
        with_backward(
            lambda x: x.softmax(-1),
            lambda g, p, x: (
                (d := p[0] * (g[0] - (g[0] * p[0]).sum(-1, True))) * (d.abs() > 1e-12),
            ),
        ),
    ],
    ids=["every output", "small outputs", "small gradients"],
)
def test_there_is_no_absolute_tolerance(kernel):
    first_wrong(kernel, reference=lambda x: x.softmax(-1), inputs=(leaf(f32, 4, 16),))


def test_a_quantised_output_may_round_either_way_only_near_a_tie():
    def reference(x, scale):
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)

    options = {
        "reference": reference,
        "inputs": (torch.ones(8, 64), torch.ones(8, 1)),
        "ranges": {"scale": (0.01, 9)},
    }
    assert_correct(lambda x, scale: reference(x * (1 / scale), 1), **options)
    first_wrong(lambda x, scale: reference(x * 0.98, scale), **options)


def test_a_router_may_break_ties_in_any_way_but_not_choose_an_expert_twice():
    def reference(logits):
        p, experts = logits.softmax(-1).topk(2)
        return p / p.sum(-1, keepdim=True), experts

    def by_sorting(logits):
        experts = logits.argsort(stable=True, descending=True)[:, :2]
        return logits.gather(1, experts).softmax(-1), experts

    def by_hiding(logits):  # A row may have nothing left that is above -inf.
        first = logits.argmax(1, keepdim=True)
        second = logits.scatter(1, first, -math.inf).argmax(1, keepdim=True)
        experts = torch.cat([first, second], 1)
        return logits.gather(1, experts).softmax(-1), experts

    options = {"reference": reference, "inputs": (leaf(f32, 6, 8),)}
    assert_correct(by_sorting, **options)
    first_wrong(by_hiding, **options)


def test_a_report_leads_with_a_gross_error_in_the_kernels_own_names():
    def kernel(gate, up):
        return layers.fused_swiglu("four")(gate, up)

    report = layers.FAMILIES["SwiGLU"].check(kernel, "float32")
    (finding,) = [each for each in report.findings if "grad_gate" in each.message]
    assert finding is report.findings[0]
    assert finding.got.item() == pytest.approx(4 * finding.expected.item(), rel=1e-5)
    assert abs(finding.expected.item()) > 0.1
    assert "kernel(gate, up)" in finding.code


def test_a_large_input_goes_to_a_file_that_the_code_loads(tmp_path, monkeypatch):
    def kernel(x):
        return x * (1 + (x.unique().numel() > 200))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    report = check(
        kernel, reference=torch.clone, inputs=(torch.ones(4, 300, dtype=torch.bfloat16),)
    )
    assert len(str(report)) < 2000
    assert str(tmp_path) in report.findings[0].code
    exec(report.findings[0].code, names := {"kernel": kernel})
    assert np.array_equal(names["got"].float(), report.findings[0].got)


def test_an_expected_value_is_one_that_the_dtype_holds():
    options = {"inputs": (torch.ones(4),), "ranges": {"x": (-740, -700)}}
    finding = first_wrong(lambda x: x.exp() + 1e-9, reference=torch.exp, **options)
    assert "expected 0.0" in finding.message
    assert not finding.expected.any()


def test_a_numpy_reference_gives_its_gradient_by_differences():
    def probabilities(x):
        power = np.exp(x - x.max(-1, keepdims=True))
        return power / power.sum(-1, keepdims=True)

    def backward(g, x, share=1):
        p = probabilities(x)
        return p * (g - share * (g * p).sum(-1, keepdims=True))

    options = {"reference": probabilities, "inputs": (np.ones((3, 7), np.float32),)}
    assert_correct(probabilities, backward=backward, **options)
    finding = first_wrong(probabilities, backward=partial(backward, share=0.999), **options)
    assert finding.direction == "backward"
    with pytest.raises(opwire.OpwireError, match="at most 4096 elements"):
        check(np.exp, reference=np.exp, backward=np.multiply, inputs=(np.ones(4097),))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("inner", [np.float32, np.float64])
def test_differences_suit_a_numpy_reference_that_casts_or_is_steep(dtype, inner):
    def normed(x):
        y = x.astype(inner) - x.astype(inner).mean()
        return y, 1 / np.sqrt(y.var() + 1e-5)

    def reference(x):
        return np.multiply(*normed(x)).astype(x.dtype)

    def backward(g, x, share=1):
        (y, r), g = normed(x), g.astype(inner)
        return (r * (g - g.mean() - share * y * r * r * (g * y).mean())).astype(x.dtype)

    options = {"reference": reference, "inputs": (np.ones(6, dtype),)}
    assert_correct(reference, backward=backward, **options)
    share = 0.99 if dtype is np.float32 else 0.5
    first_wrong(reference, backward=partial(backward, share=share), **options)


def test_an_unstable_numpy_sort_may_break_ties_in_any_way_but_not_repeat_an_index():
    def last_first(x):
        return x.shape[-1] - 1 - np.argsort(x[:, ::-1], stable=True)

    def by_lookup(x):  # Every tie gets the index of the first.
        return (np.sort(x)[..., None] == x[:, None]).argmax(-1)

    def least_two(x):
        chosen = np.argpartition(np.where(x > 0, x, 2 * x), 2)[:, :2]
        return np.take_along_axis(chosen, np.take_along_axis(x, chosen, 1).argsort(), 1)

    inputs = (np.ones((3, 9), np.float32),)
    assert_correct(last_first, reference=np.argsort, inputs=inputs)
    assert_correct(lambda x: last_first(x)[:, :2], reference=least_two, inputs=inputs)
    first_wrong(last_first, reference=partial(np.argsort, kind="stable"), inputs=inputs)
    first_wrong(by_lookup, reference=np.argsort, inputs=inputs)
    first_wrong(
        lambda x: torch.from_numpy(by_lookup(x.numpy())),
        reference=lambda x: x.argsort(),
        inputs=(torch.ones(3, 9),),
    )


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: np.asarray(x).argsort(),
        lambda x: np.array(x.tolist(), x.dtype).argsort(),
        lambda x: np.argsort(x.tolist()),
    ],
    ids=["asarray", "array", "a list"],
)
def test_ties_stay_free_when_a_numpy_reference_makes_a_plain_array(reference):
    def last_first(x):
        assert type(x) is np.ndarray
        return 8 - x[:, ::-1].argsort(stable=True)

    functions = dict(vars(np))
    assert_correct(last_first, reference=reference, inputs=(np.ones((3, 9), np.float32),))
    assert all(getattr(np, name) is old for name, old in functions.items())


@pytest.mark.parametrize(
    ("kernel", "reference", "dtype"),
    [
        (
            lambda x, y: tf.gelu(x, approximate="tanh") * y,
            lambda x, y: x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid() * y,
            f32,
        ),
        (
            lambda x, y: tf.binary_cross_entropy_with_logits(x, y, reduction="none"),
            lambda x, y: -y * tf.logsigmoid(x) - (1 - y) * tf.logsigmoid(-x),
            torch.bfloat16,
        ),
        (lambda x, y: x.sigmoid(), lambda x, y: 1 / (1 + (-x).exp()), f32),
    ],
    ids=["gelu", "binary cross-entropy", "the slope of sigmoid"],
)
def test_pytorchs_formula_for_a_tail_is_a_cancellation_and_not_wrong(kernel, reference, dtype):
    inputs = leaf(dtype, 4, 33), leaf(dtype, 4, 33)
    report = check(kernel, reference=reference, inputs=inputs, ranges={"y": (0, 1)})
    assert (report.ok, report.findings[0].kind) == (True, "cancellation"), report


def test_a_cancellation_needs_no_particular_framework_and_excuses_no_mistake():
    def by_tanh(x):
        return (1 + np.tanh(x / 2)) / 2

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    options = {"inputs": (np.ones(64, np.float32),), "ranges": {"x": (-30, 30)}}
    for oracle in {"reference": sigmoid}, {"spec": opwire.nn.functional.sigmoid}:
        report = check(by_tanh, **oracle, **options, strict=True)
        assert (report.ok, report.findings[0].kind) == (False, "cancellation")
    first_wrong(by_tanh, reference=sigmoid, ulp=8, **options)
    first_wrong(lambda x: sigmoid(x.clip(-17)), reference=sigmoid, **options)
    first_wrong(lambda x: sigmoid(x) * (x > -11), reference=sigmoid, **options)
    first_wrong(lambda x: np.exp(x) * (x > -20), reference=np.exp, **options)
    first_wrong(
        lambda x: tf.leaky_relu(x, 0.02),
        reference=tf.leaky_relu,
        inputs=(torch.ones(8, dtype=torch.bfloat16),),
    )


def test_a_kernel_may_be_more_exact_than_pytorchs_binary_cross_entropy():
    assert_correct(
        lambda x, y: (tf.softplus(x.float()) - x.float() * y).to(x.dtype),
        reference=partial(tf.binary_cross_entropy_with_logits, reduction="none"),
        inputs=(torch.ones(4, 8, dtype=torch.bfloat16),) * 2,
        ranges={"x": (-80, -50), "y": (0, 0)},
    )


def test_a_numpy_kernel_takes_float8_and_one_that_moves_data_must_be_exact():
    a, b = np.ones((3, 5), ml_dtypes.float8_e4m3fn), np.ones((5, 2), np.float32)
    options = {"reference": lambda a, b: a.astype(b.dtype) @ b, "inputs": (a, b)}
    assert_correct(lambda a, b: (a.astype(b.dtype)[..., None] * b).sum(1), **options)
    first_wrong(lambda a, b: a.astype(b.dtype)[:, :4] @ b[:4], **options)
    first_wrong(lambda x: np.floor(x + 0.5), reference=np.round, inputs=(b,))


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.full_sweep)]
)
def test_a_jax_reference_takes_labels_and_gives_several_outputs(dtype):
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    jnp = jax.numpy

    def reference(x, labels):
        picked = jnp.take_along_axis(jax.nn.log_softmax(x), labels.clip(0)[:, None], 1)[:, 0]
        return jnp.where(labels >= 0, -picked, 0), x.argmax(-1)

    def kernel(x, labels, least=0):
        wide = x.astype("float32")
        losses = jax.nn.logsumexp(wide, -1) - wide[jnp.arange(len(x)), labels.clip(0)]
        return jnp.where(labels >= least, losses, 0).astype(x.dtype), x.argmax(-1)

    options = {
        "reference": jax.jit(reference),
        "inputs": (jnp.ones((3, 8), dtype), jnp.array([7, -100, 0])),
    }
    report = check(jax.jit(kernel), **options)
    assert report.ok, report
    assert "backward" in report.worst[dtype]
    assert "out0" in first_wrong(jax.jit(partial(kernel, least=1)), **options).message


@pytest.mark.full_sweep
def test_a_backward_pass_may_read_its_rounded_output_beside_a_jax_reference_that_casts():
    jax = pytest.importorskip("jax", reason="JAX is not installed")

    def weights(q, k):
        scores = q.astype("float32") @ k.astype("float32").mT / 8**0.5
        return jax.nn.softmax(jax.numpy.where(np.tri(q.shape[-2]), scores, -np.inf))

    @jax.jit
    def reference(q, k, v):
        return (weights(q, k) @ v.astype("float32")).astype(v.dtype)

    @jax.jit
    def backward(g, q, k, v, share=1):
        out = jax.lax.reduce_precision(weights(q, k) @ v.astype("float32"), 8, 7)
        g = g.astype("float32")
        slopes = weights(q, k) * (g @ v.mT - share * (g * out).sum(-1, keepdims=True)) / 8**0.5
        return (slopes @ k).astype(q.dtype), (slopes.mT @ q).astype(k.dtype), None

    options = {"reference": reference, "inputs": [jax.numpy.ones((1, 2, 5, 8), "bfloat16")] * 3}
    assert_correct(reference, backward=backward, **options)
    first_wrong(reference, backward=partial(backward, share=0.9), **options)


def test_a_failing_jax_kernel_is_compiled_for_few_shapes():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    shapes = set()

    def kernel(x, y):
        shapes.add(x.shape)
        return x[::-1] * jax.lax.stop_gradient(y), x[:, ::-1] + y

    inputs = [jax.numpy.ones((6, 8))] * 2
    report = check(kernel, reference=lambda x, y: (x * y, x + y), inputs=inputs)
    assert [each.kind for each in report.findings[:3]] == ["wrong"] * 3
    assert 1 < len(shapes) <= 3


def test_a_slight_error_in_large_arrays_ends_the_search_early(monkeypatch):
    monkeypatch.setattr("opwire_checker.search.searching._EFFORT", 100)
    options = {"reference": np.negative, "inputs": (np.ones(100, np.float32),)}
    report = check(lambda x: -1.01 * x, **options)
    assert (report.ok, report.cases) == (False, 4)


def test_a_jax_key_is_passed_as_it_is_and_arrays_in_a_dict_get_a_note():
    jax = pytest.importorskip("jax", reason="JAX is not installed")

    def shifted(x, key, weights=None):
        return x + jax.random.key_data(key)[1]

    x, key = jax.numpy.ones(3), jax.random.key(7)
    report = check(shifted, reference=shifted, inputs=(x, key), backward=False)
    assert (report.ok, report.notes) == (True, [])
    report = check(shifted, reference=shifted, inputs=(x, key, {"w": [x]}), backward=False)
    assert "inside a list or a dict" in str(report)
