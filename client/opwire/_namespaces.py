"""Building the public modules from the private ones, so that no name is written out twice."""

import copyreg
import inspect
import sys
from importlib import import_module
from typing import Any

from opwire._missing_names import PUBLISHED, advice_on
from opwire_core.errors import (
    MalformedRequestError,
    MethodNotAllowedError,
    NotFoundError,
    OpwireError,
)


def export(namespace: dict[str, Any]) -> dict[str, Any]:
    """Make `import *` of a private module give just the public names that it defines.

    Type checkers read a star import in the same way. It gives those functions and classes by name.
    """
    own = {
        name: member
        for name, member in namespace.items()
        if name[0] != "_" and getattr(member, "__module__", None) == namespace["__name__"]
    }
    namespace["__all__"] = list(own)
    return own


def publish(namespace: dict[str, Any], not_in_all: str = "") -> None:
    """Finish a public module. With no `__all__`, all its names without an underscore are public.

    Its functions and classes take it as their `__module__`, so that pickles name only public paths
    and the private modules are free to move. A name that it lacks gets an error with advice.
    """
    module = namespace["__name__"]
    names = namespace.get("__all__") or [x for x in namespace if x[0] != "_" or x == "__version__"]
    PUBLISHED[module] = [name for name in names if not inspect.ismodule(namespace[name])]
    namespace["__all__"] = sorted(set(names).difference(not_in_all.split()))
    # `opwire` is finished last, but has the first claim on what it shares with its submodules.
    if "opwire" in PUBLISHED:
        for each in sorted(PUBLISHED, key=len) if module == "opwire" else [module]:
            _adopt_members(each)

    known = frozenset(names)

    def __getattr__(name: str) -> object:
        if (module, name) == ("opwire", "testing"):  # It loads on first use, since mpmath is slow.
            return import_module("opwire.testing")
        raise AttributeError(advice_on(module, name, known))

    namespace["__getattr__"] = __getattr__


def _adopt_members(module: str) -> None:
    members = {name: getattr(sys.modules[module], name) for name in PUBLISHED[module]}
    for name, member in members.items():
        _adopt(member, module, name)
    for name, cls in members.items():
        for owner in cls.__mro__ if inspect.isclass(cls) else ():
            for attribute, member in vars(owner).items():
                if inspect.isfunction(member):
                    _adopt(member, cls.__module__, f"{name}.{attribute}")


def _adopt(member: Any, module: str, path: str) -> None:
    is_named = inspect.isfunction(member) or inspect.isclass(member)
    if is_named and _is_private(member.__module__):
        member.__module__, member.__qualname__ = module, path


def _is_private(module: str) -> bool:
    return module.startswith("opwire_core.") or (module.startswith("opwire.") and "._" in module)


def _as_root_error(error: OpwireError) -> tuple[Any, ...]:
    return OpwireError, error.args, {"code": error.code, "status": error.status}


# A server's reply can raise these too, and users know them only as an `OpwireError` with a code.
for _private in MalformedRequestError, MethodNotAllowedError, NotFoundError:
    copyreg.pickle(_private, _as_root_error)
