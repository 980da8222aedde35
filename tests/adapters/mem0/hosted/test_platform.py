"""Mem0's real Python SDK on a simulated Platform: wrapped and through the sidecar, sync and async.

Set MEM0_OPENAPI to `docs/openapi.json` of Mem0's repository, and each test also holds the simulator's
replies and the route table to that file.
"""

import asyncio
import inspect
import json
import os
import re
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import jsonschema_rs
import pytest
from mem0 import AsyncMemoryClient, MemoryClient
from mem0.exceptions import MemoryError as Mem0Error

from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, OTHER_KEY, SECOND_KEY, Platform
from quietus.adapters.calls import Effect
from quietus.adapters.http.api import Api
from quietus.adapters.http.messages import Request
from quietus.adapters.http.routes import Route, RouteTable
from quietus.adapters.mem0.platform.routes import ROUTES
from quietus.adapters.mem0.platform.store import Mem0Platform
from quietus.governance import Governor
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import InvalidSubjectError, SubjectForgottenError, governor, wrap

ADD, U1 = "POST /v3/memories/add/", {"user_id": "u1"}
sdks = pytest.mark.parametrize("sdk", [MemoryClient, AsyncMemoryClient])
doors = pytest.mark.parametrize("door", ["wrap", "sidecar"])


@pytest.fixture
def platform():
    with Platform(survives=()) as running:
        yield running
    if path := os.environ.get("MEM0_OPENAPI"):
        check_against(json.loads(Path(path).read_text(), object_hook=with_nulls), running)


def with_nulls(schema):
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


def check_against(openapi, platform):
    """Profiles, and some refusals, are not in the file."""
    operations = {
        f"{method.upper()} {path}": operation["responses"]
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
        if method != "parameters"
    }
    for method, path in (line.split() for line in operations if not line.startswith("GET")):
        assert ROUTES.match(method, re.findall("[^/]+", path)), f"no route for {method} {path}"
    table = RouteTable(Route(line, Effect.READ) for line in operations)
    for method, path, status, reply in [] if platform.fail else platform.requests:
        if match := table.match(method, re.findall("[^/]+", path)):
            responses = operations[match[0].line]
            assert status >= 400 or str(status) in responses
            for content in responses.get(str(status), {}).get("content", {}).values():
                jsonschema_rs.validate({**content["schema"], "components": openapi["components"]}, reply)
        else:
            assert "/profile" in path, f"{method} {path} is not in the file"


@pytest.fixture
def bare(platform):
    return MemoryClient(KEY, platform.url)


@pytest.fixture
def connect(platform, tmp_path, monkeypatch):
    """A governed client, and its governor."""
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    with ExitStack() as stack:

        def open_door(door="wrap", sdk=MemoryClient, **policy):
            if door == "wrap":
                client = wrap(sdk(KEY, platform.url), ledger=tmp_path / "ledger", **policy)
                return client, governor(client)
            store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_API_KEY"}
            running = stack.enter_context(sidecar(tmp_path, {"main": store}, **policy))
            return sdk(KEY, running.url), running.governor

        yield open_door


async def done(answer):
    return await answer if inspect.isawaitable(answer) else answer


def writes(keeper):
    return [entry for entry in keeper.ledger.entries() if entry["type"] == "write"]


def remaining(receipt):
    return {copy.name for store in receipt.stores for copy in store.copies if copy.remaining}


def fill(client, subject="u1"):
    client.add("Lives in Berlin.", user_id=subject)
    client.add("Left Berlin.", user_id=subject, run_id="r", infer=False, expiration_date="2020-01-01")
    client.generate_profile(subject)
    client.create_memory_export({}, filters={"user_id": subject})


async def session(client):
    seen = []

    async def see(method, *args, **kwargs):
        try:
            seen.append(await done(method(*args, **kwargs)))
        except Mem0Error as error:
            seen.append((type(error), str(error)))

    for text in ("tea", "teal", "team"):
        await see(client.add, text, **U1)
    await see(client.search, "tea", filters=U1)
    a, b, c = (row["id"] for row in seen[-1]["results"])
    await see(client.update, a, text="coffee")
    await see(client.batch_update, [{"memory_id": b, "text": "blue"}])
    await see(client.feedback, a, "positive")
    await see(client.batch_delete, [{"memory_id": b}])
    await see(client.delete, c)
    await see(client.delete, c)
    await see(client.history, a)
    await see(client.project.update, custom_instructions="Be brief.")
    await see(client.get_all, filters=U1)
    await see(client.delete_all, **U1)
    await see(client.get_all, filters=U1)
    return seen


