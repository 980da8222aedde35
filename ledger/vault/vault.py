"""What the ledger knows about subjects but keeps out of the log, so that it can be destroyed.

Each subject has two keys. The content key makes commitments to what was written, and seals
what callers said. The locator key seals what is needed to look for the subject again: its id, and
the ids of its objects.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

import orjson

from ..keys.crypto import LookupKey, commitment, seal, unseal
from ..schema import Sql, marks
from .slots import KeySlots

_Slot = Literal["content_slot", "locator_slot"]
_CHUNK = 500
_UUID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOT_TEXT = b"\xff"
_CONTENT = "content/"
_IS_CONTENT = f"substr(name, 1, {len(_CONTENT)}) = '{_CONTENT}'"


@dataclass(frozen=True, slots=True)
class StoredObject:
    """Something in a store that belongs to a subject. `origin` is the instance that made it, if known."""

    kind: str
    id: str
    origin: str | None = None


class Vault:
    def __init__(self, sql: Sql, slots: KeySlots, lookup: LookupKey) -> None:
        self._sql = sql
        self.slots = slots
        self._lookup = lookup
        self._shredded: list[tuple[int, str]] = []
        self._rows: dict[str, dict[_Slot, int | None]] = {}
        """This transaction's cache of the `subjects` table."""
        self._has_id: dict[str, bool] = {}
        """Prefetched: whether each subject has a row named `id` in `sealed`."""

    def remember(self, subject: str, content: int | None, locator: int | None, *, has_id: bool) -> None:
        """Take a subject's slots from a query of this transaction, so that they are not read again."""
        self._rows[subject] = {"content_slot": content, "locator_slot": locator}
        self._has_id[subject] = has_id

    def commit_to(self, subject: str, content: bytes) -> str:
        return commitment(self._key_or_new(subject, "content_slot"), content)

    def commitment_to(self, subject: str, content: bytes) -> str | None:
        """Return the commitment that `commit_to` would, or None if the subject has no content key."""
        key = self._key(subject, "content_slot")
        return commitment(key, content) if key else None

    def has_content(self, subject: str, name: str | None = None) -> bool:
        """Return whether the subject has content under this name, or under any name if none is given."""
        where, names = (_IS_CONTENT, ()) if name is None else ("name = ?", (_CONTENT + name,))
        query = f"SELECT 1 FROM sealed WHERE subject = ? AND {where} LIMIT 1"
        return bool(self._sql.execute(query, (subject, *names)).fetchone())

    def put_content(self, subject: str, name: str, plain: bytes) -> None:
        self._put(subject, "content_slot", _CONTENT + name, plain)

    def get_content(self, subject: str, name: str) -> bytes | None:
        return self._get(subject, "content_slot", _CONTENT + name)

    def erase_content(self, subject: str, name: str) -> None:
        """Delete content as `drop_content` does, and journal it, so that a restore cannot undo it."""
        self.drop_content(subject, name)

    def drop_content(self, subject: str, name: str) -> None:
        self.drop(subject, _CONTENT + name)

    def put_sealed(self, subject: str, name: str, value: Any) -> None:
        self._put(subject, "locator_slot", name, orjson.dumps(value))

    def _put(self, subject: str, column: _Slot, name: str, plain: bytes) -> None:
        sealed = seal(self._key_or_new(subject, column), plain, f"{subject}/{name}")
        self._sql.execute(
            "INSERT INTO sealed VALUES (?, ?, ?) "
            "ON CONFLICT (subject, name) DO UPDATE SET value = excluded.value",
            (subject, name, sealed),
        )
        if name == "id":
            self._has_id[subject] = True

    def has_sealed(self, subject: str, name: str) -> bool:
        """Return whether `get_sealed` would find a value."""
        if not (slot := self._slot(subject, "locator_slot")):
            return False
        if name != "id" or (found := self._has_id.get(subject)) is None:
            query = "SELECT 1 FROM sealed WHERE subject = ? AND name = ?"
            found = bool(self._sql.execute(query, (subject, name)).fetchone())
        return found and self.slots.is_alive(slot)

    def get_sealed(self, subject: str, name: str) -> Any:
        """Return the value given to `put_sealed`, or None if there is none or its key is destroyed."""
        plain = self._get(subject, "locator_slot", name)
        return None if plain is None else orjson.loads(plain)

    def _get(self, subject: str, column: _Slot, name: str) -> bytes | None:
        row = self._sql.execute(
            "SELECT value FROM sealed WHERE subject = ? AND name = ?", (subject, name)
        ).fetchone()
        key = row and self._key(subject, column)
        return unseal(key, row[0], f"{subject}/{name}") if key else None

    def names_before(self, subject: str, end: str, limit: int) -> list[str]:
        """Return the first names of a subject's sealed values that sort before `end`."""
        query = "SELECT name FROM sealed WHERE subject = ? AND name < ? ORDER BY name LIMIT ?"
        return [name for (name,) in self._sql.execute(query, (subject, end, limit)).fetchall()]

    def drop(self, subject: str, name: str) -> None:
        self._has_id.pop(subject, None)
        self._sql.execute("DELETE FROM sealed WHERE subject = ? AND name = ?", (subject, name))

    def reference(self, kind: str, object_id: str) -> str:
        return object_reference(self._lookup, kind, object_id)

    def index(self, subject: str, place: str, objects: Sequence[StoredObject]) -> list[str]:
        """Record that these objects are the subject's, and return their references."""
        if not objects:
            return []
        key = self._key_or_new(subject, "locator_slot")
        rows = []
        for item in objects:
            reference = self.reference(item.kind, item.id)
            rows.append((reference, place, subject, item.origin, seal(key, _packed(item), reference)))
        self._sql.executemany(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?) ON CONFLICT (object, place, subject) DO UPDATE "
            "SET origin = coalesce(objects.origin, excluded.origin), sealed_id = excluded.sealed_id "
            "WHERE objects.sealed_id IS NULL OR (objects.origin IS NULL AND excluded.origin IS NOT NULL)",
            rows,
        )
        return [row[0] for row in rows]

    def objects(self, subject: str, place: str) -> list[StoredObject]:
        rows = self._sql.execute(
            "SELECT object, origin, sealed_id FROM objects "
            "WHERE subject = ? AND place = ? AND sealed_id IS NOT NULL",
            (subject, place),
        ).fetchall()
        key = self._key(subject, "locator_slot") if rows else None
        if not key:
            return []
        return [StoredObject(*_unpacked(unseal(key, sealed, ref)), origin) for ref, origin, sealed in rows]

    def has_lost_ids(self, subject: str, place: str) -> bool:
        """Return whether `objects` leaves any out, because their ids went with a locator key."""
        query = "SELECT 1 FROM objects WHERE subject = ? AND place = ? AND sealed_id IS NULL LIMIT 1"
        return bool(self._sql.execute(query, (subject, place)).fetchall())

    def id_behind(self, reference: str) -> str | None:
        """Return the id of an object's reference, while one of its subjects still has a locator key."""
        query = "SELECT subject, sealed_id FROM objects WHERE object = ? AND sealed_id IS NOT NULL"
        for subject, sealed in self._sql.execute(query, (reference,)).fetchall():
            if key := self._key(subject, "locator_slot"):
                return _unpacked(unseal(key, sealed, reference))[1]
        return None

    def owners(self, kind: str, object_ids: Iterable[str], place: str | None = None) -> dict[str, list[str]]:
        """Return the subjects of each object that the ledger knows.

        This index outlives the subjects' keys.
        """
        ids = {self.reference(kind, object_id): object_id for object_id in object_ids}
        references = list(ids)
        owners: dict[str, list[str]] = {}
        for start in range(0, len(references), _CHUNK):
            chunk = references[start : start + _CHUNK]
            query = f"SELECT object, place, subject FROM objects WHERE object IN ({marks(chunk)})"
            for reference, where, subject in self._sql.execute(query, chunk).fetchall():
                if place in (None, where) and subject not in owners.get(ids[reference], ()):
                    owners.setdefault(ids[reference], []).append(subject)
        return owners

    def shred_content(self, subject: str) -> None:
        self._shred(subject, "content_slot")

    def shred_locator(self, subject: str) -> None:
        self._shred(subject, "locator_slot")

    def destroy_shredded(self) -> None:
        """Destroy the keys that this transaction shredded.

        This cannot be undone, so it runs just before the commit, when no work can fail any more. A key is
        thus durably gone before the transaction that records its end commits.
        """
        while self._shredded:
            self.slots.destroy(*self._shredded.pop())

    def _drop_sealed(self, subject: str, column: _Slot) -> None:
        if column == "content_slot":
            self._sql.execute(f"DELETE FROM sealed WHERE subject = ? AND {_IS_CONTENT}", (subject,))
            return
        self._has_id.pop(subject, None)
        self._sql.execute(f"DELETE FROM sealed WHERE subject = ? AND NOT {_IS_CONTENT}", (subject,))
        self._sql.execute("UPDATE objects SET sealed_id = NULL WHERE subject = ?", (subject,))

    def _slot(self, subject: str, column: _Slot) -> int | None:
        if (row := self._rows.get(subject)) is None:
            query = "SELECT content_slot, locator_slot FROM subjects WHERE subject = ?"
            content, locator = self._sql.execute(query, (subject,)).fetchone() or (None, None)
            row = self._rows[subject] = {"content_slot": content, "locator_slot": locator}
        return row[column]

    def _key(self, subject: str, column: _Slot) -> bytes | None:
        slot = self._slot(subject, column)
        return self.slots.read(slot) if slot else None

    def _key_or_new(self, subject: str, column: _Slot) -> bytes:
        slot = self._slot(subject, column)
        if slot and (key := self.slots.read(slot)):
            return key
        if slot:
            self._drop_sealed(subject, column)  # A shred that a crash cut short.
        slot, key = self.slots.claim()
        self._sql.execute(
            f"INSERT INTO subjects (subject, {column}) VALUES (?, ?) "
            f"ON CONFLICT (subject) DO UPDATE SET {column} = excluded.{column}",
            (subject, slot),
        )
        self._rows[subject][column] = slot
        return key

    def _shred(self, subject: str, column: _Slot) -> None:
        self._drop_sealed(subject, column)
        if slot := self._slot(subject, column):
            self._shredded.append((slot, subject if column == "content_slot" else ""))
            self._sql.execute(f"UPDATE subjects SET {column} = NULL WHERE subject = ?", (subject,))
            self._rows[subject][column] = None


def object_reference(lookup: LookupKey, kind: str, object_id: str) -> str:
    return lookup.reference("object", f"{kind}\0{object_id}")


def _packed(item: StoredObject) -> bytes:
    """Encode an object's kind and id. A UUID takes 16 bytes, since most writes store one."""
    if _UUID.fullmatch(item.id):
        return item.kind.encode() + _NOT_TEXT + bytes.fromhex(item.id.replace("-", ""))
    return f"{item.kind}\0{item.id}".encode(errors="surrogatepass")


def _unpacked(plain: bytes) -> tuple[str, str]:
    text, is_uuid, uuid = plain.partition(_NOT_TEXT)
    kind, _, object_id = text.decode(errors="surrogatepass").partition("\0")
    return kind, str(UUID(bytes=uuid)) if is_uuid else object_id
