"""What a channel and a ledger are, and the channels that a config resolves."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Protocol

import attrs

from .config import Config
from .errors import ChannelError, ConfigError, LoopError
from .events import QUESTION, Event
from .extras import advise
from .plugins import Plugins
from .reports import Finding
from .schema import load, positive
from .secret import describe
from .text import nearest

MAX_TIMEOUT = 600


@attrs.frozen(kw_only=True, slots=False)
class Channel:
    """A place where people see events. A subclass's fields are its keys in the config.

    A channel only renders, posts and classifies its failure. The bus gives it a deadline, a queue,
    retries and logging, and may call it from several threads.
    """

    name: str
    subscribe: tuple[str, ...] = (QUESTION,)
    required: bool = False
    rate: float = 1
    timeout: float = 10

    def __attrs_post_init__(self) -> None:
        # Not validators: a subclass that gives a field another default would drop them.
        for field in (attrs.fields(Channel).rate, attrs.fields(Channel).timeout):
            positive(self, field, getattr(self, field.name))
        if self.timeout > MAX_TIMEOUT:
            raise ValueError(f"timeout must be at most {MAX_TIMEOUT}")

    def post(self, event: Event) -> str | None:
        """Post the event and return a handle to what was posted, or raise `ChannelError`."""
        raise NotImplementedError

    def find(self, event: Event) -> str | None:
        """The handle of an earlier post of this event. Asked after an unknown outcome."""
        return None

    def under(self, handle: str) -> "Channel":
        """This channel, posting below an earlier post: an answer goes under its question."""
        return self

    def check(self) -> Iterable[Finding]:
        """Verify credentials and the destination, without posting."""
        return ()

    def hears(self, event_type: str, source: str | None) -> bool:
        return source != self.name and any(fnmatchcase(event_type, each) for each in self.subscribe)


class Ledger(Protocol):
    """Keeps the tickets of one scheme."""

    @property
    def timeout(self) -> float | None:
        """The deadline for `record`, in seconds. None if it cannot hang."""

    def resolve(self, work_item: str) -> str:
        """The one spelling of a work item, or `InputError`. It makes no request."""

    def record(self, event: Event, *, repeat: bool) -> str:
        """Write the event on its ticket and return the record's URL, or raise `ChannelError`.

        With `repeat` it may be there already, and must not be written twice.
        """


@attrs.frozen(kw_only=True)
class BrokenChannel(Channel):
    """Stands in for a channel that could not be built, so that its events are queued."""

    reason: str

    def post(self, event: Event) -> str:
        raise ChannelError(self.reason)

    def check(self) -> Iterable[Finding]:
        raise ChannelError(self.reason)


def build_channels(config: Config, plugins: Plugins) -> dict[str, Channel]:
    channels = {}
    for name, table in config.channels.items():
        try:
            channels[name] = _build(name, table, config, plugins)
        except LoopError as error:
            channels[name] = _stand_in(name, table, config, describe(error))
    return channels


def _build(name: str, table: Any, config: Config, plugins: Plugins) -> Channel:
    where, types = f"channels.{name}", plugins.registry("channel_types")
    if not isinstance(table, dict):
        raise config.error(f"{where} must be in a table of its own, such as [channels.team]")
    if not re.fullmatch(r"[\w .#@-]{1,100}", name):
        raise config.error(f"{where} must be named with letters, digits, spaces and _ . # @ -")
    keys = dict(table)
    kind = keys.pop("type", None)
    if not isinstance(kind, str):
        raise config.error(f"{where}.type must be one of: {', '.join(types)}")
    if kind not in types:
        broken = "".join(f"; {each} is broken: {why}" for each, why in plugins.problems().items())
        raise config.error(
            f"{where}.type is {kind!r}, which no installed and enabled plugin provides"
            + (broken or advise("channel", kind, types))
        )

    def make(cls: type[Channel]) -> Channel:
        if not issubclass(cls, Channel):
            raise TypeError(f"{cls.__name__} is not a subclass of Channel")
        return load(cls, keys, config.path, where, name=name)

    return plugins.build("channel_types", kind, make)


def _stand_in(name: str, table: object, config: Config, reason: str) -> Channel:
    """Keep what the table says of its events. Where even that is unclear, it is owed them all."""
    routing = ("subscribe", "required")
    keys = table.items() if isinstance(table, dict) else ()
    meant = {match: value for key, value in keys if (match := nearest(key, routing, 0.7))}
    try:
        return load(BrokenChannel, meant, config.path, name, name=name, reason=reason)
    except ConfigError:
        return BrokenChannel(name=name, subscribe=("*",), required=True, reason=reason)
