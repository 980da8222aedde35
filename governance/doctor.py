"""Proving on a throwaway subject that a store can be written, read, erased, read back and fenced.

Seeing that write also proves the place: from then on, an empty answer there about anyone who was
written earlier is believed.
"""

import secrets
from dataclasses import dataclass
from functools import partial

from . import portable
from .backoff import backoff_attempts
from .erasure.procedure import erase
from .erasure.recheck import end_watch
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .errors import StoreFailedError, UnsupportedStoreError
from .log.reports import Kind
from .receipts.receipt import Receipt
from .stores.governed import GovernedStore
from .stores.person import Person
from .stores.store_set import StoreSet

_TEXT = "The Quietus doctor keeps a tortoise named Probe in Lisbon."


@dataclass(frozen=True)
class Checkup:
    store: str
    problem: str | None
    """None if the probe was seen, erased and verified."""
    receipt: Receipt | None


def check_up(stores: StoreSet, governed: GovernedStore, timeout: float) -> Checkup:
    subject = f"quietus-doctor-{secrets.token_hex(8)}"
    person = Person.named(stores.ledger, [governed], [subject])
    new_run = partial(
        ErasureRun, stores, Scope.erasure(person, "doctor", extra={"probe": True}), timeout, [governed]
    )
    problem = _write_probe(governed, subject, timeout) or _see_probe(new_run())
    call = (
        None
        if problem
        else governed.pool.start(partial(governed.store.call_of_add, _TEXT, subject)).result(timeout)
    )
    receipt = erase(new_run())
    problem = problem or portable.fence_problem(governed, call)
    if receipt.complete:
        stores.ledger.commit(lambda transaction: end_watch(transaction, person.refs))
    return Checkup(governed.name, problem or receipt.downstream_error, receipt)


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
    run.drain.wait(run.halfway())
    for _ in backoff_attempts(run.deadline):
        [share] = run.run_round(lambda each: each.take_inventory(Kind.ERASURE))
        if share.shows_data:
            run.ledger.commit(lambda transaction: transaction.append("probe", instance=instance, sets=facts))
            return None
        if doubts := [f"{name}: {seen.doubt}" for name, seen in share.before.items() if seen.doubt]:
            return f"the probe was written, and cannot be read. {doubts[0]}"
    return "the probe was written, and no copy class shows it, so an empty read-back here proves nothing"
