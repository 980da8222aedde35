"""What the sidecar does by itself. One worker at a time does it: the one whose lease stands.

A lease lasts as long as its process. Each job has a thread, so a slow store or a dead endpoint holds
up no other. Jobs keep their state in the ledger, so any worker can take over.
"""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Self

from ..governance import Governor, Verdict
from ..governance.actor import acting_as
from ..governance.anchors.publish import Publisher
from ..governance.attention.health import check_ledger, last_check, note_job
from ..governance.attention.runs import note_run
from ..governance.backoff import backoff_pause
from ..governance.concurrency import Pool
from ..governance.config.deployment import configured_resolver
from ..governance.config.model import Config
from ..governance.correction import finish_corrections
from ..governance.fides.resuming import Resumer
from ..governance.jobs.rechecks import Watch, second_looks
from ..governance.jobs.requests import ScheduledRequests
from ..governance.jobs.webhooks import Outbox
from ..governance.reads import expire_reads
from ..governance.reads.sessions import close_abandoned
from ..governance.requests.batch import expire_batch
from ..governance.requests.intake.uploads import Uploads
from ..governance.retention import Backlog, Retention
from ..governance.state.lease import Lease
from ..governance.two_people import SCHEDULE, excused
from ..ledger import QuietusError
from .logs import log_fault

_LONGEST_FIRST_PAUSE = 60
_LONGEST_RETRY = 3600
_LAST_WAIT = 20
_CHECK_EVERY = timedelta(days=1)

logger = logging.getLogger("quietus")


