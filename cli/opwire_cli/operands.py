"""Operands and attributes as people type them on a command line, and `.npy` files."""

import ast
import os
import re
import tempfile
from pathlib import Path

import numpy as np

from opwire._arrays import as_array
from opwire_core import dtypes
from opwire_core.dtypes import Array, Number
from opwire_core.errors import InvalidArgumentError, OpwireError, show
from opwire_core.wire.elements import flatten, read_elements
from opwire_core.wire.json_tensors import read_value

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


def read_operand(text: str, inexact: bool = False) -> Array | Number:
    """A `.npy` file, a number, a list, or a tensor as the HTTP API writes it.

    A list of integers is int64, unless an `inexact` dtype is needed, as for a gradient.
    """
    if text.lower().endswith((".npy", ".npz")) or os.path.exists(text):
        return load(Path(text).expanduser())
    if re.fullmatch(r"\s*[-+]?(\d+,\d+|\d{1,3}(,\d{3})+(\.\d*)?)\s*", text):
        raise InvalidArgumentError(
            f"{show(text)} is ambiguous; write a list in brackets, or a number with no commas"
        )
    value = read_literal(text)
    if isinstance(value, complex):
        return value
    if isinstance(value, str):
        raise InvalidArgumentError(f"{show(text)} is neither a file nor a number")
    if isinstance(value, list):
        shape, items = flatten(value)
        types = set(map(type, items))
        if types == {bool} or (complex in types and types <= {int, float, complex}):
            return np.array(items).reshape(shape)
        if types == {int} and not inexact:
            return read_elements(items, dtypes.int64).reshape(shape)
    tensor = read_value(value)
    if isinstance(tensor, tuple):
        raise InvalidArgumentError("a stored tensor can't be an operand here")
    return tensor


def load(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InvalidArgumentError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise InvalidArgumentError(f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype == np.dtype("V2"):  # how NumPy saves bfloat16, which the format can't name
        array = array.view(dtypes.bfloat16.numpy)
    try:
        return as_array(array)
    except OpwireError as error:
        raise error.at(str(path)) from None


def save(path: Path, arrays: dict[str, Array]) -> None:
    """Write one array as `.npy`, or several as `.npz`. The file is replaced whole or not at all."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InvalidArgumentError(f"can't write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            unfinished = Path(folder, "unfinished")
            with unfinished.open("wb") as file:
                if path.suffix.lower() == ".npz":
                    np.savez(file, allow_pickle=False, **arrays)
                else:
                    np.save(file, next(iter(arrays.values())), allow_pickle=False)
            unfinished.replace(target)
    except OSError as error:
        raise InvalidArgumentError(f"can't write {path}: {error.strerror}") from None
