"""Running a PyTorch function wholly in float64, and disturbing each of its ops."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from opwire_checker.formats import Format
from opwire_checker.search.expectation import Noise, confine, is_countable, sum_growth

_EXACT = {
    *("_to_copy", "_unsafe_view", "abs", "amax", "amin", "arange", "argmax", "argmin", "cat"),
    *("ceil", "clamp", "clamp_max", "clamp_min", "clone", "complex", "constant_pad_nd", "copy"),
    *("embedding", "empty", "empty_like", "eq", "fill", "flip", "floor", "full", "full_like"),
    *("gather", "ge", "gt", "index", "index_select", "le", "lt", "masked_fill", "max", "maximum"),
    *("min", "minimum", "ne", "neg", "new_empty", "new_full", "new_ones", "new_zeros", "ones"),
    *("ones_like", "relu", "repeat", "roll", "round", "scalar_tensor", "scatter", "sgn", "sign"),
    *("select_backward", "slice_backward", "sort", "stack", "threshold_backward", "topk", "tril"),
    *("triu", "trunc", "where", "zero", "zeros", "zeros_like", "_local_scalar_dense"),
}
"""Beside views, the ops that round nothing. One that is missing here only widens the allowance."""
_UNSTABLE = {"topk": 2, "sort": 1}
"""The ops that may put ties in any order, and the place of `dim` among their arguments."""
_ROUNDED_ONCE = {"mul", "div", "reciprocal", "sqrt"}


def _binary_terms(x: Any, y: Any, weight: Any = None, positive: Any = None, reduce: int = 1) -> Any:
    """Those of `(1 - y) * x - logsigmoid(x)`. `reduce` counts none, mean and sum from 0."""
    terms = 2 * x.clamp(max=0).abs() * (1 if weight is None else abs(weight))
    return (terms, terms.mean(), terms.sum())[reduce]


_TERMS: dict[str, Callable[..., Any]] = {
    "_log_softmax": lambda x, *_: 2 + 2 * abs(x),  # x - log(sum(exp(x)))
    "binary_cross_entropy_with_logits": _binary_terms,
    "gelu": lambda x: 2 * abs(x),  # 1 + erf(x)
    "gelu_backward": lambda g, x: 2 * abs(g) * (1 + abs(x)),
    "silu_backward": lambda g, x: 2 * abs(g) * (1 + abs(x)) * torch.sigmoid(x),  # 1 - sigmoid(x)
}
"""The size of the terms that cancel inside an op, which noise on its operands would not show."""
_WIDE = {torch.float64, torch.complex128}


class _Op(NamedTuple):
    name: str
    is_view: bool
    is_in_place: bool
    is_pointwise: bool


@cache
def _describe(func: Any) -> _Op:
    name = func.overloadpacket.__name__
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return _Op(name.rstrip("_"), is_view, name.endswith("_"), torch.Tag.pointwise in func.tags)


def _is_inexact(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each float tensor among an op's arguments or results."""
    if isinstance(value, list | tuple):
        return type(value)([_each(function, each) for each in value])
    return function(value) if _is_inexact(value) else value


class InDoubles(TorchDispatchMode):  # type: ignore[misc]
    """Every float is a double here, whatever the function casts to or closes over."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        self.casts: set[torch.dtype] = set()
        """The narrower dtypes that the function has asked for or used."""
        self._attention = sdpa_kernel(SDPBackend.MATH)  # so that its ops are seen one by one

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would import the whole compiler

    def __enter__(self) -> Any:
        self._attention.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._attention.__exit__(*error)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = _describe(func), dict(kwargs or {})
        self.steps += 1
        if op.is_view:
            return func(*args, **kwargs)
        dtype = kwargs.get("dtype")
        # A cast to a float8 is part of the function's meaning, so it does round.
        if dtype and dtype.itemsize > 1 and (dtype.is_floating_point or dtype.is_complex):
            self.casts |= {dtype} - _WIDE
            kwargs["dtype"] = torch.promote_types(dtype, torch.float64)
        args = (*args[: op.is_in_place], *_each(self._widened, args[op.is_in_place :]))
        if op.name in _EXACT:
            out = func(*args, **kwargs)
        else:
            out = self.rounding(op, lambda *args: func(*args, **kwargs), args)
        return out if op.is_in_place else _each(self._widened, out)

    def _widened(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype in _WIDE:
            return x
        self.casts.add(x.dtype if x.dtype.itemsize == 1 else torch.float32)
        return x.to(torch.complex128 if x.is_complex() else torch.float64)

    def rounding(self, op: _Op, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Run an op whose result a kernel would have to round."""
        return call(*args)


class Confined(InDoubles):
    def __init__(self, format: Format) -> None:
        super().__init__()
        self._format = format

    def rounding(self, op: _Op, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return _each(lambda x: x.copy_(confine(x, self._format, torch)), call(*args))


class Noisy(InDoubles):
    """Each op is as good as a stable algorithm: nearly right for nearly the same operands."""

    def __init__(self, format: Format, noise: Noise) -> None:
        super().__init__()
        self._half, self._carried, self._noise = format.ulp(1) / 2, format.working.ulp(1), noise

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        place, kwargs = _UNSTABLE.get(_describe(func).name), kwargs or {}
        if place is None or kwargs.get("stable"):
            return super().__torch_dispatch__(func, types, args, kwargs)
        x, dim = args[0], args[place] if place < len(args) else kwargs.get("dim", -1)
        order = self._like(x, 1).argsort(dim)
        values, indices = func(x.gather(dim, order), *args[1:], **kwargs)
        return values, order.gather(dim, indices)

    def rounding(self, op: _Op, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if op.name in _TERMS:
            error = _TERMS[op.name](*args) * self._half
            return self._shifted(self._perturbed(op, call, args), error)
        if all(is_countable(x) for x in args if _is_inexact(x)):
            out = call(*args)
            return _each(
                lambda x: x if is_countable(x) else x.mul_(self._like(x, 2 * self._half, 1)), out
            )
        if op.name in ("add", "sub", "rsub") and _is_inexact(args[0]):
            # A sum is off by no more than its smaller term, so adding zero is exact.
            x, y = abs(args[0]), abs(args[1])
            error = ((x + y) * self._half).clamp_(max=x).clamp_(max=y)
            return self._shifted(call(*args), error)
        if op.name in _ROUNDED_ONCE:
            return _each(lambda x: x.mul_(self._like(x, self._half, 1)), call(*args))
        return self._perturbed(op, call, args)

    def _perturbed(self, op: _Op, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        # An op that is not pointwise may add up the elements along any axis.
        lengths = [n for x in args if _is_inexact(x) and not op.is_pointwise for n in x.shape]
        count = max(lengths, default=0)
        before = self._half + self._carried * count**0.5 / 4
        after = self._half + self._carried * sum_growth(count)
        _each(lambda x: x.mul_(self._like(x, before, 1)), args[: op.is_in_place])
        others = _each(lambda x: x * self._like(x, before, 1), args[op.is_in_place :])
        out = call(*args[: op.is_in_place], *others)
        return _each(lambda x: x.mul_(self._like(x, after, 1)), out)

    def _shifted(self, x: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
        return x.addcmul_(error.nan_to_num_(0, 0, 0), self._like(x, 1))

    def _like(self, x: torch.Tensor, scale: float, centre: float = 0) -> torch.Tensor:
        return torch.as_tensor(
            centre + self._noise(x.shape, scale, x.is_complex()), device=x.device
        )
