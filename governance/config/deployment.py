"""`quietus.toml`. A setting that Quietus does not know is an error, and no secret stands in the file."""

import logging
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from ...adapters.store import Store
from ...ledger import Ledger
from ...ledger.location import PostgresUrl
from ..errors import InvalidInputError
from ..governor import Governor
from ..receipts.receipt import Receipt
from ..recovery.replay import keep_journal
from ..retention_rule import RetentionRule
from ..validation import require_name
from .model import AnchorSettings, ResolverSettings, ScheduleSettings, WebhookSettings
from .stores import AnyStore, RemoteStore, Settings
from .tenants import VARIABLES, adopt, beside, choose, environment_of, location_in, require_apart

DEFAULT_FILE = "quietus.toml"
MAX_BYTES = 1_000_000

logger = logging.getLogger("quietus")

_Place = Annotated[str, Field(pattern=r"^[^\s\x00][^\x00-\x1f]*$")]


class _RuleTable(Settings):
    older_than_days: float
    store: str | None = None
    tag: str | None = None


def _rule(table: object) -> RetentionRule:
    return (
        table if isinstance(table, RetentionRule) else RetentionRule(**dict(_RuleTable.model_validate(table)))
    )


class Config(Settings):
    ledger: _Place | None = None
    journal: _Place | None = None
    on_delete: Literal["observe", "purge", "forget"] = "observe"
    watch_days: Annotated[float, Field(ge=0, le=36500)] = 90
    keep_content: bool = False
    on_return: Literal["alert", "erase"] = "alert"
    register_months: Annotated[int, Field(ge=1, le=1200)] = 24
    resolver: ResolverSettings | None = None
    webhooks: list[WebhookSettings] = Field(default_factory=list)
    anchors: list[AnchorSettings] = Field(default_factory=list)
    schedule: ScheduleSettings = ScheduleSettings()
    retention: list[Annotated[RetentionRule, BeforeValidator(_rule)]] = Field(default_factory=list)
    stores: dict[str, AnyStore] = Field(default_factory=dict)

    @property
    def ports(self) -> dict[int, str]:
        """The stores that have a port of their own, by that port."""
        return {port: name for name, port in self._listeners()}

    @model_validator(mode="after")
    def _one_store_a_port(self) -> Self:
        if len(self.ports) < len(self._listeners()):
            raise ValueError("two stores have the same `listen`")
        return self

    def _listeners(self) -> list[tuple[str, int]]:
        return [
            (name, s.listen) for name, s in self.stores.items() if isinstance(s, RemoteStore) and s.listen
        ]


def _its_own(variable: str) -> str:
    if variable in VARIABLES:
        raise ValueError("must be a variable of this tenant's own")
    return variable


_OwnVariable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_its_own)]


class Tenant(Config):
    """A whole configuration, with settings in place of the environment's variables."""

    ledger: _Place
    keys: _Place | None = None
    expect_key: _Place | None = None
    admin_token_env: _OwnVariable | None = None
    mcp_token_env: _OwnVariable | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None


class _File(Config):
    tenants: dict[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,49}$")], Tenant] = Field(
        default_factory=dict
    )


