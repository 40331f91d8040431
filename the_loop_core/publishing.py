"""Publishing: keep, note, record, post, queue."""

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
    def only_once(self) -> bool:
        event = self.event
        return self.to_record or event.type == QUESTION or event.from_ticket or bool(event.reply_to)

    @property
    def fans_out(self) -> bool:
        """A repeat with nothing left to post is no news."""
        return not self.repeat or bool(self.channels)


def publish(
    bus: EventBus, events: Sequence[Event], *, record: bool | None = None, repeat: bool = False
) -> list[Outcome]:
    """Publish a batch. With `repeat`, the ledger may have records that this root never saw."""
    jobs = _plan(bus, events, record)
    kept = [job for job in jobs.values() if job.only_once]
    with Note(bus.root, list(jobs), exclusive=bool(kept)) as note:
        _keep(bus, kept)
        fresh = [job for job in jobs.values() if job.fans_out]
        if bus.outbox.store != "none":
            note.write([job.event for job in fresh if job.channels], bus.clock.now())
        for job in fresh:
            bus.plugins.notify("on_publish_start", hide=job.event.text, bus=bus, event=job.event)
        _record(bus, list(jobs.values()), repeat)
        unsure = {job.event.id for job in fresh if job.repeat}
        posts = bus.fan_out.post([(job.event, job.channels) for job in jobs.values()], unsure)
        outcomes = _queue(bus, list(jobs.values()), posts)
        note.needed = bus.outbox.store != "none" and any(each.queue_error for each in outcomes)
    by_id = dict(zip(jobs, outcomes, strict=True))
    for outcome in outcomes:
        _log(bus, outcome)
    return [by_id[event.id] for event in events]


def _plan(bus: EventBus, events: Sequence[Event], record: bool | None) -> dict[str, _Job]:
    jobs: dict[str, _Job] = {}
    for event in (_resolved(bus, each) for each in events):
        wanted = event.type in (QUESTION, ANSWER) if record is None else record
        job = _Job(
            event, wanted and not event.from_ticket, bus.subscribers(event.type, event.source)
        )
        first = jobs.setdefault(event.id, job).event
        if first is not event and attrs.evolve(event, at=first.at) != first:
            raise IdConflict(f"the id {event.id} is used for two different events")
    return jobs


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
        assert isolated.error
        return refusal(_LEDGER, isolated.error, event)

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
    stored, dropped, why = _commit(bus, entries)
    outcomes = []
    for job, result in zip(jobs, results, strict=True):
        event, queued = job.event, job.queued or job.event.id in stored
        stranded = not queued and event.id not in dropped and bus.outbox.owes(event, result)
        if stranded and bus.outbox.store != "none":
            bus.log.error("outbox.write_failed", id=event.id, work_item=event.work_item, error=why)
        outcomes.append(Outcome(event, result, queued, why if stranded else None, dropped))
    return outcomes


def _commit(bus: EventBus, entries: list[Entry]) -> tuple[set[str], list[str], str]:
    """The ids now queued, the ids dropped, and why any other event is not queued."""
    store = bus.outbox.store
    why = 'outbox.store is "none"' if store == "none" else f"the {store} store's plugin is broken"
    try:
        dropped = bus.outbox.add(entries) if entries else []
    except StoreError as error:
        return set(), [], str(error)
    return {entry.id for entry in entries}.difference(dropped), dropped, why


def _log(bus: EventBus, outcome: Outcome) -> None:
    event, result = outcome.event, outcome.result
    about, posted = {"id": event.id, "work_item": event.work_item}, result.posted
    bus.log.debug("bus.published", **about, event_type=event.type, posted=posted)
    if event.type == QUESTION:
        recorded = bool(result.record and result.record.ok)
        bus.log.info(QUESTION, **about, channels_posted=posted, comment_posted=recorded)
