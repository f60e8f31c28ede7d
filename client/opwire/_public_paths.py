"""Naming public objects by their public paths, which is how a pickle refers to them.

The private modules are then free to move.
"""

import copyreg
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from opwire_core.errors import (
    MalformedRequestError,
    MethodNotAllowedError,
    NotFoundError,
    OpwireError,
)


def publish(namespace: Mapping[str, Any], names: Sequence[str]) -> None:
    """Make a module the home of each function and class among `names` that has no public one."""
    for name in names:
        _adopt(namespace[name], namespace["__name__"], name)
    for name in names:
        if inspect.isclass(cls := namespace[name]):
            for owner in cls.__mro__:
                for attribute, member in vars(owner).items():
                    if inspect.isfunction(member):
                        _adopt(member, cls.__module__, f"{name}.{attribute}")


def _adopt(member: Any, module: str, path: str) -> None:
    is_named = inspect.isfunction(member) or inspect.isclass(member)
    if is_named and _is_private(member.__module__):
        member.__module__, member.__qualname__ = module, path


def _is_private(module: str) -> bool:
    return module.startswith(("opwire._", "opwire.nn._", "opwire_core."))


def _as_root_error(error: OpwireError) -> tuple[Any, ...]:
    return OpwireError, error.args, {"code": error.code, "status": error.status}


# A server's reply can raise these too, and users know them only as an `OpwireError` with a code.
for _private in MalformedRequestError, MethodNotAllowedError, NotFoundError:
    copyreg.pickle(_private, _as_root_error)
