"""Deciding what becomes of each delivery, and recording it."""

import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .formats import Claim, Envelope, Names
from .link import WINDOW, Link
from .streams import MAIL, STATE, read, swap


class Delivery(NamedTuple):
    """One copy of a message, as the server offered it."""

    data: bytes
    ack_subject: str
    copy: int
    stored_at: float

    @classmethod
    def of(cls, data: bytes, ack_subject: str) -> "Delivery":
        tokens = ack_subject.split(".")
        # Newer servers put a domain and an account before the stream's name.
        copy, _, stored_at = tokens[5:8] if len(tokens) == 9 else tokens[7:10]
        return cls(data, ack_subject, int(copy), int(stored_at) / 1e9)


class Held(NamedTuple):
    """A delivery, and the claim that was recorded for it."""

    delivery: Delivery
    envelope: Envelope
    key: str
    claim: Claim
    revision: int = 0


def next_claim(last: Claim, mine: Claim, max_deliver: int) -> Claim:
    """What a delivery makes of its message's last claim."""
    if last.state == "confirmed":
        return last
    if last.state == "dead" or last.attempts >= max_deliver:
        return Claim("dead", attempts=last.attempts, copy=mine.copy)
    return mine._replace(attempts=last.attempts + 1)


async def read_claims(link: Link, keys: Iterable[str]) -> list[tuple[Claim, int]]:
    records = await read(link, STATE, keys, WINDOW)
    return [(Claim.decode(each.data), each.seq) if each else (Claim(), 0) for each in records]


async def claim(
    link: Link,
    names: Names,
    offers: Sequence[tuple[Delivery, Envelope]],
    session: str,
    max_deliver: int,
) -> tuple[list[Held], list[Delivery]]:
    """Record a claim, live or dead, for each offer. Return those, and the copies nobody needs."""
    token = secrets.token_hex(8)
    # Most messages are new, so the first round writes without reading.
    wanted = [
        Held(d, e, names.claim(e.message.id), Claim("claimed", session, 1, d.copy, token))
        for d, e in offers
    ]
    won: dict[str, Held] = {}
    surplus: list[Delivery] = []
    while wanted:
        revisions = await swap(link, ((w.key, w.claim.encode(), w.revision) for w in wanted))
        outcomes = list(zip(wanted, revisions, strict=True))
        won |= {each.key: each._replace(revision=new) for each, new in outcomes if new}
        lost, wanted = [each for each, new in outcomes if not new], []
        lasts = await read_claims(link, (each.key for each in lost))
        for each, (last, revision) in zip(lost, lasts, strict=True):
            mine = Claim("claimed", session, 1, each.delivery.copy, token)
            new = next_claim(last, mine, max_deliver)
            if new.state == "confirmed" or await _is_second_copy(link, each.delivery, last):
                surplus.append(each.delivery)
            elif each.key not in won:
                wanted.append(each._replace(claim=new, revision=revision))
    return sorted(won.values(), key=lambda each: each.delivery.copy), surplus


async def _is_second_copy(link: Link, delivery: Delivery, last: Claim) -> bool:
    """Whether a late retry published this copy while the claimed one is still in the stream."""
    if last.copy in (0, delivery.copy):
        return False
    [first] = await read(link, MAIL, [last.copy])
    return first is not None and first.data == delivery.data


async def settle(link: Link, changes: Sequence[tuple[Held, Claim]]) -> list[bool]:
    """Replace each claim that still stands. Say for which the replacement is now on record."""
    while True:
        lasts = await read_claims(link, (held.key for held, _ in changes))
        outcomes, writes = [], {}
        for (held, new), (last, revision) in zip(changes, lasts, strict=True):
            untouched = last == held.claim and revision == held.revision
            stands = untouched or last == held.claim.deferred()
            if stands and last != new:
                writes[held.key] = (held.key, new.encode(), revision)
            outcomes.append(stands or last == new)
        if all(await swap(link, writes.values())):
            return outcomes
