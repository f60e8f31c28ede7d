"""Layers that hold other layers, or parameters."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from opwire._namespaces import export
from opwire._ops.signatures import aliases
from opwire.nn._layer import Layer, Member
from opwire.nn._parameter import Parameter
from opwire_core.errors import InvalidDTypeError


class _List(Layer):
    """Members of one kind, named by their positions. None may hold a place."""

    _kind: type[Any] = Layer

    def _entries(self) -> list[tuple[str, Any]]:
        return [
            (name, x)
            for name, x in vars(self).items()
            if isinstance(x, self._kind) or (x is None and name.isdigit())
        ]

    def __iter__(self) -> Iterator[Any]:
        return (member for _, member in self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __getitem__(self, index: Any) -> Any:
        """By position, slice or name."""
        members = self._entries()
        if isinstance(index, str):
            return dict(members)[index]
        if isinstance(index, slice):
            return type(self)().extend(member for _, member in members[index])
        return members[index][1]

    def __setitem__(self, index: int | str, member: Any) -> None:
        name = index if isinstance(index, str) else self._entries()[index][0]
        self._add(name, self._checked(member), self._kind)

    def __delitem__(self, index: Any) -> None:
        if isinstance(index, str):
            return delattr(self, index)
        members = self._entries()
        del members[index]
        return self._refill(members)

    @aliases(module="sublayer")
    def append(self, sublayer: Any) -> Self:
        """Add a member at the end."""
        position = len(self)
        while str(position) in vars(self):  # A `Sequential` may have given that name.
            position += 1
        self[str(position)] = sublayer
        return self

    @aliases(modules="sublayers")
    def extend(self, sublayers: Iterable[Any]) -> Self:
        """Add members at the end."""
        for member in sublayers:
            self.append(member)
        return self

    def __iadd__(self, sublayers: Iterable[Any]) -> Self:
        return self.extend(sublayers)

    @aliases(module="sublayer")
    def insert(self, index: int, sublayer: Any) -> Self:
        """Add a member before the one at `index`."""
        members = self._entries()
        members.insert(index, (str(index), self._checked(sublayer)))
        self._refill(members)
        return self

    def _checked(self, member: Any) -> Any:
        if not isinstance(member, self._kind | None):
            raise InvalidDTypeError(
                f"expected a {self._kind.__name__}, got {type(member).__name__}"
            )
        return member

    def _refill(self, members: list[tuple[str, Any]]) -> None:
        """Hold just these. Those that had a number for a name are numbered anew."""
        for name, _ in self._entries():
            delattr(self, name)
        for position, (name, member) in enumerate(members):
            self[str(position) if name.lstrip("-").isdigit() else name] = member


class LayerList(_List):
    """A list whose layers are sublayers, named by their positions.

    >>> [name for name, _ in LayerList([opwire.nn.ReLU(), opwire.nn.Tanh()]).named_children()]
    ['0', '1']
    """

    @aliases(modules="sublayers")
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(sublayers or ())


class ParameterList(_List):
    """A list whose tensors are parameters, named by their positions."""

    _kind = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(parameters or ())


class Sequential(_List):
    """Layers that are applied in turn. They may be given with names, as pairs or in a dict.

    >>> Sequential(opwire.nn.ReLU(), opwire.nn.Sigmoid())(opwire.to_tensor([-3.0])).tolist()
    [0.5]
    """

    def __init__(self, *layers: Layer | tuple[str, Layer] | dict[str, Layer]) -> None:
        super().__init__()
        for each in layers:
            if isinstance(each, tuple | list | dict):
                for name, layer in each.items() if isinstance(each, dict) else [each]:
                    self.add_sublayer(name, layer)
            else:
                self.append(each)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


_Items = Mapping[str, Any] | Iterable[tuple[str, Any]]


class _Dict(Layer, MutableMapping[str, Any]):
    """Members of one kind, by name.

    A key such as "train" or "values" would hide a method if it were an attribute. So such a key is
    stored with a dot before it, which `_members` takes off.
    """

    _kind: type[Any] = Layer
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _members(self, kind: type[Member]) -> list[tuple[str, Member]]:
        return [(name.removeprefix("."), member) for name, member in super()._members(kind)]

    def _stored_as(self, key: str) -> str:
        return f".{key}" if hasattr(type(self), key) else key

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._members(self._kind)))

    def __len__(self) -> int:
        return len(self._members(self._kind))

    def __getitem__(self, key: str) -> Any:
        return dict(self._members(self._kind))[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._check_member(key, member, self._kind)
        setattr(self, self._stored_as(key), member)

    def __delitem__(self, key: str) -> None:
        del vars(self)[self._stored_as(key)]


class LayerDict(_Dict):
    """A dict whose layers are sublayers.

    >>> list(LayerDict({"head": opwire.nn.Linear(2, 1)}).state_dict())
    ['head.weight', 'head.bias']
    """

    @aliases(modules="sublayers")
    def __init__(self, sublayers: _Items | None = None) -> None:
        super().__init__()
        self.update(sublayers or ())

    @aliases(modules="sublayers")
    def update(self, sublayers: _Items) -> None:  # type: ignore[override]
        """Add or replace layers, from a dict or from pairs."""
        super().update(sublayers)


class ParameterDict(_Dict):
    """A dict whose tensors are parameters."""

    _kind = Parameter

    def __init__(self, parameters: _Items | None = None) -> None:
        super().__init__()
        self.update(parameters or ())


export(globals())
