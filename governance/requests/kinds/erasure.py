"""The erasure of a request's person or scope. One that was begun is resumed, and never begun twice."""

from ...erasure.procedure import clear, conclude
from ...erasure.run import ErasureRun
from ...erasure.scope import Scope
from ...errors import LegalHoldError
from ...log.entries import FenceEntry, of_type
from ...receipts.filing import receipt_by_id
from ...state.fence import ReadmittedError
from ...state.subject_log import SubjectLog
from ...stores.store_set import StoreSet
from ...together import Paused
from ..answers import Answer, Obstacle
from .memories import REQUESTED_BY
from .receipts import answered, signed


def erase(
    stores: StoreSet, found: Answer, since: int, timeout: float, in_batch: bool
) -> Answer | Paused[Answer]:
    """`since` is the log index from which what was done counts for the request."""
    request, key, person = found.request, found.request.key, stores.person(found.request.subject_ids)
    with stores.ledger.read() as view:
        log = SubjectLog.read(view, person.refs)
    fences = (each.index for each in of_type(log.entries, FenceEntry) if each.answers == key)
    begun = next((index for index in fences if index >= since), None)
    looks = [each for each in log.receipts if each.is_of_erasure]
    own = [each for each in looks if each.request and each.request.key == key]
    earlier = [each.id for each in own]
    # A run that was killed between the receipt and the register has left its answer in the log.
    if (
        own
        and own[-1].index >= since
        and all(each.verified for each in looks if each.index >= own[-1].index)
        and set(person.refs) <= set(own[-1].subjects)
    ):
        return answered(found, earlier, receipt_by_id(stores.ledger, own[-1].id))
    scope = Scope.erasure(person, REQUESTED_BY, resumes=begun, extra=signed(request))
    run = ErasureRun(stores, scope, timeout, in_batch=in_batch)

    def finish() -> Answer:
        try:
            return answered(found, earlier, stores.announce(conclude(run)))
        except (ReadmittedError, LegalHoldError) as error:
            return refused(found, error)

    try:
        clear(run)
    except (ReadmittedError, LegalHoldError) as error:
        return refused(found, error)
    return Paused(run, finish)


def refused(found: Answer, error: ReadmittedError | LegalHoldError) -> Answer:
    return found.stopped_by(
        Obstacle.HELD if isinstance(error, LegalHoldError) else Obstacle.READMITTED, error
    )
