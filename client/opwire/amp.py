"""Mixed precision is left out. Code that only turns it off runs as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opwire._paddle.missing import left_out, missing_name
from opwire_core.errors import InvalidArgumentError

__all__ = ["auto_cast"]


@contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: object = None,
    custom_black_list: object = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """A block or a decorator that does nothing, if `enable` is False or `level` is `"O0"`.

    >>> with auto_cast(enable=False):
    ...     pass
    """
    if enable and level != "O0":
        raise InvalidArgumentError(
            f"auto_cast: {left_out('mixed precision')}; pass enable=False, and convert with astype"
        )
    yield


if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing_name(__name__, name, __all__)
