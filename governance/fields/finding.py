"""Finding a person's rows under other users, and the memories about which a review must decide.

| a memory that | is |
|---|---|
| names the person in a subject field | theirs |
| named them, and has been deleted | theirs: its history is left |
| named them, and now does not | for review |
| was inferred from a call in which they spoke | for review, with the history of a deleted one |

A chat turn is theirs if it bears their name, or its call was filed under them. Where the ledger lacks a
call's answer, the store's times stand in for it. That may widen a review. A turn that the times do not
show to be the person's is unsure: it stays, and the receipt is `unknown`, until an operator says whose it is.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from ...adapters.calls import ObjectId, Status
from ...adapters.rights.fields import SPEAKER, Fields, Row, Rows, created_at, people_in, scope_of
from ...ledger.transaction import Transaction, View
from ..log.entries import WriteEntry
from ..state.members import LONGEST_CALL
from ..state.restrictions import as_restriction_change
from ..state.subject_log import CLOCK_STEP, LoggedWrite, SubjectLog
from ..state.ties import Tie, Ties, people_in_turns, tie_for_good, ties_of
from ..stores.fields import fields_of
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref

_CLOCK_SKEW = timedelta(seconds=5)
_END_OF_CALL = timedelta(minutes=1)
"""Mem0 saves a call's turns just after its memories."""

Hosts = Mapping[SubjectRef, str | None]
"""The users under whom the person has spoken or been filed. None stands for no user."""


class Memory(NamedTuple):
    user: str
    """Empty if it has none, or nobody can tell any more."""
    owner: SubjectRef | None
    """None if it is gone and the ledger never knew it."""
    row: Row | None
    """None if only its history is left."""


@dataclass(frozen=True)
class Findings:
    theirs: dict[str, Memory]
    to_review: dict[str, Memory]
    calls: dict[ObjectId, Row]
    """The chat turns, or the events, that keep their messages. A row is empty once it has gone."""
    unsure: Rows
    """The chat turns that may be theirs, and may as well be another call's."""
    parts: list[WriteEntry]
    """Their parts in recorded writes."""
    has_decided: bool
    has_unclaimed: bool
    """Some rows may as well be another call's or another collection's, and are left out."""
    is_new: bool
    """The store has shown something that the ledger did not have."""

    def record(self, transaction: Transaction, ref: SubjectRef, governed: GovernedStore) -> None:
        """Seal the ids under the person, since the rows that led to them may go."""
        memories = (self.theirs | self.to_review).values()
        users = {scope_of(row).get("user_id") for row in (*self.calls.values(), *self.unsure.values()) if row}
        hosts = {subject_ref(governed.ledger, user) if user else NOBODY for user in users}
        ties = {
            Tie.FILED: self.theirs.keys(),
            Tie.INFERRED: self.to_review.keys(),
            Tie.TURN: [each.id for each in self.calls if each.kind == Tie.TURN],
            Tie.UNSURE: self.unsure.keys(),
            Tie.HOST: hosts.union(each.owner for each in memories if each.owner),
        }
        tie_for_good(transaction, ref, governed.place, ties)
        transaction.append(
            "filed_rows",
            subjects=[ref],
            instance=governed.instance,
            memories=len(self.theirs),
            to_review=len(self.to_review),
            **as_restriction_change(transaction, [ref]),
        )


