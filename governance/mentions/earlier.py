"""What earlier reviews say of what this one cannot read: other instances, and the bytes of changed rows.

Any write may bring a new mention. So a review answers for its instance only until the next write there, and
only for the same person and the same terms.
"""

import dataclasses
from collections.abc import Callable, Collection

from ...ledger import Ledger
from ..log.entries import OutcomeEntry, ReceiptEntry, WriteEntry, of_type, parse_as, read_entry, read_trail
from ..log.reports import ReasonCode, StoreReport
from ..receipts.filing import receipt_by_id
from ..receipts.receipt import Receipt
from ..state.storage.scrubs import last_scrub
from ..stores.governed import GovernedStore
from ..stores.person import Person

Answers = dict[str, tuple[ReceiptEntry, StoreReport]]
_LEFT_IN_FILES = {ReasonCode.UNSCRUBBED_FILES, ReasonCode.OUT_OF_REACH}


def earlier_answers(
    ledger: Ledger, person: Person, here: Collection[str], has_same_terms: Callable[[Receipt], bool]
) -> Answers:
    """Return, by instance, the last review that read it and still holds, with its report."""
    with ledger.read() as view:
        receipts = of_type(read_trail(view, person.refs), ReceiptEntry)
    last = {
        instance: (entry, dataclasses.replace(report, instance=instance))
        for entry in receipts
        if entry.review and entry.is_of_mentions and set(entry.subjects) == set(person.refs)
        for instance, report in zip(entry.review.read, entry.stores, strict=False)
        if instance not in here and has_same_terms(receipt_by_id(ledger, entry.id))
    }
    return {instance: each for instance, each in last.items() if _still_holds(ledger, each[0], instance)}


def awaits_scrub(governed: GovernedStore, person: Person) -> bool:
    """Whether a review about the person has left old rows in the store's files, and no scrub has followed."""
    with governed.ledger.read() as view:
        scrub = last_scrub(view, governed)
        receipts = of_type(read_trail(view, person.refs, scrub.index if scrub else 0), ReceiptEntry)
    reports = (report for each in receipts if each.review for report in each.stores)
    return governed.may_be_rebuilt and any(
        each.instance == governed.instance and each.reason_codes & _LEFT_IN_FILES for each in reports
    )


def _still_holds(ledger: Ledger, review: ReceiptEntry, instance: str) -> bool:
    """Whether no write to the instance has been under way since the review's last pass began."""
    assert review.review
    with ledger.read() as view:
        if any(parse_as(each, WriteEntry).instance == instance for each in view.unsettled()):
            return False
    for entry in ledger.entries(min(review.review.since, review.index)):
        if entry.type == "restore":  # It may have lost writes.
            return False
        if entry.type == "write" and parse_as(entry, WriteEntry).instance == instance:
            return False
        if entry.type == "outcome" and (write := parse_as(entry, OutcomeEntry).settles) < review.review.since:
            with ledger.read() as view:
                if read_entry(view, write, WriteEntry).instance == instance:
                    return False
    return True
