"""The command line's root: it finds commands lazily, and turns failures into one line."""

import atexit
import gc
import os
import re
import sys
from functools import cached_property
from typing import NoReturn

import click

from .. import __version__
from ..errors import LoopError
from ..extras import advise
from ..plugins import Plugins, expect, resolve
from ..text import one_line
from .arguments import config_option
from .output import Output

_CORE = {
    "ask": "asking:ask",
    "questions": "answering:questions",
    "answer": "answering:answer",
    "wait": "answering:wait",
    "publish": "asking:publish",
    "status": "status:status",
    "serve": "running:serve",
    "drain": "running:drain",
    "outbox": "outbox:outbox",
    "init": "setup:init",
    "check": "setup:check",
    "plugins": "setup:plugins",
    "completion": "setup:completion",
    "events": "events:events",
}


class _Root(click.Group):
    @cached_property
    def plugins(self) -> Plugins:
        return Plugins()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        brought = (name.partition(" ")[0] for name in self.plugins.registry("commands"))
        return list(dict.fromkeys([*_CORE, *brought]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _CORE:
            return expect(click.Command)(resolve(f"{__package__}.{_CORE[cmd_name]}"))
        names = [n for n in self.plugins.registry("commands") if n.partition(" ")[0] == cmd_name]
        if cmd_name in names:
            return self._brought(ctx, cmd_name)
        members = {name.partition(" ")[2]: self._brought(ctx, name) for name in names}
        return (
            click.Group(cmd_name, members, help=f"One of: {', '.join(members)}.") if names else None
        )

    def _brought(self, ctx: click.Context, name: str) -> click.Command:
        try:
            command = self.plugins.build("commands", name, expect(click.Command))
        except LoopError as error:
            return _unavailable(name, str(error))
        plugin, _ = self.plugins.registry("commands")[name]
        members = command.commands.values() if isinstance(command, click.Group) else ()
        ctx.meta.setdefault("providers", {}).update(dict.fromkeys([command, *members], plugin))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name in _CORE or name in self.list_commands(ctx) or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        hint = advise("command", name, self.list_commands(ctx))
        broken = "".join(f"; {each} is broken: {why}" for each, why in self.plugins.broken.items())
        ctx.fail(f"there is no command {name!r}{broken or hint}.")


def _unavailable(name: str, why: str) -> click.Command:
    def fail() -> None:
        raise LoopError(why)

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="Unavailable: its plugin is broken.")


@click.group(cls=_Root)
@click.version_option(__version__, prog_name="the-loop", message="%(prog)s %(version)s")
@config_option
def root() -> None:
    """Carry questions from coding agents to people, and answers back, and lose neither.

    Exit codes: 0 done, 1 failed, 2 usage or config, 3 a wait ran out.
    """


def main() -> NoReturn:
    atexit.register(gc.freeze)  # Collecting garbage on the way out would be a tenth of a command.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")
    try:
        sys.exit(root.main(prog_name="the-loop", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        usage = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        _fail(re.sub(r"(?<![.?])$", ".", error.format_message()) + usage, 2)
    except click.Abort:
        _fail("interrupted", 130)
    except LoopError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename or 'a system call failed'}: {error.strerror or error}", 1)


def _fail(message: str, code: int) -> NoReturn:
    Output().note(f"error: {one_line(message, 2000)}", "red")
    sys.exit(code)
