"""Each action that takes two people: its arguments, its preview, and how it is carried out.

The arguments are all that is sealed of a call, so what is done can differ in nothing from what was asked.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from msgspec import Struct

from ...ledger import QuietusError
from ...ledger.tlog.entry import Entry
from ..auth import Role
from ..correction import correct, find_memories, forget_memories
from ..correction.chosen import MAX_CHOSEN
from ..correction.procedure import fetch, require_texts
from ..erasure.memories import select_by_id, stores_named
from ..erasure.preview import preview, shown_to_approver
from ..erasure.procedure import erase, only_finishes
from ..erasure.remedies import purge_orphans
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import InvalidInputError, ManifestChangedError, MemoryChangedError, NotFoundError
from ..holds import Holds
from ..log.reports import Kind
from ..mentions.inferred import inferred, review_inferred
from ..mentions.model import Mentions, Review, require_decisions
from ..mentions.review import review_mentions
from ..mentions.scan import mentions_of
from ..requests.desk import Desk
from ..requests.kinds import approval
from ..requests.kinds.memories import by_owner
from ..requests.model import Request, RequestKind
from ..requests.rechecked import close_answered
from ..retention import Retention, RetentionRule
from ..sealing.procedure import convert
from ..state.declarations import MemoryId
from ..state.pending import Shown, memory_key
from ..state.subject_log import SubjectLog
from ..stores.roster import dead_instances, require_instance, retire, retire_dead
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY, ScopeId, in_scope
from ..validation import memory_id_text


class Action(Struct, frozen=True, kw_only=True, tag=True):
    name: ClassVar[str]
    """What the log calls it."""
    title: ClassVar[str]
    role: ClassVar[Role] = Role.ADMIN
    """What its approver needs."""
    ends_with: ClassVar[str | None] = None
    """The type of the entry which shows that it was done. None if doing it again repeats nothing."""
    reference: str | None = None
    """Of the request that it answers."""

    def look(self, stores: StoreSet, timeout: float) -> Shown | None:
        """Return the preview, or None if there is nothing to approve."""
        raise NotImplementedError

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        raise NotImplementedError

    def stands(self, approved: Any, now: Any) -> bool:
        """Whether the terms that the approver saw still hold."""
        return bool(approved == now)

    def is_overtaken(self, stores: StoreSet, terms: Any, since: int) -> bool:
        """Whether something that no preview shows has made it wrong since this index of the log."""
        return False

    def resume(self, stores: StoreSet, terms: Any, timeout: float, so_far: Sequence[Entry]) -> Any:
        """Do what a crash left undone. `so_far` are the entries that were made under the approval."""
        if any(each.type == self.ends_with for each in so_far):
            return None
        if not self.covers_the_rest(stores, terms, timeout):
            raise ManifestChangedError("what is left to do is no longer what was approved")
        return self.carry_out(stores, terms, timeout)

    def covers_the_rest(self, stores: StoreSet, terms: Any, timeout: float) -> bool:
        """Whether the terms still cover what a crash left undone. Most actions check that as they run."""
        return True


class Erase(Action, frozen=True):
    name, title = "erasure", "An erasure"
    ids: list[str]
    scope: str | None
    requested_by: str
    derived: bool

    @classmethod
    def of(cls, ids: Sequence[str], requested_by: str, derived: bool) -> "Erase":
        if isinstance(first := ids[0], ScopeId):
            return cls([first.value], first.field, requested_by, derived)
        return cls([*ids], None, requested_by, derived)

    def look(self, stores: StoreSet, timeout: float, expected_manifest: str | None = None) -> Shown | None:
        run = self._run(stores, timeout)
        with stores.ledger.read() as view:
            if only_finishes(run, view):
                return None
        if (found := preview(run)).holds:  # The erasure refuses, and records that.
            return None
        if expected_manifest not in (None, found.manifest_hash, run.version_1_manifest_hash()):
            raise ManifestChangedError(
                "the subject's data is not what that dry run showed: make a new one, and review it"
            )
        return shown_to_approver(run.ledger, run.person, found, self.requested_by, with_derived=self.derived)

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        return stores.announce(erase(self._run(stores, timeout, expected_manifest=terms["manifest"])))

    def resume(self, stores: StoreSet, terms: Any, timeout: float, so_far: Sequence[Entry]) -> Any:
        if not (fences := [each.index for each in so_far if each.type == "fence"]):
            return self.carry_out(stores, terms, timeout)
        run = self._run(stores, timeout, resumes=fences[0])
        with stores.ledger.read() as view:
            if not SubjectLog.read(
                view, run.person.refs
            ).erasure_interrupted:  # A recheck may have finished it.
                return None
        return stores.announce(erase(run))

    def _run(self, stores: StoreSet, timeout: float, **options: Any) -> ErasureRun:
        stores.require_readable()
        person = stores.person(stores.ids(in_scope(self.ids[0], self.scope), self.ids[1:]))
        scope = Scope.erasure(person, self.requested_by, with_derived=self.derived, **options)
        return ErasureRun(stores, scope, timeout)


class RunRequest(Action, frozen=True, tag=approval.ACTION):
    """The desk asks for this one itself, since a batch and the schedule run requests too."""

    name, title = approval.ACTION, "A request's erasure"

    def look(self, stores: StoreSet, timeout: float) -> Shown | None:
        answers = list(Desk(stores).run([self.reference or ""], dry_run=True, timeout=timeout))
        if not answers or answers[0].obstacle or not answers[0].request.kind.erases_all:
            return None
        return approval.shown_of(stores, answers[0])

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        with approval.as_approved(terms):
            return next(iter(list(Desk(stores).run([self.reference or ""], timeout=timeout))), None)


class EraseMemories(Action, frozen=True):
    name, title, ends_with = "memories", "The erasure of chosen memories", "receipt"
    memory_ids: list[str]
    store: str | None
    subject_id: str | None = None
    requested_by: str = "system"
    more: bool = False

    def look(self, stores: StoreSet, timeout: float) -> Shown:
        owners = [self.subject_id] if self.subject_id else []
        if self.reference:
            request = Desk(stores).open_about_a_person(self.reference, RequestKind.MEMORIES)
            owners = [*by_owner(stores, request, self.memory_ids, self.store)]
        return _memories_shown(stores, self.memory_ids, self.store, owners, timeout)

    def covers_the_rest(self, stores: StoreSet, terms: Any, timeout: float) -> bool:
        """A memory that shows no text may have been deleted before the crash."""
        return all(each[-1] is None or each in terms for each in self.look(stores, timeout).terms)

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        options: dict[str, Any] = {"store": self.store, "timeout": timeout}
        if self.reference:
            return Desk(stores).answer_memories(self.reference, self.memory_ids, more=self.more, **options)
        if self.subject_id:
            return forget_memories(
                stores, self.subject_id, self.memory_ids, requested_by=self.requested_by, **options
            )
        chosen = select_by_id(stores_named(stores, self.store), self.memory_ids[0])
        scope = Scope.memories(chosen, Kind.MEMORY, self.requested_by)
        return stores.announce(erase(ErasureRun(stores, scope, timeout)))


class Correct(Action, frozen=True):
    name, title, ends_with = "correction", "A correction, which erases the old versions", "receipt"
    memory_id: str
    text: str
    expected: str | None
    store: str | None
    requested_by: str = "system"
    more: bool = False
    subject_id: str | None = None
    """If given, the memory must be theirs."""

    def look(self, stores: StoreSet, timeout: float) -> Shown:
        require_texts(self.text, self.expected)
        if self.reference:
            request = Desk(stores).open_about_a_person(self.reference, RequestKind.CORRECTION)
            by_owner(stores, request, [self.memory_id], self.store)
        chosen = select_by_id(stores_named(stores, self.store), self.memory_id)
        if chosen.owner == ANYBODY:
            raise NotFoundError("no store showed a memory with this id: check the id")
        if self.subject_id and chosen.owner not in stores.person([self.subject_id]).refs:
            raise InvalidInputError("this memory is not this person's")
        governed, [memory] = next(iter(chosen.objects.items()))
        old = fetch(governed, memory).text or ""
        if self.expected not in (None, old) and old != self.text:
            raise MemoryChangedError("the memory's text is not the one that was expected: read it again")
        lines = [("Person", chosen.subject), (f"Memory {self.memory_id}", old), ("New text", self.text)]
        about = [chosen.owner, memory_key(stores.ledger, self.memory_id)]
        return Shown(lines, {"owner": chosen.owner, "text": old}, about)

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        change = self.memory_id, self.text, terms["text"]
        options: dict[str, Any] = {"store": self.store, "timeout": timeout}
        if self.reference:
            return Desk(stores).answer_correction(self.reference, *change, more=self.more, **options)
        return correct(stores, *change, requested_by=self.requested_by, **options)


class CarryOutReview(Action, frozen=True):
    name, title = "review", "A review that erases or redacts"
    decisions: dict[str, Review]
    terms: list[str] | None
    """None for a review of what was inferred."""
    subject_id: str = ""
    store: str | None = None
    requested_by: str = "system"

    def look(self, stores: StoreSet, timeout: float) -> Shown | None:
        if all(each.action == "keep" for each in require_decisions(self.decisions).values()):
            return None
        request = self._request(stores)
        ids = request.subject_ids if request else [self.subject_id]
        hits = [each for each in self._hits(stores, request, timeout) if each.key in self.decisions]
        due = [each for each in hits if self.decisions[each.key].action != "keep" and not each.held]
        if not due:
            return None
        lines = [("Person", each) for each in ids] + [("Looked for", each) for each in self.terms or ()]
        for hit in hits:
            decision, whose = self.decisions[hit.key], hit.subject_id or "an unknown person"
            label = f"{'Held' if hit.held else decision.action.capitalize()}, in {hit.store}, of {whose}"
            lines += [(label, text) for text in dict.fromkeys([hit.text, *(e.text for e in hit.passages)])]
            lines += [("Reason", decision.reason)] if decision.reason else []
        people = [*ids, *(each.subject_id for each in hits if each.subject_id)]
        about = [ref for each in dict.fromkeys(people) for ref in stores.person([each]).refs]
        quoted = [memory_key(stores.ledger, each.memory_id) for each in hits if each.memory_id]
        return Shown(lines, {"ids": [*ids], "due": sorted(each.key for each in due)}, [*about, *quoted])

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        decisions = {k: e for k, e in self.decisions.items() if e.action == "keep" or k in terms["due"]}
        options: dict[str, Any] = {"requested_by": self.requested_by, "store": self.store, "timeout": timeout}
        if self.reference and self.terms is None:
            return Desk(stores).answer_inferred(self.reference, decisions, timeout=timeout)
        if self.reference:
            return Desk(stores).answer_mentions(self.reference, self.terms or (), decisions, timeout=timeout)
        if self.terms is None:
            return close_answered(
                stores.ledger, review_inferred(stores, self.subject_id, decisions, **options)
            )
        return review_mentions(stores, self.subject_id, self.terms, decisions, **options)

    def resume(self, stores: StoreSet, terms: Any, timeout: float, so_far: Sequence[Entry]) -> Any:
        is_signed = any(each.type == "receipt" and each["of"] == Kind.REVIEW for each in so_far)
        return None if is_signed else self.carry_out(stores, terms, timeout)

    def _request(self, stores: StoreSet) -> Request | None:
        kind = RequestKind.ERASURE if self.terms is None else RequestKind.MENTIONS
        return Desk(stores).open_of_kind(self.reference, kind) if self.reference else None

    def _hits(self, stores: StoreSet, request: Request | None, timeout: float) -> Mentions:
        if request and self.terms is None:
            return Desk(stores).inferred(request.reference, timeout=timeout)
        if request:
            found = Desk(stores).mentions([request.reference], self.terms or (), timeout=timeout)
            return found[request.reference]
        if self.terms is None:
            return inferred(stores, self.subject_id, store=self.store, timeout=timeout)
        sought = mentions_of(stores, {self.subject_id: self.terms}, store=self.store, timeout=timeout)
        return sought[self.subject_id]


class ApplyRetention(Action, frozen=True):
    name, title = "retention", "A run of retention"
    rules: list[RetentionRule]
    repeat: bool

    def look(self, stores: StoreSet, timeout: float) -> Shown | None:
        retention = Retention(stores, self.rules)
        if not (run := retention.run(dry_run=True, repeat=self.repeat)).due:
            return None
        lines = [("Rule", _rule_in_words(each)) for each in self.rules]
        return Shown([*lines, ("Memories to erase", f"{run.due:,}")], sorted(retention.found_due))

    def stands(self, approved: Any, now: Any) -> bool:
        """More memories grow old every moment. They are left for another run."""
        return {*approved} <= {*now}

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        return Retention(stores, self.rules, only={*terms}).run(dry_run=False, repeat=self.repeat)


class PurgeOrphans(Action, frozen=True):
    name, title = "orphan_purge", "The purge of history that has no owner"
    instances: list[str]

    def look(self, stores: StoreSet, timeout: float) -> Shown:
        there = [each for each in stores if each.instance in self.instances]
        return Shown([("Store", each.name) for each in there], [each.instance for each in there])

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        return {each.name: purge_orphans(each) for each in stores if each.instance in terms}

    def resume(self, stores: StoreSet, terms: Any, timeout: float, so_far: Sequence[Entry]) -> Any:
        purged = {each["instance"] for each in so_far if each.type == "orphan_purge"}
        return self.carry_out(stores, {*terms} - purged, timeout)


class Release(Action, frozen=True):
    name, title, role, ends_with = "release", "The release of a legal hold", Role.HOLDS, "release"
    hold_id: str

    def look(self, stores: StoreSet, timeout: float) -> Shown:
        hold = Holds(stores).release(self.hold_id, dry_run=True)
        starts = [*map(str, hold.starts or ())]
        on = ("Tag", hold.tag) if hold.tag else (hold.scope or "Person", hold.subject_id or "")
        lines = [("Hold", hold.id), on, ("Reason", hold.reason), *(("It lets start", e) for e in starts)]
        return Shown(lines, {"hold": hold.id, "starts": starts}, [hold.id])

    def covers_the_rest(self, stores: StoreSet, terms: Any, timeout: float) -> bool:
        return self.stands(terms, self.look(stores, timeout).terms)

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        return Holds(stores).release(self.hold_id)


class Retire(Action, frozen=True):
    name, title, ends_with = "retirement", "The retirement of a store's copy", "retirement"
    instance: str | None
    """None for those of every dead process."""

    def look(self, stores: StoreSet, timeout: float) -> Shown | None:
        if self.instance is not None:
            require_instance(stores.ledger, self.instance)
        with stores.ledger.read() as view:
            chosen = [self.instance] if self.instance else dead_instances(view, stores.ledger)
        return Shown([("Said to be destroyed", each) for each in chosen], chosen) if chosen else None

    def is_overtaken(self, stores: StoreSet, terms: Any, since: int) -> bool:
        """A retirement covers every write before it, and the asker spoke only for those before the asking."""
        return any(
            each.type == "write" and each["instance"] in terms for each in stores.ledger.entries(since)
        )

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        if self.instance is None:
            return retire_dead(stores.ledger, only=terms)
        retire(stores.ledger, self.instance)
        return terms


class Unseal(Action, frozen=True):
    name, title = "unseal", "Putting sealed stores back in the clear"

    def look(self, stores: StoreSet, timeout: float) -> Shown:
        reports = self._convert(stores, timeout, dry_run=True)
        lines = [(f"Store {each.store}", f"{each.state}, with {each.remaining:,} rows") for each in reports]
        return Shown(lines, [[each.store, str(each.state)] for each in reports])

    def covers_the_rest(self, stores: StoreSet, terms: Any, timeout: float) -> bool:
        """The unsealing itself changes each store's state, so only their names are compared."""
        return dict(self.look(stores, timeout).terms).keys() <= dict(terms).keys()

    def carry_out(self, stores: StoreSet, terms: Any, timeout: float) -> Any:
        return self._convert(stores, timeout, dry_run=False)

    def _convert(self, stores: StoreSet, timeout: float, *, dry_run: bool) -> list[Any]:
        return convert(stores, seal=False, dry_run=dry_run, sole_writer=False, timeout=timeout, progress=None)


