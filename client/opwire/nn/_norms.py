"""Layers that standardise their input, and then scale and shift it."""

import math

from opwire._namespaces import export
from opwire._ops.dtypes import get_default_dtype
from opwire._ops.signatures import aliases
from opwire._tensor.arguments import Integers, read_shape
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.devices import PlaceLike
from opwire._tensor.dispatch import type_of
from opwire._tensor.tensor import Tensor
from opwire.nn import functional as F
from opwire.nn._layer import Layer
from opwire.nn._parameter import Attr, ParamAttr
from opwire.nn._stateless import for_sequences
from opwire.nn.initializer import Constant
from opwire_core.errors import InvalidShapeError


class _Norm(Layer):
    _ranks: tuple[int, ...] = ()
    """The numbers of axes that an input may have, if not any."""

    def _scale_and_shift(
        self, length: int, weight_attr: Attr, bias_attr: Attr, device: PlaceLike | None = None
    ) -> tuple[Tensor, Tensor]:
        return (
            self.create_parameter([length], weight_attr, None, False, Constant(1), device),
            self.create_parameter([length], bias_attr, None, True, device=device),
        )

    def extra_repr(self) -> str:
        sizes = "normalized_shape", "num_groups", "num_channels", "num_features"
        shown = (x for x in (*sizes, "momentum", "epsilon") if f"_{x}" in vars(self))
        return ", ".join(f"{name}={getattr(self, f'_{name}')}" for name in shown)

    def _check_rank(self, x: Tensor) -> None:
        if self._ranks and len(shape := type_of(x, "input").shape) not in self._ranks:
            raise InvalidShapeError(
                f"{type(self).__name__}: got shape {list(shape)}; "
                f"expected {' or '.join(map(str, self._ranks))} axes"
            )


class LayerNorm(_Norm):
    """`functional.layer_norm`, with a scale and a shift to learn.

    >>> LayerNorm(2, epsilon=0)(opwire.to_tensor([3.0, 7.0])).tolist()
    [-1.0, 1.0]
    """

    @aliases(eps="epsilon")
    def __init__(
        self,
        normalized_shape: Integers,
        epsilon: float = 1e-05,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._normalized_shape, self._epsilon = list(read_shape(normalized_shape)), epsilon
        self.weight, self.bias = self._scale_and_shift(
            math.prod(self._normalized_shape),
            weight_attr if elementwise_affine else False,
            bias_attr if elementwise_affine and bias else False,
            device,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class RMSNorm(_Norm):
    """`functional.rms_norm`, with a scale to learn.

    >>> RMSNorm(2, epsilon=0)(opwire.to_tensor([-3.0, 3.0])).tolist()
    [-1.0, 1.0]
    """

    @aliases(eps="epsilon")
    def __init__(
        self,
        normalized_shape: Integers,
        epsilon: float = 1e-05,
        *,
        elementwise_affine: bool = True,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._normalized_shape, self._epsilon = list(read_shape(normalized_shape)), epsilon
        attr = weight_attr if elementwise_affine else False
        self.weight = self.create_parameter(
            self._normalized_shape, attr, default_initializer=Constant(1), device=device
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self._normalized_shape, self.weight, self._epsilon)[0]


class GroupNorm(_Norm):
    """`functional.group_norm`, with a scale and a shift to learn."""

    @aliases(eps="epsilon")
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        *,
        affine: bool = True,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = self._scale_and_shift(num_channels, *attrs, device)

    def forward(self, input: Tensor) -> Tensor:
        affine = self.weight, self.bias
        return F.group_norm(input, self._num_groups, self._epsilon, *affine, self._data_format)


class _InstanceNormBase(_Norm):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon, self._data_format = num_features, epsilon, data_format
        self.scale, self.bias = self._scale_and_shift(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        tensors = input, None, None, self.scale, self.bias
        return F.instance_norm(*tensors, eps=self._epsilon, data_format=self._data_format)


class InstanceNorm2D(_InstanceNormBase):
    """`functional.instance_norm` of images. As in Paddle, its weight is called `scale`."""

    _ranks = (4,)


@for_sequences
class InstanceNorm1D(_InstanceNormBase):
    """`InstanceNorm2D`, for sequences."""

    _ranks = 2, 3


class _BatchNormBase(_Norm):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype="float64" if get_default_dtype() == "float64" else "float32")
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._data_format, self._use_global_stats = data_format, use_global_stats
        self.weight, self.bias = self._scale_and_shift(num_features, weight_attr, bias_attr)
        # As in Paddle, the running statistics are parameters that get no gradient.
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(None, Constant(n), trainable=False))
            for n in (0, 1)
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        tensors = self._mean, self._variance, self.weight, self.bias
        options = self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return F.batch_norm(input, *tensors, self.training, *options)


class BatchNorm2D(_BatchNormBase):
    """`functional.batch_norm` of images, with running statistics in `_mean` and `_variance`.

    >>> norm = BatchNorm2D(1, momentum=0.5)
    >>> _ = norm(opwire.full([2, 1, 3, 3], 8.0))
    >>> norm.state_dict()["_mean"].tolist()
    [4.0]
    """

    _ranks = (4,)


@for_sequences
class BatchNorm1D(_BatchNormBase):
    """`BatchNorm2D`, for vectors and sequences."""

    _ranks = 2, 3


class SyncBatchNorm(_BatchNormBase):
    """A batch norm of any number of axes. There is one device, so there is nothing to agree on."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """The layer itself, since its batch norms see the whole batch already."""
        return layer


class BatchNorm(_BatchNormBase):
    """Paddle's older batch norm, for any number of axes. `act` names an activation to follow it."""

    _stays_wide = True

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Attr = None,
        bias_attr: Attr = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        is_global = use_global_stats or (False if trainable_statistics else None)
        attrs = param_attr, bias_attr
        super().__init__(num_channels, momentum, epsilon, *attrs, data_layout, is_global)
        self.astype("float32" if dtype == "float16" else dtype)
        self._mean.name = moving_mean_name or self._mean.name
        self._variance.name = moving_variance_name or self._variance.name
        self._act, self.training = act and getattr(F, act), not is_test

    def forward(self, input: Tensor) -> Tensor:
        result = super().forward(input)
        return self._act(result) if self._act else result


export(globals())
