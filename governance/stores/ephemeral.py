"""Instances whose own copies are declared to die with their processes.

Each process that makes the declaration sets the fact `ephemeral/<instance>/<process>`. The instance is
retired while every one of them has left or is not alive, so one that wakes up is no longer retired.

The declaration is withdrawn as soon as it is seen to be untrue: when a process that has not made it opens
the same copies, or when rows are left after the purge at exit.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ...adapters.own_copies import OwnCopies
from ...adapters.store import Store
from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.transaction import Transaction, View
from ..errors import InvalidInputError
from ..log.entries import EphemeralEntry, read_facts
from .presence import note_presence, sightings

_VARIABLE = "QUIETUS_EPHEMERAL"
_SERVERLESS = ("AWS_LAMBDA_FUNCTION_NAME", "K_SERVICE", "FUNCTIONS_WORKER_RUNTIME", "VERCEL")
_ANSWERS = {"": False, "0": False, "false": False, "1": True, "true": True}
_IN_USE = (
    "ephemeral is refused: another process uses this history file, so it would not die with this one. "
    "Give each process its own `history_db_path`, or leave the setting off"
)


@dataclass
class _Declaration:
    copies: OwnCopies
    pid: int
    """The process that has recorded it. A fork inherits the declaration, and records it again."""
    is_freed: bool = False

    def free(self) -> None:
        """Called by the garbage collector, at any point of any thread, so it takes no lock."""
        self.is_freed = True


_declared: dict[tuple[Ledger, str], _Declaration] = {}
_declaring: dict[int, threading.Lock] = {}


def is_ephemeral(setting: bool | None) -> bool:
    """Return the setting, or what the environment says if it is None."""
    if setting is None and (setting := _ANSWERS.get(os.environ.get(_VARIABLE, "").strip().lower())) is None:
        raise InvalidInputError(f"{_VARIABLE} must be 1 or 0")
    if not isinstance(setting, bool):
        raise InvalidInputError("ephemeral must be True or False")
    return setting


def is_serverless() -> bool:
    """Whether the host may freeze this process as soon as it has answered a request."""
    return any(map(os.environ.get, _SERVERLESS))


def declarations(view: View, instance: str) -> list[EphemeralEntry]:
    return read_facts(view, f"ephemeral/{instance}", EphemeralEntry)


def has_gone(ledger: Ledger, declared: Sequence[EphemeralEntry], since: int = -1) -> bool:
    """Whether every process that declared has let go of the copies after the log index `since`."""

    def is_gone(entry: EphemeralEntry) -> bool:
        ours = _declared.get((ledger, entry.instance))
        if ours and ours.is_freed and entry.process == ledger.liveness.name():
            return True
        return (entry.left and entry.index > since) or not ledger.liveness.is_alive(entry.process)

    return bool(declared) and all(map(is_gone, declared))


def arrive(ledger: Ledger, instance: str, store: Store, *, own_copies: bool) -> None:
    """Record that this process uses the instance, with its declaration if the store is ephemeral."""
    if store.ephemeral and _declare(ledger, instance, store):
        return
    process = ledger.liveness.name()
    with ledger.read() as view:
        is_noted = process in sightings(view, instance)

    def record(transaction: Transaction) -> None:
        note_presence(transaction, ledger, instance, own_copies=own_copies)
        if own_copies and (ledger, instance) not in _declared:
            withdraw(transaction, instance)

    if not is_noted:
        ledger.commit(record)


def retire_freed() -> None:
    """Record the end of the in-memory copies whose clients have been freed."""
    for (ledger, instance), declaration in list(_declared.items()):
        if declaration.is_freed:
            with suppress(LedgerUnavailableError):  # It is tried again with the next one, and at exit.
                ledger.commit(partial(_record_freed, ledger, instance))
                _declared.pop((ledger, instance), None)


def _record_freed(ledger: Ledger, instance: str, transaction: Transaction) -> None:
    """Record the leaving once, although several threads may have noticed the same freed client."""
    process = ledger.liveness.name()
    if any(each.process == process and not each.left for each in declarations(transaction, instance)):
        record_leaving(ledger, instance, transaction)


def _declare(ledger: Ledger, instance: str, store: Store) -> bool:
    """Make the declaration, once in each process. Return False if the store keeps no copies of its own."""
    with _declaring.setdefault(os.getpid(), threading.Lock()):
        inherited = _declared.get((ledger, instance))
        if inherited and inherited.pid == os.getpid():
            return True
        if not (copies := inherited.copies if inherited else store.own_copies()):
            return False
        if not inherited and copies.is_open_elsewhere():
            raise InvalidInputError(_IN_USE)

        def record(transaction: Transaction) -> bool:
            liveness = ledger.liveness
            others = sightings(transaction, instance).keys() - {liveness.name()}
            earlier = declarations(transaction, instance)
            if inherited and not earlier:  # It has been withdrawn since the fork.
                return True
            others -= {each.process for each in earlier if each.left}
            if not inherited and any(map(liveness.is_alive, others)):
                return False
            note_presence(transaction, ledger, instance, own_copies=True)
            ended = [_fact(each) for each in earlier if liveness.has_ended(each.process)]
            transaction.append(
                "ephemeral",
                instance=instance,
                process=liveness.name(),
                whole_store=copies.is_whole_store,
                sets=[f"ephemeral/{instance}/{liveness.name()}"],
                **({"clears": ended} if ended else {}),
            )
            return True

        if not ledger.commit(record):
            raise InvalidInputError(_IN_USE)
        _declared[ledger, instance] = declaration = _Declaration(copies, os.getpid())
        copies.when_freed(declaration.free)
    retire_freed()
    return True


def _fact(entry: EphemeralEntry) -> str:
    return f"ephemeral/{entry.instance}/{entry.process}"


def withdraw(transaction: Transaction, instance: str) -> None:
    if declared := declarations(transaction, instance):
        transaction.append("reappearance", instance=instance, clears=list(map(_fact, declared)))


def record_leaving(ledger: Ledger, instance: str, transaction: Transaction) -> None:
    for each in declarations(transaction, instance):
        if each.process == ledger.liveness.name():
            fields = {"instance": instance, "process": each.process, "whole_store": each.whole_store}
            transaction.append("ephemeral", **fields, left=True, sets=[_fact(each)])


def declared_here() -> list[tuple[Ledger, str, OwnCopies]]:
    """Return each instance that this process has declared, with its ledger and its copies."""
    return [(*key, each.copies) for key, each in list(_declared.items()) if each.pid == os.getpid()]
