"""`Tensor`, and the reading of several at once."""

from __future__ import annotations

from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any, Self, cast

from opwire._arrays import private_array
from opwire._graph.sources import from_array
from opwire._graph.tape import Handle, TapeEntry, record
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import product
from opwire._graph.values import LazyValue, Placeholder
from opwire._missing_names import advice_on
from opwire._residency.connection import current
from opwire._tensor import layouts
from opwire._tensor.conversions import Conversions
from opwire._tensor.data_types import DATA_TYPES, DataType, DTypeLike, is_dtype, read_dtype
from opwire._tensor.devices import Place, PlaceLike, device_for, place_of
from opwire._tensor.dispatch import ArrayOrNumber, call, checked
from opwire._tensor.gradients import Gradients
from opwire._tensor.methods import Methods
from opwire._tensor.operators import Operators
from opwire._tensor.reading import elements_as_text
from opwire._tensor.reads import read_for_caller
from opwire._tensor.size import Size
from opwire_core.dtypes import Array, DType, Kind
from opwire_core.errors import InvalidShapeError


class Tensor(Methods, Conversions, Operators, Gradients):
    """An array that is computed when it is read. Make one with `to_tensor`.

    An op checks shapes and dtypes at once, and sends nothing. A read, such as `numpy()`, `item()`
    or `print`, sends all that was recorded as one program.

    >>> x = opwire.to_tensor([0.5, 0.0, 2.0], stop_gradient=False)
    >>> opwire.cumprod(x**2, dim=0).sum().backward()
    >>> x.grad.numpy()
    array([1., 0., 0.], dtype=float32)
    """

    __slots__ = ()

    def __init__(self, data: object, *, zero_copy: bool = False) -> None:
        self._start(from_array(private_array(data, None), device_for(None)))

    # What is known without a request

    @property
    def shape(self) -> list[int]:
        """The lengths. In a static graph, -1 is one that the feed decides."""
        return Size(self._type.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._type.shape)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if a feed decides it."""
        return product(self._type.shape)

    @property
    def dtype(self) -> DataType:
        """The type of its elements."""
        return DATA_TYPES[self._type.dtype]

    @property
    def place(self) -> Place:
        """The server's device that computes it."""
        return place_of(self._type.device)

    @property
    def name(self) -> str:
        """The name that `static.data` was given, or else a made-up one."""
        value = self._contents.value
        return value.name if isinstance(value, Placeholder) else f"tensor_{value.serial}"

    @property
    def device(self) -> Place:
        """`place`."""
        return self.place

    def dim(self) -> int:
        """`ndim`."""
        return self.ndim

    def get_device(self) -> int:
        """The number of its GPU, or -1 on the CPU."""
        return 0 if self.place.is_gpu_place() else -1

    def element_size(self) -> int:
        """The bytes of one element."""
        return self._type.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether its dtype is a real float."""
        return self._type.dtype.kind is Kind.FLOAT

    def is_complex(self) -> bool:
        """Whether its dtype is complex."""
        return self._type.dtype.kind is Kind.COMPLEX

    # Printing and pickling

    def __format__(self, spec: str) -> str:
        is_number = spec or not (self.shape or self._type.is_variable)
        return format(self.item(), spec) if is_number else repr(self)

    def __repr__(self) -> str:
        about = f"shape={self.shape}, dtype={self.dtype.name}"
        if self._type.is_variable:
            return f"Variable({about}, stop_gradient={self.stop_gradient})"
        indent = " " * len("Tensor(")
        data = elements_as_text(self, indent)
        return (
            f"Tensor({about}, place={self.place}, stop_gradient={self.stop_gradient},\n"
            f"{indent}{data})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._data(),), (None, {"stop_gradient": self.stop_gradient})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A value never changes, so the copy shares it, and nothing is read."""
        copied = memo[id(self)] = object.__new__(type(self))
        copied._start(Handle(self._contents.value))
        copied.stop_gradient = self.stop_gradient
        if hasattr(self, "__dict__"):
            vars(copied).update(deepcopy(vars(self), memo))
        return copied

    # Writing in place

    def set_value(self, value: object) -> None:
        """Take new data of the same shape, in this tensor's dtype. A leaf stays a leaf."""
        dtype, _, device, _ = self._type
        if isinstance(value, Tensor):
            new = (value if value._type.dtype is dtype else value.cast(self.dtype))._contents
        else:
            new = from_array(private_array(value, dtype), device)
        self._check_shape(new, "set_value")
        self._set_contents(new)

    def fill_(self, value: Tensor | ArrayOrNumber) -> Tensor:
        """Set every element to `value`.

        >>> ones([2]).fill_(7).tolist()
        [7.0, 7.0]
        """
        self[...] = value
        return self

    def copy_(self, other: Tensor, blocking: bool = True) -> Tensor:
        """Take the elements of `other`, which are broadcast and cast. No gradient follows them."""
        self.detach()[...] = checked(other, "other").detach()
        return self

    def zero_(self) -> Tensor:
        """Set every element to zero."""
        return self.fill_(0)

    # Conversions. Each gives this tensor itself if there is nothing to do, as in Paddle.

    def astype(self, dtype: DTypeLike) -> Tensor:
        """`cast`, but this tensor itself if it has that dtype."""
        return self if read_dtype(dtype) is self._type.dtype else self.cast(dtype)

    def to(
        self,
        *targets: DTypeLike | PlaceLike | Tensor | bool | None,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        other: Tensor | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Tensor:
        """On a place, in a dtype, or both, or with those of another tensor. Gradients pass."""
        wanted, where = self._type.dtype, self._type.device
        for target in (*targets, device, dtype, other):
            if isinstance(target, Tensor):
                wanted, where = target._type.dtype, target._type.device or where
            elif isinstance(target, Place) or (isinstance(target, str) and not is_dtype(target)):
                where = device_for(target)
            elif not isinstance(target, bool | None):
                wanted = read_dtype(target)
        stays = where == self._type.device or place_of(where) == self.place
        if wanted is self._type.dtype and stays:
            return self
        back = self._type.device if stays else self._type.device or current().default_device
        return call(Composite(_to, (wanted, back), _move_back, device=where), self)

    def cpu(self) -> Tensor:
        """On the server's CPU."""
        return self.to("cpu")

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """On the server's GPU."""
        return self.to(f"gpu:{device_id or 0}")

    def type_as(self, other: Tensor) -> Tensor:
        """In the dtype of `other`."""
        return self.astype(checked(other, "other").dtype)

    def contiguous(self) -> Tensor:
        """This tensor itself, or a copy of a view whose elements are not in one run."""
        layout = self._shared and self._shared.layout
        flat = layout and layouts.reshaped(layout, (self.size,))
        is_one_run = not layout or (flat and flat.strides == (1,))
        return self if is_one_run else self.clone()

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if (rank := self.ndim) < 2:
            raise InvalidShapeError(f"mT: the shape is {self.shape}; expected two axes or more")
        return self.transpose((*range(rank - 2), rank - 1, rank - 2))

    def reshape(self, shape: Any, *more: Any, name: str | None = None) -> Tensor:
        """`opwire.reshape`. The lengths may also be given one by one."""
        return super().reshape([shape, *more] if more else shape)

    if not TYPE_CHECKING:  # or a type checker would let every misspelling pass

        def __getattr__(self, name):
            raise AttributeError(advice_on("Tensor", name, _attributes()))


@cache
def _attributes() -> frozenset[str]:
    """The methods are added after the class is made, so this waits until it is needed."""
    return frozenset(dir(Tensor))


def _to(dtype: DType, back: str | None, x: Tracer) -> Tracer:
    return x.cast(dtype)


def _move_back(entry: TapeEntry, _: object, seed: Handle, grad_enabled: bool) -> list[Handle]:
    """The gradient goes to the device that the tensor came from."""
    source, device = entry.args[0], cast(str | None, entry.composite.parameters[1])
    assert isinstance(source, LazyValue)
    return [record(Composite(_to, (source.type.dtype, None), device=device), [seed], grad_enabled)]


def new_tensor(handle: Handle, requires_grad: bool = False) -> Tensor:
    tensor = Tensor._wrap(handle)
    tensor.stop_gradient = not requires_grad
    return tensor


def fetch(*tensors: Tensor) -> list[Array]:
    """Read several tensors with one request.

    >>> x = opwire.to_tensor([1, 2])
    >>> opwire.fetch(x + 1, x * 3)
    [array([2, 3]), array([3, 6])]
    """
    return read_for_caller([checked(each, "fetch")._contents.value for each in tensors])
