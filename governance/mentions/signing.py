"""A review's verdict and its receipt.

The verdict is the erasure's own `decide`, where a row counts as remaining unless a reviewer has kept it. Any
instance of a store may hold a bystander's words, so each one that no review has read makes the receipt
`unknown`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from msgspec import to_builtins

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..erasure.instances import every_unread_instance, stores_not_read
from ..erasure.observations import CopyObservations, Observation, Observations, StoreObservations
from ..erasure.reasons import Reason
from ..erasure.run import trial_fact
from ..erasure.verdict import Decision, StoreVerdict, decide
from ..log.entries import ReceiptEntry, of_type, read_trail
from ..log.reports import CopyReport, Kind, ReasonCode, StoreReport, Verdict
from ..receipts.features.review import signed_terms
from ..receipts.filing import file_receipt, require_signed
from ..receipts.ids import salted_hash
from ..receipts.receipt import Receipt
from ..state.fence import fence_on
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..two_people import caller, clearance
from .changes import Changes
from .earlier import Answers, awaits_scrub, earlier_answers
from .hits import identity
from .model import Findings, Hit, Review
from .reasons import KeptMention, keep_reasons
from .terms import Terms, require_terms

_MOST_CITED = 1000
_NOT_COVERED = ("other_wordings", "deleted_rows_in_files")
_COVERED = ("mentions_in_other_subjects", "rows_without_a_user")
_SENTENCES = {
    ReasonCode.REMAINS: "some hits were not reviewed, or have changed since they were shown. Review them",
    ReasonCode.HELD: "a legal hold keeps some hits. Review them again when it has ended",
    ReasonCode.FAILED: "the store, or the write gate, raised {}. Put that right, then review again",
    ReasonCode.TIMED_OUT: "the store was not read to its end in time. Try again, with a longer timeout",
    ReasonCode.NO_READ_BACK: "Quietus cannot search this. Search it with the store's own tools",
    ReasonCode.NOT_LISTED: "this store lists one user at a time, so rows with no user were not read, nor "
    "were users that neither it nor the ledger names. Search those with the store's own tools",
    ReasonCode.HIDDEN_ERRORS: "this backend is not known to list every row. Use a tested backend",
    ReasonCode.NOT_READ: "this instance has rows of its own, and no review for these terms has read them "
    "since its last write. Search and review where it runs too. "
    "If it is destroyed, run `quietus store retire {}`",
    ReasonCode.UNSCRUBBED_FILES: "the backend's files keep the earlier form of changed rows. "
    "Run `quietus scrub`",
}


@dataclass(frozen=True)
class Reviewed:
    """What a review has found and done."""

    before: Findings
    after: Findings
    decisions: Mapping[str, Review]
    changes: Mapping[GovernedStore, Changes]
    terms: Terms | None
    since: int = 0
    """The log's size when the last look began."""

    def decided(self, action: str) -> list[Hit]:
        actions = {key: each.action for key, each in self.decisions.items()}
        return [hit for hit in self.before.hits if actions.get(hit.mention.key) == action]

    @cached_property
    def kept(self) -> list[Hit]:
        """The hits that a reviewer has kept, and that are still there."""
        there = {row for hit in self.after.hits for row in _rows(hit)}
        return [hit for hit in self.decided("keep") if _rows(hit) & there]

    @cached_property
    def open(self) -> dict[tuple[GovernedStore, str, str], tuple[Hit, Reason]]:
        """By store, class and id: each row that remains and was not kept, with its hit and why it remains."""
        kept = {(hit.governed, identity(row)) for hit in self.decided("keep") for row in hit.rows}
        obstacles = {
            row: obstacle
            for hit in self.before.hits
            if (obstacle := self.changes[hit.governed].obstacles.get(hit.mention.key))
            for row in _rows(hit)
        }
        found = {}
        for hit in self.after.hits:
            plain = Reason(ReasonCode.HELD if hit.mention.held else ReasonCode.REMAINS)
            for row in (each for each in hit.rows if (hit.governed, identity(each)) not in kept):
                key = hit.governed, row.copy, row.id
                found[key] = hit, obstacles.get(key, plain)
        return found

    @property
    def receipts(self) -> list[Receipt]:
        return [receipt for each in self.changes.values() for receipt in each.receipts]

    @property
    def counts(self) -> dict[str, int]:
        left = Counter({hit.mention.key: reason.code for hit, reason in self.open.values()}.values())
        current = {hit.mention.key for hit in self.before.hits}
        return {
            "found": len(self.before.hits),
            "redacted": sum(map(self._is_gone, self.decided("redact"))),
            "erased": sum(map(self._is_gone, self.decided("erase"))),
            "kept": len(self.kept),
            "held": left[ReasonCode.HELD],
            "unreviewed": left[ReasonCode.REMAINS],
            "failed": left.total() - left[ReasonCode.HELD] - left[ReasonCode.REMAINS],
            "outdated": len(self.decisions.keys() - current),
        }

    def _is_gone(self, hit: Hit) -> bool:
        doubt = self.after.classes[hit.governed].get(hit.mention.copy)
        was_read = not doubt or doubt.code in (ReasonCode.NOT_LISTED, ReasonCode.UNREADABLE)
        return was_read and _rows(hit).isdisjoint(self.open)


