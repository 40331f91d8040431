"""The outbox: every enabled store as one, with the queueing rule applied and each change logged."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, NamedTuple

import attrs
import orjson

from .channels import Channel
from .entries import Backlog, Entry, still_owed
from .errors import LoopError, StoreError
from .events import Event, Post, PublishResult
from .inflight import orphans
from .stores import Stores

if TYPE_CHECKING:
    from .bus import EventBus

DROPPED = "outbox.dropped"

offered: ContextVar[list[Entry]] = ContextVar("offered")
"""What the stores offered during the current publish, which commits it all at once."""

_age = attrgetter("queued_at")


class Claim(NamedTuple):
    store: str
    entry: Entry


class Outbox:
    """New entries go to the configured store. Everything else covers each enabled store."""

    def __init__(self, bus: EventBus) -> None:
        self._bus, self._log = bus, bus.log
        self.stores = Stores(bus.config, bus.plugins, bus.root)
        self.store = self.stores.current

    @cached_property
    def cap(self) -> int:
        return self._bus.config.outbox.cap or self.stores.read(
            self.store, attrgetter("default_cap")
        )

    # Queueing

    def offer(self, store: str, event: Event, result: PublishResult) -> None:
        """For a store's `on_publish_result`: queue the event there, if it belongs there."""
        if store == self.store and self.owes(event, result):
            now = self._bus.clock.now()
            entry = Entry(event=event, queued_at=now, tried_at=now).after(result.posts, now)
            offered.get().append(entry)

    def owes(self, event: Event, result: PublishResult) -> bool:
        posted = [post.channel for post in result.posts if post.ok]
        return bool(still_owed(self._bus.subscribers(event.type, event.source), posted))

    def add(self, entries: Sequence[Entry]) -> tuple[list[str], list[str]]:
        """Put entries on disk in one commit.

        Return the ids that the cap pushed out, and those that another queued event already has.
        """
        cap = self.cap
        depth, dropped, skipped = self.stores.write(self.store, methodcaller("add", entries, cap))
        taken = [entry.id for entry in entries if skipped and self._is_taken(entry.event)]
        for entry in (each for each in entries if each.id not in taken):
            self._log.warning(
                "outbox.queued", **_about(entry), channels=entry.channels, depth=depth
            )
        self._tell_of_drop(dropped, f"over the cap of {cap}")
        return dropped, taken

    def _is_taken(self, event: Event) -> bool:
        held = self.stores.read(self.store, methodcaller("get", event.id))
        return held is not None and not held.event.means(event)

    def adopt(self) -> None:
        """Queue what killed publishers left in flight."""
        if self.store == "none":
            return
        with suppress(StoreError, OSError):  # The note stays, and `status` says why.
            for entries in orphans(self._bus.root, adopt=True):
                for entry in (each for each in entries if each.event.only_once):
                    with suppress(LoopError):  # It may have died before it kept the event.
                        self._bus.records.keep([entry.event])
                if entries:
                    self.add([self._catch_up(entry) for entry in entries])

    def _catch_up(self, entry: Entry) -> Entry:
        """A noted entry, with what its publisher had achieved."""
        event, posted = entry.event, tuple[str, ...]()
        with suppress(StoreError):
            event = self._bus.records.get(entry.id) or event
            posted = tuple(self._bus.records.posts(entry.id))
        asked = tuple(each.name for each in self._bus.subscribers(event.type, event.source))
        return attrs.evolve(entry, event=event, posted=posted, channels=asked)

    # Draining

    def lanes(self) -> dict[str, list[Channel]]:
        """The channels owed each lane's entries. A lane that nobody subscribes to is left out."""
        lanes: set[str] = set()
        for name in self.stores.names:
            with suppress(StoreError):
                lanes.update(self.stores.write(name, methodcaller("lanes"), step="lanes"))
        return {lane: owed for lane in sorted(lanes) if (owed := self.owed(lane)) is not None}

    def owed(self, lane: str) -> list[Channel] | None:
        """The channels that a lane's entries still need, or None if none subscribes to them."""
        event_type, source, posted = orjson.loads(lane)
        subscribers = self._bus.subscribers(event_type, source)
        return still_owed(subscribers, posted) if subscribers else None

    def claim(
        self, lanes: Sequence[str], now: float, lease: float, limit: int, *, stalest: bool = False
    ) -> list[Claim]:
        """Lease up to `limit` entries that are due at `now`, for `lease` seconds."""
        claims: list[Claim] = []
        until = self._bus.clock.now() + lease
        for name in self.stores.names:
            if left := limit - len(claims):
                take = methodcaller("claim", lanes, now, until, left, stalest=stalest)
                with suppress(StoreError):
                    claims += [Claim(name, entry) for entry in self.stores.write(name, take)]
        return claims

    def post(self, claim: Claim, channels: Sequence[Channel]) -> tuple[Post, ...]:
        entry = claim.entry
        return self._bus.fan_out.post(
            [(entry.event, channels)], [entry.id] if entry.unsure else []
        )[0]

    def settle(self, claim: Claim, posts: Sequence[Post], retry_at: float) -> bool:
        """Remove the entry, and return True, if nobody is owed it. Else keep it to `retry_at`."""
        now = self._bus.clock.now()
        entry = claim.entry.after(posts, now)
        if self.owed(entry.lane) != []:
            self.release([Claim(claim.store, entry)], retry_at)
            return False
        if self.stores.write(claim.store, methodcaller("remove", [entry.id])):
            told = {
                "channels": entry.posted,
                "waited_seconds": round(max(0, now - entry.queued_at), 3),
            }
            self._log.info("outbox.delivered", **_about(entry), **told)
        return True

    def release(self, claims: Sequence[Claim], due_at: float = 0) -> None:
        """Give claims back, with no attempt counted."""
        for name in {claim.store for claim in claims}:
            entries = [attrs.evolve(each, due_at=due_at) for at, each in claims if at == name]
            self.stores.write(name, methodcaller("release", entries))

    # Looking and repairing

    def get(self, id: str) -> Entry | None:
        return next(filter(None, self.stores.each(methodcaller("get", id)).values()), None)

    def entries(self) -> Iterator[Entry]:
        """Everything pending, oldest first, but for what is in `stores.unreadable`."""
        noted = sorted(self._orphans(), key=_age)
        return heapq.merge(*map(self.stores.listing, self.stores.names), noted, key=_age)

    def backlog(self) -> Backlog:
        """How much is pending, but for what is in `stores.unreadable`."""
        parts = [*self.stores.each(methodcaller("backlog")).values(), Backlog.of(self._orphans())]
        return Backlog(
            sum(part.pending for part in parts),
            min((part.oldest_at for part in parts if part.oldest_at is not None), default=None),
            Backlog.of([part.newest for part in parts if part.newest]).newest,
            sum(part.damaged for part in parts),
        )

    def _orphans(self) -> list[Entry]:
        try:
            noted = {entry.id: entry for entries in orphans(self._bus.root) for entry in entries}
        except OSError as error:
            self.stores.failed_to_read("inflight", error)
            return []
        self.stores.unreadable.pop("inflight", None)
        return [self._catch_up(entry) for id, entry in noted.items() if not self.get(id)]

    def retry(self, ids: Sequence[str]) -> None:
        """Make entries due now, and have the drain try their channels at once."""
        for name in self.stores.names:
            self.stores.write(name, methodcaller("wake", ids))
        self._bus.health.reset(list(self._bus.channels), misses=0)

    def drop(self, ids: Sequence[str]) -> list[str]:
        """Delete entries undelivered, and return the ids that were there."""
        self.adopt()
        dropped = []
        for name in self.stores.names:
            dropped += (gone := self.stores.write(name, methodcaller("remove", ids)))
            self._tell_of_drop(gone, "dropped by an operator")
        self.stores.sweep()
        return dropped

    @property
    def dropped(self) -> int:
        """How many entries this state root has ever dropped."""
        with suppress(StoreError):
            return int(self._bus.marks.get(DROPPED, 0))
        return 0

    def _tell_of_drop(self, ids: list[str], reason: str) -> None:
        if ids:
            self._log.warning(DROPPED, ids=ids, count=len(ids), reason=reason)
            with suppress(StoreError):
                self._bus.marks.add(DROPPED, len(ids))


def _about(entry: Entry) -> dict[str, str]:
    return {"id": entry.id, "event_type": entry.event.type, "work_item": entry.event.work_item}
