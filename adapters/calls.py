"""What a call to a store means, and how it ended, in terms that every store shares."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    DELETE = "delete"
    """Of named objects, or of a part of what one or more subjects have."""
    DELETE_SUBJECT = "delete_subject"
    RESET = "reset"
    ADMIN = "admin"
    """Changes settings, and no subject's data."""
    UNCLASSIFIED = "unclassified"

    @property
    def adds(self) -> bool:
        """Whether it can put new data in the store. These are what a fence stops."""
        return self in _ADDING

    @property
    def destroys(self) -> bool:
        """Whether it deletes or overwrites. These are what a legal hold stops."""
        return self in _DESTROYING


_ADDING = (Effect.WRITE, Effect.UPDATE, Effect.UNCLASSIFIED)
_DESTROYING = (Effect.UPDATE, Effect.DELETE, Effect.DELETE_SUBJECT, Effect.RESET)


class Status(StrEnum):
    APPLIED = "applied"
    ACCEPTED = "accepted"
    """Queued by the store."""
    REJECTED = "rejected"
    """Certainly changed nothing."""
    INDETERMINATE = "indeterminate"


class ObjectId(NamedTuple):
    """One object in a store, such as a memory or a thread."""

    kind: str
    id: str


@dataclass(frozen=True, slots=True)
class Call:
    operation: str
    """A method's name or a route's template: never anything that a caller typed."""
    effect: Effect
    subjects: tuple[str, ...] = ()
    """Spelt as the store will spell them."""
    objects: tuple[ObjectId, ...] = ()
    """The existing objects that it addresses. Their owners are its subjects too."""
    content: bytes = b""
    anybody: bool = False
    """It may touch subjects that it does not name."""
    selection: object = None
    """For the adapter's own `reach`: what a delete by filter selects."""
    wildcard: bool = False
    """The store would read its subject as "everyone"."""
    retry_key: str | None = None
    """The caller's idempotency key, which its retries share."""
    reading: object = None
    """For the adapter's own `outcome`: the request, as it understood it."""


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    objects: tuple[ObjectId, ...] | None = None
    """What it made. None if the store does not say."""
    task: str | None = None
    """How to ask the store about queued work."""
    error: str | None = None
    ended: bool = False
    """Though it is indeterminate, the store has stopped working on it."""


def as_minted(object_id: str) -> str:
    """Stores take any spelling of a UUID for the one that they gave out."""
    try:
        return str(UUID(object_id))
    except ValueError:
        return object_id


def error_class(error: BaseException) -> str:
    """A class and a status. A vendor's message echoes the request, so it is never kept."""
    status = getattr(error, "status_code", None) or getattr(
        getattr(error, "response", None), "status_code", None
    )
    return f"{type(error).__name__} {status}" if isinstance(status, int) else type(error).__name__
