"""Machine code that Python calls as it does a function of a C extension.

A call through ctypes takes a microsecond longer, once a kernel has emptied the caches. Only
CPython's stable ABI is used here.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable

from opwire_core.dtypes import int64
from opwire_kernels.cpu.compiler import Code
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import call_python, return_, words
from opwire_kernels.language import Value, parameter

Builtin = Callable[..., bool]

_METH_FASTCALL = 0x80
_NAME = ctypes.create_string_buffer(b"machine_code")
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def record_builtin(target: Target, record: Callable[..., Value]) -> None:
    """Record a function of Python integers, which runs without Python's lock.

    `record` gets the target and then those as int64 values, and gives the boolean to return.
    Nothing checks a call's arguments.
    """
    _self, objects, _given = (parameter(int64) for _ in range(3))
    count = len(inspect.signature(record).parameters) - 1
    args = [call_python("PyLong_AsLongLong", each) for each in words(objects, count)]
    thread = call_python("PyEval_SaveThread")
    result = record(target, *args)
    call_python("PyEval_RestoreThread", thread)
    return_(call_python("PyBool_FromLong", result.to(int64)))


def as_builtin(code: Code) -> Builtin:
    """The function that `record_builtin` recorded. It keeps the code alive."""
    # A `PyMethodDef`. As a ctypes structure, the collector could free it before the function.
    definition = struct.pack("PPiP", ctypes.addressof(_NAME), code.address, _METH_FASTCALL, 0)
    function: Builtin = _new_function(definition, (definition, code), None)
    return function
