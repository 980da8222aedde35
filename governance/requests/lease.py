"""One request is answered at a time on a ledger. The lease of a process that has ended is free.

It is a note in the vault, so taking it adds nothing to the log.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View

_NOTE = "desk", "lease"
_PAUSE = 0.02

_live: set[str] = set()
"""This process's turns, so that one whose end could not be recorded does not hold it up."""


@contextmanager
def desk_lease(ledger: Ledger) -> Iterator[None]:
    me, turn = ledger.liveness.name(), secrets.token_hex(8)

    def is_free(view: View) -> bool:
        if not (lease := view.vault.get_sealed(*_NOTE)):
            return True
        if lease["process"] == me:
            return lease["turn"] not in _live
        return not ledger.liveness.is_alive(lease["process"])

    def looks_free() -> bool:
        with ledger.read() as view:
            return is_free(view)

    def take(transaction: Transaction) -> bool:
        if free := is_free(transaction):
            transaction.vault.put_sealed(*_NOTE, {"process": me, "turn": turn})
        return free

    def give_back(transaction: Transaction) -> None:
        if (transaction.vault.get_sealed(*_NOTE) or {}).get("turn") == turn:
            transaction.vault.put_sealed(*_NOTE, {})

    _live.add(turn)
    try:
        while not (looks_free() and ledger.commit(take)):
            time.sleep(_PAUSE)
        yield
    finally:
        _live.discard(turn)
        ledger.commit(give_back)
