"""Opening a store that is sealed or is to be, and refusing a client that would misread it.

Two things say that a store is sealed. The ledger's entry stops the processes on that ledger. The marker in
the store stops those on any other, and one whose ledger is down.
"""

import logging
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from ...adapters.sealing import Converted, Sealing, SealState
from ...adapters.store import Store
from ...ledger import LedgerUnavailableError
from ...ledger.schema import SCHEMA_WITH_SEALS
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import InvalidInputError, SealedStoreError, StoreFailedError, UnsupportedStoreError
from ..log.entries import SealEntry, WriteEntry, parse_as, place_of
from ..log.seals import seal_fact, seal_of
from ..validation import require_text
from .governed import GovernedStore
from .handles import clients_at
from .key_cache import POLL_SECONDS
from .older_writers import places_of_older_writers
from .seal_keys import NEEDS_SEAL, StoreKeys, ledger_id

_NO_JOURNAL = (
    "This store is sealed, and its ledger keeps no journal. After a restore, everybody who was first written "
    "since the backup would lose their memories. Set QUIETUS_JOURNAL, or `journal` in quietus.toml"
)
_OTHER_LEDGER = "another ledger has sealed this store, and only that one has its keys. Name it as `ledger`"
_MOST_FIELDS = 100

logger = logging.getLogger("quietus")


def wants_seal(seal: object, fields: object) -> bool:
    if not isinstance(seal, bool):
        raise InvalidInputError("seal must be True or False")
    if fields and not seal:
        raise InvalidInputError("seal_fields needs `seal`: without it, nothing is sealed")
    return seal


def field_names(fields: Iterable[str]) -> frozenset[str]:
    if isinstance(fields, str) or not isinstance(fields, Iterable):
        raise InvalidInputError("seal_fields is a list of names, even if there is only one")
    if len(names := [require_text("a sealed field's name", each) for each in fields]) > _MOST_FIELDS:
        raise InvalidInputError(f"seal_fields has at most {_MOST_FIELDS} names")
    return frozenset(names)


def ask_to_seal(store: Store, fields: Iterable[str], *, ledger_is_named: bool, begins: bool = True) -> None:
    """Have the store's client seal what it writes. It can do nothing until a store set has opened it."""
    if not ledger_is_named:
        raise InvalidInputError(
            "whoever loses a sealed store's ledger loses its memories, so `seal` needs a ledger that you "
            "have chosen and back up: give `ledger`, or set QUIETUS_LEDGER"
        )
    names = field_names(fields)
    if not (sealing := store.sealing):
        raise UnsupportedStoreError(
            "only the Mem0 library's `Memory` and `AsyncMemory` can be sealed. Other stores need the words"
        )
    if why := sealing.why_not(names):
        raise UnsupportedStoreError(f"this store cannot be sealed: {why}")
    if keys := keys_of(store):
        keys.begins = begins or (keys.is_wanted and keys.begins)
        keys.fields, keys.is_wanted, keys.is_new = keys.fields | names, True, True
    else:
        sealing.attach(StoreKeys(names, begins=begins))


@contextmanager
def unasked_if_refused(store: Store) -> Iterator[None]:
    """Take back a request to seal if the block raises, or the client's next `wrap()` would act on it."""
    keys = keys_of(store)
    before = keys and (keys.fields, keys.is_wanted, keys.is_new, keys.begins)
    try:
        yield
    except BaseException:
        if keys and before:
            keys.fields, keys.is_wanted, keys.is_new, keys.begins = before
        elif store.sealing and (new := keys_of(store)) and not new.is_open:
            store.sealing.detach()
        raise


def keys_of(store: Store) -> StoreKeys | None:
    keys = store.sealing and store.sealing.keys
    return keys if isinstance(keys, StoreKeys) else None


def is_sealing(store: Store) -> bool:
    """Whether the store's client was wrapped with `seal`."""
    return bool((keys := keys_of(store)) and keys.is_wanted)


def journal_warning(governed: GovernedStore) -> str | None:
    if not is_sealing(governed.store):
        return None
    with governed.ledger.read() as view:
        return None if governed.ledger.journal.path(view) else _NO_JOURNAL


def refuse_if_marked(store: Store) -> None:
    """Raise if the store says that it is sealed. If it does not answer, its ledger still can."""
    marker = None
    with suppress(Exception):
        marker = store.sealing and store.sealing.marker()
    if marker:
        raise SealedStoreError(NEEDS_SEAL)


def open_sealing(governed: GovernedStore) -> None:
    """Give the client its keys, and record that the place is sealed if that is new."""
    if not (sealing := governed.store.sealing):
        return
    if (keys := keys_of(governed.store)) and keys.is_wanted:
        _open(governed, sealing, keys)
    else:
        entry = None
        with suppress(LedgerUnavailableError), governed.ledger.read() as view:  # The gate asks again.
            entry = seal_of(view, governed.place)
        if not entry:
            return
        if entry.state is not SealState.UNSEALED:
            raise SealedStoreError(NEEDS_SEAL)
    follow_seal(governed)


