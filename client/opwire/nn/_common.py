"""Linear maps, embeddings, dropout and reshaping."""

from typing import Any

from opwire._namespaces import export
from opwire._ops.grad_mode import no_grad
from opwire._ops.shapes import flatten
from opwire._ops.signatures import aliases
from opwire._tensor.arguments import Integers
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.devices import PlaceLike
from opwire._tensor.tensor import Tensor
from opwire.nn import functional as F
from opwire.nn._layer import Layer
from opwire.nn._parameter import Attr
from opwire.nn._stateless import PublicOptions
from opwire_core.errors import InvalidShapeError


class Identity(Layer):
    """Gives its input back. It takes any options, so that it can stand in for another layer.

    >>> Identity()(3)
    3
    """

    def __init__(self, *args: object, **keywords: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`input @ weight + bias`. `bias_attr=False` leaves the bias out.

    >>> Linear(3, 2)(opwire.ones([5, 3])).shape
    [5, 2]
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.name = name

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs, outputs = self.weight.shape
        return f"in_features={inputs}, out_features={outputs}, dtype={self.weight.dtype.name}"


class Embedding(Layer):
    """`functional.embedding`, with a table to learn.

    >>> Embedding(10, 2, padding_idx=0)(opwire.to_tensor([0])).tolist()
    [[0.0, 0.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._num_embeddings, self._embedding_dim = num_embeddings, embedding_dim
        self._padding_idx, self._max_norm, self._norm_type = padding_idx, max_norm, norm_type
        self._sparse, self._scale_grad_by_freq = sparse, scale_grad_by_freq
        shape = [num_embeddings, embedding_dim]
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, device=device)
        elif _weight.shape == shape:
            self.weight = _weight
        else:
            raise InvalidShapeError(f"_weight: got shape {_weight.shape}, expected {shape}")
        if weight_attr is None:
            self.weight.stop_gradient = _freeze
        if padding_idx is not None:
            with no_grad():
                self.weight[padding_idx] = 0

    @property
    def padding_idx(self) -> int | None:
        """The index that gives zeros."""
        return self._padding_idx

    @padding_idx.setter
    def padding_idx(self, index: int | None) -> None:
        self._padding_idx = index

    @aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        options = self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return F.embedding(x, self.weight, self._padding_idx, *options)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}"


class Dropout(Layer):
    """`functional.dropout`, as a layer. It drops nothing after `eval()`.

    >>> Dropout(0.9).eval()(opwire.ones([2])).tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Integers | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.inplace, self.axis, self.mode = p, inplace, axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}, axis={self.axis}, mode={self.mode}, inplace={self.inplace}"


class Dropout2D(PublicOptions, function=F.dropout2d): ...


class Flatten(Layer):
    """`opwire.flatten`, as a layer. By default it keeps the first axis.

    >>> Flatten()(opwire.ones([2, 3, 4])).shape
    [2, 12]
    """

    @aliases(start_dim="start_axis", end_dim="stop_axis")
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_axis, self.stop_axis)


export(globals())
