"""Posting to channels side by side, each under its own deadline."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from .channels import Channel
from .clock import Clock
from .errands import Errand
from .errors import ChannelError, LoopError, StoreError
from .events import Event, Post
from .health import Health, HealthBook
from .log import EventLog
from .plugins import Isolated
from .records import Records
from .secret import describe
from .text import duration


def refusal(channel: str, error: BaseException, event: Event) -> Post:
    """A failure as a verdict. An unclassified one is the channel's, and may have posted."""
    reason = describe(error, event.text) or "refused, with no reason given"
    if isinstance(error, ChannelError):
        with Isolated():
            wait = max(0.0, float(error.retry_after or 0)) or None
            return Post(channel, None, reason, error.fault, bool(error.maybe_posted), wait)
    return Post(channel, error=reason, maybe_posted=not isinstance(error, LoopError))


def overdue(channel: str, timeout: float) -> Post:
    return Post(channel, error=f"no answer within {timeout:g}s", maybe_posted=True, overdue=True)


def log_refusal(log: EventLog, event: Event, post: Post) -> None:
    log.warning(
        "channel.post_failed",
        id=event.id,
        event_type=event.type,
        work_item=event.work_item,
        channel=post.channel,
        error=post.error,
    )


class FanOut:
    def __init__(self, health: HealthBook, records: Records, log: EventLog, clock: Clock) -> None:
        self._health, self._records, self._log, self._clock = health, records, log, clock

    def post(
        self, jobs: Sequence[tuple[Event, Sequence[Channel]]], unsure: Collection[str] = ()
    ) -> list[tuple[Post, ...]]:
        """Post each event to its channels, and return their verdicts. It never raises.

        Each channel gets its events in order, and first looks for those whose ids are `unsure`.
        """
        shares: dict[str, tuple[Channel, list[Event]]] = {}
        for event, channels in jobs:
            for channel in channels:
                shares.setdefault(channel.name, (channel, []))[1].append(event)
        if not shares:
            return [()] * len(jobs)
        healths = self._health.read(list(shares))
        started = [(*shares[h.name], self._start(*shares[h.name], h, unsure)) for h in healths]
        verdicts = {each.name: _finish(each, events, errand) for each, events, errand in started}
        turns = {name: iter(posts) for name, posts in verdicts.items()}
        results = [tuple(next(turns[each.name]) for each in channels) for _, channels in jobs]
        with self._health.changing(list(shares)) as healths:
            healths[:] = [each.after(verdicts[each.name], self._clock.now()) for each in healths]
        self._note([event for event, _ in jobs], results)
        return results

    def _start(
        self, channel: Channel, events: list[Event], health: Health, unsure: Collection[str]
    ) -> Errand[Event, Post] | Post:
        if left := health.held_for(self._clock.now()):
            error = (
                f"{health.error or 'rate limited'} (it asked for {duration(left)} more of quiet)"
            )
            return Post(channel.name, error=error, attempted=False)
        work = partial(self._attempt, channel, unsure)
        return Errand(work, events, channel.timeout, final=lambda post: post.retry_after)

    def _attempt(self, channel: Channel, unsure: Collection[str], event: Event) -> Post:
        with Isolated() as attempt:
            if parent := self._question_handle(channel, event):
                channel = channel.under(parent)
            handle = (event.id in unsure and channel.find(event)) or channel.post(event)
            return Post(channel.name, None if handle is None else str(handle))
        return refusal(channel.name, attempt.failure, event)

    def _question_handle(self, channel: Channel, event: Event) -> str | None:
        with suppress(StoreError):
            return event.reply_to and self._records.posts(event.reply_to).get(channel.name)
        return None

    def _note(self, events: list[Event], results: list[tuple[Post, ...]]) -> None:
        accepted = []
        for event, posts in zip(events, results, strict=True):
            for post in posts:
                if post.ok:
                    accepted.append((event.id, post.channel, post.handle))
                else:
                    log_refusal(self._log, event, post)
        try:
            if accepted:
                self._records.note_posts(accepted)
        except StoreError as error:
            self._log.error("state.write_failed", ids=[id for id, *_ in accepted], error=str(error))


def _finish(
    channel: Channel, events: list[Event], errand: Errand[Event, Post] | Post
) -> list[Post]:
    """A verdict for every event. Those after a hang or a `Retry-After` share its error."""
    if isinstance(errand, Post):
        return [errand] * len(events)
    posts = errand.results()
    if len(posts) == len(events):
        return posts
    if not (posts and posts[-1].retry_after):
        posts.append(overdue(channel.name, channel.timeout))
    spared = Post(channel.name, error=posts[-1].error, attempted=False)
    return posts + [spared] * (len(events) - len(posts))
