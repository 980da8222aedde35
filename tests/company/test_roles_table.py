"""Who may use each route, console page and MCP tool. A new one fails here until it has a row.

A row gives the roles that are let in beside `admin`, and the limits that a token may have.
"""

import asyncio
import re
import sys
from pathlib import Path

import httpx
import pytest

from kit.api import bearer
from kit.console import Browser, hidden
from kit.sidecar import sidecar
from quietus.cli.app import run
from quietus.governance.auth import Access, Role
from quietus.proxy.api.door import routes_of
from quietus.proxy.app import Sidecar
from quietus.proxy.console.session import ROOT, SESSION_COOKIE, sealed
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

pytestmark = pytest.mark.slow

OPEN = "anybody"
ROUTES = {
    "GET /v1/wrap/openapi.json": OPEN,
    "GET /v1/wrap/docs": OPEN,
    "GET /v1/wrap/docs/oauth2-redirect": OPEN,
    "POST /v1/wrap/add": "write stores prefix",
    "POST /v1/wrap/search": "read write stores prefix",
    "POST /v1/wrap/cite": "",
    "POST /v1/wrap/forget": "prefix",
    "POST /v1/wrap/forget/{subject_id}": "prefix",
    "POST /v1/wrap/recheck": "prefix",
    "POST /v1/wrap/recheck/{subject_id}": "prefix",
    "POST /v1/wrap/readmit": "",
    "POST /v1/wrap/readmit/{subject_id}": "",
    "GET /v1/wrap/receipts/{certificate_id}": "read write desk auditor prefix",
    "GET /v1/wrap/receipts": "read write desk auditor prefix",
    "POST /v1/wrap/receipts": "read write desk auditor prefix",
    "GET /v1/wrap/all-receipts": "auditor",
    "GET /v1/wrap/attention": "",
    "POST /v1/wrap/vendor-request": "",
    "POST /v1/wrap/request-batch": "",
    "GET /v1/wrap/request-batch": "",
    "POST /v1/wrap/request-batch/confirm": "",
    "POST /v1/wrap/request-batch/stop": "",
    "POST /v1/wrap/requests/import": "desk",
    "POST /v1/wrap/requests/import/preview": "desk",
    "POST /v1/wrap/requests/map": "",
    "GET /v1/wrap/list-mappings": "desk",
    "PUT /v1/wrap/list-mappings/{name}": "",
    "DELETE /v1/wrap/list-mappings/{name}": "",
    "POST /v1/wrap/requests/export": "",
    "GET /v1/wrap/receipts/{certificate_id}/certificate": "desk auditor prefix",
    "POST /v1/wrap/receipts/{certificate_id}/certificate": "desk auditor prefix",
    "GET /v1/wrap/certificates": "desk",
    "POST /v1/wrap/requests/memories": "",
    "POST /v1/wrap/requests/mentions": "",
    "POST /v1/wrap/requests/inferred": "",
    "POST /v1/wrap/requests/answer/correction": "",
    "POST /v1/wrap/requests/answer/memories": "",
    "POST /v1/wrap/requests/answer/mentions": "",
    "POST /v1/wrap/requests/answer/inferred": "",
    "POST /v1/wrap/requests": "desk prefix",
    "GET /v1/wrap/requests": "desk prefix",
    "GET /v1/wrap/requests/{reference}": "desk prefix",
    "POST /v1/wrap/requests/status": "desk prefix",
    "POST /v1/wrap/requests/run": "",
    "POST /v1/wrap/requests/resolve": "",
    "POST /v1/wrap/requests/extend": "",
    "POST /v1/wrap/requests/close": "",
    "POST /v1/wrap/requests/withdraw": "",
    "POST /v1/wrap/requests/refuse": "",
    "POST /v1/wrap/requests/reopen": "",
    "POST /v1/wrap/requests/correct": "",
    "POST /v1/wrap/requests/history": "desk prefix",
    "POST /v1/wrap/requests/search": "desk prefix",
    "POST /v1/wrap/holds": "holds prefix",
    "GET /v1/wrap/holds": "holds auditor prefix",
    "DELETE /v1/wrap/holds/{hold_id}": "holds prefix",
    "GET /v1/wrap/approvals": "holds",
    "POST /v1/wrap/approvals/{approval_id}/approve": "holds",
    "POST /v1/wrap/approvals/{approval_id}/decline": "holds",
    "POST /v1/wrap/export": "prefix",
    "POST /v1/wrap/timeline": "",
    "POST /v1/wrap/provenance": "",
    "POST /v1/wrap/as-of": "",
    "POST /v1/wrap/restrict": "",
    "POST /v1/wrap/unrestrict": "",
    "GET /v1/wrap/restrictions": "",
    "POST /v1/wrap/mentions": "",
    "POST /v1/wrap/mentions/batch": "",
    "POST /v1/wrap/mentions/review": "",
    "GET /v1/wrap/mentions/kept/{certificate_id}": "",
    "POST /v1/wrap/inferred": "",
    "POST /v1/wrap/inferred/review": "",
    "POST /v1/wrap/reads": "",
    "POST /v1/wrap/forget-memory": "",
    "POST /v1/wrap/retention": "",
    "POST /v1/wrap/correct": "",
    "POST /v1/wrap/find-memories": "stores prefix",
    "POST /v1/wrap/forget-memories": "",
    "GET /v1/wrap/stores": "auditor",
    "POST /v1/wrap/stores/check": "",
    "POST /v1/wrap/stores/retire": "",
    "POST /v1/wrap/stores/retire-dead": "",
    "POST /v1/wrap/stores/purge-orphans": "",
    "POST /v1/wrap/scrub": "",
    "POST /v1/wrap/seal": "",
    "POST /v1/wrap/unseal": "",
    "GET /v1/wrap/key": OPEN,
    "GET /v1/wrap/checkpoint": OPEN,
    "GET /v1/wrap/consistency": OPEN,
    "GET /v1/audit/verify": "read write auditor",
    "POST /v1/wrap/fides": "desk",
    "GET /v1/wrap/check": OPEN,
    "GET /healthz": OPEN,
    "GET /v1/wrap/ready": OPEN,
    "GET /v1/wrap/metrics": "metrics read write",
}
PAGES = {
    "GET /console.css": OPEN,
    "GET /sign-in": OPEN,
    "POST /sign-in": OPEN,
    "POST /sign-out": OPEN,
    "GET /": OPEN,
    "GET ": "desk holds auditor",
    "GET /requests": "desk",
    "GET /request/new": "desk",
    "POST /request/new": "desk",
    "GET /request": "desk",
    "GET /request/preview": "",
    "POST /request/run": "",
    "POST /request/fides": "",
    "POST /request/resolve": "",
    "POST /request/extend": "",
    "POST /request/withdraw": "",
    "POST /request/refuse": "",
    "POST /request/reopen": "",
    "POST /request/close": "",
    "POST /request/correct": "",
    "GET /batch": "",
    "POST /batch": "",
    "POST /batch/confirm": "",
    "POST /batch/stop": "",
    "POST /search": "",
    "GET /search": "",
    "GET /upload": "",
    "GET /upload/template.csv": "",
    "POST /upload": "",
    "GET /upload/review": "",
    "POST /upload/review": "",
    "POST /upload/remove-mapping": "",
    "GET /map": "",
    "POST /map": "",
    "GET /erase": "",
    "POST /erase/preview": "",
    "GET /erase/preview": "",
    "POST /erase": "",
    "GET /readmit": "",
    "POST /readmit": "",
    "POST /timeline": "",
    "GET /timeline": "",
    "GET /holds": "holds auditor",
    "POST /holds": "holds",
    "POST /holds/release": "holds",
    "GET /receipts": "auditor",
    "GET /receipt": "desk auditor",
    "GET /ledger": "auditor",
    "POST /ledger/check": "auditor",
    "POST /receipt/erase": "",
    "POST /receipt/look": "",
    "POST /receipt/check": "",
    "GET /receipt/retire": "",
    "POST /receipt/retire": "",
    "GET /receipt/purge": "",
    "POST /receipt/purge": "",
    "GET /certificate.json": "desk auditor",
    "GET /certificate.html": "desk auditor",
    "GET /certificates.zip": "desk",
    "GET /vendor-request": "",
    "GET /vendor-request.txt": "",
    "GET /export": "",
    "POST /export/download": "",
    "POST /person": "",
    "GET /person": "",
    "GET /reads": "",
    "GET /restrictions": "",
    "POST /restrictions": "",
    "POST /restrictions/lift": "",
    "POST /memories": "",
    "GET /memories": "",
    "POST /memories/preview": "",
    "GET /chosen-memories": "",
    "POST /memories/erase": "",
    "GET /memory": "",
    "POST /memory": "",
    "POST /mentions": "",
    "GET /mentions": "",
    "POST /mentions/review": "",
    "GET /requests/mentions": "",
    "GET /inferred": "",
    "POST /inferred": "",
    "GET /approvals": "holds",
    "GET /approval": "holds",
    "POST /approval/approve": "holds",
    "POST /approval/decline": "holds",
}
TOOLS = {
    "add": "write stores prefix",
    "search": "read write stores prefix",
    "timeline": "",
    "as_of": "",
    "verify": "read write auditor",
    "checkpoint": "read write auditor stores prefix",
    "evidence": "auditor",
    "forget": "",
    "requests": "desk prefix",
    "submit_request": "desk prefix",
    "run_request": "",
    "find_memories": "",
    "correct": "",
    "forget_memories": "",
    "restrict": "",
    "restrictions": "",
    "mentions": "",
    "reads": "",
    "approvals": "holds",
    "approve": "holds",
    "decline": "holds",
}


