"""Stands for the package `opwire._tensor` and its modules, which pickles of version 0.1 name.

Only unpickling imports this.
"""

import sys
from typing import Any

import opwire
from opwire._graph.value_types import ValueType
from opwire._paddle.dtype import DataType

_MODULES = (
    "autograd connection creation dtype in_place ops places recipes rules sampling shelf tape "
    "tensor values variables"
)
sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in _MODULES.split()})


class _GraphPart:
    """Any part of the graph that a `static.Program` was pickled with.

    The program needs only the name and the type of each of its inputs.
    """

    def __new__(cls, *fields: object) -> "_GraphPart":
        return super().__new__(cls)

    def __setstate__(self, state: object) -> None:
        if isinstance(state, tuple):  # of a class with slots
            vars(self).update(state[1])


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    renamed = {"DataType": DataType, "Type": ValueType, "device_guard": opwire.device.device_guard}
    return renamed.get(name) or getattr(opwire, name, _GraphPart)
