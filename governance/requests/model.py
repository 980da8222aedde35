"""A data subject request, and its deadline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import TypeVar

from dateutil.relativedelta import relativedelta
from dateutil.rrule import DAILY, FR, MO, TH, TU, WE, rrule

from ..errors import InvalidInputError
from ..subjects import ScopeId, SubjectId, alias_texts, in_scope
from ..validation import require_text

E = TypeVar("E", bound=StrEnum)

Resolver = Callable[[str], Sequence[str]]
"""From an email, in lower case, to the ids that it has. Raises a `QuietusError` if it cannot tell."""

MAX_REFERENCE = 200
_EARLIEST = date(2000, 1, 1)
_BUSINESS_DAYS_TO_LIMIT = 15


class RequestKind(StrEnum):
    ERASURE = "erasure"
    ACCESS = "access"
    RESTRICTION = "restriction"
    CORRECTION = "correction"
    MEMORIES = "memories"
    """The erasure of some of a person's memories."""
    MENTIONS = "mentions"
    """What other people's memories say about the person."""
    SCOPE = "scope"
    """The erasure of a session, an agent, an app or an organisation.

    It is never stored as `erasure`, which an older release would run on a user of that id.
    """
    READS = "reads"
    """Who has read the person's data."""

    @property
    def erases_all(self) -> bool:
        """Whether running it erases all that its ids have."""
        return self in ("erasure", "scope")

    @property
    def is_delivered(self) -> bool:
        """Whether its answer is a document, which somebody must take before the request is done."""
        return self in ("access", "reads")

    @property
    def needs_decisions(self) -> bool:
        """Whether somebody must say what to change, so that no run can answer it."""
        return self in ("correction", "memories", "mentions")

    @property
    def runs_unattended(self) -> bool:
        """Whether a run answers it with nothing to decide and nothing to deliver."""
        return not (self.is_delivered or self.needs_decisions)


class Regulation(StrEnum):
    GDPR = "GDPR"
    CCPA = "CCPA"

    def allows_extension(self, kind: RequestKind) -> bool:
        return not self._is_request_to_limit(kind)

    def due(self, received: date, *, extended: bool = False, kind: RequestKind = RequestKind.ERASURE) -> date:
        """Return the deadline, never moved for a weekend. An extension adds two months, or 45 days."""
        if self._is_request_to_limit(kind):  # Holidays count as business days, so this is never late.
            weekdays = rrule(DAILY, received + timedelta(days=1), byweekday=(MO, TU, WE, TH, FR))
            return weekdays[_BUSINESS_DAYS_TO_LIMIT - 1].date()
        if self is Regulation.GDPR:
            return received + relativedelta(months=3 if extended else 1)
        return received + timedelta(days=90 if extended else 45)

    def _is_request_to_limit(self, kind: RequestKind) -> bool:
        return self is Regulation.CCPA and kind is RequestKind.RESTRICTION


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
    scope: str | None = None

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
        scope: str | None = None,
    ) -> "Submission":
        ids = tuple(dict.fromkeys(alias_texts(subject_ids)))
        if email is not None and "@" not in require_text("email", email).strip()[1:-1]:
            raise InvalidInputError("the email is no address")
        if not ids and email is None:
            raise InvalidInputError("no subject: a request needs a subject id or an email")
        require_received(received)
        right, scope = kind_and_scope(one_of(RequestKind, "kind", kind), scope)
        require_one_of_scope(ids, scope)
        return cls(
            reference_text(reference),
            right,
            one_of(Regulation, "regulation", regulation),
            received,
            ids,
            email and email.strip(),
            None if name is None else require_text("name", name).strip(),
            scope,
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
    scope: str | None = None
    """Of a `scope` request: the field, such as `run_id`, of which `subject_ids` are values."""

    @property
    def subject_id(self) -> str | None:
        return self.subject_ids[0] if self.subject_ids else None

    @property
    def subjects(self) -> tuple[str, ...]:
        """Its ids as an erasure takes them. A scope's reads `field=value`, and can never be a user's."""
        return subjects_of(self.subject_ids, self.scope)

    @property
    def email_as_ids(self) -> tuple[str, ...]:
        """The spellings of its email that a store may use as the person's id."""
        return tuple(dict.fromkeys([email, email.lower()])) if (email := self.email_to_look_up) else ()

    @property
    def email_to_look_up(self) -> str | None:
        """Its email, unless that only says who asked for a scope's erasure."""
        return None if self.scope else self.email

    @property
    def overdue(self) -> bool:
        return not self.status.closed and self.due < date.today()

    def to_dict(self) -> dict[str, object]:
        fields = {**vars(self), "subject_id": self.subject_id, "overdue": self.overdue}
        return {
            name: value.isoformat() if isinstance(value, date) else value for name, value in fields.items()
        }


def kind_and_scope(kind: RequestKind, scope: str | None) -> tuple[RequestKind, str | None]:
    """Return both as they are stored: an erasure of anything but a user is of the kind `scope`."""
    if not isinstance(in_scope("any", scope), ScopeId):
        if kind is RequestKind.SCOPE:
            raise InvalidInputError("a scope request needs its scope, such as run_id or agent_id")
        return kind, None
    if not kind.erases_all:
        raise InvalidInputError(f"a scope can only be erased: a request for {kind} is about a person")
    return RequestKind.SCOPE, scope


def require_one_of_scope(ids: Sequence[str], scope: str | None) -> None:
    if scope and len(ids) != 1:
        raise InvalidInputError(f"a scope request has one subject id: the {scope} to erase")


def subjects_of(ids: Iterable[str], scope: str | None) -> tuple[str, ...]:
    return tuple(ScopeId(scope, each.strip()) if scope else each for each in ids)


def stand_in(key: str) -> str:
    """Return the id under which a mentions request is answered if it has none. It names nobody."""
    return f"request:{key}"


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
    raise InvalidInputError(f"{what} must be {either(choices)}")


def either(choices: Iterable[str]) -> str:
    *first, last = choices
    return f"{', '.join(first)} or {last}"
