"""The peers' side of the library rows, run in their environment: NAME FOLDER COUNT TEXT."""

import sys
import time
from pathlib import Path


def remember(folder, count, text):
    from the_loop.channels import outbox
    from the_loop.channels.base import Event, PostResult

    config = {"state": {"root": folder}}
    refused = [PostResult("slack", False, "channel_not_found")]

    def work(count):
        for n in range(count):
            assert outbox.remember(Event("build.failed", f"github:a/b#{n}", text), refused, config)

    work(200)
    yield
    work(count)
    yield
    assert len(outbox.entries(config)) == 200


def persist_queue(folder, count, text):
    from persistqueue import SQLiteAckQueue

    queue = SQLiteAckQueue(folder, auto_commit=True)
    items = [{"id": n, "text": text} for n in range(count)]
    yield
    for item in items:
        queue.put(item)
    for n in range(count):
        item = queue.get(block=False)
        assert item["id"] == n
        queue.ack(item)
    yield
    assert queue.acked_count() == count


def huey(folder, count, text):
    from huey.storage import SqliteStorage

    storage = SqliteStorage(filename=str(Path(folder, "huey.db")), fsync=True)
    yield
    for _ in range(count):
        storage.enqueue(text.encode())
    for _ in range(count):
        assert bytes(storage.dequeue()) == text.encode()
    yield
    assert storage.queue_size() == 0


name, folder, count, text = sys.argv[1:]
start, end = (time.perf_counter() for _ in globals()[name](folder, int(count), text))
print(end - start)
