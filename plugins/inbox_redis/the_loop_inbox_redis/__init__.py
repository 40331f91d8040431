"""The `redis` storage for inboxes."""

from collections.abc import Mapping

from the_loop_core import hookimpl


@hookimpl
def inbox_storages() -> Mapping[str, object]:
    return {"redis": "the_loop_inbox_redis.storage:RedisStorage"}
