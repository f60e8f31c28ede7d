"""Parameters, and making them."""

from typing import Any, Self

from opwire._graph.tape import Handle
from opwire._ops.creation import full, to_tensor
from opwire._tensor.arguments import Integers, read_shape
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.devices import PlaceLike
from opwire._tensor.tensor import Tensor
from opwire.nn.initializer import Constant, Initializer, XavierUniform
from opwire.regularizer import WeightDecayRegularizer
from opwire.utils import unique_name
from opwire_core.errors import InvalidDTypeError, show


class Parameter(Tensor):
    """A leaf that a `Layer` lists among its parameters. Ops on it give plain tensors.

    >>> Parameter(opwire.ones([2])).stop_gradient
    False
    """

    regularizer: WeightDecayRegularizer | None = None
    need_clip = True

    def __init__(self, data: object, requires_grad: bool = True) -> None:
        self._start(to_tensor(data)._contents)
        self._name = unique_name.generate("_eager_param_base")
        self.optimize_attr = {"learning_rate": 1.0}
        self.stop_gradient = not requires_grad

    @classmethod
    def _wrap(cls, handle: Handle | None) -> Any:
        return Tensor._wrap(handle)

    @property
    def name(self) -> str:
        """A name such as `linear_0.w_0`, under which an optimiser saves its state."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self._data(), self.trainable), vars(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = super().__deepcopy__(memo)
        duplicate.name = self.name + unique_name.generate("_deepcopy")
        return duplicate


class ParamAttr:
    """How to make a parameter, and how an optimiser treats it.

    `learning_rate` multiplies the optimiser's, and `regularizer` replaces its `weight_decay`.

    >>> create_parameter([1], "float32", attr=ParamAttr(trainable=False)).stop_gradient
    True
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        self.name, self.initializer, self.trainable = name, initializer, trainable
        self.learning_rate, self.regularizer = learning_rate, regularizer
        self.do_model_average, self.need_clip = do_model_average, need_clip


Attr = ParamAttr | Initializer | str | bool | None
"""A `ParamAttr`, or just its initializer or its name. False leaves the parameter out."""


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
    scope = unique_name.generate("create_parameter")
    return new_parameter(scope, shape, dtype, attr or name, is_bias, default_initializer)


def new_parameter(
    scope: str,
    shape: Integers,
    dtype: DTypeLike,
    attr: Attr,
    is_bias: bool,
    default_initializer: Initializer | None,
    device: PlaceLike | None = None,
) -> Parameter:
    """A parameter whose name starts with `scope`, unless `attr` names it."""
    if isinstance(attr, str):
        attr = ParamAttr(attr)
    elif isinstance(attr, Initializer):
        attr = ParamAttr(initializer=attr)
    elif attr is None or attr is True:
        attr = ParamAttr()
    elif not isinstance(attr, ParamAttr):
        raise InvalidDTypeError(f"attr: expected a ParamAttr, got {show(attr)}")
    parameter = Parameter(full(read_shape(shape), 0, dtype, device=device), attr.trainable)
    parameter.name = attr.name or unique_name.generate(f"{scope}.{'b' if is_bias else 'w'}")
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    initialize = attr.initializer or default_initializer
    (initialize or (Constant() if is_bias else XavierUniform()))(parameter)
    return parameter