def find(
    governed: GovernedStore, fields: Fields, subject: str, own_ids: Collection[str], deadline: float
) -> Findings:
    """`own_ids` are all of the person's ids. What is filed under those is found as any user's rows are."""
    ref, person = subject_ref(governed.ledger, subject), subject.strip()
    governed.ledger.flush()
    with governed.ledger.read() as view:
        names, ties = fields_of(view, governed.place), ties_of(view, ref, governed.place)
        writes = SubjectLog.read(view, [ref]).writes.values()
    parts = [each for each in writes if each.intent.tie and each.intent.place == governed.place]
    unanswered = [each for each in parts if _lacks_answer(each)]
    hosts = _ids_of(governed, ties[Tie.HOST]) if unanswered else {}
    live = fields.naming(person, names, deadline)
    named, spoken = set(live), fields.turns_of(person) if SPEAKER in names else {}
    filed = ties[Tie.FILED] | named | (fields.spoken_by(person) if SPEAKER in names else set())
    inferred = ties[Tie.INFERRED].union(
        _before_unrecorded_turns(fields, spoken, ties, deadline),
        _of_unanswered_calls(governed, fields, unanswered, hosts, deadline),
    )
    live |= fields.by_id((filed | inferred) - named, deadline)
    named.update(key for key, row in live.items() if person in people_in(row, names))
    undecided = (filed | inferred) - named - ties[Tie.DECIDED]
    pending = (undecided & live.keys()) | fields.last_texts(undecided - filed - live.keys()).keys()
    older = {key: live[key] for key in named - ties[Tie.FILED]}
    shown, likely = _turns_of_older_calls(fields, older, named, deadline)
    likely.update(_turns_of_unanswered_calls(fields, unanswered, hosts))
    earlier = fields.calls_by_id([ObjectId(Tie.TURN, key) for key in ties[Tie.UNSURE]])
    likely.update((key.id, row) for key, row in earlier.items() if row)
    turns = spoken | _of_nobody_else(governed, shown)
    settled = ties[Tie.TURN].union(turns, ties[Tie.DISOWNED])
    unsure = {
        key: row
        for key, row in _of_nobody_else(governed, likely).items()
        if key not in settled and scope_of(row).get("user_id") not in own_ids
    }
    recorded = [ObjectId(kind, key) for kind in (Tie.TURN, Tie.EVENT) for key in ties[kind]]
    calls = fields.calls_by_id(recorded)
    calls |= {ObjectId(Tie.TURN, key): row for key, row in turns.items()}
    with governed.ledger.read() as view:
        memories = _with_owners(governed, view, filed | named | pending, live)
    others = {key: each for key, each in memories.items() if each.user not in own_ids}
    theirs = {
        key: each for key, each in others.items() if key not in pending and (key in named or not each.row)
    }
    to_review = {key: each for key, each in others.items() if key in pending}
    calls = {key: row for key, row in calls.items() if scope_of(row).get("user_id") not in own_ids}
    is_new = bool(
        theirs.keys() - ties[Tie.FILED]
        or to_review.keys() - ties[Tie.FILED] - ties[Tie.INFERRED]
        or calls.keys() - set(recorded)
        or unsure.keys() - ties[Tie.UNSURE]
    )
    unclaimed = bool(unsure or (SPEAKER in names and fields.unclaimed(person)))
    intents, has_decided = [each.intent for each in parts], bool(ties[Tie.DECIDED])
    return Findings(theirs, to_review, calls, unsure, intents, has_decided, unclaimed, is_new)


def _before_unrecorded_turns(fields: Fields, spoken: Rows, ties: Ties, deadline: float) -> Iterator[str]:
    """Yield what was inferred in a conversation up to the person's last turn there that no write recorded."""
    last: dict[frozenset[tuple[str, str]], datetime] = {}
    for key, turn in spoken.items():
        if key not in ties[Tie.TURN] and (time := created_at(turn)) and (scope := scope_of(turn)):
            where = frozenset(scope.items())
            last[where] = max(time, last.get(where, time))
    for where, time in last.items():
        for key, row in fields.inferred_under(dict(where).get("user_id"), deadline).items():
            if scope_of(row) == dict(where) and (created_at(row) or time) <= time:
                yield key


def _lacks_answer(part: LoggedWrite) -> bool:
    has_objects = part.outcome and part.outcome.objects is not None
    return part.status is not Status.REJECTED and not (part.status is Status.APPLIED and has_objects)


def _ids_of(governed: GovernedStore, refs: Collection[str]) -> Hosts:
    """Leave out a user whose keys have gone: their rows went first."""
    with governed.ledger.read() as view:
        ids = {SubjectRef(ref): view.vault.get_sealed(ref, "id") for ref in refs}
    return {ref: user for ref, user in ids.items() if user or ref in (NOBODY, ANYBODY)}


