"""Norms and the matrix product. There are no solvers."""

import typing as _typing

from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.norms import norm, vector_norm
from opwire._paddle.products import matmul

__all__ = ["matmul", "norm", "vector_norm"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
