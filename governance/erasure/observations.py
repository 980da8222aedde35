"""What an erasure's steps saw in the stores and in the log. These are facts: `verdict` judges them."""

from dataclasses import dataclass, field
from typing import Any

from ...adapters.calls import ObjectId
from ..log.reports import OUT_OF_TIME, Derived, ReasonCode, StoreReport
from .reasons import Reason


@dataclass(frozen=True)
class Observation:
    """One read of one copy class, under all of a person's ids."""

    count: int | None
    """None if the read failed."""
    doubt: Reason | None = None
    """Why the answer may not be all that the class holds."""
    objects: frozenset[ObjectId] = frozenset()
    shows_data: bool = False
    """It gave rows in a known form, which proves that reads reach the subject's data."""
    rows: tuple[Any, ...] = field(default=(), repr=False, compare=False)

    @property
    def code(self) -> ReasonCode | None:
        return self.doubt.code if self.doubt else None

    @property
    def has_failed(self) -> bool:
        """Whether the read failed, hung or was cut short. A class that can never be read has not failed."""
        return self.code in (ReasonCode.FAILED, ReasonCode.TIMED_OUT, ReasonCode.NO_ANSWER, *OUT_OF_TIME)


NO_ANSWER_IN_TIME = Observation(None, Reason(ReasonCode.TIMED_OUT))
"""Stands for every read that has not returned."""
LEFT_FOR_AFTER = Observation(None)
"""Stands for the inventory of a class that is read only after the delete."""


@dataclass(frozen=True)
class CopyObservations:
    name: str
    counts_before: tuple[int | None, ...]
    """From the inventory of each round, and of earlier attempts at the same erasure."""
    after: Observation
    """The last read-back."""
    residue: bool = False
    """The class is the bytes of rows that are already deleted."""
    purge_error: str | None = None
    remedy: str | None = None
    """Set if nothing within reach deletes the class: what an operator can do."""
    filters_exactly: bool = False
    """The backend is known to list exactly the rows that have a given id."""
    has_listed_subject: bool = False
    """For each of the person's ids, the class has listed one of their rows or a control row."""


@dataclass(frozen=True)
class UnseenObject:
    """An object that the log holds as live, and that no read has shown and no delete by id has removed."""

    same_client: bool = False
    """This client wrote it, or one did whose other objects have turned up here."""
    writer_gone: bool = False
    """The client that wrote it no longer exists, so no erasure can be made through that."""
    absent_by_id: bool = False
    """The store was asked for it by id, and does not have it."""
    was_listed: bool = False
    """A listing has shown its id, which another client was given too."""
    later_write_seen: bool = False
    """A later write of the same client's has turned up, so the store is not lagging behind this one."""
    proven_since: bool = False
    """Since it was written, `doctor` has seen a probe at this place, or the store has been reset."""
    may_be_deleted: bool = False
    """A reset of its store has removed it, or a delete in a version 1 ledger may have."""


@dataclass(frozen=True)
class StoreObservations:
    """One instance that this erasure read."""

    name: str
    kind: str
    instance: str
    place: str
    copies: tuple[CopyObservations, ...]
    objects_before: frozenset[ObjectId] = frozenset()
    """The subject's objects at the first inventory, listed or known to the ledger."""
    inventory_failure: Reason | None = None
    """Why ids that the delete would lose could not be listed first."""
    delete_error: str | None = None
    residue_held: bool = False
    """A legal hold kept the residue from being scrubbed."""
    has_unseen_objects: bool = False
    """The log shows live objects at this place, and no read since has shown anything."""
    unseen: frozenset[UnseenObject] = frozenset()
    lists_completely: bool = False
    """The backend is known to list every row of a subject as soon as its write has ended."""
    control_seen: bool = False
    """A control row turned up in the memories' listing, so that is up to date."""
    rows_expire: bool = False
    untested: str | None = None
    """The store's version, if Quietus has not been tested with it."""
    passed_trial: bool = False
    """On that version and at this place, `doctor` has erased marked text and then found it nowhere."""


@dataclass(frozen=True)
class OtherInstance:
    """An instance that may hold the subject's data, and that this erasure could not read.

    The numbers are log indexes, or -1 for never.
    """

    name: str
    kind: str
    instance: str
    last_write: int = -1
    """Or the last sign of any other kind that the subject is there."""
    last_report: StoreReport | None = None
    reported_at: int = -1
    retired_at: int = -1
    memory_ended: bool = False
    """Its own copies were in the memory of a process that has ended, and this erasure read the rest."""
    is_fork: bool = False
    """It is one process's copy of a client's memory."""
    retired_as_dead: bool = False
    """The retirement was of all the dead together."""
    ephemeral_gone: bool = False
    """Its own copies were declared to die with its processes, which have left or are not alive."""
    rest_was_read: bool = False
    """This erasure read its memories through another instance, or it has nothing but its own copies."""


@dataclass(frozen=True)
class Observations:
    stores: tuple[StoreObservations, ...]
    other_instances: tuple[OtherInstance, ...] = ()
    unsettled_writes: frozenset[str] = frozenset()
    """The places of the writes that the drain gave up waiting for."""
    later_writes: frozenset[str] = frozenset()
    """The places of others' writes for the subject since the drain."""
    later_writes_allowed: bool = False
    """Nobody asked for the subject to stop writing, so what they add later is theirs to keep."""
    fence_lifted: bool = False
    log_shows_data: bool = False
    derived: Derived | None = None