AnyAction = (
    Erase
    | RunRequest
    | EraseMemories
    | Correct
    | CarryOutReview
    | ApplyRetention
    | PurgeOrphans
    | Release
    | Retire
    | Unseal
)


def chosen_ids(memory_ids: Iterable[MemoryId]) -> list[str]:
    if isinstance(memory_ids, str | bytes) or not isinstance(memory_ids, Iterable):
        raise InvalidInputError("memory_ids must be a list of ids")
    if not 0 < len(keys := [*dict.fromkeys(map(memory_id_text, memory_ids))]) <= MAX_CHOSEN:
        raise InvalidInputError(f"choose from 1 to {MAX_CHOSEN:,} memories")
    return keys


def given_terms(terms: Iterable[str]) -> list[str]:
    if isinstance(terms, str | bytes | Mapping) or not isinstance(terms, Iterable):
        raise InvalidInputError("terms is a list, even if there is only one")
    return [*terms]


def _memories_shown(
    stores: StoreSet, memory_ids: Sequence[str], store: str | None, owners: Sequence[str], timeout: float
) -> Shown:
    """Quote each memory. With `owners`, one that is known to be somebody else's refuses them all."""
    listed: dict[str, str | None] = {}
    for owner in owners:
        with suppress(InvalidInputError):  # The store does not list memories with their ids.
            listed |= {
                e.memory_id: e.text for e in find_memories(stores, owner, store=store, timeout=timeout)
            }
    theirs = [ref for owner in owners for ref in stores.person([owner]).refs]
    people, quotes, terms, about = [*owners], [], [], list[str](theirs)
    for key in memory_ids:
        chosen, text = select_by_id(stores_named(stores, store), key), listed.get(key)
        if owners and key not in listed and chosen.owner not in theirs:
            raise InvalidInputError("one of these memories is not known to be this person's")
        if key not in listed:
            governed, [memory] = next(iter(chosen.objects.items()))
            with suppress(QuietusError):
                text = fetch(governed, memory).text
        people += [] if owners else filter(None, [chosen.subject])
        quotes.append((f"Memory {key}", text or "(the store does not show its text)"))
        terms.append([key, chosen.owner, text])
        about += [chosen.owner, memory_key(stores.ledger, key)]
    return Shown([*(("Person", each) for each in people), *quotes], terms, about)


def _rule_in_words(rule: RetentionRule) -> str:
    where = f" in {rule.store}" if rule.store else ""
    return f"older than {rule.older_than_days:g} days{where}" + (f", tagged {rule.tag}" if rule.tag else "")
