"""Ops that only tests have, with signatures of every kind. Each is made of existing ones.

`python -m tests.service.added_ops` is the `opwire` command, with these in its table.
"""

from functools import reduce

from opwire_core import dtypes
from opwire_core.attributes import INTEGERS, Attribute, AttributeType
from opwire_core.errors import InvalidArgumentError
from opwire_core.graph import Op
from opwire_core.ops import OPS
from opwire_core.ops.arithmetic import add, multiply, subtract
from opwire_core.ops.elementwise import full


class Mix(Op):
    """`on` where `mask` is 1, and `off` where it is 0."""

    name = "mix"
    operands = ("mask", "on", "off")
    example = {"mask": {"dtype": "int64", "data": [1, 0]}, "on": [1, 2], "off": [3, 4]}  # noqa: RUF012

    def __call__(self, mask, on, off):
        if mask.dtype is not dtypes.int64:
            raise InvalidArgumentError("mask: it must be int64")
        return add(multiply(mask, on), multiply(subtract(1, mask), off))


class Total(Op):
    """The sum of the terms, less those that `skip` lists."""

    name = "total"
    operands = ("term",)
    variadic = True
    attributes = (Attribute("skip", INTEGERS, "The terms to leave out.", default=()),)
    example = {"term0": [1, 2], "term1": [3, 4]}  # noqa: RUF012

    def __call__(self, *terms, skip):
        weighted = (multiply(term, int(index not in skip)) for index, term in enumerate(terms))
        return reduce(add, weighted)


def _read_text(value):
    if not isinstance(value, str):
        raise InvalidArgumentError("expected text")
    return value


class Count(Op):
    """The length of `text`, in every element of a `shape`."""

    name = "count"
    operands = ()
    attributes = (
        Attribute("text", AttributeType(_read_text, {"type": "string"}), "Any.", default=""),
        Attribute("shape", INTEGERS, "The result's.", default=(1,)),
        Attribute("off", INTEGERS, "Taken off. An operand of `mix` has this name too.", default=()),
    )
    example = {"text": "abc"}  # noqa: RUF012
    differentiable = False

    def __call__(self, text, shape, off):
        return full(len(text) - sum(off), dtypes.int64, shape)


ADDED = {op.name: op for op in (Mix(), Total(), Count())}

if __name__ == "__main__":
    OPS.update(ADDED)
    from opwire_cli import app

    app(prog_name="opwire")
