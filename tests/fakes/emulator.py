"""Vercel's emulator of GitHub and Slack, for the tests marked `emulator`."""

import json
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import urllib3

from tests.npm import npm_bin
from the_loop_core.testing import eventually, free_port

# A later version under this name is an unrelated package, and this one needs a recent Node.
PACKAGES = ("emulate@0.12.2", "node@24")


class Emulator(NamedTuple):
    """Both services have two users: `operator`, as whom the-loop posts, and `maintainer`."""

    github_url: str
    slack_url: str
    """Up to and including ``/api``."""
    github_token: str = "gh-operator-token"
    github_maintainer_token: str = "gh-maintainer-token"
    slack_token: str = "xoxb-operator-token"
    slack_maintainer_token: str = "xoxp-maintainer-token"
    repo: str = "maintainer/demo"
    slack_channel: str = "C000000001"

    def github(self, path, body=None, method=None):
        """Call GitHub as the maintainer. A path is under the repository's."""
        url = f"{self.github_url}/repos/{self.repo}{path}"
        return _call(url, self.github_maintainer_token, body, method)

    def slack(self, method, **arguments):
        """Call Slack as the maintainer."""
        return _call(f"{self.slack_url}/{method}", self.slack_maintainer_token, arguments)

    def new_ticket(self):
        return f"{self.repo}#{self.github('/issues', {'title': 'A ticket'})['number']}"


@contextmanager
def emulator():
    programs, port = npm_bin("emulate", *PACKAGES), _two_free_ports()
    made = Emulator(f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port + 1}/api")
    command = [programs / "node", programs / "emulate", "start", "--seed", "seed.json"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--service", "github,slack"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "seed.json").write_text(json.dumps(_seed(made)))
        log = Path(folder, "emulator.log")
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            eventually(lambda: process.poll() is not None or _listening(port, port + 1), 90)
            assert process.poll() is None, log.read_text()
            yield made
        finally:
            process.kill()
            process.wait()


def _seed(made):
    owner, name = made.repo.split("/")
    return {
        "tokens": {
            made.github_token: {"login": "operator"},
            made.github_maintainer_token: {"login": "maintainer"},
        },
        "github": {
            "users": [{"login": "operator"}, {"login": "maintainer"}],
            "repos": [{"owner": owner, "name": name}],
        },
        "slack": {
            "users": [{"name": "operator"}, {"name": "maintainer"}],
            "tokens": [
                {"token": made.slack_token, "user": "operator"},
                {"token": made.slack_maintainer_token, "user": "maintainer"},
            ],
        },
    }


def _two_free_ports():
    """The first of two in a row, as the emulator counts its ports up."""
    while True:
        port = free_port()
        with suppress(OSError), socket.create_server(("127.0.0.1", port + 1)):
            return port


def _listening(*ports):
    with suppress(OSError):
        for port in ports:
            socket.create_connection(("127.0.0.1", port)).close()
        return True


def _call(url, token, body, method=None):
    method = method or ("GET" if body is None else "POST")
    headers = {"Authorization": f"Bearer {token}"}
    response = urllib3.request(method, url, json=body, headers=headers, timeout=30)
    assert response.status < 300, response.data
    return response.json() if response.data else None
