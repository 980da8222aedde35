"""The real zep-cloud 4 SDK on a simulated Zep: wrapped and through the sidecar, sync and async."""

import asyncio
import inspect
import re
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import zep_cloud
from zep_cloud.client import AsyncZep, Zep
from zep_cloud.core.api_error import ApiError

from kit.sidecar import sidecar
from kit.simulators.zep_cloud4 import KEY, Cloud4
from quietus import governance
from quietus.adapters.zep.cloud4.routes import ROUTES
from quietus.governance.backoff import backoff_attempts
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import SubjectForgottenError, governor, wrap

BERLIN = [{"role": "user", "content": "Lives in Berlin."}]
REFUSED = (SubjectForgottenError, ApiError)
doors = pytest.mark.parametrize("door", ["wrap", pytest.param("sidecar", marks=pytest.mark.slow)])


@pytest.fixture
def zep(monkeypatch):
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    monkeypatch.setenv("ZEP_API_KEY", KEY)
    with Cloud4() as running:
        yield running


def sdk_at(url, sdk=Zep):
    http = (httpx.Client if sdk is Zep else httpx.AsyncClient)(verify=False)  # Loads no certificates.
    return sdk(api_key=KEY, base_url=f"{url}/api/v4", httpx_client=http)


def table(url, **settings):
    return {"main": {"kind": "zep-cloud", "url": url, "api_key_env": "ZEP_API_KEY", **settings}}


@pytest.fixture
def connect(zep, tmp_path):
    with ExitStack() as stack:

        def open_door(door="wrap", sdk=Zep):
            if door == "wrap":
                client = wrap(sdk_at(zep.url, sdk), ledger=tmp_path / "ledger")
                return client, governor(client)
            running = stack.enter_context(sidecar(tmp_path, table(zep.url)))
            return sdk_at(running.url, sdk), running.governor

        yield open_door


def fill(client, text="Lives in Berlin.", **named):
    user = client.user.create(**named)
    thread = client.thread.create(user_uuid=user.uuid_)
    client.thread.add_messages(thread.uuid_, messages=[{"role": "user", "content": text}] * 2)
    return user, thread


def remaining(receipt):
    return {copy.name for copy in receipt.stores[0].copies if copy.remaining}


def entries(keeper, kind):
    return [entry for entry in keeper.ledger.entries() if entry["type"] == kind]


async def done(answer):
    return await answer if inspect.isawaitable(answer) else answer


@doors
@pytest.mark.parametrize("sdk", [Zep, AsyncZep])
def test_a_user_is_recorded_erased_and_fenced(zep, connect, door, sdk):
    fill(sdk_at(zep.url), "Lives in Oslo.", user_id="u2")
    client, keeper = connect(door, sdk)
    zep.page = 1

    async def story():
        user = await done(client.user.create(user_id="u1"))
        thread = await done(client.thread.create(user_uuid=user.uuid_))
        writes = [
            lambda: client.thread.add_messages(thread.uuid_, messages=BERLIN),
            lambda: client.graph.episode.with_raw_response.add(user.graph_uuid, data="Left Berlin."),
            lambda: client.user.update(user.uuid_, first_name="Berlin"),
            lambda: client.graph.clone(user.graph_uuid, request={}),
        ]
        for write in writes:
            await done(write())
        receipt = await keeper.aforget("u1")
        for write in [*writes, lambda: client.user.create(user_id="u1")]:
            with pytest.raises(REFUSED, match="forgotten"):
                await done(write())
        return receipt

    receipt = asyncio.run(story())
    found = {copy.name: copy.found_before for copy in receipt.stores[0].copies}
    assert receipt.complete
    assert [name for name in found if found[name] is None] == [
        "messages",
        "thread_summaries",
        "document_summaries",
        "batch_items",
    ]
    assert (found["graphs"], found["episodes"]) == (2, 4)
    assert (zep.holds("Berlin"), len(zep.all("messages")), len(zep.all("edges"))) == (False, 2, 2)
    assert len({tuple(entry.subjects) for entry in entries(keeper, "write")}) == 1


@doors
def test_a_thread_older_than_the_ledger_meets_its_users_fence(zep, connect, door):
    client, keeper = connect(door)
    keeper.forget("u1")
    _, thread = fill(sdk_at(zep.url), user_id="u1")
    with pytest.raises(REFUSED, match="forgotten"):
        client.thread.add_messages(thread.uuid_, messages=BERLIN)


