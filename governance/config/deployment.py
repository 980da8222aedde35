"""Reading `quietus.toml` and the environment, and opening the ledger and stores that they name.

The environment's `LEDGER_VARIABLES` are read once, here, and passed down as options. So deployments of
different tenants can be open in one process.
"""

import logging
import os
import tomllib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from ...adapters.store import Store
from ...ledger import Ledger
from ...ledger.location import PostgresUrl, location_text
from ...ledger.options import LedgerOptions
from ..approvals.setting import require_two
from ..errors import InvalidInputError
from ..governor import Governor
from ..receipts.receipt import Receipt
from ..recovery.replay import keep_journal
from ..requests.processing import Resolver
from ..requests.resolver import http_resolver
from ..stores.ephemeral import is_ephemeral
from ..stores.fields import ask_for_fields
from ..stores.sealing import ask_to_seal, wants_seal
from ..validation import require_name
from .environment import Variables, exported, read_environment
from .model import TENANT_VARIABLE, AnyStore, Config, ConfigFile, PythonStore, problems, secret_in
from .stores import call_factory, open_remote
from .tenants import beside, location_in, require_apart, require_known, variables_of

DEFAULT_FILE = "quietus.toml"
MAX_BYTES = 1_000_000

logger = logging.getLogger("quietus")


class Deployment:
    """A configuration and its ledger: from the arguments, else the environment, else `./quietus.toml`.

    A tenant's deployment comes from the tenant's table alone.
    """

    def __init__(
        self,
        config: Path | None = None,
        ledger: str | None = None,
        *,
        tenant: str | None = None,
        may_be_new: bool = False,
    ) -> None:
        if ledger is not None and not ledger.strip():
            raise InvalidInputError("the ledger's path is empty")
        path, variables = config_path(config), read_environment()
        required = bool(config or variables.get("QUIETUS_CONFIG")) and not may_be_new
        file = _read(path) if required or os.path.lexists(path) else ConfigFile()
        self.tenant = (variables.get(TENANT_VARIABLE) or None) if tenant is None else tenant
        require_known(file.tenants, self.tenant, path)
        self.config: Config = file.tenants[self.tenant] if self.tenant else file
        self.folder = path.resolve().parent
        configured = self.config.ledger and location_in(self.folder, self.config.ledger)
        if configured and "://" in configured and PostgresUrl.parse(configured.strip()).has_password:
            logger.warning("%s holds the ledger's password: move it to PGPASSWORD or ~/.pgpass", path)
        self._tenant_variables: Variables = {}
        if self.tenant:
            if ledger:
                raise InvalidInputError("a tenant's ledger is the one in its table: leave out --ledger")
            self._tenant_variables = variables_of(self.tenant, file.tenants[self.tenant], self.folder)
            variables = {name: value for name, value in self._tenant_variables.items() if value is not None}
        self.options = LedgerOptions.from_environment(variables)
        self.admin_token = variables.get("QUIETUS_ADMIN_TOKEN", "").strip()
        self.mcp_token = variables.get("QUIETUS_MCP_TOKEN")
        # A file that is named on the command line outranks the environment.
        self.location = ledger or (config and configured) or self.options.default_location or configured

    @classmethod
    def of_every_tenant(cls, config: Path | None = None) -> list[Self]:
        if not (tenants := _read(path := config_path(config)).tenants):
            raise InvalidInputError(f"{path} has no tenants")
        return [cls(config, tenant=name) for name in tenants]

    @property
    def journal(self) -> Path | None:
        configured = self.config.journal
        return self.options.journal or (beside(self.folder, configured) if configured else None)

    def serve_only(self, kind: str, url: str, api_key_env: str | None = None) -> None:
        """Configure one store from the command line's flags."""
        if self.config.stores:
            raise InvalidInputError("the configuration names its stores: leave out --store and --upstream")
        key = {} if api_key_env is None else {"api_key_env": api_key_env}
        try:
            named = Config.model_validate({"stores": {kind: {"kind": kind, "url": url, **key}}})
        except ValidationError as error:
            raise InvalidInputError(f"--store and its flags: {problems(error)}") from None
        self.config = self.config.model_copy(update={"stores": named.stores})

    def ledger(self, *, create: bool = False) -> Ledger:
        ledger = Ledger(self.location, create=create, options=self.options)
        if self.journal:
            keep_journal(ledger, self.journal)
        return ledger

    def governor(
        self,
        *,
        stores: bool = True,
        create: bool = False,
        serves: bool = False,
        on_receipt: Callable[[Receipt], object] | None = None,
    ) -> Governor:
        """Open the ledger and the stores. Work that needs only the ledger passes `stores=False`.

        A process that `serves` callers takes their writes, so it begins to seal the stores that ask for it.
        """
        config, ledger = self.config, self.ledger(create=create)
        if config.approvals == 2:
            require_two(ledger, config.approval_days)
        chosen = config.stores if stores else {}
        opened = {
            require_name("a store", name): self._open(each, ledger, serves) for name, each in chosen.items()
        }
        return Governor(
            ledger,
            opened,
            on_delete=config.on_delete,
            on_receipt=on_receipt,
            watch_days=config.watch_days,
            keep_content=config.keep_content,
            log_reads=config.log_reads and serves,
            read_log_days=config.read_log_days,
        )

    def tenant_environment(self) -> AbstractContextManager[None]:
        """Export the tenant's variables, if a store comes from a factory, for a command's whole run.

        A factory's client may call `wrap()` on first use, long after the factory has returned.
        """
        has_factory = any(isinstance(each, PythonStore) for each in self.config.stores.values())
        return exported(self._tenant_variables) if self.tenant and has_factory else nullcontext()

    def _open(self, settings: AnyStore, ledger: Ledger, serves: bool) -> Store:
        if isinstance(settings, PythonStore):
            with exported({**self._tenant_variables, "QUIETUS_LEDGER": location_text(ledger.location)}):
                store = call_factory(settings.factory, self.folder, ledger)
            store.ephemeral = store.ephemeral or is_ephemeral(settings.ephemeral)
            if wants_seal(settings.seal, settings.seal_fields):
                # A command that only reads must not shut out an application which runs without `seal`.
                fields, is_named = settings.seal_fields or (), bool(self.location)
                ask_to_seal(store, fields, ledger_is_named=is_named, begins=serves)
        else:
            store = open_remote(settings, self.folder)
        ask_for_fields(store, settings.subject_fields)
        if settings.backup_retention_days is not None:
            store.backup_retention_days = settings.backup_retention_days
        return store


def configured_resolver(config: Config) -> Resolver | None:
    if not (settings := config.resolver):
        return None
    return http_resolver(str(settings.url), settings.api_key_env and secret_in(settings.api_key_env))


def config_path(config: Path | None) -> Path:
    return Path(config or os.environ.get("QUIETUS_CONFIG") or DEFAULT_FILE)


def _read(path: Path) -> ConfigFile:
    file = _parse(path)
    if file.tenants and (stray := sorted(file.model_fields_set - {"tenants"})):
        raise InvalidInputError(
            f"{path}: tenants inherit nothing. Move {', '.join(stray)} under [tenants.NAME]"
        )
    require_apart(file.tenants, path.resolve().parent)
    return file


def _parse(path: Path) -> ConfigFile:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InvalidInputError(f"{path} is too large to be a configuration")
        return ConfigFile.model_validate(tomllib.loads(text), context={"folder": path.resolve().parent})
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {problems(error)}") from None
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}") from None
