"""Taking back one of a store's subject fields. Leaving it out of the option does not: the ledger keeps it."""

from ...ledger import QuietusError
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..errors import InvalidInputError, NotFoundError
from ..state.holds import all_holds, refuse_under_hold
from ..state.restrictions import restricted_now
from ..stores.fields import fields_fact, open_fields, setting_of
from ..stores.governed import GovernedStore


def drop_field(governed: GovernedStore, name: str) -> list[str]:
    """Return the fields that are left. Any hold or restriction refuses this: it may rest on the field."""
    if not isinstance(name, str):
        raise InvalidInputError("a field's name is a text")
    if name in governed.store.asked_fields:
        raise InvalidInputError("take the field out of this store's subject_fields first, in every process")
    governed.use()
    actor = actor_fields()

    def drop(transaction: Transaction) -> QuietusError | None:
        if not ((setting := setting_of(transaction, governed.place)) and name in setting.fields):
            return NotFoundError(f"the store {governed.name} has no such subject field")
        if holds := all_holds(transaction):
            return refuse_under_hold(transaction, holds, op="drop_subject_field", **actor)
        if restricted_now(governed.ledger, transaction).anything:
            return InvalidInputError("a restriction may rest on this field: wait until none is in force")
        transaction.append(
            "subject_fields",
            instance=governed.instance,
            fields=[each for each in setting.fields if each != name],
            older=list(setting.older),
            sets=[fields_fact(governed.place)],
            **actor,
        )
        return None

    if refusal := governed.ledger.commit(drop):
        raise refusal
    open_fields(governed.ledger, governed.store, governed.instance)
    return sorted(governed.store.subject_fields)
