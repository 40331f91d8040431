"""The `webhook` channel: signed JSON, as Standard Webhooks lays out."""

from collections.abc import Mapping

from the_loop_core import hookimpl


@hookimpl
def channel_types() -> Mapping[str, str]:
    return {"webhook": "the_loop_channel_webhook.channel:WebhookChannel"}
