"""Values as people type them on a command line."""

import ast
import re

import numpy as np

from opwire._arrays import as_array, private_array
from opwire_core import dtypes
from opwire_core.dtypes import Array, DType, Kind, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show
from opwire_core.wire.elements import flatten, read_elements
from opwire_core.wire.json_tensors import read_data, read_value

_WORDS = {
    "true": True,
    "false": False,
    "null": None,
    "none": None,
    "nan": float("nan"),
    "inf": float("inf"),
    "infinity": float("inf"),
}


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        return ast.List([self.visit(item) for item in node.elts])


def read_literal(text: str) -> object:
    """A value as JSON or Python would write it, or a bare word.

    Lists may also be as NumPy prints them, with spaces for commas, or lack their brackets.
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if "," not in text and "{" not in text:
        text = re.sub(r"(?<=[\d.])\s+(?=[-+]\s*[\d.]+(e[-+]?\d+)?j)", "", text)  # as in `1. +2.j`
        text = re.sub(r"(?<=[\w.\])])\s+(?=[-+]?[\w.\[(])", ",", text)
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InvalidArgumentError(
            f"{show(text)} is neither a file nor a literal such as 2, 0.5 or [[1,2],[3,4]]"
        ) from None


def as_operand(value: object, dtype: DType | None, inexact: bool) -> Array | Number:
    """A number, a list, or a tensor as the HTTP API writes it.

    A list of integers is int64, unless an `inexact` dtype is needed, as for a gradient.
    """
    if not isinstance(value, dict):
        shape, items = flatten(value)
        types = set(map(type, items))
        is_complex = complex in types and types <= {int, float, complex}
        if dtype and dtype.kind is Kind.COMPLEX and types <= {int, float, complex}:
            return private_array(value, dtype)
        if dtype and is_complex:
            raise InvalidDTypeError(f"{dtype} can't hold a complex number")
        if dtype:
            return read_data(value, dtype, None)
        if isinstance(value, complex):
            return value
        if shape and (types == {bool} or is_complex):
            return as_array(value)
        if shape and types == {int} and not inexact:
            return read_elements(items, dtypes.int64).reshape(shape)
    tensor = read_value(value)
    if isinstance(tensor, tuple):
        raise InvalidArgumentError("a stored tensor can't be an operand here")
    return with_dtype(np.asarray(tensor), dtype) if dtype else tensor


def with_dtype(array: Array, dtype: DType | None) -> Array:
    """The same values as `dtype`, which may round them only if it is a float or complex."""
    if dtype is None:
        return array
    if array.dtype.kind == "c" and dtype.kind is not Kind.COMPLEX:
        raise InvalidDTypeError(f"{dtype} can't hold a complex number")
    converted = private_array([array], dtype)[0, ...]
    with np.errstate(all="ignore"):
        lost = np.isinf(converted) & np.isfinite(array) if dtype.inexact else converted != array
    if lost.any():
        raise InvalidArgumentError(f"{dtype} can't hold {array[lost][0]}")
    return converted
