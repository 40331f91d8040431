"""In-flight notes: what a publisher was sending, in case it is killed.

A note is a file that its publisher keeps locked, so an unlocked one is an orphan. When the events
are delivered or queued, it is deleted or blanked.
"""

import fcntl
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from . import files
from .entries import Entry
from .events import Event, new_id
from .state import StateRoot

VERSION = 1
LONGEST_TURN = 60

_REUSED_FILES, _REUSED_BYTES = 16, 16 * 1024
_ORPHANED = {"publisher": "it was killed, or could not queue the event"}


class Note:
    """Holds its lock while it is entered. Failing to note an event never stops its publish."""

    def __init__(self, root: StateRoot, ids: Sequence[str]) -> None:
        """Publishers of the same `ids`, if any are given, take turns."""
        self._root, self._ids = root, ids
        self._fd: int | None = None
        self._path, self._size, self._reusable = "", 0, False
        self.busy = False
        """Its turn never came."""
        self.needed = False
        """The note outlives this publisher, for the drain to adopt."""

    def __enter__(self) -> "Note":
        try:
            if self._ids:
                digest = hashlib.blake2b("\n".join(self._ids).encode(), digest_size=12)
                self.busy = not self._take(digest.hexdigest(), LONGEST_TURN, os.O_APPEND)
            else:
                self._take_any()
        except OSError as error:
            self._failed(error)
        return self

    def _take_any(self) -> None:
        """Prefer a blank file to reuse: making and deleting one would be a fifth of a publish."""
        self._reusable = self._take(str(threading.get_native_id() % _REUSED_FILES))
        if self._fd is not None and self.needed:
            os.close(self._fd)
            self._fd, self._reusable = None, False
        if not self._reusable:
            self._take(new_id(), wait=1)

    def _take(self, name: str, wait: float = 0, flags: int = 0) -> bool:
        self._path = f"{self._root.path}/inflight/{name}"
        self._fd = files.acquire(self._path, wait, flags)
        self.needed = self._fd is not None and bool(os.pread(self._fd, 2, 0).strip())
        return self._fd is not None

    def write(self, events: Sequence[Event], now: float) -> None:
        if self._fd is None or not events:
            return
        line = {"version": VERSION, "at": now, "events": [event.to_json() for event in events]}
        data = b"\n%s\n" % orjson.dumps(line)
        self.needed, self._size = True, len(data)
        try:
            files.write_all(self._fd, data)
        except OSError as error:
            self._failed(error)

    def __exit__(self, *_: object) -> None:
        if self._fd is None:
            return
        with suppress(OSError):
            if not self.needed and not (self._reusable and self._size <= _REUSED_BYTES):
                os.unlink(self._path)
            elif not self.needed:
                os.pwrite(self._fd, b" " * self._size, 0)
        os.close(self._fd)

    def _failed(self, error: OSError) -> None:
        self._root.log.warning("inflight.write_failed", error=error.strerror)


def orphans(root: StateRoot, *, adopt: bool = False) -> Iterator[list[Entry]]:
    """The entries of each orphaned note. With `adopt`, it is deleted when the caller moves on."""
    try:
        names = os.listdir(root / "inflight")
    except (FileNotFoundError, NotADirectoryError):
        return
    for path in (root / "inflight" / name for name in names if files.DAMAGED not in name):
        with suppress(FileNotFoundError), path.open("rb") as file:
            fd = file.fileno()
            if (
                files.try_lock(fd, fcntl.LOCK_EX if adopt else fcntl.LOCK_SH)
                and os.fstat(fd).st_nlink
            ):
                entries, understood = _read(file.read())
                yield entries
                if adopt:
                    _retire(root, path, understood)


def _read(data: bytes) -> tuple[list[Entry], bool]:
    entries: dict[str, Entry] = {}
    understood = True
    for line in filter(bytes.strip, data.split(b"\n")):
        try:
            noted = orjson.loads(line)
        except ValueError:
            continue  # Cut short, so its publisher had not begun to send or had said it failed.
        try:
            if noted["version"] != VERSION:
                raise ValueError
            at = float(noted["at"])
            for event in (Event(**stored) for stored in noted["events"]):
                entry = Entry(event=event, queued_at=at, tried_at=at, errors=_ORPHANED, unsure=True)
                entries.setdefault(event.id, entry)
        except (ValueError, KeyError, TypeError):
            understood = False
    return list(entries.values()), understood


def _retire(root: StateRoot, path: Path, understood: bool) -> None:
    if understood:
        path.unlink()
    else:
        root.move_aside(path)
