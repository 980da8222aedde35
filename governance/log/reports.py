"""What a receipt says of each store and copy class, in the form that is signed.

A release's verifier refuses a new field in these reports, so they never gain one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """In order, from best to worst."""

    VERIFIED = "verified"
    UNKNOWN = "unknown"
    STILL_PRESENT = "still_present"

    @classmethod
    def worst(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        """Return the worst of the verdicts. With no verdicts it is `unknown`, since nobody looked."""
        return max(verdicts, key=list(cls).index, default=cls.UNKNOWN)


class Kind(StrEnum):
    ERASURE = "erasure"
    RECHECK = "recheck"
    STORE_DELETE = "store_delete"
    RETENTION = "retention"
    MEMORY = "memory"
    REVIEW = "review"
    CORRECTION = "correction"


class ReasonCode(StrEnum):
    """Why a copy class is not verified. A signed reason is its code, a colon and a sentence."""

    REMAINS = "remains"
    OUT_OF_REACH = "out_of_reach"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    UNFINISHED = "unfinished"
    RATE_LIMITED = "rate_limited"
    UNSETTLED_WRITE = "unsettled_write"
    WRITTEN_SINCE = "written_since"
    READMITTED = "readmitted"
    HELD = "held"
    NOTHING_SHOWN = "nothing_shown"
    NOT_READ = "not_read"
    FORKED = "forked"
    OTHER_CLIENT = "other_client"
    NOT_LISTED = "not_listed"
    UNPROVEN_LISTING = "unproven_listing"
    UNTESTED_VERSION = "untested_version"
    # An adapter reports these, as a `Doubt`.
    NO_READ_BACK = "no_read_back"
    NO_ANSWER = "no_answer"
    STRANGE_ANSWER = "strange_answer"
    HIDDEN_ERRORS = "hidden_errors"
    WHOLE_SUBJECTS_ONLY = "whole_subjects_only"
    NOT_BY_ID = "not_by_id"
    UNCOMMITTED = "uncommitted"
    AMBIGUOUS_ID = "ambiguous_id"
    ORPHANS = "orphans"
    UNCLAIMED = "unclaimed"
    UNSCRUBBED_FILES = "unscrubbed_files"
    REPLACED_PARTS = "replaced_parts"
    OTHER_ID = "other_id"
    AWAITS_REVIEW = "awaits_review"
    HELD_FOR_ANOTHER = "held_for_another"
    CANNOT_FILTER = "cannot_filter"
    UNKNOWN_FIELD = "unknown_field"
    UNREADABLE = "unreadable"
    TURNS_HELD = "turns_held"
    NEW_TEXT_MISSING = "new_text_missing"


OUT_OF_TIME = frozenset({ReasonCode.UNFINISHED, ReasonCode.RATE_LIMITED})
"""The store works, and the next attempt goes on from where this one stopped."""


@dataclass(frozen=True)
class CopyReport:
    name: str
    found_before: int | None
    remaining: int | None
    verdict: Verdict
    reason: str | None


@dataclass(frozen=True)
class StoreReport:
    name: str
    kind: str
    instance: str
    verdict: Verdict
    copies: tuple[CopyReport, ...]
    version: str | None = None
    read_at: str | None = None
    """Earlier than the receipt if another process read this instance. None if nobody has."""
    settle_after: int | None = None
    backups_expire_by: str | None = None

    @property
    def reason_codes(self) -> set[str]:
        return {copy.reason.partition(":")[0] for copy in self.copies if copy.reason}


@dataclass(frozen=True)
class DerivedMemory:
    reference: str | None
    """The memory's keyed reference. None if the store did not say what the write made."""
    state: str
    """`erased`, `still_present`, `unknown`, `held`, `no_id` or `not_read`."""
    receipt: str | None
    """The id of the receipt behind that state."""


@dataclass(frozen=True)
class Derived:
    """What was declared as derived from the subject's memories, under other subjects."""

    requested: bool
    """Whether the erasure was to take these too. Only then do they count towards its verdict."""
    count: int
    remaining: int
    """How many of them no receipt has verified gone."""
    subjects: int
    memories: tuple[DerivedMemory, ...]
    """The worst first, and at most 1,000."""


class KeyFate(StrEnum):
    DESTROYED = "destroyed"
    HELD = "held"
    """A legal hold keeps it."""
    NONE = "none"
    """The person never had one."""


class InClear(StrEnum):
    """Whether a store was ever given a person's words unsealed."""

    NEVER = "never"
    UNKNOWN = "unknown"
    YES = "yes"


@dataclass(frozen=True)
class SealedStore:
    name: str
    place: str
    in_clear: InClear


@dataclass(frozen=True)
class SealingReport:
    """What an erasure has done about the copies that no delete reaches."""

    key: KeyFate
    root_key: str | None
    """The root key under which the ledger's backups and journal keep the destroyed key."""
    final: bool
    """Whether that root key had been retired."""
    backups_hold: tuple[str, ...]
    """What a store's backup keeps of a sealed row."""
    stores: tuple[SealedStore, ...]
