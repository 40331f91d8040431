"""An item, and the steps by which it moves from pending to done."""

import unicodedata
from typing import Any, Literal, NamedTuple

from the_loop_core import InputError, check_text, one_line, timestamp

from .settings import MAX_LABEL

State = Literal["pending", "delivered", "done", "dead"]
Stage = Literal["pending", "reserved", "delivered", "done", "dead"]

WHILE_OWNED = 1e12
"""The `due` of an item that is held for as long as its holder owns the address."""


class ReplyInfo(NamedTuple):
    """Who wrote a reply, and to what. It is kept apart from the text, so no text can claim it."""

    kind: str
    """``answer``, ``follow_up`` or ``information``."""
    author: str
    source: str
    url: str | None
    question_id: str
    question: str
    work_item: str


class Item(NamedTuple):
    """One piece of mail, as it stood when it was read."""

    id: str
    address: str
    sender: str
    """A label that the sender chose. Only `reply` vouches for a person."""
    text: str
    at: float
    state: State = "pending"
    attempts: int = 0
    """How many times a receiver has taken it."""
    reserved: bool = False
    error: str | None = None
    """Why its last delivery failed."""
    doubt: str | None = None
    """The note of an earlier reservation that was never settled. The item may have arrived."""
    reply: ReplyInfo | None = None

    def to_json(self) -> dict[str, Any]:
        reply = self.reply and self.reply._asdict()
        return self._asdict() | {"at": timestamp(self.at), "reply": reply}

    def __repr__(self) -> str:
        return f"<Item {self.id!r} for {self.address}: {self.state}>"


class Progress(NamedTuple):
    """The part of an item that changes. Each method gives the next step, and stores nothing."""

    address: str
    place: int
    """Its place in the queue: the microsecond of sending, and later than the item before."""
    stage: Stage = "pending"
    attempts: int = 0
    holder: str | None = None
    due: float = 0
    """When a held item comes back, or when a done one was closed."""
    note: str | None = None
    doubt: str | None = None
    error: str | None = None

    @property
    def state(self) -> State:
        return "pending" if self.stage == "reserved" else self.stage

    def taken(self, holder: str, due: float, note: str | None) -> "Progress":
        """Reserved under a `note`, or without one delivered at once."""
        stage: Stage = "delivered" if note is None else "reserved"
        attempts = self.attempts + 1
        return self._replace(stage=stage, attempts=attempts, holder=holder, due=due, note=note)

    def accepted(self) -> "Progress":
        return self._replace(stage="delivered")

    def closed(self, now: float) -> "Progress":
        if self.stage == "done":
            return self
        return self._unheld("done")._replace(due=now, doubt=None, error=None)

    def failed(self, error: str, max_attempts: int) -> "Progress":
        stage: Stage = "dead" if self.attempts >= max_attempts else "pending"
        return self._unheld(stage)._replace(error=error)

    def given_back(self) -> "Progress":
        return self._unheld("pending")._replace(attempts=self.attempts - 1)

    def in_doubt(self) -> "Progress":
        """Its holder has gone without saying whether it arrived."""
        return self if self.note is None else self._replace(doubt=self.note)

    def replayed(self) -> "Progress":
        return self._unheld("pending")._replace(attempts=0, error=None)

    def _unheld(self, stage: Stage) -> "Progress":
        return self._replace(stage=stage, holder=None, due=0, note=None)


def parse_label(label: str, what: str) -> str:
    """An id or a sender in its one spelling. It cannot break out of a line."""
    label = unicodedata.normalize("NFC", check_text(label, what, 16 * MAX_LABEL).strip())
    if len(label) > MAX_LABEL or not label.isprintable():
        raise InputError(
            f"{what} '{one_line(label, 80)}' is not valid:"
            f" use up to {MAX_LABEL} printable characters"
        )
    return label
