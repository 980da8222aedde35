"""Sealing, or putting back in the clear, the rows that a history file already has.

Other collections may share the file, so only the rows that are shown to be this collection's are touched. A
row is changed only if it is still as it was read, so writers and erasures need not wait.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

from ...copies import Attribute
from ...sealing import Converted, Keys, SealKey
from .. import scopes
from ..backends import vectors
from ..history import History
from ..marks import Whose
from . import rows
from .cipher import Cipher, Unreadable, key_id_in
from .rows import TURN_COLUMNS, VERSION_COLUMNS, Row

Live = Callable[[Collection[str]], vectors.Payloads]
_TABLES: dict[str, tuple[Sequence[str], str, Callable[[Row], str]]] = {
    "history": (VERSION_COLUMNS, "memory_id", lambda row: rows.version_context(row["memory_id"])),
    "messages": (TURN_COLUMNS, "id", lambda row: rows.turn_context(row["session_scope"])),
}
"""Each table's text, the column whose marks say whose a row is, and the context of its envelopes."""


class OlderHistory:
    def __init__(self, history: History, keys: Keys, attribute: Attribute, live: Live, escaped: bool) -> None:
        self._history, self._keys, self._live, self._escaped = history, keys, live, escaped
        self._attributor = history.attributor(attribute)
        self._key_of = functools.lru_cache(maxsize=1024)(keys.for_writing)
        self._converted = self._left = 0

    def convert(self, *, seal: bool) -> Converted:
        for table, (columns, _, _) in _TABLES.items():
            for page in self._history.pages(table):
                if due := [row for row in page if _has_other_form(row, columns, seal=seal)]:
                    (self._seal if seal else self._unseal)(table, due)
        return Converted(self._converted, self._left)

    def _seal(self, table: str, due: Sequence[Row]) -> None:
        columns, marked, context = _TABLES[table]
        keys = self._keys_of_memories({str(row[marked]) for row in due}) if table == "history" else {}
        whose = self._attributor.collection_of({str(row[marked]) for row in due} - keys.keys())
        changes = []
        for row in due:
            if not (key := keys.get(name := str(row[marked]))):
                self._left += whose[name] is Whose.UNCLEAR
                scope = row.get("session_scope") or ""
                is_ours = whose[name] is Whose.OURS
                key = self._key_of(scopes.user_of(scope, escaped=self._escaped)) if is_ours else None
            if key:
                clear = [each for each in columns if not key_id_in(row[each])]
                changes.append((row, rows.seal_columns(Cipher.of(key), row, clear, context(row))))
        self._converted += self._history.rewrite(table, columns, changes)

    def _unseal(self, table: str, due: Sequence[Row]) -> None:
        columns, marked, context = _TABLES[table]
        whose = self._attributor.collection_of({str(row[marked]) for row in due})
        changes, dark = [], []
        for row in (each for each in due if whose[str(each[marked])] is not Whose.OTHERS):
            try:
                opened = rows.open_columns(self._keys, row, columns, context(row))
            except Unreadable:
                self._left += 1
                continue
            if opened is not None:
                changes.append((row, opened))
            elif any(self._keys.is_held(each) for name in columns if (each := key_id_in(row[name]))):
                self._left += 1
            else:
                dark.append(row["id"])
        self._history.remove(table, dark)
        self._converted += self._history.rewrite(table, columns, changes)

    def _keys_of_memories(self, ids: set[str]) -> Mapping[str, SealKey | None]:
        known = self._keys.of_memories(ids)
        live = self._live(set(filter(vectors.UUID.fullmatch, ids - known.keys())))
        return {**known, **{key: self._key_of(vectors.owner(row)) for key, row in live.items()}}


def _has_other_form(row: Row, columns: Sequence[str], *, seal: bool) -> bool:
    return any(isinstance(row[name], str) and bool(key_id_in(row[name])) != seal for name in columns)
