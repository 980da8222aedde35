"""A correction: the erasure of chosen memories, with a write of the new text in place of the delete.

One person's corrections take turns under a lease, in every process, so `expected` is compared with a text
that no other correction is changing. The state is the store's and the log's, so asking again finishes a
correction that a crash cut short.
"""

import time
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...adapters.answers import Hit
from ...adapters.calls import ObjectId, error_class
from ..erasure.memories import Correction, select_by_id, stores_named
from ..erasure.procedure import erase
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import (
    InvalidInputError,
    MemoryChangedError,
    NotFoundError,
    StoreFailedError,
    UnsupportedStoreError,
)
from ..log.reports import Kind
from ..receipts.receipt import Receipt
from ..state.declarations import MemoryId
from ..state.lease import Lease, LeaseTakenError
from ..state.storage.rebuilds import turn
from ..state.subject_log import CORRECTION, SubjectLog
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref
from ..validation import DEFAULT_TIMEOUT, memory_id_text, require_text, require_timeout

MAX_MEMORY_TEXT = 100_000
_LEASES = 64
"""People share this many leases, so that none outlives a person's keys."""


def correct(
    stores: StoreSet,
    memory_id: MemoryId,
    text: str,
    expected: str | None = None,
    *,
    store: str | None = None,
    requested_by: str = "system",
    timeout: float = DEFAULT_TIMEOUT,
    subject: str | None = None,
    spares_turns: bool = False,
    extra: Mapping[str, Any] | None = None,
) -> Receipt:
    """Replace a memory's text, erase its old versions, read back, and sign, with the fields in `extra`.

    With `subject`, a memory that is not that person's is refused.
    """
    require_texts(text, expected)
    key, until = memory_id_text(memory_id), time.monotonic() + require_timeout(timeout)
    require_text("requested_by", requested_by)
    stores.require_readable()
    chosen = replace(select_by_id(stores_named(stores, store), key), spares_turns=spares_turns)
    if not any(each.store.corrects for each in chosen.objects):
        raise UnsupportedStoreError(
            "Quietus cannot correct a memory in this kind of store: erase it with `forget_memory`, "
            "and add the right text"
        )
    if chosen.owner == ANYBODY:
        raise NotFoundError("no store showed a memory with this id: check the id, and that the store answers")
    if subject is not None and chosen.owner not in stores.person(stores.ids(subject)).refs:
        raise InvalidInputError("this memory is not this person's")
    governed, [memory] = next(iter(chosen.objects.items()))
    lease = Lease(stores.ledger, f"correction/{zlib.crc32(chosen.owner.encode()) % _LEASES}")
    try:
        with lease.held(until):
            check = partial(_require_expected, governed, chosen.owner, memory, text, expected)
            with turn(governed):
                check()
            correction = Correction(**vars(chosen), text=text, check=check)
            scope = replace(Scope.memories(correction, Kind.CORRECTION, requested_by), extra=extra or {})
            receipt = erase(ErasureRun(stores, scope, timeout))
    except LeaseTakenError:
        raise StoreFailedError("another correction is still running, so nothing changed: try again") from None
    return stores.announce(receipt)


def require_texts(text: object, expected: object) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_MEMORY_TEXT or not _is_storable(text):
        raise InvalidInputError(
            f"the new text must be 1 to {MAX_MEMORY_TEXT:,} characters of Unicode, with no null. "
            "To remove the memory, use `forget_memory`"
        )
    if not isinstance(expected, str | None):
        raise InvalidInputError("expected must be the memory's text as you saw it")


def _is_storable(text: str) -> bool:
    return not any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text)


def _require_expected(
    governed: GovernedStore, owner: SubjectRef, memory: ObjectId, text: str, expected: str | None
) -> None:
    """Raise unless the memory is still its owner's, and has the text that the caller saw."""
    found = fetch(governed, memory)
    if owner != (subject_ref(governed.ledger, found.subject) if found.subject else NOBODY):
        raise InvalidInputError("the store has this memory under another id than it was written for")
    if expected in (None, found.text) or (found.text == text and _is_unfinished(governed, owner, memory)):
        return
    raise MemoryChangedError("the memory's text is not the one that was expected: read it again, and decide")


def fetch(governed: GovernedStore, memory: ObjectId) -> Hit:
    try:
        found = governed.store.read_memory(memory)
    except Exception as error:
        raise StoreFailedError(
            f"the store {governed.name} raised {error_class(error)}, so nothing changed: try again"
        ) from None
    if found is None or found.text is None:
        raise NotFoundError("the store no longer has this memory. `forget_memory` erases what it has left")
    return found


def _is_unfinished(governed: GovernedStore, owner: SubjectRef, memory: ObjectId) -> bool:
    """Whether the memory's last write was a correction that no receipt has verified."""
    governed.ledger.flush()
    with governed.ledger.read() as view:
        log = SubjectLog.read(view, [owner]).about({view.vault.reference(*memory)})
    last = next((each.intent for each in reversed(log.writes_with_copies)), None)
    verified = {each.correction.write for each in log.receipts if each.correction and each.verified}
    return last is not None and last.op == CORRECTION and last.index not in verified
