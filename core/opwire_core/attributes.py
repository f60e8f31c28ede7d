"""Attributes of ops: how each kind is read from a request, and its JSON Schema."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, LimitExceededError, OpwireError, show, suggest
from opwire_core.limits import MAX_LIST


@dataclass(frozen=True)
class AttributeType:
    read: Callable[[object], Hashable]
    schema: Mapping[str, Any]

    def takes(self, value: object) -> bool:
        try:
            self.read(value)
        except OpwireError:
            return False
        return True


@dataclass(frozen=True)
class Attribute:
    name: str
    type: AttributeType
    description: str
    default: Hashable = None
    required: bool = False
    alias: str | None = None
    """Another name that a request may give it by."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.alias) if self.alias else (self.name,)

    def read(self, fields: Mapping[str, object]) -> Hashable:
        """This attribute's value among `fields`. A null is the same as none."""
        name, value = self.name, fields.get(self.name)
        if self.alias and (other := fields.get(self.alias)) is not None:
            if value is not None:
                raise InvalidArgumentError(f"{self.alias} is another name for {name}; give one")
            name, value = self.alias, other
        try:
            if value is not None:
                return self.type.read(value)
            if self.required:
                raise InvalidArgumentError(f"this attribute is required. {self.description}")
        except OpwireError as error:
            raise error.at(name) from None
        return self.default

    def schema(self) -> dict[str, Any]:
        if self.required:
            return {**self.type.schema, "description": self.description}
        choices = [self.type.schema, {"type": "null"}]
        return {"anyOf": choices, "default": self.default, "description": self.description}


def read_integer(value: object) -> int:
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer():
        return int(value)
    raise InvalidArgumentError(f"expected an integer, got {show(value)}")


def read_integers(value: object) -> tuple[int, ...]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_LIST:
        raise LimitExceededError.past(
            "max_list", f"{len(values)} entries are past the limit of {MAX_LIST}"
        )
    return tuple(map(read_integer, values))


def read_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgumentError(f"expected true or false, got {show(value)}")
    return value


def one_of(*choices: str) -> AttributeType:
    def read(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise InvalidArgumentError(
                f"got {show(value)}, expected {' or '.join(map(repr, choices))}"
            )
        return value

    return AttributeType(read, {"type": "string", "enum": list(choices)})


_INTEGER_LIST = {"type": "array", "items": {"type": "integer"}, "maxItems": MAX_LIST}

INTEGER = AttributeType(read_integer, {"type": "integer"})
INTEGERS = AttributeType(read_integers, {"anyOf": [{"type": "integer"}, _INTEGER_LIST]})
FLAG = AttributeType(read_flag, {"type": "boolean"})
DTYPE = AttributeType(dtypes.parse, {"type": "string", "examples": list(map(str, dtypes.ALL))})


def check_fields(fields: Mapping[str, object], known: Collection[str], noun: str = "field") -> None:
    for name in fields:
        if name not in known:
            raise InvalidArgumentError(f"unknown {noun} {show(name)}; {suggest(name, known)}")


def normalize_axis(axis: int, rank: int, name: str) -> int:
    if not -rank <= axis < rank:
        allowed = f"expected {-rank} to {rank - 1}" if rank else "a 0-d tensor has no axes"
        raise InvalidArgumentError(f"{name}: {show(axis)} is out of range; {allowed}")
    return axis % rank