def follow_seal(governed: GovernedStore) -> None:
    """Act on what another process has done: stop a client that lacks `seal`, or convert its own copies."""
    with governed.ledger.read() as view:
        entry, own = seal_of(view, governed.place), view.fact(own_copies_fact(governed.instance))
    if not (entry and (sealing := governed.store.sealing)):
        return
    if not (keys := keys_of(governed.store)):
        keys = StoreKeys(None)
        keys.open(governed.ledger, governed.place)
        if entry.state is not SealState.UNSEALED:
            sealing.attach(keys)
    keys.cache.note(entry)
    may_convert = keys.is_wanted or entry.state is SealState.UNSEALED
    if may_convert and not entry.state.is_mixed and not (own and own.index > entry.index):
        converted = convert_own_copies(governed, keys, seal=entry.state.seals_writes)
        governed.ledger.commit(lambda transaction: record_own_copies(transaction, governed, converted))


def convert_own_copies(governed: GovernedStore, keys: StoreKeys, *, seal: bool) -> Converted:
    assert governed.store.sealing
    with governed.reporting_failures():
        return governed.store.sealing.convert_own_copies(keys, governed.attribute_to(None), seal=seal)


def own_copies_fact(instance: str) -> str:
    return f"own_copies_converted/{instance}"


def record_own_copies(transaction: Transaction, governed: GovernedStore, converted: Converted) -> None:
    facts = [own_copies_fact(governed.instance)]
    transaction.append("own_copies_converted", instance=governed.instance, **converted._asdict(), sets=facts)


def record_state(
    transaction: Transaction,
    governed: GovernedStore,
    state: SealState,
    fields: Collection[str] = (),
    facts: Collection[str] = (),
) -> SealEntry:
    """Append a place's new state. From the first one on, no older release opens the ledger."""
    last = seal_of(transaction, governed.place)
    transaction.require_schema(SCHEMA_WITH_SEALS)
    entry = transaction.append(
        "seal",
        instance=governed.instance,
        state=state,
        fields=sorted({*fields, *(last.fields if last and last.state is not SealState.UNSEALED else ())}),
        since=last.since if last and last.state.seals_writes else transaction.frontier.size,
        sets=[seal_fact(governed.place), *facts],
        **actor_fields(),
    )
    return parse_as(entry, SealEntry)


def begin_sealing(governed: GovernedStore, keys: StoreKeys, *, has_marker: bool) -> None:
    """Mark the store, and record that its writes are sealed from now on."""
    ledger, sealing = governed.ledger, governed.store.sealing
    assert sealing
    if governed.place in places_of_older_writers(governed.ledger):
        raise SealedStoreError(
            "a process that runs an older Quietus uses this store, and would write in the clear. "
            "Upgrade or stop it first"
        )
    ledger.flush()
    with ledger.read() as view:
        before, size, is_busy = seal_of(view, governed.place), view.size(), _is_written_to(view, governed)
    with governed.reporting_failures():
        is_mixed = is_busy or sealing.has_clear_rows()

    def record(transaction: Transaction) -> SealEntry:
        last = seal_of(transaction, governed.place)
        if last and last != before and last.state.seals_writes and keys.fields <= set(last.fields):
            return last  # Another replica was first.
        has_new_fields = last is not None and not keys.fields <= set(last.fields)
        mixed = is_mixed or has_new_fields or _is_written_to(transaction, governed, size)
        return record_state(
            transaction, governed, SealState.SEALING if mixed else SealState.SEALED, keys.fields
        )

    ledger.commit(record)
    if not has_marker:
        with governed.reporting_failures():
            sealing.set_marker(ledger_id(ledger))
    if not (before and before.state.seals_writes):
        let_others_notice(governed)


def let_others_notice(governed: GovernedStore) -> None:
    """Wait until the place's other clients have seen its new state. Their reads do not ask the ledger."""
    liveness = governed.ledger.liveness
    if clients_at(governed.place) > 1 or set(liveness.alive()) - {liveness.name()}:
        time.sleep(3 * POLL_SECONDS)


def _open(governed: GovernedStore, sealing: Sealing, keys: StoreKeys) -> None:
    ledger = governed.ledger
    if keys.is_open and keys.ledger_id != ledger_id(ledger):
        raise SealedStoreError(_OTHER_LEDGER)
    governed.use()
    with ledger.read() as view:
        entry = seal_of(view, governed.place)
    try:
        with governed.reporting_failures():
            marker = sealing.marker()
    except StoreFailedError:
        if not entry:
            raise
        marker = ledger_id(ledger)  # The application may start before its database.
    if marker not in (None, ledger_id(ledger)):
        raise SealedStoreError(_OTHER_LEDGER)
    if _falls_short(entry, keys, has_marker=bool(marker)):
        begin_sealing(governed, keys, has_marker=bool(marker))
    elif entry and keys.is_new and entry.state is SealState.UNSEALING:
        logger.warning("This store is being unsealed, so it is written in the clear. Finish with `unseal`")
    keys.open(ledger, governed.place)
    keys.is_new = False


def _falls_short(entry: SealEntry | None, keys: StoreKeys, *, has_marker: bool) -> bool:
    """Whether a place is less sealed than a client has just asked. An unsealing is left to go on."""
    if not entry:
        return keys.begins or has_marker
    if not keys.is_new:
        return False
    if entry.state.seals_writes:  # Without its marker, it may be a backup from before it was sealed.
        return not (has_marker and keys.fields <= set(entry.fields))
    return keys.begins and entry.state is SealState.UNSEALED


def _is_written_to(view: View, governed: GovernedStore, since: int | None = None) -> bool:
    """Whether a write to the place is unsettled, or has been admitted since the log had this size."""
    entries = view.unsettled() if since is None else view.entries(since, view.size())
    writes = (parse_as(each, WriteEntry) for each in entries if each.type == "write")
    return any(place_of(each.instance) == governed.place for each in writes)
