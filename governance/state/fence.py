"""The fence, which refuses an erased subject's writes, and the watch, which keeps it findable.

A subject and its aliases are fenced, watched and readmitted as one. The fence is on references, so
it outlives the keys that the end of the watch destroys.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...adapters.calls import Effect, Status
from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..errors import NotFoundError
from ..requests.register import unname_requests
from ..stores import GovernedStore
from ..subjects import subject_ref

LOST = "lost_in_restore"


class ReadmittedError(NotFoundError):
    """The erasure that was to be repeated or resumed is over. Nothing was deleted."""

    def __init__(self) -> None:
        super().__init__("the person was readmitted after the erasure began, so nothing more was erased")


@dataclass(frozen=True)
class Person:
    """Everything that one person goes by. The first id is the one that a receipt names."""

    ids: tuple[str, ...]
    refs: tuple[str, ...]
    """Of each id as given, and as each store spells it."""

    @classmethod
    def named(cls, ledger: Ledger, stores: Sequence[GovernedStore], ids: Sequence[str]) -> "Person":
        spellings = [*ids, *(governed.store.normalize_subject(each) for each in ids for governed in stores)]
        refs = dict.fromkeys(subject_ref(ledger, spelling) for spelling in spellings)
        return cls(tuple(dict.fromkeys(ids)), tuple(refs))

    def with_earlier_aliases(self, ledger: Ledger, stores: Sequence[GovernedStore]) -> "Person":
        with ledger.read() as view:
            earlier = [each for ref in self.refs for each in view.vault.get_sealed(ref, "aliases") or ()]
        return self.named(ledger, stores, [*self.ids, *earlier])

    @property
    def fences(self) -> list[str]:
        return [f"fence/{ref}" for ref in self.refs]

    @property
    def watches(self) -> list[str]:
        return [f"watch/{ref}" for ref in self.refs]


def raise_fence(transaction: Transaction, person: Person, requested_by: str, **fields: str) -> Entry:
    _doubt_since_restore(transaction, person)
    for ref in person.refs:
        transaction.vault.put_sealed(ref, "aliases", person.ids)
    transaction.vault.put_sealed(person.refs[0], "requested_by", requested_by)
    return transaction.append(
        "fence", subjects=list(person.refs), sets=person.fences + person.watches, **fields
    )


def presume_lost_writes(
    transaction: Transaction, refs: Sequence[str], instances: Sequence[str], **fields: int
) -> None:
    """Each instance then counts as holding copies, until it is read back or retired. No data is claimed."""
    for instance in instances:
        shared = {"subjects": list(refs), "instance": instance}
        write = transaction.append(
            "write", op=LOST, effect=Effect.READ, leaves_copies=True, process=None, **shared, **fields
        )
        transaction.append("outcome", settles=write.index, status=Status.INDETERMINATE, subjects=list(refs))


def _doubt_since_restore(transaction: Transaction, person: Person) -> None:
    """A restore loses writes, so any instance from before it may hold this person's data."""
    if not (restores := transaction.facts_under("restore")):
        return
    at = restores[-1].index
    done = {ref for e in transaction.trail(person.refs, at) if e.get("op") == LOST for ref in e.subjects}
    if refs := [ref for ref in person.refs if ref not in done]:
        known = [each["instance"] for each in transaction.facts_under("instance") if each.index < at]
        retired = {each["instance"] for each in transaction.facts_under("retired") if each.index > at}
        presume_lost_writes(transaction, refs, [each for each in known if each not in retired], restore=at)


def readmitted(view: View, person: Person, since: int) -> bool:
    return any(entry.type == "readmission" for entry in view.trail(person.refs, since))


def fence_stands(view: View, person: Person, since: int) -> bool:
    lifted = any(entry.type in ("readmission", "abandonment") for entry in view.trail(person.refs, since))
    return not lifted and all(map(view.fact, person.fences))


def fenced_with(view: View, refs: Sequence[str]) -> list[str]:
    """The references that were fenced together with any of these, and still are."""
    group = {ref for each in refs if (fence := view.fact(f"fence/{each}")) for ref in fence.subjects}
    return sorted(ref for ref in group if view.fact(f"fence/{ref}"))


def lift_fence(
    transaction: Transaction, entry_type: str, refs: Sequence[str], subjects: Sequence[str], **fields: str
) -> None:
    for ref in refs:
        transaction.vault.drop(ref, "aliases")
    clears = [f"{fact}/{ref}" for ref in refs for fact in ("fence", "watch")]
    transaction.append(entry_type, subjects=list(subjects), clears=clears, **fields)


def end_watch(transaction: Transaction, refs: Sequence[str]) -> None:
    unname_requests(transaction, refs)
    for ref in refs:
        transaction.vault.shred_locator(ref)
    transaction.append("watch_end", subjects=list(refs), clears=[f"watch/{ref}" for ref in refs])
