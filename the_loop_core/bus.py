"""The `EventBus`: one deployment's config, plugins and state, and publishing on it."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

from .channels import Channel, Ledger, build_channels
from .clock import Clock
from .config import Config
from .database import Database
from .errors import InputError, LoopError
from .events import Event, PublishResult
from .fanout import FanOut
from .files import DAMAGED
from .health import HealthBook
from .outbox import Outbox
from .plugins import Isolated, Plugins, expect, installed
from .publishing import Outcome, publish
from .questions import Questions
from .records import Records
from .refs import parse_ref
from .relay import Relay
from .reports import Cycle
from .state import StateRoot
from .tables import MIGRATIONS, Marks
from .text import suggest

T = TypeVar("T")


class EventBus:
    """Synchronous, and safe to share between threads."""

    @classmethod
    def open(
        cls,
        config: str | os.PathLike[str] | None = None,
        *,
        clock: Clock | None = None,
        plugins: Iterable[object] = (),
    ) -> Self:
        """Open the deployment that a config file describes. None means the usual lookup.

        `plugins` are used beside the installed ones, each under its `__name__` or its class's.
        """
        return cls(Config(config), clock or Clock(), plugins)

    def __init__(self, config: Config, clock: Clock, plugins: Iterable[object] = ()) -> None:
        self.config, self.clock = config, clock
        self.stopping = threading.Event()
        """Set when long work should end at the next safe point."""
        self.root = StateRoot(config.state_root, clock)
        self.log = self.root.log
        self._lock = threading.RLock()
        self._hearing = lru_cache(
            lambda *event: [each for each in self.channels.values() if each.hears(*event)]
        )
        self._shared: dict[object, Any] = {}
        self._db = Database(self.root, "state.db", MIGRATIONS)
        self.records = Records(self._db)
        self.questions = Questions(self._db, self.log, clock)
        self.relay = Relay(self, self._db)
        self.marks = Marks(self._db)
        self.health = HealthBook(self.root)
        self.fan_out = FanOut(self.health, self.records, self.log, clock)
        self.root.enter(config.path)
        try:
            self.plugins = self._load_plugins(plugins)
            self.unread_tables = self._check_tables()
            self.outbox = Outbox(self)
        except LoopError:
            self.log.close()
            raise

    def _load_plugins(self, extra: Iterable[object]) -> Plugins:
        names = [entry.name for entry in installed()]
        for name in self.config.plugins or ():
            if name not in names:
                message = f"plugins names {name!r}, which is not installed{suggest(name, names)}"
                raise self.config.error(message)
        plugins = Plugins(self.config.plugins, self.root)
        for plugin in extra:
            plugins.add(getattr(plugin, "__name__", type(plugin).__name__), lambda: plugin)  # noqa: B023
        return plugins

    def _check_tables(self) -> dict[str, str]:
        tables = self.plugins.registry("config_tables")
        for name in filter(self.config.has, tables):
            try:
                self.plugins.build("config_tables", name, partial(self.config.table, name))
            except LoopError as error:
                if error.exit_code != 1:  # Otherwise the plugin is at fault, and has been named.
                    raise
        return self.config.unread_tables(tables, lenient=self.plugins.may_lack("config_tables"))

    # Publishing

    def publish(self, event: Event, *, record: bool | None = None) -> PublishResult:
        """Record the event, post it to its subscribers, and queue it if it is still owed.

        Questions and answers are recorded, unless `record` says otherwise. A failing ledger,
        channel or outbox never raises. Only bad input does, before anything is sent.
        """
        return publish(self, [event], record=record)[0].result

    def publish_many(self, events: Iterable[Event]) -> list[PublishResult]:
        """Publish events in order, with one commit for all that are queued."""
        return [outcome.result for outcome in publish(self, list(events))]

    def send(self, event: Event, *, record: bool | None = None, repeat: bool = False) -> Outcome:
        """`publish`, and also say whether the event was queued.

        With `repeat`, the ledger first looks for a record that another state root wrote.
        """
        return publish(self, [event], record=record, repeat=repeat)[0]

    def drain(self, now: float | None = None) -> Cycle:
        """Run one drain cycle over the entries due at `now`."""
        self.plugins.faults.recall()
        self.outbox.adopt()
        now = self.clock.now() if now is None else now
        cycles, errors = self.plugins.call("drain_cycle", expect(Cycle), bus=self, now=now)
        self.outbox.stores.sweep()
        if errors and not cycles:
            raise LoopError("; ".join(f"{name} failed: {why}" for name, why in errors.items()))
        return sum(cycles.values(), Cycle())

    # What the config resolves

    @cached_property
    def channels(self) -> dict[str, Channel]:
        return build_channels(self.config, self.plugins)

    def subscribers(self, event_type: str, source: str | None = None) -> list[Channel]:
        """The channels that an event of this type and source goes to."""
        return list(self._hearing(event_type, source))

    def ledger(self, work_item: str) -> Ledger:
        """The ledger that keeps a work item, or a `LoopError` that says why there is none."""
        scheme = work_item.partition(":")[0]
        if scheme not in self.plugins.registry("ledgers"):
            raise LoopError(
                f"no working plugin keeps {scheme}: tickets; is it installed and enabled?"
            )
        ledger: Ledger = self._once(
            scheme, lambda: self.plugins.build("ledgers", scheme, lambda cls: cls(self))
        )
        return ledger

    def resolve(self, ref: str) -> str:
        """The one spelling of a work item. `InputError` if it is malformed or of no known kind."""
        work_item = parse_ref(ref)
        scheme, known = work_item.partition(":")[0], self.plugins.registry("ledgers")
        if scheme not in known and scheme != "github" and not self.plugins.may_lack("ledgers"):
            raise InputError(f"'{scheme}:' is not a kind of work item{suggest(scheme, known)}")
        with Isolated() as attempt:
            return self.ledger(work_item).resolve(work_item)
        if isinstance(attempt.error, InputError):
            raise attempt.error
        return work_item  # A missing or broken ledger fails the record, and stops nothing else.

    def unclaimed(self) -> list[Path]:
        """The files under the state root that no enabled plugin declares."""
        declared = [*self.plugins.registry("generated_paths"), f"*{DAMAGED}*", "*.DS_Store"]
        return [
            path
            for path in self.root.files()
            if path != self.config.path
            and not any(self.root.matches(path, each) for each in declared)
        ]

    def shared(self, make: Callable[[Self], T]) -> T:
        """The one ``make(bus)`` of this bus, for a plugin's connections. It is closed with it."""
        made: T = self._once(make, lambda: make(self))
        return made

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            with self._lock:
                if key not in self._shared:
                    self._shared[key] = make()
        return self._shared[key]

    def close(self) -> None:
        self.stopping.set()
        while self._shared:
            _, thing = self._shared.popitem()
            if hasattr(thing, "close"):
                with Isolated():
                    thing.close()
        self.outbox.stores.close()
        self._db.close()
        self.log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
