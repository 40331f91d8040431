"""An agent's side of each transport, as real processes."""

import json
import os
import re
import signal
from contextlib import ExitStack
from uuid import uuid4

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.extension import ClientExtension, NotificationBinding
from mcp.client.stdio import stdio_client
from pydantic import BaseModel

from tests.fakes.codex import FakeCodex
from tests.nats.support import MAIL, request
from the_loop_core.testing import eventually

SEAT = "seat:reviewer"


class Push(BaseModel):
    content: str
    meta: dict[str, str]


class _Channel(ClientExtension):
    identifier = "test.loop/channel"

    def __init__(self, pushes):
        self.pushes = pushes

    def notifications(self):
        async def keep(push):
            self.pushes.append(push)

        method = "notifications/claude/channel"
        return [NotificationBinding(method=method, params_type=Push, handler=keep)]


class McpSession(ExitStack):
    """The SDK's own client on `agent claude`. Like Claude Code, it probes for the new revision."""

    def __init__(self, deployment, *options, command=None, env=None, cwd=None, listens=True):
        super().__init__()
        self.pushes, self._pid = [], deployment.folder / f"{uuid4()}.pid"
        self.stderr = self._pid.with_suffix(".stderr")
        command = command or [*deployment.command, "agent", "claude", "--seat", SEAT, *options]
        server = StdioServerParameters(
            command="/bin/sh",
            args=["-c", 'echo $$ > "$0"; exec "$@"', str(self._pid), *command],
            env=deployment.env if env is None else env,
            cwd=cwd or deployment.folder,
        )
        transport = stdio_client(server, errlog=self.enter_context(self.stderr.open("w")))
        client = Client(transport, extensions=[_Channel(self.pushes)] if listens else None)
        self.portal = self.enter_context(start_blocking_portal())
        self.client = self.enter_context(self.portal.wrap_async_context_manager(client))

    def raw(self, tool, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return json.loads(result.content[0].text)

    def refused(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text

    def pushed(self, count):
        """The ids pushed, once there are at least so many."""
        eventually(lambda: len(self.pushes) >= count)
        return [push.meta["id"] for push in self.pushes]

    def kill(self, number=signal.SIGKILL):
        os.kill(int(self._pid.read_text()), number)


def start_pump(deployment, codex, *options):
    """Start `agent codex` on the app-server's default socket. It talks to `pump.log`."""
    env = deployment.env | {"CODEX_HOME": str(codex.home)}
    with (deployment.folder / "pump.log").open("a") as log:
        return deployment.start("agent", "codex", "--seat", SEAT, *options, env=env, stderr=log)


class ClaudeAgent:
    """A session that closes each item as it reads it. `CodexAgent` has the same methods."""

    def __init__(self, deployment):
        self._session, self._read = McpSession(deployment), []

    def ask(self, work_item, text):
        return self._session.call("ask", work_item=work_item, text=text)

    def read(self, count):
        """Every text that has come, once there are at least so many."""
        self._session.pushed(count)
        for push in self._session.pushes[len(self._read) :]:
            self._session.call("close", id=push.meta["id"])
            self._read.append(f"{push.meta['sender']}: {push.content}")
        return self._read

    def kill(self):
        self._session.kill()

    def close(self):
        self._session.close()


class CodexAgent:
    """An app-server with one thread, and a pump."""

    def __init__(self, deployment, kind=FakeCodex):
        self._deployment, self.codex = deployment, kind(deployment.folder / f"codex-{uuid4()}")
        self.thread = self.codex.open_thread(deployment.folder)
        self._pump = start_pump(deployment, self.codex)

    def ask(self, work_item, text):
        return self._deployment.json("ask", work_item, text, "--seat", SEAT)

    def read(self, count):
        eventually(lambda: len(self.codex.shown(self.thread)) >= count)
        framed = r'<inbox .*?sender="(.*?)".*?>\n(.*)\n</inbox>.*'
        return [
            re.sub(framed, r"\1: \2", text, flags=re.S) for text in self.codex.shown(self.thread)
        ]

    def kill(self):
        self._pump.kill()
        self.codex.kill()

    def close(self):
        self._pump.terminate()
        self._pump.wait()
        self.codex.close()


def on_the_bus(nats):
    """How many messages were ever published to seats, and how many are not yet settled."""
    state = request(nats.url, f"$JS.API.STREAM.INFO.{MAIL}").get("state", {})
    return state.get("last_seq"), state.get("messages")
