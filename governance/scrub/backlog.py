"""What a store's next scrub is for, and which legal holds stand against it.

A scrub cannot spare one person's bytes. So it waits for any hold on someone whose rows there were deleted
or overwritten since the last scrub. A hold on anyone else keeps only live rows, which a scrub keeps too.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from ...adapters.calls import Status
from ...ledger.transaction import View
from ..attention.sequels import objects_of
from ..log.entries import HoldEntry, ReceiptEntry, ScrubEntry, read_facts
from ..log.seals import converted_fact
from ..receipts.filing import newest_receipts
from ..state.holds import holds_on, tag_holds
from ..state.storage.scrubs import awaits_scrub, last_scrub, reports_on, row_classes, was_gone_by
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore
from ..subjects import SubjectRef

_Person = tuple[SubjectRef, ...]


@dataclass(frozen=True)
class Backlog:
    erasures: int
    """How many people had some or all of their data erased from the store since its last scrub."""
    holds: list[str]
    read_at: int
    """The log's size when the reading began."""
    is_due: bool
    """There are such erasures, or rows have been sealed since, and may have left their words behind."""

    @classmethod
    def read(cls, governed: GovernedStore) -> Self:
        ledger = governed.ledger
        ledger.flush()
        with ledger.read() as view:
            size, last = view.size(), last_scrub(view, governed)
            sealed = view.fact(converted_fact(governed.place))
        since = last.since if last else 0
        receipts: dict[_Person, list[ReceiptEntry]] = defaultdict(list)
        for each in takewhile(lambda each: each.index >= since, newest_receipts(ledger)):
            if not each.probe and reports_on(governed, each) and (each.data_found or _asks(governed, each)):
                receipts[each.subjects].append(each)
        due, holds = 0, list[str]()
        for person, theirs in receipts.items():
            with ledger.read() as view:
                if _is_due(view, governed, last, theirs):
                    due += 1
                    holds += holds_on(view, person)
        is_due = bool(due or (sealed and sealed.index >= since))
        holds += _holds_on_deleted_rows(governed, since) if is_due else ()
        return cls(due, list(dict.fromkeys(holds)), size, is_due)


def _is_due(
    view: View, governed: GovernedStore, last: ScrubEntry | None, receipts: Sequence[ReceiptEntry]
) -> bool:
    """Whether a scrub would do more for one person than the last did. Their receipts come newest first."""
    log = SubjectLog.read(view, receipts[0].subjects)
    for each in receipts:
        if each.downstream.called and not each.is_of_subject and not _is_repeat(governed, log, last, each):
            return True
    if not (receipts := [each for each in receipts if each.is_of_subject]):
        return False
    if any(_asks(governed, each) for each in receipts if not last or each.index > last.index):
        return True
    if last and was_gone_by(view, log, governed, last.since):
        # If another instance's scrub has not helped, this one may have files of its own at the same path.
        own = (each for each in reports_on(governed, receipts[0]) if each.instance == governed.instance)
        is_news = last.instance != governed.instance and receipts[0].index > last.index
        return is_news and any(awaits_scrub(governed, each) for each in own)
    return any(each.downstream.called for each in receipts) or was_gone_by(view, log, governed, view.size())


def _asks(governed: GovernedStore, receipt: ReceiptEntry) -> bool:
    """Whether a subject's erasure was left waiting for a scrub, however long ago their rows were deleted.

    A store may be unable to tell that an earlier scrub reached them. A recheck never asks: one follows
    every scrub, so a trace that no scrub removes would make each one due.
    """
    reports = reports_on(governed, receipt) if receipt.is_of_subject and receipt.downstream.called else ()
    return any(awaits_scrub(governed, each) for each in reports)


def _is_repeat(
    governed: GovernedStore, log: SubjectLog, last: ScrubEntry | None, receipt: ReceiptEntry
) -> bool:
    """Whether an erasure of memories found no row, and only repeated one from before the last scrub."""
    rows = row_classes(governed, of_subject=False)
    copies = (copy for each in reports_on(governed, receipt) for copy in each.copies)
    if not last or any(copy.found_before != 0 for copy in copies if copy.name in rows):
        return False
    earlier = (each for each in log.receipts if each.index < last.since and each.deletes)
    erased = {reference for each in earlier for reference in objects_of(each, log.entries)}
    return objects_of(receipt, log.entries) <= erased


def _holds_on_deleted_rows(governed: GovernedStore, since: int) -> list[str]:
    """Return the holds on people whose rows the application has deleted or overwritten since an index."""
    with governed.ledger.read() as view:
        by_tag = bool(tag_holds(view))
        held = {ref for hold in read_facts(view, "hold", HoldEntry) for ref in hold.subjects}
    if by_tag:  # Anyone's rows may bear the tag.
        writes = (each for each in governed.ledger.entries(since) if each.type == "write")
        held.update(SubjectRef(ref) for each in writes if each["effect"] != "write" for ref in each.subjects)
    holds = []
    for ref in sorted(held):
        with governed.ledger.read() as view:
            sent = SubjectLog.read(view, [ref], since).writes.values()
            intents = (each.intent for each in sent if each.status is not Status.REJECTED)
            if any(each.effect.destroys and each.place == governed.place for each in intents):
                holds += holds_on(view, [ref])
    return holds
