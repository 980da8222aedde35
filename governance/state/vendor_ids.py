"""The ids by which a vendor can find what a receipt left for it, sealed under the subject's locator key.

They are what the last read-back saw, so a request to the vendor names nothing that was not to be erased.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...adapters.calls import ObjectId
from ...ledger.transaction import Transaction, View
from ..log.entries import ReceiptEntry


@dataclass(frozen=True)
class VendorIds:
    project: str | None = None
    objects: Mapping[str, list[ObjectId]] = field(default_factory=dict)
    """By copy class."""


def keep_vendor_ids(
    transaction: Transaction,
    receipt: ReceiptEntry,
    instance: str,
    project: str | None,
    objects: Mapping[str, Collection[ObjectId]],
) -> None:
    """Seal the ids in place of those of the receipt that this one follows."""
    sealed = {"project": project, "objects": {name: sorted(map(list, ids)) for name, ids in objects.items()}}
    transaction.vault.put_sealed(receipt.subjects[0], _name(receipt, instance), sealed)


def vendor_ids(view: View, receipt: ReceiptEntry, instance: str) -> VendorIds:
    if not (sealed := view.vault.get_sealed(receipt.subjects[0], _name(receipt, instance))):
        return VendorIds()
    objects = {name: [ObjectId(*each) for each in ids] for name, ids in sealed["objects"].items()}
    return VendorIds(sealed["project"], objects)


def _name(receipt: ReceiptEntry, instance: str) -> str:
    return f"vendor/{instance}/{receipt.of if receipt.is_of_subject else receipt.id}"
