"""A batch of reads: one sealed row for each person, and one entry with each row's digest.

A row is sealed under its person's content key, so their erasure ends it. A batch never makes a key for
someone who is erased, and leaves out the reads from before an erasure even if the person has come back.

The entry is indexed under a tag for each person, which is not their reference: reads must not lengthen the
trail that every erasure and timeline goes through.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import orjson

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.errors import LedgerDownError
from ...ledger.tlog.entry import Entry, timestamp
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..log.entries import ReadsEntry
from ..state.declarations import OBJECT_KINDS, declared
from ..state.fence import fence_fact
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref
from .sessions import logging_of

DUE = "reads-due"
"""Keeps a note of each batch's people, whose name begins with the time at which the batch expires."""
_PEOPLE_AT_ONCE = 100
_RECEIPTS_AT_ONCE = 8

Row = tuple[str | None, Sequence[str]]
"""A returned row's id, and the ids of the people that it names."""


class Seen(NamedTuple):
    """A read as it waits in memory."""

    time: float
    token: str | None
    claim: str | None
    subjects: Sequence[str]
    rows: Sequence[Row]


class Record(NamedTuple):
    """One person's part of a read, as it is sealed."""

    at: str
    token: str | None
    claim: str | None
    memory_ids: list[str]


Records = dict[SubjectRef, list[Record]]


def log_time(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))


def tag_of(ledger: Ledger, ref: SubjectRef) -> str:
    return ledger.lookup.reference("reads", ref)


def row_name(index: int) -> str:
    return f"reads/{index}"


def by_person(ledger: Ledger, reads: Sequence[Seen]) -> Records:
    """Split each read among the people that it asked about or returned.

    A row belongs to those that it names, else to those whom the ledger knows as its owners, else to those
    that the read asked about, else to `ANYBODY`.
    """
    names = {name for read in reads for name in read.subjects}
    names.update(name for read in reads for _, named in read.rows for name in named)
    refs = {name: subject_ref(ledger, name) for name in names}
    owners = _owners(ledger, {key for read in reads for key, named in read.rows if key and not named})
    records: Records = defaultdict(list)
    for read in reads:
        asked = [refs[name] for name in read.subjects]
        shares: dict[SubjectRef, list[str]] = {ref: [] for ref in asked}
        for key, named in read.rows:
            for ref in map(refs.__getitem__, named) if named else owners.get(key) or asked or [ANYBODY]:
                share = shares.setdefault(ref, [])
                if key is not None:
                    share.append(key)
        at = log_time(read.time)
        for ref, ids in shares.items():
            records[ref].append(Record(at, read.token, read.claim, list(dict.fromkeys(ids))))
    records.pop(NOBODY, None)
    return records


def _owners(ledger: Ledger, ids: Iterable[str]) -> dict[str | None, list[SubjectRef]]:
    if not (wanted := set(ids)):
        return {}
    ledger.flush()
    found: dict[str, list[str]] = {}
    with ledger.read() as view:
        for kind in OBJECT_KINDS:
            found |= view.vault.owners(kind, wanted - found.keys())
    return {key: [SubjectRef(ref) for ref in refs if ref != ANYBODY] for key, refs in found.items()}


def append_batch(
    ledger: Ledger,
    transaction: Transaction,
    records: Mapping[SubjectRef, list[Record]],
    days: float,
    **fields: Any,
) -> None:
    """Seal the records, and append the entry that commits to them."""
    index, vault, digests = transaction.frontier.size, transaction.vault, dict[SubjectRef, str]()
    for ref, kept in _not_erased(transaction, records).items():
        plain = orjson.dumps([(*each[:3], list(map(_escaped, each.memory_ids))) for each in kept])
        vault.put_content(ref, row_name(index), plain)
        digests[ref] = vault.commit_to(ref, _bound(index, plain))
    expires = timestamp(datetime.now(UTC) + timedelta(days=days))
    if digests:
        vault.put_sealed(DUE, f"{expires}/{index}", list(digests))
    unowned = len(records.get(ANYBODY, ()))
    transaction.append(
        "reads",
        subjects=[tag_of(ledger, ref) for ref in (*digests, *[ANYBODY] * bool(unowned))],
        digests=list(digests.values()),
        unowned=unowned,
        first=_oldest(records),
        expires=expires,
        **fields,
    )


def open_batch(view: View, batch: ReadsEntry, ref: SubjectRef, tag: str) -> list[Record] | None:
    """Return the person's records, or None if their row is gone or is not the one that the log commits to."""
    try:
        plain = view.vault.get_content(ref, row_name(batch.index))
    except LedgerDownError:
        raise
    except LedgerUnavailableError:  # It does not open.
        return None
    digest = batch.digests[batch.subjects.index(SubjectRef(tag))]
    if plain is None or view.vault.commitment_to(ref, _bound(batch.index, plain)) != digest:
        return None
    return [Record(*each) for each in orjson.loads(plain)]


def record_own_read(governed: GovernedStore, subjects: Sequence[str], rows: Sequence[Row]) -> None:
    """Record now a read that Quietus makes for an operator, if any process has ever logged the store's."""
    ledger = governed.ledger
    with ledger.read() as view:
        logging = logging_of(view, governed.place)
    if not (logging and logging.days):
        return
    days, now = float(logging.days), datetime.now(UTC).timestamp()
    records = by_person(ledger, [Seen(now, actor_fields().get("actor"), declared().actor, subjects, rows)])
    for some in in_parts(records):
        ledger.commit(partial(append_batch, ledger, records=some, days=days, store=governed.name))


def in_parts(records: Records) -> list[Records]:
    """Divide the records among commits, so that none keeps the write lock for long."""
    items = list(records.items())
    return [dict(items[at : at + _PEOPLE_AT_ONCE]) for at in range(0, len(items), _PEOPLE_AT_ONCE)]


def destroyed_key_of(entry: Entry, ref: SubjectRef) -> bool:
    """Whether the entry is a receipt whose transaction destroyed the subject's content key."""
    return entry.type == "receipt" and fence_fact(ref) in entry.get("sets", ())


def _not_erased(view: View, records: Mapping[SubjectRef, list[Record]]) -> Records:
    """Leave out what an erasure would have destroyed, had the batch come sooner.

    Behind a fence that has no receipt yet, records stay: the receipt ends them, unless it is abandoned.
    """
    receipts, kept = list(_receipts_since(view, _oldest(records))), Records()
    for ref, some in records.items():
        if ref == ANYBODY or ((fence := view.fact(fence_fact(ref))) and destroyed_key_of(fence, ref)):
            continue
        erased = max((each["at"] for each in receipts if destroyed_key_of(each, ref)), default="")
        if later := [each for each in some if each.at > erased]:
            kept[ref] = later
    return kept


def _oldest(records: Mapping[SubjectRef, list[Record]]) -> str:
    return min(each.at for some in records.values() for each in some)


def _receipts_since(view: View, at: str) -> Iterator[Entry]:
    before = view.size()
    while page := view.certified(before, _RECEIPTS_AT_ONCE):
        yield from (each for each in page if each["at"] >= at)
        if page[-1]["at"] < at:
            return
        before = page[-1].index


def _escaped(memory_id: str) -> str:
    """Spell out half of a surrogate pair, which JSON cannot hold."""
    return memory_id if memory_id.isascii() else memory_id.encode(errors="backslashreplace").decode()


def _bound(index: int, plain: bytes) -> bytes:
    return b"reads\0%d\0%s" % (index, plain)
