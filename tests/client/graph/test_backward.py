import random
import threading

import numpy as np
import pytest

import opwire
from opwire._graph import composites
from opwire._tensor.dispatch import call
from tests.programs import assert_same_bits, random_program, step
from tests.sweep import sampled


def leaf(data, dtype="float64"):
    return opwire.to_tensor(data, dtype, stop_gradient=False)


def test_gradients_accumulate_in_leaves_until_cleared():
    x, unused = leaf([1.0, 2.0]), leaf(1.0)
    y = x * x
    y.backward()
    y.backward(opwire.to_tensor([10, 100]))
    assert (x.gradient().tolist(), y.grad, unused.gradient()) == ([22, 404], None, None)
    assert x.grad.stop_gradient
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    x.grad.add_(1)
    y.backward()
    assert x.grad.tolist() == [3, 5]


def test_values_have_identity():
    x = leaf(1.0)
    a, b = x * 2, x * 2
    assert [g.item() for g in opwire.grad(a + b, [a, x, a])] == [1, 4, 1]
    assert x.grad is None


def test_several_outputs_add_up_even_if_one_feeds_another():
    x = leaf(3.0)
    y = x * x
    seeds = [None, opwire.to_tensor(10.0), None]
    assert opwire.grad([y, y * 2, x], x, seeds)[0].item() == 6 + 120 + 1


def test_four_ways_to_cut_the_graph():
    x = leaf(3.0)
    stopped, blocked = x * 1, x * 1
    stopped.stop_gradient = True
    untaped = opwire.no_grad(lambda: x * 1)()
    y = x * x.detach() * stopped * untaped * blocked
    assert opwire.grad(y, x, no_grad_vars=[blocked])[0].item() == 81


def test_no_grad_holds_for_one_thread():
    x, results = leaf(1.0), []
    with opwire.no_grad():
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
        results.append(x * 2)
    assert [y.stop_gradient for y in (*results, x * 2)] == [False, True, False]


def test_an_unused_input_is_an_error_unless_allowed():
    x, unused = leaf(1.0), leaf(1.0)
    with pytest.raises(ValueError, match=r"inputs\[1\].*allow_unused"):
        opwire.grad(x * 2, [x, unused])
    with pytest.raises(ValueError, match="stop_gradient is True"):
        opwire.grad(x * 2, x.detach())
    assert opwire.grad(x * 2, [x, unused], allow_unused=True)[1] is None


def test_integers_have_no_gradient():
    whole = leaf([1, 2], "int64")
    for output in (whole * 2, whole / 2, leaf(1.0) > 0):
        with pytest.raises(TypeError, match="has no gradient"):
            output.backward()


def test_a_seed_must_suit_its_output():
    y = leaf([1.0, 2.0]) * 2
    with pytest.raises(ValueError, match=r"shape \[1\]"):
        y.backward(opwire.ones([1]))
    with pytest.raises(TypeError, match="complex"):
        y.backward(opwire.ones([2], "complex64"))


def test_any_order_of_derivative():
    x = leaf(2.0)
    y, found = x * x * x, []
    for _ in range(6):
        (y,) = opwire.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [12, 12, 6, 0, 0, 0]


def test_a_zero_gradient_makes_no_nan_of_an_infinite_one_before_it():
    x = leaf([0.0, 4.0])
    (x.sqrt().sgn() + x.log() // 1).backward()
    assert x.grad.tolist() == [0, 0]


def replay(program):
    """The tensors of a program's steps, with the client's own pass for each `grad`."""
    values = {
        name: leaf(x, x.dtype) if isinstance(x, np.ndarray) else x
        for name, x in program.inputs.items()
    }
    for each in program.steps:
        args = [values[name] for name in each["args"]]
        if each["op"] == "grad":
            (found,) = opwire.grad(*args, create_graph=True, allow_unused=True)
            result = opwire.zeros_like(args[1]) if found is None else found
        elif each["op"] == "arange":
            result = opwire.arange(each["attrs"]["length"])
        else:
            result = call(composites.primitive(each["op"], **each["attrs"]), *args)
        # In a program, any value can be differentiated in.
        result.stop_gradient = False
        values[each["out"]] = result
    return [values[name] for name in program.fetch]


@pytest.mark.parametrize("seed", sampled(range(200), 20))
def test_backward_has_the_bits_of_the_engines_own_pass(seed):
    dtypes = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
    program = random_program(seed, dtypes=dtypes, grads=0)
    tensors = dict(zip(program.fetch, replay(program), strict=True))
    ends = [name for name, x in tensors.items() if np.dtype(x.dtype).kind not in "biu"]
    steps = [
        step("grad", end, start, *[end] * (seed % 2), out=f"d{end}/d{start}")
        for end in ends
        for start in ("x0", "x1", "x2", "x3")
    ]
    program = program._replace(
        steps=program.steps + steps, fetch=program.fetch + [each["out"] for each in steps]
    )
    got = dict(zip(program.fetch, opwire.fetch(*replay(program)), strict=True))
    assert_same_bits(got, opwire.Client("").execute(*program))


# Each keeps its result near 1, and is written alike for both libraries.
MOVES = [
    lambda m, a, b: a / (b.abs() + 1),
    lambda m, a, b: (a.abs() + 0.5) ** (b / (b.abs() + 1)),
    lambda m, a, b: m.cumprod(a / (a.abs() + 0.5), -1),
    lambda m, a, b: m.sgn(a) * b,
    lambda m, a, b: m.roll(a, 2, -1) - b.conj() / 3,
    lambda m, a, b: (-a.abs()).exp() + b.mean(),
    lambda m, a, b: (a.square().abs() + 1).log().sqrt() * b.sum(-1).unsqueeze(-1) / 4,
]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("seed", sampled(range(12), 3))
def test_random_expressions_agree_with_pytorch_to_the_second_derivative(seed, dtype):
    torch = pytest.importorskip("torch", reason="PyTorch is the peer that this compares with")
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(*shape, 2)) for shape in ((2, 4), (4,))]
    arrays = [x.view(dtype)[..., 0].copy() for x in parts]

    def derivatives(module, grad, inputs):
        choose, pool = random.Random(seed).choice, list(inputs)
        for _ in range(6):
            pool.append(choose(MOVES)(module, pool[-1], choose(pool)))
        value = (pool[-1] * inputs[0] + inputs[1]).abs().square().sum()
        first = grad(value, inputs, create_graph=True)
        second = grad(sum((g + 1).abs().square().sum() for g in first), inputs)
        return [x.detach() for x in (value, *first, *second)]

    ours = derivatives(opwire, opwire.grad, [leaf(x, dtype) for x in arrays])
    theirs = derivatives(
        torch, torch.autograd.grad, [torch.tensor(x, requires_grad=True) for x in arrays]
    )
    for got, expected in zip(opwire.fetch(*ours), theirs, strict=True):
        np.testing.assert_allclose(got, expected.resolve_conj().numpy(), rtol=1e-9, atol=1e-11)


def test_outputs_that_need_no_gradient_may_have_any_shapes():
    x = opwire.to_tensor([3.0], stop_gradient=False)
    assert opwire.grad([opwire.ones([2]), x * x, opwire.ones([3])], x)[0].tolist() == [6]
