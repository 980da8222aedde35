"""Choosing requests from the register, by due date. Only the ones that may be wanted are unsealed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from operator import attrgetter

from ...ledger.transaction import View
from ..log.entries import RequestEntry
from ..subjects import subject_ref
from .model import Request, RequestKind, RequestStatus, subjects_of
from .register import Register, status_of


@dataclass(frozen=True)
class Filter:
    statuses: frozenset[RequestStatus]
    kind: RequestKind | None = None
    received_from: date | None = None
    received_to: date | None = None
    overdue: bool | None = None
    search: str | None = None

    def admits(self, entry: RequestEntry, status: RequestStatus) -> bool:
        """Whether the request passes all but the search, which needs what is sealed."""
        is_overdue = not status.closed and entry.due < date.today().isoformat()
        return (
            status in self.statuses
            and self.kind in (None, entry.kind)
            and self.overdue in (None, is_overdue)
            and (self.received_from or date.min)
            <= date.fromisoformat(entry.received)
            <= (self.received_to or date.max)
        )


def select(register: Register, wanted: Filter, offset: int, limit: int | None) -> list[Request]:
    found: list[Request] = []
    for _, same_day in groupby(_admitted(register, wanted), attrgetter("due")):
        entries = list(same_day)
        if limit is not None and len(found) >= offset + limit:
            break
        if not (wanted.search or found) and offset >= len(entries):
            offset -= len(entries)
        else:
            found += sorted(_matching(register, entries, wanted.search), key=attrgetter("reference"))
    return found[offset:][:limit]


def count(register: Register, wanted: Filter) -> int:
    entries = _admitted(register, wanted)
    return sum(1 for _ in _matching(register, entries, wanted.search)) if wanted.search else len(entries)


def _admitted(register: Register, wanted: Filter) -> list[RequestEntry]:
    def admits(view: View, entry: RequestEntry) -> bool:
        return wanted.admits(entry, status_of(view, entry))

    chosen = (entry for entry, admitted in register.each(register.entries(), admits) if admitted)
    return sorted(chosen, key=attrgetter("due"))


def _matching(register: Register, entries: list[RequestEntry], search: str | None) -> Iterator[Request]:
    """A whole id or email still finds a request that no longer names its person."""
    text, ledger = (search or "").strip(), register.ledger
    keys, part = {subject_ref(ledger, text), register.email_key(text)}, text.casefold()
    for entry, request in register.each(entries, register.request):
        words = (request.reference, request.email, request.name, *request.subject_ids, *request.receipts)
        of_scope = (subject_ref(ledger, each) for each in subjects_of([text], request.scope))
        if (
            (request.scope and any(each in entry.about["ids"] for each in of_scope))
            or any(part in each.casefold() for each in words if each)
            or text == request.key
            or keys & {*entry.about["ids"], *entry.about["emails"]}
        ):
            yield request
