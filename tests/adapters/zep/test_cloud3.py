"""Erasure from a simulated Zep Cloud 3, and its Python and npm SDKs, each in a process of its own."""

import json
from pathlib import Path

import httpx
import pytest

from kit import node
from kit.overlays import overlay, run_cases
from kit.sidecar import sidecar
from kit.simulators.zep_cloud3 import KEY, SDK, Cloud3
from quietus.adapters.http.api import Api
from quietus.adapters.http.sdk import Slot
from quietus.adapters.zep.cloud3.store import ZepCloud3
from quietus.governance import Governor, check_conformance
from quietus.wrap import SubjectForgottenError
from quietus.wrap.transport import govern_transport

HEADERS = ZepCloud3.credentials(KEY)
HELLO = [{"role": "user", "content": "I live in Berlin."}]
TLS = httpx.create_ssl_context()  # Loading certificates for each client would take most of the time.
slow = pytest.mark.slow


class Caller:
    """An application that calls the API itself."""

    def __init__(self, zep):
        self.http = httpx.Client(base_url=f"{zep.url}/api/v2", headers=HEADERS, verify=TLS)

    def __call__(self, path, **body):
        return self.http.post(path, json=body).json()

    def fill(self, user="u1", thread="t1", messages=HELLO):
        self("users", user_id=user)
        self("threads", user_id=user, thread_id=thread)
        self(f"threads/{thread}/messages", messages=messages)


@pytest.fixture
def zep():
    with Cloud3() as running:
        yield running


@pytest.fixture
def store(zep):
    return ZepCloud3(Api(zep.url, HEADERS, Caller(zep).http))


@pytest.fixture
def keeper(store, tmp_path):
    return Governor(tmp_path, {"zep": store})


@pytest.fixture
def app(zep, keeper):
    caller = Caller(zep)
    govern_transport([Slot(caller, "http")], keeper)
    return caller


def remaining(receipt):
    return {copy.name for copy in receipt.stores[0].copies if copy.remaining}


def test_every_page_is_counted_and_what_the_delete_left_is_purged(zep, keeper):
    zep.page, zep.survives = 2, {"threads", "episodes", "node", "edge"}
    Caller(zep).fill(messages=HELLO * 5)
    Caller(zep).fill("u2", "t2", [{"content": "Paris"}])
    receipt = keeper.forget("u1")
    assert receipt.complete
    assert [copy.found_before for copy in receipt.stores[0].copies] == [
        1,
        1,
        None,
        5,
        5,
        5,
        5,
        None,
        None,
        None,
    ]
    assert not zep.holds("Berlin")
    assert [len(rows) for rows in zep.rows.values()] == [1] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "left"),
    [
        ("threads", {"threads", "messages"}),
        ("observation", {"observations"}),
        *(pytest.param(kind, {name}, marks=slow) for kind, name in [("node", "nodes"), ("edge", "edges")]),
        pytest.param("episodes", {"episodes"}, marks=slow),
        pytest.param("thread-summary", {"thread_summaries"}, marks=slow),
    ],
)
def test_what_outlives_the_user_and_cannot_be_deleted_is_still_present(zep, keeper, app, kept, left):
    app.fill()
    zep.survives, zep.fail = {kept}, {"DELETE /api/v2/(threads|graph)/.*": (500, {})}
    receipt = keeper.forget("u1", timeout=1)
    assert (receipt.verdict, remaining(receipt)) == ("still_present", left)


def test_a_thread_whose_user_went_before_the_ledger_is_found(zep, keeper):
    zep.page, zep.survives = 1, {"threads"}
    Caller(zep).fill("u2", "t2", [])
    Caller(zep).fill()
    Caller(zep).http.delete("users/u1")
    assert keeper.forget("u1").complete
    assert list(zep.threads) == ["t2"]


def test_a_reused_thread_id_is_left_to_its_new_owner(zep, store, keeper, app):
    store.settle_after = 0  # The thread's delete takes the episode that would show its ingestion's end.
    app.fill()
    app.http.delete("threads/t1")
    app.fill("u2")
    assert keeper.forget("u1").complete
    assert len(zep.threads["t1"]["messages"]) == len(zep.rows["episodes"]) == 1
    assert list(zep.users) == ["u2"]


def test_what_a_reused_thread_left_behind_is_its_new_owners(zep, keeper, app):
    zep.survives = {"episodes"}
    for user in ("u1", "u2"):
        app.fill(user)
        app.http.delete("threads/t1")
    keeper.forget("u1", timeout=0.5)
    assert [row["graph"] for row in zep.rows["episodes"].values()] == [("user", "u2")]


def test_a_draft_for_a_thread_that_has_a_new_owner_is_not_verified(zep, store, keeper, app):
    store.settle_after = 0
    app.fill()
    app(f"batches/{app('batches')['batch_id']}/items", items=[{"thread_id": "t1", "content": "Berlin"}])
    app.http.delete("threads/t1")
    app.fill("u2")
    assert "other_id" in keeper.forget("u1").downstream_error


