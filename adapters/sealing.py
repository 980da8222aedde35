"""Sealing, as governance and an adapter see each other. The one has the keys, and the other the rows.

A *subject* here is a row's owner as the store spells them, or None for a row that has none. A row is *dark*
if a recorded erasure has destroyed its key, and *unreadable* if it fails to open for any other reason.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from .calls import ObjectId
from .copies import Attribute


class SealState(StrEnum):
    SEALING = "sealing"
    """New rows are sealed, and older ones may be in the clear."""
    SEALED = "sealed"
    UNSEALING = "unsealing"
    """New rows are in the clear, and older ones may be sealed."""
    UNSEALED = "unsealed"

    @property
    def seals_writes(self) -> bool:
        return self in (SealState.SEALING, SealState.SEALED)

    @property
    def is_mixed(self) -> bool:
        return self in (SealState.SEALING, SealState.UNSEALING)


class SealSettings(NamedTuple):
    state: SealState
    fields: frozenset[str]
    """The metadata that is sealed with the text."""


@dataclass(eq=False)
class SealKey:
    id: str
    secret: bytes = field(repr=False)
    derived: Any = field(default=None, repr=False)
    """What the adapter has made of the secret. It leaves a cache together with it."""


class UnknownKey(LookupError):
    """The ledger neither has this key, nor records that an erasure destroyed it."""


class Keys(Protocol):
    """One store's keys. A method raises if it needs the ledger, and that is down."""

    @property
    def ledger_id(self) -> str: ...

    def settings(self) -> SealSettings:
        """Return the cached settings, or raise if this client may not use the store as it is now."""

    def of_subject(self, subject: str | None) -> SealKey | None:
        """Return the subject's key, from the cache if it is there."""

    def by_id(self, key_id: str) -> SealKey | None:
        """Return a key, or None if an erasure has destroyed it. Raise `UnknownKey` for any other."""

    def for_writing(self, subject: str | None) -> SealKey | None:
        """Ask the ledger for the subject's key, and make it if need be. None if writes are not sealed."""

    def of_memories(self, ids: Collection[str]) -> Mapping[str, SealKey]:
        """Return the key for writing of each memory whose owner the ledger knows."""

    def is_held(self, key_id: str) -> bool:
        """Whether a legal hold keeps the data of the subject whose key this was."""

    def refusal(self, why: str) -> Exception:
        """Return the error for a call that cannot work on a sealed store."""

    def unreadable(self, row: str, why: str) -> Exception:
        """Return the error for a row that fails to open."""


@dataclass
class Survey:
    """The rows that stand between a store and its being all sealed, or all in the clear."""

    pending: dict[str | None, list[ObjectId]] = field(default_factory=dict)
    """By subject: the rows in the other form."""
    dark: dict[ObjectId, str] = field(default_factory=dict)
    """Each with its key's id."""
    unreadable: dict[ObjectId, str | None] = field(default_factory=dict)
    """Each with its subject."""

    @property
    def size(self) -> int:
        return sum(map(len, self.pending.values()))


class Converted(NamedTuple):
    rows: int
    left: int
    """The rows that had to stay as they were."""


class Sealing(ABC):
    """What a store does for sealing."""

    @property
    @abstractmethod
    def keys(self) -> Keys | None:
        """The keys through which the client's reads and writes pass, if any do."""

    @abstractmethod
    def why_not(self, fields: Collection[str]) -> str | None:
        """Return why the store cannot be sealed with this metadata, or None if it can."""

    @abstractmethod
    def attach(self, keys: Keys) -> None:
        """Have every read and write of the client pass through these keys from now on."""

    @abstractmethod
    def detach(self) -> None:
        """Leave the client as it was before `attach`."""

    @abstractmethod
    def marker(self) -> str | None:
        """Return the id of the ledger that the store says has sealed it."""

    @abstractmethod
    def set_marker(self, ledger_id: str | None) -> None: ...

    @abstractmethod
    def has_clear_rows(self) -> bool: ...

    @abstractmethod
    def survey(self, keys: Keys, *, seal: bool) -> Survey: ...

    @abstractmethod
    def convert(self, keys: Keys, objects: Collection[ObjectId], *, seal: bool) -> int:
        """Rewrite these rows, each whole or not at all. Nobody else may change them meanwhile."""

    @abstractmethod
    def remove(self, objects: Collection[ObjectId]) -> None: ...

    @abstractmethod
    def convert_own_copies(self, keys: Keys, attribute: Attribute, *, seal: bool) -> Converted:
        """Rewrite the copies that only this replica can read. Others may write meanwhile."""

    @abstractmethod
    def remove_old_bytes(self) -> None:
        """Rewrite the local files that keep a converted row's earlier form."""
