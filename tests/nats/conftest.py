import subprocess
import uuid

import pytest

from tests.nats.support import Seat
from tests.servers import NatsServer
from the_loop_seat_nats import Bus, QueuePolicy, SeatInbox


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats") as started:
        yield started


@pytest.fixture
def open_seat(server):
    """Opens a bus of its own with a policy, and gives the same seat on each."""
    buses, swarm = [], uuid.uuid4().hex

    def open_(timeout=20, **policy):
        buses.append(Bus.open(server.url, policy=QueuePolicy(**policy), timeout=timeout))
        return Seat(SeatInbox(buses[-1], swarm))

    yield open_
    for bus in buses:
        bus.close()


@pytest.fixture
def seat(open_seat):
    return open_seat()


@pytest.fixture
def tls_server(tmp_path):
    """A server that wants a client certificate: its URL, and the certificate and key of both."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=nats"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    options = ["--tlsverify", "--tlscert", cert, "--tlskey", key, "--tlscacert", cert]
    with NatsServer(tmp_path / "tls", *options) as started:
        yield started.url.replace("nats:", "tls:"), cert, key
