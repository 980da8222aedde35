"""Requests in the ledger. Each change is an entry with the whole state: dates, a status and ids of ours.

The reference is sealed under the request's own key, which lasts for the register's period. Who it is
about is sealed under the subject's key, and goes with that. Until there is a known subject, a second
key of the request's seals that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, TypeVar

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..log.entries import (
    ListEntry,
    ReceiptEntry,
    RequestEntry,
    of_type,
    parse_as,
    read_fact,
    read_facts,
    read_trail,
)
from ..log.reports import Verdict
from ..state.fence import fence_on
from ..state.request_links import interim_keeper, link_facts, unname_request
from ..subjects import SubjectRef, subject_ref
from .model import (
    PastStep,
    Regulation,
    Request,
    RequestKind,
    RequestStatus,
    Step,
    Submission,
    stand_in,
    subjects_of,
)

T = TypeVar("T")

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
    "scope",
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
        texts = [*map(str, facts), (submission.email or "").casefold()]
        if submission.scope:  # Only then, so that every other request keeps the digest that it has.
            texts.append(submission.scope)
        return self.ledger.lookup.reference("submission", repr(tuple(texts)))

    def entry(self, view: View, key: str) -> RequestEntry | None:
        """Return the request's latest entry. A list is entered in parts, and counts only once whole."""
        entry = read_fact(view, f"request/{key}", RequestEntry)
        return entry if entry and (not entry.list_id or view.fact(f"list/{entry.list_id}")) else None

    def email_key(self, email: str) -> str:
        return self.ledger.lookup.reference("email", email.casefold())

    def entries(self) -> list[RequestEntry]:
        with self.ledger.read() as view:
            lists = {None, *(entry.id for entry in read_facts(view, "list", ListEntry))}
            return [each for each in read_facts(view, "request", RequestEntry) if each.list_id in lists]

    def each(
        self, entries: Sequence[RequestEntry], read: Callable[[View, RequestEntry], T]
    ) -> Iterator[tuple[RequestEntry, T]]:
        """Read something for each entry, in short snapshots, which writers may have to wait for."""
        for start in range(0, len(entries), _PAGE):
            with self.ledger.read() as view:
                page = [(entry, read(view, entry)) for entry in entries[start : start + _PAGE]]
            yield from page

    def history(self, view: View, entry: RequestEntry) -> list[PastStep]:
        trail = read_trail(view, [entry.request])
        expired = max((each.index for each in trail if each.type == "request_expiry"), default=-1)
        return [
            PastStep(
                each.first_recorded_at,
                Step(each.step or (Step.CHANGED if number else Step.ENTERED)),
                _stored_status(each),
                each.actor,
            )
            for number, each in enumerate(e for e in of_type(trail, RequestEntry) if e.index > expired)
        ]

    def request(self, view: View, entry: RequestEntry) -> Request:
        key, who = entry.request, self.who(view, entry)
        return Request(
            reference=view.vault.get_sealed(key, "reference"),
            kind=RequestKind(entry.kind),
            regulation=Regulation(entry.regulation),
            received=date.fromisoformat(entry.received),
            due=date.fromisoformat(entry.due),
            status=status_of(view, entry),
            subject_ids=who.subject_ids,
            email=who.email,
            name=who.name,
            extension=view.vault.get_sealed(key, "extension"),
            receipts=tuple(entry.receipts),
            closed=date.fromisoformat(entry.closed) if entry.closed else None,
            scheduled=entry.scheduled,
            reason=view.vault.get_sealed(key, "reason"),
            key=key,
            scope=entry.scope,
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
            due=submission.regulation.due(submission.received, kind=submission.kind).isoformat(),
            status=RequestStatus.OPEN,
            step=Step.ENTERED,
            receipts=[],
            closed=None,
            resolved=0,
            keeper=interim_keeper(key),
            origin=origin,
            about=self._about(who, submission.scope),
            scope=submission.scope,
            **fields,
        )

    def change(
        self, transaction: Transaction, entry: RequestEntry, who: Who | None = None, **changes: Any
    ) -> RequestEntry:
        """Record a change.

        Once a request is done, what names the person moves under their own key. With no data held, it is
        destroyed. A request that was not answered keeps it, to show whose it was and to be reopened.
        """
        state = {name: getattr(entry, name) for name in _STATE}
        state |= {"status": _stored_status(entry), "ids_fixed": entry.has_fixed_ids, **changes}
        key, status, vault = entry.request, RequestStatus(state["status"]), transaction.vault
        if entry.closed and not status.closed:
            kept = self.who(transaction, entry)
            vault.drop(entry.keeper, f"request/{key}")
            state["closed"], state["keeper"] = None, interim_keeper(key)
            vault.put_sealed(state["keeper"], f"request/{key}", asdict(kept))
        if who:
            vault.put_sealed(state["keeper"], f"request/{key}", asdict(who))
            state["about"] = self._about(who, state["scope"])
            if stale := sorted({*link_facts(key, entry.about)} - {*link_facts(key, state["about"])}):
                state["clears"] = stale
        if status.closed and not entry.closed:
            state["closed"], who = date.today().isoformat(), self.who(transaction, entry)
            if state["kind"] == RequestKind.MENTIONS:  # Its name and email were the terms.
                who = Who(who.subject_ids)
            if status is RequestStatus.DONE and who.subject_ids:
                state["keeper"] = state["about"]["ids"][0]
                vault.put_sealed(state["keeper"], f"request/{key}", asdict(who))
            if status not in (RequestStatus.WITHDRAWN, RequestStatus.REFUSED):
                vault.shred_locator(interim_keeper(key))
        return _append(transaction, **state)

    def strike_out(self, transaction: Transaction, entry: RequestEntry) -> None:
        """Drop a request from the register. Its dates and outcomes stay in the log, under no reference."""
        key = entry.request
        unname_request(transaction, entry)
        transaction.vault.shred_locator(key)
        transaction.vault.shred_locator(subject_ref(self.ledger, stand_in(key)))
        clears = [f"request/{key}", *link_facts(key, entry.about)]
        transaction.append("request_expiry", request=key, subjects=[key], clears=clears)

    def _about(self, who: Who, scope: str | None) -> dict[str, list[str]]:
        return {
            "ids": [subject_ref(self.ledger, each) for each in subjects_of(who.subject_ids, scope)],
            "emails": [self.email_key(who.email)] if who.email and not scope else [],
        }


