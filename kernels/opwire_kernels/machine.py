"""How much of this machine the process may use. In a container that is less than all of it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path("/")


def usable_cpus(root: Path = ROOT) -> int:
    """The cores that the process may run on, or its CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_limits(root, "", "cpu.max"),
        *_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory(root: Path = ROOT) -> int:
    """The bytes of physical memory, or the process's limit if that is less."""
    physical = int(psutil.virtual_memory().total)
    limits = [*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes")]
    return min([physical, *(limit for (limit,) in limits)])


def _limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that sets them."""
    for group in _groups(root, controller):
        with suppress(OSError):
            words = [word for file in files for word in (group / file).read_text().split()]
            if words and all(word.isdecimal() for word in words):  # "max" and "-1" mean no limit
                yield [int(word) for word in words]


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's control group and those above it. Version 2 names no controller."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                for group in (own, *own.parents):
                    yield root / "sys/fs/cgroup" / controller / group
