"""Whose holds, besides their own, keep a user's data: those of the people whom that user's rows name."""

from collections.abc import Iterable, Sequence
from functools import partial

from ...adapters.calls import Call, Effect
from ..concurrency import wait_for_all
from ..gate.parts import Named, named_by
from ..state.holds import all_holds, holds_on
from ..stores.fields import fields_of, open_fields
from ..stores.governed import GovernedStore
from ..subjects import SubjectRef


def people_within(stores: Iterable[GovernedStore], ids: Sequence[str], deadline: float) -> list[SubjectRef]:
    """Return whom the rows filed under these ids name, if there is any hold at all.

    A store that does not answer in time is passed over. The gate asks it again before anything is deleted.
    """
    asked = {
        (governed, subject): governed.pool.start(partial(_named_under, governed, subject))
        for governed in filter(_may_have_held_people, stores)
        for subject in map(governed.store.normalize_subject, ids)
    }
    late = wait_for_all(asked, deadline) if asked else ()
    return sorted({ref for key in asked if key not in late for ref in asked[key].result().at_risk})


def has_held_speaker(governed: GovernedStore, subject: str) -> bool:
    """Whether the user's chat turns may have the words of someone else, who is under a hold."""
    if not (subject and _may_have_held_people(governed)):
        return False
    named = _named_under(governed, subject)
    with governed.ledger.read() as view:
        return named.is_unsure or bool(holds_on(view, named.at_risk, ()))


def _may_have_held_people(governed: GovernedStore) -> bool:
    if not governed.store.fields():
        return False
    with governed.ledger.read() as view:
        return bool(fields_of(view, governed.place) and all_holds(view))


def _named_under(governed: GovernedStore, subject: str) -> Named:
    open_fields(governed.ledger, governed.store, governed.instance)
    return named_by(governed, Call("forget", Effect.DELETE_SUBJECT, (subject,)))
