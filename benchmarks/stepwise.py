"""The seat protocol with one blocking nats-py call per step: the baseline for `SeatInbox`."""

import asyncio
import json
import threading
import time
import uuid
from contextlib import suppress

import nats
from nats.js.api import ConsumerConfig, RetentionPolicy
from nats.js.errors import KeyNotFoundError

BATCH = 100


def run(url: str, count: int, text: str) -> float:
    """Seconds to send, fetch and confirm `count` messages. Connecting and set-up do not count."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    name = f"stepwise-{uuid.uuid4().hex}"
    client = call(nats.connect(url, max_reconnect_attempts=1, reconnect_time_wait=0.05))
    jetstream = client.jetstream()
    try:
        call(jetstream.add_stream(name=name, subjects=[name], retention=RetentionPolicy.WORK_QUEUE))
        state = call(jetstream.create_key_value(bucket=name))
        consumer = call(jetstream.pull_subscribe(name, "seat", config=ConsumerConfig(ack_wait=30)))
        ids, arrived = [f"m{number}" for number in range(count)], []

        started = time.perf_counter()
        for id in ids:
            envelope = json.dumps({"id": id, "to": "seat:a", "from": "seat:b", "text": text})
            call(state.create(f"sent.{id}", envelope.encode()))
            call(jetstream.publish(name, envelope.encode(), headers={"Nats-Msg-Id": id}))
        while len(arrived) < count:
            for delivery in call(consumer.fetch(min(BATCH, count - len(arrived)), timeout=5)):
                message = json.loads(delivery.data)
                key = f"claim.{message['id']}"
                with suppress(KeyNotFoundError):
                    call(state.get(key))
                revision = call(state.create(key, b'{"session": "s1", "confirmed": false}'))
                claim = call(state.get(key))
                assert (json.loads(claim.value)["session"], claim.revision) == ("s1", revision)
                call(state.update(key, b'{"session": "s1", "confirmed": true}', last=revision))
                call(delivery.ack_sync())
                arrived.append((message["id"], message["text"]))
        seconds = time.perf_counter() - started

        assert arrived == [(id, text) for id in ids]
        call(jetstream.delete_stream(name))
        call(jetstream.delete_key_value(name))
        return seconds
    finally:
        call(client.close())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
