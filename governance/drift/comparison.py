"""Drift: how a store differs from what the log expects of it.

A difference is drift only if nothing in the log could explain it. A store that was not read in
full never reports "no drift". No key is made, and no store is changed.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ...adapters.calls import as_minted
from ...ledger.transaction import View
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore, known_objects
from ..subjects import ANYBODY, SubjectRef
from .baseline import Coverage, Reading, Survey, nameless_keys
from .expectation import Expectation, ExpectationRules

_TEXT_NEVER_SEEN = "text_never_seen"


@dataclass(frozen=True)
class Difference:
    change: str
    """`added`, `changed` or `removed`."""
    subject_id: str
    object_id: str | None
    """None for a row that has none."""
    reason: str | None = None
    """Why nobody can tell whether it is drift."""


@dataclass
class StoreDrift:
    coverage: Coverage
    drift: list[Difference] = field(default_factory=list)
    cannot_tell: list[Difference] = field(default_factory=list)
    text_never_seen: int = 0
    """Objects that are there as expected, and whose stored text no baseline has seen."""


@dataclass(frozen=True)
class Drift:
    stores: tuple[StoreDrift, ...]

    @property
    def result(self) -> str:
        """`drift`, `cannot_tell` or `no_drift`."""
        if any(store.drift for store in self.stores):
            return "drift"
        doubts = any(store.cannot_tell or store.coverage.problems for store in self.stores)
        return "cannot_tell" if doubts else "no_drift"

    def to_dict(self) -> dict[str, Any]:
        stores = [{**store.pop("coverage"), **store} for store in map(asdict, self.stores)]
        return {"result": self.result, "stores": stores}


def find_drift(stores: Iterable[GovernedStore], named: Sequence[str], timeout: float) -> Drift:
    return Drift(tuple(_in_store(governed, Survey(governed, named, timeout)) for governed in stores))


def _in_store(governed: GovernedStore, survey: Survey) -> StoreDrift:
    report, ledger = StoreDrift(survey.coverage), governed.ledger
    for reading in survey.readings():
        ledger.flush()
        with ledger.read() as view:
            expected, ids = _expect(view, governed, survey.coverage, reading.ref, reading.since)
            for difference in _compare(view, reading, expected, ids):
                if difference.reason == _TEXT_NEVER_SEEN:
                    report.text_never_seen += 1
                else:
                    (report.cannot_tell if difference.reason else report.drift).append(difference)
    unread = 0
    for ref in survey.unnamed:
        with ledger.read() as view:
            expected, _ = _expect(view, governed, survey.coverage, ref, view.size())
        unread += bool(expected.held) or (expected.written and survey.coverage.scope != "everyone")
    if unread:
        survey.coverage.problems.append(f"the ledger lacks the ids of {unread} of its subjects: name them")
    return report


def _expect(
    view: View, governed: GovernedStore, coverage: Coverage, ref: SubjectRef, read_from: int
) -> tuple[Expectation, dict[str, str]]:
    """Return what the log expects of the subject, and the id behind each object's reference."""
    reference, place = view.vault.reference, governed.place
    known = known_objects(view, ref, place)
    minted = {key: reference(item.kind, as_minted(item.id)) for key, item in known.items()}
    minted = {key: own for key, own in minted.items() if own in known}
    listed = view.fact(f"baseline/{place}")
    restores = [e.index for e in view.facts_under("restore") if not listed or e.index > listed.index]
    lossy = max(restores, default=-1)
    rules = ExpectationRules(
        place, coverage.classes, governed.store.derives, bool(listed), minted, read_from, lossy
    )
    expected = rules.apply(SubjectLog.read(view, [ref, ANYBODY]))
    if view.vault.commitment_to(ref, b"") is None:  # Its key is destroyed.
        expected.held = dict.fromkeys(expected.held)
    return expected, {key: item.id for key, item in known.items()}


def _compare(
    view: View, reading: Reading, expected: Expectation, ids: dict[str, str]
) -> Iterator[Difference]:
    subject, contents, seen = reading.subject, reading.contents, set()
    for listed, text in contents.objects.items():
        seen.add(key := view.vault.reference(*listed))
        if key not in expected.held:
            yield Difference("added", subject, listed.id, expected.unsure.get(key) or expected.may_add)
        elif expected.held[key] is None:
            yield Difference("changed", subject, listed.id, _TEXT_NEVER_SEEN)
        elif expected.held[key] != view.vault.commitment_to(reading.ref, text):
            yield Difference("changed", subject, listed.id, expected.may_change)
    unmatched = "unnamed_objects" if expected.written else None
    rows = contents.nameless
    for key in nameless_keys(view, reading.ref, rows):
        seen.add(key)
        if key not in expected.held:
            yield Difference("added", subject, None, expected.may_add or unmatched)
    for key in sorted(expected.held.keys() - seen):
        doubt = expected.unsure.get(key) or expected.may_remove
        by_id = key in ids and not rows
        yield Difference("removed", subject, ids.get(key), doubt or (None if by_id else unmatched))
