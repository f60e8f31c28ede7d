"""Static graphs: values that wait for a feed, and the same graph recorded again once it comes."""

from collections.abc import Mapping, Sequence

from opwire._arrays import private_array
from opwire._graph.sources import from_array, is_python_data
from opwire._graph.tape import check
from opwire._graph.value_types import ValueType, fits
from opwire._graph.values import LazyValue, Placeholder, by_serial
from opwire._paddle.places import PlaceLike, set_device
from opwire._paddle.tensor import Tensor
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError

_is_static = False


def enable_static() -> None:
    """Enter static mode. Ops record a graph in both modes, so only `in_dynamic_mode` can tell.

    >>> enable_static(); in_dynamic_mode()
    False
    >>> disable_static()
    """
    global _is_static
    _is_static = True


def disable_static(place: PlaceLike | None = None) -> None:
    """Leave static mode, and put new tensors on `place` if one is given.

    >>> disable_static(); in_dynamic_mode()
    True
    """
    global _is_static
    if place is not None:
        set_device(place)
    _is_static = False


def in_dynamic_mode() -> bool:
    """Whether static mode is off.

    >>> in_dynamic_mode()
    True
    """
    return not _is_static


def bind(
    outputs: Sequence[LazyValue], feed: Mapping[str, object], device: str | None
) -> list[LazyValue]:
    """The outputs, with every placeholder behind them replaced by its feed."""
    variables: set[LazyValue] = set()
    stack = list(outputs)
    while stack:
        value = stack.pop()
        if value.type.is_variable and value not in variables:
            variables.add(value)
            stack += [arg for arg in value.args if isinstance(arg, LazyValue)]

    bound: dict[LazyValue, LazyValue] = {}
    for value in sorted(variables, key=by_serial):
        if isinstance(value, Placeholder):
            bound[value] = _fed(value, feed, device)
        else:
            assert value.op
            args = tuple(bound.get(x, x) if isinstance(x, LazyValue) else x for x in value.args)
            op = check(value.op.spelling, args)
            bound[value] = LazyValue(op.type, op, args)
            bound[value].site = value.site
    return [bound.get(value, value) for value in outputs]


def check_matches(given: ValueType, declared: ValueType, field: str) -> None:
    if not fits(given.shape, declared.shape):
        raise InvalidShapeError(
            f"{field}: got shape {list(given.shape)}, expected {list(declared.shape)}; "
            "reshape it, or declare -1 for a length that varies"
        )
    if given.dtype is not declared.dtype:
        raise InvalidDTypeError(
            f"{field}: got {given.dtype}, expected {declared.dtype}; "
            f"convert it with .astype({declared.dtype.name!r})"
        )


def _fed(placeholder: Placeholder, feed: Mapping[str, object], device: str | None) -> LazyValue:
    name, declared = placeholder.name, placeholder.type
    if name not in feed:
        raise InvalidArgumentError(
            f"feed: {name!r} is missing from {list(feed)}; "
            f"add it, as a {declared.dtype} array of shape {list(declared.shape)}"
        )
    given = feed[name]
    if isinstance(given, Tensor):
        value = given._handle.value
    else:
        array = private_array(given, declared.dtype if is_python_data(given) else None)
        value = from_array(array, device).value
    check_matches(value.type, declared, f"feed[{name!r}]")
    return value
