"""The real zep-cloud 3 on the simulator. `test_cloud3.py` runs these with that version on the path."""

import asyncio
import inspect
import re
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import pytest
import zep_cloud
from zep_cloud import AsyncZep, BatchAddItem, Message, Zep
from zep_cloud.core.api_error import ApiError

from kit.sidecar import sidecar
from kit.simulators.zep_cloud3 import KEY, SDK, Cloud3
from quietus.adapters.calls import Effect
from quietus.adapters.zep.cloud3.store import ZepCloud3
from quietus.governance import check_conformance
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import SubjectForgottenError, governor, wrap

HELLO = [Message(role="user", content="I live in Berlin.")]
doors = pytest.mark.parametrize("door", ["wrap", "sidecar"])


@pytest.fixture
def zep(monkeypatch):
    assert f"zep-cloud=={version('zep-cloud')}" == SDK
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    monkeypatch.setenv("ZEP_API_KEY", KEY)
    with Cloud3() as running:
        yield running


@pytest.fixture
def connect(zep, tmp_path):
    with ExitStack() as stack:

        def open_door(door, sdk=Zep):
            if door == "wrap":
                client = wrap(client_of(zep, sdk), ledger=tmp_path / "ledger")
                return client, governor(client)
            table = {"kind": "zep-cloud", "url": f"{zep.url}/api/v2", "api_key_env": "ZEP_API_KEY"}
            running = stack.enter_context(sidecar(tmp_path, {"zep": table}))
            return client_of(running, sdk), running.governor

        yield open_door


def client_of(server, sdk=Zep):
    return sdk(api_key=KEY, base_url=f"{server.url}/api/v2")


async def done(answer):
    return await answer if inspect.isawaitable(answer) else answer


async def scenario(client):
    seen = [
        await done(client.user.add(user_id="u1")),
        await done(client.thread.create(thread_id="t1", user_id="u1")),
        await done(client.thread.add_messages("t1", messages=HELLO)),
        (await done(client.thread.with_raw_response.add_messages_batch("t1", messages=HELLO))).data,
        await done(client.graph.add(user_id="u1", type="text", data="Works in Berlin.")),
        batch := await done(client.batch.create()),
    ]
    item = BatchAddItem(type="graph_episode", user_id="u1", data="Born in Berlin.")
    return [
        *seen,
        await done(client.batch.add(batch.batch_id, items=[item])),
        await done(client.batch.process(batch.batch_id)),
        edges := await done(client.graph.edge.get_by_user_id("u1")),
        await done(client.graph.edge.with_raw_response.delete(edges[0].uuid_)) and None,
        await done(client.graph.search(user_id="u1", query="Berlin")),
    ]


def of_type(keeper, kind):
    return [entry for entry in keeper.ledger.entries() if entry["type"] == kind]


@doors
@pytest.mark.parametrize("sdk", [Zep, AsyncZep])
def test_the_sdk_sees_no_difference_until_its_user_is_forgotten(zep, connect, door, sdk):
    async def run():
        client, keeper = connect(door, sdk)
        with Cloud3() as bare:
            expected = await scenario(client_of(bare, sdk))
        assert len(expected[-1].edges) == 3
        assert await scenario(client) == expected
        assert [entry["effect"] for entry in of_type(keeper, "write")] == ["write"] * 8 + ["delete"]
        zep.survives = {"threads", "edge"}
        assert (await asyncio.to_thread(keeper.forget, "u1")).complete
        assert not zep.holds("Berlin")
        with pytest.raises((SubjectForgottenError, ApiError), match="forgotten"):
            await done(client.thread.with_raw_response.add_messages("t1", messages=HELLO))

    asyncio.run(run())


@doors
def test_a_thread_older_than_the_ledger_is_its_users(zep, connect, door):
    client, keeper = connect(door)
    keeper.forget("u1")
    asyncio.run(scenario(client_of(zep)))
    with pytest.raises((SubjectForgottenError, ApiError), match="forgotten"):
        client.thread.add_messages("t1", messages=HELLO)


@doors
def test_the_sdks_own_delete_that_keeps_a_thread_is_still_present(zep, connect, door):
    client, keeper = connect(door)
    asyncio.run(scenario(client))
    zep.survives = {"threads"}
    client.user.delete("u1")
    for _ in backoff_attempts(time.monotonic() + 60):
        if of_type(keeper, "receipt"):
            break
    assert [entry["verdict"] for entry in of_type(keeper, "receipt")] == ["still_present"]


def test_the_wrapped_sdk_conforms(zep):
    assert check_conformance(client_of(zep), writes=3) == []


def test_every_call_of_the_sdk_is_classified():
    source = "".join(path.read_text() for path in Path(zep_cloud.__file__).parent.rglob("*.py"))
    calls = re.findall(r'httpx_client\.\w+\(\s+f?"(.+)",\s+method="(\w+)"', source)
    assert len(calls) == source.count("_client_wrapper.httpx_client.") > 180
    for path, method in calls:
        match = ZepCloud3.routes.match(method, ["api", "v2", *path.split("/")])
        assert match, f"no route for {method} {path}"
        assert re.sub("{.*?}", "{}", match[0].line) == re.sub("{.*?}", "{}", f"{method} /api/v2/{path}")
        assert method != "GET" or match[0].effect is Effect.READ


@pytest.mark.parametrize("sdk", [Zep, AsyncZep])
def test_every_sub_client_and_twin_sends_through_the_one_governed_connection(zep, sdk):
    def wrappers(part):
        for name, value in vars(part).items():
            if name == "_client_wrapper":
                yield value
            elif type(value).__name__.endswith("Client"):
                yield from wrappers(value)

    client = client_of(zep, sdk)
    found = list(wrappers(client))
    assert len(found) >= 16
    assert all(each is client._client_wrapper for each in found)


def test_an_async_client_that_was_used_before_it_was_wrapped_is_placed_by_its_project(zep, tmp_path):
    async def run():
        client = client_of(zep, AsyncZep)
        await client.user.add(user_id="u1")
        keeper = governor(wrap(client, ledger=tmp_path / "ledger"))
        await client.user.add(user_id="u2")
        assert len(of_type(keeper, "project")) == 1
        assert (await keeper.aforget("u1")).complete

    asyncio.run(run())
