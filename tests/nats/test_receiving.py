import time
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest
from nats.aio.client import Client

from tests.nats.support import (
    ADDRESS,
    DEAD,
    MAIL,
    STATE,
    api,
    ids,
    message,
    reconfigure,
    request,
    shows_nothing,
    stored,
    take,
)
from the_loop_core import InputError
from the_loop_core.testing import eventually
from the_loop_seat_nats import BusError, SeatInbox


def waiting(server, consumer):
    return api(server, f"CONSUMER.INFO.{MAIL}.{consumer.durable}")["num_waiting"]


def let_die(seat, consumer, count=1):
    eventually(lambda: consumer.fetch(timeout=0.1) is None or seat.inbox.count_dead() == count)


def test_fetch_records_a_claim_and_acknowledges_nothing(server, seat):
    seat.send("m1")
    consumer = seat.consumer("first")
    [receipt] = take(consumer)
    record = api(server, f"STREAM.MSG.GET.{STATE}", seq=receipt.revision)["message"]
    assert ".claim." in record["subject"]
    assert (receipt.session, receipt.attempt, stored(server)) == ("first", 1, 1)
    assert consumer.confirm(receipt)
    eventually(lambda: stored(server) == 0)


def test_fetch_returns_as_soon_as_mail_comes(server, seat):
    consumer = seat.consumer()
    assert consumer.fetch(timeout=0) == []
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(consumer.fetch, batch=100, timeout=600)
        eventually(lambda: waiting(server, consumer))
        seat.send("m1")
        assert ids(fetching.result(timeout=4)) == ["m1"]


def test_a_woken_fetch_hides_no_mail_from_the_next_session(server, seat):
    consumer = seat.consumer()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(consumer.fetch, timeout=600)
        eventually(lambda: waiting(server, consumer))
        consumer.wake()
        assert fetching.result() == []
    seat.send("m1")
    assert ids(seat.consumer("second").fetch(timeout=10)) == ["m1"]


def test_a_pull_that_the_server_drops_without_a_word_is_no_outage(open_seat, monkeypatch):
    seat, publish = open_seat(timeout=120), Client.publish
    consumer = seat.consumer()

    async def drop_pulls(client, subject, *rest):
        """As a server can, when mail comes just as the request expires."""
        if ".MSG.NEXT." not in subject:
            await publish(client, subject, *rest)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(Client, "publish", drop_pulls)
        seat.send("m1")
        assert pool.submit(consumer.fetch, timeout=0.1).result(30) == []
    assert ids(take(consumer)) == ["m1"]


def test_one_fetch_finds_the_mail_of_a_consumer_that_was_deleted(server, seat):
    consumer = seat.consumer()
    api(server, f"CONSUMER.DELETE.{MAIL}.{consumer.durable}")
    seat.send("m1")
    assert ids(consumer.fetch(timeout=0.1)) == ["m1"]


def test_a_successor_takes_over_and_the_stale_receipt_fails(server, open_seat):
    seat = open_seat(ack_wait=0.3)
    seat.send("m1")
    first, second = seat.consumer("first"), open_seat(ack_wait=0.3).consumer("second")
    [stale], [fresh] = take(first), take(second)
    assert api(server, f"CONSUMER.NAMES.{MAIL}")["consumers"] == [first.durable]
    assert not first.confirm(stale)
    assert not first.confirm(fresh)
    assert not second.confirm(attrs.evolve(stale, session="second"))
    assert stored(server) == 1
    assert second.confirm(fresh)
    assert not first.confirm(stale)


def test_a_receipt_is_stale_once_its_own_session_has_a_newer_one(open_seat):
    seat = open_seat(ack_wait=0.2)
    seat.send("m1")
    consumer = seat.consumer()
    [old], [new] = take(consumer), take(consumer)
    assert consumer.confirm_many([old, new, new]) == [False, True, True]
    assert consumer.confirm(new)


def test_a_lost_acknowledgement_shows_no_work_twice(server, open_seat, mocker):
    seat = open_seat(ack_wait=0.2)
    seat.send("m1")
    consumer = seat.consumer()
    [receipt] = take(consumer)
    lost = mocker.patch("the_loop_seat_nats.consumer._signal", side_effect=BusError("lost"))
    assert consumer.confirm(receipt)
    mocker.stop(lost)
    assert stored(server) == 1
    assert shows_nothing(server, seat.consumer("second"))


def test_nothing_is_acknowledged_unless_the_confirmation_was_recorded(server, seat):
    seat.send("m1")
    consumer = seat.consumer()
    [receipt] = take(consumer)
    reconfigure(server, STATE, max_msg_size=10)
    with pytest.raises(BusError):
        consumer.confirm(receipt)
    assert stored(server) == 1