@sdks
@doors
def test_the_sdk_sees_what_it_sees_without_quietus(connect, door, sdk):
    client, keeper = connect(door, sdk)
    with Platform(survives=()) as alone:
        assert asyncio.run(session(client)) == asyncio.run(session(sdk(KEY, alone.url)))
    recorded = writes(keeper)
    effects = ["write"] * 3 + ["update"] * 3 + ["delete"] * 3 + ["admin", "delete_subject"]
    assert [entry["effect"] for entry in recorded] == effects
    assert len({tuple(entry.subjects) for entry in recorded if entry["effect"] != "admin"}) == 1
    assert [receipt.kind for receipt in keeper.receipts("u1")] == ["store_delete"]


@pytest.mark.slow
@sdks
@doors
def test_forget_waits_for_a_queued_add_and_then_fences(connect, platform, door, sdk):
    client, keeper = connect(door, sdk)
    platform.lag = 0.2

    async def story():
        await done(client.add("Lives in Berlin.", **U1))
        receipt = await keeper.aforget("u1")
        with pytest.raises(SubjectForgottenError if door == "wrap" else Mem0Error, match="forgotten"):
            await done(client.add("Again.", **U1))
        return receipt

    receipt = asyncio.run(story())
    assert (receipt.complete, receipt.stores[0].copies[0].found_before) == (True, 1)
    assert not platform.ours.holds("Berlin")
    assert platform.count(ADD) == 1
    assert sum(entry["type"] == "refusal" for entry in keeper.ledger.entries()) == 1


def test_an_add_that_is_still_queued_is_not_verified(connect, platform):
    client, _ = connect()
    platform.lag = 60
    client.add("Lives in Berlin.", **U1)
    assert "unsettled_write" in client.forget("u1", timeout=0.5).downstream_error


@pytest.mark.parametrize("subject", ["u1", "a#b?c%41 é@x&y"])
def test_forget_reads_every_class_to_its_last_page_and_spares_others(connect, platform, bare, subject):
    client, _ = connect()
    platform.page = 1
    bare.add("Lives in Oslo.", user_id="u2")
    fill(client, subject)
    receipt = client.forget(subject)
    found = {copy.name: copy.found_before for copy in receipt.stores[0].copies}
    assert found == {
        "memories": 2,
        "merged_memories": 0,
        "unlisted_memories": 0,
        "profile": 1,
        **dict.fromkeys(["entity", "exports", "history", "events"]),
    }
    assert receipt.complete
    assert (platform.ours.holds("Berlin"), platform.ours.holds("Oslo")) == (False, True)
    assert list(platform.ours.entities) == [("user", "u2"), ("run", "r")]


def test_a_user_whose_id_no_path_can_hold_is_deleted_by_number(connect, platform):
    client, _ = connect()
    client.add("Lives in Berlin.", user_id="team/u1")
    assert client.forget("team/u1").complete
    assert not platform.ours.entities


@pytest.mark.parametrize("survivor", ["history", "entity", "profile", "exports", "events"])
def test_a_copy_that_survives_is_still_present(connect, platform, bare, survivor):
    platform.survives, platform.page = {survivor}, 1
    bare.add("Lives in Oslo.", user_id="u2")
    fill(bare)
    receipt = connect()[0].forget("u1", timeout=1)
    assert (receipt.verdict, remaining(receipt)) == ("still_present", {survivor})
    assert ("Ask Mem0" in receipt.downstream_error) == (survivor not in ("entity", "profile"))


def test_the_history_of_a_memory_deleted_before_the_ledger_is_found(connect, platform, bare):
    platform.survives = {"history"}
    bare.delete(bare.add("Lives in Berlin.", infer=False, **U1)["results"][0]["id"])
    assert remaining(connect()[0].forget("u1")) == {"history"}


def test_what_a_users_chat_left_under_the_agent_is_erased(connect, platform):
    client, _ = connect()
    client.add("Speaks tersely.", agent_id="bot")
    client.add([{"role": "assistant", "content": "So you live in Berlin."}], agent_id="bot", **U1)
    assert client.forget("u1").complete
    assert [row["memory"] for row in platform.ours.memories.values()] == ["Speaks tersely."]


def test_a_store_that_lies_is_still_present(connect, platform):
    client, _ = connect()
    client.add("Lives in Berlin.", **U1)
    platform.lie = True
    assert "memories" in remaining(client.forget("u1", timeout=3))


