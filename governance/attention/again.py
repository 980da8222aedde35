"""Repeating what a receipt was about, and never more: the same ids or memories, in the same stores.

Each step is taken once. If a later receipt has replaced this one, that receipt is the answer.
"""

from collections.abc import Callable
from contextlib import nullcontext

from ..erasure.memories import select
from ..erasure.procedure import erase
from ..erasure.recheck import recheck
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import InvalidInputError
from ..log.entries import ReceiptEntry, read_trail
from ..log.reports import Kind
from ..receipts.receipt import Receipt
from ..requests.rechecked import close_answered
from ..state.fence import ReadmittedError
from ..state.lease import Lease
from ..stores.governed import GovernedStore, known_objects
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..two_people import excused
from .sequels import objects_of, sequel_of


def erase_again(stores: StoreSet, receipt: Receipt, timeout: float) -> Receipt:
    def step(entry: ReceiptEntry) -> Receipt:
        if not (repeat := repetition(stores, receipt, entry)):
            raise InvalidInputError("what this receipt is about cannot be erased again from here")
        scope, there = repeat
        # An erasure's own fence says whether it is only being finished.
        with nullcontext() if scope.raises_fence else excused():
            return erase(ErasureRun(stores, scope, timeout, there))

    return _once(stores, receipt, step)


def look_again(stores: StoreSet, receipt: Receipt, timeout: float) -> Receipt:
    def step(entry: ReceiptEntry) -> Receipt:
        if not (entry.is_of_subject and (subject := receipt.subject)):
            raise InvalidInputError("what this receipt is about cannot be looked for again from here")
        return close_answered(stores.ledger, recheck(stores, stores.person([subject]), timeout))

    return _once(stores, receipt, step)


def repetition(
    stores: StoreSet, receipt: Receipt, entry: ReceiptEntry
) -> tuple[Scope, list[GovernedStore]] | None:
    """Return the scope and the stores that repeat the receipt's erasure, or None if they are not known.

    A store's own delete is never repeated: what the person has added since is theirs to keep.
    """
    there = [each for each in stores if each.place in entry.places]
    asker, owner = receipt.certificate.requested_by or "system", entry.subjects[0]
    if not there or entry.of in (Kind.STORE_DELETE, Kind.REVIEW):
        return None
    if entry.is_of_erasure:
        ids = [each.id for each in receipt.ids if each.id]
        refs = Person.named(stores.ledger, there, ids).refs
        if len(ids) < len(receipt.ids) or not set(refs) <= set(entry.subjects):
            return None
        return Scope.erasure(Person(tuple(ids), entry.subjects), asker, resumes=entry.index), there
    with stores.ledger.read() as view:
        wanted = objects_of(entry, read_trail(view, entry.subjects))
        known = {each: known_objects(view, owner, each.place) for each in there}
    there = [each for each in there if wanted and wanted <= known[each].keys()]
    if not there:
        return None
    selection = select(owner, {each: [known[each][key] for key in sorted(wanted)] for each in there})
    return Scope.memories(selection, Kind(entry.of), asker), there


def _once(stores: StoreSet, receipt: Receipt, step: Callable[[ReceiptEntry], Receipt]) -> Receipt:
    certificate_id = receipt.certificate.certificate_id
    stores.require_readable()
    # Sixteen leases, so that people seldom wait for each other, and no lease tells who it was for.
    with Lease(stores.ledger, f"again/{certificate_id[0]}").held():
        sequel = sequel_of(stores.ledger, certificate_id)
        if sequel.readmitted:
            raise ReadmittedError
        return sequel.later[-1] if sequel.replaced else stores.announce(step(sequel.entry))