def test_an_extended_receipt_outlasts_ack_wait(open_seat):
    seat = open_seat(ack_wait=2, max_deliver=1)
    seat.send("kept", "left")
    consumer = seat.consumer()
    kept, _ = take(consumer, 2)
    eventually(
        lambda: consumer.extend([kept]) or consumer.fetch(timeout=0.1) or seat.inbox.count_dead()
    )
    assert [each.id for each in seat.inbox.dead_letters()] == ["left"]
    assert consumer.confirm(kept)


def test_a_released_message_comes_again_at_once_and_costs_no_attempt(open_seat):
    seat = open_seat(ack_wait=600, max_deliver=1)
    seat.send("m1")
    consumer = seat.consumer()
    for _ in range(3):
        [receipt] = take(consumer)
        assert consumer.release([receipt]) == [True]
    assert receipt.attempt == 1
    assert not consumer.confirm(receipt)


def test_a_changed_policy_reaches_an_existing_consumer(open_seat):
    open_seat(ack_wait=600).consumer()
    seat = open_seat(ack_wait=0.2)
    seat.send("m1")
    consumer = seat.consumer()
    assert [take(consumer)[0].attempt for _ in range(2)] == [1, 2]


def test_a_message_past_the_limit_is_a_dead_letter_and_a_replay_at_once_arrives(server, open_seat):
    seat = open_seat(ack_wait=0.2, max_deliver=2)
    seat.send("m1")
    consumer = seat.consumer()
    shown = [*take(consumer), *take(consumer)]
    assert shows_nothing(server, consumer)
    assert not consumer.confirm(shown[-1])
    [letter] = seat.inbox.dead_letters()
    assert (letter.id, letter.address, letter.message) == ("m1", ADDRESS, message("m1"))
    assert "delivery limit" in letter.reason
    assert letter.at == pytest.approx(time.time(), abs=100)
    assert SeatInbox(seat.bus, "another swarm").count_dead() == 0

    assert seat.inbox.replay("m1") == 1
    [again] = take(consumer)
    assert (again.message, again.attempt, seat.inbox.count_dead()) == (message("m1"), 1, 0)
    assert consumer.confirm(again)


def test_a_retry_of_a_dead_message_leaves_one_dead_letter(server, open_seat):
    seat = open_seat(ack_wait=0.1, max_deliver=1)
    seat.send("m1")
    consumer = seat.consumer()
    take(consumer)
    assert shows_nothing(server, consumer)
    seat.send("m1")
    assert shows_nothing(server, consumer)
    assert seat.inbox.count_dead() == 1


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "undecodable"),
        (b"\xff" * 2**20, "undecodable"),
        (b"[1]\ntext", "undecodable"),
        (b'{"v": 1, "id": 7, "to": "seat:reviewer", "from": "", "at": 0}\n', "undecodable"),
        (b'{"v": 1, "id": "x", "to": "seat:other", "from": "", "at": 0}\n', "another seat"),
        (b'{"v": 2}\ntext', "upgrade"),
    ],
    ids=["empty", "largest", "list", "id", "seat", "newer"],
)
def test_an_undecodable_message_is_a_dead_letter_and_blocks_nothing(server, seat, data, reason):
    consumer = seat.consumer()
    request(server.url, consumer.subject, data)
    seat.send("m1")
    assert ids(consumer.fetch(batch=1, timeout=10)) == ["m1"]
    [letter] = seat.inbox.dead_letters()
    assert (letter.message, reason in letter.reason) == (None, True)
    assert seat.inbox.replay() == 1
    let_die(seat, consumer)
    assert seat.inbox.discard([letter.id]) == 1
    assert seat.inbox.dead_letters() == []


def test_a_dead_letter_with_no_room_stays_in_the_mail(server, open_seat):
    seat = open_seat(ack_wait=0.2)
    consumer = seat.consumer()
    reconfigure(server, DEAD, max_bytes=1)
    request(server.url, consumer.subject, b"junk")
    seat.send("m1")
    assert consumer.confirm(*take(consumer))
    reconfigure(server, DEAD, max_bytes=-1)
    let_die(seat, consumer)


def test_replaying_an_unknown_id_is_an_error(seat):
    with pytest.raises(InputError, match="no dead letter 'm9'"):
        seat.inbox.replay(["m9"])


def test_closing_the_bus_ends_a_waiting_fetch(server, seat):
    consumer = seat.consumer()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(consumer.fetch, timeout=600)
        eventually(lambda: waiting(server, consumer))
        seat.bus.close()
        with pytest.raises(BusError, match="closed"):
            fetching.result()
    with pytest.raises(BusError, match="closed"):
        seat.send("m1")


def test_the_bus_outlives_its_inboxes(seat):
    SeatInbox(seat.bus, "passing").consumer(ADDRESS, session="first").fetch(timeout=0)
    seat.send("m1")
    assert ids(take(seat.consumer())) == ["m1"]
