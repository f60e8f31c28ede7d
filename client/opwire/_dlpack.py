"""DLPack through NumPy, which knows no bfloat16. Such a tensor passes it labelled as uint16."""

import ctypes
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import Array

_UNSIGNED, _BFLOAT = 1, 4
"""Values of `DLDataType.code`."""
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}
"""Where that code lies, by the capsule's name. The count of bits is the byte after it."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def from_dlpack(source: Any) -> Array:
    """A view of a capsule's data, or of an object with `__dlpack__`."""
    relabelled = _Relabelled(source)
    array = np.from_dlpack(relabelled)  # type: ignore[arg-type]
    return array.view(dtypes.bfloat16.numpy) if relabelled.is_bfloat16 else array


def to_dlpack(array: Array, **options: Any) -> object:
    if array.dtype != dtypes.bfloat16.numpy:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._source if is_capsule(self._source) else self._source.__dlpack__(**options)
        self.is_bfloat16 = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def _relabel(capsule: object, old: int, new: int) -> bool:
    """Change the kind of a 16-bit dtype, if it is `old`. Whether it was."""
    name = _name_of(capsule)
    if name not in _CODE_OFFSETS:
        raise BufferError("the capsule has been used already, or is not DLPack's")
    label = (ctypes.c_uint8 * 2).from_address(_address_in(capsule, name) + _CODE_OFFSETS[name])
    if list(label) != [old, 16]:
        return False
    label[0] = new
    return True
