"""The `[stores.NAME]` tables of `quietus.toml`, and the store that each opens."""

import os
import pkgutil
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl

from ...adapters.calls import error_class
from ...adapters.http.api import Api
from ...adapters.http.generic import GenericStore, Paths
from ...adapters.http.store import RoutedStore
from ...adapters.mem0.platform.store import Mem0Platform
from ...adapters.mem0.server import Mem0Server
from ...adapters.store import Store
from ...adapters.zep import cloud as zep_cloud
from ...adapters.zep.community.store import ZepCommunity
from ...ledger import Ledger, QuietusError
from ...ledger.location import location_text
from ..errors import InvalidInputError, UnsupportedStoreError
from ..governor import Governor, as_store


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class StoreSettings(Settings):
    backup_retention_days: Annotated[int, Field(ge=0, le=36500)] | None = None


class PythonStore(StoreSettings):
    kind: Literal["python"]
    factory: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]

    def open(self, folder: Path, ledger: Ledger) -> Store:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            with _as_default(ledger):
                client = self._import()()
            _require_same_ledger(self.factory, client, ledger)
            return as_store(client)
        except UnsupportedStoreError as error:
            why = str(error).partition("\n")[0].replace("Describe it:", "Return it wrapped, with an Adapter")
            raise UnsupportedStoreError(f"the factory {self.factory}: {why}") from error
        except QuietusError:
            raise
        except (Exception, SystemExit) as error:
            raise InvalidInputError(
                f"the factory {self.factory} raised {error_class(error)}: call it from Python to see why. "
                "An embedded store opens in one process at a time"
            ) from error

    def _import(self) -> Any:
        try:
            return pkgutil.resolve_name(self.factory)
        except (ImportError, AttributeError) as error:
            raise InvalidInputError(f"the factory {self.factory} cannot be imported: {error}") from error


@contextmanager
def _as_default(ledger: Ledger) -> Iterator[None]:
    """So that a factory's own `wrap()` takes this ledger, and makes no other."""
    before = os.environ.get("QUIETUS_LEDGER")
    os.environ["QUIETUS_LEDGER"] = location_text(ledger.location)
    try:
        yield
    finally:
        os.environ.pop("QUIETUS_LEDGER", None)
        if before is not None:
            os.environ["QUIETUS_LEDGER"] = before


def _require_same_ledger(factory: str, client: object, ledger: Ledger) -> None:
    """A fence in one ledger would not stop the writes that are recorded in another."""
    governor = getattr(client, "_self_governor", None)
    if isinstance(governor, Governor) and governor.ledger.verifier_key != ledger.verifier_key:
        raise InvalidInputError(
            f"the factory {factory} records in the ledger at {governor.ledger.location}, "
            f"not in {ledger.location}: name the same one in both places"
        )


def _plain_url(text: str) -> str:
    try:
        url = HttpUrl(text)
    except ValueError:
        raise ValueError("must be an http:// or https:// URL") from None
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("must have no password, query or fragment: name a key with api_key_env")
    return str(url).rstrip("/")


class RemoteStore(StoreSettings):
    url: Annotated[str, AfterValidator(_plain_url)]
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    listen: Annotated[int, Field(ge=1, le=65535)] | None = None
    settle_after: Annotated[int, Field(ge=0, le=86400)] | None = None

    def open(self, folder: Path, ledger: Ledger) -> Store:
        store = self.build(Api(self.url, {}), folder)
        if self.api_key_env:
            key = os.environ.get(self.api_key_env, "").strip()
            if not key or not key.isascii() or not key.isprintable():
                raise InvalidInputError("the variable named by api_key_env or --api-key-env holds no key")
            store.api.headers.update(store.credentials(key))
        if self.settle_after is not None:
            store.settle_after = self.settle_after
        return store

    @abstractmethod
    def build(self, api: Api, folder: Path) -> RoutedStore: ...


class PlatformStore(RemoteStore):
    kind: Literal["mem0-platform"]

    def build(self, api: Api, folder: Path) -> RoutedStore:
        return Mem0Platform(api)


class ServerStore(RemoteStore):
    kind: Literal["mem0-server"]
    history_db: str | None = None

    def build(self, api: Api, folder: Path) -> RoutedStore:
        return Mem0Server(api, (folder / self.history_db).resolve() if self.history_db else None)


class CommunityStore(RemoteStore):
    kind: Literal["zep-ce"]

    def build(self, api: Api, folder: Path) -> RoutedStore:
        return ZepCommunity(api)


class ZepCloudStore(RemoteStore):
    kind: Literal["zep-cloud"]
    api: Literal[3, 4] | None = None

    def build(self, api: Api, folder: Path) -> RoutedStore:
        return zep_cloud.at_url(api, self.api)


_Path = Annotated[str, Field(pattern=r"^(/[\w.~-]+)+/?$")]


class HttpStore(RemoteStore):
    kind: Literal["http"]
    add: _Path = Paths.add
    search: _Path = Paths.search
    delete: _Path = Paths.delete
    get_all: _Path | Literal[""] = Paths.get_all

    def build(self, api: Api, folder: Path) -> RoutedStore:
        return GenericStore(api, Paths(self.add, self.search, self.delete, self.get_all))


AnyStore = Annotated[
    PythonStore | PlatformStore | ServerStore | CommunityStore | ZepCloudStore | HttpStore,
    Field(discriminator="kind"),
]
