"""`install()`: for frameworks that build their own client.

Each vendor's class keeps its identity, and only its `__init__` is replaced. So it does not matter who
imported the class first, or whether a subclass or `from_config` makes the client.
"""

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Hashable
from types import ModuleType
from typing import Any, Self, Unpack
from weakref import WeakValueDictionary

import wrapt

from ..adapters.http.store import RoutedStore
from ..adapters.inference import known_classes
from ..governance import Governor, InvalidInputError
from ..governance.reads import DEFAULT_DAYS, days_to_keep
from ..governance.stores.fields import subject_field_names
from ..governance.stores.governed import GovernedStore
from .in_place import govern_in_place
from .wrapping import (
    Options,
    lazily,
    refuse_more_sealing,
    refuse_unlogged,
    require_options,
    sealed_fields,
    warn_of_another_ledger,
    wrap,
)

_POLICY = ("on_delete", "on_receipt", "watch_days")
_CLIENT_MODULES = ("", ".client", ".base_client")  # Zep's packages do not load their clients themselves.

_lock = threading.RLock()
_active: list["Installation"] = []
_own_inits: dict[Any, Any] = {}


def install(**options: Unpack[Options]) -> "Installation":
    """Govern every Mem0, Zep and Graphiti client that is made from now on, with `wrap()`'s options.

    While an earlier installation stands, its options hold and the two share their clients.
    """
    require_options("install", options)
    with _lock:
        if _active:
            clients = _active[0]._clients
            refuse_more_sealing(options, clients.sealed, "Quietus is already installed", "install")
            if more := subject_field_names(options.get("subject_fields", ())) - clients.subject_fields:
                raise InvalidInputError(
                    f"Quietus is already installed without `{min(more)}` in `subject_fields`: "
                    "pass it to the first install()"
                )
            refuse_unlogged(options, clients.logs_reads, "Quietus is already installed", "install")
            warn_of_another_ledger(
                clients.ledger.location, options.get("ledger"), "Quietus is already installed"
            )
        else:
            clients = _Clients(options)
        _active.append(installation := Installation(clients))
    for package in {package for package, _ in known_classes()}:
        for module in _CLIENT_MODULES:
            wrapt.register_post_import_hook(_patch_classes, package + module)
    return installation


class Installation:
    def __init__(self, clients: "_Clients") -> None:
        self._clients = clients

    def governor(self) -> Governor:
        """Return one `Governor` over the clients that are alive now. Ask again to include later ones."""
        return self._clients.governor()

    def uninstall(self) -> None:
        """Leave later clients alone, once no other installation stands. Those made so far stay governed."""
        with _lock:
            if self in _active:
                _active.remove(self)
            while _own_inits and not _active:
                vendors_class, init = _own_inits.popitem()
                vendors_class.__init__ = init

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.uninstall()


class _Clients:
    """The clients that were made under one set of options. None is kept alive by being here."""

    def __init__(self, options: Options) -> None:
        self._policy: dict[str, Any] = {key: value for key, value in options.items() if key in _POLICY}
        self.ledger, self.sealed = lazily(options.get("ledger")), sealed_fields(options)
        self.logs_reads = options.get("log_reads", False)
        days_to_keep(self.logs_reads, options.get("read_log_days", DEFAULT_DAYS))
        self.subject_fields = subject_field_names(options.get("subject_fields", ()))
        Governor(self.ledger, **self._policy).store_set.open_if_up()  # Refuses bad options, or a wrong key.
        pinned: Options = {**options, "ledger": self.ledger}
        self._wrap = functools.partial(wrap, **pinned)
        self._governors: WeakValueDictionary[int, Governor] = WeakValueDictionary()
        self._numbers = itertools.count()

    def govern(self, client: Any) -> None:
        wrapped = govern_in_place(client, self._wrap)
        with _lock:
            self._governors[next(self._numbers)] = wrapped._self_governor

    def governor(self) -> Governor:
        with _lock:
            live = [each.store_set.choose() for each in self._governors.values()]
        if not live:
            raise InvalidInputError("no client made since install() is alive: make the framework's first")
        stores, named = {}, Counter[str]()
        for governed in {_view_of(each): each for each in live}.values():
            name = governed.name
            named[name] += 1
            stores[name if named[name] == 1 else f"{name}-{named[name]}"] = governed.store
        return Governor(live[0].ledger, stores, **self._policy)


def _view_of(governed: GovernedStore) -> Hashable:
    """Return a key that is equal for clients that see the same copies, as one per conversation would."""
    store = governed.store
    if isinstance(store, RoutedStore):
        return governed.instance, frozenset(store.api.headers.items())
    return governed.instance if store.replica else governed


def _patch_classes(module: ModuleType) -> None:
    with _lock:
        for package, name in known_classes() if _active else ():
            found = vars(module).get(name) if module.__name__.partition(".")[0] == package else None
            if found and found not in _own_inits:
                _own_inits[found] = found.__init__
                found.__init__ = _then_govern(found.__init__)


def _then_govern(init: Any) -> Any:
    @functools.wraps(init)
    def governing_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        active = _active[:1]
        init(self, *args, **kwargs)
        for installation in active:
            installation._clients.govern(self)

    return governing_init
