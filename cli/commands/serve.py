"""`serve`: the sidecar."""

import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ...governance import Governor, InvalidInputError, Receipt
from ...governance.auth import Access
from ...governance.config.deployment import Deployment
from ...governance.config.model import (
    TENANT_VARIABLE,
    Config,
    PlatformStore,
    Tenant,
    ZepCloudStore,
    secret_in,
)
from ...governance.two_people import takes_two
from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.options import LedgerOptions
from ...proxy.settings import ServeSettings
from ..command import Target, command
from ..offline import offline_memory
from ..output import Output

commands = Typer()

_DEFAULT_PORT = 8000
_SERVER_EXTRA = ("aiohttp", "fastapi", "prometheus_client", "uvicorn")


@command(commands)
def serve(
    out: Output,
    target: Target,
    host: Annotated[str, Option("--host", metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Default: the tenant's, or 8000. 0 takes any free port."),
    ] = None,
    workers: Annotated[int, Option(min=1, max=64, metavar="N", help="How many processes.")] = 1,
    store: Annotated[str | None, Option(metavar="KIND", help="One store, with no file: its kind.")] = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="And its URL.")] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="And the variable that holds the key for erasures.")
    ] = None,
    demo: Annotated[bool, Option("--demo", help="Serve a throwaway embedded Mem0.")] = False,
    all_tenants: Annotated[bool, Option("--all-tenants", help="Serve each tenant on its `port`.")] = False,
    no_auth: Annotated[bool, Option("--no-auth", help="Ask for no token. Only on loopback.")] = False,
    max_body_bytes: Annotated[
        int, Option(min=1, metavar="N", help="A larger request gets 413.")
    ] = ServeSettings.max_body_bytes,
    upstream_timeout: Annotated[
        int, Option(min=1, max=86400, metavar="SECONDS", help="How long a proxied store may stay silent.")
    ] = int(ServeSettings.upstream_timeout),
    quiet: Annotated[bool, Option("--quiet", help="Log no line for each request.")] = False,
) -> None:
    """Run the sidecar: a proxy for the stores, and an HTTP API."""
    config, ledger = target.config, target.ledger
    with ExitStack() as stack:
        if not all(map(find_spec, _SERVER_EXTRA)):
            raise InvalidInputError(
                "the sidecar needs more packages: install Quietus with its `server` extra"
            )
        from ...adapters.locality import is_loopback
        from ...proxy.logs import start_logging
        from ...proxy.server import bind
        from ...proxy.workers import WorkerGroup, supervise

        if not host.strip():
            raise InvalidInputError("--host is empty")
        if no_auth and not is_loopback(host):
            raise InvalidInputError("--no-auth works only on loopback: leave out --host, or use tokens")
        if api_key_env is not None and not store:
            raise InvalidInputError("--api-key-env goes with --store: in a file, set api_key_env")
        if demo and (workers > 1 or store or upstream or config):
            raise InvalidInputError(
                "--demo runs its own store in one process: leave out --workers, --store and --config"
            )
        if demo and target.tenant:
            raise InvalidInputError("--demo belongs to no tenant: leave out --tenant")
        if all_tenants and (demo or store or upstream or ledger or port is not None):
            raise InvalidInputError(
                "--all-tenants takes each one's ledger, stores and port from its table: "
                "leave out --ledger, --store, --port and --demo"
            )
        if all_tenants and no_auth:
            raise InvalidInputError("with --no-auth, each tenant could use the others' ports: use tokens")
        deployments: Sequence[Deployment | _Demo] = (
            _every_tenant(target)
            if all_tenants
            else [_Demo(stack, ledger) if demo else _deployment(target, store, upstream, api_key_env)]
        )
        groups = []
        for deployment in deployments:
            if no_auth:
                _refuse_if_two_people(deployment)
            own, ports = _port(deployment.config, port), deployment.config.ports
            listeners = [stack.enter_context(each) for each in bind(host, dict.fromkeys([own, *ports]))]
            settings = ServeSettings(
                no_auth=no_auth,
                max_body_bytes=max_body_bytes,
                upstream_timeout=upstream_timeout,
                log_requests=not quiet,
                admin_token=deployment.admin_token,
                config=deployment.config,
            )
            groups.append(WorkerGroup(partial(_work, deployment, settings), listeners))

        def announce() -> None:
            served = {
                each.tenant: _announce(out, each, group.listeners, no_auth)
                for each, group in zip(deployments, groups, strict=True)
            }
            out.document({"tenants": served} if all_tenants else served.popitem()[1])
            out.stream.flush()

        if workers == 1 and not all_tenants:
            groups[0].worker(groups[0].listeners, announce)
        else:
            start_logging(requests=False)
            supervise(groups, workers, announce)


