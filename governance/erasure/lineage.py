"""Lineage: what was declared as derived from a person's memories, and is held under other subjects.

It follows from the log, at any remove. Such a memory counts as erased only under a verified
receipt: a plain delete leaves its history. With nothing derived, looking costs one query.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ...adapters.calls import Effect, Status
from ...ledger.schema import marks
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..receipts.receipt import Derived, DerivedMemory, Kind, Verdict
from ..state.holds import holds_on
from ..stores import place_of

MAX_LISTED = 1000
_CHUNK = 500


@dataclass(frozen=True)
class Descendant:
    owner: str
    place: str
    reference: str | None
    """None if the store did not say what the write made."""
    write: int
    state: str = "not_read"
    receipt: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.owner, self.place, self.reference or str(self.write)


Results = Mapping[tuple[str, str, str], tuple[str, str | None]]
"""By a descendant's key: the state that an attempt left it in, and that attempt's receipt."""


def descendants(view: View, subjects: Sequence[str], unsealed: Collection[str] = ()) -> list[Descendant]:
    """`unsealed` are the references of the subjects' objects that only a store has shown."""
    query = (
        "SELECT DISTINCT objects.object FROM objects JOIN mentions ON mentions.subject = objects.object "
        f"WHERE objects.subject IN ({marks(subjects)})"
    )
    sources = {row[0] for row in view.sql.execute(query, subjects).fetchall()} | set(unsealed)
    seen, found = set(sources), dict[tuple[str, str, str], Descendant]()
    trails: dict[str, _Trail] = {}
    while sources:
        made: set[str] = set()
        for write in _derived_writes(view, sources):
            for owner in (each for each in write.subjects if each not in subjects):
                trail = trails[owner] = trails.get(owner) or _Trail(view, owner)
                for each in trail.made_by(write):
                    made.update(filter(None, [each.reference]))
                    if each.key not in found or found[each.key].write < each.write:
                        found[each.key] = each
        sources = made - seen
        seen |= made
    return [trails[found[key].owner].judged(found[key]) for key in sorted(found)]


def remaining(found: Iterable[Descendant]) -> list[Descendant]:
    return [each for each in found if each.state != "erased"]


def summary(found: Sequence[Descendant], results: Results, *, requested: bool) -> Derived | None:
    if not found:
        return None
    now = [
        replace(each, state=results[each.key][0], receipt=results[each.key][1])
        if each.key in results and each.state == "not_read"
        else each
        for each in found
    ]
    now.sort(key=lambda each: (each.state == "erased", each.state != "still_present"))
    listed = tuple(DerivedMemory(each.reference, each.state, each.receipt) for each in now[:MAX_LISTED])
    return Derived(requested, len(now), len(remaining(now)), len({each.owner for each in now}), listed)


def judge_derived(derived: Derived | None) -> tuple[Verdict, str | None]:
    if not (derived and derived.requested and derived.remaining):
        return Verdict.VERIFIED, None
    states = sorted({each.state for each in derived.memories} - {"erased"})
    return (
        Verdict.STILL_PRESENT if "still_present" in states else Verdict.UNKNOWN,
        f"derived memories ({', '.join(states)}) derived_remains: not verified gone: {derived.remaining}. "
        "Release their holds or see their receipts, then forget again with `derived`",
    )


def left_out(view: View, derived: Derived | None) -> list[str]:
    """For an erasure's `not_covered`. A restore loses writes, and with them what they declared."""
    stays = bool(derived and derived.remaining and not derived.requested)
    restored = bool(view.facts_under("restore"))
    return ["derived_memories"] * stays + ["lineage_lost_in_restore"] * restored


def _derived_writes(view: View, sources: set[str]) -> Iterator[Entry]:
    ordered = iter(sorted(sources))
    while chunk := list(islice(ordered, _CHUNK)):
        for entry in view.trail(chunk):
            if entry.type == "write" and not sources.isdisjoint(entry.get("derives_from", ())):
                yield entry


class _Trail:
    """What the log says of one other subject."""

    def __init__(self, view: View, owner: str) -> None:
        self._view, self._owner, trail = view, owner, view.trail([owner])
        self._outcomes = {entry["settles"]: entry for entry in trail if entry.type == "outcome"}
        writes = {entry.index: entry for entry in trail if entry.type == "write"}
        self._gone: dict[tuple[str, str | None], tuple[int, str]] = {}
        """By place and reference, or None for all: the index after which it was erased, and the receipt."""
        for entry in trail:
            if entry.type != "receipt":
                continue
            verified = entry["verdict"] == Verdict.VERIFIED
            if entry["of"] == Kind.ERASURE:
                for place in (place_of(store["instance"]) for store in entry["stores"]):
                    self._note((place, None), entry.index, entry, verified)
            for delete in (writes[index] for index in entry.get("deletes", ()) if index in writes):
                for reference in delete.get("objects", ()):
                    self._note((place_of(delete["instance"]), reference), delete.index, entry, verified)

    def _note(self, key: tuple[str, str | None], index: int, receipt: Entry, verified: bool) -> None:
        if verified:
            self._gone[key] = index, receipt["id"]
        else:
            self._gone.pop(key, None)

    def made_by(self, write: Entry) -> Iterator[Descendant]:
        outcome, place = self._outcomes.get(write.index), place_of(write["instance"])
        if outcome and outcome["status"] == Status.REJECTED:
            return
        if write["effect"] == Effect.UPDATE:
            made = write.get("objects")
        else:
            made = outcome.get("objects") if outcome else None
        if made and len(write.subjects) > 1:
            vault = self._view.vault
            own = {vault.reference(item.kind, item.id) for item in vault.objects(self._owner, place)}
            made = sorted(own.intersection(made))
        unsure = made is None or (write["effect"] != Effect.UPDATE and not _applied(outcome))
        for reference in [*(made or ()), *[None] * unsure]:
            yield Descendant(self._owner, place, reference, write.index)

    def judged(self, each: Descendant) -> Descendant:
        for key in ((each.place, each.reference), (each.place, None)):
            if (gone := self._gone.get(key)) and gone[0] > each.write:
                return replace(each, state="erased", receipt=gone[1])
        if holds_on(self._view, [self._owner], each.reference and [each.reference]):
            return replace(each, state="held")
        return each if each.reference else replace(each, state="no_id")


def _applied(outcome: Entry | None) -> bool:
    return outcome is not None and outcome["status"] == Status.APPLIED
