"""Lineage: what was declared as derived from a person's memories, and is held under other subjects.

It follows from the log, at any remove. Such a memory counts as erased only under a verified
receipt: a plain delete leaves its history. With nothing derived, looking costs one query.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...adapters.calls import Effect, Status
from ...ledger.transaction import View
from ..log.entries import WriteEntry, of_type, read_trail
from ..log.reports import Derived, DerivedMemory
from ..state.holds import holds_on
from ..state.subject_log import LoggedWrite, SubjectLog
from ..stores.governed import known_objects
from ..subjects import SubjectRef

MAX_LISTED = 1000
_CHUNK = 500

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Descendant:
    owner: SubjectRef
    place: str
    reference: str | None
    """None if the store did not say what the write made."""
    write: int
    state: str = "not_read"
    receipt: str | None = None

    @property
    def key(self) -> Key:
        return self.owner, self.place, self.reference or str(self.write)


def descendants(view: View, refs: Sequence[SubjectRef], unsealed: Collection[str] = ()) -> list[Descendant]:
    """Return each derived memory, with its state. `unsealed` are sources that only a store has shown."""
    sources = view.source_objects(refs) | set(unsealed)
    seen, found, logs = set(sources), dict[Key, Descendant](), dict[SubjectRef, SubjectLog]()
    while sources:
        made: set[str] = set()
        for intent in _derived_writes(view, sources):
            for owner in (each for each in intent.subjects if each not in refs):
                log = logs[owner] = logs.get(owner) or SubjectLog.read(view, [owner])
                for each in _made_by(view, owner, log.writes[intent.index]):
                    made.update(filter(None, [each.reference]))
                    if each.key not in found or found[each.key].write < each.write:
                        found[each.key] = each
        sources = made - seen
        seen |= made
    return [_with_state(view, logs[found[key].owner], found[key]) for key in sorted(found)]


def remaining(found: Iterable[Descendant]) -> list[Descendant]:
    return [each for each in found if each.state != "erased"]


def summary(
    found: Sequence[Descendant], attempts: Mapping[Key, Descendant], *, requested: bool
) -> Derived | None:
    """Return what a receipt says of the descendants. `attempts` are the erasures that were not verified."""
    if not found:
        return None
    now = [attempts.get(each.key, each) if each.state == "not_read" else each for each in found]
    now.sort(key=lambda each: (each.state == "erased", each.state != "still_present"))
    listed = tuple(DerivedMemory(each.reference, each.state, each.receipt) for each in now[:MAX_LISTED])
    return Derived(requested, len(now), len(remaining(now)), len({each.owner for each in now}), listed)


def _derived_writes(view: View, sources: set[str]) -> Iterator[WriteEntry]:
    ordered = sorted(sources)
    for start in range(0, len(ordered), _CHUNK):
        for intent in of_type(read_trail(view, ordered[start : start + _CHUNK]), WriteEntry):
            if not sources.isdisjoint(intent.derives_from):
                yield intent


def _made_by(view: View, owner: SubjectRef, write: LoggedWrite) -> Iterator[Descendant]:
    intent, is_update = write.intent, write.intent.effect is Effect.UPDATE
    if write.status is Status.REJECTED:
        return
    made: Collection[str] | None = (intent.objects or None) if is_update else write.made
    if made and len(intent.subjects) > 1:
        made = sorted(known_objects(view, owner, intent.place).keys() & set(made))
    may_have_made_more = made is None or not (is_update or write.status is Status.APPLIED)
    for reference in [*(made or ()), *[None] * may_have_made_more]:
        yield Descendant(owner, intent.place, reference, intent.index)


def _with_state(view: View, log: SubjectLog, each: Descendant) -> Descendant:
    if receipt := log.proof_of_erasure(each.place, each.reference, each.write):
        return replace(each, state="erased", receipt=receipt.id)
    if holds_on(view, [each.owner], [each.reference] if each.reference else None):
        return replace(each, state="held")
    return each if each.reference else replace(each, state="no_id")
