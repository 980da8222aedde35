"""The receipts and the requests that are still open, kept up to date from the log's new entries.

A process reads every receipt and request once. After that it reads only what has changed, so its answers
are every other process's too. If the log is no longer the one that it read, it starts again.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

from ...ledger import Ledger
from ...ledger.transaction import View
from ..log.entries import ReceiptEntry, RequestEntry, parse_as
from ..log.mark import Mark
from ..log.reports import Verdict
from ..requests.model import RequestStatus
from .sequels import open_receipts_of

_PAGE = 500

_Subjects = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class OpenRequest:
    key: str
    kind: str
    due: date
    list_id: str | None

    def days_left(self, today: date) -> int:
        """Below zero, the request is overdue."""
        return (self.due - today).days


@dataclass
class _Known:
    receipts: tuple[Mark, dict[_Subjects, list[ReceiptEntry]]] = field(default_factory=lambda: (Mark(), {}))
    requests: tuple[Mark, dict[str, OpenRequest]] = field(default_factory=lambda: (Mark(), {}))
    lock: threading.Lock = field(default_factory=threading.Lock)


_known: "weakref.WeakKeyDictionary[Ledger, _Known]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_known.clear)


def open_receipts(ledger: Ledger) -> list[ReceiptEntry]:
    """Return, newest first, the receipts that are not verified and that nothing has replaced."""
    known = _known.setdefault(ledger, _Known())
    with known.lock:
        mark, before = known.receipts
        with ledger.read() as view:
            if not mark.stands_in(view):
                mark, before = Mark(), {}
            now = Mark.of(view)
            changed = view.mentioned_since([ref for each in before for ref in each], mark.size)
        found = {subjects: entries for subjects, entries in before.items() if changed.isdisjoint(subjects)}
        for subjects in {*_doubted_since(ledger, mark.size, now.size), *(before.keys() - found.keys())}:
            with ledger.read() as view:
                entries, may_reopen = open_receipts_of(view, subjects)
            if entries or may_reopen:
                found[subjects] = entries
        known.receipts = now, found
    return sorted((each for entries in found.values() for each in entries), key=lambda each: -each.index)


def count_unverified_subjects(ledger: Ledger) -> int:
    """Count the people who have an open receipt. Ids that were erased together are one person."""
    seen, count = set[str](), 0
    for entry in open_receipts(ledger):
        count += seen.isdisjoint(entry.subjects)
        seen.update(entry.subjects)
    return count


def open_requests(ledger: Ledger) -> list[OpenRequest]:
    """Return the requests that are not closed. A list is entered in parts, and counts only once whole."""
    known = _known.setdefault(ledger, _Known())
    with known.lock, ledger.read() as view:
        mark, before = known.requests
        if not mark.stands_in(view):
            mark, before = Mark(), {}
        changed = view.mentioned_since(list(before), mark.size)
        found = {key: each for key, each in before.items() if key not in changed}
        found.update((each.key, each) for each in _opened_since(view, mark.size))
        known.requests = Mark.of(view), found
        lists = {each.list_id for each in found.values()}
        whole = {name for name in lists if not name or view.fact(f"list/{name}")}
    return [each for each in found.values() if each.list_id in whole]


def count_overdue_requests(ledger: Ledger) -> int:
    today = date.today()
    return sum(each.days_left(today) < 0 for each in open_requests(ledger))


def _doubted_since(ledger: Ledger, start: int, end: int) -> Iterator[_Subjects]:
    """Yield the subjects of each receipt that is not verified. No snapshot stays open between pages."""
    while end > start:
        with ledger.read() as view:
            page = view.certified(end, _PAGE, start)
        end = page[-1].index if page else start
        for each in page:
            if each.type == "receipt" and each.get("verdict") != Verdict.VERIFIED:
                yield parse_as(each, ReceiptEntry).subjects


def _opened_since(view: View, start: int) -> Iterator[OpenRequest]:
    for entry in (parse_as(each, RequestEntry) for each in view.facts_since("request", start)):
        if not RequestStatus(entry.status).closed:
            yield OpenRequest(entry.request, entry.kind, date.fromisoformat(entry.due), entry.list_id)
