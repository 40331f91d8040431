"""A loopback HTTP server that answers as a test says, and misbehaves on request."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, NamedTuple

import pytest


class Request(NamedTuple):
    method: str
    path: str
    """With its query."""
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Response(NamedTuple):
    status: int = 200
    body: object = b""
    """Bytes, or a value to send as JSON."""
    headers: Mapping[str, str] = {}


Misbehaviour = Literal["hang", "drip", "reset"]


class Receiver:
    """`respond` gives each request a `Response`, a bare status, or a way to misbehave."""

    def __init__(self, respond: Callable[[Request], Response | int | Misbehaviour] | None = None):
        self.respond = respond or (lambda request: 200)
        self.requests: list[Request] = []
        self.accepted: list[Request] = []
        """The requests that got a 2xx."""
        self.closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, response: Response | int | Misbehaviour) -> None:
        """Give every request from now on this answer."""
        self.respond = lambda request: response

    def close(self) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    receiver: Receiver
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def finish(self) -> None:
        with suppress(OSError):
            super().finish()

    def _serve(self) -> None:
        receiver, length = self.server.receiver, int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if receiver.closing.is_set() or len(request.body) < length:
            self.close_connection = True
            return
        receiver.requests.append(request)
        answer = receiver.respond(request)
        if isinstance(answer, str):
            self._misbehave(answer, receiver.closing)
            return
        status, body, headers = Response(answer) if isinstance(answer, int) else answer
        if 200 <= status < 300:
            receiver.accepted.append(request)
        if not isinstance(body, bytes):
            body, headers = (
                json.dumps(body).encode(),
                {"Content-Type": "application/json", **headers},
            )
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _misbehave(self, how: Misbehaviour, closing: threading.Event) -> None:
        self.close_connection = True
        if how == "hang":
            closing.wait(120)
        elif how == "drip":
            for byte in b"HTTP/1.1 500 Slow\r\nX-Slow: " + b"." * 1200:
                self.connection.send(bytes([byte]))
                if closing.wait(0.1):
                    break
        else:
            self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    made = Receiver()
    yield made
    made.close()
