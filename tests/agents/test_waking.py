"""What wakes each transport, on real Redis and NATS."""

from contextlib import closing

import pytest

from tests.agents.clients import SEAT, ClaudeAgent, CodexAgent, on_the_bus
from tests.servers import NatsServer, RedisServer
from the_loop_core.testing import eventually
from the_loop_inbox import InboxStore

NEVER = 600

each_transport = pytest.mark.parametrize("agent_type", [ClaudeAgent, CodexAgent])


@pytest.fixture
def nats(tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        yield server


def open_store(deployment, nats=None, **inbox):
    bus = {"bus": {"type": "nats", "url": nats.url}} if nats else {}
    deployment.configure(inbox=inbox, **bus)
    return deployment.open().shared(InboxStore)


def exchange(store, agent, number):
    """Send the nth item, and see that it comes, after each earlier one has come once."""
    store.send(SEAT, str(number), sender="seat:lead")
    assert agent.read(number) == [f"seat:lead: {each + 1}" for each in range(number)]
    eventually(lambda: not list(store.items(SEAT)))


@each_transport
def test_without_a_bus_redis_wakes_it_and_may_go_away(deployment, tmp_path, agent_type):
    with RedisServer(tmp_path / "redis") as redis:
        store = open_store(deployment, store="redis", url=redis.url, recheck=NEVER)
        with closing(agent_type(deployment)) as agent:
            exchange(store, agent, 1)
            exchange(store, agent, 2)

            redis.kill()
            eventually(lambda: deployment.log("inbox.store_failed"))
            redis.start()
            eventually(lambda: deployment.log("inbox.store_recovered"))

            exchange(store, agent, 3)


@each_transport
def test_the_feed_wakes_it_and_when_that_fails_the_store_does(deployment, nats, agent_type):
    store = open_store(deployment, nats, recheck=NEVER)
    with closing(agent_type(deployment)) as agent:
        for number in (1, 2):
            exchange(store, agent, number)
            eventually(lambda sent=number: on_the_bus(nats) == (sent, 0))

        nats.kill()

        exchange(store, agent, 3)
        exchange(store, agent, 4)
    assert len(deployment.log("inbox.feed_failed")) == 1


@each_transport
def test_an_item_that_the_bus_never_carries_comes_at_the_recheck(
    deployment, nats, agent_type, monkeypatch
):
    store = open_store(deployment, nats, recheck=0.3)
    with closing(agent_type(deployment)) as agent:
        exchange(store, agent, 1)
        eventually(lambda: on_the_bus(nats) == (1, 0))
        monkeypatch.setenv("AGENTIHOOKS_BUS", "none")

        exchange(deployment.open().shared(InboxStore), agent, 2)

    assert on_the_bus(nats) == (1, 0)


def test_a_receipt_is_confirmed_only_once_the_item_shows_in_the_thread(deployment, nats):
    store = open_store(deployment, nats, recheck=NEVER)
    with closing(CodexAgent(deployment)) as agent:
        exchange(store, agent, 1)
        eventually(lambda: agent.codex.status(agent.thread) == "idle")
        agent.codex.keep_busy(agent.thread)
        store.send(SEAT, "2", sender="seat:lead")
        eventually(lambda: "queued behind" in (deployment.folder / "pump.log").read_text())
        eventually(lambda: on_the_bus(nats) == (2, 1))

        agent.codex.free.set()

        eventually(lambda: on_the_bus(nats) == (2, 0))
        assert len(agent.read(2)) == 2
