"""Publishing: note, keep, record, post, queue."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import attrs

from .channels import Channel
from .entries import Entry, still_owed
from .errands import Errand
from .errors import IdConflict, InputError, LoopError, StoreError
from .events import ANSWER, QUESTION, Event, Post, PublishResult, Record
from .fanout import log_refusal, overdue, refusal
from .inflight import Note
from .outbox import offered
from .plugins import Isolated

if TYPE_CHECKING:
    from .bus import EventBus

_LEDGER = "ledger"
_ID_TAKEN = "a different event with this id is already queued"


class Outcome(NamedTuple):
    """What became of an event, the outbox's part included."""

    event: Event
    result: PublishResult
    queued: bool
    queue_error: str | None
    """Why it is owed to a channel and yet not queued."""
    dropped: Sequence[str]
    """The ids that queueing it pushed over the cap."""


@attrs.define
class _Job:
    event: Event
    to_record: bool
    channels: Sequence[Channel]
    repeat: bool = False
    earlier: tuple[Post, ...] = ()
    record: Record | None = None
    queued: bool = False

    @property
    def fans_out(self) -> bool:
        """A repeat with nothing left to post is no news."""
        return not self.repeat or bool(self.channels)


def publish(
    bus: EventBus, events: Sequence[Event], *, record: bool | None = None, repeat: bool = False
) -> list[Outcome]:
    """Publish a batch. With `repeat`, the ledger may have records that this root never saw."""
    jobs = _plan(bus, events, record)
    kept = [job for job in jobs if job.to_record or job.event.only_once]
    with Note(bus.root, [job.event.id for job in kept]) as note:
        outcomes = (
            list(map(_left_to_another, jobs)) if note.busy else _send(bus, jobs, kept, note, repeat)
        )
    for outcome in outcomes:
        _log(bus, outcome)
    by_id = {outcome.event.id: outcome for outcome in outcomes}
    return [by_id[event.id] for event in events]


def _send(
    bus: EventBus, jobs: list[_Job], kept: list[_Job], note: Note, repeat: bool
) -> list[Outcome]:
    queues, inherited = bus.outbox.store != "none", note.needed
    note.write([job.event for job in jobs if job.channels and queues], bus.clock.now())
    try:
        _keep(bus, kept)
    except IdConflict:
        note.needed = inherited
        raise
    for job in (each for each in jobs if each.fans_out):
        bus.plugins.notify("on_publish_start", hide=job.event.text, bus=bus, event=job.event)
    _record(bus, jobs, repeat)
    unsure = {job.event.id for job in jobs if job.repeat}
    posts = bus.fan_out.post([(job.event, job.channels) for job in jobs], unsure)
    outcomes = _queue(bus, jobs, posts)
    note.needed = queues and any(each.queue_error not in (None, _ID_TAKEN) for each in outcomes)
    return outcomes


def _left_to_another(job: _Job) -> Outcome:
    why = "another process is still publishing this id: is it suspended?"
    return Outcome(job.event, PublishResult(Record(error=why), ()), False, why, ())


def _plan(bus: EventBus, events: Sequence[Event], record: bool | None) -> list[_Job]:
    jobs: dict[str, _Job] = {}
    for event in (_resolved(bus, each) for each in events):
        wanted = event.type in (QUESTION, ANSWER) if record is None else record
        channels = bus.subscribers(event.type, event.source)
        job = _Job(event, wanted and not event.from_ticket, channels)
        if (first := jobs.setdefault(event.id, job)) is not job and not first.event.means(event):
            raise IdConflict(f"the id {event.id} is used for two different events")
    return list(jobs.values())


def _resolved(bus: EventBus, event: Event) -> Event:
    work_item = bus.resolve(event.work_item)
    if work_item == event.work_item:
        return event
    source = work_item if event.from_ticket else event.source
    return attrs.evolve(event, work_item=work_item, source=source)


def _keep(bus: EventBus, kept: list[_Job]) -> None:
    """Keep events that must be published only once, and trim a repeat to what is left to do."""
    try:
        known = bus.records.keep([job.event for job in kept]) if kept else {}
        for job in kept:
            if job.event.id in known:
                _resume(bus, job, known[job.event.id])
    except StoreError as error:
        for job in (each for each in kept if each.to_record):
            _refused(bus, job, refusal(_LEDGER, error, job.event))


