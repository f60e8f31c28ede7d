"""The op records, through `Tensor`, against exact arithmetic."""

import functools
import operator
import random

import numpy as np
import pytest

import opwire
from opwire import static
from opwire_checker.records import RECORDS, cases
from opwire_checker.verdict import verify
from opwire_core.ops import OPS
from tests.sweep import swept

SPELLINGS = {
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "detach": opwire.Tensor.detach,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "silu": opwire.nn.functional.silu,
    "gelu": opwire.nn.functional.gelu,
    "concat": lambda *parts, **attrs: opwire.concat(parts, **attrs),
}
UNLIKE_THEIR_NAMESAKES = {
    *("multiply_add", "shifted_exp", "atan2", "cumsum", "arange", "slice", "put_slice"),
    *("gather", "scatter", "scatter_add", "threefry"),
    *("argsort", "conv2d", "conv2d_transpose", "argmax_pool2d"),
}
"""Ops whose Paddle name, if there is one, takes other arguments. Other tests cover those."""


class Dynamic:
    def tensor(self, name, array):
        return opwire.to_tensor(array)

    def read(self, tensors):
        return opwire.fetch(*tensors)

    def run(self, op, /, *operands, **attrs):
        return self.read([self._apply(op, self._tensors(op, operands), attrs)])[0]

    def backward(self, op, /, *operands, grad_out=None, wrt=None, **attrs):
        given = self._tensors(op, operands)
        tensors = {name: x for name, x in given.items() if isinstance(x, opwire.Tensor)}
        inexact = [name for name, x in tensors.items() if np.dtype(x.dtype).kind not in "biu"]
        inputs = {name: tensors[name] for name in wrt or inexact or tensors}
        for x in inputs.values():
            x.stop_gradient = False
        seed = None if grad_out is None else self.tensor("seed", grad_out)
        out = self._apply(op, given, attrs)
        found = opwire.grad(out, inputs.values(), seed, allow_unused=True)
        pairs = zip(found, inputs.values(), strict=True)
        arrays = self.read([opwire.zeros_like(x) if g is None else g for g, x in pairs])
        return dict(zip(inputs, arrays, strict=True))

    def _tensors(self, op, operands):
        return {
            name: self.tensor(name, x) if isinstance(x, np.ndarray) else x
            for name, x in zip(OPS[op].operand_names(len(operands)), operands, strict=True)
        }

    def _apply(self, op, operands, attrs):
        return (SPELLINGS.get(op) or getattr(opwire, op))(*operands.values(), **attrs)


class Static(Dynamic):
    """The first length of each input is left to the feed."""

    def __init__(self):
        self.feed = {}

    def tensor(self, name, array):
        self.feed[name] = array
        return static.data(name, [-1, *array.shape[1:]][: array.ndim], array.dtype)

    def read(self, tensors):
        arrays = static.Executor().run(feed=self.feed, fetch_list=tensors)
        for tensor, array in zip(tensors, arrays, strict=True):
            assert tensor.dtype == array.dtype
            assert all(n in (-1, m) for n, m in zip(tensor.shape, array.shape, strict=True))
        return arrays


def applies(case):
    """The `Tensor` API needs a tensor among the operands, and has its own meaning for a 0 shape."""
    has_tensor = any(isinstance(x, np.ndarray) for x in case.operands)
    return has_tensor and not (case.op == "reshape" and 0 in np.ravel(case.attrs["shape"]))


@functools.cache
def shuffled(op):
    found = list(filter(applies, cases(op, quick=True)))
    random.Random(0).shuffle(found)
    return found


@pytest.mark.parametrize("op", [op for op in RECORDS if op not in UNLIKE_THEIR_NAMESAKES])
@pytest.mark.parametrize("mode", [Dynamic, Static])
@pytest.mark.parametrize("part", [slice(3), *swept([slice(3, None)])], ids=["first", "rest"])
def test_ops_meet_the_reference(op, mode, part, url, connected):
    """The reference is slow, so the two modes on the two connections take a share each."""
    quarter = 2 * (mode is Static) + bool(url)
    with static.program_guard(static.Program()):
        for case in shuffled(op)[quarter::4][part]:
            verdict = verify(mode(), case)
            assert verdict.passed, verdict
