"""Running code that says `import paddle` on opwire, with no edit.

`python -m opwire.paddle script.py ARGS` does it for a script, and `install()` from code.
"""

import importlib
import sys
from functools import reduce
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from opwire.paddle._stand_ins import ATTRIBUTES, LOOSE_NAMES, PACKAGES, StandIn
from opwire_core.errors import InvalidArgumentError

__all__ = ["install"]

_FILES = {
    "nn": ("nn.layer", "activation common container conv layers loss norm pooling transformer"),
    "nn.functional": ("nn.functional", "activation common conv input loss norm pooling vision"),
    "optimizer": ("optimizer", "adam adamw momentum optimizer rmsprop sgd"),
    "": ("tensor", "creation logic manipulation math random search stat"),
}
_ALIASES = {"nn.clip": "nn", "autograd.py_layer": "autograd"} | {
    f"{package}.{file}".rstrip("."): ours
    for ours, (package, files) in _FILES.items()
    for file in ["", *files.split()]
}
"""Code often imports a name from the file that defines it in Paddle. These lead to our modules."""


def install() -> None:
    """Make `paddle`, and each module below it, stand for opwire's in every import from now on."""
    opwire = sys.modules["opwire"]
    if sys.modules.get("paddle", opwire) is not opwire:
        raise InvalidArgumentError(
            "install: Paddle is imported already; call install() before that"
        )
    if not any(isinstance(finder, _Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Redirect())
        # A process that `multiprocessing` spawns gets only the path, where it finds a `paddle.py`.
        sys.path.insert(0, str(Path(__file__).with_name("_path")))
    # This makes each an attribute too, as in `nn.layer.activation.ReLU`.
    for module in *_ALIASES, *ATTRIBUTES:
        importlib.import_module(f"paddle.{module}")
    # An import of this file would take the name from the function.
    sys.modules["paddle.amp.auto_cast"] = StandIn("paddle.amp.auto_cast")
    for path, stand_in in LOOSE_NAMES.items():
        *owners, name = path.split(".")
        setattr(reduce(getattr, owners, opwire), name, stand_in)


class _Redirect:
    """A finder and loader of imports, which gives our module in place of a new one."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, below = name.partition(".")
        if package != "paddle":
            return None
        if f"{name}.".startswith(PACKAGES):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        below = _ALIASES.get(below, below)
        try:
            module = importlib.import_module(f"opwire.{below}".rstrip("."))
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"{error} (paddle stands for opwire)", name=name) from None
        vars(module).setdefault("__path__", [])  # In Paddle, it may be a package.
        return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = module.__spec__.loader_state or module
