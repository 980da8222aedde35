"""Which of an application's writes a restriction stops.

Restricted data is kept as it is, so it is neither added to, changed nor deleted in part. The delete of a
whole subject is an erasure, and goes on. An add is also stopped where the store might put restricted data in
its prompt, and Quietus cannot keep it out.
"""

import weakref
from collections.abc import Mapping, Sequence

from ...adapters.calls import Call, Effect, ObjectId
from ...adapters.store import Store
from ...ledger import Ledger
from ...ledger.keys.crypto import LookupKey
from ...ledger.transaction import Transaction
from ...ledger.vault.vault import StoredObject
from ..errors import SubjectRestrictedError
from ..state.fence import fence_on
from ..state.restrictions import NEVER, Restricted, memory_ref, restricted_now
from ..stores.governed import GovernedStore
from ..subjects import SubjectRef

Targets = Mapping[SubjectRef, Sequence[StoredObject]]

_REMEDY = "Erasure still works, by forget() or forget_memory(). `quietus unrestrict` lifts a restriction"
_PERSON = f"this subject's data is restricted: it is kept as it is, and takes no writes. {_REMEDY}"
_MEMORY = f"this call would change or delete a memory that is restricted. {_REMEDY}"
_PROMPT = (
    "this store may show a restricted memory to its LLM during the call, and Quietus cannot keep it out. "
    "Write for a user who has nothing restricted, or lift the restriction"
)
_ANYONE = "this call may reach anyone's data, and some is restricted: name the people that it is for"

_last_seen: weakref.WeakKeyDictionary[Ledger, Restricted] = weakref.WeakKeyDictionary()


def last_admitted_under(ledger: Ledger) -> Restricted:
    """Return what was restricted when this process last put an application's write to the gate."""
    return _last_seen.get(ledger, NEVER)


def refuse_if_restricted(
    transaction: Transaction,
    governed: GovernedStore,
    call: Call,
    targets: Targets,
    may_reach_anyone: bool,
    actor: str | None,
) -> SubjectRestrictedError | None:
    """If a restriction stops the call, record that, and return the error to raise once it is committed."""
    restricted = _last_seen[governed.ledger] = restricted_now(governed.ledger, transaction)
    if not restricted.anything:
        return None
    why = _objection(restricted, governed.ledger.lookup, governed.store, call, targets, may_reach_anyone)
    if not why or (call.effect.adds and any(fence_on(transaction, ref) for ref in targets)):
        return None  # An erased person's write is refused by the fence, which has more to say.
    transaction.append(
        "refusal",
        code=SubjectRestrictedError.code,
        subjects=list(targets),
        instance=governed.instance,
        op=call.operation,
        **({"actor": actor} if actor else {}),
    )
    return SubjectRestrictedError(why)


def _objection(
    restricted: Restricted,
    lookup: LookupKey,
    store: Store,
    call: Call,
    targets: Targets,
    reaches_anyone: bool,
) -> str | None:
    if call.effect in (Effect.ADMIN, Effect.DELETE_SUBJECT):
        return None
    if not restricted.people.isdisjoint(targets):
        return _PERSON
    items = [*call.objects, *(ObjectId(item.kind, item.id) for each in targets.values() for item in each)]
    for key in {item.id for item in items if item.kind == "memory"}:
        if (owners := restricted.memories.get(memory_ref(lookup, key))) and (
            reaches_anyone or not targets.keys().isdisjoint(owners)
        ):
            return _MEMORY
    # A client's unknown method may be anything, even its `close`. The read path sifts what it returns.
    is_unknown_method = call.effect is Effect.UNCLASSIFIED and call.reading is None
    if call.effect is Effect.RESET or (reaches_anyone and not is_unknown_method):
        return _ANYONE
    has_part = not restricted.in_part.isdisjoint(targets)
    if call.effect is Effect.DELETE:
        return _MEMORY if has_part and not items else None
    if call.effect is Effect.UPDATE or store.screens_adds or (is_unknown_method and store.screens):
        return None
    is_ownerless = call.effect is Effect.WRITE and not (call.subjects or call.objects)
    return _PROMPT if has_part or (is_ownerless and store.ownerless_adds_read_anyone) else None
