"""The erasure of a request's person or scope. One that was begun is resumed, and never begun twice."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from ...erasure.procedure import clear, conclude, only_finishes
from ...erasure.run import ErasureRun
from ...erasure.scope import Scope
from ...errors import LegalHoldError
from ...log.entries import FenceEntry, of_type
from ...log.reports import Verdict
from ...mentions.inferred import review_inferred
from ...mentions.model import Review
from ...receipts.filing import receipt_by_id
from ...state.fence import ReadmittedError, fence_has_stood, was_readmitted
from ...state.subject_log import SubjectLog
from ...stores.person import Person
from ...stores.store_set import StoreSet
from ...together import Paused
from ...two_people import WITH_THE_KEYS, excused, must_ask
from ..answers import Answer, Obstacle
from ..decisions import RequestConflictError
from ..model import Request
from .approval import approved_manifest, ask_for, is_left_to_schedule_with_keys
from .memories import REQUESTED_BY
from .receipts import answered, signed


@dataclass(frozen=True)
class _SoFar:
    """What the log has of a request's erasure."""

    person: Person
    begun: int | None
    """The log index of its first fence."""
    receipts: list[str]
    verified: str | None
    """The receipt that answers it, if a run was killed between that and the register."""

    @classmethod
    def read(cls, stores: StoreSet, request: Request, since: int) -> "_SoFar":
        """`since` is the log index from which what was done counts for the request."""
        key, person = request.key, stores.person(request.subjects)
        with stores.ledger.read() as view:
            log = SubjectLog.read(view, person.refs)
        fences = (each.index for each in of_type(log.entries, FenceEntry) if each.answers == key)
        looks = [each for each in log.receipts if each.is_of_erasure]
        own = [each for each in looks if each.request and each.request.key == key]
        stands = (
            own
            and own[-1].index >= since
            and all(each.verified for each in looks if each.index >= own[-1].index)
            and set(person.refs) <= set(own[-1].subjects)
        )
        begun = next((index for index in fences if index >= since), None)
        return cls(person, begun, [each.id for each in own], own[-1].id if stands else None)


def erase(
    stores: StoreSet, found: Answer, since: int, timeout: float, in_batch: bool
) -> Answer | Paused[Answer]:
    so_far = _SoFar.read(stores, found.request, since)
    if so_far.verified:
        return answered(found, so_far.receipts, receipt_by_id(stores.ledger, so_far.verified))
    scope = Scope.erasure(so_far.person, REQUESTED_BY, resumes=so_far.begun, extra=signed(found.request))
    run = ErasureRun(stores, scope, timeout, in_batch=in_batch)
    manifest, with_keys = approved_manifest(so_far.person), False
    if (manifest or must_ask(stores.ledger)) and _begins_something(run):
        if manifest:
            run.scope = replace(scope, expected_manifest=manifest)
        elif not (with_keys := is_left_to_schedule_with_keys(stores, found.request)):
            return found.stopped_by(Obstacle.AWAITS_APPROVAL, ask_for(stores, found))

    def finish() -> Answer:
        try:
            return answered(found, so_far.receipts, stores.announce(conclude(run)))
        except (ReadmittedError, LegalHoldError) as error:
            return refused(found, error)

    try:
        with excused(alone=WITH_THE_KEYS) if with_keys else nullcontext():
            clear(run)
    except (ReadmittedError, LegalHoldError) as error:
        return refused(found, error)
    return Paused(run, finish)


def _begins_something(run: ErasureRun) -> bool:
    """Whether the run would fence somebody. One that a readmission has ended is refused instead."""
    with run.ledger.read() as view:
        is_over = run.scope.resumes is not None and was_readmitted(view, run.person, run.scope.resumes)
        return not (is_over or only_finishes(run, view))


def finish_after_review(
    stores: StoreSet, request: Request, since: int, decisions: Mapping[str, Review], timeout: float
) -> Answer:
    """Carry out the decisions on what was inferred from the person's words, and erase them again."""
    so_far, found = _SoFar.read(stores, request, since), Answer(request)
    if so_far.verified:
        receipt = receipt_by_id(stores.ledger, so_far.verified)
        return answered(found, so_far.receipts, receipt).stopped_by(Obstacle.ANSWERED_BEFORE)
    if so_far.begun is None:
        raise RequestConflictError("this request's erasure has not begun: run it first")
    try:
        with stores.ledger.read() as view:
            if not fence_has_stood(view, so_far.person, so_far.begun):
                raise ReadmittedError
        options: dict[str, Any] = {"requested_by": REQUESTED_BY, "timeout": timeout, "extra": signed(request)}
        receipt = review_inferred(stores, request.subject_ids[0], decisions, **options)
    except (ReadmittedError, LegalHoldError) as error:
        return refused(found, error)
    if not receipt.complete and receipt.verdict is Verdict.VERIFIED:  # It is only the review's.
        return refused(found, ReadmittedError())
    return answered(found, so_far.receipts, receipt)


def refused(found: Answer, error: ReadmittedError | LegalHoldError) -> Answer:
    return found.stopped_by(
        Obstacle.HELD if isinstance(error, LegalHoldError) else Obstacle.READMITTED, error
    )