def test_a_user_without_an_id_is_the_subject_that_its_uuid_names(zep, connect):
    client, keeper = connect()
    (user, thread), (_, other) = fill(client), fill(client, "Lives in Oslo.")
    assert keeper.forget(user.uuid_).complete
    assert (zep.holds("Berlin"), zep.holds("Oslo")) == (False, True)
    client.thread.add_messages(other.uuid_, messages=BERLIN)
    with pytest.raises(SubjectForgottenError):
        client.thread.add_messages(thread.uuid_, messages=BERLIN)


@pytest.mark.slow
def test_the_uuid_of_a_user_with_an_id_neither_erases_it_nor_verifies(zep, connect):
    client, keeper = connect()
    user, _ = fill(client, user_id="u1")
    assert remaining(keeper.forget(user.uuid_, timeout=1)) == {"user"}
    assert len(zep.all("messages")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["u2#b?c%41 é", "x/../u2", ".."])
def test_an_odd_id_reaches_no_other_subject(zep, connect, subject):
    client, keeper = connect()
    fill(client, "Lives in Oslo.", user_id="u2")
    fill(client, user_id=subject)
    assert keeper.forget(subject).complete
    assert (zep.holds("Berlin"), zep.holds("Oslo")) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("ends", ["succeeded", "partial"])
@pytest.mark.parametrize(
    ("kind", "left"), [("threads", {"threads", "messages"}), ("edges", {"edges"}), ("users", {"user"})]
)
def test_what_the_users_delete_leaves_is_still_present_until_it_is_removed(zep, connect, ends, kind, left):
    client, keeper = connect()
    fill(client, user_id="u1")
    zep.keeps, zep.undeletable, zep.delete_ends = {kind}, {kind}, ends
    receipt = keeper.forget("u1", timeout=2)
    assert (receipt.verdict, remaining(receipt)) == ("still_present", left)
    zep.undeletable = set()
    assert keeper.forget("u1").complete
    assert not zep.holds("Berlin")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switch", "verdict"),
    [
        ({"delete_ends": "processing"}, "unknown"),
        ({"ingests": False}, "unknown"),
        ({"broken": {"/edges/list": (500, {})}}, "still_present"),  # Nothing is deleted without its ids.
        ({"broken": {"/batches": (404, {})}}, "unknown"),
        ({"broken": {"": (404, {})}}, "unknown"),
        ({"broken": {"/edges/list": (200, {"edges": [{"fact": "Berlin"}]})}}, "still_present"),
        ({"broken": {"/lookup": (200, b"")}}, "unknown"),
    ],
    ids=str,
)
def test_a_zep_that_has_not_shown_the_subject_gone_is_not_verified(zep, connect, switch, verdict):
    client, keeper = connect()
    zep.ingests = switch.get("ingests", True)
    fill(client, user_id="u1")
    vars(zep).update(switch)
    assert keeper.forget("u1", timeout=1.5).verdict == verdict


def test_a_waiting_batch_is_still_present_and_cannot_be_processed(zep, connect):
    client, keeper = connect()
    (user, _), (other, _) = fill(client, user_id="u1"), fill(client, "Lives in Oslo.", user_id="u2")
    batch = client.batch.create().uuid_
    items = [{"type": "graph_episode", "data": "Berlin", "user_uuid": each.uuid_} for each in (user, other)]
    client.batch.add_items(batch, items=items)
    assert remaining(keeper.forget("u1")) == {"batch_items"}
    for write in (lambda: client.batch.process(batch), lambda: client.batch.add_items(batch, items=items)):
        with pytest.raises(SubjectForgottenError):
            write()
    client.batch.delete(batch)
    assert keeper.forget("u1").complete
    assert zep.holds("Oslo")


