"""One drain cycle. Entries owed to the same channels go in order; other groups go side by side."""

import math
import random
import threading
from collections.abc import Sequence

from the_loop_core import Channel, Claim, Cycle, EventBus, Health, Isolated, LoopError, Post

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
        self._end = bus.clock.now() + WINDOW
        self._lease = WINDOW + LEASE_MARGIN + max((each.timeout for each in channels), default=0)

    def go(self) -> None:
        with Isolated() as attempt:
            while (claims := self._claim()) and self._work_through(claims):
                pass
        self.error = attempt.error

    def _gates(self) -> set[policy.Gate]:
        now, health = self._bus.clock.now(), self._bus.health
        gates = {policy.gate(health.get(each.name), now, self._settings) for each in self._channels}
        return gates or {"open"}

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
        chosen: list[Channel] = []
        slot = 0.0

        def reserve(healths: list[Health]) -> list[Health]:
            nonlocal slot
            now, settings = bus.clock.now(), self._settings
            ready = [
                (channel, health, gate)
                for channel, health in zip(self._channels, healths, strict=True)
                if (gate := policy.gate(health, now, settings)) != "shut"
            ]
            chosen[:] = [channel for channel, _, _ in ready]
            slot = max([now, *(policy.next_slot(h, c.rate, now, WINDOW + 1) for c, h, _ in ready)])
            if slot > self._end:
                return []
            return [
                (policy.probed(h, now, settings, 0) if gate == "probe" else h)._replace(
                    next_slot=slot + 1 / c.rate
                )
                for c, h, gate in ready
            ]

        bus.health.update([each.name for each in self._channels], reserve)
        if self._channels and not chosen:
            self._budget.release()
            return None
        bus.clock.sleep(min(slot, self._end) - bus.clock.now(), bus.stopping)
        if slot > self._end:
            self._budget.release()
            self.cycle += Cycle(more=True)
            return None
        return chosen

    def _settle(self, claim: Claim, posts: Sequence[Post]) -> None:
        bus, entry = self._bus, claim.entry
        now, chance = bus.clock.now(), random.random()
        refused = {post.channel: post for post in posts if post.attempted and not post.ok}

        def judge(health: Health) -> Health:
            health = policy.judged(health, entry.id, refused[health.name])
            return policy.probed(health, now, self._settings, chance)

        if refused:
            bus.health.update(list(refused), lambda healths: list(map(judge, healths)))
        # The publisher's own attempt is counted in `attempts`, and this one is not yet.
        wait = policy.entry_wait(entry.attempts, tuple(posts), self._settings, chance)
        retry_at = max(now + wait, math.nextafter(self._now, math.inf)) if refused else 0
        done = bus.outbox.settle(claim, posts, retry_at)
        self.cycle += Cycle(delivered=int(done), failed=int(bool(refused) and not done))
