import json
import os
import secrets
import subprocess
import sys
import tomllib
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
import tomli_w
from fastapi import FastAPI

from kit.sidecar import free_port, serve_asgi
from kit.stores import Gate, Store
from quietus.governance import SubjectForgottenError
from quietus.governance.auth import Access, UnauthenticatedError
from quietus.governance.config.deployment import Deployment
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl
from quietus.wrap import governor, wrap

NOTES = {"notes": {"kind": "python", "factory": "tenants_app:build"}}


def configure(**tenants):
    Path("quietus.toml").write_text(tomli_w.dumps({"tenants": tenants}))


@pytest.fixture
def two(quietus, location, request, monkeypatch):
    """Each tenant's wrapped client, as its factory built it."""
    other = (
        location.with_name("other") if isinstance(location, Path) else request.getfixturevalue("new_tenant")()
    )
    module, clients = types.ModuleType("tenants_app"), {}
    module.build = lambda: clients.setdefault(os.environ["QUIETUS_TENANT"], wrap(Store(), name="notes"))
    monkeypatch.setitem(sys.modules, "tenants_app", module)
    configure(a={"ledger": str(location), "stores": NOTES}, b={"ledger": str(other), "stores": NOTES})
    for name in "ab":
        assert quietus("init", "--tenant", name).status == 0
        quietus("forget", "nobody", "--dry-run", "--tenant", name)
    return types.SimpleNamespace(clients=clients, a=Ledger(location), b=Ledger(other))


def test_nothing_of_one_tenant_means_anything_in_another(quietus, two):
    for client in two.clients.values():
        client.add("likes tea", user_id="u1")
    a, b = ({s for entry in ledger.entries() for s in entry.subjects} for ledger in (two.a, two.b))
    assert (len(a), len(b), a & b) == (1, 1, set())

    hold = quietus("hold", "add", "u1", "--reason", "case", "--tenant", "b").out.strip()
    assert quietus("hold", "release", hold, "--tenant", "a").status != 0
    erased = quietus("forget", "u1", "--tenant", "a", "--json")
    assert (erased.status, quietus("forget", "u1", "--tenant", "b").status) == (0, 1)
    with pytest.raises(SubjectForgottenError):
        two.clients["a"].add("again", user_id="u1")
    two.clients["b"].add("again", user_id="u1")
    assert len(two.clients["b"].get_all(user_id="u1")["results"]) == 2

    Path("receipt").write_text(erased.out)
    checks = [quietus("verify-receipt", "receipt", "--key", each.verifier_key) for each in (two.a, two.b)]
    assert [each.status for each in checks] == [0, 1]
    assert quietus("receipts", "--tenant", "b", "--json").json == []

    token = quietus("token", "create", "app", "--tenant", "a").out.strip()
    assert Access(two.a).identify(token) == "app"
    with pytest.raises(UnauthenticatedError):
        Access(two.b).identify(token)

    Path("list.csv").write_text("reference,subject_id,received\nR-1,u7,2025-01-15\n")
    assert quietus("requests", "import", "list.csv", "--tenant", "a").status == 0
    assert [len(quietus("requests", "list", "--json", "--tenant", each).json) for each in "ab"] == [1, 0]


def test_a_write_goes_on_while_another_tenants_lock_is_held(two):
    gate = Gate()
    with ThreadPoolExecutor() as pool:
        holding = pool.submit(two.a.commit, lambda _: gate.wait())
        assert gate.reached.wait(30)
        two.clients["b"].add("likes tea", user_id="u1")
        assert not holding.done()
        gate.open()


