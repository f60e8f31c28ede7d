"""`opwire run`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

import opwire
from opwire_cli.connection import ApiKey, Device, Url
from opwire_cli.failure import fail, one_line_errors
from opwire_cli.operands import read_literal, read_operand, save
from opwire_core import ops
from opwire_core.attributes import FLAG, Attribute
from opwire_core.dtypes import Array
from opwire_core.errors import InvalidArgumentError, OpwireError, suggest
from opwire_core.examples import usual_dtypes
from opwire_core.graph import Op
from opwire_core.requests import takes_operands
from opwire_core.wire import json_tensors

PARSER_SETTINGS = {"ignore_unknown_options": True}
"""Typer leaves unknown options to `_split`: each op has its own, and `-2` is an operand."""


def _flags(op: Op) -> dict[str, Attribute]:
    return {f"--{each.name.replace('_', '-')}": each for each in op.attributes}


def _usage(op: Op) -> str:
    operands = [name.upper() + "..." * op.variadic for name in op.operands]
    return " ".join([op.name, *operands, *_flags(op)])


EPILOG = "\n\n".join(
    [
        "Ops: " + "; ".join(map(_usage, ops.OPS.values())) + ".",
        "opwire run divide '[7, -7]' 2 --rounding-mode floor",
        "opwire run cumprod x.npy --dim 0 --exclusive --grad -o dx.npy",
    ]
)


def run(
    op: Annotated[str, typer.Argument(metavar="OP", help="The op's name.", show_default=False)],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OPERAND]... [--ATTR V]...",
            help="Operands, each a .npy file or a literal such as 2 or '[1.5, 2]', and attributes.",
            show_default=False,
        ),
    ] = None,
    grad: Annotated[bool, typer.Option("--grad", help="Give the gradients instead.")] = False,
    grad_out: Annotated[
        str | None,
        typer.Option(metavar="OPERAND", help="The gradient in the result; default ones."),
    ] = None,
    wrt: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Give these operands' gradients alone.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Save as .npy, or several as .npz."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the HTTP API's reply.")] = False,
    url: Url = None,
    api_key: ApiKey = None,
    device: Device = None,
) -> None:
    """Run one op on .npy files or literals, and print or save the result."""
    grad = grad or grad_out is not None or wrt is not None
    with one_line_errors(), Console(stderr=True).status("Running"):
        definition = ops.lookup(op)
        if definition.operands and not words:
            fail(f"the operands are missing; the form is: {_usage(definition)}", status=2)
        operands, attrs = _split(definition, words or ())
        values = [
            read_operand(text, inexact=grad and _has_gradient(definition, index))
            for index, text in enumerate(operands)
        ]
        with opwire.Client(url, api_key=api_key, device=device) as client:
            if grad:
                seed = None if grad_out is None else read_operand(grad_out)
                names = wrt.replace(",", " ").split() if wrt else None
                results = client.backward(op, *values, grad_out=seed, wrt=names, **attrs)  # type: ignore[arg-type]
            else:
                results = {"out": client.run(op, *values, **attrs)}
        if output is not None:
            if len(results) > 1 and output.suffix.lower() != ".npz":
                raise InvalidArgumentError(
                    f"{output} can hold one of the {len(results)} gradients; "
                    "name a .npz file, or give --wrt"
                )
            save(output, results)
    if as_json:
        sys.stdout.buffer.write(
            json_tensors.encode({"grads": results} if grad else results) + b"\n"
        )
    elif output is None:
        Console().print(_table(results, "gradient in " if grad else ""))


def _has_gradient(op: Op, index: int) -> bool:
    """Whether this operand is usually a float, and not an index or a mask."""
    name = op.operand_names(1)[0 if op.variadic else index]
    return usual_dtypes(op)[name].inexact


def _takes_lists(attribute: Attribute) -> bool:
    schema = attribute.type.schema
    return any(choice.get("type") == "array" for choice in schema.get("anyOf", [schema]))


def _split(op: Op, words: Sequence[str]) -> tuple[list[str], dict[str, object]]:
    """The operands, and the attributes. A flag needs no value."""
    attributes = _flags(op)
    operands: list[str] = []
    attrs: dict[str, object] = {}
    pending = list(reversed(words))
    while pending:
        if not (word := pending.pop()).startswith("--"):
            operands.append(word)
            continue
        flag, _, text = word.partition("=")
        attribute = attributes.get(flag.replace("_", "-"))
        if attribute is None:
            raise InvalidArgumentError(f"{op.name} has no {flag}; {suggest(flag, attributes)}")
        is_flag = attribute.type is FLAG
        if not text and pending and (not is_flag or pending[-1].lower() in ("true", "false")):
            text = pending.pop()
        # As in `--axis 0 1`. Before the operands are complete, a number is one of them.
        takes_more = _takes_lists(attribute) and takes_operands(op, len(operands))
        while takes_more and pending and not pending[-1].startswith("--"):
            text += f" {pending.pop()}"
        if not text and not is_flag:
            raise InvalidArgumentError(f"{flag} needs a value. {attribute.description}")
        try:
            value = text if attribute.type.takes(text) else read_literal(text or "true")
            attrs[attribute.name] = value
        except OpwireError as error:
            raise error.at(flag) from None
    if not takes_operands(op, len(operands)):
        raise InvalidArgumentError(
            f"got {len(operands)} operands, but the form is: {_usage(op)} (quote any spaces)"
        )
    return operands, attrs


def _table(results: dict[str, Array], prefix: str) -> Table:
    table = Table("", "dtype", "shape", box=None, header_style="dim")
    table.add_column("values", overflow="fold")
    for name, array in results.items():
        values = np.array2string(array, separator=", ", floatmode="unique")
        table.add_row(prefix + name, array.dtype.name, Text(str(list(array.shape))), Text(values))
    return table
