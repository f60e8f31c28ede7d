"""What gives a parameter its first values."""

import typing as _typing

from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.parameters import Assign, Constant, Initializer

__all__ = ["Assign", "Constant", "Initializer"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
