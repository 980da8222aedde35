"""Two pgvector stores at one address, and a Mem0 whose rows are older than the ledger."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from kit.mem0 import open_mem0, pgvector
from kit.sidecar import sidecar
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from quietus.adapters.inference import store_for
from quietus.governance import Governor
from quietus.wrap import governor, wrap

SECRET = "zanzibar"


@pytest.fixture
def logins(table, tmp_path):
    """Opens a Mem0 under one of two logins. Each has its own schema, and all share one history file."""
    url, name = table
    roles, opened = {each: f"{each}_{secrets.token_hex(4)}" for each in "ab"}, []
    with psycopg.connect(url, autocommit=True) as admin:
        for role in roles.values():
            admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'test'; CREATE SCHEMA AUTHORIZATION {role}")

        def open_as(login):
            vectors = pgvector(make_conninfo(url, user=roles[login], password="test"), name)
            opened.append(open_mem0(tmp_path / login, vectors=vectors, history=tmp_path / "history.db"))
            return opened[-1]

        open_as.run = lambda sql: admin.execute(sql.format(table=name, **roles))
        yield open_as
        for memory in opened:
            for store in filter(None, (memory.vector_store, memory._entity_store)):
                store.connection_pool.close()
        for role in roles.values():
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def add(memory, user_id="ada"):
    return memory.add(SECRET, user_id=user_id, infer=False)["results"][0]["id"]


def test_two_logins_with_their_own_schemas_are_two_places(logins, ledger):
    a, b = wrap(logins("a"), ledger=ledger), wrap(logins("b"), ledger=ledger)
    first, second = (governor(each).store_set.choose() for each in (a, b))
    assert first.store.location == second.store.location
    assert first.place != second.place
    add(a)
    kept = add(b)
    governor(b).close()
    assert not a.forget("ada").complete
    assert b.get(kept)
    assert wrap(logins("b"), ledger=ledger).forget("ada").complete


def test_replicas_agree_on_a_marker_that_no_read_shows_and_no_reset_drops(logins):
    replicas = [logins("a") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        [marker] = {store.marker for store in pool.map(store_for, replicas)}
    assert marker
    assert replicas[0].vector_store.list() == [[]]
    replicas[0].reset()
    assert store_for(logins("a")).marker == marker


def test_a_login_that_cannot_write_a_marker_has_none(logins, ledger):
    raw = logins("a")
    raw.vector_store.list()
    assert raw.entity_store.list()
    logins.run("REVOKE CREATE ON SCHEMA {a} FROM {a}")
    assert store_for(raw).marker is None
    memory = wrap(raw, ledger=ledger)
    add(memory)
    assert memory.forget("ada").complete


def test_a_table_under_row_security_has_no_marker(logins):
    raw = logins("a")
    assert store_for(raw).marker
    logins.run("ALTER TABLE {a}.{table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert store_for(raw).marker is None


def test_a_login_that_comes_to_reach_another_schema_is_not_verified(logins, ledger):
    memory, other = wrap(logins("a"), ledger=ledger), logins("b")
    add(memory)
    kept = add(other)
    logins.run("ALTER SCHEMA {a} RENAME TO old_{a}; ALTER SCHEMA {b} RENAME TO {a}")
    logins.run("GRANT ALL ON SCHEMA {a} TO {a}; GRANT ALL ON {a}.{table} TO {a}")
    assert "replaced_parts" in memory.forget("ada", timeout=1).downstream_error
    assert memory.get(kept)


@pytest.fixture
def elsewhere(tmp_path, ledger):
    with Governor(ledger, {"other": open_mem0(tmp_path / "other")}) as other:
        yield other


@pytest.fixture
def older(tmp_path):
    """A Mem0 with a memory of ada's and an empty history file, as a new replica has."""
    raw = open_mem0(tmp_path / "mem0")
    add(raw)
    with raw.db.connection:
        raw.db.connection.execute("DELETE FROM history")
    return raw


def verdicts(receipt):
    return {each.name: each.verdict for each in receipt.stores}


def test_a_store_with_older_rows_is_named_until_it_is_read(older, ledger, elsewhere):
    governor(wrap(older, ledger=ledger, name="service")).close()
    assert verdicts(elsewhere.forget("ada")) == {"other": "verified", "service": "unknown"}


def test_a_sidecar_with_another_store_names_the_one_with_older_rows(older, ledger, tmp_path, monkeypatch):
    governor(wrap(older, ledger=ledger, name="service")).close()
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        with sidecar(tmp_path, {"other": {**store, "history_db": server.history_db}}) as proxy:
            answer = httpx.post(
                f"{proxy.url}/v1/wrap/forget", json={"subject_id": "ada"}, headers=proxy.admin
            )
    named = {each["name"]: each["verdict"] for each in answer.json()["detail"]["stores"]}
    assert (answer.status_code, named) == (409, {"other": "verified", "service": "unknown"})


@pytest.mark.slow
def test_a_live_service_reads_its_older_rows_unasked_and_deletes_none(older, ledger, elsewhere):
    service, deadline = wrap(older, ledger=ledger, name="service"), time.monotonic() + 60
    while True:
        with elsewhere.ledger.read() as view:
            if view.facts_under("listener"):
                break
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert verdicts(elsewhere.forget("ada"))["service"] == "still_present"
    assert len(service.get_all(filters={"user_id": "ada"})["results"]) == 1
    assert elsewhere.forget("stranger").complete


def test_a_full_baseline_rules_out_strangers_but_not_those_with_only_chat_turns(older, ledger, elsewhere):
    older.add({"role": "assistant", "content": SECRET}, user_id="cy")
    with governor(wrap(older, ledger=ledger, name="service")) as service:
        assert service.baseline().complete
    assert elsewhere.forget("stranger").complete
    assert [elsewhere.forget(each).verdict for each in ("ada", "cy")] == ["unknown", "unknown"]


def test_a_store_that_was_empty_when_it_was_wrapped_holds_up_nobody(raw, ledger, elsewhere):
    with governor(memory := wrap(raw, ledger=ledger, name="service")):
        add(memory, "bob")
    assert elsewhere.forget("ada").complete
