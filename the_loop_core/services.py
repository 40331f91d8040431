"""What a service is, and how anyone can tell that it is running."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from .files import acquire, try_lock
from .plugins import Isolated, expect_many
from .secret import describe
from .state import StateRoot

if TYPE_CHECKING:
    from .bus import EventBus

State = Literal["running", "stalled", "stopped"]

IDLE_GRACE = 10.0
WORK_GRACE = 60.0
STAND_IN = ".stand-in"


class Service(NamedTuple):
    """Work that `serve` hosts on a thread, and restarts if `run` raises or returns early."""

    name: str
    run: Callable[[Host], None]
    listens: bool = False
    """It brings people's replies back."""
    stands_in: bool = False
    """A command that waits for an answer runs it too, while no daemon does."""


class Host:
    """A service's link to the daemon. The service is running only while it calls in."""

    def __init__(
        self, bus: EventBus, name: str, lock: int, wanted: Callable[[], bool] = lambda: True
    ) -> None:
        self.bus, self.name = bus, name
        self._lock, self._wanted = lock, wanted
        self._guard = threading.Lock()
        self._beat(0)

    def alive(self, within: float = WORK_GRACE) -> bool:
        """Promise to call in again `within` so many seconds. False when it is time to return."""
        self._beat(time.monotonic() + within)
        return not self.bus.stopping.is_set() and self._wanted()

    def sleep(self, seconds: float) -> bool:
        """Wait, calling in meanwhile. False when it is time to return."""
        end = time.monotonic() + seconds
        while self.alive(IDLE_GRACE):
            if (left := end - time.monotonic()) <= 0:
                return True
            self.bus.stopping.wait(min(left, 1))
        return False

    def every(
        self, interval: float, cycle: Callable[[], object], within: float = WORK_GRACE
    ) -> None:
        """Run `cycle` on an interval until it is time to return. A failed cycle is only logged."""
        last_error = None
        while self.alive(within):
            started = time.monotonic()
            with Isolated() as attempt:
                cycle()
            error = attempt.error and describe(attempt.error)
            if error and error != last_error:
                self.bus.log.error("service.cycle_failed", service=self.name, error=error)
            last_error = error
            self.sleep(started + interval - time.monotonic())

    def release(self) -> None:
        with self._guard:
            os.close(self._lock)
            self._lock = -1

    def _beat(self, until: float) -> None:
        # The monotonic clock is shared by all processes, and does not jump.
        with self._guard, suppress(OSError):
            os.pwrite(self._lock, f"{until:020.3f}\n".encode(), 0)


def take_lock(root: StateRoot, name: str, wait: float) -> int | None:
    return acquire(root / "services" / name, wait)


def service_state(root: StateRoot, name: str) -> State:
    """Running means a held lock and a fresh heartbeat. Stalled means the lock alone."""
    with suppress(OSError), open(root / "services" / name, "rb") as file:
        if not try_lock(file.fileno(), fcntl.LOCK_SH):
            with suppress(ValueError):
                if time.monotonic() < float(file.read()):
                    return "running"
            return "stalled"
    return "stopped"


def is_covered(root: StateRoot, name: str) -> bool:
    """Whether the daemon, or a waiting command in its place, is doing a service's work."""
    return any(service_state(root, each) == "running" for each in (name, name + STAND_IN))


def drain_advice(bus: EventBus) -> str | None:
    """What to do, if nothing is retrying the outbox."""
    if not bus.plugins.implement("drain_cycle"):
        return "no enabled plugin drains the outbox: enable drain_policy"
    if is_covered(bus.root, "drain"):
        return None
    if service_state(bus.root, "drain") == "stalled":
        return "the drain has hung or is suspended: restart `the-loop serve`"
    return "no drain is running: start one with `the-loop serve`"


def hosted_services(bus: EventBus) -> dict[str, Service]:
    offered, _ = bus.plugins.call("services", expect_many(Service), bus=bus)
    return {service.name: service for services in offered.values() for service in services}