def gaps_of(stores: Sequence[GovernedStore], found: Findings, *, every_store: bool) -> list[str]:
    """Return a sentence for each thing that a scan did not read."""
    nothing = Reviewed(empty := Findings([], found.classes), empty, {}, {}, None)
    with stores[0].ledger.read() as view:
        decision = _decide(view, nothing, {}, every_store)
    return [f"{each}." for each in _explanations(_reports(decision, nothing))]


def sign(
    ledger: Ledger,
    person: Person,
    reviewed: Reviewed,
    requested_by: str,
    every_store: bool,
    extra: Mapping[str, Any],
) -> Receipt:
    terms, actor = reviewed.terms, actor_fields()
    cited = [each.certificate.certificate_id for each in reviewed.receipts[:_MOST_CITED]]
    block = {**reviewed.counts, "receipts": cited, "terms": signed_terms(terms.folded) if terms else None}
    read = [governed.instance for governed in reviewed.after.classes]
    ledger.flush()
    answers = earlier_answers(ledger, person, read, partial(_commits_to, terms)) if terms else {}
    for governed, changes in reviewed.changes.items():
        if not changes.bytes_doubt and awaits_scrub(governed, person):
            changes.bytes_doubt = Reason(ReasonCode.UNSCRUBBED_FILES)
    keys = sorted(hit.mention.key for hit in reviewed.before.hits)
    called = any(reviewed.decided(action) for action in ("redact", "erase"))
    if not caller().must_ask and called:
        actor |= clearance(ledger)

    def file(transaction: Transaction) -> Receipt:
        decision = _decide(transaction, reviewed, answers, every_store)
        relied_on = [entry for entry, report in answers.values() if report in decision.other_instances]
        require_signed(ledger, transaction, [each.index for each in relied_on])
        reports, trail = _reports(decision, reviewed), read_trail(transaction, person.refs)
        earlier = [e.id for e in of_type(trail, ReceiptEntry) if e.review and e.is_of_mentions == bool(terms)]
        receipt = file_receipt(
            ledger,
            transaction,
            person.ids[0],
            requested_by,
            # The receipt seals the id again, and only the end of a watch destroys that.
            sets=[f"watch/{ref}" for ref in _unwatched(transaction, person)],
            found_by_id={},
            subjects=list(person.refs),
            kind=Kind.REVIEW,
            of=Kind.REVIEW,
            follows=earlier[-1] if earlier else None,
            verdict=Verdict.worst(each.verdict for each in reports),
            data_found=bool(keys or reviewed.after.hits),
            downstream={
                "called": called,
                "ok": not any(each.obstacles for each in reviewed.changes.values()) if called else None,
                "error": "; ".join(_explanations(reports)) or None,
            },
            stores=to_builtins(reports),
            read=[],  # It has read back none of the person's own data.
            not_covered=list(dict.fromkeys(_not_covered(transaction, reviewed, decision))),
            issued_at=_now(),
            manifest_hash=ledger.lookup.digest("manifest", json.dumps([person.refs, keys])).hex(),
            review={**block, "read": read, "since": reviewed.since, "relies_on": [e.id for e in relied_on]},
            **{**actor, **extra},
        )
        keep_reasons(transaction, person.refs[0], receipt.certificate.certificate_id, _kept(reviewed))
        return receipt

    return ledger.commit(file)


def commits_to(receipt: Receipt, terms: Iterable[str]) -> bool:
    """Whether a review's receipt is for just these terms. It must be a copy that names the person."""
    return _commits_to(Terms(require_terms(terms)), receipt)


def _commits_to(terms: Terms, receipt: Receipt) -> bool:
    signed, salt = receipt.features.get("review", {}).get("terms"), receipt.certificate.salt
    return bool(signed and salt and salted_hash(salt, "terms", signed_terms(terms.folded)) == signed)


def _unwatched(transaction: Transaction, person: Person) -> list[str]:
    """Return the references of an erased person whose watch has ended, ready for a new one."""
    refs = [e for e in person.refs if fence_on(transaction, e) and not transaction.fact(f"watch/{e}")]
    for ref in refs:
        transaction.vault.put_sealed(ref, "aliases", person.ids)
    return list(refs)


def _rows(hit: Hit) -> set[tuple[GovernedStore, str, str]]:
    return {(hit.governed, row.copy, row.id) for row in hit.rows}


