"""The baseline: what each store holds now, as keyed references and commitments.

The commitments are under each subject's content key, so they go dark with it. An erased subject is
left out, and gets no new key.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, TypeVar

from ...adapters.calls import error_class
from ...adapters.contents import Contents, DoubtfulReading, compared_classes, read_contents
from ...adapters.copies import SubjectQuery
from ...ledger import QuietusError
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import StoredObject
from ..actor import actor_fields
from ..erasure.drain import Drain
from ..errors import InvalidSubjectError
from ..log.entries import (
    AboutInstance,
    FenceEntry,
    LogEntry,
    ReceiptEntry,
    RefusalEntry,
    of_type,
    parse_entry,
    place_of,
    read_trail,
)
from ..state.sightings import record_sighting
from ..state.storage.rebuilds import turn
from ..stores.governed import GovernedStore, known_objects
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY, NOBODY, SubjectId, SubjectRef, is_scope, subject_ref, subject_text

T = TypeVar("T")
OBJECTS_AN_ENTRY = 500


@dataclass
class Coverage:
    """How much of one store was read."""

    name: str
    scope: str = "known"
    """`everyone`; `known`, to the ledger, where the store cannot list its subjects; or `named`."""
    classes: list[str] = field(default_factory=list)
    subjects: int = 0
    objects: int = 0
    problems: list[str] = field(default_factory=list)
    """Why some of that scope was not read."""


@dataclass(frozen=True)
class Reading:
    subject: str
    ref: SubjectRef
    since: int
    """The log's size when the reading began."""
    contents: Contents
    listed: bool
    """The store named the subject in its list of everyone."""


class Survey:
    """Reads one store, subject by subject. `timeout` is for each subject."""

    def __init__(self, governed: GovernedStore, named: Sequence[str], timeout: float) -> None:
        self._governed, self._named, self._timeout = governed, named, timeout
        classes = [copy.name for copy in compared_classes(governed.store)]
        self.coverage = Coverage(governed.name, "named" if named else "known", classes)
        self._listed: set[str] = set()
        self.unnamed: set[SubjectRef] = set()
        """The references of subjects that the log has, and whose ids nobody keeps."""

    def readings(self) -> Iterator[Reading]:
        try:
            subjects = self.subjects()
        except QuietusError:
            raise
        except Exception as error:
            self._note(f"its subjects could not be listed: {error_class(error)}")
            return
        if not subjects and self.coverage.scope != "everyone":
            self._note("it cannot list its subjects, and the ledger knows none: name them")
        for ref, subject in subjects.items():
            try:
                reading = self._read(ref, subject)
            except InvalidSubjectError:
                self._note("a subject's id is blank, too long or a wildcard, so it was not read")
            except QuietusError:
                raise
            except TimeoutError:
                self._note("it did not answer in time, and the other subjects were not read")
                return
            except Exception as error:
                why = error.args[0] if isinstance(error, DoubtfulReading) else error_class(error)
                self._note(f"a subject could not be read: {why}")
            else:
                self.coverage.subjects += 1
                self.coverage.objects += len(reading.contents.objects) + len(reading.contents.nameless)
                yield reading

    def _note(self, problem: str) -> None:
        if problem not in self.coverage.problems:
            self.coverage.problems.append(problem)

    def _in_time(self, work: Callable[[], T]) -> T:
        def in_turn() -> T:
            with turn(self._governed, time.monotonic() + self._timeout):
                return work()

        return self._governed.pool.start(in_turn).result(self._timeout)

    def subjects(self) -> dict[SubjectRef, str]:
        """Return those who were named, or else all whom the store lists or the log knows there."""
        ledger, store = self._governed.ledger, self._governed.store
        if self._named:
            return {subject_ref(ledger, each): each for each in map(store.normalize_subject, self._named)}
        everyone = self._in_time(partial(store.everyone, time.monotonic() + self._timeout))
        if everyone is not None:
            self.coverage.scope, self._listed = "everyone", set(everyone)
        subjects = {subject_ref(ledger, each): each for each in sorted(everyone or ())}
        here = (e for e in map(parse_entry, ledger.entries()) if self._governed.place in _places(e))
        for ref in sorted(
            {ref for entry in here for ref in entry.subjects if not is_scope(ref)}
            - {ANYBODY, NOBODY, *subjects}
        ):
            with ledger.read() as view:
                ids = [view.vault.get_sealed(ref, "id"), *(view.vault.get_sealed(ref, "aliases") or ())]
            spellings = map(store.normalize_subject, filter(None, ids))
            if subject := next((each for each in spellings if subject_ref(ledger, each) == ref), None):
                subjects[ref] = subject
            else:
                self.unnamed.add(ref)
        return subjects

    def _read(self, ref: SubjectRef, subject: str) -> Reading:
        governed = self._governed
        subject_text(subject)
        Drain([governed], [ref]).wait(time.monotonic())  # Asks how queued writes ended.
        with governed.ledger.read() as view:
            since, known = view.size(), set(known_objects(view, ref, governed.place).values())
        deadline = time.monotonic() + self._timeout
        query = SubjectQuery(subject, governed.attribute_to(ref), deadline, may_write=False, known=known)
        contents = self._in_time(partial(read_contents, governed.store, query))
        record_sighting(governed, [ref], {"memories": len(contents.objects) + len(contents.nameless)})
        return Reading(subject, ref, since, contents, subject in self._listed)


