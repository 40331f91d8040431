"""Inboxes: each storage's pace, and the time from a send to its push."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from statistics import median, quantiles

import nats
import redis

from tests.agents.clients import SEAT, CodexAgent
from tests.servers import NatsServer, RedisServer
from the_loop_inbox import Dispatcher, InboxStore

from .harness import command, deployment, ms, rate, scratch, seconds, table, text

SAMPLES = 300
SET_UPS = ["embedded", "Redis", "embedded + NATS", "Redis + NATS"]


@contextmanager
def set_up(name):
    with scratch() as folder, ExitStack() as servers:
        tables = {}
        if "Redis" in name:
            tables["inbox"] = {
                "store": "redis",
                "url": servers.enter_context(RedisServer(folder / "r")).url,
            }
        if "NATS" in name:
            tables["bus"] = {
                "type": "nats",
                "url": servers.enter_context(NatsServer(folder / "n")).url,
            }
        with deployment(**tables) as loop:
            yield loop, loop.open().shared(InboxStore)


def pace(name, seats, size):
    def receive():
        for seat in range(seats):
            receiver = Dispatcher(store, f"seat:s{seat}", "bench")
            assert receiver.acquire()
            while items := receiver.claim(10):
                assert receiver.acquire()
                closed.extend(item.id for item in items if receiver.close_item(item.id))
            receiver.release()

    with set_up(name) as (loop, store):
        body, closed = text(size), []
        sending = seconds(
            lambda: [
                store.send(f"seat:s{n % seats}", body, sender="seat:lead") for n in range(1000)
            ]
        )
        commands = [
            ["status"],
            ["inbox", "send", "seat:other", body],
            ["inbox", "next", "seat:other"],
        ]
        times = [command(loop, *each) for each in commands]
        receiving = seconds(receive)
        assert len(set(closed)) == 1000
    return (
        name,
        f"{seats:,}",
        f"{size:,} B",
        rate(1000, sending),
        rate(1000, receiving),
        *map(ms, times),
    )


def spread(trip, samples=SAMPLES):
    """The median and 99th percentile of `trip`, which returns what to do untimed after it."""
    times = []
    for _ in range(samples + 5):
        start = time.perf_counter()
        afterwards = trip()
        times.append(time.perf_counter() - start)
        if afterwards:
            afterwards()
        time.sleep(0.01)
    return ms(median(times[5:])), ms(quantiles(times[5:], n=100, method="inclusive")[98])


def to_claude(name):
    with set_up(name) as (loop, store):
        agent = loop.start("agent", "claude", "--seat", SEAT, stdin=subprocess.PIPE)
        client = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=agent.stdin, flush=True)
        assert "claude/channel" in agent.stdout.readline()

        def pushed(*others):
            id = json.loads(agent.stdout.readline())["params"]["meta"]["id"]
            return lambda: (store.close_item(id), *(other.communicate() for other in others))

        def from_python():
            store.send(SEAT, text(), sender="seat:lead")
            return pushed()

        yield f"Claude push, {name}", *spread(from_python)
        sender = ("inbox", "send", SEAT, text())
        yield (
            "The same from the `inbox send` command",
            *spread(lambda: pushed(loop.start(*sender)), 100),
        )


def to_codex(name):
    with set_up(name) as (loop, store), closing(CodexAgent(loop)) as agent:

        def trip():
            before = len(agent.codex.threads[agent.thread].history)
            store.send(SEAT, text(), sender="seat:lead")
            while len(agent.codex.threads[agent.thread].history) == before:
                time.sleep(0.0002)

        return f"In a fake Codex's thread, {name}", *spread(trip)


FETCHER = """
import asyncio, sys, nats
async def main():
    consumer = await (await nats.connect(sys.argv[1])).jetstream().pull_subscribe("bare", "bare")
    print(flush=True)
    while True:
        (message,) = await consumer.fetch(1, timeout=60)
        print(flush=True)
        await message.ack()
asyncio.run(main())
"""
SUBSCRIBER = """
import sys, redis
subscription = redis.from_url(sys.argv[1]).pubsub()
subscription.subscribe("bare")
for _ in subscription.listen():
    print(flush=True)
"""


def bare(listener, url, publish):
    def trip():
        publish()
        assert process.stdout.readline()

    with subprocess.Popen([sys.executable, "-c", listener, url], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            return spread(trip)
        finally:
            process.kill()


def latencies():
    body = text().encode()
    with scratch() as folder, NatsServer(folder) as server, asyncio.Runner() as runner:
        client = runner.run(nats.connect(server.url))
        stream = client.jetstream()
        runner.run(stream.add_stream(name="bare", subjects=["bare"]))
        run = runner.get_loop().run_until_complete
        yield (
            "Bare JetStream, publish to fetch",
            *bare(FETCHER, server.url, lambda: run(stream.publish("bare", body))),
        )
        run(client.close())
    with scratch() as folder, RedisServer(folder) as server, redis.from_url(server.url) as client:
        yield (
            "Bare Redis, publish to subscriber",
            *bare(SUBSCRIBER, server.url, lambda: client.publish("bare", body)),
        )
    for name in SET_UPS:
        yield from to_claude(name)
        yield to_codex(name)


def main():
    table(
        "Inboxes: 1,000 items",
        [
            "Storage",
            "Seats",
            "Text",
            "`send`",
            "Take seat, claim, close",
            "`status`",
            "`inbox send`",
            "`inbox next`",
        ],
        (
            pace(name, *case)
            for name in SET_UPS[:2]
            for case in [(1, 100), (1, 60_000), (1000, 100)]
        ),
    )
    table("From a send to its push, in another process", ["Path", "p50", "p99"], latencies())