class Schedule:
    def __init__(self, governor: Governor, config: Config) -> None:
        self._governor, self._config = governor, config
        self._stop, self._lease = threading.Event(), Lease(governor.ledger, "lease/schedule", "lease")
        self._threads = Pool("schedule")
        pace, stores = config.schedule, governor.store_set
        self._requests = ScheduledRequests(stores, configured_resolver(config), pace.requests_seconds)
        self._watch = Watch(stores, pace)
        self._backlog: Backlog | None = None
        self._expired_on: date | None = None
        self._jobs: dict[str, tuple[float, Callable[[], object]]] = {
            "requests": (pace.requests_seconds, self._run_requests),
            "recheck": (min(pace.recheck_seconds, pace.unknown_seconds or _LONGEST_RETRY), self._recheck),
            "retention": (pace.retention_seconds, self._retain),
            "uploads": (pace.requests_seconds, Uploads(governor.ledger).sweep),
            "register": (pace.retention_seconds, self._expire),
            "reads": (pace.retention_seconds, self._expire_reads),
            "corrections": (pace.requests_seconds, partial(finish_corrections, stores)),
            "approvals": (pace.requests_seconds, governor.approvals.sweep),
            "scrub": (pace.scrub_seconds, self._scrub),
        }
        if any(seconds for seconds, _ in self._jobs.values()):
            self._jobs["ledger"] = _LONGEST_RETRY, self._check_ledger
        self._setbacks: dict[str, str] = {}
        """By job: why a part of its round failed, though the rest went on."""
        for number, endpoint in enumerate(config.webhooks, 1):
            send = partial(Outbox(governor.ledger, endpoint).send, self._stop.is_set)
            self._jobs[f"webhook {number}"] = pace.callbacks_seconds, send
        if config.fides:
            resumer = Resumer(governor.ledger, config.fides.url, pace.callbacks_seconds)
            self._jobs["fides"] = pace.callbacks_seconds, partial(self._resume_fides, resumer)
        for number, place in enumerate(config.anchors, 1):
            self._jobs[f"anchor {number}"] = pace.anchors_seconds, Publisher(governor.ledger, place).publish

    def __enter__(self) -> Self:
        with acting_as(actor=SCHEDULE):
            for name, (seconds, job) in self._jobs.items():
                if seconds:
                    self._threads.start(partial(self._repeat, name, seconds, job))
        return self

    def __exit__(self, *error: object) -> None:
        """Stop the jobs. One that takes longer is cut short, and the lease's next holder finishes it."""
        self._stop.set()
        self._threads.close(time.monotonic() + _LAST_WAIT)

    def holds_lease(self) -> bool:
        """Whether this process runs the schedule. It takes the lease if the last holder has ended."""
        return self._lease.acquire()

    def _repeat(self, name: str, seconds: float, job: Callable[[], object]) -> None:
        pause, failures = min(seconds, _LONGEST_FIRST_PAUSE), 0
        while not self._stop.wait(pause):
            problem = _problem_of(name, lambda: self.holds_lease() and job())
            _problem_of(name, partial(self._note, name, problem or self._setbacks.pop(name, None)))
            failures = failures + 1 if problem else 0
            pause = backoff_pause(failures + 1, seconds, max(seconds, _LONGEST_RETRY))

    def _note(self, name: str, problem: str | None) -> None:
        if self.holds_lease() and not self._stop.is_set():
            running = {job: seconds for job, (seconds, _) in self._jobs.items() if seconds}
            note_job(self._governor.ledger, name, problem, running)
            note_run(self._governor.ledger, name, running)

    def _check_ledger(self) -> None:
        check = last_check(self._governor.ledger)
        if not check or abs(datetime.now(UTC) - datetime.fromisoformat(check.at)) > _CHECK_EVERY:
            check_ledger(self._governor.ledger)

    def _run_requests(self) -> None:
        def set_back(error: Exception) -> None:
            self._setbacks["requests"] = _explained("requests", error)

        self._requests.run(self._stop.is_set, set_back)

    def _resume_fides(self, resumer: Resumer) -> None:
        if problem := resumer.run(self._stop.is_set):
            self._setbacks["fides"] = problem

    def _recheck(self) -> None:
        subjects = takewhile(lambda _: not self._stop.is_set(), self._watch.due())
        for look in second_looks(self._governor, subjects, erase=self._config.on_return == "erase"):
            if look.problem:
                logger.warning("schedule: recheck: %s", look.problem)
                self._setbacks["recheck"] = look.problem

    def _scrub(self) -> None:
        reports = self._governor.scrub(sole_writer=self._config.schedule.scrub_sole_writer)
        if problems := [f"{each.store}: {each.problem}" for each in reports if each.problem]:
            self._setbacks["scrub"] = "; ".join(problems)
            logger.warning("schedule: scrub: %s", self._setbacks["scrub"])

    def _expire(self) -> None:
        if (today := date.today()) != self._expired_on:  # Requests age by the day.
            self._governor.requests.expire(self._config.register_months)
            self._expired_on = today
        expire_batch(self._governor.ledger)

    def _expire_reads(self) -> None:
        close_abandoned(self._governor.ledger)
        expire_reads(self._governor.ledger, self._stop.is_set)

    def _retain(self) -> None:
        stores = self._governor.store_set
        stores.require_readable()
        self._backlog = self._backlog or Backlog(stores.ledger)
        retention = Retention(stores, self._config.retention)
        with excused(alone=SCHEDULE):  # The rules are in quietus.toml, and no token asked.
            verdict = retention.run(dry_run=False, repeat=False, backlog=self._backlog).verdict
        if verdict not in (None, Verdict.VERIFIED):
            logger.warning("schedule: retention: a receipt is %s", verdict)


def _problem_of(name: str, job: Callable[[], object]) -> str | None:
    """Run a job, and return why it failed."""
    try:
        job()
    except Exception as error:
        return _explained(name, error)
    return None


def _explained(name: str, error: Exception) -> str:
    """Log a job's error, and return what may be said of it."""
    if isinstance(error, QuietusError):
        logger.warning("schedule: %s: %s", name, error)
        return str(error)
    log_fault(error)
    return "an unexpected error, which the sidecar's log locates"
