"""`wait`, `answer` and `questions`."""

import getpass
import math
import os
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any

import click

from ..builtin import POLLER
from ..bus import EventBus
from ..events import new_id
from ..log import Line
from ..questions import Question, Reply
from ..services import hosted_services, is_covered
from ..text import duration, one_line, timestamp
from .arguments import Duration, text_argument, text_command, with_bus
from .output import Output

WAIT_RAN_OUT = 3

timeout_option = click.option(
    "--timeout", type=Duration(), help="Stop waiting after this long, and exit 3."
)


def local_user() -> str:
    try:
        return one_line(getpass.getuser(), 100) or "someone"
    except (KeyError, OSError):
        return f"user {os.getuid()}"


@click.command()
@click.argument("id")
@timeout_option
@with_bus
def wait(bus: EventBus, out: Output, *, id: str, timeout: float | None) -> int:
    """Wait for the answer to the question ID, and print it."""
    event = bus.questions.require(id).event
    return await_answer(bus, out, event.id, timeout, {"id": event.id, "url": event.url})


def await_answer(
    bus: EventBus, out: Output, id: str, timeout: float | None, facts: dict[str, Any]
) -> int:
    from ..daemon import standing_in

    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    chores = {POLLER, *(each for each in hosted_services(bus).values() if each.stands_in)}
    tell = cache(partial(out.note, style=None))  # Each thing once.
    if not bus.questions.require(id).answer:
        bus.log.echo = partial(_tell_of_crash, tell=tell)
        with standing_in(bus, list(chores)):
            for tick in count():
                if bus.questions.require(id).answer or time.monotonic() >= deadline:
                    break
                if tick % 10 == 0:
                    _tell_of_news(bus, id, tell)
                time.sleep(0.05)
    replies = _tell_of_news(bus, id, tell)
    answer = next((reply for reply in replies if reply.kind == "answer"), None)
    out.data(facts | answer_facts(answer) | {"replies": list(map(_reply_facts, replies))})
    if not answer:
        out.note(f"No answer yet. The question stays open: `the-loop wait {id}` waits again.")
        return WAIT_RAN_OUT
    out.line(answer.text)
    out.note(f"Answered by {answer.author} ({answer.source}).", None)
    if answer.source != "terminal" and not is_covered(bus.root, "ticket-relay"):
        _hand_over(bus, out, id)
    return 0


def _tell_of_news(bus: EventBus, id: str, tell: Callable[[str], None]) -> list[Reply]:
    """Pass on what is no answer, and whatever could keep one from coming."""
    replies = bus.questions.replies(id)
    for reply in (each for each in replies if each.kind != "answer"):
        label = "Follow-up" if reply.kind == "follow_up" else "Comment, not an answer,"
        tell(f"{label} from {reply.author} ({reply.source}): {reply.text}")
    for name, problem in bus.plugins.problems().items():
        tell(f"The plugin {name} has a fault: {problem}")
    return replies


def _tell_of_crash(line: Line, tell: Callable[[str], None]) -> None:
    if line["event"] in ("service.crashed", "service.cycle_failed"):
        tell(f"The service {line['service']} failed: {line['error']}")


def answer_facts(answer: Reply | None) -> dict[str, Any]:
    return {
        "answer": answer and answer.text,
        "answered_by": answer and answer.author,
        "answer_source": answer and answer.source,
    }


def _reply_facts(reply: Reply) -> dict[str, Any]:
    names = ("id", "kind", "text", "author", "source", "url")
    return {name: getattr(reply, name) for name in names} | {"at": timestamp(reply.at)}


def _hand_over(bus: EventBus, out: Output, id: str) -> bool:
    """Take a question's replies to the seat and the ticket. Return whether the ticket has them."""
    for error in set(bus.relay.run("seat", question_id=id).values()):
        out.note(f"The answer is kept, and `the-loop serve` will take it to the seat: {error}")
    errors = set(bus.relay.run("publish", question_id=id).values())
    for error in errors:
        out.note(f"The answer stands, but was not recorded on the ticket: {error}", "red")
    return not errors


@text_command()
@click.argument("id")
@text_argument
@with_bus
def answer(bus: EventBus, out: Output, *, id: str, text: str) -> int:
    """Answer the question ID. If it has an answer already, this is a follow-up."""
    id, author = bus.questions.require(id).event.id, local_user()
    # Repeating the latest reply is harmless. Going back to an earlier one is a correction.
    last = bus.questions.replies(id)[-1:]
    repeat = [
        each.key
        for each in last
        if (each.text, each.author, each.source) == (text, author, "terminal")
    ]
    key = repeat[0] if repeat else f"terminal:{new_id()}"
    stored = bus.questions.answer([id], Reply(key=key, text=text, author=author, source="terminal"))
    reply = next(each for each in bus.questions.replies(id) if each.key == key)
    if not stored:
        out.line(f"Question {id} already has this reply.")
    elif reply.kind == "answer":
        out.line(f"Answered question {id}.")
    else:
        out.line(f"Question {id} was already answered, so this is a follow-up.")
    recorded = _hand_over(bus, out, id)
    out.data({"id": id, "kind": reply.kind, "recorded": recorded and reply.kind == "answer"})
    return 0 if recorded else 1


@click.command()
@click.option("--all", "answered", is_flag=True, help="Include answered questions.")
@click.option("--work-item", metavar="REF", help="Only those about this work item.")
@with_bus
def questions(bus: EventBus, out: Output, *, answered: bool, work_item: str | None) -> None:
    """List the open questions, oldest first."""

    def as_json(question: Question) -> dict[str, Any]:
        event = question.event
        names = ("id", "work_item", "text", "choices", "seat", "url")
        replies = list(map(_reply_facts, bus.questions.replies(event.id)))
        return (
            {name: getattr(event, name) for name in names}
            | {
                "asked_by": event.actor,
                "asked_at": timestamp(event.at),
                "recorded": bool(event.url),
            }
            | answer_facts(question.answer)
            | {"replies": replies}
        )

    now = bus.clock.now()
    columns: dict[str, Callable[[Question], object]] = {
        "Id": lambda q: q.event.id,
        "Work item": lambda q: q.event.work_item,
        "Age": lambda q: duration(now - q.event.at),
        "Question": lambda q: (
            one_line(q.event.text, 200) + "".join(f" [{c}]" for c in q.event.choices)
        ),
    }
    if answered:
        columns["Answer"] = lambda q: q.answer and one_line(q.answer.text, 200)
    found = bus.questions.find(work_item and bus.resolve(work_item), answered=answered)
    out.rows(found, as_json, columns, "No questions." if answered else "No open questions.")
