"""Real Redis and NATS servers on free loopback ports. A missing server is a failure."""

import os
import shutil
import socket
import subprocess

from the_loop_core.testing import eventually, free_port


class Server:
    """Starts when made. It keeps its port and its data through `kill` and `start`."""

    program = scheme = None

    def __init__(self, folder, *options):
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"{self.scheme}://127.0.0.1:{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        program = shutil.which(self.program, path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, f"{self.program} is not installed: scripts/test says how to get it"
        with (self.folder / "server.log").open("a") as log:
            command = [program, *map(str, [*self.arguments(), *self.options])]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._listening)

    def _listening(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class RedisServer(Server):
    program, scheme = "redis-server", "redis"

    def arguments(self):
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder, *durable]


class NatsServer(Server):
    program, scheme = "nats-server", "nats"

    def arguments(self):
        return [
            "--addr",
            "127.0.0.1",
            "--port",
            self.port,
            "--jetstream",
            "--store_dir",
            self.folder,
        ]
