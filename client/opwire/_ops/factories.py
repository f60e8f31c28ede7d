"""Defining the many functions that share a signature, in a line or so each."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol

from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer
from opwire._ops.signatures import Dims, F, Name, Operand, Out, method
from opwire._tensor.arguments import read_axes
from opwire._tensor.dispatch import call, write_out
from opwire._tensor.tensor import Tensor

P = ParamSpec("P")


class _Definer(Protocol[P]):
    def __call__(
        self, name: str, doc: str, example: tuple[object, ...], op: Callable[..., Tracer] = ...
    ) -> Callable[P, Tensor]: ...


def _definer(
    prototype: Callable[Concatenate[Composite, P], Tensor], **keywords: str
) -> _Definer[P]:
    """A factory of functions that have the signature of `prototype`, less its first parameter."""

    def define(
        name: str, doc: str, example: tuple[object, ...], op: Callable[..., Tracer] | None = None
    ) -> Callable[P, Tensor]:
        """A function and method that applies `op`, or else the server's op of that name.

        `example` has the operands, and then the result. It becomes a doctest in the docstring.
        """
        composite = Composite(op, label=name) if op else primitive(name)
        *operands, result = example
        given = ", ".join(f"to_tensor({x})" if type(x) is list else repr(x) for x in operands)
        function = method(**keywords)(partial(prototype, composite))
        return _named(function, name, doc, f"({given}).tolist()", result)

    return define


def family(
    prototype: Callable[Concatenate[str, P], Tensor], decorate: Callable[[Any], Any]
) -> Callable[[str, str, str, object], Callable[P, Tensor]]:
    """A factory of functions that differ only in their names, which `prototype` takes first.

    It takes a name, a docstring, an example of what follows the name in a call, and its result.
    """
    return lambda name, *doc: _named(decorate(partial(prototype, name)), name, *doc)


def _named(function: F, name: str, doc: str, example: str, result: object) -> F:
    function.__doc__ = f"{doc}\n\n>>> {name}{example}\n{result}"
    function.__name__ = function.__qualname__ = name
    function.__module__ = sys._getframe(2).f_globals["__name__"]  # as `namedtuple` finds it
    return function


def _unary(op: Composite, x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    return write_out(call(op, x), out)


def _binary(op: Composite, x: Operand, y: Operand, name: Name = None, *, out: Out = None) -> Tensor:
    return write_out(call(op, x, y), out)


def _reduction(
    op: Composite,
    x: Tensor,
    axis: Dims = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    parameters = read_axes(axis, op.label), bool(keepdim)
    return write_out(call(Composite(op.function, parameters, label=op.label), x), out)


unary = _definer(_unary, input="x")
binary = _definer(_binary, input="x", other="y")
reduction = _definer(_reduction, input="x", dim="axis")
"""Its `op` takes the axes and `keepdim`, and then the operand."""
