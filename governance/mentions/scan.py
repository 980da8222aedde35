"""One pass over each store, for any number of people. Of each page, only the rows with a term are kept.

A class counts as timed out until it has been read to its end, so a store that hangs or fails leaves a gap.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from ...adapters.copies import Doubt
from ...adapters.rights.scanning import Scanning, TextRow
from ..concurrency import wait_for_all
from ..erasure.reading import failed
from ..erasure.reasons import Reason
from ..errors import InvalidInputError, StoreFailedError, StoreRebuildingError
from ..log.reports import ReasonCode
from ..reads import record_own_read
from ..state.storage.rebuilds import turn
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectId
from .by_subject import listed_classes, pages_by_subject
from .hits import Grouping
from .kept_copies import KEPT, copies_of, owners_of_copies
from .model import Findings, Hit, Mentions
from .signing import gaps_of
from .terms import Terms, require_terms

SCAN_TIMEOUT = 600
_MOST_UNREADABLE = 1000
_NOTHING_READ = (ReasonCode.FAILED, ReasonCode.TIMED_OUT, ReasonCode.NO_READ_BACK)

logger = logging.getLogger("quietus")


def mentions_of(
    stores: StoreSet,
    terms: Mapping[SubjectId, Iterable[str]],
    *,
    store: str | None = None,
    timeout: float = SCAN_TIMEOUT,
) -> dict[SubjectId, Mentions]:
    """Return each person's hits. Nothing is changed, and only a read log records it."""
    if not isinstance(terms, Mapping):
        raise InvalidInputError("give each person's id with a list of their terms")
    sought = [(stores.person(stores.ids(key)), Terms(require_terms(each))) for key, each in terms.items()]
    return dict(zip(terms, scan_for(stores, sought, store=store, timeout=timeout), strict=True))


def scan_for(
    stores: StoreSet, sought: Sequence[tuple[Person, Terms]], *, store: str | None = None, timeout: float
) -> list[Mentions]:
    """Return the hits of each of these people, who may have several ids, in their order."""
    chosen = chosen_stores(stores, store)
    if not (found := find(chosen, sought, timeout)):
        return []
    gaps = gaps_of(chosen, found[0], every_store=store is None)
    doubts = [next(iter(each.values()), None) for each in found[0].classes.values()]  # On the memories.
    if all(each and each.code in _NOTHING_READ for each in doubts) and not any(e.hits for e in found):
        raise StoreFailedError(f"no memories could be searched: {' '.join(gaps)}")
    if gaps:
        logger.warning("the search for mentions could not read everything: %s", " ".join(gaps))
    record_shown([hit for each in found for hit in each.hits])
    return [Mentions((hit.mention for hit in each.hits), gaps) for each in found]


def record_shown(hits: Sequence[Hit]) -> None:
    """Tell the read log that a reviewer is shown these rows of their subjects'."""
    for governed in dict.fromkeys(hit.governed for hit in hits):
        here = (hit.mention for hit in hits if hit.governed is governed)
        record_own_read(governed, (), [(e.memory_id, [e.subject_id]) for e in here if e.subject_id])


def chosen_stores(stores: StoreSet, name: str | None) -> list[GovernedStore]:
    return list(stores) if name is None else [stores.choose(name)]


def find(
    stores: Sequence[GovernedStore], sought: Sequence[tuple[Person, Terms]], timeout: float
) -> list[Findings]:
    """Return, for each person, the other subjects' rows that have one of their terms."""
    if not sought:
        return []
    people: dict[str, list[int]] = defaultdict(list)
    for number, (_, terms) in enumerate(sought):
        for term in terms.folded:
            people[term].append(number)
    everyones, deadline = Terms(people), time.monotonic() + timeout
    passes = [_Pass(governed, everyones, deadline) for governed in stores]
    wait_for_all({each: each.governed.pool.start(each.run) for each in passes}, deadline)
    classes = {each.governed: dict(each.doubts) for each in passes}
    found = [Findings([], classes) for _ in sought]
    for each in passes:
        rows: dict[int, list[TextRow]] = defaultdict(list)
        for row in list(each.rows):
            for number in {number for term in _terms_in(everyones, row) for number in people[term]}:
                rows[number].append(row)
        grouping = Grouping(each.governed, list(each.rows))
        for number, theirs in rows.items():
            found[number].hits += grouping.hits(*sought[number], theirs)
    return found


def _terms_in(terms: Terms, row: TextRow) -> set[str]:
    return terms.found_in([*row.texts.values(), row.metadata])


class _Pass:
    """It runs on a thread that may be left hanging, so it keeps what it learns as it comes."""

    def __init__(self, governed: GovernedStore, terms: Terms, deadline: float) -> None:
        self.governed, self._terms, self._deadline = governed, terms, deadline
        scanning = governed.store.scanning
        names = scanning.classes() if scanning else [each.name for each in listed_classes(governed)]
        self.doubts: dict[str, Reason | None] = dict.fromkeys(names, Reason(ReasonCode.TIMED_OUT))
        self.doubts[KEPT] = Reason(ReasonCode.TIMED_OUT)
        self.rows: list[TextRow] = []

    def run(self) -> None:
        self._guarded([KEPT], self._read_kept_copies)
        try:
            with turn(self.governed, self._deadline):
                if scanning := self.governed.store.scanning:
                    for copy in scanning.classes():
                        self._guarded([copy], partial(self._read, scanning, copy))
                else:
                    self._guarded([each for each in self.doubts if each != KEPT], self._read_by_subject)
        except StoreRebuildingError:
            return
        except Exception as error:
            self.doubts.update(dict.fromkeys(self.doubts, failed(error)))

    def _guarded(self, copies: Sequence[str], read: Callable[[], None]) -> None:
        try:
            read()
        except Exception as error:
            if time.monotonic() < self._deadline:
                self.doubts.update(dict.fromkeys(copies, failed(error)))

    def _read(self, scanning: Scanning, copy: str) -> None:
        own = partial(scanning.own, attribute=self.governed.attribute_to(None))
        found, unreadable, has_unreadable = list[TextRow](), list[TextRow](), False
        for page in scanning.pages(copy):
            self._require_time()
            for row in page:
                if row.doubt and not has_unreadable:
                    unreadable.append(row)
                if _terms_in(self._terms, row):
                    found.append(row)
            if len(unreadable) >= _MOST_UNREADABLE:
                has_unreadable, unreadable = bool(own(unreadable)), []
        self.rows += own(found)
        doubt = Doubt.UNREADABLE if has_unreadable or own(unreadable) else scanning.doubt(copy)
        self.doubts[copy] = Reason(ReasonCode(doubt)) if doubt else None

    def _read_kept_copies(self) -> None:
        """The class is reported only if the ledger has ever kept a copy of this store's."""
        governed = self.governed
        for owner in (owners := owners_of_copies(governed)):
            self._require_time()
            with governed.ledger.read() as view:
                copies = list(copies_of(view, governed, owner))
            self.rows += [row for row in copies if _terms_in(self._terms, row)]
        self.doubts[KEPT] = None
        if not owners:
            del self.doubts[KEPT]

    def _read_by_subject(self) -> None:
        for page in pages_by_subject(self.governed, self.doubts, self._deadline):
            self._require_time()
            self.rows += [row for row in page if _terms_in(self._terms, row)]

    def _require_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError
