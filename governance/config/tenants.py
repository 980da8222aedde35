"""Keeping tenants apart: what no two may share, and the environment that one works in.

A process acts for one tenant. Its environment is made that tenant's, so that a store's factory, a
`wrap()` inside it and a child process all find the tenant's keys, journal and token, and no other's.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...ledger import LedgerUnavailableError
from ...ledger.address import address
from ...ledger.keys.keyring import KEY_VARIABLES, KeyKind, Keyring
from ...ledger.location import PostgresUrl, is_url, resolve
from ..errors import InvalidInputError
from .stores import RemoteStore

if TYPE_CHECKING:
    from .deployment import Tenant

CHOICE = "QUIETUS_TENANT"
VARIABLES = (
    CHOICE,
    "QUIETUS_LEDGER",
    "QUIETUS_JOURNAL",
    "QUIETUS_EXPECT_KEY",
    "QUIETUS_ADMIN_TOKEN",
    "QUIETUS_MCP_TOKEN",
    *KEY_VARIABLES,
)
"""Each speaks of one ledger, so a tenant inherits none."""


def choose(tenants: Mapping[str, "Tenant"], name: str | None, path: Path) -> str | None:
    name = os.environ.get(CHOICE) or None if name is None else name
    if name is None and tenants:
        raise InvalidInputError(
            f"{path} has tenants: choose one with --tenant or {CHOICE}, from {', '.join(tenants)}"
        )
    if name is not None and name not in tenants:
        known = f"choose from {', '.join(tenants)}" if tenants else "there are none"
        raise InvalidInputError(f"--tenant or {CHOICE} names no tenant of {path}: {known}")
    return name


def environment_of(name: str, tenant: "Tenant", location: str, folder: Path) -> dict[str, str | None]:
    own = {
        CHOICE: name,
        "QUIETUS_LEDGER": location,
        "QUIETUS_JOURNAL": tenant.journal and str(beside(folder, tenant.journal)),
        "QUIETUS_EXPECT_KEY": tenant.expect_key,
        "QUIETUS_ADMIN_TOKEN": os.environ.get(tenant.admin_token_env or ""),
        "QUIETUS_MCP_TOKEN": os.environ.get(tenant.mcp_token_env or ""),
    }
    if tenant.keys:
        own |= {f"{kind.variable}_FILE": str(beside(folder, tenant.keys) / kind.file) for kind in KeyKind}
    return {variable: own.get(variable) for variable in VARIABLES}


def adopt(environment: Mapping[str, str | None]) -> None:
    for variable, value in environment.items():
        if value is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = value


@contextmanager
def environment_kept() -> Iterator[None]:
    before = {variable: os.environ.get(variable) for variable in VARIABLES}
    try:
        yield
    finally:
        adopt(before)


def beside(folder: Path, path: str) -> Path:
    return folder / os.path.expanduser(path)


def location_in(folder: Path, ledger: str) -> str:
    return ledger if is_url(ledger) else str(beside(folder, ledger))


def require_apart(tenants: Mapping[str, "Tenant"], folder: Path) -> None:
    owners: dict[tuple[str, object], str] = {}
    for name, tenant in tenants.items():
        for what, which in _belongings(name, tenant, folder):
            if (owner := owners.setdefault((what, which), name)) != name:
                raise InvalidInputError(
                    f"the tenants {owner} and {name} have the same {what}: give each its own"
                )


def _belongings(name: str, tenant: "Tenant", folder: Path) -> Iterator[tuple[str, object]]:
    try:
        location = resolve(location_in(folder, tenant.ledger))
    except LedgerUnavailableError as error:
        raise InvalidInputError(f"tenants.{name}.ledger: {error}") from None
    yield "ledger", address(location)
    keys = beside(folder, tenant.keys) if tenant.keys else None
    if keys := (location.keys or keys) if isinstance(location, PostgresUrl) else (keys or location):
        yield "keys", keys.resolve()
        with suppress(OSError, LedgerUnavailableError):  # This finds one ledger under two names, too.
            yield "keys", Keyring(KeyKind.SIGNING, keys / KeyKind.SIGNING.file, supplied=True).origin
    if tenant.journal:
        yield "journal", beside(folder, tenant.journal).resolve()
    for anchors in tenant.anchors:
        yield "folder of anchors", Path(anchors.folder).resolve()
    for variable in filter(None, (tenant.admin_token_env, tenant.mcp_token_env)):
        yield "token variable", variable
        if token := os.environ.get(variable, "").strip():
            yield "token", token
    for port in filter(None, (tenant.port, *tenant.ports)):
        yield "port", port
    for store in tenant.stores.values():
        if isinstance(store, RemoteStore):
            yield "store, by URL and key", (store.url, store.api_key_env)
