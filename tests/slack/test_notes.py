import pytest

from tests.fakes.slack import Lost
from tests.slack.test_polling import poll, said
from the_loop_core import Reply

POST = "chat.postMessage"


def answer_elsewhere(bus):
    reply = Reply(key="terminal:1", text="B <!here>", author="maintainer", source="terminal")
    bus.questions.answer(["q1"], reply)
    assert bus.relay.run("publish") == {}


@pytest.mark.parametrize("subscribe", [["session.awaiting_input"], ["session.*"]])
def test_an_answer_from_elsewhere_is_noted_once_in_the_thread(open_bus, slack, ask, subscribe):
    bus = open_bus(subscribe=subscribe)
    ts = ask(bus)
    answer_elsewhere(bus)
    poll(bus)
    assert slack.calls[POST] == 2
    assert [note["text"] for note in slack.thread(ts)] == [
        "Answer from maintainer on local:demo\nB &lt;!here&gt;"
    ]
    assert said(bus) == [("answer", "B <!here>")]


def test_an_answer_typed_in_one_thread_is_noted_only_in_the_other(deployment, slack, clock, ask):
    deployment.configure(channels={"team": slack.table(), "again": slack.table()})
    bus = deployment.open(clock=clock)
    here = ask(bus)
    (there,) = {message["ts"] for message in slack.messages} - {here}
    slack.reply(here, "B")
    poll(bus)
    bus.relay.run("publish")
    poll(bus)
    assert [len(slack.thread(ts)) for ts in (here, there)] == [1, 1]


@pytest.mark.parametrize("failure", ["service_unavailable", Lost()])
def test_a_failed_note_costs_the_asker_nothing_and_ends_up_there_once(
    bus, slack, ask, deployment, failure
):
    ts = ask(bus)
    slack.script(POST, failure)
    answer_elsewhere(bus)
    assert bus.questions.require("q1").answer
    assert len(deployment.log("channel.post_failed")) == 1
    poll(bus)
    poll(bus)
    assert len(slack.thread(ts)) == 1


def test_a_locked_thread_is_not_tried_again(bus, slack, ask):
    ask(bus)
    slack.script(POST, "restricted_action_thread_locked")
    answer_elsewhere(bus)
    poll(bus)
    assert slack.calls[POST] == 2


def test_a_question_answered_while_queued_gets_its_note_once_posted(bus, slack, clock, ask):
    slack.down()
    ask(bus)
    answer_elsewhere(bus)
    slack.up()
    clock.advance(60)
    bus.drain()
    poll(bus)
    assert len(slack.thread(slack.messages[0]["ts"])) == 1
