"""Placing and releasing legal holds, on a subject, on a scope, or on whatever was written with a tag.

A hold's details are sealed under a key of its own, which the release destroys. A hold is placed before
anyone looks for its subject, so a slow store never delays it. A release says which erasures it starts.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ..ledger import Ledger, QuietusError
from ..ledger.transaction import Transaction, View
from .actor import actor_fields
from .concurrency import wait_for_all
from .erasure.preview import preview
from .erasure.replicas import owes_purge
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .errors import InvalidInputError, NotFoundError
from .gate.scope_holds import survey_held_scopes
from .log.entries import (
    HoldEntry,
    InstanceEntry,
    LogEntry,
    RefusalEntry,
    RequestEntry,
    parse_as,
    read_fact,
    read_facts,
)
from .requests.model import RequestKind
from .requests.register import Register
from .state.declarations import tag_ref, tag_text
from .state.holds import HOLD_DETAILS, holds_on, survey_facts
from .state.members import Members
from .state.pending import void_about
from .state.scopes import facts_to_record
from .state.subject_log import SubjectLog
from .stores.person import Person
from .stores.store_set import StoreSet
from .subjects import ScopeId, SubjectId, SubjectRef, in_scope, is_scope
from .two_people import clearance
from .validation import require_text

NOBODY_FOUND = (
    "The hold is placed, but neither the ledger nor any store that could be read knows this id. "
    "Check its spelling: a hold on a mistyped id protects nobody."
)
_LOOK_SECONDS = 5.0
_SENTENCES = {
    "request": "the erasure request {name}, at its next run",
    "retention": "retention of the memories that it last skipped ({count}), at its next run",
    "replica_purge": "the purge of an erased person's copies in the instance {name}",
    "interrupted_erasure": "an erasure that was cut short, at the next recheck",
}


@dataclass(frozen=True)
class WaitingErasure:
    """An erasure that one hold, and no other, keeps waiting."""

    kind: Literal["request", "retention", "replica_purge", "interrupted_erasure"]
    name: str | None = None
    """The request's reference, or the replica's instance."""
    count: int | None = None
    """For retention: how many memories it skipped."""

    def __str__(self) -> str:
        return _SENTENCES[self.kind].format(name=self.name, count=self.count)


@dataclass(frozen=True)
class Hold:
    id: str
    subject_id: str | None
    tag: str | None
    reason: str
    placed_at: str
    data_found: bool | None = field(default=None, compare=False)
    """Set when a hold is placed on a subject. False usually means a typing mistake."""
    starts: tuple[WaitingErasure, ...] | None = field(default=None, compare=False)
    """Set by a release: the erasures that nothing else keeps waiting."""
    scope: str | None = None
    """The field whose value `subject_id` is, if that is not the user."""


class Holds:
    def __init__(self, stores: StoreSet, before_release: Callable[[str], None] | None = None) -> None:
        """`before_release` is given the hold's id, and raises if the release must wait."""
        self._stores, self._before_release = stores, before_release

    @property
    def _ledger(self) -> Ledger:
        return self._stores.ledger

    def add(
        self,
        subject_id: SubjectId | None = None,
        *,
        tag: str | None = None,
        reason: str,
        repeat: bool = True,
        scope: str | None = None,
    ) -> Hold:
        """Keep a subject's, a scope's or a tag's data from being deleted or overwritten. Adds go on.

        Without `repeat`, a hold in force on the same subject or tag, for the same reason, is returned.
        """
        if (subject_id is None) == (tag is None):
            raise InvalidInputError("a hold is on a subject or on a tag: give one of them")
        if tag is not None and scope is not None:
            raise InvalidInputError("a tag has no scope: give an id with the scope, or the tag alone")
        ledger, hold_id = self._ledger, f"H-{secrets.token_hex(5)}"
        details: dict[str, Any] = {"subject_id": None, "tag": None, "reason": require_text("reason", reason)}
        fields: dict[str, Any] = actor_fields()
        subject = "" if subject_id is None else self._stores.ids(in_scope(subject_id, scope))[0]
        if isinstance(subject, ScopeId):
            [ref] = Person.named(ledger, self._stores, [subject]).refs
            details.update(subject_id=subject.value, scope=subject.field)
            fields.update(subjects=[ref], tag=ref, sets=[f"held/{ref}/{hold_id}", f"held/tags/{hold_id}"])
        elif tag is None:
            details["subject_id"] = subject
            refs = Person.named(ledger, self._stores, [subject, subject.strip()]).refs
            fields.update(subjects=refs, sets=[f"held/{ref}/{hold_id}" for ref in refs])
        else:
            details["tag"] = tag_text(tag)
            fields.update(tag=tag_ref(ledger, tag), sets=[f"held/tags/{hold_id}"])
        fields["sets"].append(f"hold/{hold_id}")

        def place(transaction: Transaction) -> Hold:
            for entry in () if repeat else read_facts(transaction, "hold", HoldEntry):
                if transaction.vault.get_sealed(entry.id, HOLD_DETAILS) == details:
                    return _hold(transaction, entry)
            transaction.vault.put_sealed(hold_id, HOLD_DETAILS, details)
            sets = {"sets": [*fields["sets"], *facts_to_record(transaction, subject)]}
            return _hold(
                transaction, parse_as(transaction.append("hold", id=hold_id, **fields | sets), HoldEntry)
            )

        hold = ledger.commit(place)
        return replace(hold, data_found=self.finds_data(subject)) if tag is None else hold

    def finds_data(self, subject_id: SubjectId) -> bool:
        """Whether the ledger, or any store that answers, has ever shown data under this id."""
        person = self._stores.person(self._stores.ids(subject_id))
        self._ledger.flush()
        with self._ledger.read() as view:
            if SubjectLog.read(view, person.refs).shows_data:
                return True
        try:
            self._stores.require_readable()
            if person.scope:  # Left undone, the next delete in that store does it.
                surveys = {each: each.pool.start(partial(survey_held_scopes, each)) for each in self._stores}
                wait_for_all(surveys, time.monotonic() + _LOOK_SECONDS)
            return preview(ErasureRun(self._stores, Scope.erasure(person), _LOOK_SECONDS)).data_found
        except QuietusError:
            return bool(person.scope and Members(self._ledger, person.scope).writes)

    def release(self, hold_id: str, *, dry_run: bool = False) -> Hold:
        """End a hold, and return it with the erasures that this starts. A dry run leaves it in force."""
        if not isinstance(dry_run, bool):
            raise InvalidInputError("dry_run must be True or False")
        name = require_text("a hold's id", hold_id).strip().lower().replace("h-", "H-", 1)
        self._ledger.flush()
        with self._ledger.read() as view:
            entry = _standing(view, name)
            hold = _hold(view, entry)
        starts = (*self._requests(entry), *self._retention(entry), *self._unfinished_erasures(entry))
        if dry_run:
            return replace(hold, starts=starts)
        if self._before_release:
            self._before_release(name)
        actor = actor_fields() | clearance(self._ledger)

        def lift(transaction: Transaction) -> bool:
            if stands := bool(transaction.fact(f"hold/{name}")):
                transaction.vault.shred_locator(name)
                own = [each for each in entry.sets if each.endswith(name)]  # A field stays recorded.
                surveys = [fact for e in transaction.facts_under(survey_facts(name)) for fact in e["sets"]]
                transaction.append("release", id=name, subjects=entry.subjects, clears=own + surveys, **actor)
                void_about(transaction, [name])
            return stands

        if not self._ledger.commit(lift):
            raise _not_found()
        return replace(hold, starts=starts)

    def list(self) -> list[Hold]:
        """Return the holds in force, oldest first."""
        with self._ledger.read() as view:
            holds = [_hold(view, entry) for entry in read_facts(view, "hold", HoldEntry)]
        return sorted(holds, key=lambda hold: hold.placed_at)

    def _requests(self, hold: HoldEntry) -> Iterator[WaitingErasure]:
        register = Register(self._ledger)
        with self._ledger.read() as view:
            entries = read_facts(view, "request", RequestEntry)
            open_ones = (each for each in entries if RequestKind(each.kind).erases_all and not each.closed)
            requests = [register.request(view, e) for e in open_ones if register.entry(view, e.request)]
        for request in (each for each in requests if each.subject_ids):
            person = self._stores.person(request.subjects)
            refs = [*person.refs, *(Members(self._ledger, person.scope).people if person.scope else ())]
            with self._ledger.read() as view:
                alone = holds_on(view, refs) == [hold.id]
            if alone:
                yield WaitingErasure("request", request.reference)

    def _retention(self, hold: HoldEntry) -> Iterator[WaitingErasure]:
        if not hold.tag:
            with self._ledger.read() as view:
                since = iter(view.trail(hold.subjects, hold.index))
        else:
            since = self._ledger.entries(hold.index)
        refusals = (parse_as(entry, RefusalEntry) for entry in since if entry.type == "refusal")
        last = {each.subjects: each for each in refusals if each.skipped and hold.id in each.holds}
        with self._ledger.read() as view:
            # Another hold on a tag may keep only some of them, so only a hold on the subject counts here.
            count = sum(each.skipped for refs, each in last.items() if not _held_by_others(view, refs, hold))
        if count:
            yield WaitingErasure("retention", count=count)

    def _unfinished_erasures(self, hold: HoldEntry) -> Sequence[WaitingErasure]:
        waiting = []
        with self._ledger.read() as view:
            instances = [each.instance for each in read_facts(view, "instance", InstanceEntry)]
            fences = read_facts(view, "fence", LogEntry)
            may_wait = (
                e for e in fences if hold.tag or is_scope(e.subjects[0]) or {*e.subjects} & {*hold.subjects}
            )
            for refs in dict.fromkeys(each.subjects for each in may_wait):
                if holds_on(view, refs) != [hold.id]:
                    continue
                if SubjectLog.read(view, refs).erasure_interrupted:
                    waiting.append(WaitingErasure("interrupted_erasure"))
                owing = (each for each in instances if owes_purge(view, each, refs[0]))
                waiting += [WaitingErasure("replica_purge", each) for each in owing]
        return waiting


def _held_by_others(view: View, refs: Sequence[SubjectRef], hold: HoldEntry) -> bool:
    return any(each.id != hold.id for ref in refs for each in read_facts(view, f"held/{ref}", HoldEntry))


def _standing(view: View, hold_id: str) -> HoldEntry:
    if entry := read_fact(view, f"hold/{hold_id}", HoldEntry):
        return entry
    raise _not_found()


def _not_found() -> NotFoundError:
    return NotFoundError("no hold with this id stands: `quietus hold list` shows those that do")


def _hold(view: View, entry: HoldEntry) -> Hold:
    # A release that a crash cut short leaves the hold in force, without its details.
    details = view.vault.get_sealed(entry.id, HOLD_DETAILS) or {"subject_id": None, "tag": None, "reason": ""}
    return Hold(entry.id, placed_at=entry.first_recorded_at, **details)
