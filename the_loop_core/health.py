"""How each channel has been doing, shared by every process on a state root."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import orjson

from .entries import LONGEST_WAIT
from .errors import NewerFormat, StoreError
from .events import Post
from .files import acquire
from .state import StateRoot

VERSION = 1
REFUSALS_TO_COMPLAIN = 3

_PATIENCE = 1.0


class Health(NamedTuple):
    name: str
    attempts: int = 0
    failures: int = 0
    refusals: int = 0
    """Failures since it last accepted."""
    error: str | None = None
    held_until: float = 0
    """The end of its `Retry-After`."""
    next_slot: float = 0
    """This and the fields below are the drain's. Any accepted post clears `misses`."""
    misses: int = 0
    last_miss: str | None = None
    probe_at: float = 0

    @property
    def complaint(self) -> str | None:
        """What to tell an operator, if it keeps refusing."""
        if self.refusals < REFUSALS_TO_COMPLAIN:
            return None
        advice = f"once it is mended, `the-loop check --send {self.name}` clears this"
        return f"it refused the last {self.refusals:,} posts: {self.error}; {advice}"

    def held_for(self, now: float) -> float:
        left = self.held_until - now
        return left if 0 < left <= LONGEST_WAIT + 1 else 0

    def after(self, posts: Sequence[Post], now: float) -> "Health":
        if not (posts := [post for post in posts if post.attempted]):
            return self
        last_taken = max((at for at, post in enumerate(posts) if post.ok), default=-1)
        refused = len(posts) - 1 - last_taken
        pause = min(max(post.retry_after or 0 for post in posts), LONGEST_WAIT)
        return self._replace(
            attempts=self.attempts + len(posts),
            failures=self.failures + sum(not post.ok for post in posts),
            refusals=refused + (self.refusals if last_taken < 0 else 0),
            error=posts[-1].error,
            held_until=now + max(pause, self.held_for(now)) if pause else self.held_until,
            misses=self.misses if last_taken < 0 else 0,
        )


class HealthBook:
    """One small file, changed in place under its own lock, as every post reads and writes it.

    It is only advice: delivery goes on when it cannot be used, and a damaged one starts afresh.
    """

    def __init__(self, root: StateRoot) -> None:
        self._path, self._log = f"{root.path}/health.json", root.log
        self._written: tuple[bytes, dict[str, Health]] = b"", {}

    def get(self, name: str) -> Health:
        return self.read([name])[0]

    def read(self, names: Sequence[str]) -> list[Health]:
        with suppress(OSError, StoreError), open(self._path, "rb", buffering=0) as file:
            book = self._parse(file.read())
            if not book:  # It may have been caught in mid-write.
                with self.changing(names) as healths:
                    return healths
            return [book.get(name) or Health(name) for name in names]
        return [Health(name) for name in names]

    def reset(self, names: Sequence[str], **fields: Any) -> None:
        with self.changing(names) as healths:
            healths[:] = [health._replace(**fields) for health in healths]

    @contextmanager
    def changing(self, names: Sequence[str]) -> Iterator[list[Health]]:
        """These channels' health, to replace in the list. Nobody else changes it meanwhile."""
        fd, book, size = self._open()
        try:
            before = [book.get(name) or Health(name) for name in names]
            yield (after := before.copy())
            if fd is not None and after != before:
                book.update((health.name, health) for health in after)
                channels = [health._asdict() for health in book.values()]
                data = orjson.dumps({"version": VERSION, "channels": channels}).ljust(size)
                self._write(fd, data)
                self._written = data, book
        finally:
            if fd is not None:
                os.close(fd)

    def _open(self) -> tuple[int | None, dict[str, Health], int]:
        fd = None
        try:
            if (fd := acquire(self._path, _PATIENCE)) is None:
                raise StoreError(f"another process holds {self._path}")
            data = os.pread(fd, os.lseek(fd, 0, os.SEEK_END), 0)
            return fd, self._parse(data), len(data)
        except (OSError, StoreError) as error:
            self._log.warning("health.failed", error=str(error))
            if fd is not None:
                os.close(fd)
            return None, {}, 0

    def _parse(self, data: bytes) -> dict[str, Health]:
        written, book = self._written
        if data == written:
            return dict(book)
        with suppress(ValueError, KeyError, TypeError):
            stored = orjson.loads(data)
            if stored["version"] > VERSION:
                raise NewerFormat(self._path, stored["version"], VERSION)
            return {each["name"]: Health(**each) for each in stored["channels"]}
        return {}

    def _write(self, fd: int, data: bytes) -> None:
        try:
            os.pwrite(fd, data, 0)
        except OSError as error:
            self._log.warning("health.failed", error=str(error))
