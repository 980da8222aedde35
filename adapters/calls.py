"""What a call to a store means, and how it ended, in terms that every store shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import UUID


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    DELETE = "delete"
    """Deletes named objects, or a part of one or more subjects' data."""
    DELETE_SUBJECT = "delete_subject"
    RESET = "reset"
    ADMIN = "admin"
    """Changes settings, and no subject's data."""
    UNCLASSIFIED = "unclassified"

    @property
    def adds(self) -> bool:
        """Whether the call can put new data in the store. A fence stops such calls."""
        return self in _ADDING

    @property
    def destroys(self) -> bool:
        """Whether the call deletes or overwrites data. A legal hold stops such calls."""
        return self in _DESTROYING


_LONGEST_ROW_NUMBER = 16
_ADDING = (Effect.WRITE, Effect.UPDATE, Effect.UNCLASSIFIED)
_DESTROYING = (Effect.UPDATE, Effect.DELETE, Effect.DELETE_SUBJECT, Effect.RESET)


class Status(StrEnum):
    APPLIED = "applied"
    ACCEPTED = "accepted"
    """The store has queued the call, and may not have applied it yet."""
    REJECTED = "rejected"
    """The call certainly changed nothing."""
    INDETERMINATE = "indeterminate"


class ObjectId(NamedTuple):
    """One object in a store, such as a memory or a thread."""

    kind: str
    id: str


class FieldValue(NamedTuple):
    """A scope other than the user, such as `run_id` and a session's id."""

    field: str
    value: str


@dataclass(frozen=True, slots=True)
class Call:
    operation: str
    """A method's name or a route's template: never anything that a caller typed."""
    effect: Effect
    subjects: tuple[str, ...] = ()
    """The subjects' ids, normalised as the store will normalise them."""
    objects: tuple[ObjectId, ...] = ()
    """The existing objects that the call addresses. Their owners are subjects of the call too."""
    content: bytes = b""
    anybody: bool = False
    """The call may touch subjects that it does not name."""
    selection: object = None
    """The filter of a delete by filter. Only the adapter's own `reach` reads it."""
    wildcard: bool = False
    """The store would read the call's subject as "everyone", as Mem0 reads `*`."""
    retry_key: str | None = None
    """The caller's idempotency key, which its retries share."""
    summary: bool = False
    """It is a read for which the store makes new text from the data, so its answer cannot be filtered."""
    reading: object = None
    """The request as the adapter parsed it. Only the adapter's own `outcome` reads it."""
    arguments: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """Of a method that adds: its arguments by name. Only the adapter's own `fields` reads them."""
    scopes: tuple[FieldValue, ...] | None = None
    """The scopes that the call adds to. None if the adapter cannot say."""


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    objects: tuple[ObjectId, ...] | None = None
    """The objects that the call made, or None if the store does not say."""
    task: str | None = None
    """The handle that `Store.follow` takes to ask about queued work."""
    error: str | None = None
    ended: bool = False
    """The store has stopped working on the call, although its status is indeterminate."""
    has_committed: Callable[[], bool] | None = None
    """Set if the call has left its rows in an open transaction. The write goes on until this is true."""


def as_minted(object_id: str) -> str:
    """Return a UUID in canonical form, and any other id unchanged.

    Stores accept any spelling of a UUID that they gave out.
    """
    try:
        return str(UUID(object_id))
    except ValueError:
        return object_id


def may_be_reused(object_id: ObjectId) -> bool:
    """Whether an id is a row's number, which a database may give to a new row once the old one has gone."""
    return object_id.id.isdecimal() and len(object_id.id) < _LONGEST_ROW_NUMBER


def error_class(error: BaseException) -> str:
    """Return an error's class name and HTTP status.

    The message is left out, because a vendor's message echoes the request.
    """
    status = getattr(error, "status_code", None) or getattr(
        getattr(error, "response", None), "status_code", None
    )
    return f"{type(error).__name__} {status}" if isinstance(status, int) else type(error).__name__
