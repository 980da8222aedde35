"""The part of a receipt that only a store's vendor can erase.

It follows from what is signed, the store's kind and each reason's code, so a receipt needs no field for it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..log.reports import CopyReport, Derived, ReasonCode, StoreReport, Verdict

VENDORS = {"mem0-platform": "Mem0"}
"""The kinds of store where what is `out_of_reach` for Quietus is out of reach for its operator too."""


@dataclass(frozen=True)
class VendorOnly:
    """One store's copy classes: those that are gone, and those that wait for its vendor."""

    store: str
    instance: str
    vendor: str
    gone: tuple[CopyReport, ...]
    remaining: tuple[CopyReport, ...]


def vendor_only(stores: Iterable[StoreReport]) -> tuple[VendorOnly, ...]:
    return tuple(
        VendorOnly(
            store.name,
            store.instance,
            VENDORS[store.kind],
            tuple(copy for copy in store.copies if copy.verdict is Verdict.VERIFIED),
            remaining,
        )
        for store in stores
        if (remaining := tuple(copy for copy in store.copies if is_vendor_only(store, copy)))
    )


def is_vendor_only(store: StoreReport, copy: CopyReport) -> bool:
    return (
        store.kind in VENDORS
        and copy.verdict is Verdict.STILL_PRESENT
        and (copy.reason or "").partition(":")[0] == ReasonCode.OUT_OF_REACH
    )


def awaits_vendor(stores: Sequence[StoreReport], derived: Derived | None) -> bool:
    """Return whether something is left for a vendor to erase, and all else is verified."""
    if derived and derived.requested and derived.remaining:
        return False
    return bool(vendor_only(stores)) and all(
        store.copies
        and all(copy.verdict is Verdict.VERIFIED or is_vendor_only(store, copy) for copy in store.copies)
        for store in stores
    )
