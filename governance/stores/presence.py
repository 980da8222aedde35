"""Which processes use an instance, on which hosts, and when each was last seen.

These are notes in the vault, so a host's name never enters the log, and a restart does not grow it.
"""

import os
import socket
from collections.abc import Mapping
from typing import NamedTuple

from ...ledger import Ledger
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..log.entries import RetirementEntry, read_fact

_NOTES = "presence"


class Sighting(NamedTuple):
    host: str
    at: str
    own_copies: bool
    """The process had copies that no other instance reads."""


def host_name() -> str:
    return os.environ.get("QUIETUS_HOST") or socket.gethostname()


def sightings(view: View, instance: str) -> Mapping[str, Sighting]:
    """Return the last sighting of each process that was alive when the latest one was noted."""
    return {name: Sighting(*each) for name, each in (view.vault.get_sealed(_NOTES, instance) or {}).items()}


def note_presence(transaction: Transaction, ledger: Ledger, instance: str, *, own_copies: bool) -> None:
    """Note that this process uses the instance, which undoes a retirement that took it for dead."""
    liveness = ledger.liveness
    seen = {name: each for name, each in sightings(transaction, instance).items() if liveness.is_alive(name)}
    seen[liveness.name()] = Sighting(host_name(), timestamp(), own_copies)
    transaction.vault.put_sealed(_NOTES, instance, {name: list(each) for name, each in seen.items()})
    retirement = read_fact(transaction, fact := f"retired/{instance}", RetirementEntry)
    if retirement and retirement.dead:
        transaction.append("reappearance", instance=instance, clears=[fact])
