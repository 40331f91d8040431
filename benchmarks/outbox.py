"""Publishing, draining and looking, small and large."""

import subprocess
import sys
from contextlib import closing

from the_loop_core import QUESTION
from the_loop_core.testing import Receiver

from .harness import (
    closed_room,
    command,
    deployment,
    event,
    fill,
    ms,
    rate,
    seconds,
    table,
    typical,
)


def by_backlog(store, backlog, size=400):
    outbox, channel = {"store": store, "cap": 200_000}, closed_room(rate=1e6)
    with deployment(channels={"team": channel}, outbox=outbox, drain={"budget": 10}) as loop:
        bus = loop.open()
        fill(bus, backlog, type=QUESTION, size=size)
        commands = [command(loop, "status"), command(loop, "outbox", "list", times=1)]
        commands.append(command(loop, "ask", "local:bench", event(size=size).text))
        publish = typical(lambda: bus.publish(event(QUESTION, size)), 51)
        (loop.folder / "room").mkdir()

        def cycle():
            assert bus.drain().delivered == 10

        figures = [publish, typical(cycle), *commands]
        return store, f"{backlog:,}", f"{size:,} B", *map(ms, figures)


def by_channels(count, size):
    with closing(Receiver()) as receiver:
        channels = {f"c{n}": {"type": "webhook", "url": receiver.url} for n in range(count)}
        with deployment(channels=channels) as loop:
            bus = loop.open()
            one = typical(lambda: bus.publish(event(QUESTION, size)), 21)
            batch = seconds(lambda: bus.publish_many(event(QUESTION, size) for _ in range(100)))
            ask = command(loop, "ask", "local:bench", event(size=size).text)
        assert len(receiver.accepted) == count * (21 + 100 + 5)
    return count, f"{size:,} B", ms(one), rate(100, batch), ms(ask)


WRITER = """
import sys
from benchmarks.harness import event
from the_loop_core import EventBus
with EventBus.open() as bus:
    count, batch = map(int, sys.argv[1:])
    print(flush=True), input()
    for _ in range(count // batch):
        bus.publish_many(event() for _ in range(batch))
    print(flush=True)
"""


def writing(store, writers, batch):
    count = 800 if store == "file" else 8000
    with deployment(channels={"team": closed_room()}, outbox={"store": store}) as loop:
        line = [sys.executable, "-c", WRITER, str(count // writers), str(batch)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        processes = [subprocess.Popen(line, env=loop.env, **pipes) for _ in range(writers)]

        def hear_from_all():
            assert all(process.stdout.readline() for process in processes)

        hear_from_all()
        took = seconds(
            lambda: ([process.stdin.write(b"\n") for process in processes], hear_from_all())
        )
        assert [process.wait() for process in processes] == [0] * writers
        assert loop.open().outbox.backlog().pending == count
    return rate(count, took)


def full_log():
    with deployment(channels={"team": closed_room()}, outbox={"store": "sqlite"}) as loop:
        bus = loop.open()
        fill(bus, 75_000)
        size = sum(path.stat().st_size for path in (loop.root / "logs").iterdir())
        for arguments in (
            [],
            ["--format", "json"],
            ["--event", "outbox.dropped"],
            ["--level", "error"],
            ["--since", "0"],
            ["--limit", "20"],
        ):
            yield (
                f"`{' '.join(['events', *arguments])}`",
                f"{size / 1e6:.0f} MB",
                ms(command(loop, "events", *arguments, times=3)),
            )


def main():
    cases = [("file", 10), ("file", 1000), ("file", 1000, 100), ("file", 1000, 60_000)]
    cases += [
        ("sqlite", 10),
        ("sqlite", 1000),
        ("sqlite", 100_000),
        ("sqlite", 1000, 100),
        ("sqlite", 1000, 60_000),
    ]
    headers = [
        "Store",
        "Backlog",
        "Text",
        "Refused question",
        "Cycle of 10",
        "`status`",
        "`outbox list`",
        "`ask`",
    ]
    table("By backlog", headers, (by_backlog(*case) for case in cases))
    table(
        "By channels: webhooks on loopback that accept",
        ["Channels", "Text", "`publish`", "`publish_many`", "`ask`"],
        (by_channels(count, size) for count in (1, 20) for size in (100, 60_000)),
    )
    table(
        "By writers: refused events, all processes together",
        ["Store", "Writers", "`publish`", "`publish_many` of 100"],
        ((s, n, writing(s, n, 1), writing(s, n, 100)) for s in ("file", "sqlite") for n in (1, 8)),
    )
    table("A full event log", ["Command", "Log", "Time"], full_log())
