"""Choosing the dtype that each op runs in."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from opwire import nn
from opwire._graph.composites import primitive
from opwire._graph.tape import GRAD_ENABLED, Handle, record
from opwire._graph.tracing import Composite
from opwire._namespaces import export
from opwire._tensor.data_types import DTypeLike, read_dtype
from opwire._tensor.dispatch import AUTO_CAST
from opwire.nn._norms import _BatchNormBase, _InstanceNormBase
from opwire_core import dtypes
from opwire_core.contexts import assigned
from opwire_core.dtypes import DType, Number
from opwire_core.errors import InvalidArgumentError, show

_WHITE_LIST = {
    *("matmul", "linear", "einsum", "addmm", "attention"),
    *("conv1d", "conv2d", "conv1d_transpose", "conv2d_transpose"),
}
_BLACK_LIST = {
    *("exp", "expm1", "log", "log2", "tan", "asin", "acos", "reciprocal", "rsqrt", "pow"),
    *("square", "sum", "mean", "prod", "cumsum", "cumprod", "norm", "layer_norm", "group_norm"),
    *("softmax", "log_softmax", "softplus", "tanhshrink", "cross_entropy", "nll_loss"),
    *("binary_cross_entropy_with_logits", "smooth_l1_loss"),
}
_PADDLE_NAMES = {
    "matmul_v2": "matmul",
    "linear_v2": "linear",
    "depthwise_conv2d": "conv2d",
    "flash_attn": "attention",
    "lookup_table": "embedding",
    "lookup_table_v2": "embedding",
    "softmax_with_cross_entropy": "cross_entropy",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
}
"""Paddle's lists name its kernels. These are the ones that differ by more than a prefix."""


class _Policy(NamedTuple):
    low: DType
    by_op: dict[str, DType | None]
    otherwise: DType | None
    """None leaves the operands as they are, so that they promote."""

    def cast(self, op: Composite, operands: list[Handle | Number]) -> list[Handle | Number]:
        if (dtype := self.by_op.get(op.name, self.otherwise)) is None:
            return operands
        others = {dtypes.float32, self.low} - {dtype}
        return [
            record(primitive("cast", dtype=dtype), [x], GRAD_ENABLED.get())
            if isinstance(x, Handle) and x.value.type.dtype in others
            else x
            for x in operands
        ]


@contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """In this block or decorated function, run products and convolutions in `dtype`.

    At the level "O1", sums, exponentials, norms and losses run in float32. At "O2" they don't, and
    without `use_promote` every op runs in `dtype`. At "OD" all but products run in float32. The
    two lists name more ops to run in `dtype`, and in float32. float64 is left alone.

    >>> with auto_cast(dtype="bfloat16"):
    ...     product = opwire.ones([2, 2]) @ opwire.ones([2, 2])
    ...     product.dtype, product.sum().dtype
    (opwire.bfloat16, opwire.float32)
    """
    policy = None
    if enable and (level := _read_level(level, "O0", "OD", "O1", "O2")) != "O0":
        low = _read_low_dtype(dtype)
        white, black = _op_names(custom_white_list), _op_names(custom_black_list)
        if both := white & black:
            raise InvalidArgumentError(f"auto_cast: {show(min(both))} is in both lists")
        by_op: dict[str, DType | None] = {"cast": None, "to": None}
        by_op |= dict.fromkeys(_BLACK_LIST if level == "O1" else (), dtypes.float32)
        by_op |= dict.fromkeys(_WHITE_LIST | white, low) | dict.fromkeys(black, dtypes.float32)
        otherwise = {"OD": dtypes.float32, "O2": None if use_promote else low}.get(level)
        policy = _Policy(low, by_op, otherwise)
    with assigned(AUTO_CAST, policy.cast if policy else None):
        yield


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At the level "O2", convert models to `dtype`, and have optimisers keep float32 copies.

    Batch norms stay float32, and with float16 so do layer and instance norms. So do the
    `excluded_layers`, which may be classes. It gives `models`, and `optimizers` too if given.
    """
    if _read_level(level, "O1", "O2") == "O2":
        if save_dtype or master_grad:
            raise InvalidArgumentError("decorate: opwire leaves out save_dtype and master_grad")
        low, excluded = _read_low_dtype(dtype), _listed(excluded_layers)
        kinds = tuple(each for each in excluded if isinstance(each, type))
        norms = (nn.LayerNorm, _InstanceNormBase) if low is dtypes.float16 else ()
        layers = [layer for model in _listed(models) for layer in model.sublayers(True)]
        tops = (
            x for x in layers if x in excluded or isinstance(x, (*kinds, *norms, _BatchNormBase))
        )
        kept = {id(layer) for top in tops for layer in top.sublayers(True)}
        for layer in layers:
            if id(layer) not in kept:
                layer._move_own_tensors(None, low.name)
        for optimizer in _listed(optimizers):
            optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)


def is_float16_supported(device: object = None) -> bool:
    """True: every device of a server has float16."""
    return True


def is_bfloat16_supported(device: object = None) -> bool:
    """True: every device of a server has bfloat16."""
    return True


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _op_names(given: Iterable[str] | None) -> set[str]:
    names = (_PADDLE_NAMES.get(name, name) for name in given or ())
    return {name.removeprefix("elementwise_").removeprefix("reduce_") for name in names}


def _read_level(level: str, *known: str) -> str:
    if level.upper() not in known:
        raise InvalidArgumentError(f"level: got {show(level)}, expected one of {list(known)}")
    return level.upper()


def _read_low_dtype(dtype: DTypeLike) -> DType:
    if (low := read_dtype(dtype)) not in (dtypes.float16, dtypes.bfloat16):
        raise InvalidArgumentError(f"dtype: got {low}, expected float16 or bfloat16")
    return low


export(globals())
