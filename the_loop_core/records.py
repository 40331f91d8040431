"""The bus's own copy of what goes on a ticket, and of where each was posted.

It makes a repeated id harmless, lets a reply find its question, and is the `local:` ledger.
"""

import math
import sqlite3
from collections.abc import Sequence

import orjson

from .database import Database
from .errors import IdConflict
from .events import QUESTION, Event

OPEN = math.inf
"""A question's `open_until`, until it is answered. Other events have none."""


def stored_event(event: bytes, url: str | None) -> Event:
    return Event(**orjson.loads(event) | {"url": url})


class Records:
    def __init__(self, db: Database) -> None:
        self._db = db

    def keep(self, events: Sequence[Event]) -> dict[str, Event]:
        """Put events on disk, all or none. Return, as first kept, those that already were."""

        def work(db: sqlite3.Connection) -> dict[str, Event]:
            known = {}
            for event in events:
                open_until = OPEN if event.type == QUESTION else None
                url = event.url if event.from_ticket else None
                row = event.id, event.work_item, event.at, url, open_until
                sql = "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?)"
                if db.execute(sql, (*row, orjson.dumps(event.to_json()))).rowcount:
                    continue
                sql = "SELECT event, url FROM records WHERE id = ?"
                known[event.id] = first = stored_event(*db.execute(sql, (event.id,)).fetchone())
                # A comment that was edited is still the same comment.
                if not event.from_ticket and not first.means(event):
                    raise IdConflict(
                        f"the id {event.id} was already used with another text, work item, seat"
                        " or choices: repeat those exactly, or use a new id"
                    )
            return known

        return self._db.write(work)

    def get(self, id: str) -> Event | None:
        """The event as first published, with its record's URL if it has one."""
        rows = self._db.read("SELECT event, url FROM records WHERE id = ?", id)
        return stored_event(*rows[0]) if rows else None

    def note_urls(self, urls: Sequence[tuple[str, str]]) -> None:
        """Note (id, URL) pairs. One that is lost is found on the ticket again."""
        sql = "UPDATE records SET url = ?2 WHERE id = ?1"
        self._db.write(lambda db: db.executemany(sql, urls), durable=False)

    def note_posts(self, posts: Sequence[tuple[str, str, str | None]]) -> None:
        """Note (id, channel, handle) triples, for the ids that are kept."""
        sql = "REPLACE INTO posts SELECT id, ?2, ?3 FROM records WHERE id = ?1"
        self._db.write(lambda db: db.executemany(sql, posts))

    def posts(self, id: str) -> dict[str, str | None]:
        """The handle from each channel that accepted a kept event."""
        return dict(self._db.read("SELECT channel, handle FROM posts WHERE id = ?", id))


class LocalLedger:
    """A `local:` ticket is the bus's own copy, which is on disk before any ledger is asked."""

    timeout = None

    def resolve(self, work_item: str) -> str:
        return work_item

    def record(self, event: Event, *, repeat: bool) -> str:
        return f"{event.work_item}#{event.id}"
