"""`the-loop agent claude`: a seat's mail as a Claude Code channel, with tools for any client."""

from collections.abc import Mapping

from the_loop_core import hookimpl


@hookimpl
def commands() -> Mapping[str, str]:
    return {"agent claude": "the_loop_agent_claude.command:claude"}
