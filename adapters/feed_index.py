"""Where an adapter notes what it has read of a feed: a list of everybody's rows, which has no filter.

Governance keeps the index, and shares it between processes. It stores each key only as a keyed digest.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

Notes = Mapping[tuple[str, str], Any]
"""By a key, such as a subject, and a row's id: JSON that says where the row is. It must hold no text."""


class FeedIndex(Protocol):
    def position(self) -> Any:
        """Return the position that was last stored, or None."""

    def add(self, notes: Notes, position: Any = None) -> None:
        """Store the notes, and in the same transaction any new position, which is JSON."""

    def find(self, keys: Collection[str]) -> Notes: ...

    def remove(self, notes: Collection[tuple[str, str]]) -> None: ...


class ReadsFeeds:
    """A store that governance gives its feeds' indexes."""

    feed_index: Callable[[str], FeedIndex] | None = None
    """Opens the index of a name. The name must tell this feed from every other store's and project's."""
