"""Declaring a layer that only keeps the options of a function."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from opwire._ops.signatures import F, aliases
from opwire.nn._layer import Layer

_ALIASES = {"dim": "axis", "lambd": "threshold", "return_indices": "return_mask"}


class Stateless(Layer):
    """`class ELU(Stateless, function=elu)` has the options of `elu`, and calls it with them.

    The function's first `inputs` parameters belong to `forward`, and the others to `__init__`.
    Where Paddle's layer has fewer of those, or another order, `options` names them. A function
    that takes `training` gets the layer's.

    Scripts read and change an option by the attribute that Paddle keeps it in. That is `_prefix`
    and its name, unless a keyword such as `kernel_size="ksize"` gives another.
    """

    _function: Callable[..., Any]
    _options: dict[str, str]
    """The attribute of each option."""
    _prefix = "_"
    _takes_training: bool

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__()

    def __init_subclass__(
        cls,
        function: Callable[..., Any] | None = None,
        inputs: int = 1,
        options: str = "",
        **attributes: str,
    ) -> None:
        if function is None:  # It is a user's subclass.
            return
        taken = inspect.signature(function).parameters
        names = options.split() or [x for x in [*taken][inputs:] if x not in ("out", "training")]
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        signature = inspect.Signature([own, *(taken[name] for name in names)])

        @aliases(**{alias: name for alias, name in _ALIASES.items() if name in names})
        def __init__(self: Stateless, *args: Any, **keywords: Any) -> None:
            try:
                given = signature.bind(self, *args, **keywords)
            except TypeError as error:
                raise TypeError(f"{cls.__name__}(): {error}") from None
            given.apply_defaults()
            Layer.__init__(self)
            for name, attribute in cls._options.items():
                setattr(self, attribute, given.arguments[name])

        vars(__init__)["__signature__"] = signature
        __init__.__module__ = cls.__module__
        cls._options = {x: attributes.get(x, cls._prefix + x) for x in names if x != "name"}
        cls._takes_training = "training" in taken
        cls.__doc__ = cls.__doc__ or f"`functional.{function.__name__}`, as a layer."
        for name, member in ("__init__", __init__), ("_function", staticmethod(function)):
            setattr(cls, name, member)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        for name, attribute in self._options.items():
            keywords[name] = getattr(self, attribute)
        if self._takes_training:
            keywords["training"] = self.training
        return self._function(*inputs, **keywords)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, x)}" for name, x in self._options.items())


class PublicOptions(Stateless):
    """For the layers whose attributes have no underscore in Paddle."""

    _prefix = ""


def for_sequences(layer: F) -> F:
    """Give a class a copy of the `__init__` that it inherits, whose `data_format` is "NCL"."""
    cls: Any = layer
    init = cls.__init__
    own = cls.__init__ = FunctionType(init.__code__, init.__globals__, closure=init.__closure__)
    own.__defaults__ = tuple("NCL" if x == "NCHW" else x for x in init.__defaults__ or ())
    own.__kwdefaults__ = init.__kwdefaults__ and init.__kwdefaults__ | {"data_format": "NCL"}
    return layer
