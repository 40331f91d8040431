"""The outbox: every enabled store as one, with the queueing rule applied and each change logged."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import attrs
import orjson

from .channels import Channel
from .entries import Backlog, Entry, OutboxStore, still_owed
from .errors import LoopError, StoreError
from .events import Event, Post, PublishResult
from .inflight import orphans
from .plugins import Isolated
from .secret import describe
from .text import suggest

if TYPE_CHECKING:
    from .bus import EventBus

T = TypeVar("T")

DROPPED = "outbox.dropped"

offered: ContextVar[list[Entry]] = ContextVar("offered")
"""What the stores offered during the current publish, which commits it all at once."""


class Claim(NamedTuple):
    store: str
    entry: Entry


class Outbox:
    """New entries go to the configured store. Everything else covers each enabled store."""

    def __init__(self, bus: EventBus) -> None:
        self._bus, self._log = bus, bus.log
        self._stores: dict[str, OutboxStore] = {}
        self.failures: dict[str, str] = {}
        """Why each store that could not be used last time failed."""
        self.names = list(bus.plugins.registry("outbox_stores"))
        self.store = self._choose()
        """The name of the store for new entries, or ``"none"``."""

    def _choose(self) -> str:
        config = self._bus.config
        chosen = config.outbox.store or ("file" if "file" in self.names else None)
        chosen = chosen or next(iter(self.names), None)
        if chosen in (*self.names, "none"):
            return str(chosen)
        if self._bus.plugins.may_lack("outbox_stores"):
            return chosen or "file"  # Queueing will fail, so the in-flight notes will stay.
        if chosen:
            raise config.error(
                f"outbox.store is {chosen!r}, which no installed and enabled plugin provides"
                + suggest(chosen, [*self.names, "none"])
            )
        if config.channels:
            raise config.error(
                "there is a channel but no outbox store, so a refused question would be lost:"
                ' install and enable the `outbox` extra, or set store = "none" under [outbox]'
            )
        return "none"

    @cached_property
    def cap(self) -> int:
        return self._bus.config.outbox.cap or self._use(self.store, lambda store: store.default_cap)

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

    def add(self, entries: Sequence[Entry]) -> list[str]:
        """Put entries on disk in one commit, and return the ids that the cap pushed out."""
        cap = self.cap
        depth, dropped = self._use(self.store, lambda store: store.add(entries, cap))
        for entry in entries:
            self._log.warning(
                "outbox.queued", **_about(entry), channels=entry.channels, depth=depth
            )
        self._tell_of_drop(dropped, f"over the cap of {cap}")
        return dropped

    def adopt(self) -> None:
        """Queue what killed publishers left in flight."""
        if self.store == "none":
            return
        with suppress(StoreError, OSError):  # The note stays, and `status` says why.
            for entries in orphans(self._bus.root, adopt=True):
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
        names = {lane for _, lanes in self._each(lambda store: store.lanes()) for lane in lanes}
        return {lane: owed for lane in sorted(names) if (owed := self._owed(lane)) is not None}

    def _owed(self, lane: str) -> list[Channel] | None:
        event_type, source, posted = orjson.loads(lane)
        subscribers = self._bus.subscribers(event_type, source)
        return still_owed(subscribers, posted) if subscribers else None

    def claim(
        self, lanes: Sequence[str], now: float, lease: float, limit: int, *, stalest: bool = False
    ) -> list[Claim]:
        """Lease up to `limit` entries that are due at `now`, for `lease` seconds."""
        claims: list[Claim] = []
        until = self._bus.clock.now() + lease

        def take(store: OutboxStore) -> list[Entry]:
            left = limit - len(claims)
            return store.claim(lanes, now, until, left, stalest=stalest) if left else []

        for name, entries in self._each(take):
            claims += [Claim(name, entry) for entry in entries]
        return claims

    def post(self, claim: Claim, channels: Sequence[Channel]) -> tuple[Post, ...]:
        entry = claim.entry
        return self._bus.fan_out.post([(entry.event, channels)], [entry.id] * entry.unsure)[0]

    def settle(self, claim: Claim, posts: Sequence[Post], retry_at: float) -> bool:
        """Remove the entry, and return True, if nobody is owed it. Else keep it to `retry_at`."""
        now = self._bus.clock.now()
        entry = claim.entry.after(posts, now)
        if self._owed(entry.lane) != []:
            self.release([Claim(claim.store, entry)], retry_at)
            return False
        if self._use(claim.store, lambda store: store.remove([entry.id])):
            waited = round(max(0, now - entry.queued_at), 3)
            about = _about(entry)
            self._log.info(
                "outbox.delivered", **about, channels=entry.posted, waited_seconds=waited
            )
        return True

    def release(self, claims: Sequence[Claim], due_at: float = 0) -> None:
        """Give claims back, with no attempt counted."""
        for name in {claim.store for claim in claims}:
            entries = [attrs.evolve(each, due_at=due_at) for at, each in claims if at == name]
            self._use(name, lambda store: store.release(entries))  # noqa: B023

    def sweep(self) -> None:
        for name in self._stores.keys() - self.failures.keys():
            with suppress(StoreError):
                self._use(name, lambda store: store.sweep())

    # Looking and repairing

    def get(self, id: str) -> Entry | None:
        return next((entry for _, entry in self._each(lambda store: store.get(id)) if entry), None)

    def entries(self) -> Iterator[Entry]:
        """Everything pending, oldest first. A store that cannot be read ends up in `failures`."""
        noted = sorted(self._orphans(), key=_age)
        return heapq.merge(*map(self._listing, self.names), noted, key=_age)

    def _listing(self, name: str) -> Iterator[Entry]:
        with Isolated() as attempt:
            yield from self._open(name).entries()
        if isinstance(attempt.error, Exception):
            self._failed(name, attempt.error)

    def backlog(self) -> Backlog:
        """How much is pending. A store that cannot be read counts for nothing: see `failures`."""
        parts = [part for _, part in self._each(lambda store: store.backlog())]
        parts.append(Backlog.of(self._orphans()))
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
            self._failed("inflight", error)
            return []
        self.failures.pop("inflight", None)
        return [self._catch_up(entry) for id, entry in noted.items() if not self.get(id)]

    def retry(self, ids: Sequence[str]) -> None:
        """Make entries due now, and have the drain try their channels at once."""
        for name in self.names:
            self._use(name, lambda store: store.wake(ids))
        with self._bus.health.changing(list(self._bus.channels)) as healths:
            healths[:] = [health._replace(misses=0) for health in healths]

    def drop(self, ids: Sequence[str]) -> list[str]:
        """Delete entries undelivered, and return the ids that were there."""
        self.adopt()
        dropped = [id for _, gone in self._each(lambda store: store.remove(ids)) for id in gone]
        self._tell_of_drop(dropped, "dropped by an operator")
        self.sweep()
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

    # Reaching the stores

    def _open(self, name: str) -> OutboxStore:
        if name not in self._stores:
            if name not in self.names:
                raise LoopError(
                    f"no working plugin provides the {name} store: see `the-loop check`"
                )
            store = self._bus.plugins.build("outbox_stores", name, lambda cls: cls(self._bus.root))
            self._stores.setdefault(name, store)
        return self._stores[name]

    def _use(self, name: str, work: Callable[[OutboxStore], T]) -> T:
        with Isolated() as attempt:
            result = work(self._open(name))
            self.failures.pop(name, None)
            return result
        assert attempt.error
        raise StoreError(self._failed(name, attempt.error))

    def _failed(self, name: str, error: BaseException) -> str:
        reason = describe(error)
        if self.failures.get(name) != reason:
            self._log.error("outbox.failed", store=name, error=reason)
        self.failures[name] = reason
        return reason

    def _each(self, work: Callable[[OutboxStore], T]) -> Iterator[tuple[str, T]]:
        """The result from each store that works. Former stores hold older entries, so go first."""
        for name in sorted(self.names, key=lambda name: name == self.store):
            with suppress(StoreError):
                yield name, self._use(name, work)

    def close(self) -> None:
        for store in self._stores.values():
            with Isolated():
                store.close()


def _about(entry: Entry) -> dict[str, str]:
    return {"id": entry.id, "event_type": entry.event.type, "work_item": entry.event.work_item}


def _age(entry: Entry) -> float:
    return entry.queued_at
