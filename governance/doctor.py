"""Proving on a throwaway subject that a store can be written, read, erased, read back and fenced.

Seeing that write also proves the place: from then on, an empty answer there about anyone who was
written earlier is believed.

A version that Quietus has not been tested with also gets a trial: marked text is planted, with and without
inference, erased, and sought wherever the store may have put it. Until it passes, nothing is verified on it.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

from ..adapters.store import Store
from . import portable
from .backoff import backoff_attempts
from .erasure.procedure import clear, conclude, erase
from .erasure.recheck import end_watch
from .erasure.run import ErasureRun, trial_fact
from .erasure.scope import Scope
from .errors import StoreFailedError, UnsupportedStoreError
from .log.reports import Kind, ReasonCode, Verdict
from .receipts.receipt import Receipt
from .state.declarations import provenance
from .stores.governed import GovernedStore
from .stores.person import Person
from .stores.sealing import is_sealing, journal_warning
from .stores.store_set import StoreSet

_TEXT = "The Quietus doctor keeps a tortoise named Probe in Lisbon."
_ONLY_AFTER_A_SCRUB = (
    "the probe was seen and erased, but this store keeps the bytes of deleted rows. An erasure here is "
    "verified only after `quietus scrub`. The probe itself needs none"
)
_ABOUT_OTHER_ROWS = (ReasonCode.ORPHANS, ReasonCode.UNCLAIMED)

T = TypeVar("T")

logger = logging.getLogger("quietus")


@dataclass(frozen=True)
class Checkup:
    store: str
    problem: str | None
    """None if the probe was seen, erased and verified."""
    receipt: Receipt | None
    warning: str | None = None


@provenance(simulation="quietus doctor")
def check_up(stores: StoreSet, governed: GovernedStore, timeout: float) -> Checkup:
    mark = secrets.token_hex(8)
    subject = f"quietus-doctor-{mark}"
    trial = _Trial(governed, subject, mark, timeout) if governed.store.untested else None
    person = Person.named(stores.ledger, [governed], [subject])
    new_run = partial(
        ErasureRun, stores, Scope.erasure(person, "doctor", extra={"probe": True}), timeout, [governed]
    )
    problem = _write_probe(governed, subject, timeout) or _see_probe(new_run())
    problem = problem or (trial.plant() if trial else None)
    call = (
        None
        if problem
        else governed.pool.start(partial(governed.store.call_of_add, _TEXT, subject)).result(timeout)
    )
    if trial and not problem:
        clear(run := new_run())
        problem = trial.judge(run)
        receipt = conclude(run)
    else:
        receipt = erase(new_run())
    problem = problem or portable.fence_problem(governed, call)
    if receipt.complete:
        stores.ledger.commit(lambda transaction: end_watch(transaction, person.refs))
    elif not problem and _waits_for_scrub(governed, receipt):
        problem = _ONLY_AFTER_A_SCRUB
    return Checkup(governed.name, problem or receipt.downstream_error, receipt, journal_warning(governed))


def _waits_for_scrub(governed: GovernedStore, receipt: Receipt) -> bool:
    """Whether the probe's receipt asks only for a scrub, which no probe makes due."""
    remedied = {copy.name for copy in governed.store.copies() if copy.remedy}
    left = {copy.name for each in receipt.stores for copy in each.copies if copy.verdict != Verdict.VERIFIED}
    if receipt.verdict != Verdict.STILL_PRESENT or not left <= remedied:
        return False
    with suppress(StoreFailedError, UnsupportedStoreError), governed.reporting_failures():
        return governed.store.scrub_plan() is not None
    return False


def warn_if_never_verified(name: str, store: Store) -> None:
    if store.never_verified:
        _warn_once(name, store.never_verified)


@cache
def _warn_once(name: str, why: str) -> None:
    logger.warning("No erasure from the store %s can be verified. %s", name, why)


