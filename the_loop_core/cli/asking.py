"""`ask`, `questions`, `answer`, `wait` and `publish`."""

import getpass
import hashlib
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from ..builtin import POLLER
from ..bus import EventBus
from ..events import QUESTION, Event, new_id
from ..questions import Question, Reply
from ..services import hosted_services, is_covered
from ..text import check_text, duration, one_line, timestamp
from .account import report, unheard
from .arguments import Duration, text_argument, text_command, with_bus
from .output import Output

WAIT_RAN_OUT = 3

_timeout_option = click.option(
    "--timeout", type=Duration(), help="Stop waiting after this long, and exit 3."
)


@text_command()
@click.argument("ref")
@text_argument
@click.option("--id", help="An id of your own. Repeating it is harmless.")
@click.option("--seat", envvar="THE_LOOP_SEAT", help="The seat whose inbox gets the answer.")
@click.option("--choice", "choices", multiple=True, help="An option to offer. Repeat for each.")
@click.option("--wait", is_flag=True, help="Wait for the answer, and print it.")
@_timeout_option
@with_bus
def ask(
    bus: EventBus,
    out: Output,
    *,
    ref: str,
    text: str,
    id: str | None,
    seat: str | None,
    choices: tuple[str, ...],
    wait: bool,
    timeout: float | None,
) -> int:
    """Ask a question about the work item REF.

    REF is local:NAME, OWNER/REPO#N, or the URL of an issue or pull request. A TEXT of - reads
    standard input. It exits 0 if the question was recorded, whatever the channels did.
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait.")
    question = Event(
        type=QUESTION,
        work_item=ref,
        text=text,
        id=new_id() if id is None else id,
        actor=seat or _user(),
        choices=choices,
        seat=seat or None,
    )
    outcome = bus.send(question, repeat=id is not None)
    # While waiting, standard output is for the answer alone.
    say = partial(out.note, style=None) if wait else out.line
    facts = report(bus, out, outcome, say, draining=wait)
    if question.seat and not bus.plugins.implement("deliver_to_seat"):
        out.note(
            f"No enabled plugin can take the answer to {question.seat}: add the `inbox` extra."
        )
    if facts["recorded"] is False:
        out.data(facts | _answer_facts(None))
        if wait:
            out.note(f"Not waiting. `the-loop wait {question.id}` does.")
        return 1
    if wait:
        return _wait(bus, out, question.id, timeout, facts)
    answer = bus.questions.require(question.id).answer if id else None
    if answer:
        say(f"It was answered by {answer.author}: {answer.text}")
    elif advice := unheard(bus):
        say(advice)
    out.data(facts | _answer_facts(answer))
    return 0


@text_command()
@click.argument("type")
@click.argument("ref")
@text_argument
@click.option("--record/--no-record", default=None, help="Whether to record it on the ticket.")
@with_bus
def publish(
    bus: EventBus, out: Output, *, type: str, ref: str, text: str, record: bool | None
) -> int:
    """Publish an event of any TYPE. Only questions and answers are recorded by default."""
    outcome = bus.send(Event(type=type, work_item=ref, text=text, actor=_user()), record=record)
    facts = report(bus, out, outcome, out.line)
    out.data(facts)
    return 1 if outcome.result.record and not outcome.result.record.ok else 0


def _user() -> str:
    try:
        return one_line(getpass.getuser(), 100) or "someone"
    except (KeyError, OSError):
        return f"user {os.getuid()}"


@click.command()
@click.argument("id")
@_timeout_option
@with_bus
def wait(bus: EventBus, out: Output, *, id: str, timeout: float | None) -> int:
    """Wait for the answer to the question ID, and print it."""
    event = bus.questions.require(id).event
    return _wait(bus, out, event.id, timeout, {"id": event.id, "url": event.url})


def _wait(bus: EventBus, out: Output, id: str, timeout: float | None, facts: dict[str, Any]) -> int:
    from ..daemon import standing_in

    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    chores = {POLLER, *(each for each in hosted_services(bus).values() if each.stands_in)}
    replies: list[Reply] = []

    def look() -> Reply | None:
        for reply in bus.questions.replies(id)[len(replies) :]:
            replies.append(reply)
            if reply.kind != "answer":
                label = "Follow-up" if reply.kind == "follow_up" else "Comment, not an answer,"
                out.note(f"{label} from {reply.author} ({reply.source}): {reply.text}", None)
        return next((reply for reply in replies if reply.kind == "answer"), None)

    if not (answer := look()):
        with standing_in(bus, list(chores)):
            while not (answer := look()) and time.monotonic() < deadline:
                time.sleep(0.05)
    out.data(facts | _answer_facts(answer) | {"replies": list(map(_reply_facts, replies))})
    if not answer:
        for name, problem in bus.plugins.problems().items():
            out.note(f"The plugin {name} has a fault: {problem}")
        out.note(f"No answer yet. The question stays open: `the-loop wait {id}` waits again.")
        return WAIT_RAN_OUT
    out.line(answer.text)
    out.note(f"Answered by {answer.author} ({answer.source}).", None)
    if answer.source != "terminal" and not is_covered(bus.root, "ticket-relay"):
        _hand_over(bus, out, id)
    return 0


def _answer_facts(answer: Reply | None) -> dict[str, Any]:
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
    id, author = bus.questions.require(id).event.id, _user()
    said = f"{id}\n{author}\n{check_text(text, 'the answer')}".encode()
    key = f"terminal:{hashlib.blake2b(said, digest_size=16).hexdigest()}"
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
            | _answer_facts(question.answer)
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
