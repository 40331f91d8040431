"""Passing stored comments on: to the askers as replies, and to subscribers as mirrors."""

import threading
from collections.abc import Callable
from functools import cache
from urllib.parse import quote

from the_loop_core import Event, EventBus, InputError, Isolated, LoopError, Reply, describe

from .answers import read_answers
from .api import Api
from .comments import Comment, repository
from .record import envelope_of
from .setbacks import Setbacks
from .store import STEPS, Step, Store

_LONGEST_REST = 60


class Intake:
    """Both steps are harmless to repeat, so any number of processes may run them."""

    def __init__(self, bus: EventBus) -> None:
        self._bus, self._api, self._store = bus, bus.shared(Api), bus.shared(Store)
        self._locks = {step: threading.Lock() for step in STEPS}
        self._setbacks = {step: Setbacks(bus.clock, _LONGEST_REST) for step in STEPS}

    def run(self, step: Step, alive: Callable[[], bool]) -> dict[str, str]:
        """Do a step for the comments owed it, and return the errors by ticket.

        A comment that fails holds back its ticket's later ones, as the first answer wins.
        """
        setbacks, may_write = self._setbacks[step], cache(self._api.may_write)
        with self._locks[step]:
            for work_item in setbacks.due(self._store.tickets_owed(step)):
                with Isolated() as attempt:
                    for comment in self._store.owed(step, work_item):
                        if not alive():
                            return setbacks.errors
                        self._take(step, comment, may_write)
                        self._store.settle(step, comment)
                    setbacks.worked(work_item)
                if attempt.error and setbacks.failed(work_item, error := describe(attempt.error)):
                    self._bus.log.warning("github.comment_held", work_item=work_item, error=error)
                    self._store.note_error(step, work_item, error)
            self._store.tidy()
            return setbacks.errors

    def _take(self, step: Step, comment: Comment, may_write: Callable[[str, str], bool]) -> None:
        if self._is_edited_record(comment):
            return
        try:
            if step == "mirror":
                self._mirror(comment)
            elif not self._by_agent(comment):
                self._reply(comment, may_write)
        except InputError as error:
            self._refuse(comment, describe(error, comment.body))

    def _is_edited_record(self, comment: Comment) -> bool:
        envelope = envelope_of(comment.body)
        events = [self._bus.records.get(envelope.event_id)] if envelope else []
        events += [each.event for each in self._bus.questions.find(comment.work_item)]
        return any(event and event.url == comment.url for event in events)

    def _by_agent(self, comment: Comment) -> bool:
        return comment.by_bot or (comment.login or "").lower() in self._api.settings.agent_users

    def _mirror(self, comment: Comment) -> None:
        kind = "comment.agent" if self._by_agent(comment) else "comment.human"
        if self._bus.subscribers(kind):
            event = Event(
                type=kind,
                id=comment.key,
                work_item=comment.work_item,
                source=comment.work_item,
                text=comment.body,
                url=comment.url,
                actor=comment.login,
                at=comment.at,
            )
            self._bus.publish(event)

    def _reply(self, comment: Comment, may_write: Callable[[str, str], bool]) -> None:
        questions, work_item = self._bus.questions, comment.work_item
        asked = [q for q, _ in questions.find(work_item, answered=True) if comment.follows(q)]
        if not asked:
            return
        if why := self._objection(comment, may_write):
            self._refuse(comment, why)
            return
        answers = read_answers(comment.body, asked)
        for nth, (ids, text) in enumerate(answers):
            key = f"{comment.key}/{nth}" if nth else comment.key
            questions.answer(ids, _as_reply(comment, key, text))
        if not answers:
            questions.inform(work_item, _as_reply(comment, comment.key, comment.body.strip()))

    def _objection(self, comment: Comment, may_write: Callable[[str, str], bool]) -> str | None:
        listed = self._api.settings.allowed_users
        if not comment.login:
            return "its author's account was deleted"
        if listed is not None:
            return None if comment.login.lower() in listed else "not in github.allowed_users"
        try:
            if comment.by_owner or may_write(repository(comment.work_item), quote(comment.login)):
                return None
        except LoopError as error:
            raise LoopError(f"cannot tell whether {comment.login} may answer: {error}") from None
        return "no write permission"

    def _refuse(self, comment: Comment, reason: str) -> None:
        about = {"id": comment.id, "work_item": comment.work_item, "author": comment.login}
        self._bus.log.warning("reply.refused", **about, source="github", reason=reason)


def _as_reply(comment: Comment, key: str, text: str) -> Reply:
    return Reply(
        key=key,
        text=text,
        author=comment.login or "",
        source="github",
        origin=comment.work_item,
        url=comment.url,
        at=comment.at,
    )
