"""What the rules need of a storage. Every test runs on each."""

import math
from contextlib import closing

import pytest

from the_loop_inbox import Change


@pytest.fixture
def storage(store):
    return store.storage


def test_a_commit_writes_and_deletes_records(storage):
    storage.commit(Change(write={"a": b"1", 'ü"\\*': "é\\u0000".encode(), "gone": b"3"}))
    storage.commit(Change(write={"gone": None}))

    assert storage.get(['ü"\\*', "gone", "a"]) == ["é\\u0000".encode(), None, b"1"]


@pytest.mark.parametrize("expect", [{"a": b"2"}, {"a": None}, {"a": b"1", "absent": b"1"}])
def test_a_commit_whose_expectation_fails_changes_nothing(storage, expect):
    storage.commit(Change(write={"a": b"1"}))

    assert not storage.commit(Change(expect, {"b": b"2"}, add=[("list", 1, "b")]))

    assert storage.get(["b"]) == [None]
    assert storage.sizes(["list"]) == [(0, None)]


def test_an_index_is_ordered_counted_and_exact_to_the_microsecond(storage):
    base = 1_800_000_000_000_001
    storage.commit(Change(add=[("list", base + n, name) for n, name in enumerate("dcba")]))
    storage.commit(Change(remove=[("list", base, "d")], add=[("list", base + 1, "c")]))

    assert storage.range("list", -math.inf, math.inf, -1) == ["c", "b", "a"]
    assert storage.range("list", base + 2, math.inf, 1) == ["b"]
    assert storage.sizes(["list", "other"]) == [(3, base + 1), (0, None)]
    assert storage.sizes([]) == []


def test_every_listener_of_an_address_hears_its_ring_and_no_other_does(storage):
    with (
        closing(storage.listen("pool:a")) as first,
        closing(storage.listen("pool:a")) as second,
        closing(storage.listen("pool:b")) as other,
    ):
        storage.commit(Change(ring={"pool:a": b"m"}))

        assert (first.wait(30), second.wait(30), other.wait(0)) == (b"m", b"m", b"")
        assert first.wait(0) == b""
