"""Turning the two-person rule on and off. Both take the ledger's keys, and are entries in its log."""

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..auth import ForbiddenError
from ..errors import InvalidInputError
from ..state.pending import ASKED, Outcome, end
from ..stores.older_writers import refuse_beside_older_writer
from ..two_people import RULE, caller
from ..validation import require_number

DEFAULT_DAYS = 7
MOST_DAYS = 90


def require_two(ledger: Ledger, days: float = DEFAULT_DAYS) -> None:
    """Turn the rule on. From then on no older release, which would ignore it, opens the ledger."""
    if (seconds := round(require_number("approval_days", days, MOST_DAYS) * 86400)) < 1:
        raise InvalidInputError("approval_days must come to a second at least")
    _require_keys()

    def stands(view: View) -> bool:
        rule = view.fact(RULE)
        return rule is not None and rule["seconds"] == seconds

    def record(transaction: Transaction) -> None:
        if not stands(transaction):
            transaction.append("approval_rule", approvals=2, seconds=seconds, sets=[RULE])

    with ledger.read() as view:
        if stands(view):
            return
    refuse_beside_older_writer(ledger, "the two-person rule")
    ledger.commit(record)


def require_one(ledger: Ledger) -> bool:
    """Turn the rule off, and void all that waits. Return whether it was on."""
    _require_keys()

    def record(transaction: Transaction) -> bool:
        if not transaction.fact(RULE):
            return False
        for asking in transaction.facts_under(ASKED):
            end(transaction, asking["id"], Outcome.VOID)
        transaction.append("approval_rule", approvals=1, clears=[RULE])
        return True

    return ledger.commit(record)


def _require_keys() -> None:
    if caller().at_door:
        raise ForbiddenError("only the holder of the ledger's keys can change the two-person rule")
