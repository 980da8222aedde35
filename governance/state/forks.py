"""Which live processes may have a subject in their own copy of a client's memory."""

import math
from collections.abc import Collection, Iterator, Sequence

from ...adapters.store import InMemory
from ...ledger import Ledger
from ...ledger.transaction import View
from ..log.entries import ForkEntry, base_of, read_fact, read_facts
from ..stores.governed import GovernedStore, known_instance
from .lease import poller_lease
from .subject_log import LoggedWrite, SubjectLog, places_with_older_data


def last_signs_in_forks(
    view: View, given: Sequence[GovernedStore], log: SubjectLog, anybodys: SubjectLog
) -> Iterator[tuple[str, int]]:
    """Yield each such copy's instance, with the index of an entry that puts the subject there, or -1."""
    if not (forks := [each for each in read_facts(view, "fork", ForkEntry) if not _has_ended(given, each)]):
        return
    older = places_with_older_data(view, log)
    erasures = [each for each in log.receipts if each.is_of_erasure and set(log.refs) <= set(each.subjects)]
    for fork in forks:
        writes = [*log.writes_with_copies, *anybodys.writes_with_copies]
        signs = [each.intent.index for each in writes if _has_copy_of(fork, each)]
        if fork.in_memory is not InMemory.UNKNOWN:
            signs += [-1] * _has_unrecorded_rows(view, log, fork, older)
        born = fork.index if fork.since is None else fork.since
        erased = max((each.index for each in erasures if each.verified and each.index < born), default=-2)
        yield from ((fork.instance, index) for index in signs if index > erased)


def is_answered_for(view: View, ledger: Ledger, instance: str) -> bool:
    """Whether a live process will answer an erasure for this instance, or for this process's copy."""
    if fork := read_fact(view, f"fork/{instance}", ForkEntry):
        return fork.answers and ledger.liveness.is_alive(fork.process)
    return bool(poller_lease(ledger, instance).holder(view))


def _has_unrecorded_rows(view: View, log: SubjectLog, fork: ForkEntry, older: Collection[str]) -> bool:
    """Whether the client may have had rows of the subject's that came past Quietus."""
    base = base_of(fork.instance)
    known = known_instance(view, base)
    if (known and known.process and known.older_copies) or (
        fork.in_memory is InMemory.ALL_ROWS and fork.place in older
    ):
        return True
    inventories = SubjectLog.read(view, log.refs).inventories(fork.place)  # `log` may be of one memory.
    return any(each.unrecorded for each in inventories if each.instance == base)


def _has_ended(given: Sequence[GovernedStore], fork: ForkEntry) -> bool:
    """A process that may be merely paused still counts, if its client is known to keep rows in memory."""
    ledger = given[0].ledger
    # A folder that was restored has a new instance at its old place.
    is_own, base = fork.process == ledger.liveness.name(), base_of(fork.instance)
    readers = (each for each in given if each.instance == base or (is_own and each.place == fork.place))
    openings = {each.process_copy.opening for each in readers}
    if openings and fork.opening not in openings:
        return True
    if fork.in_memory is InMemory.UNKNOWN:
        return not ledger.liveness.is_alive(fork.process)
    return ledger.liveness.has_ended(fork.process)


def _has_copy_of(fork: ForkEntry, write: LoggedWrite) -> bool:
    intent, since = write.intent, math.inf if fork.since is None else fork.since
    if intent.place != fork.place:
        return False
    if intent.index < since and (fork.in_memory is InMemory.ALL_ROWS or intent.process in fork.ancestors):
        return True
    # A write that names its objects needs no such guess: an erasure accounts for each one by id.
    is_accounted_for = fork.in_memory is InMemory.UNKNOWN and write.objects and intent.index >= since
    return intent.process == fork.process and not is_accounted_for
