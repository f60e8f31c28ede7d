"""Handles on tensors that a caller has stored."""

import secrets
from typing import Any

import numpy as np

from opwire_core.dtypes import Array


def new_id() -> str:
    """An ID that nobody else can guess."""
    return secrets.token_urlsafe(16)


class Ref:
    """A tensor in a server's store, made by `Client.put` and usable wherever an array is.

    It keeps a copy of the data, which the client sends again if the server has lost the tensor.
    """

    def __init__(self, array: Array) -> None:
        self.id: str = new_id()
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype[Any] = array.dtype
        self._array: Array | None = array.copy()

    def __repr__(self) -> str:
        return f"Ref(id={self.id!r}, shape={self.shape}, dtype={self.dtype})"
