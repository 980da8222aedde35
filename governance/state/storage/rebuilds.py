"""Keeping every wrapped process out of a store while a scrub rebuilds it.

The fact `rebuild/<place>` is set by a `rebuild` entry, and again by the `rebuild_end` that follows it. A
write is admitted only if that fact is the one after which its client's handles were renewed. Work that is
no recorded write, such as an erasure's reads and deletes, takes a *turn*: a note in the vault, made in a
transaction that finds no rebuild under way. A rebuild waits for the unsettled writes and for the turns.
A turn also keeps a conversion from its next batch, and waits for the one that is under way.

Whoever rebuilds has the place's scrub lease. So a rebuild whose lease is free was cut short, and the next
process that needs the store takes the lease, has the adapter put the store right, and ends the rebuild.
"""

import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from ....ledger import Ledger
from ....ledger.transaction import Transaction, View
from ...backoff import backoff_attempts
from ...errors import InvalidInputError, StoreRebuildingError
from ...log.entries import RebuildEntry, WriteEntry, parse_as, read_fact
from ...stores.governed import GovernedStore
from ..lease import Lease, LeaseTakenError
from .conversions import wait_for_batch

_WAIT_VARIABLE, _WAIT_SECONDS = "QUIETUS_REBUILD_WAIT", 60.0
_NOTE = "turns"


def rebuild_fact(place: str) -> str:
    return f"rebuild/{place}"


def last_rebuild(view: View, place: str) -> RebuildEntry | None:
    return read_fact(view, rebuild_fact(place), RebuildEntry)


def scrub_lease(ledger: Ledger, place: str) -> Lease:
    return Lease(ledger, f"scrub/{place}")


def write_deadline() -> float:
    """Return until when a write that comes now waits for a rebuild."""
    with suppress(ValueError):
        if 0 <= (seconds := float(os.environ.get(_WAIT_VARIABLE) or _WAIT_SECONDS)) < math.inf:
            return time.monotonic() + seconds
    raise InvalidInputError(f"{_WAIT_VARIABLE} must be a number of seconds")


@contextmanager
def turn(governed: GovernedStore, until: float | None = None) -> Iterator[None]:
    """Wait for any rebuild and renew the client's handles. No rebuild then starts until the block ends."""
    with _turn(governed, until) if governed.may_be_rebuilt else nullcontext():
        yield


def catch_up(governed: GovernedStore, until: float) -> None:
    """Wait for any rebuild, and renew the client's handles."""
    with _turn(governed, until):
        pass


def record_rebuild(transaction: Transaction, governed: GovernedStore) -> RebuildEntry:
    """Hold back the place's writes. The caller has the scrub lease."""
    entry = transaction.append("rebuild", instance=governed.instance, sets=[rebuild_fact(governed.place)])
    return parse_as(entry, RebuildEntry)


def unsettled_writes(view: View, place: str) -> list[WriteEntry]:
    writes = (parse_as(each, WriteEntry) for each in view.unsettled())
    return [each for each in writes if each.place == place]


def is_in_use(governed: GovernedStore) -> bool:
    """Whether a live process has a write or a turn at the place that has not ended."""
    ledger = governed.ledger
    ledger.flush()
    with ledger.read() as view:
        users = {each.process for each in unsettled_writes(view, governed.place)}
        users.update(_turns(view, governed.place).values())
    return any(map(ledger.liveness.is_alive, filter(None, users)))


def has_turns(view: View, governed: GovernedStore) -> bool:
    return any(map(governed.ledger.liveness.is_alive, set(_turns(view, governed.place).values())))


def end_rebuild(governed: GovernedStore, *, interrupted: bool) -> None:
    """Have the adapter reopen the store, and let writes in again. The caller has the scrub lease.

    If the adapter fails, the store may be half rebuilt, so writes stay held back.
    """
    with governed.reporting_failures():
        governed.store.reopen()
    fields = {"instance": governed.instance, "interrupted": interrupted}
    facts = [rebuild_fact(governed.place)]
    end = governed.ledger.commit(lambda transaction: transaction.append("rebuild_end", sets=facts, **fields))
    governed.handles.renewed_after = parse_as(end, RebuildEntry)


def end_if_cut_short(governed: GovernedStore) -> None:
    """End a rebuild that its scrub has left. The caller has the scrub lease."""
    if _is_under_way(governed):
        end_rebuild(governed, interrupted=True)


@contextmanager
def _turn(governed: GovernedStore, until: float | None) -> Iterator[None]:
    ledger, place, token = governed.ledger, governed.place, secrets.token_hex(8)

    def take(transaction: Transaction) -> RebuildEntry | None:
        if not ((rebuild := last_rebuild(transaction, place)) and rebuild.is_under_way):
            liveness, turns = ledger.liveness, _turns(transaction, place)
            ended = set(filter(liveness.has_ended, set(turns.values())))
            turns = {each: process for each, process in turns.items() if process not in ended}
            transaction.vault.put_sealed(rebuild_fact(place), _NOTE, turns | {token: liveness.name()})
        return rebuild

    until = write_deadline() if until is None else until
    with ledger.liveness.kept_alive():
        for _ in backoff_attempts(until):
            if _is_under_way(governed):
                try:
                    with scrub_lease(ledger, place).held(until=0):
                        end_if_cut_short(governed)
                except LeaseTakenError:
                    continue
            try:
                if (rebuild := ledger.commit(take)) and rebuild.is_under_way:
                    continue
                if governed.store.sealing and governed.store.sealing.keys:
                    wait_for_batch(governed, until)
                with governed.reporting_failures():
                    governed.handles.renew(governed.store, rebuild)
                yield
                return
            finally:
                ledger.defer(partial(_end_turn, place, token))
                if governed.may_be_frozen:
                    ledger.flush()
    raise StoreRebuildingError(governed.name)


def _is_under_way(governed: GovernedStore) -> bool:
    with governed.ledger.read() as view:
        rebuild = last_rebuild(view, governed.place)
    return bool(rebuild and rebuild.is_under_way)


def _turns(view: View, place: str) -> dict[str, str]:
    """Return the process that has each turn."""
    return dict(view.vault.get_sealed(rebuild_fact(place), _NOTE) or {})


def _end_turn(place: str, token: str, transaction: Transaction) -> None:
    turns = _turns(transaction, place)
    if turns.pop(token, None):
        transaction.vault.put_sealed(rebuild_fact(place), _NOTE, turns)
