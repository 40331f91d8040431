"""Socket Mode: replies and button presses as they happen, and a poll for those it missed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from urllib.parse import urlsplit

import orjson
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from the_loop_core import EventBus, Host, LoopError, Question, describe, http

from . import ERROR_MARK
from .api import SILENT, Json, cause
from .channel import Place, SlackChannel, slack_channels
from .polling import Poller
from .render import CHOICE
from .replies import take_message, take_press

CATCH_UP_INTERVAL = 30.0
"""Slack gives each event to one of an app's sockets, and another deployment may hold that one."""

_TICK = 0.5


class _Gap:
    """When this bus last connected, and when it last began a catch-up that ran to its end."""

    def __init__(self, bus: EventBus) -> None:
        self.connected_at, self.caught_up_at = time.monotonic(), -math.inf

    @property
    def open(self) -> bool:
        return self.caught_up_at < self.connected_at


def catch_up(host: Host) -> None:
    """A service apart from the socket, which has three seconds to acknowledge each event."""
    gap, poller = host.bus.shared(_Gap), host.bus.shared(Poller)

    def cycle() -> None:
        while not gap.open and time.monotonic() < gap.caught_up_at + CATCH_UP_INTERVAL:
            if not host.sleep(_TICK):
                return
        started = time.monotonic()
        try:
            with _shown_in_status(host):
                poller.poll(host.alive)
            host.bus.marks.delete(ERROR_MARK + host.name)
        finally:
            gap.caught_up_at = started

    host.every(_TICK, cycle)


def listen(name: str, host: Host) -> None:
    """Hold a socket for a channel's app. The service counts as running only while it has one."""
    channel = host.bus.channels[name]
    if not isinstance(channel, SlackChannel):
        raise LoopError(f"the channel {name} is not usable: see `the-loop check`")
    while True:
        started = time.monotonic()
        with _shown_in_status(host), _connect(channel) as socket, suppress(ConnectionClosed):
            _receive(host, socket, name)
        if not host.sleep(started + 1 - time.monotonic()):
            return


@contextmanager
def _shown_in_status(host: Host) -> Iterator[None]:
    try:
        yield
    except LoopError as error:
        host.bus.marks.set(ERROR_MARK + host.name, describe(error))
        raise


def _connect(channel: SlackChannel) -> ClientConnection:
    url = channel.socket_url()
    try:
        return connect(
            url,
            proxy=http.proxy_for("https", urlsplit(url).hostname or ""),
            open_timeout=channel.timeout,
            close_timeout=1,
            max_size=http.MAX_RESPONSE_BYTES,
            logger=SILENT,
        )
    except (OSError, WebSocketException) as error:
        raise LoopError(f"Socket Mode could not connect: {cause(error)}") from None


def _receive(host: Host, socket: ClientConnection, name: str) -> None:
    bus = host.bus
    while host.alive():
        try:
            envelope = orjson.loads(socket.recv(_TICK))
        except TimeoutError:
            continue
        if envelope.get("type") == "hello":
            bus.shared(_Gap).connected_at = time.monotonic()
            bus.marks.delete(ERROR_MARK + host.name)
            bus.log.info("slack.connected", channel=name)
        elif envelope.get("type") == "disconnect":
            if envelope.get("reason") == "link_disabled":
                raise LoopError("Socket Mode was turned off in the Slack app's settings")
            return
        elif "envelope_id" in envelope and _take(bus, envelope.get("payload") or {}):
            socket.send(orjson.dumps({"envelope_id": envelope["envelope_id"]}).decode())


def _take(bus: EventBus, payload: Json) -> bool:
    """Store what a payload says. Return whether to acknowledge it."""
    if payload.get("type") == "block_actions":
        return _take_press(bus, payload)
    message = payload.get("event") or {}
    if message.get("type") != "message" or message.get("thread_ts") in (None, message.get("ts")):
        return True
    place = Place(message["channel"], message["thread_ts"])
    for channel, question in _asked_at(bus, place):
        missed = _before(channel, place, message) if _may_have_missed(bus, question) else []
        for each in (*missed, message):
            take_message(bus, channel, question.event.id, place.room, each)
    return True


def _take_press(bus: EventBus, payload: Json) -> bool:
    """No poll can find a press. Left unacknowledged, Slack shows the person that it failed."""
    presses = [each for each in payload["actions"] if each["action_id"].startswith(CHOICE)]
    container = payload.get("container") or {}
    asked = _asked_at(bus, Place(container.get("channel_id", ""), container.get("message_ts", "")))
    for action in presses:
        for channel, question in asked:
            take_press(bus, channel, question, payload["user"]["id"], action)
    if presses and not asked:
        bus.log.warning("slack.press_unmatched", message=container.get("message_ts"))
    return bool(asked or not presses)


def _asked_at(bus: EventBus, place: Place) -> list[tuple[SlackChannel, Question]]:
    """Every channel is tried, as those that share an app get each other's events."""
    return [
        (channel, question)
        for channel in slack_channels(bus)
        if (question := bus.questions.posted_as(channel.name, str(place)))
    ]


def _may_have_missed(bus: EventBus, question: Question) -> bool:
    return question.answer is None and bus.shared(_Gap).open


def _before(channel: SlackChannel, place: Place, message: Json) -> list[Json]:
    """The thread's earlier replies: the first of them is the answer, though it arrives later."""
    with suppress(LoopError):
        start, end = Decimal(place.ts), Decimal(message["ts"])
        return [each for each in channel.read(*place).messages if start < Decimal(each["ts"]) < end]
    return []
