"""In-flight notes: what a publisher was sending, in case it is killed.

A note is a file that its publisher keeps locked, so an unlocked one is an orphan. It is named for
its events, so two publishers of one id take turns.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from . import files
from .channels import MAX_TIMEOUT
from .entries import Entry
from .errors import StoreError
from .events import Event
from .state import StateRoot

VERSION = 1

_ORPHANED = {"publisher": "it ended before the event was delivered or queued"}


class Note:
    """Holds the lock while it is entered. Failing to note an event never stops its publish."""

    def __init__(self, root: StateRoot, ids: Sequence[str]) -> None:
        name = hashlib.blake2b("\n".join(ids).encode(), digest_size=12).hexdigest()
        self._root, self._path = root, f"{root.path}/inflight/{name}"
        self._fd: int | None = None
        self.inherited = False
        """An earlier publisher of these events died, and may have sent them."""
        self.needed = False
        """The note outlives this publisher, for the drain to adopt."""

    def __enter__(self) -> "Note":
        try:
            self._fd = files.acquire(self._path, 2 * MAX_TIMEOUT, os.O_APPEND)
        except OSError as error:
            self._failed(error)
            return self
        if self._fd is None:
            raise StoreError("another process is still publishing this id")
        self.inherited = self.needed = os.fstat(self._fd).st_size > 0
        return self

    def write(self, events: Sequence[Event], now: float) -> None:
        if self._fd is None or not events:
            return
        self.needed = True
        line = {"version": VERSION, "at": now, "events": [event.to_json() for event in events]}
        try:
            files.write_all(self._fd, b"\n" + orjson.dumps(line))
        except OSError as error:
            self._failed(error)

    def __exit__(self, *_: object) -> None:
        if self._fd is not None:
            if not self.needed:
                with suppress(OSError):
                    os.unlink(self._path)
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
    for line in filter(None, data.split(b"\n")):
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
