"""Finding what a store holds in each held scope, before anything there is deleted or overwritten.

A write records its scopes, but an older row does not. So each place is asked once for each hold, and until
it has answered, that hold keeps all that is there.
"""

import time

from ...adapters.copies import SubjectQuery
from ...adapters.http.retries import looking_up
from ...adapters.rights.scopes import ScopeQuery
from ...ledger.transaction import Transaction
from ..log.entries import HoldEntry, WriteEntry, parse_as
from ..state.holds import HOLD_DETAILS, survey_facts, tag_holds
from ..stores.governed import GovernedStore
from ..subjects import NOBODY, subject_ref
from ..validation import DEFAULT_TIMEOUT


def unsurveyed_holds(governed: GovernedStore) -> list[HoldEntry]:
    """Return the holds on scopes about which the store has not been asked."""
    if not governed.store.has_scopes:
        return []
    with governed.ledger.read() as view:
        holds = [each for each in tag_holds(view) if each.subjects]
        restores = view.facts_under("restore") if holds else ()  # A restore loses the record of writes.
        since = restores[-1].index if restores else -1
        return [e for e in holds if not ((survey := view.fact(_fact(governed, e))) and survey.index > since)]


def survey_held_scopes(governed: GovernedStore) -> list[str]:
    """Ask the store about each of those. Return the ids of the holds for which that failed."""
    failed = []
    for hold in unsurveyed_holds(governed):
        try:
            _survey(governed, hold)
        except Exception:
            failed.append(hold.id)
    return failed


def _survey(governed: GovernedStore, hold: HoldEntry) -> None:
    ledger, fact = governed.ledger, _fact(governed, hold)
    ledger.flush()
    with ledger.read() as view:
        details = view.vault.get_sealed(hold.id, HOLD_DETAILS)
        earlier = (parse_as(each, WriteEntry) for each in view.unsettled() if each.index < hold.index)
        is_final = not any(
            each.effect.adds
            and each.place == governed.place
            and each.process
            and ledger.liveness.is_alive(each.process)
            for each in earlier
        )
    scope = ScopeQuery(details["scope"], details["subject_id"])
    query = SubjectQuery("", governed.attribute_to(None), time.monotonic() + DEFAULT_TIMEOUT, may_write=False)
    with looking_up():
        for copy in governed.store.scope_copies(scope).classes:
            if not (copy.residue or copy.after_only):
                query.known.update(copy.find(query).objects)
    people = sorted({subject_ref(ledger, each) if each else NOBODY for each in scope.owners.values()})

    def record(transaction: Transaction) -> None:
        if transaction.fact(f"hold/{hold.id}"):
            objects = sorted(transaction.vault.reference(*each) for each in query.known)
            sets = [fact if is_final else f"{fact}.so-far"]
            fields = {"instance": governed.instance, "people": people, "objects": objects}
            transaction.append("hold_survey", id=hold.id, sets=sets, **fields)

    ledger.commit(record)


def _fact(governed: GovernedStore, hold: HoldEntry) -> str:
    return f"{survey_facts(hold.id)}/{governed.place}"
