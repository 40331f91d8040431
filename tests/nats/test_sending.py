import base64
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.nats.support import (
    ADDRESS,
    MAIL,
    STATE,
    api,
    ids,
    message,
    reconfigure,
    shows_nothing,
    stored,
    take,
)
from the_loop_core import InputError, NewerFormat
from the_loop_core.testing import eventually
from the_loop_seat_nats import BusError, BusFull, Message, MessageConflict, QueuePolicy, SeatInbox
from the_loop_seat_nats.formats import Envelope, Names

names = st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip)


def copy(server, seq):
    return base64.b64decode(api(server, f"STREAM.MSG.GET.{MAIL}", seq=seq)["message"]["data"])


def retry_past_the_window(server, seat, id):
    reconfigure(server, MAIL, duplicate_window=100_000_000)
    before = stored(server)
    eventually(lambda: seat.send(id) or stored(server) > before)


def test_messages_arrive_whole_and_in_order(seat):
    sent = [message(f"m{number}", f"line\r\n{number} \0 é 🙂") for number in range(700)]
    seat.inbox.send(ADDRESS, sent[0])
    seat.inbox.send_many((ADDRESS, each) for each in sent[1:])
    assert [each.message for each in take(seat.consumer(), 700)] == sent


def test_nothing_is_published_unless_its_envelope_was_stored(server, seat):
    reconfigure(server, STATE, max_msg_size=10)
    with pytest.raises(BusError, match="refused"):
        seat.send("m1")
    assert stored(server) == 0


def test_a_retry_adds_no_second_copy(server, seat):
    seat.send("m1", "m1")
    seat.send("m1")
    assert stored(server) == 1


@pytest.mark.parametrize(
    ("address", "other"),
    [
        ("seat:other", message("m1")),
        (ADDRESS, message("m1", "Something else.")),
        (ADDRESS, Message(id="m1", sender="seat:stranger", text="Please review.")),
    ],
)
def test_an_id_is_refused_for_anything_else_even_after_confirmation(server, seat, address, other):
    seat.send("m1")
    consumer = seat.consumer()
    assert consumer.confirm(*take(consumer))
    with pytest.raises(MessageConflict, match="'m1' was used before"):
        seat.inbox.send(address, other)
    eventually(lambda: stored(server) == 0)


def test_a_conflict_stops_only_its_own_message(seat):
    mail = [message("m1"), message("m1", "Something else."), message("m2")]
    with pytest.raises(MessageConflict):
        seat.inbox.send_many((ADDRESS, each) for each in mail)
    assert [each.message for each in take(seat.consumer(), 2)] == [mail[0], mail[2]]


def test_a_late_retry_publishes_the_stored_envelope_and_shows_it_once(server, seat):
    seat.send("m1")
    retry_past_the_window(server, seat, "m1")
    assert copy(server, 2) == copy(server, 1)
    consumer = seat.consumer()
    assert consumer.confirm(*take(consumer))
    assert shows_nothing(server, consumer)


def test_a_late_retry_does_not_take_a_message_from_the_session_at_work_on_it(server, seat):
    seat.send("m1")
    consumer = seat.consumer()
    [receipt] = take(consumer)
    retry_past_the_window(server, seat, "m1")
    assert seat.consumer("second").fetch(timeout=0.2) == []
    assert consumer.confirm(receipt)


def test_a_late_retry_of_confirmed_work_shows_nothing(server, seat):
    seat.send("m1")
    consumer = seat.consumer()
    assert consumer.confirm(*take(consumer))
    eventually(lambda: stored(server) == 0)
    retry_past_the_window(server, seat, "m1")
    assert shows_nothing(server, consumer)


def test_a_retry_restores_a_message_that_was_purged_within_the_window(server, seat):
    seat.send("m1")
    api(server, f"STREAM.PURGE.{MAIL}")
    seat.send("m1")
    assert ids(take(seat.consumer())) == ["m1"]


def test_records_are_kept_for_ever_unless_the_policy_says_otherwise(server, open_seat):
    def max_age():
        return api(server, f"STREAM.INFO.{STATE}")["config"]["max_age"] / 1e9

    seat = open_seat()
    seat.send("m1")
    consumer = seat.consumer()
    consumer.confirm(*take(consumer))
    assert (stored(server, STATE), max_age()) == (2, 0)
    open_seat(keep=90)
    open_seat()
    assert max_age() == 90
    open_seat(keep=0)
    assert max_age() == 0


def test_a_full_seat_refuses_and_evicts_nothing(open_seat):
    seat = open_seat(capacity=2)
    with pytest.raises(BusFull, match="capacity"):
        seat.send("m1", "m2", "m3")
    with pytest.raises(BusFull):
        seat.send("m3")
    seat.inbox.send("seat:other", message("m4"))
    consumer = seat.consumer()
    receipts = take(consumer, 2)
    assert ids(receipts) == ["m1", "m2"]
    consumer.confirm_many(receipts)
    seat.send("m3")
    assert ids(take(consumer)) == ["m3"]


