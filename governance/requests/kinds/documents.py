"""The answers that are documents: an access export, and the record of reads. Quietus keeps no copy."""

from collections.abc import Callable
from dataclasses import replace

from ....ledger import Ledger
from ...export import Export, export, read_export
from ...log.entries import ReaderEntry, read_facts
from ...reads import record_report
from ...stores.store_set import StoreSet
from ..answers import Answer, Obstacle
from ..model import Request, RequestKind, RequestStatus
from ..reads_report import ReadsReport

Deliver = Callable[[Answer], None]


def has_read_log(ledger: Ledger) -> bool:
    with ledger.read() as view:
        return bool(read_facts(view, "read_log", ReaderEntry))


def document_for(
    stores: StoreSet, request: Request, timeout: float, *, for_review: bool = False
) -> Export | ReadsReport:
    """Return the request's document. One that is only reviewed is not put on the person's record."""
    person = stores.person(request.subject_ids)
    if request.kind is RequestKind.READS:
        report = ReadsReport.of(stores, person)
        if report.complete and not for_review:
            record_report(stores.ledger, person, report.reads)
        return report
    return (read_export if for_review else export)(stores, person, timeout)


def hand_over(stores: StoreSet, found: Answer, timeout: float, deliver: Deliver | None) -> Answer:
    found = replace(found, export=(made := document_for(stores, found.request, timeout)))
    if not made.complete:
        return found.stopped_by(Obstacle.EXPORT_INCOMPLETE)
    if not deliver:
        return found.stopped_by(Obstacle.EXPORT_WAITS)
    done = replace(found, request=replace(found.request, status=RequestStatus.DONE))
    deliver(done)
    return done
