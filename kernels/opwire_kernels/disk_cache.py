"""Compiled kernels on disk, for the next process. Nothing depends on it, so nothing here fails.

Whoever can write a kernel here can run code as this user. So the folder and each file are used only
if they are this user's, and nobody else may write to them. Each is checked after it is opened, so
it can't be swapped for another in between.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

MOST_BYTES = 64 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size
_allowance = 0
"""The bytes that this process may write before it next trims the folder, which takes a while."""


def read(key: str) -> bytes | None:
    """The kernel that is stored under a key, or None if it is missing, damaged or not safe."""
    with suppress(OSError), _folder() as folder:
        with open(_name(key), "rb", opener=partial(_open_private, folder=folder)) as file:
            stored = file.read()
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                os.utime(_name(key), dir_fd=folder)
            return stored[_DIGEST_BYTES:]
    return None


def write(key: str, data: bytes) -> None:
    """Store a kernel, and evict the least recently used. Other processes may be doing the same."""
    global _allowance
    with suppress(OSError):
        _path().mkdir(0o700, parents=True, exist_ok=True)
        with _folder() as folder:
            try:  # A reader that finds half of the file takes it for damaged.
                with open(_name(key), "wb", opener=partial(_open_private, folder=folder)) as file:
                    file.write(_digest(key, data) + data)
            except OSError:
                os.unlink(_name(key), dir_fd=folder)
            _allowance -= len(data)
            if _allowance < 0:
                _allowance = MOST_BYTES // 32
                _trim(folder)


def _trim(folder: int) -> None:
    with os.scandir(folder) as entries:
        newest_first = sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)
    total = 0
    for entry in newest_first:
        total += entry.stat().st_size
        if total > MOST_BYTES:
            os.unlink(entry.name, dir_fd=folder)


@contextmanager
def _folder() -> Iterator[int]:
    descriptor = _open_private(str(_path()), os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_private(name: str, flags: int, folder: int | None = None) -> int:
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        os.close(descriptor)
        raise PermissionError(f"another user can write to {name}")
    return descriptor


def _path() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if not caches.is_absolute() or os.name != "posix":  # Windows has other kinds of permission
        raise FileNotFoundError("this user has no private folder for caches")
    return caches / "opwire" / "kernels"


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
