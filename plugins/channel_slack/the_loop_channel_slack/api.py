"""Calling Slack's Web API once, and classing what goes wrong."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from the_loop_core import ChannelError, Secret, http

if TYPE_CHECKING:
    from ssl import SSLContext

Json = dict[str, Any]

SILENT = logging.Logger(__name__, logging.CRITICAL + 1)
"""For the SDKs, whose own loggers quote messages."""

_MAY_HAVE_POSTED = {"internal_error", "fatal_error"}
_THIS_EVENT_ONLY = {
    "cannot_reply_to_message",
    "invalid_arguments",
    "invalid_blocks",
    "invalid_blocks_format",
    "invalid_metadata_format",
    "invalid_metadata_schema",
    "metadata_too_large",
    "msg_blocks_too_long",
    "msg_too_long",
    "no_text",
    "restricted_action_thread_locked",
    "thread_not_found",
    "too_many_attachments",
}
_HINTS = {
    "channel_not_found": "the ID is wrong, or this token's app is not in the channel",
    "not_in_channel": "/invite the app to the channel",
    "not_allowed_token_type": "`token` starts with xoxb-, and `app_token` with xapp-",
}
_RATE_LIMITED = {"ratelimited", "rate_limited"}
_UNSTATED_PAUSE = 5.0


class Refused(ChannelError):
    """Slack answered, and not with success. `code` is its reason, if it gave one."""

    def __init__(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        self.code = code = _word(body.get("error"))
        needed = _word(body.get("needed"))
        hint = f"the token needs {needed}" if needed else _HINTS.get(code)
        reason = code or f"HTTP {status}, with no answer from Slack's API in it"
        limited = status == 429 or code in _RATE_LIMITED
        super().__init__(
            f"{reason} ({hint})" if hint else reason,
            fault="event" if code in _THIS_EVENT_ONLY else "channel",
            maybe_posted=code in _MAY_HAVE_POSTED or status >= 500 or (status == 200 and not code),
            retry_after=http.retry_after(headers.get("retry-after"))
            or (_UNSTATED_PAUSE if limited else None),
        )


def _word(value: object) -> str:
    """An error code or a scope. Anything else could be a proxy's page that quotes the request."""
    return value if isinstance(value, str) and re.fullmatch(r"[\w:.,]{1,200}", value) else ""


class Answer(NamedTuple):
    body: Json
    headers: Mapping[str, str]
    """By lower-case name."""

    @property
    def messages(self) -> list[Json]:
        return self.body.get("messages") or []

    @property
    def next_cursor(self) -> str | None:
        return (self.body.get("response_metadata") or {}).get("next_cursor") or None


class Api(NamedTuple):
    url: str
    token: Secret
    timeout: float

    def call(self, method: str, json: Json | None = None, **form: object) -> Answer:
        """Make one request, or raise `ChannelError`. Methods that read take only a form."""
        from http.client import HTTPException
        from urllib.error import URLError

        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError

        url = urlsplit(http.check_url(self.url, "its api_url"))
        if not (token := self.token.reveal()).isascii():
            raise ChannelError("its token has a character that no Slack token has")
        client = WebClient(
            token,
            self.url,
            self.timeout,  # type: ignore[arg-type]
            ssl=_tls() if url.scheme == "https" else None,
            logger=SILENT,
            retry_handlers=[],
        )
        client.proxy = http.proxy_for(url.scheme, url.hostname or "")
        given = {name: value for name, value in form.items() if value is not None}
        try:
            response = client.api_call(method, json=json, params=given)
        except SlackApiError as error:
            raise Refused(error.response.status_code, *_answer(error.response)) from None
        except URLError as error:  # urllib wraps only what happens before the request is out.
            raise ChannelError(f"could not connect: {cause(error.reason)}") from None
        except TimeoutError:
            raise ChannelError(f"no answer within {self.timeout:g}s", maybe_posted=True) from None
        except (OSError, HTTPException) as error:
            failed = f"the connection failed: {cause(error)}"
            raise ChannelError(failed, maybe_posted=True) from None
        return _answer(response)


def cause(error: object) -> str:
    """What went wrong on the network, without the URL."""
    return getattr(error, "strerror", None) or type(error).__name__


def _answer(response: Any) -> Answer:
    body = response.data if isinstance(response.data, dict) else {}
    return Answer(body, {name.lower(): value for name, value in response.headers.items()})


@cache
def _tls() -> SSLContext:
    """Shared, as loading the certificates costs more than a request."""
    import ssl

    return ssl.create_default_context()
