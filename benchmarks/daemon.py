"""The daemon's memory and idle processor time. It reads /proc, so it needs Linux."""

import os
import re
import time
from contextlib import closing
from pathlib import Path

from tests.fakes.github import FakeGitHub
from tests.fakes.slack import FakeSlack
from the_loop_core import QUESTION
from the_loop_core.testing import Receiver, eventually

from .harness import closed_room, deployment, event, fill, rate, table

BACKLOG = 100_000


def memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return f"{int(re.search(r'VmRSS:(.*)kB', status)[1]) / 1000:.1f} MB"


def idle(process, seconds=30):
    def used():
        ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    time.sleep(5)
    before = used()
    time.sleep(seconds)
    return memory(process), f"{(used() - before) / seconds:.2%}"


def waiting():
    with deployment() as loop:
        yield "No config", *idle(loop.serve("drain"))
    with deployment(channels={"team": closed_room()}) as loop:
        fill(loop.open(), 1000)
        yield "1,000 queued in the file store", *idle(loop.serve("drain"))
    with FakeGitHub() as github, closing(FakeSlack()) as slack, deployment() as loop:
        tables = {"github": github.table(), "outbox": {"store": "sqlite"}}
        loop.configure(channels={"team": closed_room()}, **tables)
        bus = loop.open()
        fill(bus, BACKLOG - 1, type=QUESTION)
        bus.publish(event(QUESTION, work_item="acme/app#1"))
        slack.down("channel_not_found")
        loop.configure(channels={"team": slack.table()}, services={"poller": {}}, **tables)
        figures = idle(loop.serve("drain", "poller"))
        assert (len(github.requests) > 1, bool(slack.receiver.requests)) == (True, True)
        yield f"GitHub, Slack refusing, {BACKLOG:,} questions on SQLite", *figures


def delivering():
    with closing(Receiver()) as receiver, deployment() as loop:
        tables = {"outbox": {"store": "sqlite"}, "drain": {"budget": 1000, "interval": 0.1}}
        loop.configure(channels={"team": closed_room()}, **tables)
        fill(loop.open(), BACKLOG)
        hook = {"type": "webhook", "url": receiver.url, "subscribe": "*", "rate": 1e6}
        loop.configure(channels={"team": hook}, **tables)
        daemon, start = loop.serve("drain"), time.perf_counter()
        for count in (1000, 10_000, 50_000, BACKLOG):
            eventually(lambda count=count: len(receiver.accepted) >= count, timeout=600)
            yield f"{count:,}", memory(daemon), rate(count, time.perf_counter() - start)
        assert len({each.headers["webhook-id"] for each in receiver.accepted}) == BACKLOG


def main():
    table("The daemon, waiting", ["Set-up", "Memory", "Of one core"], waiting())
    table(
        "The daemon, delivering to a webhook, unthrottled",
        ["Delivered", "Memory", "Pace"],
        delivering(),
    )
