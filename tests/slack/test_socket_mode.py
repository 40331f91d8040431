import pytest

from tests.fakes.slack import APP_TOKEN, MAINTAINER, STRANGER
from tests.slack.test_polling import poll, said
from the_loop_channel_slack import socket_mode
from the_loop_core import StoreError
from the_loop_core.daemon import standing_in
from the_loop_core.services import hosted_services
from the_loop_core.testing import eventually

OPEN = "apps.connections.open"


@pytest.fixture
def bus(open_bus):
    return open_bus(app_token=APP_TOKEN)


@pytest.fixture
def listen(slack):
    """Host the services whose names start so, until the test ends."""
    running = []

    def listen(bus, prefix="slack-socket"):
        services = [each for name, each in hosted_services(bus).items() if name.startswith(prefix)]
        running.append(standing_in(bus, services))
        running[-1].__enter__()
        eventually(lambda: slack.sockets)

    yield listen
    for each in running:
        each.__exit__(None, None, None)


def acknowledged(slack, envelope):
    return eventually(lambda: envelope in slack.acknowledged)


def test_a_reply_is_stored_before_it_is_acknowledged_and_once_by_every_route(
    bus, slack, ask, listen
):
    ts, at_acknowledgement = ask(bus), []
    listen(bus)
    slack.on_acknowledge = lambda envelope: at_acknowledgement.append(said(bus))
    reply = slack.reply(ts, "B")
    acknowledged(slack, slack.push_message(reply))
    edit = {"subtype": "message_changed", "ts": "9.9", "message": {**reply, "text": "A"}}
    acknowledged(slack, slack.push_message(edit))
    poll(bus)
    assert at_acknowledgement[0] == said(bus) == [("answer", "B")]


def test_what_could_not_be_stored_is_not_acknowledged(bus, slack, ask, listen, deployment, mocker):
    ts = ask(bus)
    listen(bus)
    mocker.patch.object(bus.questions, "answer", side_effect=StoreError("disk full"))
    slack.reply(ts, "B")
    assert eventually(lambda: deployment.log("service.crashed"))[0]["error"] == "disk full"
    assert slack.acknowledged == []


def test_a_button_answers_in_the_askers_words_once_and_is_noted(bus, slack, ask, listen):
    long = "Keep <the> old table & " * 6
    ts = ask(bus, choices=["Drop it", long])
    listen(bus)
    slack.press(ts, 1)
    acknowledged(slack, slack.press(ts, 1))
    assert said(bus) == [("answer", long)]
    bus.relay.run("publish")
    (note,) = slack.thread(ts)
    assert note["text"].startswith(f"Answer from {MAINTAINER}")


def test_a_change_of_mind_is_a_follow_up(bus, slack, ask, listen, clock):
    ts = ask(bus, choices=["A", "B"])
    listen(bus)
    for index in (0, 1, 0):
        clock.advance(1)
        acknowledged(slack, slack.press(ts, index))
    assert said(bus) == [("answer", "A"), ("follow_up", "B"), ("follow_up", "A")]


def test_a_stranger_is_refused_and_logged_once_by_every_route(bus, slack, ask, listen, deployment):
    ts = ask(bus, choices=["A", "B"])
    listen(bus)
    slack.reply(ts, "A", STRANGER)
    acknowledged(slack, slack.press(ts, 0, STRANGER))
    poll(bus)
    assert said(bus) == []
    assert [line["author"] for line in deployment.log("reply.refused")] == [STRANGER] * 2


def test_a_press_on_another_deployments_question_is_not_acknowledged(bus, slack, ask, listen):
    ts = ask(bus, choices=["A"])
    foreign = slack.reply(None, "A?", blocks=slack.messages[0]["blocks"])
    listen(bus)
    slack.press(foreign["ts"], 0)
    ours = slack.press(ts, 0)
    acknowledged(slack, ours)
    assert slack.acknowledged == [ours]


