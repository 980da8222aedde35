"""Subjects' keys, wrapped by a root key, in slots of a fixed size.

A key is destroyed by overwriting its slot with a tombstone. Only the lookup key can make one, so
verification can tell an erasure from a slot that someone wiped. The slots may not commit together
with the log, so they are filled and made durable ahead of need, and a transaction only claims the next.

Callers hold the ledger's write lock to change a slot.
"""

import os
from collections.abc import Iterator
from typing import Protocol

from ..errors import LedgerUnavailableError
from ..keys.crypto import KEY_SIZE, ROOT_ID_SIZE, WRAPPED_SIZE, LookupKey, RootKey
from ..keys.key_set import KeySet
from ..schema import Sql

_NO_ROOT = bytes(ROOT_ID_SIZE)
_OWNER_SIZE = WRAPPED_SIZE - ROOT_ID_SIZE - 32
_BATCH = 256
_CLAIMS_AHEAD = 16


class SlotStorage(Protocol):
    """Stores the key slots, which are numbered from 1."""

    def get(self, first: int, count: int = 1) -> bytes:
        """Return the bytes of `count` slots, or fewer if the slots end before that."""

    def put(self, first: int, data: bytes) -> None: ...


class KeySlots:
    def __init__(self, sql: Sql, slot_storage: SlotStorage, key_set: KeySet, lookup: LookupKey) -> None:
        self._sql, self._slot_storage, self._key_set, self._lookup = sql, slot_storage, key_set, lookup
        self._next: int | None = None
        self._stored: dict[int, bytes] = {}
        """The slots that were read under this transaction's write lock."""

    def remember(self, slot: int | None, stored: bytes | None) -> None:
        """Take a slot's bytes from a query under the write lock, so that they are not read again."""
        if slot and stored and len(stored) == WRAPPED_SIZE:
            self._stored[slot] = stored

    def remember_next(self, slot: int) -> None:
        self._next = slot

    def read(self, slot: int) -> bytes | None:
        """Return the slot's key, or None once the key is destroyed."""
        return self.open(slot, self._get(slot))

    def is_alive(self, slot: int) -> bool:
        return not self._get(slot).startswith(_NO_ROOT)

    def open(self, slot: int, stored: bytes) -> bytes | None:
        if len(stored) < WRAPPED_SIZE:
            raise LedgerUnavailableError("the subject keys are older than the log: restore their latest copy")
        return (
            None
            if stored.startswith(_NO_ROOT)
            else self._key_set.root_of(stored).unwrap(stored, f"slot {slot}")
        )

    def claim(self) -> tuple[int, bytes]:
        """Claim the first unclaimed slot that holds a durable key, and return the slot and the key."""
        slot = self.next_slot()
        if slot not in self._stored:
            self._stored.update(self.page(slot, _CLAIMS_AHEAD))
        while (stored := self._get(slot)).startswith(_NO_ROOT):
            slot += 1
        if len(stored) < WRAPPED_SIZE:
            stored = self._fill(slot)
        self._next = slot + 1
        self._sql.execute("UPDATE head SET next_slot = ?", (self._next,))
        key = self.open(slot, stored)
        assert key
        return slot, key

    def next_slot(self) -> int:
        return self._next or int(self._sql.execute("SELECT next_slot FROM head").fetchone()[0])

    def destroy(self, slot: int, erased: str) -> None:
        """Overwrite a key with a tombstone.

        `erased` is the subject of a content key, and empty for any other.
        """
        self._put(slot, self._tombstone(slot, erased.encode()[:_OWNER_SIZE].ljust(_OWNER_SIZE, b"\0")))

    def erased_in(self, slot: int, stored: bytes) -> str | None:
        """Return the `erased` that the slot's tombstone records, or None if it is not a genuine tombstone."""
        owner = stored[ROOT_ID_SIZE:][:_OWNER_SIZE]
        return (
            owner.rstrip(b"\0").decode(errors="replace") if stored == self._tombstone(slot, owner) else None
        )

    def page(self, first: int, count: int) -> Iterator[tuple[int, bytes]]:
        data = self._slot_storage.get(first, count)
        for start in range(0, len(data) - WRAPPED_SIZE + 1, WRAPPED_SIZE):
            yield first + start // WRAPPED_SIZE, data[start : start + WRAPPED_SIZE]

    def rewrap(self, first: int, count: int) -> bool:
        """Wrap these slots' keys under the root in use, and return whether more slots may follow."""
        root, page = self.root_in_use(), list(self.page(first, count))
        if any(not stored.startswith((root.id, _NO_ROOT)) for _, stored in page):
            keys = ((slot, stored, self.open(slot, stored)) for slot, stored in page)
            self._put(
                first,
                b"".join(root.wrap(key, f"slot {slot}") if key else stored for slot, stored, key in keys),
            )
        return len(page) == count

    def are_all_rewrapped(self) -> bool:
        """Return whether no key is still wrapped by an earlier root, as it is during a rotation."""
        starts, first = (self.root_in_use().id, _NO_ROOT), 1
        while page := list(self.page(first, _BATCH)):
            if not all(stored.startswith(starts) for _, stored in page):
                return False
            first += len(page)
        return True

    def root_in_use(self) -> RootKey:
        """Return the root key that wraps the lookup key."""
        return self._key_set.root_of(self._sql.execute("SELECT lookup_key FROM ledger").fetchone()[0])

    def _get(self, slot: int) -> bytes:
        return self._stored.get(slot) or self._slot_storage.get(slot)

    def _put(self, first: int, data: bytes) -> None:
        self._stored.clear()
        self._slot_storage.put(first, data)

    def _fill(self, first: int) -> bytes:
        if first > 1:
            self.read(first - 1)  # Raises if claimed slots were lost, which new keys would hide.
        root = self.root_in_use()
        fresh = [root.wrap(os.urandom(KEY_SIZE), f"slot {slot}") for slot in range(first, first + _BATCH)]
        self._put(first, b"".join(fresh))
        return fresh[0]

    def _tombstone(self, slot: int, owner: bytes) -> bytes:
        return _NO_ROOT + owner + self._lookup.digest("tombstone", f"{slot}/{owner.hex()}")
