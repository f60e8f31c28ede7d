"""The counters that name layers and parameters, as Paddle names them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opwire._namespaces import publish
from opwire_core.contexts import assigned

__all__ = ["generate", "guard"]

_Counters = defaultdict[str, Iterator[int]]
_OUTERMOST = "", _Counters(itertools.count)
_SCOPE = ContextVar[tuple[str, _Counters]]("unique_names", default=_OUTERMOST)


def generate(key: str) -> str:
    """`key`, and the number of times that it was given before."""
    prefix, counters = _SCOPE.get()
    return f"{prefix}{key}_{next(counters[key])}"


@contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """Count from 0 again in this block, and start each name with `new_generator`.

    >>> with guard():
    ...     opwire.nn.Linear(1, 1).weight.name
    'linear_0.w_0'
    """
    with assigned(_SCOPE, (new_generator or "", _Counters(itertools.count))):
        yield


publish(globals())
