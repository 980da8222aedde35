"""Which later receipts are about the same data as an earlier one, and whether they replace it."""

from collections.abc import Sequence

from ..log.entries import LogEntry, ReceiptEntry, WriteEntry, of_type, place_of
from ..log.reports import Kind


def objects_of(entry: ReceiptEntry, trail: Sequence[LogEntry]) -> set[str]:
    """Return the references of the memories that a receipt for chosen memories is about."""
    deletes = (each for each in of_type(trail, WriteEntry) if each.index in entry.deletes)
    return {reference for each in deletes for reference in each.objects}


def later_receipts(entry: ReceiptEntry, trail: Sequence[LogEntry]) -> list[ReceiptEntry]:
    """Return the later receipts about the same data, oldest first."""
    objects = objects_of(entry, trail)

    def covers(other: ReceiptEntry) -> bool:
        if Kind.REVIEW in (entry.of, other.of):  # That is about other subjects' data.
            return (entry.of, entry.is_of_mentions) == (other.of, other.is_of_mentions)
        if other.is_of_erasure:
            return True
        if other.of == Kind.STORE_DELETE:
            return not entry.is_of_erasure
        if entry.correction:  # A later correction of the memory answers for it, and so does its erasure.
            corrected = [other.correction.memory] if other.correction else objects_of(other, trail)
            return entry.correction.memory in corrected
        if objects:
            return objects <= objects_of(other, trail)
        return not entry.is_of_subject and other.manifest_hash == entry.manifest_hash  # No delete was sent.

    return [each for each in of_type(trail, ReceiptEntry) if each.index > entry.index and covers(each)]


def is_replaced(entry: ReceiptEntry, later: Sequence[ReceiptEntry]) -> bool:
    """Return whether the later receipts have reported on all that this one doubts."""
    doubted = {place for place, verified in entry.places.items() if not verified}
    later = [each for each in later if set(entry.subjects) <= set(each.subjects)]
    for each in later:
        # A receipt has no report on a retired instance.
        if "retired_instances" in each.not_covered or doubted <= {
            *each.places,
            *map(place_of, each.taken_for_dead),
        }:
            return True
        doubted -= each.places.keys()
    return bool(later) and not doubted
