"""One person's reads. A record is shown only if it is the one that the signed log commits to.

A record that is not there has expired, or went with an erasure's keys, or else is reported as altered.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import View
from ..actor import actor_fields
from ..history.timeline import DEFAULT_ACTOR
from ..log.entries import ReaderEntry, ReadsEntry, parse_as, read_facts
from ..state.fence import fence_fact
from ..state.holds import holds_on
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectRef, subject_ref
from .batches import destroyed_key_of, open_batch, tag_of
from .expiry import expire_reads
from .gaps import ALTERED, ERASED, Gap, common_gaps, gap, in_order
from .recorder import BATCH_SECONDS
from .sessions import close_abandoned, open_sessions
from .tap import flush_reads

LIMIT = (
    "Only reads that passed through Quietus. An actor that is not authenticated is the caller's own claim."
)
_COMMIT_SECONDS = 0.5
_BATCHES_AT_ONCE = 500


@dataclass(frozen=True)
class Read:
    actor: str
    """The token's name, else the caller's claim, else `application`."""
    at: str
    subject_id: str
    store: str
    memory_ids: tuple[str, ...]
    """Of this person's rows alone. Empty if the read asked about them and returned none."""
    authenticated: bool = False
    """`actor` is a token's name."""
    claimed_actor: str | None = None


class Reads(list[Read]):
    """A person's reads, oldest first."""

    def __init__(
        self, reads: Iterable[Read] = (), gaps: Sequence[Gap] = (), since: str | None = None
    ) -> None:
        super().__init__(reads)
        self.gaps = list(gaps)
        self.since = since
        """From this time on, the list is complete but for its gaps. None if no read was ever logged."""

    def to_dict(self) -> dict[str, Any]:
        reads, gaps = list(map(asdict, self)), list(map(asdict, self.gaps))
        return {"reads": reads, "since": self.since, "gaps": gaps, "limit": LIMIT}


def reads_of(stores: StoreSet, person: Person, *, wait: bool = True) -> Reads:
    """Return the person's reads. With `wait`, other processes first get the time to commit their buffers."""
    ledger = stores.ledger
    if not flush_reads(ledger):
        raise LedgerUnavailableError("this process has reads that the ledger cannot record yet: try again")
    if wait and _others_log(ledger):
        time.sleep(BATCH_SECONDS + _COMMIT_SECONDS)
    close_abandoned(ledger)
    expire_reads(ledger)
    ids = {subject_ref(ledger, each): each for each in person.ids}
    found = [_Search(ledger, ref, ids.get(ref, person.ids[0])) for ref in person.refs]
    with ledger.read() as view:
        logged = read_facts(view, "read_log", ReaderEntry)
        since = _since(logged, [each.expired_until for each in found])
        gaps = [*common_gaps(ledger, view, logged, since), *(each for one in found for each in one.gaps)]
    reads = sorted((read for one in found for read in one.reads), key=lambda read: read.at)
    return Reads(reads, in_order(gaps, since), since)


def record_report(ledger: Ledger, person: Person, reads: Reads) -> None:
    """Put on the person's timeline that their reads were listed for them."""
    fields = {"reads": len(reads), "gaps": len(reads.gaps), **actor_fields()}
    ledger.commit(lambda transaction: transaction.append("read_report", subjects=person.refs, **fields))


def _others_log(ledger: Ledger) -> bool:
    with ledger.read() as view:
        processes = {each.process for each in open_sessions(view) if each.logs}
    return any(map(ledger.liveness.is_alive, processes - {ledger.liveness.name()}))


def _since(logged: Sequence[ReaderEntry], expired_until: Sequence[str]) -> str | None:
    if not logged:
        return None
    kept_from = datetime.now(UTC) - timedelta(days=max(float(each.days or 0) for each in logged))
    return max(min(each.began or each.at for each in logged), timestamp(kept_from), *expired_until)


class _Search:
    """What the log and the vault have of one reference's reads."""

    def __init__(self, ledger: Ledger, ref: SubjectRef, subject_id: str) -> None:
        self._ref, self._tag, self._subject_id = ref, tag_of(ledger, ref), subject_id
        self.reads, self.gaps, self.expired_until = list[Read](), list[Gap](), ""
        with ledger.read() as view:
            batches = [parse_as(each, ReadsEntry) for each in view.trail([self._tag])]
            self._is_held = bool(holds_on(view, [ref]))
        missing = []
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            with ledger.read() as view:
                some = batches[start : start + _BATCHES_AT_ONCE]
                missing += [each for each in some if not self._take(view, each)]
        with ledger.read() as view:  # Last, so that it has any erasure that came meanwhile.
            self.gaps = list(self._explain(view, missing))

    def _take(self, view: View, batch: ReadsEntry) -> bool:
        """Take the batch's reads, or note that they have expired. Return False if neither can be done."""
        is_due = batch.expires <= timestamp()
        records = open_batch(view, batch, self._ref, self._tag) if self._is_held or not is_due else None
        if records is None and batch.expires <= timestamp():
            self.expired_until = max(self.expired_until, batch.at)
            return True
        for at, token, claim, ids in records or ():
            actor = token or claim or DEFAULT_ACTOR
            self.reads.append(Read(actor, at, self._subject_id, batch.store, tuple(ids), bool(token), claim))
        return records is not None

    def _explain(self, view: View, missing: Sequence[ReadsEntry]) -> Iterator[Gap]:
        trail, erased_at = view.trail([self._ref]), -1
        end: str | None = None
        for entry in trail:
            if destroyed_key_of(entry, self._ref):
                erased_at, end = entry.index, None
            elif entry.type in ("readmission", "abandonment") and erased_at >= 0:
                end = end or entry["at"]
        # A crash between a key's destruction and its receipt leaves a fence, and no key.
        if view.fact(fence_fact(self._ref)) and view.vault.commitment_to(self._ref, b"") is None:
            erased_at, end = view.size(), None
        if erased_at >= 0:
            yield gap(ERASED, None, None, end)
        yield from (
            gap(ALTERED, each.store, each.first, each.at) for each in missing if each.index > erased_at
        )
