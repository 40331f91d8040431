"""Calling Slack's Web API once, and classing what goes wrong."""

import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from the_loop_core import ChannelError, Secret, http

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
        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError

        url = http.check_url(self.url, "its api_url")
        if not (token := self.token.reveal()).isascii():
            raise ChannelError("its token has a character that no Slack token has")
        client = WebClient(token, url, logger=SILENT, retry_handlers=[])
        # The SDK's own transport takes the token along a redirect, and loopback through a proxy.
        client._perform_urllib_http_request_internal = self._send  # type: ignore[assignment]
        given = {name: value for name, value in form.items() if value is not None}
        try:
            response = client.api_call(method, json=json, params=given)
        except SlackApiError as error:
            raise Refused(error.response.status_code, *_answer(error.response)) from None
        return _answer(response)

    def _send(self, url: str, request: Any) -> Json:
        headers = {name.title(): value for name, value in request.header_items()}
        got = http.request("POST", url, headers=headers, body=request.data, timeout=self.timeout)
        body = got.body.decode(errors="replace")
        return {"status": got.status, "headers": got.headers, "body": body}


def _answer(response: Any) -> Answer:
    body = response.data if isinstance(response.data, dict) else {}
    return Answer(body, {name.lower(): value for name, value in response.headers.items()})
