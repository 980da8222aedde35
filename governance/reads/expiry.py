"""Deleting the records of reads whose period has ended.

A legal hold keeps its person's until it is released.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from ...ledger import Ledger
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..state.holds import all_holds, holds_on
from .batches import DUE, row_name

_BATCHES_AT_ONCE = 50
_ROWS_AT_ONCE = 500
_ASK_AGAIN = timedelta(days=1)


def expire_reads(ledger: Ledger, stop: Callable[[], bool] = lambda: False) -> None:
    """Delete every record that is due, in short commits, until none is left or `stop` says so."""
    now = timestamp()
    while not stop():
        with ledger.read() as view:
            if not _due(view, now):
                return
        ledger.commit(lambda transaction: _expire_some(transaction, now))


def _due(view: View, now: str) -> list[str]:
    return view.vault.names_before(DUE, now, _BATCHES_AT_ONCE)


def _expire_some(transaction: Transaction, now: str) -> None:
    vault, has_holds, rows = transaction.vault, bool(all_holds(transaction)), 0
    for name in _due(transaction, now):
        index, refs = int(name.rpartition("/")[2]), vault.get_sealed(DUE, name) or ()
        held = [ref for ref in refs if has_holds and holds_on(transaction, [ref])]
        for ref in set(refs).difference(held):
            vault.drop_content(ref, row_name(index))
        vault.drop(DUE, name)
        if held:
            vault.put_sealed(DUE, f"{timestamp(datetime.now(UTC) + _ASK_AGAIN)}/{index}", held)
        if (rows := rows + len(refs)) >= _ROWS_AT_ONCE:
            return
