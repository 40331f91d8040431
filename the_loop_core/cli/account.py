"""Telling a publisher, truthfully, what became of its event."""

from collections.abc import Callable, Iterator
from typing import Any

from ..bus import EventBus
from ..events import QUESTION
from ..publishing import Outcome
from ..services import drain_advice, hosted_services, is_covered
from ..text import plural
from .output import Output


def report(
    bus: EventBus,
    out: Output,
    outcome: Outcome,
    say: Callable[[str], None],
    *,
    draining: bool = False,
) -> dict[str, Any]:
    """Say what became of an event, with failures as `out`'s notes. Return the same as JSON."""
    event, record, posts = outcome.event, outcome.result.record, outcome.result.posts
    what = "question" if event.type == QUESTION else "event"
    if record and record.error:
        out.note(
            f"The {what} {event.id} was not recorded on {event.work_item}: {record.error}", "red"
        )
    else:
        say(
            f"Recorded {what} {event.id} at {event.url}"
            if record
            else f"Published event {event.id}"
        )
    for line in _delivery(bus, outcome, what, draining):
        say(line)
    if outcome.queue_error:
        out.note(f"The {what} is not queued for redelivery: {outcome.queue_error}", "red")
    if outcome.dropped:
        dropped = plural(len(outcome.dropped), "undelivered event")
        out.note(f"The outbox is full, and dropped {dropped}: see `the-loop events`.", "red")
    if not (posts or outcome.queued or outcome.queue_error):
        path = bus.config.path
        why = f"no channel in {path} subscribes to {event.type}"
        out.note(
            f"Nobody was notified: {why if path.exists() else f'there is no config at {path}'}"
        )
    return {
        "id": event.id,
        "recorded": bool(record and record.ok),
        "url": event.url,
        "record_error": record and record.error,
        "channels_posted": outcome.result.posted,
        "errors": {post.channel: post.error for post in posts if post.error},
        "queued": outcome.queued,
        "queue_error": outcome.queue_error,
    }


def _delivery(bus: EventBus, outcome: Outcome, what: str, draining: bool) -> Iterator[str]:
    posts = outcome.result.posts
    if accepted := [post.channel for post in posts if post.ok]:
        yield f"Posted to {', '.join(accepted)}."
    yield from (f"Refused by {post.channel}: {post.error}" for post in posts if post.error)
    if outcome.queued:
        taken = (
            f"A required channel is still owed the {what}"
            if accepted
            else f"No channel took the {what}"
        )
        yield f"{taken}; it is queued for redelivery."
        covered = draining and bus.plugins.implement("drain_cycle")
        if not covered and (advice := drain_advice(bus)):
            yield f"{advice[0].upper()}{advice[1:]}."
    elif posts and not accepted:
        yield f"No channel took the {what}."


def unheard(bus: EventBus, id: str = "ID") -> str | None:
    """What to tell an asker, if nothing is running that could bring a reply back."""
    listeners = (each.name for each in hosted_services(bus).values() if each.listens)
    if any(is_covered(bus.root, name) for name in listeners):
        return None
    return (
        f"Nothing is running that could bring a reply back: `the-loop wait {id}` would, as would"
        " `the-loop serve` with a poller. A person here can use `the-loop answer`."
    )
