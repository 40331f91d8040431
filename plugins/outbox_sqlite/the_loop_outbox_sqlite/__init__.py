"""The `sqlite` outbox store."""

from collections.abc import Mapping

from the_loop_core import Event, EventBus, Portability, PublishResult, hookimpl

from .store import SqliteStore

__all__ = ["GENERATED_PATHS", "SqliteStore"]

GENERATED_PATHS: dict[str, Portability] = {"channels/outbox.db*": "local"}


@hookimpl
def outbox_stores() -> Mapping[str, type[SqliteStore]]:
    return {"sqlite": SqliteStore}


@hookimpl
def on_publish_result(bus: EventBus, event: Event, result: PublishResult) -> None:
    bus.outbox.offer("sqlite", event, result)


@hookimpl
def generated_paths() -> Mapping[str, Portability]:
    return GENERATED_PATHS