@pytest.mark.parametrize(
    ("line", "answer", "verdict"),
    [
        ("POST /v3/memories/", (404, {}), "unknown"),
        ("POST /v3/memories/", (200, {"count": 2, "next": None, "results": []}), "still_present"),
        ("POST /v3/memories/", (200, {"memories": ["Berlin"]}), "still_present"),
        ("GET .*/history/", (200, {"rows": ["Berlin"]}), "still_present"),
        ("GET /v1/memories/[^/]{36}/", (200, None), "unknown"),
        ("GET /v2/entities/user/u1/", (429, {}), "unknown"),
        ("GET .*/profile/", (200, {"about": "Berlin"}), "still_present"),
        ("POST /v1/exports/get/", (500, {}), "unknown"),
        ("GET /v1/events/", (403, {}), "unknown"),
        ("GET /v1/events/", (200, {}), "unknown"),
        (
            "GET /v1/events/",
            (200, {"count": 2, "next": None, "results": [{"id": 1, "payload": {}}]}),
            "unknown",
        ),
    ],
)
def test_a_failed_or_strange_read_is_never_empty(connect, platform, line, answer, verdict):
    client, _ = connect()
    client.add("Lives in Berlin.", infer=False, **U1)
    client.forget("u1")
    platform.fail = {line: answer}
    receipt = governor(client).recheck("u1", timeout=0.5)
    assert receipt.verdict == verdict


@pytest.mark.slow
@doors
@pytest.mark.parametrize(
    ("mode", "kind", "left"),
    [("observe", "store_delete", {"entity"}), ("purge", "store_delete", set()), ("forget", "erasure", set())],
)
def test_on_delete_says_what_else_the_stores_own_delete_does(connect, door, mode, kind, left):
    client, keeper = connect(door, on_delete=mode)
    client.add("Lives in Berlin.", infer=False, **U1)
    client.delete_all(**U1)
    receipt = filed(keeper)
    assert (receipt.kind, remaining(receipt), receipt.verdict == "verified") == (kind, left, not left)
    assert keeper.readmit("u1") == (mode == "forget")


def filed(keeper):
    deadline = time.monotonic() + 20
    while not (receipts := keeper.receipts("u1")) and time.monotonic() < deadline:
        time.sleep(0.05)
    (receipt,) = receipts
    return receipt


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0, 2.3])
def test_a_receipt_is_named_in_headers_or_else_filed_later(connect, platform, lag):
    client, keeper = connect("sidecar")
    client.add("Lives in Berlin.", infer=False, **U1)
    platform.lag = lag
    headers = client.client.delete("/v2/entities/user/u1/").headers
    receipt = filed(keeper)
    named = (headers.get("quietus-receipt"), headers.get("quietus-verdict"))
    assert receipt.verdict == "verified"
    assert named == ((None, None) if lag else (receipt.certificate.certificate_id, "verified"))


@pytest.mark.slow
@pytest.mark.parametrize(("key", "status"), [("m0-wrong", 401), (OTHER_KEY, 200), (SECOND_KEY, 200)])
def test_only_a_key_to_our_project_has_a_say_over_it(connect, platform, key, status):
    client, keeper = connect("sidecar", on_delete="forget")
    client.add("Lives in Berlin.", infer=False, **U1)
    answer = client.client.delete("/v1/memories/?user_id=u1", headers={"authorization": f"Token {key}"})
    ours = key == SECOND_KEY
    assert answer.status_code == status
    assert (status == 200 and filed(keeper).complete) == ours
    assert (keeper.readmit("u1"), platform.ours.holds("Berlin")) == (ours, not ours)


@pytest.mark.parametrize(
    ("key", "verdict"), [("m0-wrong", "unknown"), (OTHER_KEY, "unknown"), (SECOND_KEY, "verified")]
)
def test_a_configured_key_proves_only_its_own_project(connect, platform, key, verdict):
    client, keeper = connect()
    client.add("Lives in Berlin.", infer=False, **U1)
    store = Mem0Platform(Api(platform.url, Mem0Platform.credentials(key)))
    assert Governor(keeper.ledger, {"main": store}).forget("u1", timeout=1).verdict == verdict


def test_a_narrower_delete_names_whom_it_reaches_and_leaves_the_rest(connect, platform, bare):
    for subject, run in [("u1", "r"), ("u1", "s"), ("u2", "r"), ("u3", "t")]:
        bare.add(f"{subject}{run}", user_id=subject, run_id=run)
    client, keeper = connect(on_delete="forget")
    client.delete_all(user_id="u1", run_id="x")
    client.delete_all(run_id="r")
    client.delete_users(run_id="t")
    assert [len(entry.subjects) for entry in writes(keeper)] == [1, 2, 1]
    assert "anybody" not in {subject for entry in writes(keeper) for subject in entry.subjects}
    assert [row["memory"] for row in bare.get_all(filters=U1)["results"]] == ["u1s"]
    assert not keeper.receipts()


