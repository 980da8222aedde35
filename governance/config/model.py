"""The settings of `quietus.toml`.

An unknown setting is an error. The file holds no secret: a setting names the environment variable that
holds one. No message repeats a setting's value, which may be a secret that was put there by mistake.
"""

import os
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ...adapters.http.generic import Paths
from ...adapters.http.pacing import MOST_PER_MINUTE, Rate
from ...ledger.keys.keyring import KEY_VARIABLES
from ..approvals import setting as approval_setting
from ..errors import InvalidInputError
from ..reads import DEFAULT_DAYS
from ..receipts.printing import Issuer
from ..retention import RetentionRule

TENANT_VARIABLE = "QUIETUS_TENANT"
LEDGER_VARIABLES = (
    TENANT_VARIABLE,
    "QUIETUS_LEDGER",
    "QUIETUS_JOURNAL",
    "QUIETUS_EXPECT_KEY",
    "QUIETUS_ADMIN_TOKEN",
    "QUIETUS_MCP_TOKEN",
    *KEY_VARIABLES,
)
"""The environment variables that describe one ledger. A tenant inherits none of them."""


def _relative_to_config(path: str, info: ValidationInfo) -> str:
    if not path.strip() or "\0" in path or "://" in path:
        raise ValueError("must be a path")
    return os.path.join((info.context or {}).get("folder", ""), os.path.expanduser(path))


def _plain_url(text: str) -> str:
    try:
        url = HttpUrl(text)
    except ValueError:
        raise ValueError("must be an http:// or https:// URL") from None
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("must have no password, query or fragment: name a key with api_key_env")
    return str(url).rstrip("/")


def _not_shared(variable: str) -> str:
    if variable in LEDGER_VARIABLES:
        raise ValueError("must be a variable of this tenant's own")
    return variable


