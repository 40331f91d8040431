"""The `inbox` commands and `status`, as processes."""

import json
import subprocess

import pytest

from the_loop_core.testing import eventually
from the_loop_inbox import InboxStore, Receiver

SEAT = "seat:reviewer"


@pytest.fixture
def live(deployment):
    """The store of the deployment as it is configured when this is called."""
    return lambda: deployment.open().shared(InboxStore)


def test_consecutive_nexts_hand_out_each_item_once_until_it_is_closed(deployment, live):
    sent = deployment.run("inbox", "send", "Seat: reviewer", "-", "--id", "a", input="one\x1b[2J")
    assert (sent.stdout, "No receiver has ever held" in sent.stderr) == ("a\n", True)
    live().send(SEAT, "two", sender="x", id="b")

    assert deployment.run("inbox", "next", SEAT).stdout.endswith("\n\none\\x1b[2J\n")
    assert deployment.json("inbox", "next", SEAT)["text"] == "two"
    assert deployment.json("inbox", "next", SEAT) is None
    assert deployment.json("inbox", "close", "a")["state"] == "done"

    listed = deployment.json("inbox", "list", SEAT)
    assert [(item["id"], item["state"]) for item in listed] == [("b", "delivered")]
    assert deployment.run("inbox", "send", SEAT, "three").stderr == ""


def test_a_wait_that_runs_out_exits_3(deployment):
    assert deployment.run("inbox", "next", SEAT, "--wait", "--timeout", "0.1").returncode == 3


def test_a_send_wakes_a_waiting_process(configure, deployment, live):
    configure(recheck=3600)
    waiting, store = deployment.start("inbox", "next", SEAT, "--wait", "--format", "json"), live()
    eventually(lambda: store.was_held(SEAT))

    store.send(SEAT, "hello", sender="x")

    assert json.loads(waiting.communicate(timeout=60)[0])["text"] == "hello"


def test_next_takes_over_from_a_killed_receiver_and_sweeps_its_pipe(deployment, live):
    killed, bells = (
        deployment.start("inbox", "next", SEAT, "--wait"),
        deployment.root / "inbox/bells",
    )
    eventually(lambda: list(bells.glob("*/*")))
    assert "inbox/" not in deployment.run("check").stdout.replace("inbox/inbox.db is usable", "")
    killed.kill()
    killed.wait()
    live().send(SEAT, "hello", sender="x")

    assert deployment.json("inbox", "next", SEAT)["text"] == "hello"
    assert list(bells.glob("*/*")) == []


def test_next_does_not_take_from_a_live_receiver(deployment, live):
    store = live()
    store.send(SEAT, "hello", sender="x")
    with Receiver(store.bus, SEAT, "claude"):
        refused = deployment.run("inbox", "next", SEAT)

    assert (refused.returncode, refused.stdout) == (1, "")
    assert "is held by claude" in refused.stderr


def test_an_item_that_could_not_be_printed_is_not_handed_out(deployment, live):
    live().send(SEAT, "hello", sender="x", id="a")
    reader = deployment.start("inbox", "next", SEAT, stderr=subprocess.DEVNULL)
    reader.stdout.close()

    assert reader.wait() != 0
    assert (live().get("a").state, live().get("a").attempts) == ("pending", 0)


def test_each_pool_item_goes_to_exactly_one_of_several_processes(configure, deployment, live):
    store, command = live(), ("inbox", "next", "pool:p", "--wait", "--format", "json")
    workers = [deployment.start(*command) for _ in range(4)]
    eventually(lambda: store.was_held("pool:p"))

    for id in "abcd":
        store.send("pool:p", "work", sender="x", id=id)

    taken = [json.loads(each.communicate(timeout=60)[0])["id"] for each in workers]
    assert sorted(taken) == list("abcd")


def test_status_counts_an_item_that_ran_out_of_deliveries_and_a_replay_arrives(
    configure, deployment, live
):
    configure(max_attempts=1)
    live().send(SEAT, "hello", sender="x", id="a")
    assert deployment.json("inbox", "next", SEAT, "--lease", "0.001")["id"] == "a"

    assert deployment.json("status")["inbox"]["dead"] == 1
    assert [item["id"] for item in deployment.json("inbox", "dead")] == ["a"]

    assert deployment.run("inbox", "replay").returncode == 0
    assert deployment.json("inbox", "next", SEAT)["id"] == "a"


def test_status_says_what_waits_for_how_long_and_who_listens(deployment, clock):
    assert "inbox" not in deployment.json("status")
    clock.advance(-7200)
    past = deployment.open(clock=clock).shared(InboxStore)
    for address in (SEAT, SEAT, "seat:busy"):
        past.send(address, "private words", sender="x")

    with Receiver(deployment.open(), "seat:busy") as busy:
        busy.claim()
        line = deployment.run("status").stdout

    assert f"{SEAT} has 2 waiting, the oldest for 2h 0m, and nobody is listening" in line
    assert "busy has 1 delivered but not closed, the oldest for 2h 0m, and a receiver is" in line
    assert "private words" not in line + json.dumps(deployment.log())


@pytest.mark.parametrize(
    ("table", "arguments", "said"),
    [
        ({}, ("close", "nothing"), "there is no item 'nothing'"),
        ({}, ("replay", "nothing"), "there is no item"),
        ({}, ("next", "reviewer"), "is not an address"),
        ({"store": "redis"}, ("list", SEAT), "inbox.url is missing"),
        ({"store": "sqlit"}, ("list", SEAT), "'sqlite'"),
    ],
)
def test_a_mistake_exits_2_with_one_line(deployment, table, arguments, said):
    deployment.configure(inbox=table)

    done = deployment.run("inbox", *arguments)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert said in done.stderr
