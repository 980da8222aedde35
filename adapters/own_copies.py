"""The copies that one client keeps for itself, as an ephemeral process has to leave them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol


class WrittenRow(NamedTuple):
    """What tells whose a row is: the memory that it is about, or the subjects that it names."""

    memory: str | None = None
    subjects: Collection[str] = ()


class OwnCopies(Protocol):
    """It does not keep its client alive, and works once the client has gone."""

    is_whole_store: bool
    """The memories themselves are in this process's memory too."""

    def when_freed(self, callback: Callable[[], object]) -> None:
        """Call back if the copies are in memory, and are freed before the process ends."""

    def is_open_elsewhere(self) -> bool:
        """Whether another process is seen to have the copies open."""

    def purge(self, removable: Callable[[Sequence[WrittenRow]], Sequence[bool]]) -> bool:
        """Remove what was written since this object was made, if removable. Return whether no row is left."""
