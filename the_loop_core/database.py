"""A private, versioned SQLite file that many threads and processes share."""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, TypeVar
from weakref import WeakSet

from . import files
from .errors import Damaged, NewerFormat, StoreError
from .state import StateRoot

T = TypeVar("T")

_SIDE_FILES = ("-wal", "-shm")

_every: "WeakSet[Database]" = WeakSet()
_paused = ExitStack()


class Database:
    """Created by the first write, in WAL mode. Every failure is a `StoreError`.

    `migrations` are SQL scripts: the nth takes the file to version n. A damaged file fails each
    read, and is moved aside by the next write, which starts a new one.
    """

    def __init__(self, root: StateRoot, name: str, migrations: Sequence[str]) -> None:
        self.path = root / name
        self._name = str(self.path)
        self._root, self._migrations = root, migrations
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._durable: bool | None = None
        _every.add(self)

    def read(self, sql: str, *values: object) -> list[Any]:
        """The rows of one query. There are none while the file is absent."""
        with self._lock:
            try:
                db = self._connect(create=False)
                return db.execute(sql, values).fetchall() if db else []
            except (sqlite3.Error, OSError) as error:
                raise self._translate(error) from None

    def write(self, work: Callable[[sqlite3.Connection], T], *, durable: bool = True) -> T:
        """Run `work` as one transaction. Unless `durable`, power loss (not a kill) can undo it."""
        with self._lock:
            try:
                return self._transact(work, durable)
            except Damaged:
                self._move_aside()
                return self._transact(work, durable)

    def execute(self, sql: str, *values: object, durable: bool = True) -> int:
        """Run one statement, and return how many rows it changed."""
        return self.write(lambda db: db.execute(sql, values).rowcount, durable=durable)

    def erase_deleted(self) -> bool:
        """Empty the write-ahead log, which still holds deleted rows. False if it is in use."""
        with self._lock:
            self.read("PRAGMA busy_timeout = 100")
            try:
                return not any(busy for busy, *_ in self.read("PRAGMA wal_checkpoint(TRUNCATE)"))
            finally:
                self.read(f"PRAGMA busy_timeout = {files.PATIENCE * 1000:.0f}")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = self._durable = None

    def _transact(self, work: Callable[[sqlite3.Connection], T], durable: bool) -> T:
        try:
            db = self._connect(create=True)
            assert db
            if durable is not self._durable:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with db:
                db.execute("BEGIN IMMEDIATE")
                result = work(db)
                db.execute("COMMIT")  # Unlike `commit()`, this is compiled only once.
            return result
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from None

    def _connect(self, *, create: bool) -> sqlite3.Connection | None:
        try:
            stat = os.stat(self._name)
        except FileNotFoundError:
            self.close()
            if not create:
                return None
            self._create()
            stat = os.stat(self._name)
        # Another process may have moved the file aside. Writing on would then be writing to nobody.
        if self._connection is None or stat.st_ino != self._inode or not stat.st_size:
            self.close()
            self._inode = stat.st_ino
            if not stat.st_size:
                raise Damaged(f"{self.path} is damaged: it is empty")
            self._connection = self._open()
        return self._connection

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode=rw",
            timeout=files.PATIENCE,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            if _version(db) != len(self._migrations):
                with files.locked(self.path):
                    self._migrate(db)
            db.execute("PRAGMA secure_delete = ON")
        except (sqlite3.Error, OSError, StoreError):
            db.close()
            raise
        return db

    def _create(self) -> None:
        """Build the file under another name, so that nobody opens half a schema."""
        with files.locked(self.path):
            if self.path.exists():
                return
            draft = f"{self.path}.tmp"
            os.close(files.open_private(draft, os.O_WRONLY | os.O_TRUNC))
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.execute("PRAGMA page_size = 2048")  # Most commits change a little of many pages.
                self._migrate(db)
                db.execute("PRAGMA journal_mode = WAL")
            for side in _SIDE_FILES:
                with suppress(FileNotFoundError):
                    os.unlink(f"{self.path}{side}")
            os.replace(draft, self.path)
            files.sync_folder(self.path.parent)

    def _migrate(self, db: sqlite3.Connection) -> None:
        found, known = _version(db), len(self._migrations)
        if found > known:
            raise NewerFormat(self.path, found, known)
        steps = ";".join(self._migrations[found:])
        db.executescript(f"BEGIN IMMEDIATE; {steps}; PRAGMA user_version = {known}; COMMIT")

    def _move_aside(self) -> None:
        try:
            with files.locked(self.path), suppress(FileNotFoundError):
                if self.path.stat().st_ino == self._inode:
                    kept = self._root.move_aside(self.path)
                    for side in _SIDE_FILES:
                        os.rename(f"{self.path}{side}", f"{kept}{side}")
        except OSError as error:
            raise self._translate(error) from None
        self.close()

    def _translate(self, error: sqlite3.Error | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return Damaged(f"{self.path} is damaged: {error}")
        if code == sqlite3.SQLITE_BUSY:
            return files.busy(self.path)
        return StoreError(f"cannot use {self.path}: {getattr(error, 'strerror', None) or error}")


def _pause_all() -> None:
    """A connection carried over a fork can corrupt its file. Each side reopens its own."""
    for database in list(_every):
        _paused.enter_context(database._lock)
        database.close()


os.register_at_fork(before=_pause_all, after_in_parent=_paused.close, after_in_child=_paused.close)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
