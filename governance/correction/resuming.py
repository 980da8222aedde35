"""Finishing the corrections that a crash cut short after the new text was written.

The ledger does not keep that text. It has a commitment to it, which shows whether the store's is the same.
If it is not, only whoever asked can say what the memory should be, and `attention` tells them so.
"""

from contextlib import suppress

from ..erasure.memories import correction_content
from ..errors import MemoryChangedError, NotFoundError
from ..log.entries import WriteEntry
from ..receipts.receipt import Receipt
from ..state.corrections import cut_short
from ..state.fence import fence_on
from ..state.holds import holds_on
from ..stores.governed import GovernedStore, known_objects
from ..stores.store_set import StoreSet
from ..two_people import excused
from .procedure import correct, fetch


def finish_corrections(stores: StoreSet) -> list[Receipt]:
    """Finish those that were made in these stores, and return their receipts."""
    receipts: list[Receipt] = []
    for write in cut_short(stores.ledger):
        for governed in (each for each in stores if write.instance in each.instances):
            with suppress(MemoryChangedError, NotFoundError), excused():
                receipts += filter(None, [_finish(stores, governed, write)])
    return receipts


def _finish(stores: StoreSet, governed: GovernedStore, write: WriteEntry) -> Receipt | None:
    owner = write.subjects[0]
    with stores.ledger.read() as view:
        memory = known_objects(view, owner, governed.place).get(write.objects[0])
        if not memory or fence_on(view, owner) or holds_on(view, write.subjects, write.objects):
            return None
    text = fetch(governed, memory).text or ""
    with stores.ledger.read() as view:
        if view.vault.commitment_to(owner, correction_content(text)) != write.content[0]:
            return None
    return correct(stores, memory.id, text, text, store=governed.name)