def tokens(ledger):
    """Return a token for each role, and an admin's with each limit, by the word that a row has for it."""
    access = Access(ledger)
    return {
        **{role.value: access.create(f"the {role}", role) for role in Role},
        "stores": access.create("stores", Role.ADMIN, stores=["main"]),
        "prefix": access.create("prefix", Role.ADMIN, subject_prefix="u"),
    }


def admitted(row):
    return {"admin", *row.split()}


def lines(app, root=""):
    return {
        f"{method} {each.path_format.removeprefix(root)}"
        for each in routes_of(app)
        for method in each.methods
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("site"), {}) as running:
        running.tokens = tokens(running.governor.ledger)
        running.app = Sidecar(running.governor, ServeSettings(), {}, Metrics())
        yield running


def test_every_route_page_and_tool_has_a_row(site):
    from quietus.cli.mcp import server

    assert {each for each in lines(site.app._api) if not each.startswith("HEAD")} == ROUTES.keys()
    assert lines(site.app._console, ROOT) == PAGES.keys()
    assert server.TOOLS.keys() == TOOLS.keys()


def test_each_route_refuses_each_role_and_limit_that_its_row_lacks(site):
    access = Access(site.governor.ledger)
    revoked = access.create("gone", Role.ADMIN)
    access.revoke("gone")
    with httpx.Client(base_url=site.url) as client:
        for line, row in ROUTES.items():
            request = re.sub(r"{\w+}", "u1", line).split()
            if row == OPEN:
                assert client.request(*request).status_code not in (401, 403), line
                continue
            for headers in [{}, bearer("wrong"), bearer(revoked), {"authorization": site.tokens["admin"]}]:
                response = client.request(*request, headers=headers)
                assert (response.status_code, response.json()["code"]) == (401, "unauthenticated"), line
                assert response.headers["www-authenticate"] == "Bearer"
            for who, token in site.tokens.items():
                # With a body, the token is checked at the door. Without one, FastAPI's dependency does it.
                for body in [{}] if who in admitted(row) else [{}, {"json": {}}]:
                    status = client.request(*request, headers=bearer(token), **body).status_code
                    assert status not in (401, 403, 500) if who in admitted(row) else status == 403, (
                        line,
                        who,
                    )


