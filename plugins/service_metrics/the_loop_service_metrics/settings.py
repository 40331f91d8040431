"""The keys of `[services.metrics]`."""

import attrs

from the_loop_core.http import listen_address


@attrs.frozen
class Settings:
    listen: str = attrs.field(default="127.0.0.1:9464", validator=listen_address)
