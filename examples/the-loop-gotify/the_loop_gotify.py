"""A the-loop channel that pushes events to a Gotify server."""

import json

import attrs

from the_loop_core import Channel, ChannelError, Event, Secret, hookimpl, http


@attrs.frozen(kw_only=True)
class Gotify(Channel):
    server: str
    token: Secret
    priority: int = 5

    def post(self, event: Event) -> str:
        message = {
            "title": f"{event.work_item}: {event.type}",
            "message": f"{event.text}\n\n{event.url or ''}",
            "priority": self.priority,
        }
        response = http.request(
            "POST",
            f"{self.server}/message",
            headers={"X-Gotify-Key": self.token.reveal(), "Content-Type": "application/json"},
            body=json.dumps(message).encode(),
            timeout=self.timeout,
        )
        if response.status != 200:
            raise ChannelError(
                f"HTTP {response.status}",
                fault="event" if response.status in (400, 413) else "channel",
                retry_after=http.retry_after(response.headers.get("Retry-After")),
            )
        return str(json.loads(response.body)["id"])


@hookimpl
def channel_types() -> dict[str, type[Channel]]:
    return {"gotify": Gotify}
