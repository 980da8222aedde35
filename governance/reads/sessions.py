"""Which processes read a store. A session is one process's reading of one store, logged or not.

Its latest entry sets the fact `reader/<session>`, and says up to when the log has its reads. Only a tidy end
of a logged session leaves no gap, so a process need write nothing to confess a crash.

Sessions without logging are recorded only for a store whose reads some process has logged.
"""

from functools import partial
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..log.entries import InstanceEntry, ReaderEntry, read_fact, read_facts
from ..stores.presence import sightings
from .markers import abandoned_markers

CRASH, LOGGING_OFF, BUFFER_FULL = "crash", "logging_off", "buffer_full"


def session_fact(session: str) -> str:
    return f"reader/{session}"


def logging_of(view: View, place: str) -> ReaderEntry | None:
    """Return the start of the latest session that logged a place's reads."""
    return read_fact(view, f"read_log/{place}", ReaderEntry)


def open_sessions(view: View) -> list[ReaderEntry]:
    return read_facts(view, "reader", ReaderEntry)


def begin_logging(
    ledger: Ledger, transaction: Transaction, place: str, store: str, since: str, *, reads_unlogged: bool
) -> str:
    """Prepare for a logged session that begins at `since`, and return when the place's first one began.

    `reads_unlogged` says that this process also has a client of the place with logging off.
    """
    process, earlier = ledger.liveness.name(), logging_of(transaction, place)
    if presumed := read_fact(transaction, session_fact(f"{place}.{process}"), ReaderEntry):
        end_session(transaction, presumed, LOGGING_OFF if reads_unlogged else None)
    if earlier and earlier.began:
        return min(earlier.began, since)
    # The processes that are already running cannot know of the log, so their sessions are begun for them.
    instances = [each for each in read_facts(transaction, "instance", InstanceEntry) if each.place == place]
    for other in {name for each in instances for name in sightings(transaction, each.instance)} - {process}:
        if ledger.liveness.is_alive(other):
            session = f"{place}.{other}"
            fields = {"session": session, "process": other, "store": store, "through": since}
            transaction.append("reader", logs=False, sets=[session_fact(session)], **fields)
    return since


def end_session(transaction: Transaction, session: ReaderEntry, gap: str | None) -> None:
    """End a session. `gap` is why the log lacks its latest reads, if it does."""
    clears = [session_fact(session.session)]
    if gap:
        append_gap(transaction, session.session, gap, session.store, session.through, clears=clears)
    else:
        transaction.append("reader_end", session=session.session, clears=clears)


def gap_fact(name: str) -> str:
    return f"read_gap/{name}"


def append_gap(
    transaction: Transaction,
    name: str,
    reason: str,
    store: str,
    start: str,
    end: str | None = None,
    **fields: Any,
) -> None:
    ended = end or timestamp()
    transaction.append(
        "read_gap", reason=reason, store=store, start=start, end=ended, sets=[gap_fact(name)], **fields
    )


def close_abandoned(ledger: Ledger) -> None:
    """Record a gap for each session whose process has gone, and each marker left on this host."""

    def abandoned(view: View) -> list[ReaderEntry]:
        return [each for each in open_sessions(view) if not ledger.liveness.is_alive(each.process)]

    def close(transaction: Transaction) -> None:
        for each in abandoned(transaction):
            end_session(transaction, each, CRASH if each.logs else LOGGING_OFF)

    with ledger.read() as view:
        found = abandoned(view)
    if found:
        ledger.commit(close)
    for marker in abandoned_markers(ledger.location):
        reason = CRASH if marker.logs else LOGGING_OFF
        ledger.commit(
            partial(append_gap, name=marker.session, reason=reason, store=marker.store, start=marker.since)
        )
        marker.remove()
