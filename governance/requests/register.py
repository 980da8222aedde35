"""Requests in the ledger. Each change is an entry with the whole state: dates, a status and ids of ours.

The reference is sealed under the request's own key, which lasts for the register's period. Who it is
about is sealed under the subject's key, and goes with that. Until there is a known subject, a second
key of the request's stands in. Standing facts lead from a subject to its requests, so that this key
goes no later than the subject's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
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
        """Tells a repeat from another request under the same reference, even after its words are gone."""
        facts = (submission.kind, submission.regulation, submission.received, sorted(submission.subject_ids))
        return self.ledger.lookup.reference(
            "submission", repr((*map(str, facts), (submission.email or "").casefold()))
        )

    def entry(self, view: View, key: str) -> Entry | None:
        """A list is entered in parts, and none of it counts until its last part has."""
        entry = view.fact(f"request/{key}")
        return entry if entry and ("list" not in entry.fields or view.fact(f"list/{entry['list']}")) else None

    def entries(self) -> Iterator[tuple[Entry, Request]]:
        with self.ledger.read() as view:
            lists = {entry["id"] for entry in view.facts_under("list")}
            entries = [each for each in view.facts_under("request") if each.get("list") in {None, *lists}]
        for start in range(0, len(entries), _PAGE):
            with self.ledger.read() as view:
                page = [(entry, self.request(view, entry)) for entry in entries[start : start + _PAGE]]
            yield from page

    def request(self, view: View, entry: Entry) -> Request:
        key, who = entry["request"], self.who(view, entry)
        return Request(
            reference=view.vault.get_sealed(key, "reference"),
            kind=RequestKind(entry["kind"]),
            regulation=Regulation(entry["regulation"]),
            received=date.fromisoformat(entry["received"]),
            due=date.fromisoformat(entry["due"]),
            status=RequestStatus(entry["status"]),
            subject_ids=who.subject_ids,
            email=who.email,
            name=who.name,
            extension=view.vault.get_sealed(key, "extension"),
            receipts=tuple(entry["receipts"]),
            closed=entry["closed"] and date.fromisoformat(entry["closed"]),
            scheduled=entry["scheduled"],
        )

    def who(self, view: View, entry: Entry) -> Who:
        sealed = view.vault.get_sealed(entry["keeper"], f"request/{entry['request']}")
        return Who(tuple(sealed["subject_ids"]), sealed["email"], sealed["name"]) if sealed else Who()

    def enter(self, transaction: Transaction, submission: Submission, origin: str, **fields: Any) -> Entry:
        key, who = (
            self.key(submission.reference),
            Who(submission.subject_ids, submission.email, submission.name),
        )
        transaction.vault.put_sealed(key, "reference", submission.reference)
        transaction.vault.put_sealed(_stand_in(key), f"request/{key}", asdict(who))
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
            keeper=_stand_in(key),
            origin=origin,
            about=self._about(who),
            **fields,
        )

    def change(self, transaction: Transaction, entry: Entry, who: Who | None = None, **changes: Any) -> Entry:
        """Once it is closed, what names the person is left under the subject's key alone, or destroyed."""
        state = {**{name: entry[name] for name in _STATE}, **changes}
        key, status, vault = entry["request"], RequestStatus(state["status"]), transaction.vault
        if who:
            vault.put_sealed(entry["keeper"], f"request/{key}", asdict(who))
            state["about"] = self._about(who)
            if stale := sorted({*_leads(entry.fields)} - {*_leads(state)}):
                state["clears"] = stale
        if status.closed and not entry["closed"]:
            state["closed"], who = date.today().isoformat(), self.who(transaction, entry)
            if status is RequestStatus.DONE and who.subject_ids:
                state["keeper"] = subject_ref(self.ledger, who.subject_ids[0])
                vault.put_sealed(state["keeper"], f"request/{key}", asdict(who))
            vault.shred_locator(_stand_in(key))
        return _append(transaction, **state)

    def strike_out(self, transaction: Transaction, entry: Entry) -> None:
        """Its dates and outcomes stay in the log, under no reference."""
        key = entry["request"]
        transaction.vault.drop(entry["keeper"], f"request/{key}")
        transaction.vault.shred_locator(_stand_in(key))
        transaction.vault.shred_locator(key)
        clears = [f"request/{key}", *_leads(entry.fields)]
        transaction.append("request_expiry", request=key, subjects=[key], clears=clears)

    def _about(self, who: Who) -> dict[str, list[str]]:
        return {
            "ids": [subject_ref(self.ledger, each) for each in who.subject_ids],
            "emails": [self.ledger.lookup.reference("email", who.email.casefold())] if who.email else [],
        }


def unname_requests(transaction: Transaction, refs: Sequence[str]) -> None:
    """Destroy what names a subject in its requests, and in unresolved ones from the same email."""
    own = [entry for ref in refs for entry in transaction.facts_under(f"asked/{ref}")]
    emails = {email for entry in own for email in entry["about"]["emails"]}
    alike = [entry for email in emails for entry in transaction.facts_under(f"asked/{email}")]
    for entry in own + [entry for entry in alike if not entry["about"]["ids"]]:
        transaction.vault.drop(entry["keeper"], f"request/{entry['request']}")
        transaction.vault.shred_locator(_stand_in(entry["request"]))


def _leads(state: Mapping[str, Any]) -> list[str]:
    return [f"asked/{ref}/{state['request']}" for ref in (*state["about"]["ids"], *state["about"]["emails"])]


def _stand_in(key: str) -> str:
    return f"{key}.who"


def _append(transaction: Transaction, **state: Any) -> Entry:
    return transaction.append(
        "request", subjects=[state["request"]], sets=[f"request/{state['request']}", *_leads(state)], **state
    )