@pytest.mark.slow
def test_a_role_granted_one_tenant_cannot_read_another(quietus, new_tenant):
    a, b = (PostgresUrl.parse(new_tenant()) for _ in "ab")
    role, password = f"role_{secrets.token_hex(4)}", secrets.token_hex(8)
    configure(a={"ledger": a.text}, b={"ledger": b.text})
    with psycopg.connect(a.conninfo, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
        try:
            assert quietus("init", "--tenant", "a", "--grant", role).status == 0
            assert quietus("init", "--tenant", "b").status == 0
            with pytest.raises(LedgerUnavailableError, match="may not use"):
                Ledger(b.with_parameters(user=role, password=password))
            with psycopg.connect(a.conninfo, user=role, password=password, autocommit=True) as connection:
                assert connection.execute(f"SELECT count(*) FROM {a.schema}.head").fetchone() == (1,)
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(f"SELECT * FROM {b.schema}.entries")
        finally:
            owner.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_tenant_takes_nothing_from_the_environment(quietus, monkeypatch, tmp_path):
    shared, own = make_keys(tmp_path / "shared"), make_keys(tmp_path / "own")
    outside = {
        "QUIETUS_LEDGER": "elsewhere",
        "QUIETUS_JOURNAL": "shared.journal",
        "QUIETUS_EXPECT_KEY": shared,
        "QUIETUS_SIGNING_KEY_FILE": "shared/signing.key",
        "QUIETUS_ROOT_KEY": Path("shared/root.key").read_text(),
        "QUIETUS_TENANT": "b",
    }
    for name, value in outside.items():
        monkeypatch.setenv(name, value)
    configure(a={"ledger": "a", "keys": "own", "journal": "a.journal"}, b={"ledger": "b"})
    assert quietus("init", "--tenant", "a").out.strip() == own
    assert quietus("init").out.strip() not in (own, shared, "")
    assert sorted(os.listdir()) == ["a", "a.journal", "b", "own", "quietus.toml", "shared"]
    assert {name: os.environ[name] for name in outside} == outside


@pytest.fixture
def apart(quietus, monkeypatch, tmp_path):
    """Two tenants with keys and journals of their own, in an environment that names a third ledger."""
    module = types.ModuleType("tenants_app")
    monkeypatch.setitem(sys.modules, "tenants_app", module)
    module.keys = {name: make_keys(tmp_path / f"{name}.keys") for name in "abc"}
    monkeypatch.setenv("QUIETUS_LEDGER", "c")
    monkeypatch.setenv("QUIETUS_JOURNAL", "c.journal")
    monkeypatch.setenv("QUIETUS_EXPECT_KEY", module.keys["c"])
    monkeypatch.setenv("QUIETUS_SIGNING_KEY_FILE", "c.keys/signing.key")
    monkeypatch.setenv("QUIETUS_ADMIN_TOKEN", "shared")
    configure(
        **{n: {"ledger": n, "keys": f"{n}.keys", "journal": f"{n}.journal", "stores": NOTES} for n in "ab"}
    )
    return module


def test_two_tenants_in_one_process_affect_neither_each_other_nor_the_environment(apart):
    before = dict(os.environ)
    deployments = {name: Deployment(tenant=name) for name in "ab"}
    ledgers = {name: deployments[name].ledger(create=True) for name in "ba"}
    assert dict(os.environ) == before
    for name, ledger in ledgers.items():
        assert (ledger.verifier_key, ledger.location.name) == (apart.keys[name], name)
        assert (ledger.journal.local_path.name, deployments[name].admin_token) == (f"{name}.journal", "")


def test_a_factorys_threads_and_children_find_its_tenant_while_another_is_opened(apart):
    seen, before = {}, dict(os.environ)

    def build():
        child = subprocess.check_output(["printenv", "QUIETUS_TENANT"], text=True).strip()
        with ThreadPoolExecutor() as pool:
            client = pool.submit(wrap, Store(), name="notes").result()
        ledger = governor(client).ledger
        seen[child] = ledger.verifier_key, ledger.journal.local_path.name
        return client

    apart.build = build
    with ThreadPoolExecutor() as pool:
        for opened in pool.map(lambda name: Deployment(tenant=name).governor(create=True), "ab"):
            opened.close()
    assert seen == {name: (apart.keys[name], f"{name}.journal") for name in "ab"}
    assert dict(os.environ) == before


def test_a_client_that_wraps_on_first_use_gets_the_commands_tenant(quietus, apart):
    keys, before = set(), dict(os.environ)

    class Lazy(Store):
        def get_all(self, user_id):
            keys.add(governor(wrap(Store(), name="notes")).ledger.verifier_key)
            return super().get_all(user_id=user_id)

    apart.build = Lazy
    assert quietus("init", "--tenant", "b").status == 0
    assert quietus("forget", "u1", "--dry-run", "--tenant", "b").status == 0
    assert (keys, dict(os.environ)) == ({apart.keys["b"]}, before)


def test_mcp_takes_a_tenants_token_from_its_own_variable_alone(quietus, two, monkeypatch):
    def refusal(*flags):
        ran = quietus("mcp", "--tenant", *flags)
        assert (ran.status, ran.out) == (2, "")
        return ran.err.splitlines()[-1]  # A password in the ledger's URL gets a warning first.

    a, b = (quietus("token", "create", "bot", "--tenant", name).out.strip() for name in "ab")
    tenants = tomllib.loads(Path("quietus.toml").read_text())["tenants"]
    configure(a={**tenants["a"], "mcp_token_env": "A_TOKEN"}, b=tenants["b"])
    monkeypatch.setenv("QUIETUS_MCP_TOKEN", a)
    assert "set A_TOKEN" in refusal("a")
    monkeypatch.setenv("A_TOKEN", b)
    assert "in one way" in refusal("a", "--name", "agent")
    assert quietus("mcp", "--tenant", "a").status == 1
    monkeypatch.setenv("QUIETUS_MCP_TOKEN", b)
    assert "mcp_token_env" in refusal("b")


def test_the_demo_is_not_served_as_a_tenant(quietus):
    configure(a={"ledger": "a"})
    assert quietus("serve", "--demo", "--tenant", "a").refused(2, "leave out --tenant")


def test_no_tenant_is_guessed(quietus):
    assert quietus("key", "--tenant", "a").refused(2, "there are none")
    configure(a={"ledger": "a"})
    assert quietus("init").refused(2, "choose one with --tenant")
    assert quietus("hold", "list", "--tenant", "c").refused(2, "choose from a")
    assert quietus("init", "--tenant", "").refused(2, "a tenant's name")
    assert quietus("init", "--tenant", "a", "--ledger", "b").refused(2, "leave out --ledger")
    assert quietus("serve", "--all-tenants").refused(2, "needs a `port`")
    assert quietus("serve", "--all-tenants", "--tenant", "a").refused(2, "neither --tenant")
    Path("quietus.toml").write_text('watch_days = 1\n[tenants.a]\nledger = "a"')
    assert quietus("init", "--tenant", "a").refused(2, "Move watch_days under")
    assert os.listdir() == ["quietus.toml"]


STORE = {"stores": {"main": {"kind": "http", "url": "http://127.0.0.1:1"}}}


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ({}, {"ledger": "./b/../a"}, "same ledger"),
        (
            {"ledger": "postgresql://one@127.0.0.1/q?tenant=x&keys=k1"},
            {"ledger": "postgres://two:pw@127.0.0.1:5432/q?keys=k2&tenant=x"},
            "same ledger",
        ),
        ({"keys": "k"}, {"keys": "k/"}, "same keys"),
        ({}, {"keys": "a"}, "same keys"),
        ({"journal": "j"}, {"journal": "./j"}, "same journal"),
        ({"admin_token_env": "T"}, {"admin_token_env": "T"}, "same token"),
        ({}, {"admin_token_env": "QUIETUS_ADMIN_TOKEN"}, "of this tenant's own"),
        ({"port": 8001}, {"port": 8001}, "same port"),
        ({"anchors": [{"folder": "x"}]}, {"anchors": [{"folder": "x"}]}, "same folder of anchors"),
        (STORE, STORE, "same store"),
    ],
)
def test_two_tenants_share_nothing(quietus, a, b, words):
    configure(a={"ledger": "a", **a}, b={"ledger": "b", **b})
    assert quietus("key", "--tenant", "a").refused(2, words)


