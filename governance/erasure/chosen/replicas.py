"""Which other replicas may hold a chosen memory's words, and which of them have answered for it.

Each replica has its own history and chat turns. One that has added anything for the owner may have a turn
that repeats the memory. It answers by erasing the same memories, or by giving the memory the same new text.
"""

from collections.abc import Iterator, Sequence

from ....adapters.calls import Effect
from ....ledger.transaction import View
from ...log.entries import ReceiptEntry, WriteEntry
from ...log.reports import StoreReport, Verdict
from ...state.subject_log import SubjectLog, first_hand_reports
from ...stores.governed import GovernedStore
from ..instances import unread_instances
from ..memories import Correction, correction_content, scopes_without_user
from ..observations import OtherInstance
from ..scope import MemorySelection


def unread_replicas(
    view: View, log: SubjectLog, given: Sequence[GovernedStore], chosen: MemorySelection
) -> Iterator[OtherInstance]:
    """As `unread_instances`, where `log` is about the chosen memories alone."""
    whole = SubjectLog.read(view, log.refs)
    places = {each.place for each in chosen.with_turns}
    reports = {
        instance: (receipt.index, report)
        for receipt in _for_the_same(view, whole, chosen)
        for instance, report in first_hand_reports(receipt)
        if not places or _turns_in(report)
    }
    signs = {
        each.instance: each.index
        for each in _adds_with_turns(view, whole, chosen)
        if each.place in places and each.instance not in reports  # What was said there since is new.
    }
    return unread_instances(view, log, given, all_places=False, reports=reports, more_signs=signs)


def _for_the_same(view: View, log: SubjectLog, chosen: MemorySelection) -> Iterator[ReceiptEntry]:
    """Yield the receipts that did to all of these memories what is being done now."""
    wanted = chosen.references(view)
    text = correction_content(chosen.text) if isinstance(chosen, Correction) else None
    commitment = view.vault.commitment_to(chosen.owner, text) if text else None
    for receipt in (each for each in log.receipts if bool(each.correction) == bool(text)):
        writes = (log.writes[index].intent for index in _own_writes(receipt) if index in log.writes)
        if any(wanted <= set(each.objects) and (not text or commitment in each.content) for each in writes):
            yield receipt


def _adds_with_turns(view: View, log: SubjectLog, chosen: MemorySelection) -> list[WriteEntry]:
    """Return the adds whose turns may repeat the memories, unless a receipt has cleared those."""
    adds = (each.intent for each in log.writes_with_copies if each.intent.effect is Effect.WRITE)
    if not chosen.subject:
        scopes = scopes_without_user(view, chosen)
        return [each for each in adds if frozenset(each.scopes or ()) in scopes]
    cleared = {
        instance: min(_own_writes(receipt), default=receipt.index if receipt.is_of_erasure else -1)
        for receipt in log.receipts
        for instance, report in first_hand_reports(receipt)
        if _turns_in(report) is Verdict.VERIFIED
    }
    return [each for each in adds if each.index > cleared.get(each.instance, -1)]


def _own_writes(receipt: ReceiptEntry) -> tuple[int, ...]:
    write = receipt.correction.write if receipt.correction else None
    return receipt.deletes if write is None else (write,)


def _turns_in(report: StoreReport) -> Verdict | None:
    return next((each.verdict for each in report.copies if each.name == "messages"), None)
