"""Choosing among the server's devices.

>>> with device_guard("cpu"):
...     get_device()
'cpu'
"""

from opwire._paddle.places import device_guard, get_device, is_compiled_with_cuda, set_device
from opwire._public_paths import publish as _publish

__all__ = ["device_guard", "get_device", "is_compiled_with_cuda", "set_device"]
_publish(globals())
