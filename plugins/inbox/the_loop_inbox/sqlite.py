"""The embedded storage: one SQLite file, and a named pipe for each listener."""

import errno
import os
import select
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from the_loop_core import Damaged, Database, EventBus, Finding, StoreError, new_id

from . import BELLS, DATABASE
from .settings import Settings
from .storage import Change

_MIGRATIONS = (
    """
    CREATE TABLE records (key TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE members (
        list TEXT, score REAL, name TEXT, PRIMARY KEY (list, score, name)
    ) WITHOUT ROWID;
    CREATE TABLE sizes (list TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TRIGGER added AFTER INSERT ON members BEGIN
        INSERT INTO sizes VALUES (new.list, 1) ON CONFLICT (list) DO UPDATE SET size = size + 1;
    END;
    CREATE TRIGGER removed AFTER DELETE ON members BEGIN
        UPDATE sizes SET size = size - 1 WHERE list = old.list;
        DELETE FROM sizes WHERE list = old.list AND size = 0;
    END
    """,
)
_GET = """SELECT records.key, CAST(records.value AS BLOB) FROM json_each(?) AS wanted
    CROSS JOIN records ON records.key = wanted.value"""
_SIZES = """SELECT list, size, (SELECT min(score) FROM members WHERE members.list = sizes.list)
    FROM json_each(?) AS wanted CROSS JOIN sizes ON list = wanted.value"""
_RANGE = """SELECT name FROM members WHERE list = ? AND score BETWEEN ? AND ?
    ORDER BY score, name LIMIT ?"""
_WRITE = "INSERT INTO records VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"


class SqliteStorage:
    """A state root has one config, so the file holds one swarm, whatever that is called."""

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._db = Database(bus.root, DATABASE, _MIGRATIONS)
        self._bells, self._clock = str(bus.root / BELLS), bus.clock
        self.name = str(self._db.path)

    def now(self) -> float:
        return self._clock.now()

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        found = dict(self._db.read(_GET, _json(keys)))
        return [found.get(key) for key in keys]

    def range(self, index: str, low: float, high: float, most: int) -> list[str]:
        return [name for (name,) in self._db.read(_RANGE, index, low, high, most)]

    def sizes(self, indexes: Sequence[str]) -> list[tuple[int, float | None]]:
        found = {index: (size, low) for index, size, low in self._db.read(_SIZES, _json(indexes))}
        return [found.get(index, (0, None)) for index in indexes]

    def commit(self, change: Change) -> bool:
        if not self._db.write(lambda db: _apply(db, change), durable=change.durable):
            return False
        for address, sound in change.ring.items():
            with suppress(OSError):  # Nobody has listened yet. A recheck makes up for the rest.
                _ring(self._folder(address), sound)
        return True

    def listen(self, address: str) -> "Bell":
        try:
            return Bell(Path(self._folder(address)))
        except OSError as error:
            raise StoreError(f"cannot listen in {self._bells}: {error.strerror}") from None

    def repair(self) -> None:
        def verify(db: sqlite3.Connection) -> None:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise Damaged(f"{self.name} is damaged")

        self._db.write(verify)

    def findings(self) -> Iterable[Finding]:
        return ()

    def close(self) -> None:
        self._db.close()

    def _folder(self, address: str) -> str:
        """Addresses that share a folder only cost each other a needless look at the store."""
        return f"{self._bells}/{zlib.crc32(address.encode()) % 4096:03x}"


def _json(names: Sequence[str]) -> str:
    return orjson.dumps(names).decode()


def _apply(db: sqlite3.Connection, change: Change) -> bool:
    found = dict(db.execute(_GET, (_json(list(change.expect)),)))
    if any(found.get(key) != value for key, value in change.expect.items()):
        return False
    for key, value in change.write.items():
        if value is None:
            db.execute("DELETE FROM records WHERE key = ?", (key,))
        else:
            db.execute(_WRITE, (key, value))
    db.executemany("DELETE FROM members WHERE (list, score, name) = (?, ?, ?)", change.remove)
    db.executemany("INSERT INTO members VALUES (?, ?, ?) ON CONFLICT DO NOTHING", change.add)
    return True


class Bell:
    """A named pipe, which unlike a socket can have a path of any length."""

    def __init__(self, folder: Path) -> None:
        for each in (folder.parent.parent, folder.parent, folder):
            each.mkdir(0o700, exist_ok=True)
        self._path = folder / new_id()
        # It is opened before it is put in place, because a pipe with no reader is swept away.
        draft = folder.parent / self._path.name
        os.mkfifo(draft, 0o600)
        self._fd = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.rename(self._path)

    def wait(self, timeout: float) -> bytes:
        if not self._path.exists():
            raise StoreError(f"{self._path} was deleted")
        waiter = select.poll()
        waiter.register(self._fd, select.POLLIN)
        return os.read(self._fd, 65536) if waiter.poll(timeout * 1000) else b""

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._fd)


def _ring(folder: str, sound: bytes) -> None:
    for name in os.listdir(folder):
        path = f"{folder}/{name}"
        try:
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                pipe.write(sound)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Its listener was killed.
                Path(path).unlink(missing_ok=True)
