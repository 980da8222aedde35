"""What running a request came to, and what may have stood in its way."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from ..erasure.preview import Preview
from ..export import Export
from ..receipts.ids import IdReport
from ..receipts.receipt import Receipt
from .model import Request, RequestStatus
from .reads_report import ReadsReport


class Obstacle(StrEnum):
    CHANGED = "changed"
    RESOLVER_FAILED = "resolver_failed"
    NOT_NAMED = "not_named"
    EMAIL_IS_ID = "email_is_id"
    NO_MAP = "no_map"
    NO_MATCH = "no_match"
    NEVER_HELD = "never_held"
    NOT_ALL_READ = "not_all_read"
    HELD = "held"
    WAITS = "waits"
    READMITTED = "readmitted"
    NOT_VERIFIED = "not_verified"
    EXPORT_INCOMPLETE = "export_incomplete"
    EXPORT_WAITS = "export_waits"
    NEEDS_CORRECTION = "needs_correction"
    NEEDS_MEMORIES = "needs_memories"
    NEEDS_REVIEW = "needs_review"
    """Of the mentions."""
    NEEDS_INFERRED_REVIEW = "needs_inferred_review"
    READS_NOT_LOGGED = "reads_not_logged"
    UNSUPPORTED = "unsupported"
    ANSWERED_BEFORE = "answered_before"
    AWAITS_APPROVAL = "awaits_approval"


_OPEN, _UNKNOWN, _UNMATCHED = RequestStatus.OPEN, RequestStatus.UNKNOWN, RequestStatus.UNMATCHED
_MEANINGS: dict[Obstacle, tuple[RequestStatus | None, str]] = {
    Obstacle.CHANGED: (None, "it has changed since it was previewed: preview it again"),
    Obstacle.RESOLVER_FAILED: (_UNKNOWN, "its email could not be resolved: {}"),
    Obstacle.NOT_NAMED: (_UNMATCHED, "it no longer names its person: resolve it, or close it"),
    Obstacle.EMAIL_IS_ID: (_OPEN, "data is held under its email as an id: resolve it to that id"),
    Obstacle.NO_MAP: (
        _UNMATCHED,
        "no store uses its email as an id, and no map of emails was given: resolve it, or close it",
    ),
    Obstacle.NO_MATCH: (_UNMATCHED, "its email matches no id: resolve it, or close it"),
    Obstacle.NEVER_HELD: (_UNMATCHED, "no store has ever held this id: resolve it, or close it"),
    Obstacle.NOT_ALL_READ: (_UNKNOWN, "nothing was found, but not all was read. {}"),
    Obstacle.HELD: (RequestStatus.HELD, "it waits for the end of a legal hold: {}"),
    Obstacle.WAITS: (_OPEN, "it waits for the {}"),
    Obstacle.READMITTED: (_UNKNOWN, "{}: resolve it to erase them again"),
    Obstacle.NOT_VERIFIED: (None, "{}"),
    Obstacle.EXPORT_INCOMPLETE: (_UNKNOWN, "a store could not be read in full"),
    Obstacle.EXPORT_WAITS: (_OPEN, "its export waits to be fetched"),
    Obstacle.NEEDS_CORRECTION: (
        None,
        "somebody must say which memory is wrong, and what is right: `quietus requests answer correction`",
    ),
    Obstacle.NEEDS_MEMORIES: (None, "somebody must choose the memories: `quietus requests answer memories`"),
    Obstacle.NEEDS_REVIEW: (None, "somebody must review the mentions: `quietus requests answer mentions`"),
    Obstacle.NEEDS_INFERRED_REVIEW: (
        None,
        "somebody must review what was inferred from the person's words: `quietus requests answer inferred`",
    ),
    Obstacle.READS_NOT_LOGGED: (
        _OPEN,
        "reads have never been logged on this ledger: refuse it with that reason, and turn on `log_reads`",
    ),
    Obstacle.ANSWERED_BEFORE: (
        None,
        "an earlier answer had already settled it, so nothing more was changed: reopen it to do more",
    ),
    Obstacle.AWAITS_APPROVAL: (_OPEN, "it waits for a second person to approve {}"),
    Obstacle.UNSUPPORTED: (_OPEN, "it cannot be answered here: {}"),
}
"""The status in which each obstacle leaves a request, if it sets one, and its sentence."""


@dataclass(frozen=True)
class Answer:
    request: Request
    """After a dry run: as it would stand before anything is erased."""
    problem: str | None = None
    preview: Preview | None = None
    receipt: Receipt | None = None
    export: Export | ReadsReport | None = None
    """Of an access request, or of one for the reads."""
    obstacle: Obstacle | None = None
    """The `problem` as a code."""
    confirmation: str | None = None
    """After a dry run: pass it in `expected`, to run the request only if it is still about the same ids."""
    waits_for: str | None = None
    """The reference of the access or reads request that this erasure waits for."""

    @property
    def ids(self) -> tuple[IdReport, ...]:
        """Whether each of the person's ids had data. Empty if no store was read."""
        return found.ids if (found := self.receipt or self.preview) else ()

    def to_dict(self) -> dict[str, object]:
        """Return all but the export, which is handed over by itself."""
        return {
            "request": self.request.to_dict(),
            "problem": self.problem,
            "preview": self.preview.to_dict() if self.preview else None,
            "receipt": self.receipt.to_dict() if self.receipt else None,
            "obstacle": self.obstacle,
            "confirmation": self.confirmation,
            "waits_for": self.waits_for,
            "ids": [vars(each) for each in self.ids],
        }

    def stopped_by(self, obstacle: Obstacle, detail: object = "") -> Self:
        status, sentence = _MEANINGS[obstacle]
        request = replace(self.request, status=status or self.request.status)
        return replace(self, request=request, obstacle=obstacle, problem=sentence.format(detail))
