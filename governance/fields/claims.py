"""An operator's word on the chat turns that may be of a call filed under a person."""

from collections.abc import Collection

from ...adapters.copies import UnclaimedRow
from ...adapters.rights.fields import SPEAKER
from ...ledger.transaction import Transaction
from ..state.ties import Tie, tie_for_good
from ..stores.governed import GovernedStore
from ..subjects import subject_ref
from .finding import find

UNSURE_TURNS = "filed_turns"


def unclaimed_by_field(governed: GovernedStore, subject: str, deadline: float) -> list[UnclaimedRow]:
    """Return the rows under other users that may be the person's, and may as well be somebody else's."""
    if not (governed.store.subject_fields and (fields := governed.store.fields())):
        return []
    unsure = find(governed, fields, subject, [subject], deadline).unsure
    return [
        *(fields.unclaimed(subject) if SPEAKER in governed.store.subject_fields else ()),
        *(
            UnclaimedRow(key, UNSURE_TURNS, row["created_at"], row["session_scope"], row["content"])
            for key, row in unsure.items()
        ),
    ]


def claim_turns(
    transaction: Transaction, governed: GovernedStore, subject: str, ids: Collection[str], *, ours: bool
) -> None:
    if ids:
        ref = subject_ref(governed.ledger, subject)
        tie_for_good(transaction, ref, governed.place, {Tie.TURN if ours else Tie.DISOWNED: ids})
