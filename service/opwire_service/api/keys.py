"""The API keys and their names, from the settings and from a file that may change."""

import hashlib
import re
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from opwire_core.errors import InvalidArgumentError
from opwire_service.settings import KEY_PATTERN, Settings
from opwire_service.telemetry.logs import log


class Keys:
    """A key from `api_keys` is named by its place in that list, counted from 1."""

    def __init__(self, settings: Settings) -> None:
        self._file, self._lock = settings.key_file, threading.Lock()
        # Keys are looked up by digest, so the time that a lookup takes tells nothing about them.
        self._listed: dict[bytes, str | int] = {
            _digest(key.get_secret_value().encode()): place
            for place, key in enumerate(settings.api_keys, 1)
        }
        self._names = self._listed
        self.owners = set(map(str, self._names.values()))
        """The names, each of which owns stored tensors. It is empty only if no keys are set."""
        self.on_change: Callable[[Collection[str]], None] = lambda owners: None
        if self._file:
            self._loaded = self._last_seen = _read(self._file)
            self._load(self._loaded)

    def name_of(self, key: bytes) -> str | int | None:
        return self._names.get(_digest(key))

    def refresh(self, at_once: bool = False) -> None:
        """Take up a change in the file, or log why not. Any thread may call this.

        Unless `at_once`, two calls in a row must see the same, as a file may be half written.
        """
        if not self._file:
            return
        with self._lock:
            before, content = self._last_seen, _read(self._file)
            self._last_seen = content
            if at_once or before == content != self._loaded:
                self._loaded = content
                try:
                    self._load(content)
                except InvalidArgumentError as error:
                    log("error", "keys_kept", reason=str(error))
                else:
                    log("info", "keys_loaded", names=sorted(self.owners))

    def _load(self, content: bytes | str) -> None:
        try:
            if isinstance(content, str):
                raise InvalidArgumentError(content)
            self._names = self._listed | _parse(content, set(map(str, self._listed.values())))
        except InvalidArgumentError as error:
            raise error.at(f"the key file {self._file}") from None
        self.owners = set(map(str, self._names.values()))
        self.on_change(self.owners)


def _read(file: Path) -> bytes | str:
    """The file's bytes, or else the reason that it can't be read."""
    try:
        return file.read_bytes()
    except OSError as error:
        return str(error.strerror)


def _parse(content: bytes, taken: Collection[str]) -> dict[bytes, str | int]:
    """An error names the line and never quotes it, since any word in it may be a key."""
    names: dict[bytes, str | int] = {}
    # Files that were joined may each have begun with a byte-order mark.
    text = content.decode(errors="replace").replace("\ufeff", "")
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        name, key = words[0], words[-1]
        if "\0" in line or "\ufffd" in line:
            fault = "it is not UTF-8"
        elif len(words) != 2:
            fault = f"expected two words, a name and a key, but got {len(words)}"
        elif not re.fullmatch(KEY_PATTERN, key):
            fault = "a key must be printable ASCII, with no commas"
        elif key.startswith("#"):
            fault = "a key can't start with #; to turn a line off, put the # before its name"
        elif key[0] == key[-1] in "\"'":
            fault = "write the key with no quotes around it"
        elif name in taken:
            fault = "the name is also the number of a key from --api-key or OPWIRE_API_KEY"
        elif names.setdefault(_digest(key.encode()), name) != name:
            fault = "an earlier line gives this key another name"
        else:
            continue
        raise InvalidArgumentError(f"line {number}: {fault}")
    if not names:
        raise InvalidArgumentError("it has no keys")
    return names


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