@pytest.mark.parametrize(
    ("door", "ends", "verdict"),
    [
        ("wrap", "succeeded", "verified"),
        pytest.param("sidecar", "succeeded", "verified", marks=pytest.mark.slow),
        pytest.param("wrap", "processing", "unknown", marks=pytest.mark.slow),
    ],
)
def test_the_users_own_delete_gets_its_subject_a_receipt(zep, connect, door, ends, verdict):
    client, keeper = connect(door)
    user, _ = fill(client, user_id="u1")
    zep.delete_ends = ends
    client.user.delete(user.uuid_)
    first, *_, last = entries(keeper, "write")
    assert (last["effect"], last.subjects) == ("delete_subject", first.subjects)
    any(keeper.receipts("u1") for _ in backoff_attempts(time.monotonic() + 60))
    assert [receipt.verdict for receipt in keeper.receipts("u1")] == [verdict]


@pytest.mark.slow
@pytest.mark.parametrize("again", ["forget", "recheck"])
def test_a_delete_that_never_ends_is_not_verified_by_asking_again(zep, connect, again):
    client, keeper = connect()
    fill(client, user_id="u1")
    zep.delete_ends = "processing"
    assert keeper.forget("u1", timeout=1).verdict == "unknown"
    assert getattr(connect()[1], again)("u1", timeout=1).verdict == "unknown"
    for task in zep.all("tasks"):
        task["status"] = "succeeded"
    assert getattr(keeper, again)("u1").verdict == "verified"


@pytest.mark.slow
@pytest.mark.parametrize("door", ["wrap", "sidecar"])
def test_the_sdks_retries_are_one_write(zep, connect, door):
    client, keeper = connect(door)
    user = client.user.create(user_id="u1")
    zep.lost_replies = 2
    client.graph.episode.add(user.graph_uuid, data="Lives in Berlin.")
    assert sum(seen.target.endswith("/episodes") for seen in zep.seen) == 3
    assert [entry["op"].rpartition("/")[2] for entry in entries(keeper, "write")] == ["users", "episodes"]
    assert keeper.forget("u1", timeout=5).complete
    assert not zep.holds("Berlin")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "settings", "other", "hint"),
    [
        ("", {}, "v2", 3),
        ("/api/v4", {"api": 3}, "v2", 3),
        ("/api/v2", {}, "v4", 4),
        ("", {"api": 3}, "v4", 4),
    ],
)
def test_a_write_on_the_other_versions_routes_is_refused(zep, tmp_path, suffix, settings, other, hint):
    with sidecar(tmp_path, table(zep.url + suffix, **settings)) as running:
        refusal = httpx.post(f"{running.url}/api/{other}/threads/t/messages", json={"messages": BERLIN})
        httpx.post(f"{running.url}/api/{other}/{'users/list' if other == 'v4' else 'graph/search'}", json={})
    assert (refusal.status_code, f"api = {hint}" in refusal.text) == (400, True)
    assert [seen.target.split("/")[2] for seen in zep.seen if seen.method == "POST"] == [other]


def test_the_table_has_exactly_the_sdks_calls():
    source = "".join(path.read_text() for path in Path(zep_cloud.__file__).parent.rglob("raw_client.py"))
    calls = re.findall(r'httpx_client\.\w+\(\s+f?"([^"]+)",\s+method="(\w+)"', source)
    assert len(calls) == source.count("_client_wrapper.httpx_client.") > 300
    theirs = {re.sub("{.*?}", "{}", f"{method} /api/v4/{path}") for path, method in calls}
    assert sorted(re.sub("{.*?}", "{}", route.line) for route in ROUTES) == sorted(theirs)


def test_an_sdk_that_has_moved_its_connection_is_refused(zep, tmp_path):
    client = sdk_at(zep.url)
    del client._client_wrapper.httpx_client.httpx_client
    with pytest.raises(UnsupportedStoreError, match="sidecar"):
        wrap(client, ledger=tmp_path / "ledger")


@pytest.mark.slow
def test_it_conforms(zep):
    zep.page = 2
    assert governance.check_conformance(sdk_at(zep.url), writes=3) == []


def test_an_async_client_that_was_used_before_it_was_wrapped_is_placed_by_its_project(zep, tmp_path):
    async def run():
        client = sdk_at(zep.url, AsyncZep)
        await client.user.create(user_id="u1")
        keeper = governor(wrap(client, ledger=tmp_path / "ledger"))
        await client.user.create(user_id="u2")
        assert len(entries(keeper, "project")) == 1
        assert (await keeper.aforget("u1")).complete

    asyncio.run(run())
