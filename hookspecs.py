"""Every hook a plugin can implement.

A plugin is a module named by an entry point in the group ``the_loop``. It marks functions with
``the_loop_core.hookimpl`` and takes only the arguments it needs. Each implementation is called on
its own: one that raises is named in the log, `plugins` and `check`, and the others still run.

Where a hook returns classes or commands, a ``"module:name"`` string can stand for each. It is
imported on first use, so start-up does not pay for it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    import click

    import the_loop_core as core

hookspec = pluggy.HookspecMarker("the_loop")
hookimpl = pluggy.HookimplMarker("the_loop")


# What happens


@hookspec
def on_publish_start(bus: core.EventBus, event: core.Event) -> None:
    """An event has been noted as in flight, and is about to be recorded and posted."""


@hookspec
def on_publish_result(bus: core.EventBus, event: core.Event, result: core.PublishResult) -> None:
    """The fan-out has ended. An outbox store calls `bus.outbox.offer` here."""


@hookspec
def drain_cycle(bus: core.EventBus, now: float) -> core.Cycle | None:
    """Retry a bounded number of the entries due at `now`. Never write to the ledger."""


@hookspec
def poll(bus: core.EventBus, alive: Callable[[], bool]) -> None:
    """Fetch new replies into `bus.questions`. Call `alive` between requests; stop when false."""


@hookspec
def deliver_to_seat(bus: core.EventBus, question: core.Question, reply: core.Reply) -> None:
    """Hand a reply to `question.event.seat`, once by `reply.id`. Retried until it returns."""


@hookspec
def status_report(bus: core.EventBus) -> core.Report | None:
    """Add a field to `status --format json`, and a line to `status`."""


@hookspec
def checks(bus: core.EventBus) -> Iterable[core.Finding]:
    """Verify a set-up for `check`. This may use the network."""


# What a plugin brings


@hookspec
def channel_types() -> Mapping[str, type[core.Channel] | str]:
    """Channel classes, by the `type` that selects each in the config."""


@hookspec
def ledgers() -> Mapping[str, Callable[[core.EventBus], core.Ledger] | str]:
    """Ledger classes, by the scheme of the work items that each keeps."""


@hookspec
def outbox_stores() -> Mapping[str, Callable[[core.StateRoot], core.OutboxStore] | str]:
    """Outbox store classes, by the `store` that selects each in the config."""


@hookspec
def inbox_storages() -> Mapping[str, object]:
    """Storages for the `inbox` plugin, by the `store` that selects each under `[inbox]`."""


@hookspec
def seat_buses() -> Mapping[str, object]:
    """Buses that wake the `inbox` plugin's receivers, by the `type` under `[bus]`."""


@hookspec
def services(bus: core.EventBus) -> Iterable[core.Service]:
    """The services that `serve` should host under this config."""


@hookspec
def config_tables() -> Mapping[str, type | str]:
    """The attrs class that describes each config table, by dotted name."""


@hookspec
def generated_paths() -> Mapping[str, core.Portability]:
    """A glob for every path written under the state root, and whether it may leave the machine."""


@hookspec
def commands() -> Mapping[str, click.Command | str]:
    """Commands by name. A name of two words, such as ``"agent claude"``, joins a shared group."""


@hookspec
def init_templates() -> Mapping[str, str]:
    """Texts that `init --print NAME` prints."""
