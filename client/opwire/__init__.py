"""Exact tensor ops and their gradients, on a server or in this process."""

from opwire._async_client import AsyncClient
from opwire._client import Client
from opwire._refs import Ref
from opwire_core import __version__
from opwire_core.errors import (
    ConnectionFailedError,
    DeadlineExceededError,
    DeviceUnavailableError,
    DivisionByZeroError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    LimitExceededError,
    NumberOverflowError,
    OpwireError,
    OutOfMemoryError,
    OverloadedError,
    TensorNotFoundError,
    UnknownOpError,
)

__all__ = [
    "AsyncClient",
    "Client",
    "ConnectionFailedError",
    "DeadlineExceededError",
    "DeviceUnavailableError",
    "DivisionByZeroError",
    "InvalidArgumentError",
    "InvalidDTypeError",
    "InvalidShapeError",
    "LimitExceededError",
    "NumberOverflowError",
    "OpwireError",
    "OutOfMemoryError",
    "OverloadedError",
    "Ref",
    "TensorNotFoundError",
    "UnknownOpError",
    "__version__",
]
