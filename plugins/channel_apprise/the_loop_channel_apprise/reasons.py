"""Why Apprise failed. It says so only in its log, beside secrets and the message's text."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple
from urllib.parse import unquote

_APPRISE = logging.getLogger("apprise")


class Heard(NamedTuple):
    warnings: list[str]
    causes: list[str]
    """The network's or mail server's errors, which the warnings leave out."""

    def reason(self, url: str) -> str:
        """One line, without any part of the URL: even a host can be a token."""
        told = "; ".join(dict.fromkeys(self.warnings))
        line = ": ".join(filter(None, [told, *self.causes[-1:]]))
        pieces = re.split(r"[?&][^=&]*=|[/:@#,\s]", url.partition("://")[2] or url)
        parts = {form for piece in pieces for form in (piece, unquote(piece)) if len(form) > 1}
        for part in sorted(parts, key=len, reverse=True):
            line = re.sub(rf"(?i)(?<![^\W_]){re.escape(part)}(?![^\W_])", "***", line)
        return line


_heard: ContextVar[Heard | None] = ContextVar("heard", default=None)


@contextmanager
def overheard() -> Iterator[Heard]:
    """Take this thread's lines from Apprise for ourselves. Other users of it see no change."""
    # Not `setLevel`, which would also send other threads' debug lines to the program's log.
    _APPRISE.isEnabledFor = _is_enabled  # type: ignore[method-assign]
    for logger in (_APPRISE, logging.getLogger("urllib3.connectionpool")):
        logger.addFilter(_intercept)
    token = _heard.set(heard := Heard([], []))
    try:
        yield heard
    finally:
        _heard.reset(token)


def _is_enabled(level: int) -> bool:
    return level >= logging.DEBUG if _heard.get() else logging.Logger.isEnabledFor(_APPRISE, level)


def _intercept(record: logging.LogRecord) -> bool:
    heard = _heard.get()
    if heard and record.name == _APPRISE.name:
        if record.levelno == logging.WARNING:
            heard.warnings.append(record.getMessage().rstrip(". "))
        if isinstance(error := sys.exception(), OSError):
            heard.causes.append(_cause(error))
    return heard is None


def _cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    answers = list(getattr(error, "recipients", {}).values())
    if hasattr(error, "smtp_code"):
        answers.append(error.args[:2])
    for code, words in answers:
        return f"{code} {words.decode(errors='replace') if isinstance(words, bytes) else words}"
    return getattr(error, "strerror", None) or type(error).__name__
