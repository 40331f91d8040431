"""One drain cycle. Entries owed to the same channels go in order; other groups go side by side."""

import math
import random
import threading
from collections.abc import Sequence

from the_loop_core import Channel, Claim, Cycle, EventBus, Isolated, LoopError, Post

from . import policy

WINDOW = 3.0
"""A cycle starts no post later than this many seconds after it began."""

LEASE_MARGIN = 5.0


def run_cycle(bus: EventBus, now: float) -> Cycle:
    groups: dict[tuple[str, ...], list[str]] = {}
    for lane, channels in bus.outbox.lanes().items():
        groups.setdefault(tuple(each.name for each in channels), []).append(lane)
    budget = threading.Semaphore(bus.config.drain.budget)
    runs = [
        _Run(bus, now, lanes, [bus.channels[name] for name in names], budget)
        for names, lanes in groups.items()
    ]
    threads = [threading.Thread(target=run.go, daemon=True) for run in runs[1:]]
    for thread in threads:
        thread.start()
    if runs:
        runs[0].go()
    for thread in threads:
        thread.join()
    for run in runs:
        # A store's failure is already logged, and is no fault of this plugin.
        if run.error and not isinstance(run.error, LoopError):
            raise run.error
    return sum((run.cycle for run in runs), Cycle())


class _Run:
    """Works through the due entries of some lanes, all owed to the same channels."""

    def __init__(
        self,
        bus: EventBus,
        now: float,
        lanes: list[str],
        channels: list[Channel],
        budget: threading.Semaphore,
    ) -> None:
        self.cycle = Cycle()
        self.error: BaseException | None = None
        self._bus, self._settings = bus, bus.config.drain
        self._now, self._lanes, self._channels, self._budget = now, lanes, channels, budget
        self._names = [each.name for each in channels]
        self._end = bus.clock.now() + WINDOW
        self._lease = WINDOW + LEASE_MARGIN + max((each.timeout for each in channels), default=0)

    def go(self) -> None:
        with Isolated() as attempt:
            while (claims := self._claim()) and self._work_through(claims):
                pass
        self.error = attempt.error

    def _gates(self) -> set[policy.Gate]:
        now, healths = self._bus.clock.now(), self._bus.health.read(self._names)
        return {policy.gate(each, now, self._settings) for each in healths} or {"open"}

    def _claim(self) -> list[Claim]:
        gates = self._gates()
        if gates == {"shut"}:
            return []
        probing = "open" not in gates
        rate = min((each.rate for each in self._channels), default=math.inf)
        limit = 1 if probing else int(min(self._settings.budget, 100, WINDOW * rate + 1))
        return self._bus.outbox.claim(self._lanes, self._now, self._lease, limit, stalest=probing)

    def _work_through(self, claims: list[Claim]) -> bool:
        """Return whether the cycle can take more. What it could not try goes back untouched."""
        try:
            while claims:
                channels = self._take_turn()
                if channels is None or not self._still_ours(claims[0]):
                    return False
                claim = claims.pop(0)
                self._settle(claim, self._bus.outbox.post(claim, channels))
        finally:
            self._bus.outbox.release(claims)
        return True

    def _still_ours(self, claim: Claim) -> bool:
        """A process that was suspended must not post what another may since have claimed."""
        left = claim.entry.due_at - self._bus.clock.now()
        return left > self._lease - WINDOW - LEASE_MARGIN and not self._bus.stopping.is_set()

    def _take_turn(self) -> list[Channel] | None:
        """Wait until the pace allows a post, and return the channels to ask. None ends the run."""
        bus = self._bus
        if bus.stopping.is_set() or not self._budget.acquire(blocking=False):
            self.cycle += Cycle(more=True)
            return None
        chosen, slot = self._reserve()
        bus.clock.sleep(min(slot, self._end) - bus.clock.now(), bus.stopping)
        if slot > self._end or (self._channels and not chosen):
            self._budget.release()
            self.cycle += Cycle(more=slot > self._end)
            return None
        return chosen

    def _reserve(self) -> tuple[list[Channel], float]:
        """The channels that may be asked, and when. The slot is taken if it is in this cycle."""
        settings, channels = self._settings, self._bus.channels
        with self._bus.health.changing(self._names) as healths:
            now = self._bus.clock.now()
            ready = [each for each in healths if policy.gate(each, now, settings) != "shut"]
            slots = (
                policy.next_slot(each, channels[each.name].rate, now, WINDOW + 1) for each in ready
            )
            slot = max(slots, default=now)
            if slot <= self._end:
                healths[:] = [
                    policy.asked(each, channels[each.name].rate, slot, settings) for each in ready
                ]
        return [channels[each.name] for each in ready], slot

    def _settle(self, claim: Claim, posts: Sequence[Post]) -> None:
        bus, entry, settings = self._bus, claim.entry, self._settings
        now, chance, retry_at = bus.clock.now(), random.random(), 0.0
        if refusals := {post.channel: post for post in posts if post.attempted and not post.ok}:
            with bus.health.changing(list(refusals)) as healths:
                judged = [policy.judged(each, entry.id, refusals[each.name]) for each in healths]
                healths[:] = [policy.probed(each, now, settings, chance) for each in judged]
            # The publisher's own attempt is counted in `attempts`, and this one is not yet.
            wait = policy.entry_wait(entry.attempts, refusals.values(), settings, chance)
            retry_at = max(now + wait, math.nextafter(self._now, math.inf))
        done = bus.outbox.settle(claim, posts, retry_at)
        self.cycle += Cycle(delivered=int(done), failed=int(bool(refusals) and not done))