class _Trial:
    """The mark is in the subject's id and in each text, so a search for it finds a copy of any of them."""

    def __init__(self, governed: GovernedStore, subject: str, mark: str, timeout: float) -> None:
        self._governed, self._subject, self._mark, self._timeout = governed, subject, mark, timeout
        self._began = time.time()

    def plant(self) -> str | None:
        """Store marked text in both ways, and see that the search can find each. Return what went wrong."""
        governed, store = self._governed, self._governed.store
        ways = {
            f"Slow{self._mark}": (store.add_verbatim, "an add"),
            f"Quick{self._mark}": (store.add, "an add with inference"),
        }
        try:
            for name, (add, words) in ways.items():
                text = f"My tortoise is named {name}."
                self._call(partial(portable.add, governed, text, self._subject, "doctor", add))
                places = self._search(name)
                if is_sealing(store) and places:
                    return f"{store.untested} keeps text in the clear, in {', '.join(places)}. Do not seal it"
                if not (places or is_sealing(store)):
                    return f"{words} stored nothing that a search can find. Check the store's models"
                self._call(partial(portable.search, governed, text, self._subject))
        except (StoreFailedError, UnsupportedStoreError, TimeoutError) as error:
            return f"marked text could not be planted: {str(error) or 'it took too long'}. Check the models"
        return None

    def judge(self, run: ErasureRun) -> str | None:
        """Search for the erased text, and record whether the version has passed. Return why it has not."""
        governed, [share] = self._governed, run.rounds[-1]
        try:
            places = self._search(self._mark)
        except (StoreFailedError, TimeoutError) as error:
            return f"the store could not be searched for the erased text: {str(error) or 'it took too long'}"
        reads = [share.after[copy.name] for copy in share.classes if not copy.remedy]
        if not places and any(
            seen.count != 0 or seen.code not in (None, *_ABOUT_OTHER_ROWS) for seen in reads
        ):
            return None  # The receipt says what went wrong.
        fields = {"clears" if places else "sets": [trial_fact(governed)], "version": governed.store.untested}
        run.ledger.commit(
            lambda transaction: transaction.append("probe", instance=governed.instance, **fields)
        )
        if places:
            return (
                f"{governed.store.untested} keeps erased text in {', '.join(places)}. "
                "Upgrade Quietus, or install a tested version"
            )
        return None

    def _search(self, text: str) -> list[str]:
        with self._governed.reporting_failures():
            return list(self._call(partial(self._governed.store.places_holding, text, self._began)))

    def _call(self, work: Callable[[], T]) -> T:
        return self._governed.threads.calls.start(work).result(self._timeout)


def _write_probe(governed: GovernedStore, subject: str, timeout: float) -> str | None:
    add = partial(portable.add, governed, _TEXT, subject, "doctor", governed.store.add_verbatim)
    try:
        governed.threads.calls.start(add).result(timeout)
    except (StoreFailedError, UnsupportedStoreError) as error:
        return f"the probe could not be written: {error}. Check its URL and key"
    except TimeoutError:
        return "the store did not answer the probe's write in time. Check its URL"
    return None


def _see_probe(run: ErasureRun) -> str | None:
    instance, facts = run.stores[0].instance, [f"proven/{run.stores[0].place}"]
    run.drain.probe_at_once(run.halfway())
    run.drain.wait(run.halfway(), probe=True)
    for _ in backoff_attempts(run.deadline):
        [share] = run.run_round(lambda each: each.take_inventory(Kind.ERASURE))
        if share.shows_data:
            run.ledger.commit(lambda transaction: transaction.append("probe", instance=instance, sets=facts))
            return None
        if doubts := [f"{name}: {seen.doubt}" for name, seen in share.before.items() if seen.doubt]:
            return f"the probe was written, and cannot be read. {doubts[0]}"
    return "the probe was written, and no copy class shows it, so an empty read-back here proves nothing"