def test_a_reply_made_during_a_gap_is_caught_up(bus, slack, ask, listen):
    first, second = ask(bus, "q1"), ask(bus, "q2")
    slack.reply(first, "before the start")
    listen(bus, "slack-")
    eventually(lambda: said(bus, "q1"))
    slack.reply(second, "in the gap", push=False)
    slack.drop_sockets()
    assert eventually(lambda: said(bus, "q2"), 20) == [("answer", "in the gap")]


def test_a_reply_that_went_to_another_socket_is_caught_up(bus, slack, ask, listen, monkeypatch):
    monkeypatch.setattr(socket_mode, "CATCH_UP_INTERVAL", 0.5)
    ts = ask(bus)
    listen(bus, "slack-")
    eventually(lambda: slack.calls["conversations.history"] > 2)
    slack.reply(ts, "B", push=False)
    assert eventually(lambda: said(bus)) == [("answer", "B")]


@pytest.mark.parametrize("pressed", [False, True])
def test_a_reply_that_the_socket_missed_comes_before_a_later_one(
    bus, slack, ask, listen, clock, deployment, monkeypatch, pressed
):
    monkeypatch.setattr(socket_mode, "_TIME_TO_LOOK", 30)
    ts = ask(bus, choices=["A", "B"])
    listen(bus, "slack-")
    eventually(lambda: deployment.log("slack.connected") and slack.calls["conversations.replies"])
    slack.reply(ts, "B", push=False)
    clock.advance(1)
    slack.press(ts, 0) if pressed else slack.reply(ts, "A")
    eventually(lambda: slack.acknowledged)
    assert said(bus) == [("answer", "B"), ("follow_up", "A")]


def test_a_refresh_reconnects_without_an_error(bus, slack, listen, deployment):
    listen(bus)
    slack.disconnect()
    eventually(lambda: len(deployment.log("slack.connected")) == 2)
    assert deployment.log("service.crashed") == []


def test_turning_socket_mode_off_is_told(bus, slack, listen, deployment):
    listen(bus)
    slack.disconnect("link_disabled")
    assert "turned off" in eventually(lambda: deployment.log("service.crashed"))[0]["error"]


def test_channels_that_share_an_app_share_its_socket(deployment, slack, clock, ask, listen):
    table = slack.table(app_token=APP_TOKEN)
    deployment.configure(channels={"team": table, "again": table})
    bus = deployment.open(clock=clock)
    ask(bus)
    listen(bus)
    slack.reply(bus.records.posts("q1")["again"].partition(":")[2], "B")
    assert eventually(lambda: bus.questions.require("q1").answer).origin == "again"
    assert slack.calls[OPEN] == 1


def test_status_warns_until_the_daemon_has_a_socket(slack, deployment):
    token = deployment.folder / "app.token"
    token.write_text("xapp-revoked-token")
    deployment.configure(channels={"team": slack.table(app_token_file="app.token")})
    deployment.serve()
    assert eventually(lambda: deployment.log("service.crashed"))[0]["error"] == "invalid_auth"
    assert "slack-socket-team is failing: invalid_auth" in deployment.run("status").stderr
    token.write_text(APP_TOKEN)
    eventually(lambda: deployment.log("slack.connected"))
    status = deployment.json("status")
    assert (status["slack"]["slack-socket-team"]["state"], status["warnings"]) == ("running", [])


def test_status_warns_while_the_catch_up_fails(bus, slack, ask, deployment):
    ask(bus)
    slack.member = False
    deployment.serve()
    eventually(lambda: deployment.log("service.cycle_failed"))
    assert "history cannot be read: not_in_channel" in deployment.run("status").stderr


def test_a_press_ends_a_wait_with_no_daemon(bus, slack, deployment):
    asking = deployment.start("ask", "local:demo", "A or B?", "--choice=A", "--choice=B", "--wait")
    eventually(lambda: slack.sockets)
    slack.press(slack.messages[0]["ts"], 1)
    assert asking.communicate(timeout=60)[0] == "B\n"
