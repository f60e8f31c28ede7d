"""Compiled kernels on disk, for the next process. Nothing depends on it, so nothing here fails."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 64 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    """None if it is missing or damaged."""
    with suppress(OSError):
        path = _path(key)
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()
            return stored[_DIGEST_BYTES:]
    return None


def write(key: str, data: bytes) -> None:
    """Those least recently used make room. Other processes may be doing the same."""
    with suppress(OSError):
        path = _path(key)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # A reader that finds half of it takes it for damaged.
        try:
            path.write_bytes(_digest(key, data) + data)
        except OSError:
            path.unlink()
        _trim(path.parent)


def _trim(folder: Path) -> None:
    with os.scandir(folder) as entries:
        newest_first = sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)
    total = 0
    for entry in newest_first:
        total += entry.stat().st_size
        if total > MOST_BYTES:
            os.unlink(entry)


def _path(key: str) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if not caches.is_absolute():
        raise FileNotFoundError("this user has no folder for caches")
    return caches / "opwire" / "cuda" / hashlib.sha256(key.encode()).hexdigest()


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
