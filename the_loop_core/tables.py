"""The tables of `state.db`, and the small values that plugins keep in it."""

from typing import Any

import orjson

from .database import Database

MIGRATIONS = (
    """
    CREATE TABLE records (
        id TEXT NOT NULL UNIQUE, work_item TEXT NOT NULL, at REAL NOT NULL, url TEXT,
        open_until REAL, event BLOB NOT NULL
    );
    CREATE INDEX questions ON records (work_item, open_until, at) WHERE open_until IS NOT NULL;
    CREATE TABLE posts (
        id TEXT, channel TEXT, handle TEXT, PRIMARY KEY (id, channel)
    ) WITHOUT ROWID;
    CREATE INDEX posts_by_handle ON posts (channel, handle);
    CREATE TABLE replies (
        id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, question_id TEXT NOT NULL, kind TEXT NOT NULL,
        reply BLOB NOT NULL
    );
    CREATE INDEX replies_by_key ON replies (key);
    CREATE INDEX replies_by_question ON replies (question_id);
    CREATE TABLE handovers (
        step TEXT NOT NULL, reply_id TEXT NOT NULL, question_id TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0, due_at REAL NOT NULL DEFAULT 0, error TEXT
    );
    CREATE TABLE marks (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID
    """,
)


class Marks:
    """JSON values by key, such as cursors and ETags. Start a key with the plugin's name.

    Power loss can undo a write, but never one made before it that it relies on.
    """

    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, key: str, default: Any = None) -> Any:
        rows = self._db.read("SELECT CAST(value AS TEXT) FROM marks WHERE key = ?", key)
        return orjson.loads(rows[0][0]) if rows else default

    def set(self, key: str, value: object) -> None:
        stored = orjson.dumps(value).decode()
        self._db.execute("REPLACE INTO marks VALUES (?, ?)", key, stored, durable=False)

    def add(self, key: str, amount: int) -> None:
        """Add to a counter, atomically."""
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = value + ?"
        self._db.execute(sql, key, amount, amount, durable=False)

    def delete(self, key: str) -> None:
        self._db.execute("DELETE FROM marks WHERE key = ?", key, durable=False)
