"""Requests in the ledger. Each change is an entry with the whole state: dates, a status and ids of ours.

The reference is sealed under the request's own key, which lasts for the register's period. Who it is
about is sealed under the subject's key, and goes with that. Until there is a known subject, a second
key of the request's seals that.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..log.entries import ListEntry, RequestEntry, parse_as, read_fact, read_facts
from ..state.request_links import interim_keeper, link_facts, unname_request
from ..subjects import subject_ref
from .model import Regulation, Request, RequestKind, RequestStatus, Submission

_STATE = (
    "request",
    "kind",
    "regulation",
    "received",
    "due",
    "status",
    "receipts",
    "closed",
    "keeper",
    "origin",
    "about",
    "scheduled",
    "resolved",
)
_PAGE = 500


@dataclass(frozen=True)
class Who:
    subject_ids: tuple[str, ...] = ()
    email: str | None = None
    name: str | None = None


class Register:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def key(self, reference: str) -> str:
        return self.ledger.lookup.reference("request", reference.casefold())

    def fingerprint(self, submission: Submission) -> str:
        """Return a digest that tells a repeat from another request, even after the details are erased."""
        facts = (submission.kind, submission.regulation, submission.received, sorted(submission.subject_ids))
        return self.ledger.lookup.reference(
            "submission", repr((*map(str, facts), (submission.email or "").casefold()))
        )

    def entry(self, view: View, key: str) -> RequestEntry | None:
        """Return the request's latest entry. A list is entered in parts, and counts only once whole."""
        entry = read_fact(view, f"request/{key}", RequestEntry)
        return entry if entry and (not entry.list_id or view.fact(f"list/{entry.list_id}")) else None

    def entries(self) -> Iterator[tuple[RequestEntry, Request]]:
        with self.ledger.read() as view:
            lists = {None, *(entry.id for entry in read_facts(view, "list", ListEntry))}
            entries = [each for each in read_facts(view, "request", RequestEntry) if each.list_id in lists]
        for start in range(0, len(entries), _PAGE):
            with self.ledger.read() as view:
                page = [(entry, self.request(view, entry)) for entry in entries[start : start + _PAGE]]
            yield from page

    def request(self, view: View, entry: RequestEntry) -> Request:
        key, who = entry.request, self.who(view, entry)
        return Request(
            reference=view.vault.get_sealed(key, "reference"),
            kind=RequestKind(entry.kind),
            regulation=Regulation(entry.regulation),
            received=date.fromisoformat(entry.received),
            due=date.fromisoformat(entry.due),
            status=RequestStatus(entry.status),
            subject_ids=who.subject_ids,
            email=who.email,
            name=who.name,
            extension=view.vault.get_sealed(key, "extension"),
            receipts=tuple(entry.receipts),
            closed=date.fromisoformat(entry.closed) if entry.closed else None,
            scheduled=entry.scheduled,
        )

    def who(self, view: View, entry: RequestEntry) -> Who:
        sealed = view.vault.get_sealed(entry.keeper, f"request/{entry.request}")
        return Who(tuple(sealed["subject_ids"]), sealed["email"], sealed["name"]) if sealed else Who()

    def enter(
        self, transaction: Transaction, submission: Submission, origin: str, **fields: Any
    ) -> RequestEntry:
        key, who = (
            self.key(submission.reference),
            Who(submission.subject_ids, submission.email, submission.name),
        )
        transaction.vault.put_sealed(key, "reference", submission.reference)
        transaction.vault.put_sealed(interim_keeper(key), f"request/{key}", asdict(who))
        return _append(
            transaction,
            request=key,
            kind=submission.kind,
            regulation=submission.regulation,
            received=submission.received.isoformat(),
            due=submission.regulation.due(submission.received).isoformat(),
            status=RequestStatus.OPEN if who.subject_ids else RequestStatus.UNMATCHED,
            receipts=[],
            closed=None,
            resolved=0,
            keeper=interim_keeper(key),
            origin=origin,
            about=self._about(who),
            **fields,
        )

    def change(
        self, transaction: Transaction, entry: RequestEntry, who: Who | None = None, **changes: Any
    ) -> RequestEntry:
        """Record a change. On closing, what names the person moves under their own key, or is destroyed."""
        state = {**{name: getattr(entry, name) for name in _STATE}, **changes}
        key, status, vault = entry.request, RequestStatus(state["status"]), transaction.vault
        if who:
            vault.put_sealed(entry.keeper, f"request/{key}", asdict(who))
            state["about"] = self._about(who)
            if stale := sorted({*link_facts(key, entry.about)} - {*link_facts(key, state["about"])}):
                state["clears"] = stale
        if status.closed and not entry.closed:
            state["closed"], who = date.today().isoformat(), self.who(transaction, entry)
            if status is RequestStatus.DONE and who.subject_ids:
                state["keeper"] = subject_ref(self.ledger, who.subject_ids[0])
                vault.put_sealed(state["keeper"], f"request/{key}", asdict(who))
            vault.shred_locator(interim_keeper(key))
        return _append(transaction, **state)

    def strike_out(self, transaction: Transaction, entry: RequestEntry) -> None:
        """Drop a request from the register. Its dates and outcomes stay in the log, under no reference."""
        key = entry.request
        unname_request(transaction, entry)
        transaction.vault.shred_locator(key)
        clears = [f"request/{key}", *link_facts(key, entry.about)]
        transaction.append("request_expiry", request=key, subjects=[key], clears=clears)

    def _about(self, who: Who) -> dict[str, list[str]]:
        return {
            "ids": [subject_ref(self.ledger, each) for each in who.subject_ids],
            "emails": [self.ledger.lookup.reference("email", who.email.casefold())] if who.email else [],
        }


def _append(transaction: Transaction, **state: Any) -> RequestEntry:
    key = state["request"]
    facts = [f"request/{key}", *link_facts(key, state["about"])]
    return parse_as(transaction.append("request", subjects=[key], sets=facts, **state), RequestEntry)
