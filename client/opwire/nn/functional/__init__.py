"""Activations, losses and the other functions of layers."""

import typing as _typing

from opwire._paddle.activations import gelu, log_sigmoid, relu, silu, softplus
from opwire._paddle.exponential_sums import log_softmax, softmax
from opwire._paddle.functions import sigmoid, tanh
from opwire._paddle.layer_functions import dropout, linear, one_hot, pad
from opwire._paddle.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    l1_loss,
    mse_loss,
)
from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.norms import normalize

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "dropout",
    "gelu",
    "l1_loss",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mse_loss",
    "normalize",
    "one_hot",
    "pad",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
