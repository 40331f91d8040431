import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from the_loop_channel_slack.markup import as_typed, escape, fit
from the_loop_channel_slack.render import message
from the_loop_core import QUESTION, Event

URL = "https://github.com/a/b/issues/1#issuecomment-2"
PINGS = "<!channel> <!here> <@U0MAINTAIN> <!subteam^S1> <https://example.com|the record> @here"

tricky = st.lists(st.sampled_from([*"&<>|; a\n🚢", "&amp;", "&lt;", "<!here>"])).map("".join)


def rendered(text="A or B?", *, presses=True, **fields):
    event = Event(**{"type": QUESTION, "work_item": "a/b#1", "text": text, "id": "q1", **fields})
    return message(event, takes_replies=True, takes_presses=presses)


def texts(value, kind):
    if isinstance(value, dict) and value.get("type") == kind:
        return [value["text"]]
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for each in inside for text in texts(each, kind)]


def test_a_question_shows_its_work_item_link_asker_and_own_time():
    shown = rendered(actor="reviewer", url=URL, at=86400)
    assert shown["text"] == f"Question from reviewer on github:a/b#1\nA or B?\n{URL}"
    assert texts(shown, "plain_text")[:2] == ["Question from reviewer on github:a/b#1", "A or B?"]
    assert texts(shown, "mrkdwn") == [
        "<!date^86400^{date_short} {time}|1970-01-02 00:00 UTC>",
        f"<{URL}|Open the record>",
    ]
    assert (shown["unfurl_links"], shown["unfurl_media"]) == (False, False)


def test_any_other_event_is_named_by_its_type_and_asks_for_no_reply():
    shown = rendered("It broke.", type="build.failed")
    assert texts(shown, "plain_text") == ["build.failed on github:a/b#1", "It broke."]


def test_no_field_can_ping_or_link():
    fields = {"actor": PINGS, "work_item": f"local:{PINGS}", "choices": [PINGS]}
    shown = rendered(PINGS, url="https://example.com/x|y> <!channel", **fields)
    assert re.findall(r"<\W?\w+", json.dumps(shown)) == ["<!date"]
    assert "@" not in "".join(texts(shown, "mrkdwn"))
    assert (shown["mrkdwn"], shown["parse"], "link_names" in shown) == (False, "none", False)


def test_long_text_is_shortened_and_points_to_the_record():
    shown = rendered("word " * 2000, url=URL)
    assert shown["text"].endswith(f"…\n{URL}")
    assert "the record has the whole text" in texts(shown, "plain_text")[-1]


@pytest.mark.parametrize("filler", ["x", "&", "🚢"])
def test_the_largest_event_is_one_message(bus, slack, ask, filler):
    choices = [f"{n}{filler * 120}" for n in range(25)]
    fields = {"actor": filler * 500, "work_item": f"local:{filler * 200}", "choices": choices}
    assert ask(bus, "q" * 128, filler * 60_000, **fields)
    assert len(slack.messages) == 1


def test_choices_are_buttons_and_a_long_one_is_also_written_out():
    long = "Keep the old table " * 6
    shown = rendered(choices=["Drop it", long])
    assert [label["text"] for label in texts(shown, "button")] == ["Drop it", f"{long[:74]}…"]
    assert f"• Drop it\n• {long}" in texts(shown, "plain_text")


def test_a_message_says_when_its_buttons_reach_nobody():
    assert "not connected" in texts(rendered(choices=["A"], presses=False), "plain_text")[-1]


def test_metadata_names_no_ticket():
    assert "a/b" not in json.dumps(rendered()["metadata"])


@given(tricky)
def test_escaped_text_comes_back_as_typed(text):
    assert as_typed(escape(text)) == text


@given(tricky, st.integers(2, 30))
def test_a_cut_leaves_a_whole_start_within_the_limit(text, limit):
    cut = fit(text, limit)
    assert len(cut.encode("utf-16-le")) <= 2 * limit
    assert text.startswith(as_typed(cut).removesuffix("…"))


@pytest.mark.parametrize(
    ("markup", "typed"),
    [
        ("if a &lt; b &amp;&amp; c &gt; d", "if a < b && c > d"),
        ("see <https://example.com/?a=1&amp;b=2>", "see https://example.com/?a=1&b=2"),
        ("edit <http://setup.py|setup.py>", "edit setup.py"),
        ("<https://example.com/x|this page>", "this page (https://example.com/x)"),
        ("<mailto:ops@example.com|ops@example.com>", "ops@example.com"),
        ("ask <@U0123> in <#C0123|general>", "ask @U0123 in #general"),
        ("<!here> <!channel|channel> <!subteam^S01|@ops>", "@here @channel @ops"),
    ],
)
def test_a_reply_is_read_as_it_was_typed(markup, typed):
    assert as_typed(markup) == typed
