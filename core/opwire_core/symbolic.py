"""Integers that record how they were computed, so that work on shapes can be replayed.

A `SymInt` has an ordinary value, its *hint*, and code runs on it as on that int. Its arithmetic is
recorded in a `ShapeEnv`. Each comparison is answered from the hints, and leaves a *guard* there.
A replay on new inputs either fails a guard, or gives what the same code would have given.
PyTorch's dynamic shapes work in the same way, and have the same words.

Any use that needs a real int, such as `range(n)`, guards that `n` keeps its value. That is safe,
but the replay then serves no other value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, cast

from opwire_core.dtypes import DType

_INEXACT = frozenset({float, complex})


class _Entry(NamedTuple):
    function: Callable[..., Any]
    args: tuple[int, ...]
    """Places in the environment's values."""
    place: int
    expected: bool | None
    """What a guard must give. None for any other entry."""


class ShapeEnv:
    """The recorded arithmetic and guards.

    No entry is repeated, so a model's identical layers add nothing to it. `static` has the types
    that never hold a `SymInt`, which `capture` need not look into.
    """

    def __init__(self, inputs: Sequence[int], static: Collection[type] = ()) -> None:
        self._static = {int, bool, str, type(None), DType, *static}
        self._values: list[Any] = list(inputs)
        self._entries: list[_Entry] = []
        self._places: dict[Hashable, int] = {}
        self._seen: dict[int, tuple[object, int | None]] = {}
        """The place of each object that `capture` has met, with the object, to keep its ID."""
        self.inputs = [cast(int, SymInt(self, place, hint)) for place, hint in enumerate(inputs)]

    def __len__(self) -> int:
        return len(self._values)

    def replay(self, inputs: Sequence[int]) -> list[Any] | None:
        """The value at every place for these inputs, or None if a guard fails."""
        values = [*inputs, *self._values[len(inputs) :]]
        get = values.__getitem__
        for function, args, place, expected in self._entries:
            values[place] = result = function(*map(get, args))
            if expected is not None and result is not expected:
                return None
        return values

    def capture(self, value: object) -> int:
        """Record how to build a nest of tuples, dicts and dataclasses. Gives its place."""
        place = self._dynamic_place(value)
        return self._constant(value) if place is None else place

    def hint_at(self, place: int) -> Any:
        return self._values[place]

    def close(self, result: int) -> None:
        """Drop what only recording needs, and what neither a guard nor this place depends on."""
        needed, kept = {result}, []
        for entry in reversed(self._entries):
            if entry.place in needed or entry.expected is not None:
                needed.update(entry.args)
                kept.append(entry)
        self._entries = kept[::-1]
        self._places.clear()
        self._seen.clear()
        self.inputs.clear()

    def record(self, function: Callable[..., Any], *args: object, is_guard: bool = False) -> int:
        return self._apply(function, tuple(map(self.capture, args)), is_guard)

    def _apply(self, function: Callable[..., Any], args: tuple[int, ...], is_guard: bool) -> int:
        if (place := self._places.get((function, args))) is None:
            result = function(*map(self._values.__getitem__, args))
            place = self._places[function, args] = len(self._values)
            self._values.append(result)
            self._entries.append(_Entry(function, args, place, result if is_guard else None))
        return place

    def _constant(self, value: object) -> int:
        key: Hashable = id(value)
        # Equal constants are one, but for floats, since 0.0 equals -0.0.
        if _INEXACT.isdisjoint(map(type, value if isinstance(value, tuple) else [value])):
            try:  # noqa: SIM105 (`suppress` would take most of this method's time)
                key = hash(value), type(value), value
            except TypeError:
                pass
        if (place := self._places.get(key)) is None:
            place = self._places[key] = len(self._values)
            self._values.append(value)
        return place

    def _dynamic_place(self, value: object) -> int | None:
        """None if no `SymInt` is anywhere in the value."""
        if type(value) is SymInt:
            assert value.env is self
            return value.place
        if type(value) in self._static:
            return None
        if seen := self._seen.get(id(value)):
            return seen[1]
        place, (build, parts) = None, _take_apart(value)
        places = [None if type(x) in self._static else self._dynamic_place(x) for x in parts]
        if places.count(None) < len(places):
            pairs = zip(parts, places, strict=True)
            args = [self._constant(part) if own is None else own for part, own in pairs]
            place = self._apply(build, tuple(args), False)
        self._seen[id(value)] = value, place
        return place


