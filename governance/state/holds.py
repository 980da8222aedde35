"""Which legal holds keep which data.

A hold is checked in the transaction that would admit a delete or raise a fence, so it stops every
delete that has not begun. No refusal advises a release: that is a legal decision, and it starts erasures.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

from ...ledger import Ledger
from ...ledger.early_view import EarlyView, has_long_trail
from ...ledger.transaction import Transaction, View
from ..errors import LegalHoldError
from ..log.entries import (
    FenceEntry,
    HoldEntry,
    HoldSurveyEntry,
    LogEntry,
    OutcomeEntry,
    of_type,
    read_facts,
    read_trail,
)
from ..subjects import SubjectRef, is_scope
from .subject_log import SubjectLog

HOLD_DETAILS = "words"
"""The name under which a hold's subject, tag and reason are sealed."""


class EarlyTags:
    """The tags on some subjects' data, read before the write lock, and brought up to date under it."""

    def __init__(self, view: EarlyView, refs: Sequence[SubjectRef], objects: Collection[str] | None) -> None:
        self._log, self._end, self._objects = SubjectLog.read(view, refs), view.end, objects
        self._erasure = self._log.last_verified_erasure
        self._tagging = {intent.index: intent.labels for intent in self._log.tagging_writes(objects)}
        self._counts = Counter(tag for tags in self._tagging.values() for tag in tags)

    @staticmethod
    def are_needed(view: View, refs: Sequence[SubjectRef]) -> bool:
        return bool(tag_holds(view)) and has_long_trail(view, refs)

    @classmethod
    def read_if_needed(cls, ledger: Ledger, refs: Sequence[SubjectRef]) -> Self | None:
        """Read the tags on all of the subjects' data, if that would be slow under the lock."""
        with ledger.read() as view:
            needed = cls.are_needed(view, refs)
        return cls(EarlyView(ledger), refs, None) if needed else None

    def now(self, view: View) -> set[str]:
        """Return what `SubjectLog.tags_on` would, reading only the entries that have come since."""
        old, new = self._log, read_trail(view, self._log.refs, self._end)
        changed = sorted({each.settles for each in of_type(new, OutcomeEntry) if each.settles in old.writes})
        earlier: list[LogEntry] = [old.writes[index].intent for index in changed]
        recent = SubjectLog(old.refs, [*earlier, *filter(None, [self._erasure]), *new])
        tags = recent.tags_on(self._objects)
        if recent.last_verified_erasure is not self._erasure:
            return tags
        outdated = Counter(tag for index in changed for tag in self._tagging.get(index, ()))
        return tags | (self._counts - outdated).keys()


def holds_on(
    view: View,
    refs: Sequence[SubjectRef],
    objects: Collection[str] | None = None,
    early: EarlyTags | None = None,
) -> list[str]:
    """Return the ids of the holds that keep these subjects' data, or only these objects of theirs.

    `early` must have been read for the same subjects and objects.
    """
    holds = [entry for ref in refs for entry in read_facts(view, f"held/{ref}", HoldEntry)]
    if by_tag := tag_holds(view):
        tags = early.now(view) if early else SubjectLog.read(view, refs).tags_on(objects)
        holds += [entry for entry in by_tag if entry.tag in tags or _was_found(view, entry, refs, objects)]
    within = (each for ref in filter(is_scope, refs) for each in _holds_behind_fence(view, ref))
    return list(dict.fromkeys([*(entry.id for entry in holds), *within]))


def holds_within(
    view: View, scope: SubjectRef, people: Iterable[SubjectRef], objects: Collection[str] = ()
) -> list[str]:
    """Return the holds on these people, and those on a tag or another scope that keep their data in a scope.

    `objects` are the references of the scope's objects that only a store has shown.
    """
    if not all_holds(view):
        return []
    holds, by_tag = [], tag_holds(view)
    for ref in sorted(people):
        writes = SubjectLog.read(view, [ref]).writes_in(scope) if by_tag else []
        labels = {label for write in writes for label in write.intent.labels}
        holds += holds_on(view, [ref], {*objects, *(each for write in writes for each in write.objects)})
        holds += [entry.id for entry in by_tag if entry.tag in labels]
    return list(dict.fromkeys(holds))


def survey_facts(hold_id: str) -> str:
    """Return the prefix of the facts that say what each place held in a held scope."""
    return f"hold_survey/{hold_id}"


def _was_found(
    view: View, hold: HoldEntry, refs: Sequence[SubjectRef], objects: Collection[str] | None
) -> bool:
    """Whether a store showed this data in a held scope. It may be older than the record of scopes."""
    surveys = read_facts(view, survey_facts(hold.id), HoldSurveyEntry) if hold.subjects else ()
    theirs = (each for each in surveys if not each.people.isdisjoint(refs))
    return any(objects is None or not each.objects.isdisjoint(objects) for each in theirs)


def _holds_behind_fence(view: View, scope: SubjectRef) -> list[str]:
    """Return the holds of the people in a scope whose erasure has begun, and is not yet verified."""
    log = SubjectLog.read(view, [scope])
    fence, done = next(reversed(of_type(log.entries, FenceEntry)), None), log.last_verified_erasure
    is_open = fence and view.fact(f"fence/{scope}") and not (done and done.index > fence.index)
    return holds_within(view, scope, fence.people) if fence and is_open else []


def tag_holds(view: View) -> list[HoldEntry]:
    """Return the holds on a tag or on a scope. The `tag` of the latter is the scope's reference."""
    return read_facts(view, "held/tags", HoldEntry)


def all_holds(view: View) -> list[str]:
    """Return the ids of every hold. Any of them blocks a delete that could reach anyone."""
    return [entry.id for entry in read_facts(view, "hold", HoldEntry)]


def refuse_under_hold(transaction: Transaction, holds: Sequence[str], **fields: Any) -> LegalHoldError:
    """Record the blocked attempt, and return the error to raise once the transaction has committed."""
    transaction.append("refusal", code=LegalHoldError.code, holds=holds, **fields)
    return LegalHoldError(
        f"a legal hold keeps this data ({', '.join(holds[:10])}): this must wait until the hold has ended"
    )
