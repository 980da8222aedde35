"""How to see that a store's queue has passed, where the store does not say when a write has landed."""

from collections.abc import Callable
from typing import NamedTuple


class Queue(NamedTuple):
    """One queue for all subjects, which lands its writes in order and one at a time.

    A probe is a write of fixed text under a name that is nobody's. Deadlines are on the monotonic clock.
    """

    send: Callable[[str, float], None]
    """Puts the probe with this name at the end of the queue, by a deadline."""
    has_landed: Callable[[str, float], bool]
    """Whether the probe can be seen. One may land and never show. It raises if the store cannot be read."""
    remove: Callable[[str], None]
    """Removes all that a probe has stored. One that was never sent, or is gone, is no error."""
    patience: float
    """The seconds after which a probe that has not shown is followed by another."""
