"""Lineage: what was declared as derived from a person's memories, and is held under other subjects.

It follows from the log, at any remove. Such a memory counts as erased only under a verified
receipt: a plain delete leaves its history. With nothing derived, looking costs one query.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...adapters.calls import Effect, ObjectId, Status, may_be_reused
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
    own = view.source_objects(refs) | set(unsealed)
    found, logs = dict[tuple[Key, int], Descendant](), dict[SubjectRef, SubjectLog]()
    numbers = _RowNumbers(view)

    def is_source(reference: str, intent: WriteEntry) -> bool:
        """Whether the reference stood for the person's memory, or a descendant, when the write cited it."""
        if not (maker := numbers.last_maker(reference, intent.index)):
            return True
        if reference in own and not set(refs).isdisjoint(maker.subjects):
            return True
        return any(e.reference == reference and maker.index <= e.write < intent.index for e in found.values())

    sources = own
    while sources:
        before = set(found)
        for intent in _derived_writes(view, sources):
            cites = any(is_source(each, intent) for each in sources.intersection(intent.derives_from))
            for owner in (each for each in intent.subjects if cites and each not in refs):
                log = logs[owner] = logs.get(owner) or SubjectLog.read(view, [owner])
                found |= {(e.key, e.write): e for e in _made_by(view, owner, log.writes[intent.index])}
        sources = {reference for key in found.keys() - before if (reference := found[key].reference)}
    latest = {key: each for (key, _), each in sorted(found.items())}
    states = (_with_state(view, logs[each.owner], each, numbers) for each in latest.values())
    return list(filter(None, states))


class _RowNumbers:
    """Who has had each id that a store may give out again."""

    def __init__(self, view: View) -> None:
        self._view, self._logs = view, dict[str, SubjectLog | None]()

    def last_maker(self, reference: str, before: float = math.inf) -> WriteEntry | None:
        """Return the last add that was given this id. None if no add was, or if the id is never reused."""
        if reference not in self._logs:
            vault, key = self._view.vault, self._view.vault.id_behind(reference)
            reused = key and may_be_reused(ObjectId("memory", key))
            owners = vault.owners("memory", [key]).get(key, ()) if key and reused else ()
            self._logs[reference] = (
                SubjectLog.read(self._view, list(map(SubjectRef, owners))) if owners else None
            )
        return log.last_maker(reference, before) if (log := self._logs[reference]) else None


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


def _with_state(view: View, log: SubjectLog, each: Descendant, numbers: _RowNumbers) -> Descendant | None:
    """Return the descendant with its state, or None if it has gone and its number is another memory's."""
    if receipt := log.proof_of_erasure(each.place, each.reference, each.write):
        return replace(each, state="erased", receipt=receipt.id)
    successor = numbers.last_maker(each.reference) if each.reference else None
    if successor and successor.index > each.write and successor.place == each.place:
        between = (e.intent for index, e in log.writes.items() if each.write < index < successor.index)
        deletes = (e for e in between if e.effect.destroys and e.effect is not Effect.UPDATE)
        deleted = any(each.reference in e.objects or e.effect is Effect.DELETE_SUBJECT for e in deletes)
        # Without a delete, the owner's later add may have been merged into the same row.
        return None if deleted or each.owner not in successor.subjects else replace(each, state="no_id")
    if holds_on(view, [each.owner], [each.reference] if each.reference else None):
        return replace(each, state="held")
    return each if each.reference else replace(each, state="no_id")
