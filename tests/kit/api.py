"""Quietus's own routes on a real server, over any stores."""

from contextlib import contextmanager

import httpx

from kit.postgres import ledger_in
from kit.sidecar import serve_asgi
from quietus.governance import Governor
from quietus.governance.auth import Access, Role
from quietus.ledger import Ledger
from quietus.proxy.api import build_api
from quietus.proxy.settings import ServeSettings


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@contextmanager
def api_client(folder, stores, name="dpo", on_receipt=None):
    """An admin's client, with the server's `governor`. Each opens the ledger anew, as a worker does."""
    with Governor(Ledger(ledger_in(folder)), stores, on_receipt=on_receipt) as governor:
        token = Access(governor.ledger).create(name, Role.ADMIN)
        with (
            serve_asgi(build_api(governor, ServeSettings())) as url,
            httpx.Client(base_url=f"{url}/v1/wrap", headers=bearer(token), timeout=60) as client,
        ):
            client.governor = governor
            yield client


def entries(ledger, *types):
    return [entry for entry in ledger.entries() if entry.type in types]
