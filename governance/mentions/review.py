"""The one review: find the hits, carry out the decisions, read back, sign.

Nothing changes without a decision under the key of the hit as it is now. A review keeps no decision, so
its receipt speaks of every hit that there is, and asking again is always safe.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import InvalidInputError
from ..receipts.receipt import Receipt
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectId
from ..two_people import clearance
from ..validation import require_text
from .changes import Changes
from .hits import identity
from .model import Findings, Review, require_decisions
from .scan import SCAN_TIMEOUT, chosen_stores, find
from .signing import Reviewed, sign
from .terms import Terms, require_terms


def review_mentions(
    stores: StoreSet,
    subject_id: SubjectId,
    terms: Iterable[str],
    decisions: Mapping[str, Review],
    *,
    requested_by: str = "system",
    store: str | None = None,
    timeout: float = SCAN_TIMEOUT,
    extra: Mapping[str, Any] | None = None,
) -> Receipt:
    person, sought = stores.person(stores.ids(subject_id)), Terms(require_terms(terms))
    chosen = chosen_stores(stores, store)
    require_text("requested_by", requested_by)
    reviewed = carry_out(stores, lambda: find(chosen, [(person, sought)], timeout)[0], decisions, sought)
    return sign_review(stores, person, reviewed, requested_by, every_store=store is None, extra=extra)


def carry_out(
    stores: StoreSet,
    look: Callable[[], Findings],
    decisions: Mapping[str, Review],
    terms: Terms | None = None,
) -> Reviewed:
    """Act on the hits that `look` finds, and look again. `terms` is what a redaction takes out."""
    decisions, since, before = require_decisions(decisions), _log_size(stores), look()
    actions = {key: each.action for key, each in decisions.items()}
    for mention in (hit.mention for hit in before.hits):
        if (action := actions.get(mention.key, "keep")) not in mention.actions:
            raise InvalidInputError(
                f"Quietus cannot {action} the hit {mention.key} in the store {mention.store}, so nothing was "
                f"changed. Change it in the store itself, or choose from: {', '.join(mention.actions)}"
            )
    due = {e.mention.key: e for e in before.hits if actions.get(e.mention.key, "keep") != "keep"}
    due = {key: hit for key, hit in due.items() if not hit.mention.held}
    if due:
        clearance(stores.ledger)
    spared = {identity(row) for hit in before.hits if hit.mention.key not in due for row in hit.rows}
    changes = {governed: Changes(stores, governed, terms) for governed in before.classes}
    try:
        # Memories come last, since their read-back would count a stray copy that is a hit of its own.
        for key, hit in sorted(due.items(), key=lambda each: each[1].memory is not None):
            changes[hit.governed].make(hit, actions[key], spared)
    finally:
        for each in changes.values():
            each.remove_old_bytes()
    since, after = (_log_size(stores), look()) if due else (since, before)
    return Reviewed(before, after, decisions, changes, terms, since)


def _log_size(stores: StoreSet) -> int:
    stores.ledger.flush()
    with stores.ledger.read() as view:
        return view.size()


def sign_review(
    stores: StoreSet,
    person: Person,
    reviewed: Reviewed,
    requested_by: str,
    *,
    every_store: bool = True,
    extra: Mapping[str, Any] | None = None,
) -> Receipt:
    return stores.announce(sign(stores.ledger, person, reviewed, requested_by, every_store, extra or {}))
