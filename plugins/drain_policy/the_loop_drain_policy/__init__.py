"""When and how fast outbox entries are retried."""

from the_loop_core import Cycle, EventBus, hookimpl


@hookimpl
def drain_cycle(bus: EventBus, now: float) -> Cycle:
    from .cycle import run_cycle

    return run_cycle(bus, now)
