"""The fence, which refuses an erased subject's writes, and the watch, which keeps the subject findable.

A subject and its aliases are fenced, watched and readmitted as one. The fence is on references, so
it outlives the keys that the end of the watch destroys.
"""

from collections.abc import Sequence

from ...adapters.calls import Effect, Status
from ...ledger.transaction import Transaction, View
from ..errors import NotFoundError
from ..log.entries import (
    AboutInstance,
    FenceLifted,
    LogEntry,
    ReadmissionEntry,
    WriteEntry,
    of_type,
    read_fact,
    read_facts,
    read_trail,
)
from ..stores.person import Person
from ..subjects import ScopeId, SubjectRef, is_scope

LOST = "lost_in_restore"


class ReadmittedError(NotFoundError):
    """The erasure that was to be repeated or resumed is over. Nothing was deleted."""

    def __init__(self) -> None:
        super().__init__("the person was readmitted after the erasure began, so nothing more was erased")


def fence_facts(refs: Sequence[SubjectRef]) -> list[str]:
    return [f"{fact}/{ref}" for fact in ("fence", "watch") for ref in refs]


def fence_fact(ref: SubjectRef) -> str:
    return f"fence/{ref}"


def fence_on(view: View, ref: SubjectRef) -> LogEntry | None:
    """Return the entry that fences a subject: the fence itself, or the latest receipt behind it."""
    return read_fact(view, fence_fact(ref), LogEntry)


def fenced_ids(view: View, ref: SubjectRef) -> list[str]:
    """Return the ids that were fenced with this reference. There are none once the watch has ended."""
    ids = view.vault.get_sealed(ref, "aliases") or []
    return [ScopeId(*each.split("=", 1)) for each in ids] if is_scope(ref) else ids


def raise_fence(
    transaction: Transaction, person: Person, requested_by: str, sets: Sequence[str] = (), **fields: object
) -> int:
    """Fence the person, and return the fence's index."""
    _presume_writes_lost_in_restore(transaction, person)
    for ref in person.refs:
        transaction.vault.put_sealed(ref, "aliases", person.ids)
    transaction.vault.put_sealed(person.refs[0], "requested_by", requested_by)
    return transaction.append(
        "fence", subjects=person.refs, sets=[*fence_facts(person.refs), *sets], **fields
    ).index


def lift_fence(
    transaction: Transaction,
    entry_type: str,
    refs: Sequence[SubjectRef],
    subjects: Sequence[SubjectRef],
    **fields: str,
) -> None:
    """Lift the fence and the watch of `refs`, in an entry about `subjects`."""
    for ref in refs:
        transaction.vault.drop(ref, "aliases")
    transaction.append(entry_type, subjects=subjects, clears=fence_facts(refs), **fields)


def readmit(transaction: Transaction, person: Person, **fields: str) -> bool:
    """Lift the fence of every id that was fenced with the person. Return whether there was one."""
    together = {
        each for ref in person.refs if (fence := fence_on(transaction, ref)) for each in fence.subjects
    }
    if fenced := sorted(ref for ref in together if fence_on(transaction, ref)):
        lift_fence(transaction, "readmission", fenced, fenced, **fields)
    return bool(fenced)


def was_readmitted(view: View, person: Person, since: int) -> bool:
    return bool(of_type(read_trail(view, person.refs, since), ReadmissionEntry))


def fence_has_stood(view: View, person: Person, since: int) -> bool:
    """Whether the person has been fenced without a break since the entry at this index."""
    lifted = of_type(read_trail(view, person.refs, since), FenceLifted)
    return not lifted and all(view.fact(f"fence/{ref}") for ref in person.refs)


def presume_lost_writes(
    transaction: Transaction, refs: Sequence[str], instances: Sequence[str], **fields: int
) -> None:
    """Record that each instance may hold copies, until it is read back or retired. No data is claimed."""
    for instance in instances:
        shared = {"subjects": list(refs), "instance": instance}
        write = transaction.append(
            "write", op=LOST, effect=Effect.READ, leaves_copies=True, process=None, **shared, **fields
        )
        transaction.append("outcome", settles=write.index, status=Status.INDETERMINATE, subjects=list(refs))


def _presume_writes_lost_in_restore(transaction: Transaction, person: Person) -> None:
    """A restore loses writes, so any instance from before the restore may hold this person's data."""
    if not (restores := transaction.facts_under("restore")):
        return
    at = restores[-1].index
    writes = of_type(read_trail(transaction, person.refs, at), WriteEntry)
    done = {ref for write in writes if write.op == LOST for ref in write.subjects}
    if refs := [ref for ref in person.refs if ref not in done]:
        known = [e.instance for e in read_facts(transaction, "instance", AboutInstance) if e.index < at]
        retired = {e.instance for e in read_facts(transaction, "retired", AboutInstance) if e.index > at}
        presume_lost_writes(transaction, refs, [each for each in known if each not in retired], restore=at)
