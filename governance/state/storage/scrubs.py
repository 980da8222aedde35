"""Whose deleted rows a scrub has reached.

A scrub reaches only rows that were already deleted when it began. An erasure's own deletes are not all in
the log, and one that timed out may land late. So the proof is a receipt from before the scrub that found
the subject gone from that place, with no sign of a row of theirs there since.
"""

from collections.abc import Iterable

from ....adapters.calls import Status
from ....ledger.transaction import View
from ...log.entries import (
    ControlEntry,
    InventoryEntry,
    OutcomeEntry,
    ReceiptEntry,
    ScrubEntry,
    of_type,
    place_of,
    read_fact,
    read_facts,
)
from ...log.reports import StoreReport, Verdict
from ...stores.governed import GovernedStore
from ..subject_log import SubjectLog


def scrub_fact(governed: GovernedStore) -> str:
    """Return the fact that the store's last scrub set. A store that each host has is scrubbed on each."""
    return f"scrub/{governed.instance if governed.is_per_host else governed.place}"


def last_scrub(view: View, governed: GovernedStore) -> ScrubEntry | None:
    """Return the store's last scrub, unless a restore has since lost the writes that came after it."""
    scrub = read_fact(view, scrub_fact(governed), ScrubEntry)
    return scrub if scrub and not view.facts_since("restore", scrub.index) else None


def was_scrubbed_since(view: View, instance: str, index: int) -> bool:
    scrub = read_fact(view, f"scrub/{place_of(instance)}", ScrubEntry)
    return bool(scrub and scrub.index > index)


def shows_rows_gone(governed: GovernedStore, report: StoreReport, *, of_subject: bool = True) -> bool:
    """Whether a report verifies every class of the store's that an erasure itself can empty."""
    rows = row_classes(governed, of_subject=of_subject)
    verified = {each.name for each in report.copies if each.verdict is Verdict.VERIFIED}
    return bool(rows) and rows <= verified


def awaits_scrub(governed: GovernedStore, report: StoreReport, *, of_subject: bool = True) -> bool:
    """Whether the erased rows are gone, and only what they left keeps the report from `verified`."""
    return report.verdict is not Verdict.VERIFIED and shows_rows_gone(governed, report, of_subject=of_subject)


def row_classes(governed: GovernedStore, *, of_subject: bool = True) -> set[str]:
    """Return the names of the classes that the erasure of a subject, or else of memories, can empty."""
    classes = governed.store.copies() if of_subject else governed.store.memory_copies()
    return {copy.name for copy in classes if not (copy.residue or copy.remedy)}


def reports_on(governed: GovernedStore, receipt: ReceiptEntry) -> list[StoreReport]:
    """Return what a receipt says at first hand of the storage that this store's scrub rewrites."""
    return [
        each for each in receipt.stores if each.instance in receipt.read and _is_at(governed, each.instance)
    ]


def was_gone_by(view: View, log: SubjectLog, governed: GovernedStore, size: int) -> bool:
    """Whether the subject's last row in the store was deleted before the log reached this size."""
    earlier = (each for each in reversed(log.receipts) if each.index < size and each.is_of_subject)
    for receipt in (each for each in earlier if set(log.refs) <= set(each.subjects)):
        if any(shows_rows_gone(governed, each) for each in reports_on(governed, receipt)):
            return not any(index > receipt.index for index in _signs_of_rows(view, log, governed))
    return False


def _signs_of_rows(view: View, log: SubjectLog, governed: GovernedStore) -> Iterable[int]:
    """Yield the index of each entry until which the store may have had a row of the subject's."""
    rows = row_classes(governed)
    for intent, outcome in log.writes.values():
        if intent.place == governed.place and not (outcome and outcome.status is Status.REJECTED):
            yield outcome.index if outcome else view.size()
    for inventory in of_type(log.entries, InventoryEntry):
        if inventory.place == governed.place and rows & inventory.found.keys():
            yield inventory.index
    yield from (each.index for each in of_type(log.entries, ControlEntry) if each.place == governed.place)
    for outcome in read_facts(view, "unattributed", OutcomeEntry):  # A write that may be anyone's.
        if any(name.startswith(f"unattributed/{governed.place}-") for name in outcome.sets):
            yield outcome.index


def _is_at(governed: GovernedStore, instance: str) -> bool:
    return instance == governed.instance if governed.is_per_host else place_of(instance) == governed.place
