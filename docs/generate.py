"""Writes the two files that follow from the client's definitions: `python docs/generate.py`.

They are the reference, and the stub that shows type checkers the methods of `Tensor`.
"""

import ast
import importlib
import inspect
import re
from pathlib import Path

import opwire
from opwire._tensor.methods import Methods

ROOT = Path(__file__).parents[1]
SUBMODULES = (
    "nn",
    "nn.functional",
    "nn.initializer",
    "linalg",
    "device",
    "static",
    "jit",
    "autograd",
    "amp",
    "nn.utils",
    "optimizer",
    "optimizer.lr",
    "regularizer",
    "io",
    "metric",
    "utils.unique_name",
    "paddle",
)
HEADING = """# Reference

<!-- fmt:off -->

`python docs/generate.py` makes this page from the docstrings. An argument called `name` is accepted
and ignored, and `out` is a tensor to write the result into. The bridges are described in
[PyTorch and JAX](frameworks.md), and the checker in [its own page](testing.md).
"""
STUB_HEADING = """# Made by `python docs/generate.py`. Don't edit it.
# ruff: noqa: E501
# fmt: off
from opwire._ops.signatures import Dims, Name, Operand, Out
from opwire._ops.sorting import _TopK
from opwire._tensor.arguments import Integer, Integers
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.tensor import Tensor

class Methods:
"""


def method_stub():
    methods = {name: x for name, x in vars(Methods).items() if inspect.isfunction(x)}
    lines = (f"    def {name}{_typed_parameters(methods[name])}: ...\n" for name in sorted(methods))
    return STUB_HEADING + "".join(lines)


def _typed_parameters(method):
    """Its signature, with the annotations as the source has them, and `self` first."""
    written = inspect.unwrap(method)
    definition = ast.parse(inspect.getsource(getattr(written, "func", written))).body[0]
    arguments, taken = definition.args, inspect.signature(method).parameters
    arguments.args = [ast.arg("self"), *[x for x in arguments.args if x.arg in taken][1:]]
    keywords = [
        x
        for x in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        if x[0].arg in taken
    ]
    arguments.kwonlyargs, arguments.kw_defaults = [x for x, _ in keywords], [x for _, x in keywords]
    # A `TypeGuard` would narrow an argument, and not `self`.
    returns = re.sub(r"TypeGuard.*", "bool", ast.unparse(definition.returns))
    return f"({ast.unparse(arguments)}) -> {returns}"


def reference():
    parts, seen = [HEADING], {}
    for module in [opwire, *(importlib.import_module(f"opwire.{name}") for name in SUBMODULES)]:
        parts += [f"## `{module.__name__}`\n", _body(module)]
        members = {name: x for name, x in vars(module).items() if _is_listed(module, name, x)}
        for name in sorted(
            members, key=lambda name: (name != members[name].__name__, name.lower())
        ):
            path = f"{module.__name__}.{name}"
            if (first := seen.setdefault(members[name], path)) == path:
                parts += _entry(path, members[name], "###")
            else:
                parts.append(f"### `{path}`\n\nThe same as `{first}`.\n")
    return "\n".join(filter(None, parts))


def _is_listed(module, name, member):
    is_definition = inspect.isfunction(member) or inspect.isclass(member)
    return is_definition and (name in module.__all__ or (module is opwire and name[0] != "_"))


def _entry(path, member, level):
    yield f"{level} `{path}{_parameters(member)}`\n"
    if hasattr(member, "is_method"):
        yield "Also a method of `Tensor`.\n"
    yield _body(member)
    if inspect.isclass(member) and not issubclass(member, Exception):
        # A subclass of a public class lists only what it adds.
        public = [x for x in member.__mro__[1:] if "._" not in x.__module__]
        owners = [x for x in member.__mro__ if not any(issubclass(base, x) for base in public)]
        attributes = {name: x for owner in owners for name, x in vars(owner).items()}
        for name, each in sorted(attributes.items()):
            is_definition = inspect.isfunction(each) or isinstance(each, property)
            if is_definition and name[0] != "_" and not hasattr(each, "is_method"):
                yield from _entry(f"{member.__name__}.{name}", each, "####")


def _parameters(member):
    if isinstance(member, property) or (inspect.isclass(member) and issubclass(member, Exception)):
        return ""
    given = inspect.signature(member).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(plain))


def _body(member):
    """The docstring as Markdown, with its examples fenced and its arguments in a list."""
    paragraphs = []
    for text in filter(None, inspect.cleandoc(member.__doc__ or "").split("\n\n")):
        if text.startswith(">>>"):
            text = f"```pycon\n{text}\n```"
        elif text.startswith("Args:"):
            text = re.sub(r"(?m)^    (\w+):", r"- `\1`:", text.removeprefix("Args:\n"))
        paragraphs.append(text + "\n")
    return "\n".join(paragraphs)


FILES = {"docs/reference.md": reference, "client/opwire/_tensor/methods.pyi": method_stub}

if __name__ == "__main__":
    for name, make in FILES.items():
        (ROOT / name).write_text(make(), encoding="utf-8")
