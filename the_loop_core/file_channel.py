"""The `file` channel: one JSON line for each event."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

import attrs
import orjson

from .channels import Channel
from .errors import ChannelError
from .events import Event
from .files import write_all
from .reports import Finding


@attrs.frozen(kw_only=True)
class FileChannel(Channel):
    path: Path
    rate: float = 50

    def post(self, event: Event) -> str:
        try:
            fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                return _append(fd, orjson.dumps(event.to_payload()) + b"\n")
            finally:
                os.close(fd)
        except FileNotFoundError:
            raise self._no_folder() from None
        except OSError as error:
            raise ChannelError(f"cannot write to {self.path}: {error.strerror}") from None

    def check(self) -> Iterable[Finding]:
        if not self.path.parent.is_dir():
            raise self._no_folder()
        return ()

    def _no_folder(self) -> ChannelError:
        return ChannelError(f"the folder {self.path.parent} is missing")


def _append(fd: int, line: bytes) -> str:
    """Put the line on disk, on a line of its own, and return its offset."""
    fcntl.flock(fd, fcntl.LOCK_EX)
    size = os.fstat(fd).st_size
    cut_short = size and os.pread(fd, 1, size - 1) != b"\n"
    write_all(fd, b"\n" + line if cut_short else line)
    if os.fstat(fd).st_size:  # A pipe or a terminal has no size, and nothing to sync.
        os.fsync(fd)
    return str(size)
