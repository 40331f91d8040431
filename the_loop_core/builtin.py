"""What the core brings, registered like any other plugin's."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from .bus import EventBus
from .channels import Ledger
from .config import PollerSettings
from .hookspecs import hookimpl
from .questions import Step
from .records import LocalLedger
from .services import WORK_GRACE, Host, Service
from .state import GENERATED_PATHS, Portability

RELAY_INTERVAL = 0.25
WAITING_POLL_INTERVAL = 5.0


@hookimpl
def channel_types() -> Mapping[str, str]:
    return {"file": "the_loop_core.file_channel:FileChannel"}


@hookimpl
def ledgers() -> Mapping[str, Callable[[EventBus], Ledger]]:
    return {"local": lambda bus: LocalLedger()}


@hookimpl
def config_tables() -> Mapping[str, type]:
    return {"services.poller": PollerSettings}


@hookimpl
def generated_paths() -> Mapping[str, Portability]:
    return GENERATED_PATHS


@hookimpl
def services(bus: EventBus) -> Iterator[Service]:
    if bus.plugins.implement("drain_cycle"):
        yield Service("drain", _drain, stands_in=True)
    # Apart from the drain, which never writes to a ledger; and from each other, as one can hang.
    yield Service("seat-relay", partial(_relay, "seat"), stands_in=True)
    yield Service("ticket-relay", partial(_relay, "publish"))
    if bus.config.has("services.poller"):
        yield POLLER


def _drain(host: Host) -> None:
    slowest = max((channel.timeout for channel in host.bus.channels.values()), default=0)
    host.every(host.bus.config.drain.interval, host.bus.drain, within=WORK_GRACE / 2 + 2 * slowest)


def _relay(step: Step, host: Host) -> None:
    host.every(RELAY_INTERVAL, partial(host.bus.relay.run, step, alive=host.alive))


def _poll(host: Host) -> None:
    bus, interval = host.bus, WAITING_POLL_INTERVAL
    if bus.config.has("services.poller"):
        interval = bus.config.table("services.poller", PollerSettings).interval
    host.every(interval, partial(bus.plugins.notify, "poll", bus=bus, alive=host.alive))


POLLER = Service("poller", _poll, listens=True, stands_in=True)
