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


class SlotStorage(Protocol):
    """Where the slots are kept. They count from 1."""

    def get(self, first: int, count: int = 1) -> bytes:
        """Shorter if the slots end before that."""

    def put(self, first: int, data: bytes) -> None: ...


class KeySlots:
    def __init__(self, sql: Sql, slot_storage: SlotStorage, key_set: KeySet, lookup: LookupKey) -> None:
        self._sql, self._slot_storage, self._key_set, self._lookup = sql, slot_storage, key_set, lookup
        self._next: int | None = None

    def read(self, slot: int) -> bytes | None:
        """The key, or None once it is destroyed."""
        return self.open(slot, self._slot_storage.get(slot))

    def is_alive(self, slot: int) -> bool:
        return not self._slot_storage.get(slot).startswith(_NO_ROOT)

    def open(self, slot: int, held: bytes) -> bytes | None:
        if len(held) < WRAPPED_SIZE:
            raise LedgerUnavailableError("the subject keys are older than the log: restore their latest copy")
        return None if held.startswith(_NO_ROOT) else self._key_set.root_of(held).unwrap(held, f"slot {slot}")

    def claim(self) -> tuple[int, bytes]:
        """The first unclaimed slot that holds a durable key, and the key."""
        slot = self.next_slot()
        while (held := self._slot_storage.get(slot)).startswith(_NO_ROOT):
            slot += 1
        if len(held) < WRAPPED_SIZE:
            held = self._fill(slot)
        self._next = slot + 1
        self._sql.execute("UPDATE head SET next_slot = ?", (self._next,))
        key = self.open(slot, held)
        assert key
        return slot, key

    def next_slot(self) -> int:
        return self._next or int(self._sql.execute("SELECT next_slot FROM head").fetchone()[0])

    def destroy(self, slot: int, erased: str) -> None:
        """`erased` is the subject whose content key this was, or empty for any other key."""
        self._slot_storage.put(
            slot, self._tombstone(slot, erased.encode()[:_OWNER_SIZE].ljust(_OWNER_SIZE, b"\0"))
        )

    def erased_in(self, slot: int, held: bytes) -> str | None:
        """What `destroy` was told, or None if this is no tombstone of ours."""
        owner = held[ROOT_ID_SIZE:][:_OWNER_SIZE]
        return owner.rstrip(b"\0").decode(errors="replace") if held == self._tombstone(slot, owner) else None

    def page(self, first: int, count: int) -> Iterator[tuple[int, bytes]]:
        data = self._slot_storage.get(first, count)
        for start in range(0, len(data) - WRAPPED_SIZE + 1, WRAPPED_SIZE):
            yield first + start // WRAPPED_SIZE, data[start : start + WRAPPED_SIZE]

    def rewrap(self, first: int, count: int) -> bool:
        """Put these under the root in use. Returns whether there may be more."""
        root, page = self.root_in_use(), list(self.page(first, count))
        if any(not held.startswith((root.id, _NO_ROOT)) for _, held in page):
            keys = ((slot, held, self.open(slot, held)) for slot, held in page)
            self._slot_storage.put(
                first, b"".join(root.wrap(key, f"slot {slot}") if key else held for slot, held, key in keys)
            )
        return len(page) == count

    def root_in_use(self) -> RootKey:
        """The one that wraps the lookup key."""
        return self._key_set.root_of(self._sql.execute("SELECT lookup_key FROM ledger").fetchone()[0])

    def _fill(self, first: int) -> bytes:
        if first > 1:
            self.read(first - 1)  # Claimed slots that were lost must not be papered over.
        root = self.root_in_use()
        fresh = [root.wrap(os.urandom(KEY_SIZE), f"slot {slot}") for slot in range(first, first + _BATCH)]
        self._slot_storage.put(first, b"".join(fresh))
        return fresh[0]

    def _tombstone(self, slot: int, owner: bytes) -> bytes:
        return _NO_ROOT + owner + self._lookup.digest("tombstone", f"{slot}/{owner.hex()}")
