"""Making glibc's heap follow what the server really holds."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Call this before any thread starts.

    Left alone, glibc keeps freed blocks of up to 32 MiB in a heap for each thread, which adds up
    to several times the limits. Here small blocks share one heap, where reuse spares them page
    faults, and large ones go back to the system at once: NumPy gets huge pages for those.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, 4 << 20)
        mallopt(_TRIM_THRESHOLD, 8 << 20)
