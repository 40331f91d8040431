"""The keys of `[services.webhook]`. Every command reads them, so they are apart from the server."""

import attrs

from the_loop_core import Secret
from the_loop_core.http import listen_address


@attrs.frozen
class WebhookSettings:
    secret: Secret
    listen: str = attrs.field(default="127.0.0.1:8787", validator=listen_address)
