import os
import pty
from contextlib import suppress

import pytest


@pytest.fixture
def on_a_terminal(deployment):
    """Run a command on a pseudo-terminal, to its end or `until` some text shows."""

    def run(*arguments, typed="", until=None):
        ours, theirs = pty.openpty()
        env = deployment.env | {"TERM": "xterm", "COLUMNS": "250"}
        process = deployment.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with suppress(OSError):
            while not (until and until.encode() in shown) and (chunk := os.read(ours, 65536)):
                shown += chunk
        process.terminate()
        process.wait()
        os.close(ours)
        return shown.decode(errors="replace")

    return run
