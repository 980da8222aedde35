"""The self-hosted server's simulator, which is a real Mem0, behind the sidecar."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from kit.mem0 import files_holding, rows_in
from kit.sidecar import sidecar
from kit.simulators.mem0_server import ADMIN_KEY, MEMBER_KEY, Mem0ServerSimulator
from quietus.adapters.http.api import Api
from quietus.adapters.http.messages import Request
from quietus.adapters.mem0 import server as adapter
from quietus.wrap import InvalidSubjectError

SECRET = "Keeps a tapir in Tromso"


@pytest.fixture
def server(tmp_path):
    with Mem0ServerSimulator(tmp_path / "server") as simulator:
        yield simulator


@pytest.fixture
def start(server, tmp_path, monkeypatch):
    """Gives a governor, and a client whose requests go through its sidecar."""
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with ExitStack() as stack:

        def start(history_db=server.history_db, **config):
            store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
            store |= {"history_db": str(history_db)} if history_db else {}
            proxy = stack.enter_context(sidecar(tmp_path, {"main": store}, **config))
            client = httpx.Client(base_url=proxy.url, headers={"x-api-key": ADMIN_KEY})
            return proxy.governor, stack.enter_context(client)

        yield start


def add(client, text=SECRET, user_id="u1", **fields):
    body = {"messages": [{"role": "user", "content": text}], "user_id": user_id, **fields}
    return client.post("/memories", json=body)


def verdicts(receipt):
    return {copy.name: copy.verdict for copy in receipt.stores[0].copies}


def in_history_file(server, text=SECRET):
    return Path(server.history_db).name in files_holding(server.folder, text)


@pytest.mark.slow
def test_a_list_that_is_run_together_leaves_nothing_in_the_history_file(server, start):
    governor, client = start()
    for name in ("u1", "u2"):
        add(client, user_id=name).raise_for_status()
        governor.requests.submit(name, name)
    assert [each.receipt.verdict for each in governor.requests.run_together()] == ["verified"] * 2
    assert not in_history_file(server)


def test_with_the_history_file_nothing_is_left_and_others_keep_theirs(server, start):
    server.memory.add(f"{SECRET} since before the ledger", user_id="u1")
    server.memory.add("Also older", user_id="u10")
    governor, client = start()
    first = add(client, user_id=" u1 ").json()["results"][0]["id"]
    client.put(f"/memories/{first}", json={"text": f"{SECRET}, twice"}).raise_for_status()
    client.delete(f"/memories/{first}").raise_for_status()
    add(client, f"{SECRET} once", expiration_date="2001-01-01", infer=False).raise_for_status()
    assert in_history_file(server)
    receipt = governor.forget("u1")
    assert verdicts(receipt) == dict.fromkeys(["memories", "history", "messages", "file_bytes"], "verified")
    assert (receipt.complete, receipt.stores[0].copies[0].found_before) == (True, 2)
    assert {"entities", "request_log", "database_server_storage"} <= set(receipt.not_covered)
    assert not in_history_file(server)
    [kept] = client.get("/memories").json()["results"]
    assert [row["new_memory"] for row in client.get(f"/memories/{kept['id']}/history").json()] == [
        "Also older"
    ]
    assert [add(client, user_id=spelling).status_code for spelling in ("u1", "u1\n")] == [403, 403]


def test_without_the_history_file_nobody_is_verified_until_it_is_set(server, start):
    governor, client = start(None)
    add(client)
    receipt = governor.forget("u1")
    assert list(verdicts(receipt).values()) == ["verified", "still_present", "unknown", "unknown"]
    assert all("`history_db`" in copy.reason for copy in receipt.stores[0].copies[1:])
    assert governor.forget("never-seen").verdict == "unknown"
    assert in_history_file(server)
    assert start()[0].forget("u1").complete
    assert not in_history_file(server)


def test_a_missing_history_file_is_unknown_and_is_not_made(start, tmp_path):
    governor, client = start(tmp_path / "absent.db")
    add(client)
    receipt = governor.forget("u1", timeout=2)
    assert (receipt.verdict, "HistoryDbNotFound" in receipt.downstream_error) == ("unknown", True)
    assert not (tmp_path / "absent.db").exists()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["user", "assistant"], ids=["with a memory", "with chat turns only"])
def test_a_copy_of_the_history_file_is_neither_verified_nor_purged(server, start, tmp_path, role):
    server.memory.add([{"role": role, "content": SECRET}], user_id="u1")
    (stale := tmp_path / "stale").mkdir()
    governor, _ = start(shutil.copy(server.history_db, stale))
    before = rows_in(stale)
    receipt = governor.forget("u1")
    assert (receipt.verdict, "HistoryDbIsNotTheServers" in receipt.downstream_error) == ("unknown", True)
    assert rows_in(stale) == before
    assert in_history_file(server)


def test_history_of_unknown_ownership_is_unknown_until_it_is_purged(server, start):
    server.memory.delete(server.memory.add(SECRET, user_id="u1")["results"][0]["id"])
    governor, _ = start()
    assert verdicts(governor.forget("u1"))["history"] == "unknown"
    assert governor.purge_orphans() == {"main": 2}
    assert governor.forget("u1").verdict == "verified"
    assert not in_history_file(server)


@pytest.mark.slow
def test_more_memories_than_a_list_gives_are_all_erased(server, start):
    turns = [{"role": "user", "content": f"{SECRET} {n}"} for n in range(adapter.LONGEST_LIST + 5)]
    server.memory.add(turns, user_id="u1", infer=False)
    assert start()[0].forget("u1", timeout=150).complete
    assert not in_history_file(server)


@pytest.mark.slow
def test_a_server_that_keeps_the_memories_is_still_present(server, start):
    governor, client = start()
    add(client)
    server.deletes = False
    assert verdicts(governor.forget("u1", timeout=1))["memories"] == "still_present"


def test_a_dry_run_changes_no_byte(server, start):
    governor, client = start()
    add(client)
    before = Path(server.history_db).read_bytes()
    assert [copy.found for copy in governor.forget("u1", dry_run=True).stores[0].copies] == [1, 1, 1, 1]
    assert Path(server.history_db).read_bytes() == before


@pytest.mark.parametrize("target", ["/memories?user_id=u1", "/entities/user/u1"])
@pytest.mark.parametrize(
    ("on_delete", "verdict", "next_add"),
    [("observe", "still_present", 200), ("purge", "verified", 200), ("forget", "verified", 403)],
)
def test_the_servers_own_delete_gets_a_receipt(server, start, target, on_delete, verdict, next_add):
    governor, client = start(on_delete=on_delete)
    add(client)
    assert client.delete(target).status_code == 200
    governor.close()  # Waits for the receipt.
    assert [receipt.verdict for receipt in governor.receipts("u1")] == [verdict]
    assert in_history_file(server) == (verdict != "verified")
    assert add(start()[1]).status_code == next_add


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("DELETE", {"x-api-key": "wrong"}, 401),
        ("DELETE", {"x-api-key": MEMBER_KEY}, 403),
        ("GET", {"x-api-key": MEMBER_KEY, "x-http-method-override": "DELETE"}, 400),
    ],
)
def test_a_refused_caller_fences_purges_and_shreds_nothing(server, start, method, headers, status):
    governor, client = start(on_delete="forget")
    add(client)
    before, asked = rows_in(server.folder), len(server.requests)
    assert client.request(method, "/memories?user_id=u1", headers=headers).status_code == status
    assert ADMIN_KEY not in [key for _, _, key in server.requests[asked:]]
    assert (rows_in(server.folder), governor.receipts()) == (before, [])
    assert add(client).status_code == 200


def test_a_narrower_delete_leaves_history_that_an_erasure_still_finds(server, start):
    server.memory.add(SECRET, user_id="u1", run_id="r1")
    governor, client = start(on_delete="forget")
    assert "quietus-receipt" not in client.delete("/entities/run/r1").raise_for_status().headers
    assert governor.forget("u1").complete
    assert not in_history_file(server)


def test_an_update_by_id_is_fenced_even_for_a_memory_older_than_the_ledger(server, start):
    governor, client = start()
    governor.forget("u1")
    unseen = server.memory.add(SECRET, user_id="u1")["results"][0]["id"]
    assert client.put(f"/memories/{unseen}", json={"text": "more"}).status_code == 403


def test_the_wildcard_reaches_nobody(server, start):
    governor, client = start()
    refused = [
        add(client, user_id=" * "),
        client.delete("/memories?user_id=*&run_id=r"),
        client.delete("/entities/user/%2A"),
    ]
    assert [response.status_code for response in refused] == [422] * 3
    with pytest.raises(InvalidSubjectError):
        governor.forget(" * ")
    assert not server.requests


@pytest.mark.parametrize(
    ("line", "effect", "subjects"),
    [
        ("DELETE /memories?user_id=+u1&run_id=", "delete_subject", ("u1",)),
        ("DELETE /memories?user_id=u1&user_id=u2", "delete_subject", ("u2",)),
        ("DELETE /memories?user_id=u1&run_id=r", "delete", ("u1",)),
        ("DELETE /memories?user_id=u1&user_id=&agent_id=a", "delete", ()),
        ("DELETE /memories/?user_id=u1", "delete_subject", ("u1",)),
        ("DELETE /entities/user/a%40b.c", "delete_subject", ("a@b.c",)),
        ("DELETE /entities/agent/u1", "delete", ()),
        ("POST /reset", "reset", ()),
        ("POST /configure", "admin", ()),
        ("DELETE /api-keys/k", "admin", ()),
        ("POST /auth/login", None, None),
        ("POST /search", None, None),
        ("GET /requests", None, None),
    ],
)
def test_a_route_means_what_it_does_to_the_server(line, effect, subjects):
    method, target = line.split()
    path, _, query = target.partition("?")
    call = adapter.Mem0Server(Api("http://127.0.0.1", {}), None).call(Request(method, path, query, {}, b""))
    assert (call and call.effect, call and call.subjects) == (effect, subjects)


def answer_entities_with(server, status, body):
    answer = server.answer
    server.answer = lambda *request: (status, body) if request[1] == "/entities" else answer(*request)


@pytest.mark.parametrize(("memories", "complete"), [(9_999, True), (10_000, False)])
def test_a_baseline_is_incomplete_once_the_server_may_have_stopped_scanning(
    server, start, memories, complete
):
    answer_entities_with(server, 200, [{"id": "u1", "type": "user", "total_memories": memories}])
    baseline = start()[0].baseline()
    assert baseline.complete == complete
    assert ("TooManyMemoriesToListUsers" in str(baseline.stores[0].problems)) != complete


@pytest.mark.parametrize("status", [403, 404])
def test_a_server_that_does_not_list_its_users_has_a_baseline_of_the_known_ones(server, start, status):
    answer_entities_with(server, status, {"detail": "No."})
    governor, client = start()
    add(client)
    server.memory.add("Older", user_id="u2")
    [coverage] = governor.baseline().stores
    assert (coverage.scope != "everyone", coverage.subjects, coverage.problems) == (True, 1, [])
