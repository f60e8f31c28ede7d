"""A program: a graph written as steps, with the values that it starts from."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opwire_core import dtypes
from opwire_core.dtypes import Array, Number
from opwire_core.graph import TensorType

Value = Array | Number
"""An input: a C-contiguous, aligned array in the machine's byte order, or a weak number."""

GRAD = "grad"


class Step(NamedTuple):
    op: str
    """The name of a public op, or `GRAD`."""
    args: tuple[str, ...]
    attrs: tuple[tuple[str, Hashable], ...]
    out: str
    label: str
    """What error messages call this step."""


@dataclass(frozen=True)
class Program:
    inputs: Mapping[str, Value]
    steps: tuple[Step, ...]
    fetch: tuple[str, ...]
    device: str | None = None


def type_of(array: Array) -> TensorType:
    return TensorType(dtypes.from_numpy(array.dtype), array.shape)
