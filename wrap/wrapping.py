"""`wrap()`, over a client, a function that returns one, or a client class."""

import functools
import inspect
import logging
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MethodType
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from ..adapters import Adapter
from ..adapters.http.pacing import MOST_PER_MINUTE, Rate
from ..adapters.http.store import RoutedStore
from ..governance import Governor, InvalidInputError, Receipt
from ..governance.doctor import warn_if_never_verified
from ..governance.jobs.replica_poller import start_polling
from ..governance.reads import logs_reads
from ..governance.recovery.replay import keep_journal
from ..governance.stores.ephemeral import is_ephemeral
from ..governance.stores.fields import ask_for_fields, open_fields
from ..governance.stores.opening import open_soon
from ..governance.stores.sealing import (
    ask_to_seal,
    field_names,
    is_sealing,
    journal_warning,
    keys_of,
    refuse_if_marked,
    unasked_if_refused,
    wants_seal,
)
from ..governance.stores.store_set import StoreSet, as_store
from ..governance.validation import require_number
from ..ledger import Ledger, LedgerUnavailableError
from ..ledger.lazy import LazyLedger
from ..ledger.location import Location, PostgresUrl, resolve
from .client import Wrapped, WrappedCallable
from .in_place import wrapper_of
from .transport import govern_transport, governor_under

T = TypeVar("T")
_NO_CLIENT: Any = object()
_warned: weakref.WeakSet[Ledger] = weakref.WeakSet()

logger = logging.getLogger("quietus")


class Options(TypedDict, total=False):
    ledger: Location | Ledger | LazyLedger | None
    name: str | None
    adapter: Adapter | None
    on_delete: Literal["observe", "purge", "forget"]
    on_receipt: Callable[[Receipt], object] | None
    watch_days: float
    keep_content: bool
    log_reads: bool
    read_log_days: float
    backup_retention_days: int | None
    settle_after: int | None
    ephemeral: bool | None
    rate_limit: int | None
    rate_share: float
    seal: bool
    seal_fields: Sequence[str]
    subject_fields: Sequence[str]


@overload
def wrap(client: T, **options: Unpack[Options]) -> T: ...
@overload
def wrap(**options: Unpack[Options]) -> Callable[[T], T]: ...
def wrap(client: Any = _NO_CLIENT, **options: Unpack[Options]) -> Any:
    """Record every write that is made through the client, and give it a `forget`.

    `ledger` is a folder, a `postgresql://` URL or a `Ledger`: by default `$QUIETUS_LEDGER`, else
    `~/.quietus`. `name` tells two stores apart. As a decorator, it wraps what a function or a class makes.
    """
    require_options("wrap", options)
    rewrap = functools.partial(wrap, **options)
    if client is _NO_CLIENT:
        return rewrap
    if (wrapped := wrapper_of(client)) is not None:
        warn_of_another_ledger(wrapped._self_stores.location, options.get("ledger"))
        keys = keys_of(wrapped._self_store)
        sealed = keys.fields if keys and keys.is_wanted else None
        refuse_more_sealing(options, sealed, "this client is already wrapped", "wrap")
        refuse_unlogged(options, logs_reads(wrapped._self_stores), "this client is already wrapped", "wrap")
        _add_fields(wrapped._self_stores, options.get("subject_fields", ()))
        _use_again(wrapped._self_stores)
        return client
    if isinstance(client, type):
        return _wrap_class(client, rewrap)
    if inspect.isroutine(client) or isinstance(client, functools.partial):
        return _wrap_factory(client, rewrap)
    return (WrappedCallable if callable(client) else Wrapped)(
        client, _governor_for(client, **options), rewrap
    )


def governor(client: object) -> Governor:
    """Return a wrapped client's `Governor`: the typed way to everything that Quietus adds."""
    if (wrapped := wrapper_of(client)) is None:
        raise InvalidInputError("this client is not wrapped: pass what wrap() returned")
    return wrapped._self_governor


