"""Questions, and the replies that come back for them."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import attrs
import orjson

from .clock import Clock
from .database import Database
from .errors import InputError
from .events import Event
from .log import EventLog
from .records import OPEN, stored_event
from .text import check_text, one_line

FOLLOW_UP_WINDOW = 24 * 3600
"""How long an answered question is still watched."""

Kind = Literal["answer", "follow_up", "information"]
Step = Literal["seat", "publish"]

_PAGE = 200
_QUESTIONS = """
    SELECT records.rowid, event, url, reply FROM records
    LEFT JOIN replies ON question_id = records.id AND kind = 'answer'
    WHERE open_until IS NOT NULL AND
"""


@attrs.frozen(kw_only=True)
class Reply:
    """What a person said. Whoever reads it from a service has made sure that they may."""

    key: str
    """The same for one message, however it arrives and however it is later edited."""
    text: str = attrs.field(repr=False)
    author: str
    source: str
    """The service, for people to read: ``github``, ``slack``, ``terminal``."""
    origin: str | None = None
    """The `source` of the event that tells of it: a channel's name, or the work item."""
    url: str | None = None
    at: float = attrs.field(factory=time.time)
    question_id: str = ""
    """Set when it is stored, as is `kind`."""
    kind: Kind = "answer"

    def __attrs_post_init__(self) -> None:
        check_text(self.text, "the answer")

    @property
    def id(self) -> str:
        named = orjson.dumps([self.key, self.question_id, self.kind == "information"])
        return hashlib.blake2b(named, digest_size=10).hexdigest()


class Question(NamedTuple):
    event: Event
    answer: Reply | None


class Thread(NamedTuple):
    """A watched question's post on one channel."""

    question_id: str
    handle: str
    asked_at: float
    open: bool


class Questions:
    """Storing a reply puts it on disk with what it is owed. `bus.relay` then hands it on."""

    def __init__(self, db: Database, log: EventLog, clock: Clock) -> None:
        self._db, self._log, self._clock = db, log, clock

    def get(self, id: str) -> Question | None:
        return next(self._select("records.id = ?", id), None)

    def require(self, id: str) -> Question:
        if question := self.get(one_line(id)):
            return question
        raise InputError(f"there is no question '{one_line(id, 80)}': see `the-loop questions`")

    def find(self, work_item: str | None = None, *, answered: bool = False) -> Iterator[Question]:
        """The open questions, and the `answered` too if asked, oldest first."""
        since = 0 if answered else OPEN
        if work_item is None:
            return self._select("open_until >= ?", since)
        return self._select("work_item = ? AND open_until >= ?", work_item, since)

    def tickets(self, scheme: str) -> dict[str, float]:
        """The work items to watch, each with the time of its first open or recent question."""
        sql = """SELECT work_item, min(at) FROM records
            WHERE work_item > ? AND work_item < ? AND open_until > ? GROUP BY work_item"""
        return dict(self._db.read(sql, f"{scheme}:", f"{scheme};", self._watched_since()))

    def threads(self, channel: str) -> list[Thread]:
        """The posts to watch on a channel, oldest first."""
        sql = """SELECT id, handle, at, open_until = ? FROM posts JOIN records USING (id)
            WHERE channel = ? AND handle IS NOT NULL AND open_until > ? ORDER BY at"""
        rows = self._db.read(sql, OPEN, channel, self._watched_since())
        return [Thread(id, handle, at, bool(is_open)) for id, handle, at, is_open in rows]

    def posted_as(self, channel: str, handle: str) -> Question | None:
        posts = "records.id IN (SELECT id FROM posts WHERE channel = ? AND handle = ?)"
        return next(self._select(posts, channel, handle), None)

    def replies(self, question_id: str) -> list[Reply]:
        sql = "SELECT reply FROM replies WHERE question_id = ? ORDER BY rowid"
        return [_reply(stored) for (stored,) in self._db.read(sql, question_id)]

    def reply(self, id: str) -> Reply:
        return _reply(self._db.read("SELECT reply FROM replies WHERE id = ?", id)[0][0])

    def answer(self, question_ids: Sequence[str], reply: Reply) -> list[Reply]:
        """Store a reply to questions. It closes each that is open, and follows up the rest.

        Return what was stored: nothing, if a reply with this key has answered before.
        """
        questions = [self.require(id) for id in dict.fromkeys(question_ids)]

        def work(db: sqlite3.Connection) -> list[Reply]:
            sql = "SELECT 1 FROM replies WHERE key = ? AND kind != 'information'"
            if db.execute(sql, (reply.key,)).fetchone():
                return []
            stored = []
            for event, _ in questions:
                sql = "UPDATE records SET open_until = ? WHERE id = ? AND open_until = ?"
                first = db.execute(sql, (self._clock.now(), event.id, OPEN)).rowcount
                stored.append(_store(db, event, reply, "answer" if first else "follow_up"))
            return stored

        return self._logged(self._db.write(work))

    def inform(self, work_item: str, reply: Reply) -> list[Reply]:
        """Store a comment that answers nothing, once for each of the ticket's askers."""
        watched = "work_item = ? AND open_until > ? AND at <= ?"
        # A service's times are whole seconds, from another clock.
        earlier = self._select(watched, work_item, self._watched_since(), reply.at + 60)
        askers = {
            event.seat or event.id: event for event, answer in earlier if event.seat or not answer
        }

        def work(db: sqlite3.Connection) -> list[Reply]:
            if db.execute("SELECT 1 FROM replies WHERE key = ?", (reply.key,)).fetchone():
                return []
            return [_store(db, event, reply, "information") for event in askers.values()]

        return self._logged(self._db.write(work))

    def _logged(self, stored: list[Reply]) -> list[Reply]:
        for each in stored:
            about = {"id": each.id, "question": each.question_id, "kind": each.kind}
            self._log.info("reply.stored", **about, author=each.author, source=each.source)
        return stored

    def _watched_since(self) -> float:
        return self._clock.now() - FOLLOW_UP_WINDOW

    def _select(self, condition: str, *values: object) -> Iterator[Question]:
        sql = f"{_QUESTIONS} {condition} AND records.rowid > ? ORDER BY 1 LIMIT {_PAGE}"
        last = 0
        while True:
            rows = self._db.read(sql, *values, last)
            for _, event, url, answer in rows:
                yield Question(stored_event(event, url), answer and _reply(answer))
            if len(rows) < _PAGE:
                return
            last = rows[-1][0]


def _reply(stored: bytes) -> Reply:
    return Reply(**orjson.loads(stored))


def _store(db: sqlite3.Connection, question: Event, reply: Reply, kind: Kind) -> Reply:
    reply = attrs.evolve(reply, question_id=question.id, kind=kind)
    row = reply.id, reply.key, question.id, kind, orjson.dumps(attrs.asdict(reply))
    db.execute("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", row)
    owed: dict[Step, object] = {"seat": question.seat, "publish": kind != "information"}
    sql = "INSERT INTO handovers (step, reply_id, question_id) VALUES (?, ?, ?)"
    db.executemany(sql, [(step, reply.id, question.id) for step in owed if owed[step]])
    return reply