def test_a_wildcard_is_refused_and_a_fence_covers_filters_and_objects(connect, platform, bare):
    client, _ = connect()
    for call in (partial(client.add, "x"), client.delete_all, client.delete_users):
        with pytest.raises(InvalidSubjectError):
            call(user_id="*")
    client.forget("u1")
    stray = bare.add("Written past the gate.", infer=False, **U1)["results"][0]["id"]
    for call in (
        partial(client.add, "x", filters=U1),
        partial(client.create_memory_export, {}, filters={"AND": [{"user_id": {"in": ["u2", "u1"]}}]}),
        partial(client.generate_profile, "u1"),
        partial(client.batch_update, [{"memory_id": stray, "text": "x"}]),
        partial(client.feedback, stray, "negative"),
    ):
        with pytest.raises(SubjectForgottenError):
            call()


@pytest.mark.parametrize(
    ("query", "effect", "subjects"),
    [
        ("user_id=u1", Effect.DELETE_SUBJECT, ("u1",)),
        ("filters={'user_id': 'u1'}", Effect.DELETE_SUBJECT, ("u1",)),
        ('filters={"AND": [{"user_id": "u1"}, {"run_id": "r"}]}', Effect.DELETE, ("u1",)),
        ('user_id=u1&metadata={"user_id": "u2"}', Effect.DELETE, ("u1",)),
        ("user_id=u1&user_id=u2", Effect.DELETE, ("u1", "u2")),
        ("user_id=u1&filters=(", Effect.DELETE, ("u1",)),
        ("user_id=", Effect.DELETE, ()),
        ("", Effect.DELETE, ()),
    ],
)
def test_only_a_delete_of_one_user_and_nothing_else_is_of_a_whole_subject(query, effect, subjects):
    call = ROUTES.call(Request("DELETE", "/v1/memories/", query, {}, b""), str)
    assert (call.effect, call.subjects) == (effect, subjects)


@sdks
def test_the_common_forms_and_the_doctor_work(connect, sdk):
    client, keeper = connect(sdk=sdk)
    assert [checkup.problem for checkup in keeper.doctor()] == [None]

    async def story():
        await done(client.add("Lives in Berlin.", subject_id=7))
        return await done(client.search("Berlin", subject_id=7))

    client, keeper = connect(sdk=sdk)
    assert [row["user_id"] for row in asyncio.run(story())["results"]] == ["7"]
    assert len(writes(keeper)) == 2


def test_a_shared_httpx_client_is_not_governed_and_a_proxy_mount_is(platform, tmp_path):
    shared = httpx.Client(proxy=platform.url)
    client = wrap(MemoryClient(KEY, platform.url, shared), ledger=tmp_path / "ledger")
    client.forget("u1")
    with pytest.raises(SubjectForgottenError):
        client.add("x", **U1)
    assert shared.post("/v3/memories/add/", json={"messages": [], **U1}).status_code == 200
    assert not writes(governor(client))


def test_an_sdk_that_has_moved_its_connection_is_refused(bare):
    bare.project._connection = bare.project.__dict__.pop("_client")
    with pytest.raises(UnsupportedStoreError, match="sidecar"):
        wrap(bare)


@sdks
def test_every_public_method_takes_a_known_route_through_the_gate(connect, platform, sdk):
    client, keeper = connect(sdk=sdk)
    platform.fail = {"(?!GET /v1/entities/$).*": (400, {})}
    platform.ours.entities["agent", "a"] = {"id": "1", "type": "agent", "name": "a"}
    given = {"memories": [], "text": "x", "custom_instructions": "x", "role": "READER"}
    special = {"update": {"text": "x"}, "delete_all": {"run_id": "r"}}

    async def call_all():
        for owner in (client, client.project):
            for name, method in inspect.getmembers(owner.__class__, inspect.isfunction):
                if name.startswith("_") or name == "chat":
                    continue
                arguments = {
                    key: given.get(key, "x")
                    for key, each in list(inspect.signature(method).parameters.items())[1:]
                    if key in given or (each.default is each.empty and each.kind is not each.VAR_KEYWORD)
                }
                before = len(platform.requests)
                with suppress(Mem0Error):
                    await done(
                        getattr(owner, name)(**arguments, **special.get(name, {}) if owner is client else {})
                    )
                assert len(platform.requests) > before, name

    asyncio.run(call_all())
    sent = [(method, path) for method, path, *_ in platform.requests if method != "GET"]
    routes = [ROUTES.match(method, re.findall("[^/]+", path)) for method, path in sent]
    assert [line for line, route in zip(sent, routes, strict=True) if not route] == []
    changes = [route.line for route, _ in routes if route.effect is not Effect.READ]
    assert [entry["op"] for entry in writes(keeper)] == changes
