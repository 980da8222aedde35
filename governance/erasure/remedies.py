"""The instances that the ledger knows, and the remedies for those that keep a receipt `unknown`."""

from dataclasses import dataclass

from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..errors import LegalHoldError, NotFoundError
from ..log.entries import AboutInstance, InstanceEntry, place_of, read_facts
from ..state.holds import all_holds, refuse_under_hold
from ..stores.governed import GovernedStore, unwrapped_instance


@dataclass(frozen=True)
class Instance:
    instance: str
    name: str
    kind: str
    first_seen: str
    retired: str | None


def list_instances(ledger: Ledger) -> list[Instance]:
    with ledger.read() as view:
        retired = {entry.instance: entry.at for entry in read_facts(view, "retired", AboutInstance)}
        known = read_facts(view, "instance", InstanceEntry)
    return [
        Instance(each.instance, each.name, each.kind, each.at, retired.get(each.instance)) for each in known
    ]


def retire(ledger: Ledger, instance: str) -> None:
    """Record the operator's word that an instance's copies are destroyed. A later write to it undoes that."""
    known = {each.instance for each in list_instances(ledger)}
    if instance not in known | {unwrapped_instance(place_of(each)) for each in known}:
        raise NotFoundError("the ledger knows no such instance: `quietus store list` shows them")
    ledger.commit(lambda each: each.append("retirement", instance=instance, sets=[f"retired/{instance}"]))


def purge_orphans(governed: GovernedStore) -> int:
    """Remove the rows whose owner nobody can tell, and count them. Any hold keeps them."""

    def refusal(transaction: Transaction) -> LegalHoldError | None:
        if holds := all_holds(transaction):
            return refuse_under_hold(transaction, holds, op="purge_orphans", instance=governed.instance)
        return None

    if error := governed.ledger.commit(refusal):
        raise error
    with governed.reporting_failures():
        removed = governed.store.purge_orphans(governed.attribute_to(None))
    governed.ledger.commit(
        lambda each: each.append("orphan_purge", instance=governed.instance, removed=removed)
    )
    return removed