@pytest.mark.slow
def test_all_tenants_are_served_each_on_its_own_port(quietus):
    upstream, added = FastAPI(), []
    upstream.post("/{tenant}/add")(lambda tenant: added.append(tenant) or {"id": "m1"})
    environment = {**os.environ, "A_TOKEN": "a" * 40, "QUIETUS_ADMIN_TOKEN": "s" * 40}
    with ExitStack() as stack:
        url = stack.enter_context(serve_asgi(upstream))
        tables = {
            name: {
                "ledger": name,
                "port": free_port(),
                "stores": {"m": {"kind": "http", "url": f"{url}/{name}"}},
            }
            for name in "ab"
        }
        configure(a={**tables["a"], "admin_token_env": "A_TOKEN"}, b=tables["b"])
        assert quietus("serve", "--tenant", "a").refused(2, "A_TOKEN must hold")
        command = [sys.executable, "-m", "quietus.cli", "serve", "--all-tenants", "--json"]
        process = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(process.terminate)
        lines = []
        while (line := process.stdout.readline()) not in ("}\n", ""):
            lines.append(line)
        served = json.loads("".join(lines) + "}")["tenants"]
        tokens = [environment["A_TOKEN"], served["b"]["admin_token"], environment["QUIETUS_ADMIN_TOKEN"]]
        client = stack.enter_context(httpx.Client(timeout=30))

        def call(name, token, route="add", method="POST"):
            body, headers = {"text": "t", "subject_id": "u1"}, {"authorization": f"Bearer {token}"}
            target = f"http://127.0.0.1:{tables[name]['port']}/v1/wrap/{route}"
            return client.request(method, target, json=body, headers=headers)

        assert [call("a", token).status_code for token in tokens] == [200, 401, 401]
        assert "/v1/wrap/add" in call("a", tokens[0], "metrics", "GET").text
        assert "/v1/wrap/add" not in call("b", tokens[1], "metrics", "GET").raise_for_status().text
        assert [call("b", token).status_code for token in tokens] == [401, 200, 401]
    assert (added, process.returncode) == (["a", "b"], 0)
