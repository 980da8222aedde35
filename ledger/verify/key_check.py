"""Checking the subjects' keys against the log: none is gone without an erasure, and none is left over."""

from collections.abc import Iterator

from ..errors import LedgerUnavailableError
from ..transaction import Reader, View
from .faults import Fault

_PAGE = 5000
_MAX_SLOTS = 2**40
_CUT_SHORT = "the subject keys end before the last one that was given out"
_MISCOUNTED = "the count of the keys that were given out disagrees with the subjects' rows"
_WIPED = "a subject's key was destroyed, and no erasure is recorded"


def key_faults(read: Reader) -> Iterator[Fault]:
    """Yield the faults in the subject keys.

    The subjects' rows are read before the slots, because a key is destroyed before its row lets go of it.
    """
    with read() as view:
        (claimed,) = view.sql.execute("SELECT next_slot FROM head").fetchone()
        if not isinstance(claimed, int) or not 0 < claimed < _MAX_SLOTS:
            miscounted = Fault("table_altered", None, _MISCOUNTED)
        elif claimed > 1 and not list(view.vault.slots.page(claimed - 1, 1)):
            miscounted = Fault("key_destroyed", None, _CUT_SHORT)
        else:
            miscounted = None
    if miscounted:
        yield miscounted
        return
    if (in_use := _slots_in_use(read, claimed)) is None:
        yield Fault("table_altered", None, _MISCOUNTED)
        return
    for first in range(1, claimed, _PAGE):
        count = min(_PAGE, claimed - first)
        with read() as view:
            page = list(view.vault.slots.page(first, count))
        if len(page) < count:
            yield Fault("key_destroyed", None, _CUT_SHORT)
            return
        with read() as view:  # No older than the slots, so that it has the fence of every tombstone.
            faults = [_fault(view, slot, stored, bool(in_use[slot])) for slot, stored in page]
        yield from filter(None, faults)


def _slots_in_use(read: Reader, claimed: int) -> bytearray | None:
    """Return a flag for each slot that a subject has.

    Return None if a subject has a slot that was never given out, since the next subject would share its
    key.
    """
    query = (
        "SELECT subject, content_slot, locator_slot FROM subjects WHERE subject > ? ORDER BY subject LIMIT ?"
    )
    marks, last = bytearray(claimed), ""
    while True:
        with read() as view:
            page = view.sql.execute(query, (last, _PAGE)).fetchall()
            claimed_by_now = view.vault.slots.next_slot()
        if not page:
            return marks
        for _, *slots in page:
            for slot in slots:
                if slot is None:
                    continue
                if not isinstance(slot, int) or not 0 < slot < claimed_by_now:
                    return None
                if slot < claimed:
                    marks[slot] = 1
        last = page[-1][0]


def _fault(view: View, slot: int, stored: bytes, in_use: bool) -> Fault | None:
    slots = view.vault.slots
    try:
        alive = slots.open(slot, stored)
    except LedgerUnavailableError:
        return Fault("key_destroyed", None, f"the key in slot {slot} does not open")
    if alive:
        stray = f"the key in slot {slot} belongs to nobody: it was restored, or its subject's row was removed"
        return None if in_use else Fault("key_left_over", None, stray)
    erased = slots.erased_in(slot, stored)
    if erased is None or (erased and not _was_fenced(view, erased)):
        return Fault("key_destroyed", None, f"{_WIPED} (slot {slot})")
    return None


def _was_fenced(view: View, subject: str) -> bool:
    return bool(view.fact(f"fence/{subject}")) or any(e.type == "fence" for e in view.trail([subject]))
