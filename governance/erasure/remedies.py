"""The instances that the ledger knows, and the remedies for those that keep a receipt `unknown`."""

from dataclasses import dataclass

from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..errors import LegalHoldError, NotFoundError
from ..portable import as_store_failure
from ..state.holds import all_holds, refuse_under_hold
from ..stores import GovernedStore, place_of, unwrapped


@dataclass(frozen=True)
class Instance:
    instance: str
    name: str
    kind: str
    first_seen: str
    retired: str | None


def list_instances(ledger: Ledger) -> list[Instance]:
    with ledger.read() as view:
        retired = {entry["instance"]: entry["at"] for entry in view.facts_under("retired")}
        return [
            Instance(each["instance"], each["name"], each["kind"], each["at"], retired.get(each["instance"]))
            for each in view.facts_under("instance")
        ]


def retire(ledger: Ledger, instance: str) -> None:
    """Record the operator's word that an instance's copies are destroyed. A later write to it undoes that."""

    def record(transaction: Transaction) -> None:
        transaction.append("retirement", instance=instance, sets=[f"retired/{instance}"])

    known = {each.instance for each in list_instances(ledger)}
    if instance not in known | {unwrapped(place_of(each)) for each in known}:
        raise NotFoundError("the ledger knows no such instance: `quietus store list` shows them")
    ledger.commit(record)


def purge_orphans(governed: GovernedStore) -> int:
    """An orphan may be anyone's, so any hold keeps it."""

    def refusal(transaction: Transaction) -> LegalHoldError | None:
        if holds := all_holds(transaction):
            return refuse_under_hold(transaction, holds, op="purge_orphans", instance=governed.instance)
        return None

    if error := governed.ledger.commit(refusal):
        raise error
    with as_store_failure(governed):
        removed = governed.store.purge_orphans(governed.attribute_to(None))
    governed.ledger.commit(lambda tx: tx.append("orphan_purge", instance=governed.instance, removed=removed))
    return removed
