"""Reading everyone's rows page by page, and changing single rows that no call of the store's reaches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from ..copies import Attribute, Doubt


class RowKind(Enum):
    """The values are in the order in which a hit shows its rows."""

    MEMORY = auto()
    VERSION = auto()
    TURN = auto()
    ENTITY = auto()
    OTHER = auto()


class TextRow(NamedTuple):
    """One row with its words in the clear."""

    kind: RowKind
    copy: str
    id: str
    subject: str | None
    """None if it has no subject. A version does not say whose it is."""
    texts: Mapping[str, Any]
    """What the row says, by the name of the field."""
    metadata: Mapping[str, Any]
    """What the application has filed with it."""
    memory_ids: Sequence[str] = ()
    """The memory that it is or is a version of, or those that an entity is linked to."""
    conversation: str | None = None
    """The same for a chat turn and for the memories that it may have led to."""
    created_at: str | None = None
    can_change: bool = False
    """`Scanning.rewrite` and `remove` take it."""
    doubt: Doubt | None = None
    """Why its words could not be read, or why it may not be this store's."""
    object_kind: str = "memory"
    """Of a memory: which of the store's `memory_kinds` it is."""
    stored: Any = None
    """The row as it is stored. Only the adapter reads it."""


class Scanning(ABC):
    @abstractmethod
    def classes(self) -> Sequence[str]:
        """Return the names of the copy classes that hold words."""

    @abstractmethod
    def pages(self, copy: str) -> Iterator[Iterable[TextRow]]:
        """Yield every row at least once, or raise. A row that is there throughout is never skipped."""

    @abstractmethod
    def doubt(self, copy: str) -> Doubt | None:
        """Return why the pages that have just been read may not be all that the class holds."""

    @abstractmethod
    def own(self, rows: Sequence[TextRow], attribute: Attribute) -> list[TextRow]:
        """Return these rows of one class, but for those that belong to another store in the same file."""

    @abstractmethod
    def rewrite(self, row: TextRow, texts: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
        """Replace the words of a version or a turn, or a memory's metadata, unless they have changed."""

    @abstractmethod
    def remove(self, row: TextRow) -> None:
        """Remove a turn or an entity."""

    @abstractmethod
    def remove_old_bytes(self, changed: Sequence[TextRow]) -> Doubt | None:
        """Remove what these rows' earlier forms have left in the files, and return why some may remain."""