@pytest.mark.parametrize("who", [*Role, "stores", "prefix"])
def test_each_page_refuses_each_role_and_limit_that_its_row_lacks(site, who):
    with Browser(site.url) as browser:
        signed_in = browser.submit("/sign-in", token=site.tokens[who])
        assert signed_in.status_code == (200 if who in admitted(PAGES["GET "]) else 403)
        browser.cookies.delete(SESSION_COOKIE)
        browser.cookies.set(SESSION_COOKIE, sealed(site.governor.ledger, site.tokens[who], 2**40))
        csrf, browser.follow_redirects = hidden(browser.open("/sign-in"), "csrf"), False
        for line, row in PAGES.items():
            if row != OPEN:
                method, path = line.split(" ")
                status = browser.request(method, ROOT + path, data={"csrf": csrf}).status_code
                assert status not in (401, 403, 500) if who in admitted(row) else status == 403, line


def test_each_tool_refuses_each_role_and_limit_that_its_row_lacks(site, monkeypatch, capsys):
    from mcp import Client, StdioServerParameters, stdio_client

    def environment(who):
        return {"QUIETUS_MCP_TOKEN": site.tokens[who], "PYTHONPATH": str(Path(__file__).parents[1])}

    async def allowed(who):
        arguments = ["-m", "quietus.cli", "mcp", "--config", str(site.config)]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=environment(who))
        async with Client(stdio_client(server, sys.__stderr__)) as client:
            results = {name: await client.call_tool(name, {"unknown": 1}) for name in TOOLS}
        codes = {name: each.structured_content["error"]["code"] for name, each in results.items()}
        assert set(codes.values()) <= {"forbidden", "invalid_input"}
        return {name for name, code in codes.items() if code != "forbidden"}

    site.config.write_text(
        'ledger = "ledger"\n[stores.main]\nkind = "python"\nfactory = "kit.stores:Store"\n'
    )
    for who in sorted(site.tokens.keys() - {"admin"}):
        if expected := {name for name, row in TOOLS.items() if who in admitted(row)}:
            assert asyncio.run(allowed(who)) == expected, who
        else:
            monkeypatch.setenv("QUIETUS_MCP_TOKEN", site.tokens[who])
            assert run(["mcp", "--config", str(site.config)]) == 1
            assert "needs the role" in capsys.readouterr().err, who
