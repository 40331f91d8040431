"""Deciding which messages and button presses are replies, by whichever route they came."""

from the_loop_core import EventBus, InputError, Question, Reply

from .api import Json
from .channel import Place, SlackChannel
from .markup import as_typed
from .render import METADATA_TYPE

_TYPED_BY_A_PERSON = (None, "thread_broadcast", "file_share", "me_message")
_PRESS = "slack-button:"
_REFUSED = "channel_slack:refused:"


def take_message(
    bus: EventBus, channel: SlackChannel, question_id: str, room: str, message: Json
) -> None:
    """Store a message from a question's thread, if an allowed person wrote it."""
    # The metadata tells our posts from the operator's own, when the token is a person's.
    ours = (message.get("metadata") or {}).get("event_type") == METADATA_TYPE
    if ours or message.get("bot_id") or message.get("subtype") not in _TYPED_BY_A_PERSON:
        return
    key, text = f"slack:{Place(room, message['ts'])}", as_typed(message.get("text") or "")
    _store(bus, channel, question_id, key, message.get("user"), text, float(message["ts"]))


def take_press(
    bus: EventBus, channel: SlackChannel, question: Question, user: str, action: Json
) -> None:
    """Store the choice behind a button, in the asker's own words."""
    id, choice = question.event.id, question.event.choices[int(action["value"])]
    double_click = [(r.author, r.text) for r in bus.questions.replies(id)[-1:]] == [(user, choice)]
    if not double_click:
        key = f"{_PRESS}{user}:{action['action_ts']}:{id}"
        _store(bus, channel, id, key, user, choice, float(action["action_ts"]))


def was_pressed(reply: Reply) -> bool:
    return reply.key.startswith(_PRESS)


def _store(
    bus: EventBus,
    channel: SlackChannel,
    question_id: str,
    key: str,
    user: str | None,
    text: str,
    at: float,
) -> None:
    try:
        if not (user and channel.allows(user)):
            raise InputError("the author is not in allowed_users")
        reply = Reply(key=key, text=text, author=user, source="slack", origin=channel.name, at=at)
    except InputError as error:
        if not bus.marks.get(_REFUSED + key):  # The socket and a poll both bring it.
            about = {"id": key, "question": question_id, "author": user, "source": "slack"}
            bus.log.warning("reply.refused", **about, reason=str(error))
            bus.marks.set(_REFUSED + key, True)
    else:
        bus.questions.answer([question_id], reply)
