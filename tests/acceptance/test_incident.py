"""The failure this product exists to end: a rotated token, and 144 questions that nobody saw."""

from contextlib import closing

from tests.fakes.github import FakeGitHub
from tests.fakes.slack import MAINTAINER, TOKEN, FakeSlack
from tests.support import question
from the_loop_core.testing import eventually

ASKS = 144
TICKET = "acme/shop#7"
RATE = 25
"""Posts a second, for the channel and for Slack. At the default of 1 this takes minutes."""


def test_a_rotated_token_loses_no_question_and_no_answer(deployment):
    with closing(FakeSlack(rate=RATE, burst=RATE)) as slack, FakeGitHub() as github:
        token_file = deployment.folder / "slack.token"
        token_file.write_text(TOKEN)
        deployment.configure(
            channels={"team": slack.table(token_file="slack.token", rate=RATE, required=True)},
            github=github.table(),
            drain={"interval": 0.1, "backoff_max": 2},
            services={"poller": {"interval": 1}},
        )
        daemon, bus = deployment.serve("drain", "poller"), deployment.open()
        new_token = slack.rotate("channel_not_found")

        # Every question is recorded, refused and queued, and its asker is told so.
        first = deployment.run("ask", TICKET, "Question 0?")
        assert first.returncode == 0
        assert "Refused by team: channel_not_found" in first.stdout
        assert "queued for redelivery" in first.stdout
        for n in range(1, ASKS - 1):
            outcome = bus.send(question(f"Question {n}?", work_item=TICKET))
            assert outcome.result.record.ok
            assert outcome.queued
        waiting = deployment.start("ask", TICKET, f"Question {ASKS - 1}?", "--wait")
        eventually(lambda: len(deployment.log("outbox.queued")) == ASKS)
        records = [comment["html_url"] for comment in github.comments(TICKET)]
        assert (len(records), slack.messages) == (ASKS, [])

        status = deployment.run("status")
        (line,) = [line for line in status.stdout.splitlines() if f"{ASKS} undelivered" in line]
        assert (status.returncode, "channel_not_found" in line) == (0, True)

        # Replacing the file is all it takes: each is posted once, at Slack's pace.
        draft = token_file.with_suffix(".new")
        draft.write_text(new_token)
        draft.replace(token_file)
        eventually(lambda: len(deployment.log("outbox.delivered")) == ASKS, 200)
        posted = {tuple(each["text"].splitlines()[1:]): each["ts"] for each in slack.messages}
        assert posted.keys() == {(f"Question {n}?", url) for n, url in enumerate(records)}
        assert (len(slack.messages), slack.throttled) == (ASKS, {})
        assert len(github.comments()) == ASKS
        assert deployment.json("status")["delivery"]["pending"] == 0

        # A reply in one thread ends that question's wait, and goes on the ticket.
        slack.reply(posted[f"Question {ASKS - 1}?", records[-1]], "Use B &amp; ship it")
        answer, told = waiting.communicate(timeout=60)
        assert (waiting.returncode, answer) == (0, "Use B & ship it\n")
        assert f"Answered by {MAINTAINER} (slack)" in told
        (record,) = eventually(lambda: github.comments(TICKET)[ASKS:])
        assert "Use B & ship it" in record["body"]
        assert len(deployment.json("questions")) == ASKS - 1
        assert daemon.poll() is None
