"""`the-loop agent codex`: a seat's mail, put into a running Codex thread."""

from collections.abc import Mapping

from the_loop_core import hookimpl


@hookimpl
def commands() -> Mapping[str, str]:
    return {"agent codex": "the_loop_agent_codex.command:codex"}
