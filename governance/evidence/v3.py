"""Version 3 of the report: version 2, and a section on sealing. It is frozen.

If no sealing key has been destroyed, the report is that of version 1 or 2, byte for byte, and says so.
"""

from collections.abc import Iterator
from sqlite3 import Connection

from . import v2
from .v1.report import Stated
from .v1.tables import Fields, Row, Section, Table

_COLUMNS = ("subject", "entry", "destroyed", "receipt", "verdict", "root_key")
_TABLE = f"CREATE TABLE shreds ({', '.join(_COLUMNS)}, retired); CREATE INDEX by_subject ON shreds (subject)"
_WHAT_STAYS = (
    "A backup of the store still holds ids, times, metadata, the lengths of texts, keyed word tokens and "
    "turned vectors, and whatever was written before the store was sealed. "
)


class Report(v2.Report):
    def __init__(self, scratch: Connection, stated: Stated, origin: str, size: int, root: str) -> None:
        super().__init__(scratch, stated, origin, size, root)
        scratch.executescript(_TABLE)
        self._has_shreds = False

    @property
    def version(self) -> int:
        return 3 if self._has_shreds else super().version

    def take(self, index: int, entry: Fields) -> None:
        super().take(index, entry)
        run, at = self._scratch.execute, entry.get("replays", entry)["at"]
        if entry["type"] == "seal_key_end":
            self._has_shreds = True
            row = entry["subjects"][0], index, at, entry["root"]
            run("INSERT INTO shreds VALUES (?, ?, ?, NULL, NULL, ?, NULL)", row)
        elif entry["type"] == "key_retirement":
            for key in entry["keys"]:
                run("UPDATE shreds SET retired = ? WHERE root_key = ? AND retired IS NULL", (at, key))
        elif entry["type"] == "receipt" and entry.get("sealing"):
            for subject in entry["subjects"]:
                if entry.get("probe"):
                    run("DELETE FROM shreds WHERE subject = ?", (subject,))
                change = "UPDATE shreds SET receipt = ?, verdict = ? WHERE subject = ? AND receipt IS NULL"
                run(change, (entry["id"], entry["verdict"], subject))

    def _sections(self) -> list[Section]:
        if not self._has_shreds:
            return super()._sections()
        final = Table(
            "final",
            "Erasures that are final",
            "Each sealing key that an erasure has destroyed, at any time, and whose root key has since been "
            "retired. No backup or journal of the ledger can give that key back.",
            f"{_WHAT_STAYS}That no copy of a retired root key was kept is the operator's word.",
            (*_COLUMNS, "retired"),
            lambda: self._shreds("*", "NOT NULL"),
        )
        waiting = Table(
            "not_final",
            "Erasures that wait for a root key's retirement",
            "Each sealing key that an erasure has destroyed, and that the ledger's older backups and its "
            "journal keep until this root key is retired.",
            f"{_WHAT_STAYS}The verdict is that of the receipt which destroyed the key.",
            _COLUMNS,
            lambda: self._shreds(", ".join(_COLUMNS), "NULL"),
        )
        return [*super()._sections(), Section("sealing", "Sealed memory", [final, waiting])]

    def _shreds(self, columns: str, retired: str) -> Iterator[Row]:
        return self._scratch.execute(
            f"SELECT {columns} FROM shreds WHERE retired IS {retired} ORDER BY entry"
        )