def _resume(bus: EventBus, job: _Job, first: Event) -> None:
    # In this order: the drain notes a post before it removes the entry.
    entry, handles = bus.outbox.get(first.id), bus.records.posts(first.id)
    errors = entry.errors.items() if entry else ()
    job.event, job.repeat, job.queued = first, True, entry is not None
    job.channels = [] if entry else still_owed(job.channels, handles)
    job.earlier = (
        *(Post(name, handle, attempted=False) for name, handle in handles.items()),
        *(Post(name, error=why, attempted=False) for name, why in errors if name not in handles),
    )
    if job.to_record and first.url:
        job.record = Record(first.url)


def _record(bus: EventBus, jobs: list[_Job], repeat: bool) -> None:
    urls = []
    for job in (each for each in jobs if each.to_record and not each.record):
        verdict = _ask_ledger(bus, job.event, repeat or job.repeat)
        if verdict.ok and verdict.handle:
            job.record = Record(verdict.handle)
            job.event = attrs.evolve(job.event, url=verdict.handle)
            urls.append((job.event.id, verdict.handle))
        else:
            _refused(bus, job, verdict)
    if urls:
        with suppress(StoreError):
            bus.records.note_urls(urls)


def _ask_ledger(bus: EventBus, event: Event, repeat: bool) -> Post:
    def attempt(event: Event) -> Post:
        with Isolated() as isolated:
            url = ledger.record(event, repeat=repeat)
            if not (isinstance(url, str) and url.strip()):
                raise InputError("the ledger gave no URL for its record")
            return Post(_LEDGER, url)
        return refusal(_LEDGER, isolated.failure, event)

    try:
        ledger = bus.ledger(event.work_item)
    except LoopError as error:
        return refusal(_LEDGER, error, event)
    if ledger.timeout is None:
        return attempt(event)
    verdicts = Errand(attempt, [event], ledger.timeout).results()
    return verdicts[0] if verdicts else overdue(_LEDGER, ledger.timeout)


def _refused(bus: EventBus, job: _Job, verdict: Post) -> None:
    job.record = Record(error=verdict.error, fault=verdict.fault)
    log_refusal(bus.log, job.event, verdict)


def _queue(bus: EventBus, jobs: list[_Job], posts: list[tuple[Post, ...]]) -> list[Outcome]:
    """Tell the plugins each result, and commit together what the stores offer to queue."""
    results = [
        PublishResult(job.record, job.earlier + new) for job, new in zip(jobs, posts, strict=True)
    ]
    entries: list[Entry] = []
    token = offered.set(entries)
    try:
        for job, result in zip(jobs, results, strict=True):
            if job.fans_out:
                event = job.event
                bus.plugins.notify(
                    "on_publish_result", hide=event.text, bus=bus, event=event, result=result
                )
    finally:
        offered.reset(token)
    errors, dropped = _commit(bus, entries)
    outcomes = []
    for job, result in zip(jobs, results, strict=True):
        event, error = job.event, errors.get(job.event.id)
        queued = job.queued or (event.id in errors and not error and event.id not in dropped)
        if not (job.queued or event.id in errors) and bus.outbox.owes(event, result):
            error = _why_not_offered(bus.outbox.store)
        if error and bus.outbox.store != "none":
            bus.log.error(
                "outbox.write_failed", id=event.id, work_item=event.work_item, error=error
            )
        outcomes.append(Outcome(event, result, queued, error, dropped))
    return outcomes


def _commit(bus: EventBus, entries: list[Entry]) -> tuple[dict[str, str | None], list[str]]:
    """Each entry's error or None, by id, and the ids that the cap pushed out."""
    try:
        dropped, taken = bus.outbox.add(entries) if entries else ([], [])
    except StoreError as error:
        return {entry.id: str(error) for entry in entries}, []
    return {entry.id: _ID_TAKEN if entry.id in taken else None for entry in entries}, dropped


def _why_not_offered(store: str) -> str:
    return 'outbox.store is "none"' if store == "none" else f"the {store} store's plugin is broken"


def _log(bus: EventBus, outcome: Outcome) -> None:
    event, result = outcome.event, outcome.result
    about, posted = {"id": event.id, "work_item": event.work_item}, result.posted
    bus.log.debug("bus.published", **about, event_type=event.type, posted=posted)
    if event.type == QUESTION:
        recorded = bool(result.record and result.record.ok)
        bus.log.info(QUESTION, **about, channels_posted=posted, comment_posted=recorded)
