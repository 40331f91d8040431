"""The channel: posting an event, finding it again, and checking the set-up."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

import attrs

from the_loop_core import Channel, ChannelError, Event, EventBus, Finding, LoopError, Secret

from . import render
from .api import Answer, Api, Refused

_CLOCK_SKEW = 300
_PAGES_TO_LOOK = 5
_MAY_NOT_READ = {
    "access_denied",
    "missing_scope",
    "no_permission",
    "not_allowed_token_type",
    "not_in_channel",
}
_ROOM_ID = r"[CDG][A-Z0-9]+"
_USER_ID = r"[UW](?=.*\d)[A-Z0-9_]+"


class Place(NamedTuple):
    """A message, by its Slack channel's ID and its timestamp. As a string, a post's handle."""

    room: str
    ts: str

    @classmethod
    def of(cls, handle: str) -> Self:
        room, _, ts = handle.partition(":")
        return cls(room, ts)

    def __str__(self) -> str:
        return f"{self.room}:{self.ts}"


def _room(typed: str) -> str:
    """People also paste the channel's link."""
    linked = re.match(rf"https://\S+/({_ROOM_ID})\b", typed.strip())
    return linked[1] if linked else typed.strip()


def _users(typed: Iterable[str]) -> tuple[str, ...]:
    return tuple(each.strip("<@> ").upper() for each in typed)


@attrs.frozen(kw_only=True)
class SlackChannel(Channel):
    channel: str = attrs.field(converter=_room)
    token: Secret
    app_token: Secret | None = None
    allowed_users: tuple[str, ...] = attrs.field(default=(), converter=_users)
    api_url: str = "https://slack.com/api/"
    _parent: Place | None = attrs.field(default=None, init=False)

    @property
    def api(self) -> Api:
        return Api(self.api_url, self.token, self.timeout)

    def allows(self, user: str | None) -> bool:
        return (user or "").upper() in self.allowed_users

    def under(self, handle: str) -> Self:
        threaded = attrs.evolve(self)
        object.__setattr__(threaded, "_parent", Place.of(handle))
        return threaded

    def post(self, event: Event) -> str:
        message = render.message(
            event, takes_replies=bool(self.allowed_users), takes_presses=bool(self.app_token)
        )
        room, thread = self._parent or (self.channel, None)
        where = {"channel": room, "thread_ts": thread} if thread else {"channel": room}
        posted = self.api.call("chat.postMessage", message | where).body
        if not posted.get("ts"):
            raise ChannelError("Slack's answer names no message", maybe_posted=True)
        return str(Place(posted.get("channel") or room, posted["ts"]))

    def find(self, event: Event) -> str | None:
        """Where Slack will never show the post, a repeat is better than no question at all."""
        room, thread = self._parent or (self.channel, None)
        if not re.fullmatch(_ROOM_ID, room):
            return None
        mark, cursor = render.metadata(event), None
        for _ in range(_PAGES_TO_LOOK):
            try:
                page = self.read(room, thread, limit=999, cursor=cursor)
            except Refused as error:
                # Some apps may read one page a minute, and so would never reach the second.
                if error.code in _MAY_NOT_READ or (cursor and error.retry_after):
                    return None
                raise
            for message in page.messages:
                if message.get("metadata") == mark:
                    return str(Place(room, message["ts"]))
            # Judged only after a page is read, so that a clock that is off hides no recent post.
            old = any(float(each["ts"]) < event.at - _CLOCK_SKEW for each in page.messages)
            if not (cursor := page.next_cursor) or (old and not thread):
                break
        return None

    def read(self, room: str, thread: str | None = None, **paging: object) -> Answer:
        """A page of a thread, oldest first, or else of the room's history, newest first."""
        method = "conversations.replies" if thread else "conversations.history"
        return self.api.call(
            method, None, channel=room, ts=thread, include_all_metadata=True, **paging
        )

    def socket_url(self) -> str:
        assert self.app_token
        opened = self.api._replace(token=self.app_token).call("apps.connections.open")
        return str(opened.body["url"])

    def check(self) -> Iterator[Finding]:
        finding = partial(Finding, subject=f"channel {self.name}")
        identity = self.api.call("auth.test")
        yield finding("ok", message=f"the token works in {identity.body.get('team', 'Slack')}")
        scopes = identity.headers.get("x-oauth-scopes")
        if scopes is not None and "chat:write" not in re.split(r"[,\s]+", scopes):
            yield finding(
                "fail", message="the token lacks chat:write: add it and reinstall the app"
            )
        yield self._check_room()
        if not self.allowed_users:
            yield finding("warn", message="allowed_users is empty, so nobody can answer in Slack")
        for user in self.allowed_users:
            if not re.fullmatch(_USER_ID, user):
                wrong = f"allowed_users has {user!r}, which is not a member ID such as U0123456789"
                yield finding("fail", message=wrong)
        if self.app_token:
            try:
                self.socket_url()
                yield finding("ok", message="the app token opens Socket Mode")
            except LoopError as error:
                yield finding("fail", message=f"the app token does not work: {error}")

    def _check_room(self) -> Finding:
        finding = partial(Finding, subject=f"channel {self.name}")
        if not re.fullmatch(_ROOM_ID, self.channel):
            return finding(
                "warn",
                message=f"{self.channel!r} is not a channel ID such as C0123456789, so it cannot be"
                " verified, and a post whose outcome is unknown may be repeated",
            )
        try:
            self.read(self.channel, limit=1)
        except Refused as error:
            only_posts = error.code == "missing_scope" and not self.allowed_users
            unread = f"{self.channel} cannot be read: {error}"
            return finding("warn" if only_posts else "fail", message=unread)
        return finding("ok", message=f"the app is in {self.channel}, and can read it")


def slack_channels(bus: EventBus) -> list[SlackChannel]:
    return [each for each in bus.channels.values() if isinstance(each, SlackChannel)]