def _of_unanswered_calls(
    governed: GovernedStore, fields: Fields, parts: Collection[LoggedWrite], hosts: Hosts, deadline: float
) -> Iterator[str]:
    """Yield what has been inferred since such a call began, and no answered write made."""
    if not (began := [each.intent.time for each in parts if each.intent.tie == Tie.INFERRED]):
        return
    since = min(began) - _CLOCK_SKEW
    for ref, user in hosts.items():
        rows = fields.inferred_under(user, deadline)
        with governed.ledger.read() as view:
            writes = SubjectLog.read(view, [ref]).writes.values()
            answered = {each for write in writes for each in write.made or ()}
            unclaimed = [key for key in rows if view.vault.reference("memory", key) not in answered]
        yield from (key for key in unclaimed if (created_at(rows[key]) or since) >= since)


def _turns_of_older_calls(
    fields: Fields, memories: Rows, named: Collection[str], deadline: float
) -> tuple[Rows, Rows]:
    """Return the turns of the calls that inferred these memories, and the turns that may be theirs.

    A call saves its memories, and then its turns. So the next turns are that call's if calls took turns:
    nobody else's memory came before them, and each call of the following minute has memories of its own.
    """
    turns_under, inferred_under = cache(fields.turns_under), cache(fields.inferred_under)
    shown, likely = Rows(), Rows()
    conversations: dict[frozenset[tuple[str, str]], list[datetime]] = defaultdict(list)
    for row in memories.values():
        if "role" not in row and (made := created_at(row)):
            conversations[frozenset(scope_of(row).items())].append(made)
    for where, times in conversations.items():
        user = dict(where).get("user_id")
        turns = {key: row for key, row in turns_under(user).items() if scope_of(row) == dict(where)}
        saves = sorted(set(filter(None, map(created_at, turns.values()))))
        made_before: dict[int, set[str]] = defaultdict(set)
        for key, row in inferred_under(user, deadline).items() if turns else ():
            if scope_of(row) == dict(where) and (made := created_at(row)):
                made_before[bisect_left(saves, made)].add(key)
        for made in times:
            soon = [at for at, time in enumerate(saves) if made <= time <= made + _END_OF_CALL]
            if soon and made_before[soon[0]].issubset(named) and all(made_before[at] for at in soon):
                shown |= _between(turns, saves[soon[0]], saves[soon[0]])
            else:
                likely |= _between(turns, made, made + _END_OF_CALL)
    return shown, likely


def _turns_of_unanswered_calls(
    fields: Fields, parts: Collection[LoggedWrite], hosts: Hosts
) -> Iterator[tuple[str, Row]]:
    """Yield the turns that were saved while such a call, which was filed under the person, may have run."""
    turns_under = cache(fields.turns_under)
    for intent, outcome in (
        each for each in parts if each.intent.tie == Tie.FILED and each.intent.op != "update"
    ):
        latest = intent.time + LONGEST_CALL
        end = min(outcome.time + CLOCK_STEP, latest) if outcome else latest
        for user in hosts.values():
            yield from _between(turns_under(user), intent.time, end).items()


def _between(rows: Rows, start: datetime, end: datetime) -> Rows:
    return {key: row for key, row in rows.items() if (time := created_at(row)) and start <= time <= end}


def _of_nobody_else(governed: GovernedStore, turns: Rows) -> Rows:
    """Leave out the turns that a recorded write ties to anyone. If that is this person, they are known."""
    if not turns:
        return {}
    with governed.ledger.read() as view:
        return {key: row for key, row in turns.items() if not people_in_turns(view, governed.place, [key])}


def _with_owners(
    governed: GovernedStore, view: View, ids: set[str], live: Mapping[str, Row]
) -> dict[str, Memory]:
    memories = {}
    for key in ids & live.keys():
        user = scope_of(live[key]).get("user_id", "")
        memories[key] = Memory(user, subject_ref(governed.ledger, user) if user else NOBODY, live[key])
    owners = view.vault.owners("memory", gone := ids - live.keys(), governed.place)
    users = {ref: view.vault.get_sealed(ref, "id") or "" for ref in {refs[0] for refs in owners.values()}}
    for key in gone:
        owner = SubjectRef(owners[key][0]) if key in owners else None
        memories[key] = Memory(users[owner] if owner else "", owner, None)
    return memories
