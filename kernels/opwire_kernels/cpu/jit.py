"""Compiling kernels with Numba: once for each signature, on first use, and cached on disk."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

INT = numba.int64

# Numba's own check sees only the file that defines a kernel, not those that it calls into.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]

# Kernels never allocate, so they need no reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def device_function(function: Function) -> Function:
    """Let kernels call this function. It is inlined, so that their loops can be vectorised."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def reads(dtype: np.dtype[Any]) -> Any:
    """The type of a flat array that a kernel only reads."""
    return numba.types.Array(numba.from_dtype(dtype), 1, "C", readonly=True)


def writes(dtype: np.dtype[Any], rank: int = 1) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), rank, "C")


@cache
def compiled(kernel: Any, *signature: Any) -> Callable[..., Any]:
    """`kernel` as machine code that releases the GIL.

    Each signature is compiled under a name of its own, and so has its own cache files. Processes
    that fill the cache at once would otherwise race for the entries of a shared index.
    """
    clone = FunctionType(kernel.__code__, kernel.__globals__, closure=kernel.__closure__)
    key = hashlib.sha256(f"{_VERSION} {signature}".encode()).hexdigest()[:16]
    clone.__qualname__ = re.sub(r"\W", "_", f"{kernel.__qualname__}_{key}")
    jit = numba.njit(signature, cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher: Callable[..., Any] = jit(clone)
    return dispatcher
