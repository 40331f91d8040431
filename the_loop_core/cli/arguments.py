"""The options and arguments that commands share."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from ..bus import EventBus
from ..errors import InputError
from ..text import MAX_TEXT_BYTES
from .output import Output

Command = Callable[..., int | None]

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _remember_config(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path:
        context.meta["config"] = path


config_option = click.option(
    "--config",
    type=click.Path(readable=False),
    expose_value=False,
    callback=_remember_config,
    help="The config file. Default: $THE_LOOP_CONFIG, else the user's config folder.",
)
format_option = click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", help="How to report."
)


def with_bus(command: Command) -> Callable[..., None]:
    """Add `--config` and `--format`, and pass the open bus and an `Output` first.

    The command returns its exit code, or None for 0. A `LoopError` ends it with one line.
    """

    @config_option
    @format_option
    @functools.wraps(command)
    def run(format: str, **arguments: Any) -> None:
        context = click.get_current_context()
        with EventBus.open(context.meta.get("config")) as bus:
            plugin = context.meta.get("providers", {}).get(context.command)
            if plugin and not bus.plugins.has(plugin):
                raise bus.config.error(f"this command needs {plugin} among `plugins`")
            code = command(bus, Output(format), **arguments)
        context.exit(code or 0)

    return run


text_command = functools.partial(click.command, context_settings={"ignore_unknown_options": True})
"""`click.command`, for a command whose text may start with a dash, as a list does."""


def _read_text(context: click.Context, _: click.Parameter, text: str) -> str:
    if context.resilient_parsing:
        return text
    if re.fullmatch(r"--?[a-z][\w=-]*", text) and "--" not in context.meta.get("arguments", ()):
        raise click.NoSuchOption(
            text, f"No such option: {text}. To send it as text, put -- before it."
        )
    if text != "-":
        return text
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 4)
    if len(data) > MAX_TEXT_BYTES + 3:  # A byte-order mark is not part of the text.
        raise InputError(f"the text is over the limit of {MAX_TEXT_BYTES:,} bytes")
    if b"\0" in data:
        raise InputError("the text is not valid UTF-8: it looks like UTF-16 or binary data")
    return data.decode("utf-8-sig", "surrogateescape")


text_argument = click.argument("text", callback=_read_text)
"""The argument TEXT, where ``-`` reads standard input."""


class Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Seconds, or a number with s, m, h or d."""

    name = "seconds"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if found := re.fullmatch(
            r"(\d{1,9}(?:\.\d*)?|\.\d+) ?([smhd]?)", str(value).strip().lower()
        ):
            return float(found[1]) * _UNITS[found[2]]
        self.fail(f"{value!r} is not a length of time, such as 90, 15m, 2h or 3d.", param, ctx)
