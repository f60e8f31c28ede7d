"""PyTorch kernels with planted bugs, and honest ones.

`python -m tests.checker.kernels` counts the bugs that PyTorch's own checks catch.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as tf

import opwire
import opwire.nn.functional as of


class Subject(NamedTuple):
    spec: Any
    kernel: Any
    backward: Any = None
    dtype: str = "float32"

    @property
    def options(self):
        attrs = {"cumprod": {"dim": -1}}.get(self.spec)
        return {
            "backward": self.backward,
            "dtypes": [self.dtype],
            "attrs": attrs,
            "arrays": "torch",
        }


def softmax(x):
    return of.softmax(x, -1)


def log_softmax(x):
    return of.log_softmax(x, -1)


def rms_norm(x, w):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w


def layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w + b


def swiglu(a, b):
    return of.silu(a) * b


def relu(x):
    return of.relu(x)


def row_max(x):
    return x.max(-1)


def normalised(power):
    return power / power.sum(-1, keepdim=True)


def shifted(x):
    return x - x.amax(-1, keepdim=True).detach()


def suffix_sums(x):
    return x.flip(-1).cumsum(-1).flip(-1)


def by_division(g, x, dim):
    return suffix_sums(g * x.cumprod(-1)) / x


def around_one_zero(g, x, dim):
    ones = torch.where(x == 0, 1, x)
    return torch.where(x == 0, by_division(g, ones, dim), by_division(g, x, dim))


def by_doubling(x, dim):
    step, x = 1, x.clone()
    while x.ndim and step < x.shape[-1]:
        x = torch.cat([x[..., :step], x[..., step:] * x[..., :-step]], -1)
        step *= 2
    return x


def in_blocks(x, dim, size, carries):
    blocks = [block.cumprod(-1) for block in x.split(size, -1)]
    ends = [block[..., -1:] for block in blocks[:-1]]
    return torch.cat([blocks[0], *map(torch.mul, blocks[1:], carries(ends))], -1)


def online_softmax(x, rescales):
    top, total = torch.full_like(x[..., :1], torch.finfo(x.dtype).min), 0
    for block in x.split(1024, -1):
        new = torch.maximum(top, block.amax(-1, keepdim=True).detach())
        total = total * ((top - new).exp() if rescales else 1)
        top, total = new, total + (block - new).exp().sum(-1, keepdim=True)
    return (x - top).exp() / total


def softmax_backward(g, x):
    y = x.softmax(-1)
    return y * (g - (g * y).sum(-1, keepdim=True))


def rms_norm_backward(g, x, w, rows=None):
    r = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    dx = r * (g * w - x * r * r * (g * w * x).mean(-1, keepdim=True))
    return dx, torch.atleast_2d(g * x * r)[:rows].sum_to_size(w.shape)


def one_pass_layer_norm(x, w, b):
    mean = x.mean(-1, keepdim=True)
    variance = x.square().mean(-1, keepdim=True) - mean.square()
    return (x - mean) * (variance + 1e-5).rsqrt() * w + b


def padded_rms_norm(x, w):
    padded = tf.pad(x, (0, -x.shape[-1] % 8))
    return x * (padded.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w


def summed_in_halves(x):
    power = shifted(x).exp()
    blocks = [each.sum(-1, keepdim=True) for each in power.split(8, -1)]
    return power / sum(blocks)


def to_shapes(gradients, *operands):
    return tuple(g.sum_to_size(x.shape) for g, x in zip(gradients, operands, strict=True))


def pow_backward(dx, dy):
    return lambda g, x, y: to_shapes((g * dx(x, y), g * dy(x, y)), x, y)


def pow_dx(x, y):
    return torch.where(y == 0, 0, y * x ** (y - 1))


def pow_dy(x, y):
    return torch.where(x == 0, 0, x**y * x.log())


def divide(x, y):
    return x / y


def cumprod(x, dim):
    return x.cumprod(dim)


def roll(x, shifts, axis):
    return x.roll(shifts, axis)


def roll_by_slices(x, shifts, axis, wrap):
    length = x.shape[axis]
    cut = length - wrap(shifts, max(length, 1))
    x = x.movedim(axis, 0)
    return torch.cat([x[cut:], x[:cut]]).movedim(0, axis)


def memory_order(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


BUGS = {
    "divide adds an epsilon": Subject("divide", lambda x, y: x / (y + 1e-8)),
    "divide floors where it should truncate": Subject(
        "divide",
        lambda x, y, rounding_mode: torch.div(x, y, rounding_mode=rounding_mode and "floor"),
        dtype="int32",
    ),
    "divide takes integers through a double": Subject(
        "divide",
        lambda x, y, rounding_mode: torch.div(x.double(), y, rounding_mode=rounding_mode).to(
            x.dtype if rounding_mode else torch.float32
        ),
        dtype="int64",
    ),
    "divide works in float32": Subject(
        "divide", lambda x, y: (x.float() / y.float()).to(x.dtype), dtype="float64"
    ),
    "divide's gradient is not summed over a broadcast": Subject(
        "divide", divide, lambda g, x, y: (g / y, -g * x / y**2)
    ),
    "divide's gradient is not conjugated": Subject(
        "divide", divide, lambda g, x, y: to_shapes((g / y, -g * x / y**2), x, y), "complex64"
    ),
    "divide overwrites its input": Subject(
        "divide", lambda x, y: x.div_(y) if x.shape == y.shape else x / y, False
    ),
    "pow takes the log of a negative base": Subject("pow", lambda x, y: (y * x.log()).exp()),
    "pow makes 0 ** 0 zero": Subject("pow", lambda x, y: torch.where(x == 0, 0, x**y), False),
    "pow takes integers through a double": Subject(
        "pow", lambda x, y: (x.double() ** y).long(), dtype="int64"
    ),
    "pow's gradient divides by the base": Subject(
        "pow", torch.pow, pow_backward(lambda x, y: y * x**y / x, pow_dy)
    ),
    "pow's gradient takes the log of zero": Subject(
        "pow", torch.pow, pow_backward(pow_dx, lambda x, y: x**y * x.log())
    ),
    "cumprod's gradient divides": Subject("cumprod", cumprod, by_division),
    "cumprod's gradient allows for one zero": Subject("cumprod", cumprod, around_one_zero),
    "cumprod's gradient ignores the seed": Subject(
        "cumprod",
        cumprod,
        lambda g, x, dim: torch.func.vjp(partial(cumprod, dim=dim), x)[1](torch.ones_like(g))[0],
    ),
    "cumprod carries only the last block": Subject(
        "cumprod", partial(in_blocks, size=2048, carries=list)
    ),
    "cumprod loses the sign": Subject("cumprod", lambda x, dim: x.abs().log().cumsum(dim).exp()),
    "sgn divides by zero": Subject("sgn", lambda x: x / x.abs(), False),
    "sgn adds an epsilon": Subject("sgn", lambda x: x / (x.abs() + 1e-8), dtype="complex64"),
    "sgn ignores strides": Subject("sgn", lambda x: memory_order(x).sgn(), False),
    "sgn leaves its tail to chance": Subject(
        "sgn", lambda x: x.sgn() if x.numel() < 4096 else x.sgn() * torch.rand(x.shape).round()
    ),
    "roll does not wrap a long shift": Subject(
        "roll",
        lambda x, shifts, axis: roll_by_slices(x, shifts, axis, lambda s, n: s + n * (s < 0)),
    ),
    "roll's gradient rolls the same way": Subject(
        "roll", roll, lambda g, x, shifts, axis: g.roll(shifts, axis)
    ),
    "softmax returns zeros for long rows": Subject(
        softmax, lambda x: x.softmax(-1) * (x.shape[-1] <= 4096), dtype="bfloat16"
    ),
    "softmax subtracts no maximum": Subject(softmax, lambda x: normalised(x.exp())),
    "softmax starts its maximum at zero": Subject(
        softmax, lambda x: normalised((x - x.amax(-1, keepdim=True).clamp(min=0)).exp())
    ),
    "softmax does not rescale between blocks": Subject(
        softmax, partial(online_softmax, rescales=False)
    ),
    "softmax sums in bfloat16": Subject(softmax, summed_in_halves, False, "bfloat16"),
    "log_softmax takes the log of an underflow": Subject(
        log_softmax, lambda x: x.softmax(-1).log()
    ),
    "rms_norm adds epsilon outside the root": Subject(
        rms_norm, lambda x, w: x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-6) * w
    ),
    "rms_norm counts its padding": Subject(rms_norm, padded_rms_norm),
    "rms_norm's gradient drops rows past a block": Subject(
        rms_norm, rms_norm, partial(rms_norm_backward, rows=256)
    ),
    "layer_norm takes its variance in one pass": Subject(layer_norm, one_pass_layer_norm),
    "swiglu approximates the sigmoid": Subject(
        swiglu, lambda a, b: a * a.clamp(-10, 10).sigmoid() * b
    ),
    "max gives each tie the whole gradient": Subject(
        row_max, lambda x: x.amax(-1), lambda g, x: g[..., None] * (x == x.amax(-1, keepdim=True))
    ),
}

HONEST = {
    "divide by the reciprocal": Subject("divide", lambda x, y: x * y.reciprocal()),
    "divide with its textbook gradient": Subject(
        "divide", divide, lambda g, x, y: to_shapes((g / y, -g * x / y**2), x, y), "float16"
    ),
    "divide by the conjugate": Subject(
        "divide", lambda x, y: x * y.conj() / (y * y.conj()).real, dtype="complex64"
    ),
    "pow with its textbook gradient": Subject("pow", torch.pow, pow_backward(pow_dx, pow_dy)),
    "pow of integers": Subject("pow", torch.pow, dtype="int64"),
    "cumprod by doubling": Subject("cumprod", by_doubling),
    "cumprod by doubling in float16": Subject("cumprod", by_doubling, dtype="float16"),
    "cumprod in blocks": Subject(
        "cumprod",
        partial(in_blocks, size=256, carries=lambda ends: itertools.accumulate(ends, torch.mul)),
        dtype="float64",
    ),
    "sgn by comparisons": Subject("sgn", lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype)),
    "roll by slices": Subject(
        "roll", lambda x, shifts, axis: roll_by_slices(x, shifts, axis, int.__mod__)
    ),
    "softmax with its textbook gradient": Subject(
        softmax, lambda x: normalised(shifted(x).exp()), softmax_backward
    ),
    "log_softmax through logsumexp": Subject(
        log_softmax, lambda x: x - x.logsumexp(-1, True), dtype="float16"
    ),
    "softmax in one pass": Subject(
        softmax, partial(online_softmax, rescales=True), dtype="float64"
    ),
    "softmax op by op in bfloat16": Subject(
        softmax, lambda x: normalised(shifted(x).exp()), dtype="bfloat16"
    ),
    "log_softmax of PyTorch": Subject(log_softmax, lambda x: x.log_softmax(-1)),
    "rms_norm with its textbook gradient": Subject(rms_norm, rms_norm, rms_norm_backward),
    "rms_norm op by op in float16": Subject(rms_norm, rms_norm, dtype="float16"),
    "layer_norm of PyTorch": Subject(
        layer_norm, lambda x, w, b: tf.layer_norm(x, x.shape[-1:], w, b)
    ),
    "swiglu by the exponential": Subject(swiglu, lambda a, b: a / (1 + (-a).exp()) * b),
    "relu that passes a gradient at zero": Subject(relu, lambda x: x.clamp(min=0)),
    "max that gives one tie the gradient": Subject(row_max, lambda x: x.max(-1).values),
}


def usual_checks(subject):
    """Whether `assert_close` and `gradcheck` each object, on normal inputs with 64 in a row."""
    torch.manual_seed(0)
    dtype = getattr(torch, subject.dtype)
    spec = getattr(opwire, subject.spec) if isinstance(subject.spec, str) else subject.spec
    attrs = {"cumprod": {"dim": -1}, "roll": {"shifts": 3, "axis": -1}}.get(subject.spec, {})
    if subject.spec == "divide" and "int" in subject.dtype:
        attrs = {"rounding_mode": "trunc"}
    weights = {rms_norm: [(64,)], layer_norm: [(64,)] * 2}.get(subject.spec, [])
    shapes = [(4, 64)] * (1 + (subject.spec in ("divide", "pow", swiglu))) + weights
    wide = torch.complex128 if dtype.is_complex else torch.float64
    xs = [torch.randn(shape, dtype=wide) for shape in shapes]
    if "int" in subject.dtype:
        xs = [(3 * x).round() for x in xs]
        xs[1] = xs[1].abs() + 1
    elif subject.spec == "pow":
        xs[0] = xs[0].abs()  # or half of the results would be NaN
    given = [x.to(dtype) for x in xs]
    exact = [x if "int" in subject.dtype else x.to(wide) for x in given]
    expected = torch.tensor(spec(*(opwire.to_tensor(x.numpy()) for x in exact), **attrs).numpy())
    try:
        torch.testing.assert_close(subject.kernel(*given, **attrs), expected.to(dtype))
        is_close = True
    except AssertionError:
        is_close = False
    if subject.backward is False or "int" in subject.dtype:
        return not is_close, False

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context, *operands):
            context.save_for_backward(*operands)
            return subject.kernel(*operands, **attrs)

        @staticmethod
        def backward(context, g):
            return subject.backward(g, *context.saved_tensors, **attrs)

    function = Custom.apply if subject.backward else partial(subject.kernel, **attrs)
    leaves = [x.requires_grad_() for x in xs]
    return not is_close, not torch.autograd.gradcheck(function, leaves, raise_exception=False)


if __name__ == "__main__":
    caught = {name: usual_checks(subject) for name, subject in BUGS.items()}
    close, gradient = map(sum, zip(*caught.values(), strict=True))
    either = [name for name in caught if any(caught[name])]
    print(f"Of {len(BUGS)} bugs, assert_close catches {close} and gradcheck {gradient}.")
    print(f"Between them, {len(either)}:", *either, sep="\n  ")
