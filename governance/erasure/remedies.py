"""The instances that the ledger knows, and the remedies for those that keep a receipt `unknown`."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ...adapters.copies import SubjectQuery, UnclaimedRow
from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..errors import InvalidInputError, LegalHoldError, NotFoundError
from ..log.entries import AboutInstance, InstanceEntry, place_of, read_facts
from ..state.holds import all_holds, refuse_under_hold
from ..stores.governed import GovernedStore, known_objects, replaced_instance, unwrapped_instance
from ..subjects import subject_ref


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


def retire(ledger: Ledger, instance: str, since: int | None = None) -> None:
    """Record the operator's word that an instance's copies are destroyed. A later write to it undoes that.

    A retirement after the log index `since` is not recorded again.
    """
    known = {each.instance for each in list_instances(ledger)}
    unnamed = {name(place_of(each)) for each in known for name in (unwrapped_instance, replaced_instance)}
    with ledger.read() as view:
        is_fork = bool(view.fact(f"fork/{instance}"))
    if not is_fork and instance not in known | unnamed:
        raise NotFoundError("the ledger knows no such instance: `quietus store list` shows them")
    fields = {"instance": instance, "sets": [f"retired/{instance}"], **actor_fields()}

    def record(transaction: Transaction) -> None:
        earlier = transaction.fact(f"retired/{instance}")
        if since is None or not earlier or earlier.index < since:
            transaction.append("retirement", **fields)

    ledger.commit(record)


def purge_orphans(governed: GovernedStore) -> int:
    """Remove the rows whose owner nobody can tell, and count them. Any hold keeps them."""

    def refusal(transaction: Transaction) -> LegalHoldError | None:
        if holds := all_holds(transaction):
            error = refuse_under_hold(transaction, holds, op="purge_orphans", instance=governed.instance)
            return LegalHoldError(
                f"{error}. Rows with no known owner may be the held person's, so a receipt that they keep "
                "unknown must wait. A regular `quietus baseline` prevents such rows"
            )
        return None

    if error := governed.ledger.commit(refusal):
        raise error
    with governed.reporting_failures():
        removed = governed.store.purge_orphans(governed.attribute_to(None))
    governed.ledger.commit(
        lambda each: each.append("orphan_purge", instance=governed.instance, removed=removed)
    )
    return removed


def unclaimed(governed: GovernedStore, subject_id: str, timeout: float) -> list[UnclaimedRow]:
    """Return the rows that may be the subject's in this store, and may as well be somebody else's."""
    store = governed.store
    subject = store.normalize_subject(subject_id)
    ref = subject_ref(governed.ledger, subject)
    governed.ledger.flush()
    with governed.ledger.read() as view:
        known = set(known_objects(view, ref, governed.place).values())
    query = SubjectQuery(subject, governed.attribute_to(ref), time.monotonic() + timeout, False, known)
    with governed.reporting_failures():
        query.known.update(store.copies()[0].find(query).objects)
        return list(store.unclaimed(query))


def claim(governed: GovernedStore, subject_id: str, ids: Iterable[str], ours: bool, timeout: float) -> int:
    """Record the operator's word on whose these unclaimed rows are, and count them. Nothing is deleted."""
    if isinstance(ids, str) or not isinstance(ids, Collection) or not isinstance(ours, bool):
        raise InvalidInputError("rows is a list of ids, and ours is True or False")
    waiting = {row.id: row for row in unclaimed(governed, subject_id, timeout)}
    if not ids or not waiting.keys() >= set(ids):
        raise NotFoundError("name only rows that `quietus store unclaimed` lists for this person")
    subject, rows = governed.store.normalize_subject(subject_id), [waiting[each] for each in set(ids)]
    fields = {"instance": governed.instance, "count": len(rows), "ours": ours, **actor_fields()}
    governed.ledger.commit(lambda transaction: transaction.append("row_claim", **fields))
    with governed.reporting_failures():
        governed.store.claim(subject, rows, ours=ours)
    return len(rows)
