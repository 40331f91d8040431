"""How each channel has been doing, shared by every process on a state root."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .database import Database
from .entries import LONGEST_WAIT
from .errors import StoreError
from .events import Post
from .log import EventLog


class Health(NamedTuple):
    name: str
    attempts: int = 0
    failures: int = 0
    refusals: int = 0
    """Failures since it last accepted."""
    error: str | None = None
    held_until: float = 0
    """The end of its `Retry-After`."""
    next_slot: float = 0
    """This and the fields below are the drain's. Any accepted post clears `misses`."""
    misses: int = 0
    last_miss: str | None = None
    probe_at: float = 0

    def held_for(self, now: float) -> float:
        left = self.held_until - now
        return left if 0 < left <= LONGEST_WAIT + 1 else 0

    def after(self, posts: Sequence[Post], now: float) -> "Health":
        last_taken = max((at for at, post in enumerate(posts) if post.ok), default=-1)
        refused = len(posts) - 1 - last_taken
        pause = min(max(post.retry_after or 0 for post in posts), LONGEST_WAIT)
        return self._replace(
            attempts=self.attempts + len(posts),
            failures=self.failures + sum(not post.ok for post in posts),
            refusals=refused + (self.refusals if last_taken < 0 else 0),
            error=posts[-1].error,
            held_until=now + max(pause, self.held_for(now)) if pause else self.held_until,
            misses=self.misses if last_taken < 0 else 0,
        )


_SELECT = "SELECT * FROM channels WHERE name = ?"
_REPLACE = f"REPLACE INTO channels VALUES ({', '.join('?' * len(Health._fields))})"


class HealthBook:
    """Delivery goes on when this cannot be read or written."""

    def __init__(self, db: Database, log: EventLog) -> None:
        self._db, self._log = db, log

    def get(self, name: str) -> Health:
        try:
            rows = self._db.read(_SELECT, name)
        except StoreError:
            rows = []  # The next update says why, or mends it.
        return Health(*rows[0]) if rows else Health(name)

    def update(self, names: Sequence[str], change: Callable[[list[Health]], list[Health]]) -> None:
        """Change the health of some channels, atomically."""

        def work(db: sqlite3.Connection) -> None:
            rows = [db.execute(_SELECT, (name,)).fetchone() or (name,) for name in names]
            db.executemany(_REPLACE, change([Health(*row) for row in rows]))

        try:
            self._db.write(work, durable=False)
        except StoreError as error:
            self._log.warning("state.write_failed", channels=names, error=str(error))
            change([self.get(name) for name in names])

    def stop_probing(self) -> None:
        self._db.execute("UPDATE channels SET misses = 0", durable=False)
