"""Expected failures."""

from the_loop_core import IdConflict, LoopError


class BusError(LoopError):
    """The bus did not do what was asked, or may not have. Repeating the call is harmless."""


class BusFull(BusError):
    """There is no room for a message. Nothing was evicted to make some."""


class Interrupted(BusError):
    """A connection, stream or consumer went away. Setting it up again may cure that."""


class MessageConflict(IdConflict):
    """A message id was used before, with another address or payload."""