def test_a_full_stream_refuses_and_evicts_nothing(server, seat):
    reconfigure(server, MAIL, max_msgs=1)
    with pytest.raises(BusFull, match="no room"):
        seat.send("m1", "m2")
    assert ids(take(seat.consumer())) == ["m1"]


def test_capacity_is_not_lowered_below_what_a_seat_holds(server, open_seat):
    open_seat().send("m1", "m2", "m3")
    with pytest.raises(BusError, match="a seat holds 3"):
        open_seat(capacity=2)
    assert stored(server) == 3


@pytest.mark.parametrize(
    ("change", "error", "why"),
    [
        ({"discard": "old", "discard_new_per_subject": False}, BusError, "would drop"),
        ({"max_age": 10**12}, BusError, "set its max_age to 0"),
        ({"description": "orders"}, BusError, "not made by the-loop"),
        ({"description": "the-loop, format 2"}, NewerFormat, "upgrade"),
    ],
)
def test_a_stream_that_cannot_be_trusted_is_refused(server, open_seat, change, error, why):
    open_seat()
    reconfigure(server, MAIL, **change)
    with pytest.raises(error, match=why):
        open_seat()


def test_an_oversized_message_is_refused_before_anything_is_stored(server, seat):
    mail = [(ADDRESS, message("small")), (ADDRESS, message("big", "x" * (2**20 - 100)))]
    with pytest.raises(InputError, match="'big' is over this bus's limit of 1,048,448 bytes"):
        seat.inbox.send_many(mail)
    assert stored(server, STATE) == 0


def test_a_backlog_of_the_largest_messages_arrives(seat):
    sent = [message(f"m{number}", '\0"' * 524_150) for number in range(40)]
    for _ in range(2):
        seat.inbox.send_many((ADDRESS, each) for each in sent)
    receipts = take(seat.consumer(), 40)
    assert ids(receipts) == [each.id for each in sent]
    assert {(each.message.text, each.attempt) for each in receipts} == {(sent[0].text, 1)}


def test_no_name_is_a_wildcard_or_another_name(seat):
    odd = ["*", ">", "a.b", "a_b", "a b", "A.B", "é", "e\u0301", "a\r\nPUB x 0", "🙂" * 900]
    pairs = [(SeatInbox(seat.bus, swarm), f"seat:{name}") for swarm in odd[:3] for name in odd]
    for inbox, address in pairs:
        inbox.send(address, message(address, inbox.swarm))
    for inbox, address in pairs:
        [receipt] = take(inbox.consumer(address, session=address))
        assert receipt.message == message(address, inbox.swarm)


@given(st.lists(st.tuples(names, names), min_size=2, max_size=2, unique=True))
def test_each_swarm_and_seat_has_its_own_short_subject_and_durable(pairs):
    subjects = {Names(swarm).mail(seat) for swarm, seat in pairs}
    durables = {Names(swarm).durable(seat) for swarm, seat in pairs}
    assert len(subjects) == len(durables) == 2
    assert all(re.fullmatch(r"the_loop\.mail(\.[0-9a-f]{40}){2}", each) for each in subjects)
    assert all(re.fullmatch(r"seat-[0-9a-f]{40}", each) for each in durables)


@given(names, names, st.text(st.characters(codec="utf-8")))
def test_an_envelope_survives_storage(id, address, text):
    envelope = Envelope(address, Message(id=id, text=text), 1.5)
    assert Envelope.decode(envelope.encode()) == envelope


@pytest.mark.parametrize("address", ["reviewer", "pool:builders", "agent:a", "seat:", "Seat:a"])
def test_only_canonical_seat_addresses_are_taken(seat, address):
    with pytest.raises(InputError, match="use seat:NAME"):
        seat.inbox.send(address, message("m1"))
    with pytest.raises(InputError, match="use seat:NAME"):
        seat.inbox.consumer(address, session="first")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Message(id="", text="a"),
        lambda: Message(id="x" * 5000, text="a"),
        lambda: Message(id="m1", text=b"a"),
        lambda: Envelope(ADDRESS, Message(id="m1", text="\ud800"), 0).encode(),
        lambda: QueuePolicy(ack_wait=float("nan")),
        lambda: QueuePolicy(max_deliver=0),
        lambda: QueuePolicy(replicas=2.5),
        lambda: QueuePolicy(keep=30),
    ],
)
def test_bad_values_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_threads_share_one_bus_and_one_consumer(seat):
    consumer, done = seat.consumer(), []

    def work(worker):
        for number in range(25):
            seat.send(f"{worker}-{number}")
        while len(done) < 100:
            receipts = consumer.fetch(batch=7, timeout=0.1)
            assert all(consumer.confirm_many(receipts))
            done.extend(ids(receipts))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(done) == len(set(done)) == 100
