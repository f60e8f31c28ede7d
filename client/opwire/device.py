"""Choosing among the server's devices.

>>> with device_guard("cpu"):
...     get_device()
'cpu'
"""

import typing as _typing

from opwire._paddle.missing import missing_name as _missing_name
from opwire._paddle.places import (
    device_guard,
    get_all_custom_device_type,
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_device,
)

__all__ = [
    "device_guard",
    "get_all_custom_device_type",
    "get_device",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing_name(__name__, name, __all__)
