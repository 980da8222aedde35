"""Scopes through the relay and HTTP, on hosted stores, and on PostgreSQL."""

import httpx
import pytest
from mem0 import MemoryClient

from kit.api import api_client
from kit.files.traces import secret
from kit.mem0 import open_mem0, rows_in, shut
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from kit.simulators.zep_accounts import Account3, Account4
from kit.stores import Store
from quietus.governance import Governor, LegalHoldError, SubjectForgottenError
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


def reasons(receipt):
    return {code for store in receipt.stores for code in store.reason_codes}


def remaining(receipt):
    return {copy.name for copy in receipt.stores[0].copies if copy.remaining}


def said(word):
    return [{"role": "user", "content": secret(word)}]


def test_a_store_without_scopes_says_so_and_loses_nothing(tmp_path):
    store = Store()
    store.add("tea", user_id="r1", run_id="r1")
    with Governor(tmp_path, {"notes": store}) as g:
        assert reasons(g.forget("r1", scope="run_id")) == {"cannot_filter"}
    assert store.rows


def test_the_fence_and_a_hold_bind_every_client_of_a_ledger(location, tmp_path):
    raw = open_mem0(tmp_path / "mem0")
    memory = wrap(raw, ledger=location)
    memory.add(secret("a"), user_id="ada", metadata={"tenant": "t1"})
    memory.add(secret("b"), user_id="ada", run_id="r2")
    with governor(memory), Governor(location, {"mem0": raw}) as other:
        other.holds.add("r2", scope="run_id", reason="case")
        assert other.forget("t1", scope="tenant").complete
        with pytest.raises(SubjectForgottenError):
            memory.add("more", user_id="bob", metadata={"tenant": "t1"})
        with pytest.raises(LegalHoldError):
            memory.delete_all(user_id="ada")
        assert other.ledger.verify().ok
    shut(raw)


def test_mem0s_server_through_the_relay(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        with (
            sidecar(tmp_path, {"main": store | {"history_db": str(server.history_db)}}) as proxy,
            httpx.Client(base_url=proxy.url, headers={"x-api-key": ADMIN_KEY}) as client,
        ):

            def add(word, **ids):
                return client.post("/memories", json={"messages": said(word), **ids})

            add("a", user_id="ada", run_id="r1"), add("b", run_id="r1")
            client.delete(f"/memories/{add('c', user_id='bob', run_id='r1').json()['results'][0]['id']}")
            other = add("other", user_id="ada", metadata={"org_id": "acme"}).json()["results"][0]["id"]
            g = proxy.governor
            assert g.forget("r1", scope="run_id", dry_run=True).people == ("ada", "bob")
            assert g.forget("r1", scope="run_id").complete
            assert [w for w in ("a", "b", "c", "other") if secret(w) in str(rows_in(server.folder))] == [
                "other"
            ]
            assert add("d", user_id="cy", run_id="r1").json()["code"] == "subject_forgotten"

            assert reasons(g.forget("acme", scope="org_id")) == {"cannot_filter"}
            assert client.get(f"/memories/{other}").json() is None
            key = add("e", user_id="ada").json()["results"][0]["id"]
            moved = client.put(f"/memories/{key}", json={"text": "f", "metadata": {"org_id": "acme"}})
            assert moved.json()["code"] == "subject_forgotten"


@pytest.mark.parametrize(
    ("field", "inside"), [("app_id", {"app_id": "7"}), ("org_id", {"metadata": {"org_id": 7}})]
)
def test_the_mem0_platform(tmp_path, field, inside):
    with Platform(survives=()) as platform:
        MemoryClient(KEY, platform.url).add(said("older"), user_id="bob", infer=False, **inside)
        client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path)
        with governor(client) as g:
            client.add(said("queued"), user_id="ada", **inside)
            client.add(said("other"), user_id="7")
            hold = g.holds.add("bob", reason="case")
            with pytest.raises(LegalHoldError):
                g.forget(7, scope=field)
            g.holds.release(hold.id)
            receipt = g.forget(7, scope=field)
            assert (receipt.complete, receipt.features["scope"]["people"]) == (True, 2)
            assert [row["user_id"] for row in platform.ours.memories.values()] == ["7"]
            assert ("app", "7") not in platform.ours.entities
            with pytest.raises(SubjectForgottenError):
                client.add(said("again"), user_id="ada", **inside)
            assert reasons(g.forget(7, scope="orgid")) == {"unknown_field"}