def _kept(reviewed: Reviewed) -> Iterator[KeptMention]:
    for each in (hit.mention for hit in reviewed.kept):
        reason, terms = reviewed.decisions[each.key].reason or "", reviewed.terms
        yield KeptMention(
            each.key, each.memory_id, each.store, each.copy, terms.redact(reason) if terms else reason
        )


def _decide(view: View, reviewed: Reviewed, answers: Answers, every_store: bool) -> Decision:
    stores = list(reviewed.after.classes)
    reports = {instance: (entry.index, report) for instance, (entry, report) in answers.items()}
    return decide(
        Observations(
            tuple(_observations(view, reviewed, governed) for governed in stores),
            tuple(every_unread_instance(view, stores, reports, all_places=every_store)),
        )
    )


def _observations(view: View, reviewed: Reviewed, governed: GovernedStore) -> StoreObservations:
    before = Counter(
        copy for at, copy, _ in {row for hit in reviewed.before.hits for row in _rows(hit)} if at is governed
    )
    copies = []
    for name, doubt in reviewed.after.classes[governed].items():
        left = [why for (at, copy, _), (_, why) in reviewed.open.items() if (at, copy) == (governed, name)]
        after = Observation(len(left), left[0]) if left else Observation(None if doubt else 0, doubt)
        found = before[name] or (None if reviewed.before.classes[governed].get(name) else 0)
        copies.append(CopyObservations(name, (found,), after, filters_exactly=True))
    if (changes := reviewed.changes.get(governed)) and changes.bytes_doubt:
        copies.append(CopyObservations("file_bytes", (), Observation(None, changes.bytes_doubt)))
    store = governed.store
    return StoreObservations(
        governed.name,
        store.kind,
        governed.instance,
        governed.place,
        tuple(copies),
        lists_completely=True,
        untested=store.untested,
        passed_trial=bool(store.untested and view.fact(trial_fact(governed))),
    )


def _reports(decision: Decision, reviewed: Reviewed) -> list[StoreReport]:
    reports = []
    for verdict, governed in zip(decision.stores, reviewed.after.classes, strict=True):
        copies = (*_copies(verdict), *_unverified_changes(reviewed.changes.get(governed)))
        worst, version = Verdict.worst(each.verdict for each in copies), governed.store.version
        reports.append(
            StoreReport(verdict.name, verdict.kind, verdict.instance, worst, copies, version, _now())
        )
    for each in decision.other_instances:
        if isinstance(each, StoreVerdict):
            each = StoreReport(each.name, each.kind, each.instance, each.verdict, _copies(each))
        reports.append(each)
    return reports


def _copies(store: StoreVerdict) -> tuple[CopyReport, ...]:
    return tuple(
        CopyReport(each.name, each.found_before, each.remaining, each.verdict, _sentence(each.reason))
        for each in store.copies
    )


def _unverified_changes(changes: Changes | None) -> Iterator[CopyReport]:
    """Yield the worst of the changed memories' receipts, which answer for copies that no scan reads."""
    receipts = changes.receipts if changes else []
    if open_ones := [each for each in receipts if each.verdict is not Verdict.VERIFIED]:
        worst = Verdict.worst(each.verdict for each in open_ones)
        first = next(each for each in open_ones if each.verdict is worst)
        reasons = (copy.reason for store in first.stores for copy in store.copies if copy.reason)
        code = next(reasons, ReasonCode.REMAINS).partition(":")[0]
        reason = f"{code}: not every change is verified. See the receipt {first.certificate.certificate_id}"
        yield CopyReport("changed_memories", len(receipts), None, worst, reason)


def _sentence(reason: Reason | None) -> str | None:
    if reason and reason.code in _SENTENCES:
        return f"{reason.code}: {_SENTENCES[reason.code].format(reason.detail)}"
    return str(reason).replace("forget again", "review again") if reason else None


def _explanations(reports: Sequence[StoreReport]) -> Iterator[str]:
    classes: dict[tuple[str, str], list[str]] = {}
    for store in reports:
        for copy in store.copies:
            if copy.reason:
                classes.setdefault((store.name, copy.reason), []).append(copy.name)
    return (f"{name} ({', '.join(names)}) {reason}" for (name, reason), names in classes.items())


def _not_covered(view: View, reviewed: Reviewed, decision: Decision) -> Iterator[str]:
    yield from _NOT_COVERED if reviewed.terms else ()
    for store in (governed.store for governed in reviewed.after.classes):
        covered = () if not reviewed.terms else _COVERED if store.scanning else _COVERED[:1]
        yield from (name for name in store.not_covered if name not in covered)
    yield from ["retired_instances"] * decision.relies_on_retirement
    yield from ["ephemeral_instances"] * decision.relies_on_ephemeral
    if stores_not_read(view, [each.instance for each in (*decision.stores, *decision.other_instances)]):
        yield "other_stores"


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
