"""Looking again, after a scrub, at the erasures that only leftover bytes had kept from `verified`."""

from collections.abc import Sequence
from contextlib import suppress

from ...ledger import QuietusError
from ..attention.again import erase_again
from ..attention.outstanding import open_receipts
from ..attention.second_looks import looks_together
from ..log.entries import ReceiptEntry, place_of
from ..log.reports import Verdict
from ..receipts.filing import receipt_by_id, sealed_openings
from ..state.storage.scrubs import awaits_scrub
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet


def recheck_waiting(
    stores: StoreSet, scrubbed: Sequence[GovernedStore], timeout: float
) -> dict[GovernedStore, list[Verdict]]:
    """Return, for each of the scrubbed stores, the new verdicts of the erasures that waited for it.

    Whole subjects are rechecked in one batch. Erased memories have no recheck, so their erasure is repeated.
    """
    ledger = stores.ledger
    verdicts: dict[GovernedStore, list[Verdict]] = {each: [] for each in scrubbed}
    subjects: dict[str, set[GovernedStore]] = {}
    for entry in open_receipts(ledger) if scrubbed else ():
        if not (awaited := [each for each in scrubbed if _waited_for(each, entry)]):
            continue
        if entry.is_of_subject:
            with ledger.read() as view:
                openings = sealed_openings(view, entry)
            if openings and (subject := entry.subject_named(openings.subject_id)):
                subjects.setdefault(subject, set()).update(awaited)
            continue
        with suppress(QuietusError):  # As under a hold. The receipt stays among what needs attention.
            verdict = erase_again(stores, receipt_by_id(ledger, entry.id), timeout).verdict
            for governed in awaited:
                verdicts[governed].append(verdict)
    for look in looks_together(stores, subjects, erase=False, timeout=timeout):
        for governed in subjects[look.subject]:
            verdicts[governed].append(look.verdict)
    return verdicts


def _waited_for(governed: GovernedStore, receipt: ReceiptEntry) -> bool:
    there = (each for each in receipt.stores if place_of(each.instance) == governed.place)
    return any(awaits_scrub(governed, each, of_subject=receipt.is_of_subject) for each in there)
