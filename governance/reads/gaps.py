"""The times for which the read log may lack reads, and why."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...ledger import Ledger
from ...ledger.transaction import View
from ..log.entries import InstanceEntry, ReaderEntry, ReadGapEntry, ReadsEntry, parse_as, read_facts
from ..subjects import ANYBODY
from .batches import tag_of
from .sessions import BUFFER_FULL, CRASH, LOGGING_OFF, open_sessions

ALTERED, ERASED, RESTORE, UNOWNED = "altered", "erased", "restore", "unowned"
_MEANINGS = {
    CRASH: "A process ended before it could record its latest reads.",
    BUFFER_FULL: "More reads came than a process could keep until the ledger took them.",
    LOGGING_OFF: "The store could be read without the reads being recorded.",
    RESTORE: "The ledger was restored from a backup, which lacks the later reads.",
    UNOWNED: "Reads returned rows whose owner is not known.",
    ERASED: "The person was erased, and the records of reads went with their keys.",
    ALTERED: "Records that the signed log commits to are missing or changed.",
}


@dataclass(frozen=True)
class Gap:
    reason: str
    store: str | None
    """None if it is about every store."""
    start: str | None
    """None if it has been so from the start."""
    end: str | None
    """None if it is still so."""
    meaning: str


def gap(reason: str, store: str | None, start: str | None, end: str | None) -> Gap:
    return Gap(reason, store, start, end, _MEANINGS.get(reason, "Reads may not have been recorded."))


def common_gaps(
    ledger: Ledger, view: View, logged: Sequence[ReaderEntry], since: str | None
) -> Iterator[Gap]:
    """Yield the gaps that are in everyone's list. `logged` has the latest logged session of each place."""
    began = {each.place: each.began for each in logged}
    for place, name in _stores_in_use(view, since).items():
        if place not in began or (began[place] or "") > (since or ""):
            yield gap(LOGGING_OFF, name, None, began.get(place))
    if not since:
        return
    for found in read_facts(view, "read_gap", ReadGapEntry):
        yield gap(found.reason, found.store, found.start, found.end)
    for session in open_sessions(view):
        if not session.logs:
            yield gap(LOGGING_OFF, session.store, session.through, None)
    for restore in view.facts_under("restore"):
        # One that a later restore replayed has a size from another log, and lies within that one's gap.
        if not restore.get("replays"):
            yield gap(RESTORE, None, _backed_up_at(view, restore["size"]), restore["at"])
    yield from _unowned(parse_as(each, ReadsEntry) for each in view.trail([tag_of(ledger, ANYBODY)]))


def in_order(gaps: Iterable[Gap], since: str | None) -> list[Gap]:
    """Return the gaps that reach past `since`, oldest first. Those of one kind that overlap become one."""
    joined: list[Gap] = []
    latest: dict[tuple[str, str | None], int] = {}
    for each in sorted(gaps, key=lambda each: each.start or ""):
        if since and each.end and each.end < since:
            continue
        at = latest.get(kind := (each.reason, each.store))
        if at is None or ((end := joined[at].end) and end < (each.start or "")):
            latest[kind] = len(joined)
            joined.append(each)
        elif end:
            joined[at] = replace(joined[at], end=each.end and max(end, each.end))
    return joined


def _stores_in_use(view: View, since: str | None) -> dict[str, str]:
    """Return the name of each place, but for those whose instances were all retired before `since`."""
    names = {}
    for each in read_facts(view, "instance", InstanceEntry):
        retired = view.fact(f"retired/{each.instance}")
        if not (retired and since and not retired.get("dead") and retired["at"] < since):
            names[each.place] = each.name
    return names


def _backed_up_at(view: View, size: int) -> str | None:
    return next((str(each["at"]) for each in view.entries(size - 1, 1)), None) if size else None


def _unowned(batches: Iterable[ReadsEntry]) -> Iterator[Gap]:
    """Yield one gap for each store, from the first such read to the last."""
    spans: dict[str, tuple[str, str]] = {}
    for each in batches:
        spans[each.store] = spans.get(each.store, (each.first,))[0], each.at
    return (gap(UNOWNED, store, *span) for store, span in spans.items())
