"""Exact tensor ops and their gradients, on a server or in this process."""

import typing as _typing

from opwire import device, jit, static
from opwire._async_client import AsyncClient
from opwire._client import Client
from opwire._paddle.arithmetic import abs, add, cast, multiply, neg, sign, square, subtract
from opwire._paddle.autograd import grad, no_grad
from opwire._paddle.complex_numbers import conj
from opwire._paddle.creation import (
    arange,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    shape,
    to_tensor,
    zeros,
    zeros_like,
)
from opwire._paddle.dtype import DataType as dtype
from opwire._paddle.dtype import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from opwire._paddle.dtype import bool_ as bool
from opwire._paddle.five import cumprod, divide, floor_divide, pow, roll, sgn, true_divide
from opwire._paddle.functions import exp, log, sqrt
from opwire._paddle.in_place import add_, cumprod_, divide_, multiply_, pow_, subtract_
from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.places import CPUPlace, CUDAPlace, get_device, is_compiled_with_cuda, set_device
from opwire._paddle.reductions import mean, sum
from opwire._paddle.sampling import rand, randn, seed
from opwire._paddle.shapes import reshape, unsqueeze
from opwire._paddle.tensor import Tensor, fetch
from opwire._paddle.variables import disable_static, enable_static, in_dynamic_mode
from opwire._public_paths import publish as _publish
from opwire._refs import Ref
from opwire._residency.connection import connect
from opwire_core import __version__
from opwire_core.errors import (
    ConnectionFailedError,
    DeadlineExceededError,
    DeviceUnavailableError,
    DivisionByZeroError,
    IndexOutOfRangeError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    LimitExceededError,
    NumberOverflowError,
    OpwireError,
    OutOfMemoryError,
    OverloadedError,
    RequestTimeoutError,
    TensorNotFoundError,
    UnauthorizedError,
    UnknownOpError,
)

div, div_ = divide, divide_

__all__ = [
    "AsyncClient",
    "CPUPlace",
    "CUDAPlace",
    "Client",
    "ConnectionFailedError",
    "DeadlineExceededError",
    "DeviceUnavailableError",
    "DivisionByZeroError",
    "IndexOutOfRangeError",
    "InvalidArgumentError",
    "InvalidDTypeError",
    "InvalidShapeError",
    "LimitExceededError",
    "NumberOverflowError",
    "OpwireError",
    "OutOfMemoryError",
    "OverloadedError",
    "Ref",
    "RequestTimeoutError",
    "Tensor",
    "TensorNotFoundError",
    "UnauthorizedError",
    "UnknownOpError",
    "__version__",
    "abs",
    "add",
    "add_",
    "arange",
    "bfloat16",
    "bool",
    "cast",
    "complex64",
    "complex128",
    "conj",
    "connect",
    "cumprod",
    "cumprod_",
    "device",
    "disable_static",
    "div",
    "div_",
    "divide",
    "divide_",
    "dtype",
    "empty",
    "empty_like",
    "enable_static",
    "exp",
    "fetch",
    "float16",
    "float32",
    "float64",
    "floor_divide",
    "from_dlpack",
    "full",
    "full_like",
    "get_device",
    "grad",
    "in_dynamic_mode",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_compiled_with_cuda",
    "jit",
    "linspace",
    "log",
    "mean",
    "multiply",
    "multiply_",
    "neg",
    "no_grad",
    "ones",
    "ones_like",
    "pow",
    "pow_",
    "rand",
    "randn",
    "reshape",
    "roll",
    "seed",
    "set_device",
    "sgn",
    "shape",
    "sign",
    "sqrt",
    "square",
    "static",
    "subtract",
    "subtract_",
    "sum",
    "to_tensor",
    "true_divide",
    "uint8",
    "unsqueeze",
    "zeros",
    "zeros_like",
]
_publish(globals())

if not _typing.TYPE_CHECKING:  # or a type checker would let every misspelling pass

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
