"""Choosing a tenant, and keeping tenants apart.

A tenant's ledger, keys, journal and tokens come from its own table, never from the shared environment
variables. No two tenants may have any of them in common.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...ledger import LedgerUnavailableError
from ...ledger.address import address
from ...ledger.keys.keyring import KeyKind, Keyring
from ...ledger.location import PostgresUrl, is_url, resolve
from ..errors import InvalidInputError
from .environment import Variables
from .model import LEDGER_VARIABLES, TENANT_VARIABLE, RemoteStore, Tenant


def require_known(tenants: Mapping[str, Tenant], name: str | None, path: Path) -> None:
    """Raise unless the name is one of the file's tenants, or there is neither a name nor a tenant."""
    if name is None and tenants:
        raise InvalidInputError(
            f"{path} has tenants: choose one with --tenant or {TENANT_VARIABLE}, from {', '.join(tenants)}"
        )
    if name is not None and name not in tenants:
        known = f"choose from {', '.join(tenants)}" if tenants else "there are none"
        raise InvalidInputError(f"--tenant or {TENANT_VARIABLE} names no tenant of {path}: {known}")


def variables_of(name: str, tenant: Tenant, folder: Path) -> Variables:
    """Return the value that the tenant's table gives to each of `LEDGER_VARIABLES`."""
    own = {
        TENANT_VARIABLE: name,
        "QUIETUS_LEDGER": location_in(folder, tenant.ledger),
        "QUIETUS_JOURNAL": tenant.journal and str(beside(folder, tenant.journal)),
        "QUIETUS_EXPECT_KEY": tenant.expect_key,
        "QUIETUS_ADMIN_TOKEN": os.environ.get(tenant.admin_token_env or ""),
        "QUIETUS_MCP_TOKEN": os.environ.get(tenant.mcp_token_env or ""),
    }
    if tenant.keys:
        own |= {f"{kind.variable}_FILE": str(beside(folder, tenant.keys) / kind.file) for kind in KeyKind}
    return {variable: own.get(variable) for variable in LEDGER_VARIABLES}


def beside(folder: Path, path: str) -> Path:
    return folder / os.path.expanduser(path)


def location_in(folder: Path, ledger: str) -> str:
    return ledger if is_url(ledger) else str(beside(folder, ledger))


def require_apart(tenants: Mapping[str, Tenant], folder: Path) -> None:
    owners: dict[tuple[str, object], str] = {}
    for name, tenant in tenants.items():
        for what, which in _resources(name, tenant, folder):
            if (owner := owners.setdefault((what, which), name)) != name:
                raise InvalidInputError(
                    f"the tenants {owner} and {name} have the same {what}: give each its own"
                )


def _resources(name: str, tenant: Tenant, folder: Path) -> Iterator[tuple[str, object]]:
    """Yield what the tenant may not share: its kind, as an error names it, and its identity."""
    try:
        location = resolve(location_in(folder, tenant.ledger))
    except LedgerUnavailableError as error:
        raise InvalidInputError(f"tenants.{name}.ledger: {error}") from None
    yield "ledger", address(location)
    keys = beside(folder, tenant.keys) if tenant.keys else None
    if keys := (location.keys or keys) if isinstance(location, PostgresUrl) else (keys or location):
        yield "keys", keys.resolve()
        with suppress(OSError, LedgerUnavailableError):  # Also finds one ledger under two names.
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
