"""`Layer`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from opwire._ops.creation import to_tensor
from opwire._ops.dtypes import get_default_dtype
from opwire._ops.grad_mode import no_grad
from opwire._ops.signatures import aliases
from opwire._tensor.arguments import Integers
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.devices import PlaceLike
from opwire._tensor.tensor import Tensor
from opwire.nn._hooks import Hook, Hooks
from opwire.nn._parameter import Attr, Parameter, new_parameter
from opwire.nn.initializer import Initializer
from opwire.utils import unique_name
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show

Member = TypeVar("Member")

_LayerTypes = type | list[type] | tuple[type, ...] | None


class Layer:
    """A function with state. Define `forward`, and call the layer.

    An attribute is a parameter, a buffer or a sublayer if it holds a `Parameter`, another tensor
    or a layer. From then on it takes only another of its kind, or None.

    >>> class Scale(Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.weight = self.create_parameter([1], initializer.Constant(2))
    ...     def forward(self, x):
    ...         return self.weight * x
    >>> Scale()(3).tolist(), list(Scale().state_dict())
    ([6.0], ['weight'])
    """

    training = True
    _persistable: frozenset[str] = frozenset()
    """The buffers that belong in the `state_dict`."""

    _hooks: Hooks | None = None
    _full_name = ""
    _stays_wide = False
    """Whether `float16` and `bfloat16` pass over it by default."""

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        self._dtype = dtype or get_default_dtype()
        self._full_name = unique_name.generate(name_scope or _snake_case(type(self).__name__))

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if self._hooks:
            return self._hooks.around_forward(self, inputs, keywords)
        return self.forward(*inputs, **keywords)

    def _forward_unimplemented(self, *inputs: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _forward_unimplemented

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {layer!r}" for name, layer in self._members(Layer)]
        if "\n" in extra:
            extra, lines = "", [extra, *lines]
        below = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({extra}{below}" + ("\n)" if lines else ")")

    def extra_repr(self) -> str:
        """The options that `repr` shows. Define it in a layer of your own."""
        return ""

    def full_name(self) -> str:
        """A name such as `linear_0`, with which the names of its parameters start."""
        return self._full_name or _snake_case(type(self).__name__)

    # Hooks. Each of these methods gives an object whose `remove()` takes the hook off.

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(layer, inputs)` before `forward`. A result replaces the inputs."""
        self._hooks = self._hooks or Hooks()
        return Hook(self._hooks.before, hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Hook:
        """Call `hook(layer, inputs, output)` after `forward`. A result replaces the output."""
        self._hooks = self._hooks or Hooks()
        return Hook(self._hooks.after, hook, prepend, with_kwargs, always_call)

    register_forward_hook = register_forward_post_hook

    def register_state_dict_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(state)` at the end of `state_dict`. A result replaces the state."""
        self._hooks = self._hooks or Hooks()
        return Hook(self._hooks.on_state, hook)

    # Adding members

    def _set_attribute(self, name: str, value: object) -> None:
        """Refuse what would silently drop a member, such as a plain tensor for a parameter."""
        old = vars(self).get(name)
        if isinstance(old, Tensor | Layer) and not isinstance(value, Parameter | None):
            if isinstance(old, Parameter):
                raise InvalidDTypeError(
                    f"{name} is a parameter, so it takes only a Parameter or None, and not a "
                    f"{type(value).__name__}; change its values with {name}.set_value(...), or "
                    "with an op in place under no_grad"
                )
            role, kind = ("sublayer", Layer) if isinstance(old, Layer) else ("buffer", Tensor)
            if not isinstance(value, Layer | kind):
                raise InvalidDTypeError(
                    f"{name} is a {role}, so it takes only a {kind.__name__} or None, and not a "
                    f"{type(value).__name__}"
                )
        object.__setattr__(self, name, value)

    if not TYPE_CHECKING:  # or a type checker would let every misspelling pass
        __setattr__ = _set_attribute

    def create_parameter(
        self,
        shape: Integers,
        attr: Attr = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: PlaceLike | None = None,
    ) -> Any:
        """`opwire.create_parameter`, or None if `attr` is False. Assign it to an attribute."""
        if attr is False:
            return None
        scope, dtype = self.full_name(), dtype or self._dtype
        return new_parameter(scope, shape, dtype, attr, is_bias, default_initializer, device)

    def add_parameter(self, name: str, parameter: Member) -> Member:
        """Set an attribute to a parameter, and give that back."""
        return self._add(name, parameter, Parameter)

    def add_sublayer(self, name: str, sublayer: Member) -> Member:
        """Set an attribute to a layer, and give that back."""
        return self._add(name, sublayer, Layer)

    @aliases(persistent="persistable")
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Set an attribute to a tensor that is no parameter, but is in the `state_dict`."""
        self._add(name, tensor, Tensor)
        self._persistable = (
            self._persistable | {name} if persistable else self._persistable - {name}
        )

    def _add(self, name: str, member: Member, kind: type) -> Member:
        self._check_member(name, member, kind)
        setattr(self, name, member)
        return member

    def _check_member(self, name: str, member: object, kind: type) -> None:
        if not isinstance(name, str) or not name or ("." in name and kind is not Layer):
            raise InvalidArgumentError(f"name: got {show(name)}; expected text with no '.' in it")
        if member is not None and not isinstance(member, kind):
            raise InvalidDTypeError(
                f"{name}: expected a {kind.__name__}, got {type(member).__name__}"
            )

    # Listing members. One that is shared is listed once.

    def named_children(self) -> Iterator[tuple[str, "Layer"]]:
        """The layers directly below this one, with their names."""
        return _unique(self._members(Layer))

    def children(self) -> Iterator["Layer"]:
        """The layers directly below this one."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: "set[Layer] | None" = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, "Layer"]]:
        """All the layers below this one, with their dotted names, but those in `layers_set`."""
        layers = _unique(self._walk(prefix)) if remove_duplicate else self._walk(prefix)
        skipped = {id(layer) for layer in [*(layers_set or ()), *[self] * (not include_self)]}
        return (pair for pair in layers if id(pair[1]) not in skipped)

    def sublayers(self, include_self: bool = False) -> list["Layer"]:
        """All the layers below this one."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    @aliases(recurse="include_sublayers")
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The parameters, with their dotted names."""
        tensors = self._tensors(prefix, include_sublayers, remove_duplicate)
        return (pair for pair in tensors if isinstance(pair[1], Parameter))

    @aliases(recurse="include_sublayers")
    def parameters(self, include_sublayers: bool = True) -> list[Tensor]:
        """The parameters, in the order that they were set."""
        return [x for _, x in self.named_parameters(include_sublayers=include_sublayers)]

    @aliases(recurse="include_sublayers")
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The tensors that are not parameters, with their dotted names."""
        tensors = self._tensors(prefix, include_sublayers, remove_duplicate)
        return (pair for pair in tensors if not isinstance(pair[1], Parameter))

    @aliases(recurse="include_sublayers")
    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The tensors that are not parameters."""
        return [x for _, x in self.named_buffers(include_sublayers=include_sublayers)]

    def get_sublayer(self, target: str) -> "Layer":
        """The layer with this dotted name."""
        layers = dict(self._walk(""))
        if target not in layers:
            raise AttributeError(f"{type(self).__name__} has no sublayer {target!r}")
        return layers[target]

    # Code for Paddle often reads and writes these three, although they are private.

    @property
    def _sub_layers(self) -> MutableMapping[str, Any]:
        return _Members(self, lambda x: isinstance(x, Layer))

    @property
    def _parameters(self) -> MutableMapping[str, Any]:
        return _Members(self, lambda x: isinstance(x, Parameter))

    @property
    def _buffers(self) -> MutableMapping[str, Any]:
        return _Members(self, lambda x: isinstance(x, Tensor) and not isinstance(x, Parameter))

    def _members(self, kind: type[Member]) -> list[tuple[str, Member]]:
        return [(name, x) for name, x in vars(self).items() if isinstance(x, kind)]

    def _walk(self, path: str, above: tuple["Layer", ...] = ()) -> Iterator[tuple[str, "Layer"]]:
        """This layer, and all below it by every path that has no cycle."""
        yield path, self
        for name, layer in self._members(Layer):
            if not any(layer is each for each in (*above, self)):
                yield from layer._walk(_joined(path, name), (*above, self))

    def _tensors(self, prefix: str, recurses: bool, once: bool) -> Iterator[tuple[str, Tensor]]:
        layers = self._walk(prefix) if recurses else [(prefix, self)]
        named = (
            (_joined(path, name), x) for path, layer in layers for name, x in layer._members(Tensor)
        )
        return _unique(named) if once else named

    # State

    @aliases(prefix="structured_name_prefix")
    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """The parameters and the persistable buffers themselves, under their dotted names."""
        state = {} if destination is None else destination
        layers = list(self._walk("")) if include_sublayers else [("", self)]
        for path, layer in layers:
            buffers = (pair for pair in layer._members(Tensor) if pair[0] in layer._persistable)
            for name, x in (*layer._members(Parameter), *buffers):
                state[structured_name_prefix + _joined(path, name)] = x if keep_vars else x.detach()
        for _, layer in reversed(layers) if use_hook else ():
            state = layer._hooks.after_state_dict(state) if layer._hooks else state
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, object], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Take values by name. It gives the names that were missing, and the unknown ones."""
        own = Layer.state_dict(self, use_hook=False)
        if not use_structured_name:
            own = {x.name: x for x in own.values()}
        given = {
            name: to_tensor(state_dict[name], own[name].dtype) for name in own if name in state_dict
        }
        for name, x in given.items():  # all first, so that a refusal changes nothing
            own[name]._check_shape(x._handle, name)
        for name, x in given.items():
            device = own[name]._type.device
            own[name].set_value(x.to(own[name].place) if device or x._type.device else x)
        return [name for name in own if name not in given], [x for x in state_dict if x not in own]

    set_dict = load_dict = set_state_dict

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every layer below."""
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Clear `training` here and in every layer below."""
        Layer.train(self, False)
        return self

    def apply(self, fn: Callable[["Layer"], object]) -> Self:
        """Call `fn` on every layer below this one, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Call `clear_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.clear_grad(set_to_zero)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(
        self,
        device: PlaceLike | DTypeLike | None = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers to a place, and convert those that are floats."""
        for layer in self.sublayers(include_self=True):
            layer._move_own_tensors(device, dtype)
        return self

    def _move_own_tensors(
        self, device: PlaceLike | DTypeLike | None, dtype: DTypeLike | None
    ) -> None:
        with no_grad():
            for _, x in self._members(Tensor):
                moved = x.to(device, dtype)
                if x.is_floating_point():
                    x.data, self._dtype = moved, moved.dtype.name
                else:
                    x.data = x.to(moved.place)
                if x.grad is not None:
                    x.grad = x.grad.to(x)

    def astype(self, dtype: DTypeLike | None = None) -> Self:
        """Convert the parameters and buffers that are floats."""
        return self.to(dtype=dtype)

    def _convert(self, dtype: str, excluded: _LayerTypes) -> Self:
        kept = tuple(excluded) if isinstance(excluded, list | tuple) else excluded
        for layer in self.sublayers(include_self=True):
            if not (layer._stays_wide if kept is None else isinstance(layer, kept)):
                layer._move_own_tensors(None, dtype)
        return self

    def float(self, excluded_layers: _LayerTypes = None) -> Self:
        """`astype("float32")`, but for layers of the excluded classes."""
        return self._convert("float32", excluded_layers or ())

    def double(self) -> Self:
        """`astype("float64")`."""
        return self.astype("float64")

    def half(self) -> Self:
        """`astype("float16")`."""
        return self.astype("float16")

    def float16(self, excluded_layers: _LayerTypes = None) -> Self:
        """`astype("float16")`, but for the excluded classes of layer: by default, `BatchNorm`."""
        return self._convert("float16", excluded_layers)

    def bfloat16(self, excluded_layers: _LayerTypes = None) -> Self:
        """`astype("bfloat16")`, but for the excluded classes of layer: by default, `BatchNorm`."""
        return self._convert("bfloat16", excluded_layers)


class _Members(MutableMapping[str, Any]):
    """The attributes of a layer that are of one kind, as a dictionary that can be written."""

    def __init__(self, layer: Layer, is_of_kind: Callable[[object], bool]) -> None:
        self._attributes, self._is_of_kind = vars(layer), is_of_kind

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, x in self._attributes.items() if self._is_of_kind(x)])

    def __len__(self) -> int:
        return sum(map(self._is_of_kind, self._attributes.values()))

    def __getitem__(self, name: str) -> Any:
        if not self._is_of_kind(self._attributes.get(name)):
            raise KeyError(name)
        return self._attributes[name]

    def __setitem__(self, name: str, member: object) -> None:
        self._attributes[name] = member

    def __delitem__(self, name: str) -> None:
        del self._attributes[name]


def _snake_case(name: str) -> str:
    """As Paddle does it, so that `Conv2DTranspose` gives `conv2d_transpose`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unique(named: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    first: dict[int, tuple[str, Member]] = {}
    for pair in named:
        first.setdefault(id(pair[1]), pair)
    return iter(first.values())
