"""An index from keys, such as subjects, to notes about rows that are in some store.

- It lies in the table `sealed`, so it needs no new table or grant, and a backup or a migration carries it.
- A key or a row's id is stored as a digest under the lookup key. Each note is sealed under a key derived
  from that one, so rotating the root key leaves it readable.
- It can be rebuilt from the store, so the log and the journal record nothing of it.
- The format's version is part of every row's key. A release with another format builds its own index.
"""

from collections.abc import Collection, Mapping
from typing import Any

import orjson
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..keys.crypto import LookupKey, seal, unseal
from ..schema import Sql, marks

_FORMAT = "index-v1"
_CHUNK = 500

Address = tuple[str, str]
"""A key, and a row's id."""
SealedRow = tuple[str, str, bytes]


class KeyedIndex:
    def __init__(self, lookup: LookupKey, name: str) -> None:
        self._lookup, self._name = lookup, name
        self._cipher = AESGCM(lookup.digest(_FORMAT, name))

    def sealed(self, notes: Mapping[Address, Any]) -> list[SealedRow]:
        """Return the rows for `put`. This takes most of the time, and needs no transaction."""
        rows = []
        for (key, row_id), note in notes.items():
            where = self._where(key, row_id)
            rows.append((*where, seal(self._cipher, orjson.dumps([row_id, note]), "/".join(where))))
        return sorted(rows)

    def put(self, sql: Sql, rows: Collection[SealedRow]) -> None:
        sql.executemany(
            "INSERT INTO sealed VALUES (?, ?, ?) "
            "ON CONFLICT (subject, name) DO UPDATE SET value = excluded.value",
            rows,
        )

    def find(self, sql: Sql, keys: Collection[str]) -> dict[Address, Any]:
        keys_by_digest = {self._digest(key): key for key in keys}
        digests, notes = list(keys_by_digest), {}
        for start in range(0, len(digests), _CHUNK):
            chunk = digests[start : start + _CHUNK]
            query = f"SELECT subject, name, value FROM sealed WHERE subject IN ({marks(chunk)})"
            for digest, name, value in sql.execute(query, chunk).fetchall():
                row_id, note = orjson.loads(unseal(self._cipher, value, f"{digest}/{name}"))
                notes[keys_by_digest[digest], row_id] = note
        return notes

    def remove(self, sql: Sql, addresses: Collection[Address]) -> None:
        rows = [self._where(*each) for each in addresses]
        sql.executemany("DELETE FROM sealed WHERE subject = ? AND name = ?", rows)

    def _digest(self, key: str) -> str:
        digest = self._lookup.reference(f"{_FORMAT} key", f"{self._name}\0{key}")
        return f"{_FORMAT}/{digest}"

    def _where(self, key: str, row_id: str) -> tuple[str, str]:
        return self._digest(key), self._lookup.reference(f"{_FORMAT} row", f"{key}\0{row_id}")
