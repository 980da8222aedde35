"""The remedies for the rows that keep a receipt `unknown`."""

import time
from collections.abc import Collection, Iterable

from ...adapters.copies import SubjectQuery, UnclaimedRow
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..errors import InvalidInputError, LegalHoldError, NotFoundError
from ..fields.claims import UNSURE_TURNS, claim_turns, unclaimed_by_field
from ..state.holds import all_holds, refuse_under_hold
from ..state.members import Members
from ..state.storage.rebuilds import turn
from ..stores.governed import GovernedStore, known_objects
from ..stores.person import Person
from ..subjects import ScopeId, subject_ref
from ..two_people import clearance
from .scope import Scope
from .scoped.share import ScopeReader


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
    by = actor_fields() | cleared if (cleared := clearance(governed.ledger)) else {}
    with turn(governed), governed.reporting_failures():
        removed = governed.store.purge_orphans(governed.attribute_to(None))
    governed.ledger.commit(
        lambda each: each.append("orphan_purge", instance=governed.instance, removed=removed, **by)
    )
    return removed


def unclaimed(governed: GovernedStore, subject_id: str, timeout: float) -> list[UnclaimedRow]:
    """Return the rows that may be the subject's in this store, and may as well be somebody else's."""
    store = governed.store
    if isinstance(subject_id, ScopeId):
        reader = _scope_reader(governed, subject_id, timeout)
        with turn(governed, reader.query.deadline), governed.reporting_failures():
            reader.load()
            reader.query.known.update(reader.classes[0].find(reader.query).objects)
            return list(reader.copies.unclaimed(reader.query))
    subject = store.normalize_subject(subject_id)
    ref = subject_ref(governed.ledger, subject)
    governed.ledger.flush()
    with governed.ledger.read() as view:
        known = set(known_objects(view, ref, governed.place).values())
    query = SubjectQuery(subject, governed.attribute_to(ref), time.monotonic() + timeout, False, known)
    with turn(governed, query.deadline), governed.reporting_failures():
        query.known.update(store.copies()[0].find(query).objects)
        filed = unclaimed_by_field(governed, subject, query.deadline)
        return list({row.id: row for row in (*filed, *store.unclaimed(query))}.values())


def claim(governed: GovernedStore, subject_id: str, ids: Iterable[str], ours: bool, timeout: float) -> int:
    """Record the operator's word on whose these unclaimed rows are, and count them. Nothing is deleted."""
    if isinstance(ids, str) or not isinstance(ids, Collection) or not isinstance(ours, bool):
        raise InvalidInputError("rows is a list of ids, and ours is True or False")
    waiting = {row.id: row for row in unclaimed(governed, subject_id, timeout)}
    if not ids or not waiting.keys() >= set(ids):
        raise NotFoundError("name only rows that `quietus store unclaimed` lists for this person")
    subject, rows = governed.store.normalize_subject(subject_id), [waiting[each] for each in set(ids)]
    fields = {"instance": governed.instance, "count": len(rows), "ours": ours, **actor_fields()}
    turns = {row.id for row in rows if row.copy == UNSURE_TURNS}

    def record(transaction: Transaction) -> None:
        claim_turns(transaction, governed, subject, turns, ours=ours)
        transaction.append("row_claim", **fields)

    governed.ledger.commit(record)
    with governed.reporting_failures():
        if isinstance(subject_id, ScopeId):
            _scope_reader(governed, subject_id, timeout).copies.claim(rows, ours)
        else:
            governed.store.claim(subject, [row for row in rows if row.id not in turns], ours=ours)
    return len(rows)


def _scope_reader(governed: GovernedStore, scope: ScopeId, timeout: float) -> ScopeReader:
    asked, members = (
        Scope.erasure(Person.named(governed.ledger, (), [scope])),
        Members(governed.ledger, scope),
    )
    return ScopeReader(governed, asked, members, time.monotonic() + timeout, may_write=False)
