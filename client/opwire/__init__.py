"""Exact tensor ops and their gradients, on a server or in this process."""

# ruff: noqa: F403
from math import inf as inf
from math import nan as nan
from math import pi as pi

from opwire import _old_pickles  # noqa: F401
from opwire import amp as amp
from opwire import autograd as autograd
from opwire import device as device
from opwire import io as io
from opwire import jit as jit
from opwire import linalg as linalg
from opwire import metric as metric
from opwire import nn as nn
from opwire import optimizer as optimizer
from opwire import regularizer as regularizer
from opwire import static as static
from opwire import utils as utils
from opwire._async_client import AsyncClient as AsyncClient
from opwire._client import Client as Client
from opwire._files.checkpoints import *
from opwire._namespaces import publish as _publish
from opwire._ops.arithmetic import *
from opwire._ops.autograd import *
from opwire._ops.complex_numbers import *
from opwire._ops.creation import *
from opwire._ops.devices import get_device as get_device
from opwire._ops.devices import is_compiled_with_cuda as is_compiled_with_cuda
from opwire._ops.devices import is_compiled_with_rocm as is_compiled_with_rocm
from opwire._ops.devices import is_compiled_with_xpu as is_compiled_with_xpu
from opwire._ops.devices import set_device as set_device
from opwire._ops.dtypes import *
from opwire._ops.einsum import *
from opwire._ops.elementary import *
from opwire._ops.five import *
from opwire._ops.generator import *
from opwire._ops.grad_mode import *
from opwire._ops.in_place import *
from opwire._ops.inspection import *
from opwire._ops.join_split import *
from opwire._ops.logic import *
from opwire._ops.masks import *
from opwire._ops.norms import cdist as cdist
from opwire._ops.norms import norm as norm
from opwire._ops.products import *
from opwire._ops.random import *
from opwire._ops.ranges import *
from opwire._ops.reductions import *
from opwire._ops.repeats import *
from opwire._ops.rounding import *
from opwire._ops.sampling import *
from opwire._ops.scattering import *
from opwire._ops.selection import *
from opwire._ops.shapes import *
from opwire._ops.sorting import *
from opwire._ops.static_mode import *
from opwire._profile import Profile as Profile
from opwire._profile import profile as profile
from opwire._refs import Ref as Ref
from opwire._residency.connection import connect as connect
from opwire._tensor import data_types as _data_types
from opwire._tensor.devices import CPUPlace as CPUPlace
from opwire._tensor.devices import CUDAPlace as CUDAPlace
from opwire._tensor.tensor import Tensor as Tensor
from opwire._tensor.tensor import fetch as fetch
from opwire.nn._parameter import ParamAttr as ParamAttr
from opwire.nn._parameter import create_parameter as create_parameter
from opwire_core import __version__ as __version__
from opwire_core.errors import ConnectionFailedError as ConnectionFailedError
from opwire_core.errors import DeadlineExceededError as DeadlineExceededError
from opwire_core.errors import DeviceUnavailableError as DeviceUnavailableError
from opwire_core.errors import DivisionByZeroError as DivisionByZeroError
from opwire_core.errors import IndexOutOfRangeError as IndexOutOfRangeError
from opwire_core.errors import InvalidArgumentError as InvalidArgumentError
from opwire_core.errors import InvalidDTypeError as InvalidDTypeError
from opwire_core.errors import InvalidShapeError as InvalidShapeError
from opwire_core.errors import LimitExceededError as LimitExceededError
from opwire_core.errors import NumberOverflowError as NumberOverflowError
from opwire_core.errors import OpwireError as OpwireError
from opwire_core.errors import OutOfMemoryError as OutOfMemoryError
from opwire_core.errors import OverloadedError as OverloadedError
from opwire_core.errors import RequestTimeoutError as RequestTimeoutError
from opwire_core.errors import TensorNotFoundError as TensorNotFoundError
from opwire_core.errors import UnauthorizedError as UnauthorizedError
from opwire_core.errors import UnknownOpError as UnknownOpError

dtype = _data_types.DataType
bool, uint8, int8, int16, int32, int64 = _data_types.BOOL_AND_INTEGERS
float16, bfloat16, float32, float64, complex64, complex128 = _data_types.FLOATS_AND_COMPLEX

# `from opwire import *` leaves these alone, since they are Python's names too.
_publish(globals(), not_in_all="all any complex max min round slice")
