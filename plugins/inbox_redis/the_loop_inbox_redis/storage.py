"""Records as strings, indexes as sorted sets, and bells as pub/sub channels."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import quote

import orjson
import redis

from the_loop_core import EventBus, Finding, StoreError
from the_loop_inbox import Change, Settings

from .server import TIMEOUT, Server

_COMMIT = """
local change = cjson.decode(ARGV[1])
for key, value in pairs(change.expect) do
    if (redis.call('GET', key) or '') ~= value then return 0 end
end
for _, command in ipairs(change.commands) do redis.call(unpack(command)) end
for channel, sound in pairs(change.ring) do redis.pcall('PUBLISH', channel, sound) end
return 1
"""
_SIZES = """
local sizes = {}
for at, key in ipairs(cjson.decode(ARGV[1])) do
    local size = redis.call('ZCARD', key)
    sizes[at] = {size, size > 0 and redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]}
end
return cjson.encode(sizes)
"""
_DIGESTS = {script: hashlib.sha1(script.encode()).hexdigest() for script in (_COMMIT, _SIZES)}
_RESYNC_EVERY = 60
_PING_EVERY = 30


class RedisStorage:
    name = "Redis"

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        if not settings.url:
            raise bus.config.error('inbox.url is missing: store = "redis" needs one')
        self._server, self._clock = Server(bus, settings.url), bus.clock
        # Quoting leaves no colon in a swarm's name, so no key of one swarm is a key of another.
        prefix = f"the-loop:{quote(settings.swarm, safe='')}"
        self._record, self._index, self._bell = (f"{prefix}:{kind}:" for kind in "rib")
        self._skew, self._resync_at = 0.0, 0.0

    def now(self) -> float:
        """The server's time, so that a host with a wrong clock cannot take a live lease."""
        if time.monotonic() >= self._resync_at:
            seconds, microseconds = self._ask("TIME")
            self._skew = seconds + microseconds / 1e6 - time.time()
            self._resync_at = time.monotonic() + _RESYNC_EVERY
        return self._clock.now() + self._skew

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(self._ask("MGET", *(self._record + key for key in keys)))

    def range(self, index: str, low: float, high: float, most: int) -> list[str]:
        names = self._ask("ZRANGEBYSCORE", self._index + index, low, high, "LIMIT", 0, most)
        return [name.decode() for name in names]

    def sizes(self, indexes: Sequence[str]) -> list[tuple[int, float | None]]:
        sizes = orjson.loads(self._run(_SIZES, [self._index + index for index in indexes]))
        return [(size, float(low) if size else None) for size, low in sizes]

    def commit(self, change: Change) -> bool:
        record, index = self._record, self._index
        commands = [
            *(("SET", record + key, v.decode()) for key, v in change.write.items() if v),
            *(("DEL", record + key) for key, value in change.write.items() if not value),
            *(("ZREM", index + key, name) for key, _, name in change.remove),
            *(("ZADD", index + key, repr(score), name) for key, score, name in change.add),
        ]
        expect = {record + key: (value or b"").decode() for key, value in change.expect.items()}
        ring = {self._bell + address: sound.decode() for address, sound in change.ring.items()}
        return bool(self._run(_COMMIT, {"expect": expect, "commands": commands, "ring": ring}))

    def listen(self, address: str) -> "Subscription":
        return Subscription(self._server, self._bell + address)

    def repair(self) -> None:
        """Redis checks its own files when it starts."""

    def findings(self) -> Iterator[Finding]:
        with self._server.client() as client:
            try:
                found: Any = client.config_get("append*") | client.config_get("save")
                found |= client.config_get("maxmemory*")
            except redis.ResponseError:
                yield _warning("does not show its settings: make sure that appendonly is yes")
                return
        if found.get("appendonly") != "yes":
            lost = "mail since its last snapshot" if found.get("save") else "all mail"
            how = "keeps only snapshots" if found.get("save") else "has no persistence"
            yield _warning(f"{how}, so a restart loses {lost}: set appendonly yes")
        elif found.get("appendfsync") != "always":
            yield _warning("can lose the latest mail in a power cut: set appendfsync always")
        if found.get("maxmemory") != "0" and "allkeys" in found.get("maxmemory-policy", ""):
            yield _warning("drops mail when it is full: set maxmemory-policy noeviction")

    def close(self) -> None:
        self._server.close()

    def _ask(self, *command: object) -> Any:
        with self._server.client() as client:
            return client.execute_command(*command)  # type: ignore[no-untyped-call]

    def _run(self, script: str, argument: object) -> Any:
        with self._server.client() as client:
            with suppress(redis.exceptions.NoScriptError):
                return client.evalsha(_DIGESTS[script], 0, orjson.dumps(argument))
            return client.eval(script, 0, orjson.dumps(argument))


def _warning(message: str) -> Finding:
    return Finding("warn", "inbox", f"Redis {message}")


class Subscription:
    def __init__(self, server: Server, channel: str) -> None:
        self._server, self._ping_at = server, time.monotonic() + _PING_EVERY
        with server.client() as client:
            self._pubsub = client.pubsub()
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._pubsub.subscribe(channel)
                if not self._pubsub.get_message(timeout=TIMEOUT):
                    raise StoreError("cannot use Redis: it did not confirm a subscription")
                on_failure.pop_all()

    def wait(self, timeout: float) -> bytes:
        with self._server.client():
            if time.monotonic() >= self._ping_at:  # Only writing shows that a link has gone dead.
                self._ping_at = time.monotonic() + _PING_EVERY
                self._pubsub.ping()
            message = self._pubsub.get_message(timeout=timeout)
        return message["data"] if message and message["type"] == "message" else b""

    def close(self) -> None:
        self._pubsub.close()