def test_the_vendor_is_asked_for_a_scopes_records_and_for_no_user(tmp_path):
    with Platform() as platform:
        client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path)
        with governor(client) as g:
            [row] = client.add(said("a"), user_id="ada", run_id="r1", infer=False)["results"]
            assert "history" in remaining(g.forget("r1", scope="run_id"))
            letter = g.vendor_request().text
    assert row["id"] in letter
    assert "User id" not in letter
    assert "Delete everything" not in letter


@pytest.fixture(params=[Account3, Account4])
def account(request, tmp_path):
    with request.param(tmp_path) as running:
        running.derive_only_facts()
        yield running


@pytest.mark.parametrize("older", [False, True])
def test_a_zep_thread_goes_with_the_facts_that_only_it_gave(account, older):
    if not older:
        account.govern()
    account.keep("edges", "nodes", "episodes")
    user, g = account.user("ada"), account.keeper
    thread, other = account.thread(user, "t1"), account.thread(user, "t2")
    account.chat(thread, "Berlin"), account.chat(other, "Oslo")
    account.http.get("tasks/none")
    if older:
        account.govern()
    assert g.forget(thread, scope="thread_id", dry_run=True).people == ("ada",)
    hold = g.holds.add(thread, scope="thread_id", reason="case")
    with pytest.raises(LegalHoldError):
        g.forget("ada")
    g.holds.release(hold.id)
    receipt = g.forget(thread, scope="thread_id")
    assert receipt.complete, receipt.downstream_error
    assert (account.zep.holds("Berlin"), account.zep.holds("Oslo")) == (False, True)
    with pytest.raises(SubjectForgottenError):
        account.chat(thread, "Paris")
    account.chat(other, "Rome")
    assert g.recheck(thread, scope="thread_id").complete
    assert reasons(g.forget("r1", scope="run_id")) == {"cannot_filter"}


def test_a_shared_zep_graph_goes_with_what_its_delete_leaves(account):
    def add(graph, text):
        if isinstance(account, Account3):
            return account.post("graph", graph_id=graph, type="text", data=text)
        return account.post(f"graphs/{graph}/episodes", data=text)

    def create(name):
        is_3 = isinstance(account, Account3)
        return (
            account.post("graph/create", graph_id=name)["graph_id"]
            if is_3
            else account.post("graphs")["uuid"]
        )

    account.govern(), account.keep("edges")
    graph = create("g1")
    add(graph, "Berlin"), add(create("g2"), "Oslo")
    receipt = account.keeper.forget(graph, scope="graph_id")
    assert receipt.complete, receipt.downstream_error
    assert (account.zep.holds("Berlin"), account.zep.holds("Oslo")) == (False, True)
    with pytest.raises(SubjectForgottenError):
        add(graph, "Paris")


def test_over_http(tmp_path):
    raw = open_mem0(tmp_path / "mem0")
    raw.add(secret("a"), user_id="ada", run_id="r1"), raw.add(secret("b"), user_id="r1")
    asked = {"subject_id": "r1", "scope": "run_id"}
    with api_client(tmp_path, {"mem0": raw}) as api:
        assert api.post("/forget/r1?scope=run_id&dry_run=true").json()["people"] == ["ada"]
        hold = api.post("/holds", json=asked | {"reason": "case"}).json()
        assert api.post("/forget", json=asked).status_code == 423
        api.delete(f"/holds/{hold['id']}")
        first, again = (api.post("/forget", json=asked, headers={"idempotency-key": "k"}) for _ in range(2))
        assert (first.status_code, first.json()["scope"]["field"]) == (200, "run_id")
        assert again.json() == first.json()
        assert api.post("/recheck/r1?scope=run_id").json()["verdict"] == "verified"
        assert len(api.post("/receipts", json=asked).json()) == 2
        assert api.post("/timeline", json=asked).json()[-1]["type"] == "receipt"
        assert api.post("/readmit/r1").json() == {"readmitted": False}
        assert api.post("/readmit", json=asked).json() == {"readmitted": True}
        assert api.post("/forget", json=asked | {"scope": "run id"}).json()["code"] == "invalid_input"
    assert raw.get_all(filters={"user_id": "r1"})["results"]
    shut(raw)
