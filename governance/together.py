"""Erasing or rechecking many people together, with one rewrite and one search of the stores' files.

Each person's run is the one procedure, paused between its read-back and its signature. Once all have
paused, the residue is purged and then read for all at once, so that each read follows each delete.
A paused run keeps nothing but the log's fence: if it never ends, asking again finishes it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from ..adapters.calls import error_class
from ..adapters.copies import ForMany, ReadResult, SubjectQuery
from ..ledger import Ledger
from .backoff import backoff_attempts
from .concurrency import wait_for_all
from .erasure.observations import Observation
from .erasure.procedure import may_purge
from .erasure.reading import failed
from .erasure.reasons import Reason
from .erasure.run import ErasureRun
from .erasure.store_run import StoreErasure
from .log.reports import ReasonCode
from .state.lease import Lease
from .state.storage.rebuilds import turn
from .stores.governed import GovernedStore

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

BATCH_SIZE = 1000
"""How many runs may be paused at once. Each keeps in memory the rows that it found."""
_ATTEMPTS = 3


@dataclass(frozen=True)
class Paused(Generic[T_co]):
    """A run that is cleared, and the steps that remain."""

    run: ErasureRun
    finish: Callable[[], T_co]


def batch_lease(ledger: Ledger) -> Lease:
    """Return the lease of a process that has paused erasures, which are therefore not cut short."""
    return Lease(ledger, "batch")


def alone(step: T | Paused[T]) -> T:
    """Return the result of a step whose run is in no batch."""
    return step.finish() if isinstance(step, Paused) else step


class Together(Generic[T]):
    """One pass over some people. `on_pause` is told how many runs are paused."""

    def __init__(self, ledger: Ledger, on_pause: Callable[[int], object] | None = None) -> None:
        self._lease, self._on_pause = batch_lease(ledger), on_pause
        self._paused: list[Paused[T]] = []
        self._has_lease = False

    def results(self, steps: Iterable[T | Paused[T]]) -> Iterator[T]:
        """Yield each step's result. To stop early, end `steps`: the runs that are paused still finish."""
        try:
            try:
                for step in steps:
                    yield from self._take(step)
            except Exception:
                with suppress(Exception):  # The first error is the one to report.
                    yield from self._finish()
                raise
            yield from self._finish()
        finally:
            if self._has_lease:
                self._has_lease = False
                with suppress(Exception):  # It also ends with the process.
                    self._lease.release()

    def _take(self, step: T | Paused[T]) -> Iterator[T]:
        if not (isinstance(step, Paused) and step.run.waits_for_batch):
            yield alone(step)
            return
        self._paused.append(step)
        if step.run.scope.raises_fence and not self._has_lease:
            self._has_lease = self._lease.acquire()
        if self._on_pause:
            self._on_pause(len(self._paused))
        if len(self._paused) >= BATCH_SIZE:
            yield from self._finish()

    def _finish(self) -> Iterator[T]:
        paused, self._paused = self._paused[::-1], []
        _clear_residue([each.run for each in paused])
        while paused:
            yield paused.pop().finish()


@dataclass(frozen=True)
class _Member:
    """One run's part in one class of one store."""

    share: StoreErasure
    queries: Sequence[SubjectQuery]
    """Those of every round, since each knows of the rows that it deleted."""
    may_purge: bool


def _clear_residue(runs: Sequence[ErasureRun]) -> None:
    """Purge and then read each class that the runs have left to their batch."""
    classes: dict[tuple[GovernedStore, str], tuple[ForMany, list[_Member]]] = {}
    for run in runs:
        for *earlier, share in zip(*run.rounds, strict=True):
            if share.left_to_batch:
                share.residue_held = run.is_held()
            queries = [query for each in (*earlier, share) for query in each.reader.queries.values()]
            for copy in () if share.cancelled else share.left_to_batch:
                assert copy.for_many
                allowed = may_purge(run, share, copy) and not (share.residue_held or share.inventory_failure)
                _, members = classes.setdefault((share.governed, copy.name), (copy.for_many, []))
                members.append(_Member(share, queries, allowed))
    for (governed, name), (calls, members) in classes.items():
        timeout = max(run.timeout for run in runs)
        with suppress(_HungError):  # The class then counts as timed out.
            _purge(partial(_ask, governed, timeout, calls.purge), name, [e for e in members if e.may_purge])
            _read(partial(_ask, governed, timeout, calls.find), name, members)


def _purge(purge: Callable[[Sequence[_Member]], object], name: str, members: Sequence[_Member]) -> None:
    if members and isinstance(error := purge(members), Exception):
        for each in members:
            each.share.purge_errors[name] = error_class(error)


def _read(
    find: Callable[[Sequence[_Member]], Sequence[ReadResult] | Exception],
    name: str,
    members: Sequence[_Member],
) -> None:
    answer = find(members)
    if not isinstance(answer, Exception) and len(answer) != sum(len(each.queries) for each in members):
        answer = ValueError("there is not one result for each query")
    if isinstance(answer, Exception):
        for each in members:
            each.share.after[name] = Observation(None, failed(answer))
        return
    results = iter(answer)
    for each in members:
        own = list(islice(results, len(each.queries)))
        doubt = next((Reason(ReasonCode(result.doubt)) for result in own if result.doubt), None)
        each.share.after[name] = Observation(sum(len(result.rows) for result in own), doubt)


def _ask(
    governed: GovernedStore,
    timeout: float,
    call: Callable[[Sequence[SubjectQuery]], T],
    members: Sequence[_Member],
) -> T | Exception:
    """Make the call on one of the store's threads. Return its answer, or its last error."""
    queries, deadline = [query for each in members for query in each.queries], time.monotonic() + timeout
    answers: list[T | Exception] = []
    for query in queries:
        query.deadline = deadline

    def attempt() -> None:
        try:
            with turn(governed, deadline):
                answers.append(call(queries))
        except Exception as error:
            answers.append(error)

    for number in backoff_attempts(deadline):
        if wait_for_all({governed: governed.pool.start(attempt)}, deadline):
            raise _HungError
        if number == _ATTEMPTS or not isinstance(answers[-1], Exception):
            break
    return answers[-1]


class _HungError(Exception):
    """The store has not answered in time, and is asked nothing more."""
