"""A seat to test with, and a look at the server behind the library's back."""

import asyncio
import json

import nats

from the_loop_core.testing import eventually
from the_loop_seat_nats import Message

ADDRESS = "seat:reviewer"
MAIL, DEAD, STATE = "THE_LOOP_MAIL", "THE_LOOP_DEAD", "KV_the_loop"


def message(id, text="Please review."):
    return Message(id=id, sender="seat:lead", text=text)


def ids(receipts):
    return [each.message.id for each in receipts]


class Seat:
    def __init__(self, inbox):
        self.inbox, self.bus = inbox, inbox.bus

    def send(self, *names):
        self.inbox.send_many((ADDRESS, message(name)) for name in names)

    def consumer(self, session="first"):
        return self.inbox.consumer(ADDRESS, session=session)


def take(consumer, count=1):
    """Exactly `count` receipts, however many fetches they need."""
    receipts = []
    eventually(lambda: receipts.extend(consumer.fetch(timeout=0.2)) or len(receipts) >= count)
    assert len(receipts) == count
    return receipts


def request(url, subject, data=b""):
    async def ask():
        async with await nats.connect(url, max_reconnect_attempts=1) as client:
            return json.loads((await client.request(subject, data, timeout=10)).data)

    return asyncio.run(ask())


def api(server, path, **body):
    answer = request(server.url, f"$JS.API.{path}", json.dumps(body).encode() if body else b"")
    assert "error" not in answer, answer
    return answer


def stored(server, stream=MAIL):
    return api(server, f"STREAM.INFO.{stream}")["state"]["messages"]


def reconfigure(server, stream, **changes):
    config = api(server, f"STREAM.INFO.{stream}")["config"]
    api(server, f"STREAM.UPDATE.{stream}", **config | changes)


def shows_nothing(server, consumer):
    """Fetch until the mail stream is empty, and fail if anything is shown on the way."""

    def drained():
        assert consumer.fetch(timeout=0.2) == []
        return stored(server) == 0

    return eventually(drained)