def _places(entry: LogEntry) -> list[str]:
    if isinstance(entry, AboutInstance | RefusalEntry) and entry.instance:
        return [place_of(entry.instance)]
    return list(map(place_of, entry.read)) if isinstance(entry, ReceiptEntry) else []


@dataclass(frozen=True)
class Baseline:
    stores: tuple[Coverage, ...]
    erased: int
    """How often a subject was left out for being erased, though a store holds data of theirs."""

    @property
    def complete(self) -> bool:
        return not any(store.problems for store in self.stores)

    def to_dict(self) -> dict[str, Any]:
        return {"complete": self.complete, "erased": self.erased, "stores": list(map(asdict, self.stores))}


def named_subjects(stores: StoreSet, subjects: Iterable[SubjectId]) -> list[str]:
    if isinstance(subjects, str | bytes) or not isinstance(subjects, Iterable):
        raise InvalidSubjectError("subjects is a list of ids, even if there is only one")
    return [stores.ids(each)[0] for each in subjects]


def take_baseline(stores: Iterable[GovernedStore], named: Sequence[str], timeout: float) -> Baseline:
    coverages, erased, by = [], 0, actor_fields()
    for governed in stores:
        governed.register()
        survey = Survey(governed, named, timeout)
        coverage = survey.coverage
        for reading in survey.readings():
            objects = governed.with_origins(reading.contents.objects)
            if not governed.ledger.commit(partial(_record, governed, reading, objects)):
                rows = len(objects) + len(reading.contents.nameless)
                erased += bool(rows)
                coverage.subjects, coverage.objects = coverage.subjects - 1, coverage.objects - rows
        governed.ledger.commit(partial(_record_end, governed, coverage, by))
        coverages.append(coverage)
    return Baseline(tuple(coverages), erased)


def nameless_keys(view: View, ref: SubjectRef, rows: Sequence[bytes]) -> list[str]:
    """Return a key for each row with no id: its commitment, and how many equal rows came before it."""
    counts = Counter(view.vault.commitment_to(ref, row) for row in rows)
    return [f"{commitment}#{number}" for commitment, count in counts.items() for number in range(count)]


def _record(
    governed: GovernedStore, reading: Reading, objects: list[StoredObject], transaction: Transaction
) -> bool:
    ref, vault, contents = reading.ref, transaction.vault, reading.contents
    fenced_meanwhile = of_type(read_trail(transaction, [ref], reading.since), FenceEntry)
    if fenced_meanwhile or transaction.fact(f"fence/{ref}"):
        return False
    vault.put_sealed(ref, "id", reading.subject)
    governed.index(transaction, {ref: objects})
    held = [[vault.reference(*key), vault.commit_to(ref, text)] for key, text in contents.objects.items()]
    if contents.nameless:
        vault.commit_to(ref, b"")  # Makes the key.
    held += [[key, ""] for key in nameless_keys(transaction, ref, contents.nameless)]
    for part, first in enumerate(range(0, len(held) or 1, OBJECTS_AN_ENTRY)):
        transaction.append(
            "baseline",
            subjects=[ref],
            instance=governed.instance,
            since=reading.since,
            part=part,
            listed=reading.listed,
            via=governed.client,
            held=held[first : first + OBJECTS_AN_ENTRY],
        )
    return True


def _record_end(
    governed: GovernedStore, coverage: Coverage, by: dict[str, str], transaction: Transaction
) -> None:
    whole = coverage.scope == "everyone" and not coverage.problems
    transaction.append(
        "baseline_end",
        instance=governed.instance,
        scope=coverage.scope,
        complete=not coverage.problems,
        count=coverage.objects,
        sets=[f"baseline/{governed.place}"] * whole,
        **by,
    )
