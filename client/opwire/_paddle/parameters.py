"""Parameters, and what gives them their first values."""

import math
from typing import Any

from opwire._graph.tape import Handle
from opwire._paddle.creation import full, read_shape, to_tensor
from opwire._paddle.dispatch import Integers
from opwire._paddle.dtype import DTypeLike
from opwire._paddle.sampling import uniform
from opwire._paddle.tensor import Tensor
from opwire_core.errors import InvalidDTypeError, InvalidShapeError, show


class Parameter(Tensor):
    """A leaf that a `Layer` lists among its parameters. Ops on it give plain tensors.

    >>> Parameter(opwire.ones([2])).stop_gradient
    False
    """

    def __init__(self, data: object, requires_grad: bool = True) -> None:
        self._rebind(to_tensor(data)._handle)
        self._grad = self._cleared = None
        self.stop_gradient = not requires_grad

    @classmethod
    def _of(cls, handle: Handle | None) -> Any:
        return Tensor._of(handle)

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self._data(), self.trainable), vars(self)


class Initializer:
    """Calling one on a tensor gives that tensor its values."""

    def __call__(self, param: Tensor, block: object = None) -> None:
        raise NotImplementedError


class Constant(Initializer):
    """One number throughout.

    >>> opwire.create_parameter([2], "float32", default_initializer=Constant(3)).tolist()
    [3.0, 3.0]
    """

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def __call__(self, param: Tensor, block: object = None) -> None:
        param.set_value(full(param.shape, self.value, param.dtype, device=param._type.device))


class Assign(Initializer):
    """The elements of a list, an array or a tensor.

    >>> opwire.create_parameter([2], "float32", default_initializer=Assign([1, 2])).tolist()
    [1.0, 2.0]
    """

    def __init__(self, value: object, name: str | None = None) -> None:
        self.value = value

    def __call__(self, param: Tensor, block: object = None) -> None:
        values = to_tensor(self.value, param.dtype)
        if values.size != param.size:
            raise InvalidShapeError(f"Assign: got shape {values.shape}, expected {param.shape}")
        param.set_value(values.reshape(param.shape))


class _XavierUniform(Initializer):
    """Paddle's default for a weight."""

    def __call__(self, param: Tensor, block: object = None) -> None:
        first, second, *rest = param.shape if param.ndim > 1 else [param.size] * 2
        limit = math.sqrt(6 / max((first + second) * math.prod(rest), 1))
        param.set_value(uniform(param.shape, param.dtype, -limit, limit, device=param._type.device))


class ParamAttr:
    """How to make a parameter. The options for an optimiser are kept, but nothing reads them.

    >>> create_parameter([1], "float32", attr=ParamAttr(trainable=False)).stop_gradient
    True
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: object = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        self.name, self.initializer, self.trainable = name, initializer, trainable
        self.learning_rate, self.regularizer = learning_rate, regularizer
        self.do_model_average, self.need_clip = do_model_average, need_clip


def create_parameter(
    shape: Integers,
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttr | Initializer | str | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Tensor:
    """A parameter. With no initializer, a bias is zeros and a weight is Xavier's uniform draw.

    >>> create_parameter([2], "float32", is_bias=True).tolist()
    [0.0, 0.0]
    """
    if not isinstance(attr, ParamAttr):
        if not (isinstance(attr, Initializer | str | None) or attr is True):
            raise InvalidDTypeError(f"attr: expected a ParamAttr, got {show(attr)}")
        attr = ParamAttr(initializer=attr if isinstance(attr, Initializer) else None)
    parameter = Parameter(full(read_shape(shape), 0, dtype), attr.trainable)
    initialize = attr.initializer or default_initializer
    (initialize or (Constant() if is_bias else _XavierUniform()))(parameter)
    return parameter
