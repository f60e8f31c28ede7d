"""`Layer`, and the layers that have no weights."""

import typing as _typing

from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.parameters import Parameter
from opwire.nn import functional, initializer
from opwire.nn._layer import Layer
from opwire.nn._layers import Dropout, Identity, LayerList, ReLU, Sequential, Sigmoid, Softmax, Tanh

__all__ = [
    "Dropout",
    "Identity",
    "Layer",
    "LayerList",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "initializer",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
