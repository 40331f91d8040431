"""From an agent's question to its successor's answer, with every part a real process."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.agents.clients import SEAT, ClaudeAgent, CodexAgent, on_the_bus
from tests.agents.real_codex import RealCodex
from tests.fakes.slack import MAINTAINER, STRANGER, FakeSlack
from tests.servers import NatsServer, RedisServer
from the_loop_core.testing import eventually
from the_loop_inbox import InboxStore

real_codex = partial(pytest.param, partial(CodexAgent, kind=RealCodex), marks=pytest.mark.codex)


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(
            thing if hasattr(thing, "__enter__") else closing(thing)
        )


@pytest.mark.parametrize(
    ("agent_type", "storage", "bus"),
    [
        (ClaudeAgent, "sqlite", "stays up"),
        (ClaudeAgent, "redis", "stops"),
        (CodexAgent, "redis", "stays up"),
        (CodexAgent, "sqlite", "stops"),
        real_codex("sqlite", "stays up", id="RealCodex-sqlite-stays up"),
        real_codex("redis", "stops", id="RealCodex-redis-stops"),
    ],
)
def test_an_answer_outlives_slack_being_down_and_the_agent_being_killed(
    deployment, running, tmp_path, agent_type, storage, bus
):
    slack, nats = running(FakeSlack()), running(NatsServer(tmp_path / "nats"))
    redis = {"url": running(RedisServer(tmp_path / "redis")).url} if storage == "redis" else {}
    deployment.configure(
        channels={"team": slack.table()},
        drain={"interval": 0.1, "backoff_base": 0.1, "backoff_max": 0.5},
        services={"poller": {"interval": 1}},
        inbox={"store": storage, **redis},
        bus={"type": "nats", "url": nats.url},
    )
    store = deployment.open().shared(InboxStore)
    deployment.serve("drain", "poller")
    asker = running(agent_type(deployment))
    eventually(lambda: store.was_held(SEAT))

    slack.down()
    asked = asker.ask("local:demo", "Postgres or SQLite?")
    assert (asked["recorded"], asked["channels_posted"], asked["queued"]) == (True, 0, True)

    slack.up()
    (post,) = eventually(lambda: slack.messages)
    assert "Postgres or SQLite?" in str(post)

    asker.kill()
    slack.reply(post["ts"], "Delete it all", user=STRANGER)
    slack.reply(post["ts"], "SQLite")
    (answer,) = eventually(lambda: list(store.items(SEAT)))
    eventually(lambda: on_the_bus(nats) == (1, 1))
    if bus == "stops":
        nats.kill()

    successor = running(agent_type(deployment))
    (received,) = successor.read(1)
    assert received.endswith(": <question>\nPostgres or SQLite?\n</question>\nSQLite")
    assert MAINTAINER in received.partition("<question>")[0]
    eventually(lambda: store.get(answer.id).state == "done")
    assert successor.read(1) == [received]
    successor.close()

    # Mail is in order, so a repeat of the answer would come before this.
    if bus == "stops":
        assert len(deployment.log("inbox.feed_failed")) == 1
        nats.start()
    store.send(SEAT, "Anything else?", sender="seat:lead")
    assert running(agent_type(deployment)).read(1) == ["seat:lead: Anything else?"]

    eventually(lambda: on_the_bus(nats)[1] == 0 and not list(store.items(SEAT)))
    status = deployment.json("status")
    assert (status["delivery"]["pending"], status["inbox"]["addresses"]) == (0, [])
    assert deployment.json("questions") == []
    assert len(slack.messages) == 1
