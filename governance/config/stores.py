"""Opening the store that a `[stores.NAME]` table describes.

A factory's client must record in the deployment's ledger: a fence in one ledger would not stop the
writes that are recorded in another.
"""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from ...adapters.calls import error_class
from ...adapters.http.api import Api
from ...adapters.http.generic import GenericStore, Paths
from ...adapters.http.pacing import Rate
from ...adapters.http.store import RoutedStore
from ...adapters.mem0.platform.store import Mem0Platform
from ...adapters.mem0.server import Mem0Server
from ...adapters.store import Store
from ...adapters.zep import cloud as zep_cloud
from ...adapters.zep.community.store import ZepCommunity
from ...ledger import Ledger, QuietusError
from ..errors import InvalidInputError, UnsupportedStoreError
from ..stores.store_set import as_store, store_set_behind
from .model import AnyRemoteStore, secret_in


def open_remote(settings: AnyRemoteStore, folder: Path) -> Store:
    api = Api(settings.url, {})
    api.rate = Rate(settings.rate_share, settings.rate_limit)
    store = _adapter(settings, api, folder)
    if settings.api_key_env:
        key = secret_in(
            settings.api_key_env, "the variable named by api_key_env or --api-key-env holds no key"
        )
        store.api.headers.update(store.credentials(key))
    if settings.settle_after is not None:
        store.settle_after = settings.settle_after
    return store


def _adapter(settings: AnyRemoteStore, api: Api, folder: Path) -> RoutedStore:
    match settings.kind:
        case "mem0-platform":
            return Mem0Platform(api)
        case "mem0-server":
            return Mem0Server(api, (folder / settings.history_db).resolve() if settings.history_db else None)
        case "zep-ce":
            return ZepCommunity(api)
        case "zep-cloud":
            return zep_cloud.at_url(api, settings.api)
        case "http":
            paths = Paths(settings.add, settings.search, settings.delete, settings.get_all)
            return GenericStore(api, paths, rows_expire=settings.rows_expire)


def call_factory(factory: str, folder: Path, ledger: Ledger) -> Store:
    """Import `module:function` from the folder or an installed package, and return its client's store."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        client = _import(factory)()
        _require_same_ledger(factory, client, ledger)
        return as_store(client)
    except UnsupportedStoreError as error:
        why = str(error).partition("\n")[0].replace("Describe it:", "Return it wrapped, with an Adapter")
        raise UnsupportedStoreError(f"the factory {factory}: {why}") from error
    except QuietusError:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidInputError(
            f"the factory {factory} raised {error_class(error)}: call it from Python to see why. "
            "An embedded store opens in one process at a time"
        ) from error


def _import(factory: str) -> Any:
    try:
        return pkgutil.resolve_name(factory)
    except (ImportError, AttributeError) as error:
        raise InvalidInputError(f"the factory {factory} cannot be imported: {error}") from error


def _require_same_ledger(factory: str, client: object, ledger: Ledger) -> None:
    stores = store_set_behind(client)
    if stores and stores.ledger.verifier_key != ledger.verifier_key:
        raise InvalidInputError(
            f"the factory {factory} records in the ledger at {stores.ledger.location}, "
            f"not in {ledger.location}: name the same one in both places"
        )