def _take_apart(value: Any) -> tuple[Callable[..., Any], Sequence[object]]:
    if isinstance(value, tuple):
        return _tuple if type(value) is tuple else type(value), value
    if type(value) is dict:
        return _dict, [*value, *value.values()]
    return type(value), [getattr(value, x) for x in getattr(value, "__dataclass_fields__", ())]


def _tuple(*items: object) -> tuple[object, ...]:
    return items


def _dict(*keys_then_values: object) -> dict[object, object]:
    half = len(keys_then_values) // 2
    return dict(zip(keys_then_values[:half], keys_then_values[half:], strict=True))


def _remembered(method: Callable[[SymInt, object], Any]) -> Callable[[SymInt, object], Any]:
    """Alike layers repeat nearly every operation, and a look-up is far quicker than recording."""

    def quick(self: SymInt, other: object) -> Any:
        if type(other) is int:
            key: Hashable = method, other
        elif type(other) is SymInt:
            key = other.place, method
        else:
            return method(self, other)
        if (result := self.results.get(key)) is None:
            result = self.results[key] = method(self, other)
        return result

    return quick


def _arithmetic(
    function: Callable[[int, int], int], identity: int | None = None, reflected: bool = False
) -> Callable[[SymInt, object], Any]:
    def method(self: SymInt, other: object) -> Any:
        if type(other) is not SymInt:
            if not isinstance(other, int):
                return function(*((other, int(self)) if reflected else (int(self), other)))
            if other == identity:
                return self
            if other == 0 and function is operator.mul:
                return 0
        args = (other, self) if reflected else (self, other)
        return _applied(self.env, function, *args)

    return _remembered(method)


def _comparison(function: Callable[[int, int], bool]) -> Callable[[SymInt, object], Any]:
    def method(self: SymInt, other: object) -> Any:
        if type(other) is SymInt and other.place == self.place:
            return function(0, 0)
        if not isinstance(other, SymInt | int | float):
            return NotImplemented
        return self.env.hint_at(self.env.record(function, self, other, is_guard=True))

    return _remembered(method)


def _specializing(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(int(self), name)(*map(_real, args))


def _real(value: object) -> object:
    return int(value) if isinstance(value, SymInt) else value


def _applied(env: ShapeEnv, function: Callable[..., int], *args: object) -> int:
    place = env.record(function, *args)
    return cast(int, SymInt(env, place, env.hint_at(place)))


class SymInt:
    __slots__ = ("env", "hint", "place", "results")

    def __init__(self, env: ShapeEnv, place: int, hint: int) -> None:
        self.env, self.place, self.hint = env, place, hint
        self.results: dict[Hashable, Any] = {}

    __add__ = __radd__ = _arithmetic(operator.add, 0)
    __mul__ = __rmul__ = _arithmetic(operator.mul, 1)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0), _arithmetic(operator.sub, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, 1)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.env.record(operator.eq, self, self.hint, is_guard=True)
        return self.hint

    def __hash__(self) -> int:
        """A look-up that finds an equal key is guarded. One that finds none is not.

        So sets and dicts may only merge equal things where leaving them apart would be right too.
        """
        return hash(self.hint)

    def __repr__(self) -> str:
        return repr(self.hint)


for _name in ("abs", "and", "divmod", "rdivmod", "lshift", "rshift", "pow", "truediv", "rtruediv"):
    setattr(SymInt, f"__{_name}__", _specializing(f"__{_name}__"))
SymInt.bit_length = _specializing("bit_length")  # type: ignore[attr-defined]


def hint(number: int) -> int:
    """The present value, with no guard. Use it only to choose among ways that are all correct."""
    return number.hint if isinstance(number, SymInt) else number


def estimate(number: int, up_to: int) -> int:
    """The hint, guarded only by `number <= up_to`. Past that bound, its exact value is guarded."""
    return hint(number) if number <= up_to else int(number)


def minimum(a: int, b: int) -> int:
    """As `min`, but with no guard on which is less."""
    return _unguarded(min, a, b)


def maximum(a: int, b: int) -> int:
    return _unguarded(max, a, b)


def _unguarded(function: Callable[[int, int], int], *args: int) -> int:
    for each in args:
        if isinstance(each, SymInt):
            return _applied(each.env, function, *args)
    return function(*args)
