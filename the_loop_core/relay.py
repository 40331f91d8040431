"""Handing stored replies on, until it has worked: to the asker's seat, and to the ticket."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .database import Database
from .errors import InputError
from .events import ANSWER, FOLLOW_UP, Event
from .publishing import publish
from .questions import Question, Reply, Step

if TYPE_CHECKING:
    from .bus import EventBus

_LONGEST_PAUSE: dict[Step, float] = {"seat": 5, "publish": 600}


class Handover(NamedTuple):
    """A step that a reply is still owed."""

    step: Step
    reply_id: str
    question_id: str
    attempts: int
    due_at: float
    error: str | None


class Relay:
    """Both steps are harmless to repeat, so any number of processes may run them."""

    def __init__(self, bus: EventBus, db: Database) -> None:
        self._bus, self._db = bus, db

    def owed(self) -> list[Handover]:
        return [Handover(*row) for row in self._db.read("SELECT * FROM handovers ORDER BY rowid")]

    def run(
        self,
        step: Step,
        *,
        question_id: str | None = None,
        alive: Callable[[], bool] = lambda: True,
    ) -> dict[str, str]:
        """Try what is due, or all that one question is owed. Return the errors by reply."""
        errors, held = {}, set()
        for owed in self.owed():
            if owed.step != step or owed.question_id in held or not alive():
                continue
            if question_id not in (None, owed.question_id):
                continue
            waiting = (
                not question_id and 0 < owed.due_at - self._bus.clock.now() <= _LONGEST_PAUSE[step]
            )
            if not waiting and (error := self._try(owed)):
                errors[owed.reply_id] = error
            # A follow-up must not reach the seat before the answer does.
            if step == "seat" and (waiting or owed.reply_id in errors):
                held.add(owed.question_id)
        return errors

    def _try(self, owed: Handover) -> str | None:
        question = self._bus.questions.require(owed.question_id)
        reply = self._bus.questions.reply(owed.reply_id)
        hand = self._to_seat if owed.step == "seat" else self._publish
        error, again = hand(question, reply)
        this = "WHERE step = ? AND reply_id = ?"
        if again:
            due_at = self._bus.clock.now() + min(
                2 ** min(owed.attempts, 16), _LONGEST_PAUSE[owed.step]
            )
            sql = f"UPDATE handovers SET attempts = attempts + 1, due_at = ?, error = ? {this}"
            self._db.execute(sql, due_at, error, owed.step, reply.id, durable=False)
        else:
            self._db.execute(f"DELETE FROM handovers {this}", owed.step, reply.id, durable=False)
        if error and error != owed.error:
            self._bus.log.warning("reply.handover_failed", id=reply.id, step=owed.step, error=error)
        return error

    def _to_seat(self, question: Question, reply: Reply) -> tuple[str | None, bool]:
        plugins = self._bus.plugins
        if not plugins.implement("deliver_to_seat"):
            return "no working plugin delivers to seats: install and enable the `inbox` extra", True
        errors = plugins.notify(
            "deliver_to_seat", hide=reply.text, bus=self._bus, question=question, reply=reply
        )
        return "; ".join(errors.values()) or None, bool(errors)

    def _publish(self, question: Question, reply: Reply) -> tuple[str | None, bool]:
        try:
            (outcome,) = publish(self._bus, [_event(question, reply)])
        except InputError as error:
            return str(error), False
        if not (record := outcome.result.record) or record.ok:
            return None, False
        # A ticket that never took the question, such as a mistyped one, will not take its answer.
        return record.error, record.fault == "channel" and bool(question.event.url)


def _event(question: Question, reply: Reply) -> Event:
    return Event(
        id=reply.id,
        type=ANSWER if reply.kind == "answer" else FOLLOW_UP,
        work_item=question.event.work_item,
        text=reply.text,
        at=reply.at,
        actor=reply.author,
        source=reply.origin,
        url=reply.url,
        reply_to=reply.question_id,
    )
