"""Recording that a read outside an erasure has found an erased subject's data.

Without the entry, an erasure elsewhere would go on citing the receipt that had verified this instance.
"""

from collections.abc import Mapping, Sequence

from ...ledger.transaction import Transaction
from ..log.reports import Verdict
from ..stores.governed import GovernedStore
from ..subjects import SubjectRef
from .subject_log import SubjectLog


def record_sighting(governed: GovernedStore, refs: Sequence[SubjectRef], found: Mapping[str, int]) -> None:
    """Record the counts by copy class, if they contradict the last report on the instance."""

    def append(transaction: Transaction) -> None:
        fields = {"of": "sighting", "found": dict(found), "shown": True, "missed": [], "visible": {}}
        transaction.append("inventory", subjects=list(refs), instance=governed.instance, **fields)

    if not any(found.values()):
        return
    with governed.ledger.read() as view:
        log = SubjectLog.read(view, refs)
    at, report = log.last_reports.get(governed.instance, (-1, None))
    if report and report.verdict is Verdict.VERIFIED and log.last_sightings.get(governed.instance, -1) < at:
        governed.ledger.commit(append)
