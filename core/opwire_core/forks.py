"""Hooks that run round a fork."""

import os
from collections.abc import Callable


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which Windows lacks, since it never forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