_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_OwnVariable = Annotated[_Variable, AfterValidator(_not_shared)]
_Seconds = Annotated[float, Field(ge=0, le=366 * 86400)]
_Port = Annotated[int, Field(ge=1, le=65535)]
_Line = Annotated[str, Field(pattern=r"^[^\s\x00][^\x00-\x1f]*$")]
_FilePath = Annotated[str, AfterValidator(_relative_to_config)]
_UrlPath = Annotated[str, Field(pattern=r"^(/[\w.~-]+)+/?$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class StoreSettings(Settings):
    backup_retention_days: Annotated[int, Field(ge=0, le=36500)] | None = None
    subject_fields: list[str] = []


class PythonStore(StoreSettings):
    kind: Literal["python"]
    factory: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
    ephemeral: bool | None = None
    seal: bool = False
    seal_fields: list[str] | None = None


class RemoteStore(StoreSettings):
    url: Annotated[str, AfterValidator(_plain_url)]
    api_key_env: _Variable | None = None
    listen: _Port | None = None
    settle_after: Annotated[int, Field(ge=0, le=86400)] | None = None
    rate_limit: Annotated[int, Field(ge=1, le=MOST_PER_MINUTE)] | None = None
    rate_share: Annotated[float, Field(gt=0, le=1)] = Rate.share


class PlatformStore(RemoteStore):
    kind: Literal["mem0-platform"]


class ServerStore(RemoteStore):
    kind: Literal["mem0-server"]
    history_db: str | None = None


class CommunityStore(RemoteStore):
    kind: Literal["zep-ce"]


class ZepCloudStore(RemoteStore):
    kind: Literal["zep-cloud"]
    api: Literal[3, 4] | None = None


class HttpStore(RemoteStore):
    kind: Literal["http"]
    add: _UrlPath = Paths.add
    search: _UrlPath = Paths.search
    delete: _UrlPath = Paths.delete
    get_all: _UrlPath | Literal[""] = Paths.get_all
    rows_expire: bool = False


AnyRemoteStore = PlatformStore | ServerStore | CommunityStore | ZepCloudStore | HttpStore
AnyStore = Annotated[PythonStore | AnyRemoteStore, Field(discriminator="kind")]


class AnchorSettings(Settings):
    folder: _FilePath
    tsa_url: HttpUrl | None = None
    tsa_cert: _FilePath | None = None

    @model_validator(mode="after")
    def _no_unchecked_stamps(self) -> Self:
        if (self.tsa_url is None) != (self.tsa_cert is None):
            raise ValueError("a time-stamp authority needs both its URL and its certificate")
        return self


class ResolverSettings(Settings):
    url: HttpUrl
    api_key_env: _Variable | None = None


class FidesSettings(Settings):
    url: Annotated[str, AfterValidator(_plain_url)]
    subject_identities: list[_Line] = []
    regulation: Literal["GDPR", "CCPA"] = "GDPR"
    token_name: _Line = "fides"
    token_minutes: Annotated[float, Field(gt=0, le=366 * 1440)] = 3600


class WebhookSettings(Settings):
    url: HttpUrl
    secret_env: _Variable


class ScheduleSettings(Settings):
    """How often the sidecar runs each of its jobs. A 0 turns that job off."""

    requests_seconds: _Seconds = 60
    recheck_seconds: _Seconds = 86400
    unknown_seconds: _Seconds = 300
    retention_seconds: _Seconds = 3600
    callbacks_seconds: _Seconds = 2
    anchors_seconds: _Seconds = 3600
    scrub_seconds: _Seconds = 0
    scrub_sole_writer: bool = False


class _RuleTable(Settings):
    older_than_days: float
    store: str | None = None
    tag: str | None = None


def _rule(table: object) -> RetentionRule:
    return (
        table if isinstance(table, RetentionRule) else RetentionRule(**dict(_RuleTable.model_validate(table)))
    )


class _IssuerTable(Settings):
    name: str
    contact: str | None = None


def _issuer(table: object) -> Issuer:
    return table if isinstance(table, Issuer) else Issuer(**dict(_IssuerTable.model_validate(table)))


class Config(Settings):
    """The settings of one ledger and its stores."""

    ledger: _Line | None = None
    journal: _Line | None = None
    on_delete: Literal["observe", "purge", "forget"] = "observe"
    watch_days: Annotated[float, Field(ge=0, le=36500)] = 90
    keep_content: bool = False
    log_reads: bool = False
    read_log_days: Annotated[float, Field(gt=0, le=36500)] = DEFAULT_DAYS
    approvals: Annotated[int, Field(ge=1, le=2)] = 1
    approval_days: Annotated[float, Field(gt=0, le=approval_setting.MOST_DAYS)] = (
        approval_setting.DEFAULT_DAYS
    )
    on_return: Literal["alert", "erase"] = "alert"
    register_months: Annotated[int, Field(ge=1, le=1200)] = 24
    issuer: Annotated[Issuer, BeforeValidator(_issuer)] | None = None
    resolver: ResolverSettings | None = None
    fides: FidesSettings | None = None
    webhooks: list[WebhookSettings] = Field(default_factory=list)
    anchors: list[AnchorSettings] = Field(default_factory=list)
    schedule: ScheduleSettings = ScheduleSettings()
    retention: list[Annotated[RetentionRule, BeforeValidator(_rule)]] = Field(default_factory=list)
    stores: dict[str, AnyStore] = Field(default_factory=dict)

    @property
    def ports(self) -> dict[int, str]:
        """The name of each store that has a port of its own, by that port."""
        return dict(self._listeners())

    @model_validator(mode="after")
    def _one_store_a_port(self) -> Self:
        if len(self.ports) < len(self._listeners()):
            raise ValueError("two stores have the same `listen`")
        return self

    @model_validator(mode="after")
    def _no_erasure_by_one_delete(self) -> Self:
        if self.approvals == 2 and self.on_delete == "forget":
            raise ValueError(
                'with on_delete = "forget" one caller erases alone: use "purge" with approvals = 2'
            )
        return self

    def _listeners(self) -> list[tuple[int, str]]:
        return [
            (s.listen, name) for name, s in self.stores.items() if isinstance(s, RemoteStore) and s.listen
        ]


class Tenant(Config):
    """A `[tenants.NAME]` table: a whole configuration, with settings in place of `LEDGER_VARIABLES`."""

    ledger: _Line
    keys: _Line | None = None
    expect_key: _Line | None = None
    admin_token_env: _OwnVariable | None = None
    mcp_token_env: _OwnVariable | None = None
    port: _Port | None = None


class ConfigFile(Config):
    tenants: dict[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,49}$")], Tenant] = Field(
        default_factory=dict
    )


def secret_in(variable: str, problem: str = "") -> str:
    """Return the secret that an environment variable holds.

    The error names the variable. Pass `problem` to replace its text where the name might be a secret.
    """
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise InvalidInputError(
            problem or f"the environment variable {variable} must hold the secret, as one line"
        )
    return secret


def problems(error: ValidationError) -> str:
    """Return one line that names each invalid setting and its problem, but never its value."""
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