def status_of(view: View, entry: RequestEntry) -> RequestStatus:
    status = _stored_status(entry)
    is_erased = status is RequestStatus.DONE and entry.receipts and RequestKind(entry.kind).erases_all
    if is_erased and _has_come_back(view, entry.about["ids"]):
        return RequestStatus.DATA_RETURNED
    return status


def _stored_status(entry: RequestEntry) -> RequestStatus:
    """Version 1 called a request with only an email unmatched before anyone had looked."""
    unproven = entry.status == RequestStatus.UNMATCHED and not (entry.step or entry.about["ids"])
    return RequestStatus.OPEN if unproven else RequestStatus(entry.status)


def _has_come_back(view: View, refs: Sequence[str]) -> bool:
    """Whether the person is still erased, and a look has found data since the last verified one."""
    fences = filter(None, (fence_on(view, SubjectRef(ref)) for ref in refs))
    if all(isinstance(each, ReceiptEntry) and each.verified for each in fences):
        return False
    looks = (each for each in of_type(read_trail(view, refs), ReceiptEntry) if each.is_of_erasure)
    verdicts = [each.verdict for each in looks if each.verdict is not Verdict.UNKNOWN]
    return verdicts[-1:] == [Verdict.STILL_PRESENT]


def _append(transaction: Transaction, **state: Any) -> RequestEntry:
    key = state["request"]
    if not state["scope"]:
        del state["scope"]
    facts = [f"request/{key}", *link_facts(key, state["about"])]
    return parse_as(transaction.append("request", subjects=[key], sets=facts, **state), RequestEntry)
