"""The people whom a call names in a store's `subject_fields`, and each one's part in the write.

A part is a write entry of the person's own, which is `part_of` the call's. So their erasure waits for the
call and reads its instance, while the call's objects and content stay its user's alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ...adapters.answers import read_listing
from ...adapters.calls import Call, Effect, ObjectId, Outcome
from ...adapters.http.retries import looking_up
from ...adapters.rights.fields import SPEAKER, Fields, Row, messages_in, people_in
from ...adapters.rights.scopes import texts_of
from ...ledger.transaction import Transaction
from ...ledger.vault.vault import StoredObject
from ..log.entries import WriteEntry, parse_as
from ..state.ties import Tie, people_in_turns, people_tied_to, tie
from ..stores.governed import GovernedStore, known_objects
from ..subjects import SubjectRef, subject_ref


@dataclass(frozen=True)
class Part:
    person: str = field(repr=False)
    tie: Tie
    speaks_only: bool = False
    """The person is one of the call's speakers, and the rest of the call is not theirs."""
    touches: Sequence[ObjectId] = ()
    """The existing rows of theirs that the call changes."""


@dataclass(frozen=True)
class Named:
    """Whom a call concerns besides its users."""

    fields: frozenset[str] = frozenset()
    parts: dict[SubjectRef, Part] = field(default_factory=dict)
    at_risk: Sequence[SubjectRef] = ()
    """The people whose rows the call may destroy, so that their holds count."""
    is_unsure: bool = False
    """The store did not say whose those rows are, so every hold counts."""
    arguments: Sequence[Row] = field(default=(), repr=False)
    began: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def targets(self) -> dict[SubjectRef, list[StoredObject]]:
        """Each person, with the rows of theirs that the call changes."""
        return {ref: [StoredObject(*each) for each in part.touches] for ref, part in self.parts.items()}


NOBODY_ELSE = Named()


def named_by(governed: GovernedStore, call: Call) -> Named:
    names = governed.store.subject_fields
    if not (names and (fields := governed.store.fields())):
        return Named(names) if names else NOBODY_ELSE
    arguments = fields.arguments(call) if call.effect.adds else []
    parts = {each.person: each for reading in arguments for each in _parts_in(fields, names, call, reading)}
    rows: dict[ObjectId, Row] | None = {}
    if call.effect.destroys and call.effect is not Effect.RESET:  # Every hold stops a reset.
        rows = None
        with looking_up(), suppress(Exception):  # The call itself will show what is wrong with the store.
            rows = fields.at_risk(call)
    touched: dict[str, list[ObjectId]] = defaultdict(list)
    for key, row in (rows or {}).items():
        for person in people_in(row, names):
            touched[person].append(key)
    for person in parts if call.effect is Effect.UPDATE else ():
        touched[person] += call.objects
    parts |= {person: Part(person, Tie.FILED, touches=objects) for person, objects in touched.items()}
    by_ref = {subject_ref(governed.ledger, e): parts[e] for e in sorted(parts.keys() - set(call.subjects))}
    at_risk = {*by_ref, *_tied(governed, call, rows or ())} if call.effect.destroys else ()
    return Named(names, by_ref, sorted(at_risk), rows is None, arguments)


def append_parts(
    transaction: Transaction, named: Named, call: WriteEntry, subjects: Collection[SubjectRef]
) -> list[tuple[WriteEntry, Part]]:
    """Append the intent of each person who is not one of the call's own subjects."""
    shared = {"instance": call.instance, "op": call.op, "process": call.process, "part_of": call.index}
    optional = {
        "actor": call.actor,
        "settle_after": call.settle_after,
        "via": call.client,
        "scopes": call.scopes,
    }
    fields: dict[str, Any] = shared | {name: value for name, value in optional.items() if value is not None}
    hosts = [ObjectId(Tie.HOST, ref) for ref in call.subjects]
    intents = []
    for ref, part in named.parts.items():
        if ref not in subjects and call.may_leave_copies:
            tie(transaction, ref, call.place, part.touches or hosts, part.tie)
            entry = transaction.append("write", effect=Effect.WRITE, subjects=[ref], tie=part.tie, **fields)
            intents.append((parse_as(entry, WriteEntry), part))
    return intents


def outcomes_of_parts(
    governed: GovernedStore, named: Named, parts: Iterable[Part], outcome: Outcome, answer: Any
) -> list[Outcome]:
    """Return each part's outcome, which names only that person's share of what the call made."""
    copies: dict[ObjectId, Row] | None = None
    with suppress(Exception):  # The parts then have no known objects, and an erasure looks for those.
        if (outcome.objects is not None or outcome.task) and (fields := governed.store.fields()):
            found = (fields.copies_of_call(each, named.began, outcome.task) for each in named.arguments)
            copies = {key: row for each in found for key, row in each.items()}
    return [replace(outcome, objects=_share(part, outcome, answer, copies)) for part in parts]


def _share(
    part: Part, outcome: Outcome, answer: Any, copies: dict[ObjectId, Row] | None
) -> tuple[ObjectId, ...] | None:
    if part.touches:
        return ()
    if copies is None:
        return None
    made = outcome.objects or ()
    if not part.speaks_only:
        return *made, *copies
    if part.tie is Tie.FILED:
        said = {str(row.get("id")) for row in read_listing(answer).rows if _is_spoken(row, part.person)}
        made = tuple(each for each in made if each.id in said)
    events = (key for key in copies if key.kind == Tie.EVENT)
    spoken = (key for key, row in copies.items() if key.kind != Tie.EVENT and _is_spoken(row, part.person))
    return *made, *events, *(ObjectId(Tie.TURN, key.id) for key in spoken)


def _is_spoken(row: object, person: str) -> bool:
    return isinstance(row, dict) and person in people_in(row, [SPEAKER])


def _parts_in(fields: Fields, names: frozenset[str], call: Call, arguments: Row) -> list[Part]:
    """Return the speakers, then the people in the metadata, whose claim to the call is the larger."""
    messages = messages_in(arguments) if SPEAKER in names and call.effect is not Effect.UPDATE else ()
    how = Tie.FILED if fields.keeps_speakers(arguments) else Tie.INFERRED
    return [
        *(Part(person, how, speaks_only=True) for each in messages for person in texts_of(each.get("name"))),
        *(Part(person, Tie.FILED) for person in people_in(arguments, names)),
    ]


def _tied(governed: GovernedStore, call: Call, rows: Iterable[ObjectId]) -> set[SubjectRef]:
    """Return whom the ledger ties to the rows. A deleted memory's history names nobody in its metadata."""
    governed.ledger.flush()
    with governed.ledger.read() as view:
        objects = [*rows, *call.objects]
        for subject in call.subjects if call.effect is Effect.DELETE_SUBJECT else ():
            objects += known_objects(view, subject_ref(governed.ledger, subject), governed.place).values()
        ids = {each.id for each in objects if each.kind == "memory"}
        turns = people_in_turns(view, governed.place, [e.id for e in objects if e.kind == Tie.TURN])
        return turns.union(*people_tied_to(view, governed.place, ids).values())
