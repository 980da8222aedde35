"""The instances that the ledger knows, whether each is alive, and retiring them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ...ledger import Ledger
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import NotFoundError
from ..log.entries import ForkEntry, InstanceEntry, RetirementEntry, base_of, place_of, read_fact, read_facts
from ..two_people import clearance
from .ephemeral import declarations, has_gone
from .governed import replaced_instance, unwrapped_instance
from .presence import sightings


@dataclass(frozen=True)
class Instance:
    instance: str
    name: str
    kind: str
    first_seen: str
    retired: str | None
    host: str | None = None
    last_seen: str | None = None
    liveness: Literal["alive", "dead", "unknown"] = "unknown"
    """Of the processes that use it. It is unknown if only an earlier release has."""
    ephemeral: bool = False
    own_copies: bool = False
    """It keeps copies that no other instance reads, such as a history file."""


def list_instances(ledger: Ledger) -> list[Instance]:
    with ledger.read() as view:
        return list(_instances(view, ledger))


def require_instance(ledger: Ledger, instance: str) -> None:
    with ledger.read() as view:
        known = {each.instance for each in read_facts(view, "instance", InstanceEntry)}
        is_fork = bool(view.fact(f"fork/{instance}"))
    unnamed = {name(place_of(each)) for each in known for name in (unwrapped_instance, replaced_instance)}
    if not is_fork and instance not in known | unnamed:
        raise NotFoundError("the ledger knows no such instance: `quietus store list` shows them")


def dead_instances(view: View, ledger: Ledger) -> list[str]:
    """Return the instances that keep copies of their own, whose processes have died, and are not retired."""
    found = _instances(view, ledger)
    return [
        each.instance for each in found if each.liveness == "dead" and each.own_copies and not each.retired
    ]


def retire(ledger: Ledger, instance: str, since: int | None = None) -> None:
    """Record the operator's word that an instance's copies are destroyed. A later write to it undoes that.

    A retirement after the log index `since` is not recorded again.
    """
    require_instance(ledger, instance)
    fields = {"instance": instance, "sets": [f"retired/{instance}"], **actor_fields(), **clearance(ledger)}

    def record(transaction: Transaction) -> None:
        earlier = transaction.fact(f"retired/{instance}")
        if since is None or not earlier or earlier.index < since:
            transaction.append("retirement", **fields)

    ledger.commit(record)


def retire_dead(ledger: Ledger, only: Collection[str] | None = None) -> list[str]:
    """Record the operator's word that dead processes' own copies are destroyed, and return their instances.

    It says nothing of the memories at their places, which an erasure must still read.
    """
    ledger.flush()
    with ledger.read() as view:
        if not dead_instances(view, ledger):
            return []
    actor = actor_fields() | clearance(ledger)

    def record(transaction: Transaction) -> list[str]:
        dead = [each for each in dead_instances(transaction, ledger) if only is None or each in only]
        for each in dead:
            transaction.append("retirement", instance=each, dead=True, sets=[f"retired/{each}"], **actor)
        return dead

    return ledger.commit(record)


def is_in_use(view: View, ledger: Ledger, instance: str) -> bool:
    """Whether a process that has the instance, or that copy of it, is alive."""
    fork = read_fact(view, f"fork/{instance}", ForkEntry)
    return any(map(ledger.liveness.is_alive, [fork.process] if fork else sightings(view, instance)))


def _instances(view: View, ledger: Ledger) -> Iterator[Instance]:
    retirements = {each.instance: each for each in read_facts(view, "retired", RetirementEntry)}
    known = {each.instance: each for each in read_facts(view, "instance", InstanceEntry)}
    forks = [
        each for each in read_facts(view, "fork", ForkEntry) if not ledger.liveness.has_ended(each.process)
    ]
    entries: list[InstanceEntry | ForkEntry] = [*known.values(), *forks]
    for entry in entries:
        if not (base := known.get(base_of(entry.instance))):
            continue
        is_fork, seen, declared = (
            entry is not base,
            sightings(view, base.instance),
            declarations(view, base.instance),
        )
        last = max(seen.values(), key=lambda each: each.at, default=None)
        is_gone = bool(declared) and not is_fork and has_gone(ledger, declared)
        is_alive = not is_gone and is_in_use(view, ledger, entry.instance)
        last_seen = timestamp() if is_alive else entry.at if is_fork else last.at if last else None
        retirement = retirements.get(entry.instance)
        retired = retirement.at if retirement and not (retirement.dead and is_alive) else None
        if not retired and (is_gone or (declared and is_fork and not is_alive)):
            retired = last_seen = max(last_seen or "", "" if is_fork else declared[-1].at)
        yield Instance(
            entry.instance,
            base.name,
            base.kind,
            entry.at,
            retired,
            last.host if last else None,
            last_seen,
            "alive" if is_alive else "dead" if last or is_fork else "unknown",
            bool(declared),
            is_fork or bool(last and last.own_copies),
        )
