"""Parsing long JSON a piece at a time, since a parser holds the GIL until it is done.

The text is cut at commas. Each piece is made a document by opening the lists and objects that are
open before it, and closing those that are open after it. Each cut comma gets a filler for a
neighbour, so that the parser still sees any fault around it.
"""

import re
import secrets
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from opwire_core import pacing
from opwire_core.errors import OpwireError
from opwire_core.limits import MAX_NESTING, MAX_STEPS
from opwire_core.requests import check_count

PIECE = 256 << 10

_FIRST, _LAST = secrets.token_hex(8), secrets.token_hex(8)
"""The keys of fillers, which no caller's key will equal."""
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CLOSING = bytes.maketrans(b"[{", b"]}")
_kept: ContextVar[deque[object] | None] = ContextVar("kept", default=None)


@contextmanager
def freed_in_pieces() -> Iterator[None]:
    """Keep the parsed pieces until the end, and free them one by one.

    Freeing a whole document at once would hold the GIL for long, as parsing it would.
    """
    kept: deque[object] = deque()
    token = _kept.set(kept)
    try:
        yield
    except OpwireError as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        _kept.reset(token)
        while kept:
            kept.popleft()


def parse_in_pieces(text: bytes, parse: Callable[[bytes], Any]) -> Any:
    """What `parse(text)` gives, or the `ValueError` that it raises."""
    whole: Any = None
    start, before = 0, b""
    for stop, after in _cuts(text):
        pacing.check()
        head = before.replace(b"{", b'{"%b":' % _FIRST.encode()) + b"0" * bool(before)
        filler = b',"%b":0' % _LAST.encode() if after.endswith(b"{") else b",0" * bool(after)
        rest = text[start:stop] + filler + after[::-1].translate(_CLOSING)
        try:
            piece = parse(head + rest)
        except ValueError as error:
            if before and (sound := _up_to_last_key(head + rest, len(head), error)):
                _join(whole, parse(sound), len(before))  # A key twice would be an earlier fault.
            # Parse again with padding, so that the error has the whole text's line and column.
            lines, column = text.count(b"\n", 0, start), start - text.rfind(b"\n", 0, start) - 1
            parse((head + b"\n" * lines + b" " * column if lines else head.ljust(column)) + rest)
            raise
        if (kept := _kept.get()) is not None:
            kept.append(piece)
        if after:
            _drop_filler(piece, len(after))
        whole = _join(whole, piece, len(before)) if before else piece
        start, before = stop, after
    return whole


def _up_to_last_key(text: bytes, least: int, error: ValueError) -> bytes | None:
    """A document of the text through its last key before a fault, if that key is past `least`."""
    place = re.search(r"line (\d+) column (\d+)$", str(error))
    if not place:
        return None
    line, column = map(int, place.groups())
    fault = len(text) - len(text.split(b"\n", line - 1)[-1]) + column - 1
    # An early end is reported at the last byte, which is sound, and a key twice after its colon.
    fault += str(error).startswith("EOF") - str(error).startswith("Detected duplicate key")
    bare = _without_strings(text[:fault], False)[0].rpartition(b":")[0]
    closing = _still_open(b"", bare)[::-1].translate(_CLOSING)
    return text[: len(bare)] + b":0" + closing if len(bare) >= least else None


def _cuts(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The last comma of each chunk and then the end, each with the brackets that are open."""
    start, in_string, opened = 0, False, b""
    while start + PIECE < len(text):
        chunk, in_string = _without_strings(text[start : start + PIECE], in_string)
        left, comma, right = chunk.rpartition(b",")
        if comma:
            opened = _still_open(opened, left)
            if not opened or opened.strip(b"[{") or len(opened) > MAX_NESTING + 1:
                yield start + len(left) + 1, b""  # the text is malformed by here, so let it fail
            yield start + len(left), opened
        opened = _still_open(opened, right)[: MAX_NESTING + 2]
        start += len(chunk)
    yield len(text), b""


def _without_strings(chunk: bytes, in_string: bool) -> tuple[bytes, bool]:
    """The chunk with its strings blanked, and whether it ends in one. No escape is cut in two."""
    if b"\\" in chunk:
        chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__").removesuffix(b"\\")
    if not in_string and b'"' not in chunk:
        return chunk, False
    codes = np.frombuffer(chunk, np.uint8)
    inside = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
    return (codes * ~inside).tobytes(), bool(inside[-1])


def _still_open(opened: bytes, text: bytes) -> bytes:
    if any(bracket in text for bracket in b"[]{}"):
        opened += text.translate(None, _NOT_BRACKETS)
        for _ in range(MAX_NESTING + 2):
            opened, longer = opened.replace(b"[]", b"").replace(b"{}", b""), opened
            if opened == longer:
                break
    return opened


def _last_of(container: Any) -> Any:
    return next(reversed(container.values() if type(container) is dict else container))


def _drop_filler(piece: Any, depth: int) -> None:
    for _ in range(depth - 1):
        piece = _last_of(piece)
    piece.pop(_LAST if type(piece) is dict else -1)


def _join(whole: Any, piece: Any, depth: int) -> Any:
    """At each level that was open, the piece's first item continues the last one so far."""
    old, new = whole, piece
    for _ in range(depth):
        inner = _last_of(old), new[_FIRST if type(new) is dict else 0]
        if type(new) is list:
            old += new[1:]
        else:
            added = {key: value for key, value in new.items() if key != _FIRST}
            if (twice := next(filter(old.__contains__, added), None)) is not None:
                raise ValueError(f'Detected duplicate key "{twice:.100}"')
            old |= added
            if (
                len(old) > 2 * MAX_STEPS
            ):  # no valid request has so many keys, which are slow to join
                check_count(len(old), "an object")
        old, new = inner
    return whole
