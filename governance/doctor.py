"""Proving on a throwaway subject that a store can be written, read, erased and read back.

Seeing that write also proves the place: from then on, an empty answer there about anyone who was
written earlier is believed.
"""

import secrets
from dataclasses import dataclass

from ..ledger.transaction import Transaction
from . import portable
from .concurrency import backoff_attempts, start
from .erasure.procedure import erase
from .erasure.run import Inquiry
from .errors import StoreFailedError, UnsupportedStoreError
from .receipts.receipt import Kind, Receipt
from .state.fence import Person, end_watch
from .stores import GovernedStore

_TEXT = "The Quietus doctor keeps a tortoise named Probe in Lisbon."


@dataclass(frozen=True)
class Checkup:
    store: str
    problem: str | None
    """None if the probe was seen, erased and verified."""
    receipt: Receipt | None


def check_up(governed: GovernedStore, timeout: float) -> Checkup:
    ledger, subject = governed.ledger, f"quietus-doctor-{secrets.token_hex(8)}"
    person = Person.named(ledger, [governed], [subject])
    problem = _write_probe(governed, subject, timeout) or _see_probe(
        Inquiry(ledger, [governed], person, timeout)
    )
    receipt = erase(Inquiry(ledger, [governed], person, timeout), "doctor", extra={"probe": True})
    if receipt.complete:
        ledger.commit(lambda transaction: end_watch(transaction, person.refs))
    return Checkup(governed.name, problem or receipt.downstream_error, receipt)


def _write_probe(governed: GovernedStore, subject: str, timeout: float) -> str | None:
    try:
        start(lambda: portable.add(governed, _TEXT, subject, "doctor", governed.store.add_verbatim)).result(
            timeout
        )
    except (StoreFailedError, UnsupportedStoreError) as error:
        return f"the probe could not be written: {error}. Check its URL and key"
    except TimeoutError:
        return "the store did not answer the probe's write in time. Check its URL"
    return None


def _see_probe(inquiry: Inquiry) -> str | None:
    governed = inquiry.stores[0]

    def record(transaction: Transaction) -> None:
        transaction.append("probe", instance=governed.instance, sets=[f"proven/{governed.place}"])

    inquiry.drain.wait(inquiry.halfway())
    for _ in backoff_attempts(inquiry.deadline):
        inquiry.begin_round()
        inquiry.in_each_store(lambda visit: visit.take_inventory(Kind.ERASURE))
        looks = inquiry.visits[0].before
        if any(look.shows_data for look in looks.values()):
            inquiry.ledger.commit(record)
            return None
        if doubts := [
            f"{name}: {look.sighting.doubt}" for name, look in looks.items() if look.sighting.doubt
        ]:
            return f"the probe was written, and cannot be read. {doubts[0]}"
    return "the probe was written, and no copy class shows it, so an empty read-back here proves nothing"
