"""An event as a title and a body that stay text, and fit the service."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from the_loop_core import ANSWER, FOLLOW_UP, QUESTION, Event, one_line

_KINDS = {QUESTION: "Question", ANSWER: "Answer", FOLLOW_UP: "Follow-up"}
_LEAST_TEXT = 40

# These show text as it comes. Any other service may be a chat that acts on mentions.
_LITERAL = {"form", "gotify", "json", "mailto", "ntfy", "pover", "syslog", "xml"}
_MENTION = r"(?<!\w)@(?=\S)|@(?=all|channel|everyone|here|room)|<(?=[\w@!#])"
# Apprise escapes for the services that it knows to read Markdown, but sends these plain text.
_READS_MARKDOWN = {"discord", "mmost"}
_URL_OR_MARKDOWN = r"(https?://[^\s\[\]]+)|[\\*_~`|\[\]]|^[>#-]"


def title(event: Event, scheme: str) -> str:
    return _inert(f"{_KINDS.get(event.type, event.type)} on {event.work_item}", scheme)


def body(event: Event, scheme: str, fits: Callable[[str], bool]) -> str:
    """The text and where it is from. A text that does not fit is cut, and its link never is."""
    text = "\n".join([event.text, *(f"• {choice}" for choice in event.choices)])
    about = _about(event, scheme)
    whole, keep = f"{_inert(text, scheme)}\n\n{about}", len(text)
    while not fits(whole) and keep > _LEAST_TEXT:
        keep = keep * 7 // 8
        whole = f"{_inert(text[:keep], scheme)}… (shortened)\n\n{about}"
    return whole


def _about(event: Event, scheme: str) -> str:
    when = f"{datetime.fromtimestamp(event.at, UTC):%Y-%m-%d %H:%M} UTC"
    lines = [f"From {one_line(event.actor, 80)}, {when}" if event.actor else when]
    if event.url and re.fullmatch(r"https?://\S+", event.url):
        lines.insert(0, event.url)
    if event.type == QUESTION:
        lines.append(f"To answer: the-loop answer {event.id} TEXT")
    return _inert("\n".join(lines), scheme)


def _inert(text: str, scheme: str) -> str:
    """`scheme` is the service's, without the s of its secure form."""
    if scheme in _LITERAL:
        return text
    if scheme in _READS_MARKDOWN:
        text = re.sub(_URL_OR_MARKDOWN, lambda at: at[1] or f"\\{at[0]}", text, flags=re.MULTILINE)
    return re.sub(_MENTION, "\\g<0>\N{ZERO WIDTH SPACE}", text, flags=re.IGNORECASE)
