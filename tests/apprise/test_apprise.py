import logging
import socketserver
import threading
from email import message_from_bytes, policy

import pytest
from apprise.plugins.discord import NotifyDiscord

from the_loop_core import QUESTION, ChannelError, Event
from the_loop_core.testing import ChannelContract, Response, free_port

PINGS = "@everyone x@here @maintainer <@123> <!channel> [docs](https://example.com/a_b) *now*"
RECORD = "https://github.com/a/b/issues/1#issuecomment-2"


def address(receiver):
    return receiver.url.removeprefix("http://")


class TestContract(ChannelContract):
    secrets = ("path-token-123", "hunter2")

    @pytest.fixture(autouse=True)
    def _service(self, receiver):
        self.receiver = receiver

    def table(self):
        return {
            "type": "apprise",
            "url": f"json://me:hunter2@{address(self.receiver)}/path-token-123",
        }

    def received(self):
        return [request.json()["message"] for request in self.receiver.accepted]

    def fail(self):
        self.receiver.answer(503)

    def recover(self):
        self.receiver.answer(200)


@pytest.fixture
def post(deployment):
    def post(url, text="A or B?", /, **fields):
        deployment.configure(channels={"phone": {"type": "apprise", "url": url, "timeout": 60}})
        fields = {"type": QUESTION, "work_item": "a/b#1", "id": "q1", "at": 86400, **fields}
        return deployment.open().publish(Event(text=text, **fields), record=False).posts[0]

    return post


@pytest.fixture
def ntfy(receiver):
    return f"ntfy://{address(receiver)}/t0pic?mode=private"


@pytest.fixture
def discord(receiver, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", receiver.url)
    return f"discord://{'1' * 18}/{'t' * 64}"


class _Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail.append(message_from_bytes(raw, policy=policy.default))
            refused = line[:4].upper() == self.server.refuses
            self.wfile.write(b"530 Authentication required\r\n" if refused else b"250 ok\r\n")


@pytest.fixture
def smtp():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Mailbox) as server:
        server.mail, server.refuses, server.daemon_threads = [], None, True
        query = "smtp=127.0.0.1&mode=insecure&from=loop@example.com&to=ops@example.com"
        server.url = f"mailto://127.0.0.1:{server.server_address[1]}?{query}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_question_has_its_choices_link_asker_and_own_time(post, ntfy, receiver):
    assert post(ntfy, choices=["A", "B"], actor="reviewer", url=RECORD).ok
    sent = receiver.requests[0].json()
    assert sent["title"] == "Question on github:a/b#1"
    assert sent["message"].splitlines() == [
        *("A or B?", "• A", "• B", "", RECORD),
        *("From reviewer, 1970-01-02 00:00 UTC", "To answer: the-loop answer q1 TEXT"),
    ]


@pytest.mark.parametrize(
    "url",
    [
        "jsno://{address}/s3cret",
        "json:/{address}/s3cret",
        "{address}/s3cret",
        "http://{address}/s3cret",
        "json://",
        "json://{address}/s3cret?method=SHOUT",
        "json://{address}/s3cret jsno://{address}/two",
        "json://{address}/s3cret json://{address}/two",
        "mailto://{address}?smtp=127.0.0.1&from=loop@example.com&to=ops@example.com,s3cret",
    ],
)
def test_a_mistyped_url_is_never_delivered_and_fails_check(post, receiver, deployment, url):
    verdict = post(url.format(address=address(receiver)))
    assert verdict.error.startswith("its url ")
    assert ("s3cret" in verdict.error, receiver.requests) == (False, [])
    assert len(deployment.log("outbox.queued")) == 1
    with pytest.raises(ChannelError, match="its url "):
        list(deployment.open().channels["phone"].check())


@pytest.mark.parametrize("query", ["optional=yes", "retry=3&wait=0"])
def test_the_url_can_neither_hide_a_failure_nor_retry_it(post, receiver, query):
    receiver.answer(500)
    assert "error=500" in post(f"json://{address(receiver)}/?{query}").error
    assert len(receiver.requests) == 1


def test_a_redirect_is_no_delivery(post, receiver):
    moved = Response(302, headers={"Location": "/sign-in"})
    receiver.respond = lambda request: moved if request.method == "POST" else 200
    assert "error=302" in post(f"json://{address(receiver)}/").error


def test_a_refusal_has_the_services_reason_and_not_the_topic(post, ntfy, receiver):
    receiver.answer(Response(403, {"code": 40301, "error": "forbidden"}))
    verdict = post(ntfy)
    assert verdict.error.endswith("to topic '***': forbidden, error=40301")
    assert (verdict.fault, verdict.maybe_posted) == ("channel", False)


def test_a_body_too_large_is_the_events_fault(post, receiver):
    receiver.answer(413)
    assert post(f"json://{address(receiver)}/").fault == "event"


def test_a_closed_port_is_named(post):
    assert post(f"json://127.0.0.1:{free_port()}/").error.endswith(": Connection refused")


@pytest.mark.parametrize("step", [b"MAIL", b"RCPT"])
def test_a_mail_servers_own_words_are_the_reason(post, smtp, step):
    smtp.refuses = step
    assert post(smtp.url).error.endswith(": 530 Authentication required")


def test_mail_is_plain_text(post, smtp):
    assert post(smtp.url, "Use <b>bold</b> for @ops?").ok
    (mail,) = smtp.mail
    assert (mail["Subject"], mail.get_content_type()) == ("Question on github:a/b#1", "text/plain")
    assert mail.get_content().startswith("Use <b>bold</b> for @ops?")


def test_text_is_unchanged_where_nothing_would_act_on_it(post, ntfy, receiver):
    post(ntfy, PINGS)
    assert receiver.requests[0].json()["message"].startswith(PINGS)


@pytest.mark.parametrize(("chat", "field"), [("discord", "content"), ("mattermost", "text")])
def test_a_chat_gets_no_ping_and_no_markup(post, discord, receiver, chat, field):
    url = discord if chat == "discord" else f"mmost://{address(receiver)}/{'t' * 26}"
    assert post(url, PINGS, work_item="local:@everyone", actor="@here").ok
    sent = receiver.requests[0].json()[field]
    assert [each for each in ("@e", "@h", "@m", "<@", "<!") if each in sent] == []
    assert "\\[docs\\](https://example.com/a_b) \\*now\\*" in sent


def test_markdown_is_escaped_once_and_a_link_is_left_whole(post, discord, receiver):
    post(discord, "See https://example.com/@docs/a_b")
    post(f"{discord}?format=markdown", "*now*", id="q2")
    plain, embedded = (request.json() for request in receiver.requests)
    assert "See https://example.com/@docs/a_b" in plain["content"]
    assert embedded["embeds"][0]["description"].startswith("\\*now\\*")


def test_long_text_is_one_message_that_keeps_its_choices_and_link(post, discord, receiver):
    assert post(f"{discord}?overflow=split", "a *word* " * 5000, url=RECORD, choices=["A"]).ok
    (request,) = receiver.requests
    assert 1500 < len(request.json()["content"]) <= 2000
    assert f"… (shortened)\n• A\n\n{RECORD}" in request.json()["content"].replace("\r", "")


def test_no_library_logs_the_url_or_the_text(post, ntfy, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    post(f"json://{address(receiver)}/t0pic", "a confidential plan")
    assert receiver.accepted
    assert [each for each in ("confidential", "t0pic") if each in caplog.text] == []


def test_a_url_that_names_nobody_is_never_delivered(post, receiver):
    verdict = post(f"ntfy://{address(receiver)}/?mode=private")
    assert ("topic" in verdict.error, receiver.requests) == (True, [])
