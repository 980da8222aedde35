"""Group commit: the threads that are waiting share one transaction and one fsync.

Whoever finds no commit under way runs everyone's work. That leader first lets the last commit's threads
wake: they may bring more work, and would otherwise take the GIL from the leader at every statement.

Deferred work rides on the next commit, or on a short timer. The timer's thread is no daemon, so an
exiting process flushes first, even a `multiprocessing` child, which runs no exit handlers.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import LedgerUnavailableError
from ..transaction import Transaction

T = TypeVar("T")
_TIMER_SECONDS = 0.025
_RETRY_SECONDS = 1

logger = logging.getLogger("quietus")


@dataclass(slots=True, eq=False)
class Job:
    work: Callable[[Transaction], Any]
    deferred: bool = False
    recorded: bool = False
    done: bool = False
    result: Any = None
    error: Exception | None = None


class GroupCommit:
    def __init__(self, run: Callable[[Sequence[Job]], None]) -> None:
        """`run` commits a batch. It fails one job by setting that job's error, or every job by raising.

        If `run` is interrupted just after the commit, it marks the jobs `recorded`.
        """
        self._run = run
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[Job] = []
        self._asleep: set[Job | None] = set()
        self._waking: set[Job | None] = set()
        self._committing, self._commits = False, 0
        self._timer_running = self._retry_due = False
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._closing, self._close_lock = threading.Event(), threading.RLock()

    def commit(self, work: Callable[[Transaction], T]) -> T:
        job = Job(work)
        with self._changed:
            self._waiting.append(job)
        try:
            while not job.done:
                self._take_turn(job)
        except BaseException:  # The caller is gone, and would never settle a write that this job recorded.
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not job]
            raise
        if job.error:
            raise job.error
        result: T = job.result
        return result

    def defer(self, work: Callable[[Transaction], object]) -> None:
        with self._changed:
            self._waiting.append(Job(work, deferred=True))
            if not self._timer_running:
                self._timer_running = self._start(self._tick, "quietus-flush", daemon=False)
            if self._timer_running:
                return
        self.flush()

    def flush(self) -> None:
        """Commit deferred work now. Work that cannot be recorded stays for the next commit."""
        self._take_turn(None)

    def close(self) -> None:
        """Flush, and end the timer and the retry thread. Work that failed stays for the next commit."""
        with self._close_lock:
            try:
                with self._changed:
                    self._closing.set()
                    threads = set(self._threads) - {threading.current_thread()}
                self.flush()
                for thread in threads:
                    thread.join()
            finally:
                self._closing.clear()

    def _take_turn(self, own: Job | None) -> None:
        with self._changed:
            while (self._committing or self._waking) and not (own and own.done):
                self._sleep(own)
            if (own and own.done) or not self._waiting:
                return
            batch, self._waiting, self._committing = self._waiting, [], True
            self._commits += 1
        again: list[Job] = []
        try:
            self._run(batch)
        except LedgerUnavailableError as error:
            again = [job for job in batch if job.deferred]
            for job in batch:
                job.error = None if job.deferred else job.error or error
            if again:
                self._retry_later()
        except BaseException:  # An interrupt is for this thread alone: the others try again.
            again = [job for job in batch if job is not own and not job.recorded]
            raise
        finally:
            unfinished = set(again)
            with self._changed:
                self._waiting[:0] = again
                for job in batch:
                    job.done = job not in unfinished
                self._committing, self._waking = False, self._asleep.intersection(batch) - unfinished
                self._changed.notify_all()
        for job in batch:
            if job.deferred and job.error:
                logger.error("Quietus could not record an outcome (%s)", type(job.error).__name__)

    def _sleep(self, own: Job | None) -> None:
        """Wait for a commit to end. The last of its threads to wake then wakes the next commit's leader."""
        try:
            self._asleep.add(own)
            self._changed.wait()
        finally:
            self._asleep.discard(own)
            if own in self._waking:
                self._waking.remove(own)
                if not self._waking:
                    self._changed.notify()

    def _start(self, target: Callable[[], None], name: str, *, daemon: bool) -> bool:
        """Start a thread that `close` will end, and return whether it started. The caller holds the lock."""
        thread = threading.Thread(target=target, name=name, daemon=daemon)
        try:
            thread.start()
        except RuntimeError:  # The interpreter is shutting down.
            return False
        self._threads.add(thread)
        return True

    def _retry_later(self) -> None:
        """Flush again soon, since other processes wait for these outcomes.

        The thread is a daemon, because the ledger may never come back.
        """
        with self._changed:
            if not (self._retry_due or self._closing.is_set()):
                self._retry_due = self._start(self._retry, "quietus-retry", daemon=True)

    def _retry(self) -> None:
        closing = self._closing.wait(_RETRY_SECONDS)
        with self._changed:
            self._retry_due = False
        if not closing:
            self.flush()

    def _tick(self) -> None:
        """Flush once commits stop coming. Until then they carry the deferred work at no extra cost."""
        seen = None
        while True:
            closing = self._closing.wait(_TIMER_SECONDS)
            with self._changed:
                if closing or self._commits == seen or not threading.main_thread().is_alive():
                    self._timer_running = False
                    break
                seen = self._commits
        self.flush()
