"""Why a review kept hits. The reasons are sealed beside its receipt, and go with the person's keys."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..receipts.filing import receipt_entry
from ..subjects import SubjectRef


@dataclass(frozen=True)
class KeptMention:
    key: str
    memory_id: str | None
    store: str
    copy: str
    reason: str = field(repr=False)


def keep_reasons(
    transaction: Transaction, ref: SubjectRef, certificate_id: str, kept: Iterable[KeptMention]
) -> None:
    if reasons := list(map(asdict, kept)):
        transaction.vault.put_sealed(ref, f"kept/{certificate_id}", reasons)


def kept_mentions(ledger: Ledger, certificate_id: str) -> list[KeptMention]:
    """Return what a review kept, and why. There is nothing left to return once the watch has ended."""
    with ledger.read() as view:
        entry = receipt_entry(view, certificate_id)
        sealed = view.vault.get_sealed(entry.subjects[0], f"kept/{entry.id}")
    return [KeptMention(**each) for each in sealed or ()]
