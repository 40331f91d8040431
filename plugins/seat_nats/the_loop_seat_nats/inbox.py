"""`SeatInbox`: the mail of one swarm's seats."""

import time
from collections.abc import Iterable

from . import dead, sending
from .bus import Bus
from .consumer import SeatConsumer
from .formats import Envelope, Names
from .values import DeadLetter, Message, check_name, check_seat


class SeatInbox:
    """Addresses are taken exactly as given. Whoever opened the bus closes it."""

    def __init__(self, bus: Bus, swarm: str) -> None:
        self.bus, self.swarm = bus, check_name(swarm, "the swarm's name")
        self._names = Names(swarm)

    def send(self, address: str, message: Message) -> None:
        """Store the message's envelope, and then publish it. Repeating that is harmless.

        `MessageConflict` if its id was used with another address or payload.
        """
        self.send_many([(address, message)])

    def send_many(self, mail: Iterable[tuple[str, Message]]) -> None:
        """Send in order. Bad input stops them all; a conflict or a full seat, only its own."""
        now = time.time()
        envelopes = [Envelope(check_seat(address), message, now) for address, message in mail]
        self.bus.run(lambda link: sending.send(link, self._names, envelopes))

    def consumer(self, address: str, session: str) -> SeatConsumer:
        """Bind the seat's one durable consumer, for the session that now fills the seat."""
        return SeatConsumer(self.bus, self._names, address, session)

    def count_dead(self) -> int:
        return self.bus.run(lambda link: dead.count(link, self._names))

    def dead_letters(self) -> list[DeadLetter]:
        """The swarm's dead letters, oldest first."""
        return [letter for _, letter in self.bus.run(lambda link: dead.letters(link, self._names))]

    def replay(self, ids: str | Iterable[str] | None = None) -> int:
        """Offer dead letters again, with a fresh count of attempts. None means all."""
        return self._remove(ids, replay=True)

    def discard(self, ids: str | Iterable[str] | None = None) -> int:
        """Delete dead letters. None means all."""
        return self._remove(ids, replay=False)

    def _remove(self, ids: str | Iterable[str] | None, *, replay: bool) -> int:
        chosen = None if ids is None else {ids} if isinstance(ids, str) else set(ids)
        return self.bus.run(lambda link: dead.remove(link, self._names, chosen, replay=replay))