class Deployment:
    """A configuration and its ledger: from the flags, else the environment, else `./quietus.toml`.

    A tenant's comes from its table alone, and makes this process that tenant's.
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
        path = config_path(config)
        required = bool(config or os.environ.get("QUIETUS_CONFIG")) and not may_be_new
        file = _read(path) if required or os.path.lexists(path) else _File()
        self.tenant = choose(file.tenants, tenant, path)
        self.config: Config = file.tenants[self.tenant] if self.tenant else file
        self.folder = path.resolve().parent
        self._environment: dict[str, str | None] = {}
        configured = self.config.ledger and location_in(self.folder, self.config.ledger)
        if configured and "://" in configured and PostgresUrl.parse(configured.strip()).has_password:
            logger.warning("%s holds the ledger's password: move it to PGPASSWORD or ~/.pgpass", path)
        if self.tenant and configured:
            if ledger:
                raise InvalidInputError("a tenant's ledger is the one in its table: leave out --ledger")
            self._environment = environment_of(
                self.tenant, file.tenants[self.tenant], configured, self.folder
            )
            adopt(self._environment)
        self.admin_token = os.environ.get("QUIETUS_ADMIN_TOKEN", "").strip()
        # A file that is named on the command line outranks the environment.
        self.location = ledger or (config and configured) or os.environ.get("QUIETUS_LEDGER") or configured

    @classmethod
    def of_every_tenant(cls, config: Path | None = None) -> list[Self]:
        if not (tenants := _read(path := config_path(config)).tenants):
            raise InvalidInputError(f"{path} has no tenants")
        return [cls(config, tenant=name) for name in tenants]

    @property
    def journal(self) -> Path | None:
        if not self.tenant and (named := os.environ.get("QUIETUS_JOURNAL")):
            return Path(named)
        return beside(self.folder, self.config.journal) if self.config.journal else None

    def serve_only(self, kind: str, url: str, api_key_env: str | None = None) -> None:
        """One store, named by flags."""
        if self.config.stores:
            raise InvalidInputError("the configuration names its stores: leave out --store and --upstream")
        key = {} if api_key_env is None else {"api_key_env": api_key_env}
        try:
            named = Config.model_validate({"stores": {kind: {"kind": kind, "url": url, **key}}})
        except ValidationError as error:
            raise InvalidInputError(f"--store and its flags: {problems(error)}") from None
        self.config = self.config.model_copy(update={"stores": named.stores})

    def ledger(self, *, create: bool = False) -> Ledger:
        adopt(self._environment)
        ledger = Ledger(self.location, create=create)
        if self.journal:
            keep_journal(ledger, self.journal)
        return ledger

    def governor(
        self,
        *,
        stores: bool = True,
        create: bool = False,
        on_receipt: Callable[[Receipt], object] | None = None,
    ) -> Governor:
        """Without `stores`, no client is built: for what needs the ledger alone."""
        config, ledger = self.config, self.ledger(create=create)
        chosen = config.stores if stores else {}
        opened = {require_name("a store", name): self._open(each, ledger) for name, each in chosen.items()}
        return Governor(
            ledger,
            opened,
            on_delete=config.on_delete,
            on_receipt=on_receipt,
            watch_days=config.watch_days,
            keep_content=config.keep_content,
        )

    def _open(self, settings: AnyStore, ledger: Ledger) -> Store:
        store = settings.open(self.folder, ledger)
        if settings.backup_retention_days is not None:
            store.backup_retention_days = settings.backup_retention_days
        return store


def config_path(config: Path | None) -> Path:
    return Path(config or os.environ.get("QUIETUS_CONFIG") or DEFAULT_FILE)


def _read(path: Path) -> _File:
    file = _parse(path)
    if file.tenants and (stray := sorted(file.model_fields_set - {"tenants"})):
        raise InvalidInputError(
            f"{path}: tenants inherit nothing. Move {', '.join(stray)} under [tenants.NAME]"
        )
    require_apart(file.tenants, path.resolve().parent)
    return file


def _parse(path: Path) -> _File:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InvalidInputError(f"{path} is too large to be a configuration")
        return _File.model_validate(tomllib.loads(text), context={"folder": path.resolve().parent})
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {problems(error)}") from None
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}") from None


def problems(error: ValidationError) -> str:
    """Where each is and what is wrong, and never the value, which may be a misplaced secret."""
    found = error.errors(include_input=False, include_url=False)
    words = {"extra_forbidden": "no such setting", "missing": "missing"}
    forms = {
        "journal": "must be a file",
        "ledger": "must be a folder or a URL",
        "keys": "must be a folder",
        "[key]": "a name is up to 50 lower-case letters, digits, - and _",
        "factory": "must be module:function",
    }
    for each in found:
        if each["type"] == "string_pattern_mismatch":
            each["msg"] = forms.get(str(each["loc"][-1]), each["msg"])
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'stores'}: {words.get(each['type'], each['msg'])}"
        for each in found
    )
