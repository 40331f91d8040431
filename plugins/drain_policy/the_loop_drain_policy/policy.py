"""The decisions, as pure functions: how long to back off, and which channels to spare."""

from collections.abc import Iterable
from typing import Literal

from the_loop_core import LONGEST_WAIT, DrainSettings, Entry, Health, Post

MISSES_TO_PROBE = 3
"""After this many entries in a row fail for a channel-wide reason, the channel is only probed."""

Gate = Literal["open", "probe", "shut"]


def backoff(failures: int, base: float, ceiling: float, chance: float) -> float:
    """The wait after so many failures: doubling, less up to a fifth by `chance` in [0, 1)."""
    return min(base * 2.0 ** min(max(failures - 1, 0), 60), ceiling, LONGEST_WAIT) * (
        1 - chance / 5
    )


def entry_wait(
    retries: int, refusals: Iterable[Post], settings: DrainSettings, chance: float
) -> float:
    """How long an entry waits after a retry. A fault of its own backs off further."""
    its_own = all(post.fault == "event" for post in refusals)
    ceiling = LONGEST_WAIT if its_own else settings.backoff_max
    return backoff(retries, settings.backoff_base, ceiling, chance)


def gate(health: Health, now: float, settings: DrainSettings) -> Gate:
    if health.held_for(now):
        return "shut"
    if health.misses < MISSES_TO_PROBE:
        return "open"
    return "shut" if 0 < health.probe_at - now <= settings.backoff_max else "probe"


def to_ask(
    healths: list[Health], entry: Entry, now: float, settings: DrainSettings
) -> list[Health]:
    """The channels to give an entry. On its first retry, working ones do not wait on a probe."""
    gates = [gate(health, now, settings) for health in healths]
    allowed = ("open",) if "open" in gates and entry.attempts <= 1 else ("open", "probe")
    return [health for health, each in zip(healths, gates, strict=True) if each in allowed]


def probed(health: Health, now: float, settings: DrainSettings, chance: float) -> Health:
    """A channel's health with its next probe timed, in case it has come to probing."""
    rounds = health.misses - MISSES_TO_PROBE + 1
    # Cycles come an interval apart, so the probe must be due that much before the limit.
    ceiling = max(settings.backoff_max - settings.interval, settings.backoff_max / 2)
    return health._replace(probe_at=now + backoff(rounds, settings.backoff_base, ceiling, chance))


def asked(health: Health, rate: float, slot: float, settings: DrainSettings) -> Health:
    """A channel's health with a post planned at `slot`, so that no other drain takes the turn."""
    return probed(health, slot, settings, 0)._replace(next_slot=slot + 1 / rate)


def judged(health: Health, id: str, post: Post) -> Health:
    """A channel's health after a refusal. One entry failing again and again is not the channel."""
    if post.fault == "event":  # It answered, so it is up.
        return health._replace(misses=0)
    if post.overdue:  # Proving it twice more would cost the other channels two more deadlines.
        return health._replace(misses=max(health.misses + 1, MISSES_TO_PROBE))
    again = id == health.last_miss and 0 < health.misses < MISSES_TO_PROBE
    return health._replace(misses=health.misses + (not again), last_miss=id)


def next_slot(health: Health, rate: float, now: float, horizon: float) -> float:
    """When a channel may next be posted to. A slot past `horizon` predates a clock change."""
    return max(now, health.next_slot) if health.next_slot <= now + horizon + 1 / rate else now
