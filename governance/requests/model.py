"""A data subject request, and its deadline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import TypeVar

from dateutil.relativedelta import relativedelta

from ..errors import InvalidInputError
from ..subjects import SubjectId, alias_texts
from ..validation import require_text

E = TypeVar("E", bound=StrEnum)

Resolver = Callable[[str], Sequence[str]]
"""From an email, in lower case, to the ids that it has. Raises a `QuietusError` if it cannot tell."""

MAX_REFERENCE = 200
_EARLIEST = date(2000, 1, 1)


class RequestKind(StrEnum):
    ERASURE = "erasure"
    ACCESS = "access"


class Regulation(StrEnum):
    GDPR = "GDPR"
    CCPA = "CCPA"

    def due(self, received: date, *, extended: bool = False) -> date:
        """Return the deadline, never moved for a weekend. An extension adds two months, or 45 days."""
        if self is Regulation.GDPR:
            return received + relativedelta(months=3 if extended else 1)
        return received + timedelta(days=90 if extended else 45)


class RequestStatus(StrEnum):
    OPEN = "open"
    UNMATCHED = "unmatched"
    """A look-up has found nobody that the ledger or a store knows. Resolve it, or close it."""
    HELD = "held"
    UNKNOWN = "unknown"
    STILL_PRESENT = "still_present"
    DONE = "done"
    NO_DATA_HELD = "no_data_held"
    WITHDRAWN = "withdrawn"
    REFUSED = "refused"
    DATA_RETURNED = "data_returned"
    """It was done, and a later look has found the person's data again. No entry stores this status."""

    @property
    def closed(self) -> bool:
        return self in ("done", "no_data_held", "withdrawn", "refused", "data_returned")


WAITING = tuple(each for each in RequestStatus if not each.closed)


class Step(StrEnum):
    """What an entry of the register records."""

    ENTERED = "entered"
    LOOKED_UP = "looked_up"
    RESOLVED = "resolved"
    RUN = "run"
    EXTENDED = "extended"
    CORRECTED = "corrected"
    CLOSED = "closed"
    WITHDRAWN = "withdrawn"
    REFUSED = "refused"
    REOPENED = "reopened"
    CHANGED = "changed"
    """Any of those but the first, in a version 1 entry."""


@dataclass(frozen=True)
class PastStep:
    at: str
    step: Step
    status: RequestStatus
    actor: str | None


@dataclass(frozen=True)
class Submission:
    """A request as it is handed in, checked."""

    reference: str
    kind: RequestKind
    regulation: Regulation
    received: date
    subject_ids: tuple[str, ...]
    email: str | None
    name: str | None

    @classmethod
    def checked(
        cls,
        reference: str,
        *,
        received: date,
        subject_ids: Iterable[SubjectId] = (),
        email: str | None = None,
        name: str | None = None,
        kind: str = "erasure",
        regulation: str = "GDPR",
    ) -> "Submission":
        ids = tuple(dict.fromkeys(alias_texts(subject_ids)))
        if email is not None and "@" not in require_text("email", email).strip()[1:-1]:
            raise InvalidInputError("the email is no address")
        if not ids and email is None:
            raise InvalidInputError("no subject: a request needs a subject id or an email")
        require_received(received)
        return cls(
            reference_text(reference),
            one_of(RequestKind, "kind", kind),
            one_of(Regulation, "regulation", regulation),
            received,
            ids,
            email and email.strip(),
            None if name is None else require_text("name", name).strip(),
        )


@dataclass(frozen=True)
class Request:
    reference: str
    kind: RequestKind
    regulation: Regulation
    received: date
    due: date
    status: RequestStatus
    subject_ids: tuple[str, ...]
    """Empty until it is resolved. Like `email` and `name`, gone once the subject's keys are."""
    email: str | None
    name: str | None
    extension: str | None
    """The reason, if the deadline was extended."""
    receipts: tuple[str, ...]
    """Certificate ids, oldest first."""
    closed: date | None
    scheduled: bool = False
    """Whether the sidecar may begin it with nobody's confirmation."""
    reason: str | None = None
    """Why it was last withdrawn, refused or reopened."""
    key: str = ""
    """The keyed reference by which the log and the audit bundle name it."""

    @property
    def subject_id(self) -> str | None:
        return self.subject_ids[0] if self.subject_ids else None

    @property
    def email_as_ids(self) -> tuple[str, ...]:
        """The spellings of its email that a store may use as the person's id."""
        return tuple(dict.fromkeys([self.email, self.email.lower()])) if self.email else ()

    @property
    def overdue(self) -> bool:
        return not self.status.closed and self.due < date.today()

    def to_dict(self) -> dict[str, object]:
        fields = {**vars(self), "subject_id": self.subject_id, "overdue": self.overdue}
        return {
            name: value.isoformat() if isinstance(value, date) else value for name, value in fields.items()
        }


def require_received(received: date) -> date:
    if type(received) is not date or not _EARLIEST <= received <= date.today() + timedelta(days=1):
        raise InvalidInputError("received must be a date from the year 2000 up to today")
    return received


def reference_text(reference: str) -> str:
    text = require_text("a reference", reference).strip()
    if len(text) > MAX_REFERENCE or not text.isprintable():
        raise InvalidInputError(f"a reference is one line of at most {MAX_REFERENCE} characters")
    return text


def one_of(choices: type[E], what: str, text: str) -> E:
    for choice in choices:
        if isinstance(text, str) and choice.casefold() == text.strip().casefold():
            return choice
    raise InvalidInputError(f"{what} must be {' or '.join(choices)}")
