"""A feed's index, kept in the ledger, where every process finds it."""

from collections.abc import Collection
from typing import Any

from ...adapters.feed_index import Notes
from ...ledger import Ledger
from ...ledger.vault.keyed_index import KeyedIndex

_POSITION = ("", "position")


class LedgerFeedIndex:
    def __init__(self, ledger: Ledger, name: str) -> None:
        self._ledger, self._index = ledger, KeyedIndex(ledger.lookup, name)

    def position(self) -> Any:
        return self.find(_POSITION[:1]).get(_POSITION)

    def add(self, notes: Notes, position: Any = None) -> None:
        if rows := self._index.sealed(notes if position is None else {**notes, _POSITION: position}):
            self._ledger.commit(lambda transaction: self._index.put(transaction.sql, rows))

    def find(self, keys: Collection[str]) -> Notes:
        with self._ledger.read() as view:
            return self._index.find(view.sql, keys)

    def remove(self, notes: Collection[tuple[str, str]]) -> None:
        if notes:
            self._ledger.commit(lambda transaction: self._index.remove(transaction.sql, notes))