@pytest.mark.parametrize("target", ["user", "graph"])
@pytest.mark.parametrize("lost", [False, pytest.param(True, marks=slow)])
def test_a_clone_is_still_present_until_it_is_deleted(zep, store, keeper, app, target, lost):
    app.fill()
    zep.lose_answers, store.settle_after = lost, 0 if lost else 300
    app("graph/clone", source_user_id="u1", **{f"target_{target}_id": "copy"})
    zep.lose_answers = False
    assert remaining(keeper.forget("u1")) == {"clones"}
    Caller(zep).http.delete("users/copy" if target == "user" else "graph/copy")
    assert keeper.forget("u1").complete
    assert not zep.holds("Berlin")


@pytest.mark.parametrize(("users", "left"), [(["u1"], set()), (["u1", "u2"], {"batch_items"})])
def test_a_draft_batch_is_fenced_and_deleted_only_if_it_is_all_theirs(zep, keeper, app, users, left):
    app.fill()
    batch = app("batches")["batch_id"]
    app(f"batches/{batch}/items", items=[{"user_id": user, "data": "Berlin"} for user in users])
    assert remaining(keeper.forget("u1")) == left
    assert zep.holds("Berlin") == bool(left)
    with pytest.raises(SubjectForgottenError):
        app(f"batches/{batch}/process")


@slow
@pytest.mark.parametrize("path", ["graph", "graph/add-fact-triple", "threads/t1/messages"])
def test_ingestion_that_has_not_ended_is_never_verified(zep, keeper, app, path):
    app.fill(messages=[{"content": "Hi"}])
    zep.lag = True
    app(path, user_id="u1", data="Berlin", fact="Berlin", messages=HELLO)
    assert keeper.forget("u1", timeout=1).verdict == "unknown"


def test_a_task_that_ends_partial_is_judged_by_the_read_back(zep, keeper, app):
    zep.task_end, zep.lie = "partial", True
    app("users", user_id="u1")
    app("graph/add-fact-triple", user_id="u1", fact="Berlin")
    assert remaining(keeper.forget("u1", timeout=1)) == {"user", "nodes", "edges", "observations"}


@slow
@pytest.mark.parametrize(
    ("line", "answer", "verdict"),
    [
        ("POST .*/edge/user/u1", (500, {}), "still_present"),  # Nothing is deleted without an inventory.
        ("GET .*/batches", (500, {}), "unknown"),
        ("POST .*/edge/user/u1", (200, {"edges": ["Berlin"]}), "still_present"),
        ("GET .*/threads/t1/messages", (200, {"page": "Berlin"}), "still_present"),
        (".*", (404, {}), "unknown"),
    ],
)
def test_a_read_that_proves_nothing_is_not_verified(zep, keeper, line, answer, verdict):
    Caller(zep).fill()
    zep.fail = {line: answer}
    assert keeper.forget("u1", timeout=1).verdict == verdict


@pytest.mark.parametrize(
    "odd", ["u1#x", "x/../u1", *(pytest.param(x, marks=slow) for x in ["u1?", "u%31", "ü {}"])]
)
def test_an_odd_id_erases_only_its_own_user(zep, store, keeper, odd):
    Caller(zep).fill()
    store.add("Paris", odd)
    assert keeper.forget(odd).complete
    assert (list(zep.users), zep.holds("Berlin"), zep.holds("Paris")) == (["u1"], True, False)


@slow
def test_the_adapter_conforms(zep, store):
    zep.page = 3
    assert check_conformance(store, writes=7) == []


@slow
def test_the_python_sdk_keeps_its_promises():
    # Version 4 has the same import name.
    run_cases(overlay(SDK), Path(__file__).with_name("cloud3_sdk_cases.py"), CI="true")


SESSION = """
import { ZepClient } from "@getzep/zep-cloud";
const zep = new ZepClient({ apiKey: process.env.KEY, baseUrl: `${process.env.URL}/api/v2` });
const seen = [], see = async (call) => seen.push(await call.catch((error) => error.statusCode));
await see(zep.user.add({ userId: "u1" }));
await see(zep.thread.create({ threadId: "t1", userId: "u1" }));
await see(zep.thread.addMessages("t1", { messages: [{ role: "user", content: "I live in Berlin." }] }));
await see(zep.graph.add({ userId: "u1", type: "text", data: "Works in Berlin." }));
await see(zep.graph.search({ userId: "u1", query: "Berlin" }));
await see(zep.thread.get("t1"));
await see(zep.user.delete("u1"));
await see(zep.user.get("u1"));
console.log(JSON.stringify(seen));
"""


@slow
def test_the_npm_sdk_sees_what_it_sees_without_quietus_until_the_fence(zep, tmp_path, monkeypatch):
    def session(url):
        ran = node.run(folder, "--input-type=module", "-e", SESSION, KEY=KEY, URL=url)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    folder = node.project(tmp_path / "node")
    monkeypatch.setenv("ZEP_API_KEY", KEY)
    table = {"kind": "zep-cloud", "url": f"{zep.url}/api/v2", "api_key_env": "ZEP_API_KEY"}
    with Cloud3() as bare, sidecar(tmp_path, {"zep": table}) as running:
        expected = session(bare.url)
        assert len(expected[4]["edges"]) == 2
        assert session(running.url) == expected
        assert running.governor.forget("u1").complete
        refusals = session(running.url)[:4]
        assert [entry["type"] for entry in running.governor.ledger.entries()].count("refusal") == 4
    assert all(400 <= status < 500 for status in refusals)
    assert not zep.holds("u1")
