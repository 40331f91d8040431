import base64
import json
import os
import signal
import ssl

import nkeys
import pytest

from tests.nats.support import Seat, ids, take
from tests.servers import NatsServer
from the_loop_core import InputError, Secret
from the_loop_core.testing import free_port
from the_loop_seat_nats import Bus, BusError, SeatInbox
from the_loop_seat_nats.urls import parse_urls

PASSWORD = "s3cret,p@ss/word"


def works(url, **options):
    with Bus.open(url, timeout=20, **options) as bus:
        seat = Seat(SeatInbox(bus, os.urandom(8).hex()))
        seat.send("m1")
        return ids(take(seat.consumer())) == ["m1"]


def refusal(url, **options):
    with pytest.raises(BusError) as raised:
        works(url, **options)
    return str(raised.value)


def configured(tmp_path, text, kind=NatsServer):
    (tmp_path / "nats.conf").write_text(text)
    return kind(tmp_path / "nats", "--config", tmp_path / "nats.conf")


def key_pair(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    keys = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, keys | {"nats": claims | {"version": 2}}]
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nats://a:1", [("a:1", {})]),
        (" a, TLS://B:2/ ,[::1]:3", [("a:4222", {}), ("b:2", {}), ("[::1]:3", {})]),
        ("nats://t0ken@a,nats://b", [("a:4222", {"token": "t0ken"}), ("b:4222", {})]),
        ("nats://u:p,%40@a:1", [("a:1", {"user": "u", "password": "p,@"})]),
    ],
)
def test_urls_are_read_as_people_write_them(text, expected):
    assert [(each.place, each.login) for each in parse_urls(text)] == expected


@pytest.mark.parametrize("url", ["", [], "http://a", "nats://", "nats://u:hunter2/x@a", "a:99999"])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match=r"^url must look like [\w:/ ]+$"):
        Bus.open(url)


def test_a_dead_or_frozen_server_in_the_list_is_passed_over(server, tmp_path):
    with NatsServer(tmp_path / "frozen") as frozen:
        frozen.process.send_signal(signal.SIGSTOP)
        urls = [f"nats://127.0.0.1:{free_port()}", frozen.url, server.url]
        assert works(urls)
        assert works(",".join(urls))


def test_a_password_logs_in_and_is_never_shown(tmp_path, caplog):
    caplog.set_level("DEBUG")
    with NatsServer(tmp_path, "--user", "loop", "--pass", PASSWORD) as server:
        assert works(server.url, user="loop", password=PASSWORD)
        assert works(server.url.replace("//", "//loop:s3cret,p%40ss%2Fword@"))
        error = refusal(server.url.replace("//", "//loop:s3cret-old@"))
    assert "Authorization Violation" in error
    assert "s3cret" not in error + caplog.text


def test_a_rotated_token_is_read_at_the_next_connection(tmp_path):
    (token := tmp_path / "token").write_text("first-token\n")
    with (
        NatsServer(tmp_path / "nats", "--auth", "first-token") as server,
        Bus.open(server.url, token=Secret(file=token), timeout=20) as bus,
    ):
        seat = Seat(SeatInbox(bus, "swarm"))
        server.kill()
        server.options = ("--auth", "second-token")
        server.start()
        with pytest.raises(BusError, match="Authorization Violation"):
            seat.send("m1")
        token.write_text("second-token\n")
        seat.send("m1")
        assert ids(take(seat.consumer())) == ["m1"]


def test_an_nkey_seed_logs_in(tmp_path):
    user, stranger = key_pair(nkeys.PREFIX_BYTE_USER), key_pair(nkeys.PREFIX_BYTE_USER)
    users = f"authorization {{users: [{{nkey: {user.public_key.decode()}}}]}}"
    with configured(tmp_path, users) as server:
        (seed := tmp_path / "user.nk").write_bytes(user.seed + b"\n")
        assert works(server.url, credentials=seed)
        seed.write_bytes(stranger.seed)
        assert "Authorization Violation" in refusal(server.url, credentials=seed)
        seed.write_text("not a key")
        assert "holds no user's NKey seed" in refusal(server.url, credentials=seed)
        assert "cannot be read" in refusal(server.url, credentials=tmp_path / "absent")


def test_a_creds_file_logs_in_even_with_windows_line_ends(tmp_path):
    operator, user = key_pair(nkeys.PREFIX_BYTE_OPERATOR), key_pair(nkeys.PREFIX_BYTE_USER)
    system, account = key_pair(nkeys.PREFIX_BYTE_ACCOUNT), key_pair(nkeys.PREFIX_BYTE_ACCOUNT)
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = free | dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)
    config = f"""
        operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {{
            {system.public_key.decode()}: "{jwt(operator, system, type="account")}"
            {account.public_key.decode()}: "{jwt(operator, account, type="account", limits=limits)}"
        }}
    """
    lines = ["-----BEGIN NATS USER JWT-----", jwt(account, user, type="user", **free)]
    lines += ["------END NATS USER JWT------", "", "-----BEGIN USER NKEY SEED-----"]
    lines += [user.seed.decode(), "------END USER NKEY SEED------"]
    (tmp_path / "user.creds").write_text("\r\n".join(lines))
    with configured(tmp_path, config) as server:
        assert works(server.url, credentials=tmp_path / "user.creds")
        assert "Authorization Violation" in refusal(server.url)


@pytest.mark.parametrize("denied", [None, "the_loop.mail.>"])
def test_the_documented_permissions_suffice_and_a_missing_one_is_named(tmp_path, denied):
    allowed = ["the_loop.>", "$KV.the_loop.>", "$JS.API.>", "$JS.ACK.THE_LOOP_MAIL.>"]
    publish = {"allow": allowed, "deny": [denied or "other"]}
    permissions = {"publish": publish, "subscribe": "_INBOX.>"}
    users = [{"user": "loop", "password": PASSWORD, "permissions": permissions}]
    with configured(tmp_path, f"authorization: {json.dumps({'users': users})}") as server:
        login = {"user": "loop", "password": PASSWORD}
        if denied:
            assert "permissions violation" in refusal(server.url, **login)
        else:
            assert works(server.url, **login)


def test_a_server_without_jetstream_is_named(tmp_path):
    class Plain(NatsServer):
        def arguments(self):
            return ["--addr", "127.0.0.1", "--port", self.port]

    with Plain(tmp_path) as server:
        assert "JetStream" in refusal(server.url)


def test_tls_is_verified_both_ways(tls_server):
    url, cert, key = tls_server
    trusting = ssl.create_default_context(cafile=cert)
    assert "certificate verify failed" in refusal(url)
    assert "cannot connect" in refusal(url, tls=trusting)
    trusting.load_cert_chain(cert, key)
    assert works(url, tls=trusting)


def test_a_tls_url_never_falls_back_to_plain_text(server):
    assert "secure connection" in refusal(server.url.replace("nats:", "tls:"))
