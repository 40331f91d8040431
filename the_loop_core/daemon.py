"""Hosting services: in the daemon, or in a waiting command while no daemon does."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .bus import EventBus
from .channels import BrokenChannel
from .config import MAX_CONFIG_BYTES, Config
from .errors import LoopError
from .plugins import Isolated
from .secret import describe
from .services import (
    STAND_IN,
    Host,
    Service,
    drain_advice,
    hosted_services,
    service_state,
    take_lock,
)

_TICK = 0.25
_LONGEST_RESTART_PAUSE = 30.0
_GRACE = 5.0


def serve(bus: EventBus) -> None:
    """Host the services until SIGTERM or SIGINT, and start them afresh when the config changes."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    watcher = _ConfigWatcher(bus.config.path)
    current: EventBus | None = bus
    while current:
        successor = None
        with current, _hosting(current):
            while not (signals or successor):
                time.sleep(_TICK)
                # A root that was deleted took the locks with it.
                if watcher.changed() or not (current.root / "root.json").exists():
                    successor = _reload(current)
        current = None if signals else successor


@contextmanager
def _hosting(bus: EventBus) -> Iterator[None]:
    services = hosted_services(bus)
    for name in sorted(bus.config.services.keys() - services.keys()):
        why = bus.unread_tables.get(f"services.{name}", "its plugin is broken")
        bus.log.error("service.missing", service=name, error=why)
    if bus.outbox.store != "none" and "drain" not in services:
        bus.log.error("service.missing", service="drain", error=drain_advice(bus))
    with ExitStack() as locks:
        work = []
        for service in services.values():
            # `status` holds a lock for an instant to test it, so one refusal proves nothing.
            lock = take_lock(bus.root, service.name, wait=0.5)
            if lock is None:
                raise LoopError(
                    f"{service.name} is already running on the state root {bus.root.path}"
                )
            host = Host(bus, service.name, lock)
            locks.callback(host.release)
            work.append(lambda service=service, host=host: _supervise(service, host))
        bus.log.info("daemon.started", services=list(services), config=bus.config.path)
        with _threads(
            bus, work, _GRACE + max((c.timeout for c in bus.channels.values()), default=0)
        ):
            yield
        bus.log.info("daemon.stopped")


@contextmanager
def standing_in(bus: EventBus, services: Sequence[Service]) -> Iterator[None]:
    """Do these services' work whenever nobody else is. It never keeps `serve` from starting."""

    def stand_in(service: Service) -> None:
        def wanted() -> bool:
            return service_state(bus.root, service.name) != "running"

        while not bus.stopping.is_set():
            lock = take_lock(bus.root, service.name + STAND_IN, wait=0) if wanted() else None
            if lock is not None:
                host = Host(bus, service.name, lock, wanted)
                _run(service, host)
                host.release()
            bus.stopping.wait(1)

    with _threads(bus, [lambda each=each: stand_in(each) for each in services], 1):
        yield


@contextmanager
def _threads(bus: EventBus, work: Sequence[Callable[..., None]], grace: float) -> Iterator[None]:
    threads = [threading.Thread(target=each, daemon=True) for each in work]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        bus.stopping.set()
        deadline = time.monotonic() + grace
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _supervise(service: Service, host: Host) -> None:
    pause = _TICK
    while not host.bus.stopping.is_set():
        started = time.monotonic()
        _run(service, host)
        steady = time.monotonic() - started > _LONGEST_RESTART_PAUSE
        pause = 2 * _TICK if steady else min(2 * pause, _LONGEST_RESTART_PAUSE)
        host.bus.stopping.wait(pause)


def _run(service: Service, host: Host) -> None:
    with Isolated() as attempt:
        service.run(host)
    early = host.alive(0)
    if attempt.error or early:
        why = describe(attempt.error) if attempt.error else "it returned early"
        host.bus.log.error("service.crashed", service=service.name, error=why)


class _ConfigWatcher:
    """Tells of a change once it has stood for a tick, so that half a save is not read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._applied = self._seen = self._read()

    def changed(self) -> bool:
        before, self._seen = self._seen, self._read()
        if self._seen != before or self._seen == self._applied:
            return False
        self._applied = self._seen
        return True

    def _read(self) -> bytes | None:
        with suppress(OSError), self._path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
        return None


def _reload(bus: EventBus) -> EventBus | None:
    """A bus on the changed config, or None if the last good one should stay."""
    try:
        config = Config(bus.config.path)
        if config.state_root != bus.config.state_root:
            raise config.error("a new state_root needs a restart")
        successor = EventBus(config, bus.clock)
        for name, channel in successor.channels.items():
            worked = name in bus.channels and not isinstance(bus.channels[name], BrokenChannel)
            if worked and isinstance(channel, BrokenChannel):
                successor.close()
                raise LoopError(channel.reason)
    except LoopError as error:
        bus.log.error("config.rejected", error=describe(error))
        return None
    bus.log.info("config.reloaded", config=config.path)
    successor.log.echo = bus.log.echo
    return successor
