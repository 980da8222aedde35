"""What ties a person to rows that are filed under another user.

The ids lie in the vault under the person's locator key, apart from their own objects: a memory keeps one
owner, its user, and nothing that reads a person's objects takes another speaker's memory for theirs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from ...adapters.calls import ObjectId, as_minted
from ...adapters.rights.fields import UNSURE_TURN
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import StoredObject
from ..subjects import SubjectRef


class Tie(StrEnum):
    FILED = "filed"
    """A memory that names the person in a subject field, or once did."""
    INFERRED = "inferred"
    """A memory that a model inferred from a call in which they spoke."""
    DECIDED = "decided"
    """A memory that a review has let stay."""
    TURN = "message"
    UNSURE = UNSURE_TURN
    """A chat turn that may be of a call filed under the person, and may as well be another call's."""
    DISOWNED = "disowned"
    """Such a turn, of which an operator has said that it is another call's."""
    EVENT = "event"
    HOST = "host"
    """A user under whom they have spoken or been filed, by reference: the id must go with its own keys."""


Ties = dict[Tie, set[str]]


def ties_of(view: View, ref: SubjectRef, place: str) -> Ties:
    ties: Ties = defaultdict(set)
    for each in view.vault.objects(ref, _shelf(place)):
        ties[Tie(each.kind)].add(each.id)
    for tie, ids in (view.vault.get_sealed(ref, _shelf(place)) or {}).items():
        ties[Tie(tie)].update(ids)
    return ties


def tie(transaction: Transaction, ref: SubjectRef, place: str, objects: Iterable[ObjectId], how: Tie) -> None:
    """Record what a write made or touched. Memories are tied as `how` says, and the rest by kind."""
    items = [StoredObject(str(how) if each.kind == "memory" else each.kind, each.id) for each in objects]
    transaction.vault.index(ref, _shelf(place), [each for each in items if each.kind in set(Tie)])


def tie_for_good(
    transaction: Transaction, ref: SubjectRef, place: str, ties: Mapping[Tie, Collection[str]]
) -> None:
    """Record what an erasure has found or a review has decided, in the form that the journal repeats."""
    kept = transaction.vault.get_sealed(ref, _shelf(place)) or {}
    for how, ids in ties.items():
        kept[str(how)] = sorted({*kept.get(how, ()), *ids})
    transaction.vault.put_sealed(ref, _shelf(place), kept)


def people_tied_to(view: View, place: str, memory_ids: Collection[str]) -> dict[str, set[SubjectRef]]:
    """Return whom the recorded writes tie to each of these memories, whether or not it is still live."""
    people: dict[str, set[SubjectRef]] = defaultdict(set)
    minted = {as_minted(each): each for each in memory_ids}
    for how in (Tie.FILED, Tie.INFERRED):
        for key, refs in view.vault.owners(str(how), minted, _shelf(place)).items():
            people[minted[key]].update(map(SubjectRef, refs))
    return people


def people_in_turns(view: View, place: str, turn_ids: Collection[str]) -> set[SubjectRef]:
    """Return whom the recorded writes tie to any of these chat turns, which have no metadata."""
    owners = view.vault.owners(str(Tie.TURN), turn_ids, _shelf(place))
    return {SubjectRef(ref) for refs in owners.values() for ref in refs}


def _shelf(place: str) -> str:
    return f"ties/{place}"