def require_options(function: str, options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


def sealed_fields(options: Options) -> frozenset[str] | None:
    """Return the metadata that these options seal, or None if they do not ask for sealing."""
    fields = options.get("seal_fields", ())
    return field_names(fields) if wants_seal(options.get("seal", False), fields) else None


def refuse_more_sealing(options: Options, sealed: frozenset[str] | None, why: str, function: str) -> None:
    """Raise if options that will be ignored ask to seal more than is sealed: it would stay in the clear."""
    if (asked := sealed_fields(options)) is not None and (sealed is None or not asked <= sealed):
        missing = "`seal`" if sealed is None else f"`{min(asked - sealed)}` in `seal_fields`"
        raise InvalidInputError(f"{why} without {missing}: pass it to the first {function}()")


def refuse_unlogged(options: Mapping[str, Any], is_logged: bool, why: str, function: str) -> None:
    """Raise if options that will be ignored ask for a read log: its owner would rely on an empty one."""
    if options.get("log_reads") and not is_logged:
        raise InvalidInputError(f"{why} without `log_reads`: pass it to the first {function}()")


def warn_of_another_ledger(
    kept: Path | PostgresUrl,
    asked: Location | Ledger | LazyLedger | None,
    why: str = "This client is already wrapped",
) -> None:
    """Warn that `ledger=` is ignored, without opening or naming it: a URL may hold a password."""
    location = asked.location if isinstance(asked, Ledger | LazyLedger) else asked
    if location and resolve(location) != kept:
        logger.warning("%s, and keeps its ledger: `ledger=` is ignored", why)


def lazily(ledger: Location | Ledger | LazyLedger | None) -> LazyLedger:
    return ledger if isinstance(ledger, LazyLedger) else LazyLedger(ledger)


def _add_fields(stores: StoreSet, names: Sequence[str]) -> None:
    """Give more subject fields to a client that is already wrapped. Left out, they would go unerased."""
    ask_for_fields(stores.adapter, names)
    if names and stores.is_open:
        open_fields(stores.ledger, stores.adapter, stores.choose().instance)


def _use_again(stores: StoreSet) -> None:
    """In a forked child, start answering erasures."""
    if not stores.is_open:
        open_soon(stores)
    elif stores.choose().has_to_record and LazyLedger(stores.ledger).if_up():
        with suppress(LedgerUnavailableError):
            stores.choose().use()


def _governor_for(
    client: Any,
    *,
    ledger: Location | Ledger | LazyLedger | None = None,
    name: str | None = None,
    adapter: Adapter | None = None,
    backup_retention_days: int | None = None,
    settle_after: int | None = None,
    ephemeral: bool | None = None,
    rate_limit: int | None = None,
    rate_share: float = Rate.share,
    seal: bool = False,
    seal_fields: Sequence[str] = (),
    **policy: Any,
) -> Governor:
    store, lazy = as_store(client, adapter), lazily(ledger)
    if not wants_seal(seal, seal_fields) and is_sealing(store):
        refuse_if_marked(store)
    slots = store.slots if isinstance(store, RoutedStore) else ()
    if slots and not seal and (earlier := governor_under(slots)):
        warn_of_another_ledger(earlier.store_set.location, ledger)
        refuse_unlogged(policy, logs_reads(earlier.store_set), "this client is already wrapped", "wrap")
        _add_fields(earlier.store_set, policy.get("subject_fields", ()))
        return earlier
    if settle_after is not None and store.settle_after is not None:
        store.settle_after = math.ceil(require_number("settle_after", settle_after, 86400))
    if backup_retention_days is not None:
        store.backup_retention_days = int(
            require_number("backup_retention_days", backup_retention_days, 36500)
        )
    rate = _rate(rate_limit, rate_share)
    if isinstance(store, RoutedStore):
        store.api.rate = rate
    store.ephemeral = is_ephemeral(ephemeral)
    name = store.default_name if name is None else name
    with unasked_if_refused(store):
        if seal:
            ask_to_seal(store, seal_fields, ledger_is_named=lazy.is_named)
        made = Governor(lazy, {name: store}, **policy)
        warn_if_never_verified(name, store)
        made.store_set.on_open = _start_sealed if seal else start_polling
        open_soon(made.store_set)
    if slots:
        govern_transport(slots, made)
    return made


def _start_sealed(stores: StoreSet) -> None:
    start_polling(stores)
    if journal := stores.ledger.journal.local_path:
        keep_journal(stores.ledger, journal)
    if (warning := journal_warning(stores.choose())) and stores.ledger not in _warned:
        _warned.add(stores.ledger)
        logger.warning("%s", warning)


def _rate(limit: int | None, share: float) -> Rate:
    if not require_number("rate_share", share, 1):
        raise InvalidInputError("rate_share must be more than 0")
    if limit is not None and require_number("rate_limit", limit, MOST_PER_MINUTE) < 1:
        raise InvalidInputError("rate_limit must be at least 1 call a minute")
    return Rate(share, None if limit is None else int(limit))


def _wrap_factory(factory: Callable[..., Any], rewrap: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(factory)
    def make(*args: Any, **kwargs: Any) -> Any:
        return rewrap(factory(*args, **kwargs))

    @functools.wraps(factory)
    async def amake(*args: Any, **kwargs: Any) -> Any:
        return rewrap(await factory(*args, **kwargs))

    return amake if inspect.iscoroutinefunction(factory) else make


def _wrap_class(original: type, rewrap: Callable[[Any], Any]) -> type:
    """Return a subclass whose instances come wrapped. The class, which may be a vendor's, is left alone."""
    metaclass: Any = type(original)

    def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
        return rewrap(metaclass.__call__(cls, *args, **kwargs))

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    if isinstance(
        from_config := inspect.getattr_static(original, "from_config", None), classmethod | staticmethod
    ):
        members["from_config"] = type(from_config)(_wrap_factory(from_config.__func__, rewrap))
    behaviour = {"__call__": construct, "__signature__": property(_signature_of_init)}
    governing = type(f"Governing{metaclass.__name__}", (metaclass,), behaviour)
    wrapped: type = governing(original.__name__, (original,), members)
    return wrapped


def _signature_of_init(cls: Any) -> inspect.Signature:
    """Frameworks that inject arguments would otherwise see only the metaclass's `*args, **kwargs`."""
    if cls.__init__ is object.__init__:
        return inspect.Signature()
    return inspect.signature(MethodType(cls.__init__, cls))
