from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.nats.support import ADDRESS, stored, take
from the_loop_core.testing import eventually
from the_loop_inbox import FeedError
from the_loop_seat_nats import SeatFeed


def test_a_feed_gives_only_its_own_seats_receipts(server, seat):
    seat.send("m1")
    assert SeatFeed(seat.inbox, "seat:other", "first").wait(0) == []
    feed = SeatFeed(seat.inbox, ADDRESS, "first")
    [receipt] = feed.wait(30)
    assert (receipt.item_id, receipt.store, receipt.at) == ("m1", None, None)
    feed.confirm([receipt])
    assert stored(server) == 0


def test_a_failure_is_raised_once_and_closes_the_feed(server, seat):
    seat.send("m1")
    feed = SeatFeed(seat.inbox, ADDRESS, "first")
    receipts = feed.wait(30)
    server.kill()
    with pytest.raises(FeedError, match="connection refused"):
        feed.extend(receipts)
    assert feed.closed
    feed.confirm(receipts)
    assert feed.wait(600) == []


def test_closing_ends_a_wait_and_hands_receipts_to_the_successor_at_once(open_seat):
    seat = open_seat(ack_wait=600, max_deliver=1)
    seat.send("m1")
    feed = SeatFeed(seat.inbox, ADDRESS, "first")
    feed.extend(feed.wait(30))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(feed.wait, 600)
        feed.close()
        assert waiting.result() == []
    assert take(seat.consumer("second"))[0].attempt == 1


def test_sessions_that_die_while_an_item_only_waits_make_no_dead_letter(open_seat):
    open_seat().send("m1")
    for session in ("first", "second", "third"):
        seat = open_seat(ack_wait=0.2, max_deliver=1)
        feed = SeatFeed(seat.inbox, ADDRESS, session)
        feed.extend(eventually(lambda: feed.wait(1), timeout=10))  # noqa: B023
        assert seat.inbox.count_dead() == 0
        seat.bus.close()
