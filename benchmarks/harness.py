"""What every section needs: deployments, timing and tables."""

import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from statistics import median

from the_loop_core import Event
from the_loop_core.testing import Deployment

TOP = Path(__file__).parent.parent
OURS, PEERS = (TOP / ".cache/bench" / name / "bin" for name in ("ours", "peers"))
ROUNDS = 5


@cache
def text(size=400):
    return ("Should the cache be keyed by path or by content? " * (size // 49 + 1))[:size]


def event(type="build.failed", size=400, work_item="local:bench", **fields):
    return Event(type=type, work_item=work_item, text=text(size), **fields)


def closed_room(**keys):
    """A channel that refuses everything at once, until the folder `room` is made."""
    return {"type": "file", "path": "room/posts.jsonl", "subscribe": ["*"], **keys}


@contextmanager
def scratch():
    """A folder on the checkout's disk. The usual temporary folder may be memory."""
    with tempfile.TemporaryDirectory(dir=TOP / ".cache") as folder:
        yield Path(folder)


@contextmanager
def deployment(**tables):
    with scratch() as folder, closing(Deployment(folder)) as made:
        made.command = [OURS / "the-loop"]
        made.configure(**tables)
        yield made


def fill(bus, count, **fields):
    """Queue `count` events, which the bus's channels must refuse."""
    before = bus.outbox.backlog().pending
    for start in range(0, count, 1000):
        bus.publish_many(event(**fields) for _ in range(min(1000, count - start)))
    assert bus.outbox.backlog().pending == before + count


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def typical(work, times=ROUNDS):
    return median(seconds(work) for _ in range(times))


def command(loop, *arguments, times=ROUNDS, **options):
    """The median time of a whole process, which must succeed."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    line = [*loop.command, *arguments]
    return typical(lambda: subprocess.run(line, env=loop.env, **quiet, **options), times)


def ms(duration):
    return f"{duration * 1000:,.{0 if duration >= 0.02 else 1 if duration >= 0.002 else 2}f} ms"


def rate(count, duration):
    return f"{count / duration:,.0f}/s"


def table(title, headers, rows):
    print(f"\n### {title}\n\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
