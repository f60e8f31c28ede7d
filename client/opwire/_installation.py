"""`opwire-client` has neither the engine nor the server. Asking for them says what to install."""

from functools import cache
from importlib.util import find_spec

from opwire_core.errors import OpwireError


@cache
def has_engine() -> bool:
    return find_spec("opwire_kernels") is not None


def require_full_package(purpose: str) -> None:
    if not has_engine():
        raise OpwireError(
            f"{purpose} needs the full package, and this is opwire-client: run "
            "`pip uninstall opwire-client`, then `pip install .` in a clone of opwire"
        )