def _refuse_if_two_people(deployment: "Deployment | _Demo") -> None:
    required = deployment.config.approvals == 2
    # The ledger may be still to make, or down. Its rule binds the workers anyway.
    with suppress(LedgerUnavailableError), closing(deployment.ledger()) as ledger:
        required = required or takes_two(ledger)
    if required:
        raise InvalidInputError("this ledger takes two people, and --no-auth tells nobody apart: use tokens")


def _work(
    deployment: "Deployment | _Demo",
    settings: ServeSettings,
    listeners: list[socket.socket],
    on_start: Callable[[], object],
) -> None:
    """Run one worker, in this process or in a child."""
    from ...proxy.server import work

    with deployment.tenant_environment():
        work(
            partial(deployment.governor, create=True, serves=True),
            settings,
            settings.config.ports,
            listeners,
            on_start,
        )


def _port(config: Config, named: int | None) -> int:
    if named is not None:
        return named
    return (config.port if isinstance(config, Tenant) else None) or _DEFAULT_PORT


def _every_tenant(target: Target) -> list[Deployment]:
    if target.tenant or os.environ.get(TENANT_VARIABLE):
        raise InvalidInputError(f"--all-tenants goes with neither --tenant nor {TENANT_VARIABLE}")
    deployments = Deployment.of_every_tenant(target.config)
    for each in deployments:
        if not (isinstance(each.config, Tenant) and each.config.port and each.config.stores):
            raise InvalidInputError(f"--all-tenants needs a `port` and a store under [tenants.{each.tenant}]")
        _require_admin_token(each.config)
    return deployments


def _deployment(target: Target, kind: str | None, url: str | None, api_key_env: str | None) -> Deployment:
    deployment = target.deployment
    if (kind is None) != (url is None):
        raise InvalidInputError("--store and --upstream go together")
    if kind is not None and url is not None:
        deployment.serve_only(kind, url, api_key_env)
    if not deployment.config.stores:
        raise InvalidInputError(
            "there is no store to serve: give --store and --upstream, name one in quietus.toml, or try --demo"
        )
    _require_admin_token(deployment.config)
    return deployment


def _require_admin_token(config: Config) -> None:
    if isinstance(config, Tenant) and config.admin_token_env:
        secret_in(config.admin_token_env)


class _Demo:
    """A deployment that takes neither the user's ledger nor their keys, unless `--ledger` names one."""

    tenant, tenant_environment = None, nullcontext

    def __init__(self, stack: ExitStack, ledger: str | None) -> None:
        self._stack, self.config = stack, Config()
        self.admin_token = os.environ.get("QUIETUS_ADMIN_TOKEN", "").strip()
        self._folder = Path(
            ledger or stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-demo-"))
        ).expanduser()
        self._options = LedgerOptions.from_environment() if ledger else LedgerOptions()

    def ledger(self, *, create: bool = False) -> Ledger:
        return Ledger(self._folder, create=create, options=self._options)

    def governor(self, *, create: bool, serves: bool, on_receipt: Callable[[Receipt], object]) -> Governor:
        ledger, mem0 = self.ledger(create=create), offline_memory(self._folder / "demo-mem0")
        self._stack.callback(mem0.vector_store.client.close)
        self._stack.callback(mem0.db.close)  # Older versions of `Memory` have no `close`.
        return Governor(ledger, {"mem0": mem0}, on_receipt=on_receipt)


def _announce(
    out: Output, deployment: Deployment | _Demo, listeners: list[socket.socket], no_auth: bool
) -> dict[str, object]:
    addresses = [listener.getsockname()[:2] for listener in listeners]
    urls = {port: f"http://{f'[{host}]' if ':' in host else host}:{port}" for host, port in addresses}
    url = next(iter(urls.values()))
    stores = {name: urls[port] for port, name in deployment.config.ports.items()}
    with closing(deployment.ledger()) as ledger:
        token, key = (
            None if no_auth else Access(ledger, deployment.admin_token).bootstrap(),
            ledger.verifier_key,
        )
    if deployment.tenant:
        out.line(f"Tenant: {deployment.tenant}")
    if token:
        out.line(f"Admin token, shown only this once: {token}")
    out.line(f"Ledger: {ledger.location}")
    for name, own in stores.items():
        out.line(f"Store {name}: {own}")
    for name, store in deployment.config.stores.items():
        if isinstance(store, PlatformStore | ZepCloudStore) and not store.api_key_env:
            out.line(
                f"Store {name} has no key, so no erasure can reach it: see --api-key-env, or api_key_env"
            )
    out.line(f"Console: {url}/v1/wrap/console")
    out.line(f"Listening on {url}, with docs at {url}/v1/wrap/docs")
    return {
        "url": url,
        "console": f"{url}/v1/wrap/console",
        "stores": stores,
        "ledger": str(ledger.location),
        "key": key,
        "admin_token": token,
    }
