"""Restrictions on stores that answer over HTTP, at an SDK's transport and in the relay, and on Graphiti."""

import asyncio
import gzip
import json
from contextlib import ExitStack

import httpx
import pytest
from mem0 import AsyncMemoryClient, MemoryClient
from zep_cloud.client import Zep

from kit import graphiti
from kit.sidecar import mcp_session, sidecar
from kit.simulators import mem0_platform, zep_cloud3, zep_cloud4, zep_community
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from kit.wire import Upstream, reply
from quietus.cli.app import run
from quietus.cli.mcp.tools import Search
from quietus.cli.status import Status
from quietus.wrap import InvalidInputError, SubjectRestrictedError, governor, wrap

pytestmark = pytest.mark.slow
SECRET = "I take insulin"


@pytest.fixture
def relay(tmp_path, monkeypatch):
    """Gives a client of a sidecar's relay to a simulator, with `admin` for Quietus's own routes."""

    with ExitStack() as stack:

        def start(kind, url, key, headers, **config):
            monkeypatch.setenv("STORE_KEY", key)
            table = {"kind": kind, "url": url, "api_key_env": "STORE_KEY", **config}
            running = stack.enter_context(sidecar(tmp_path, {"main": table}))
            client = stack.enter_context(httpx.Client(base_url=running.url, headers=headers, timeout=60))
            client.admin = lambda path, **body: client.post(
                f"/v1/wrap/{path}", json=body, headers=running.admin
            )
            client.running = running
            return client

        yield start


def is_refused(response):
    return (response.status_code, response.json()["code"]) == (403, "subject_restricted")


def test_the_relay_and_the_sidecars_own_search_obey_on_the_mem0_server(relay, tmp_path):
    with Mem0ServerSimulator(tmp_path / "server") as server:
        http = relay("mem0-server", server.url, ADMIN_KEY, {"x-api-key": ADMIN_KEY})

        def add(text, **scope):
            return http.post("/memories", json={"messages": text, "agent_id": "bot", **scope})

        def texts(response):
            return sorted(row["memory"] for row in response.raise_for_status().json()["results"])

        older = server.memory.add("I took insulin", user_id="alice", agent_id="bot")["results"][0]["id"]
        key, bobs = (
            add(*each[:1], user_id=each[1]).json()["results"][0]["id"]
            for each in ((SECRET, "alice"), ("I take tea", "bob"))
        )
        placed = http.admin("restrict", subject_id="alice", reason="Art. 18").json()
        assert http.get("/v1/wrap/restrictions", headers=http.running.admin).json()[0]["id"] == placed["id"]

        for filters, shown in (({"user_id": "alice"}, []), ({"agent_id": "bot"}, ["I take tea"])):
            assert texts(http.post("/search", json={"query": "take", "filters": filters})) == shown
            assert texts(http.get("/memories", params=filters)) == shown
        assert texts(http.get("/memories")) == ["I take tea"]
        assert [each["id"] for each in http.get("/entities").json()] == ["bot", "bob"]
        for each in (key, older):
            assert is_refused(http.get(f"/memories/{each}"))
            assert http.get(f"/memories/{each}/history").json() == []
        assert len(http.get(f"/memories/{bobs}/history").json()) == 1
        assert http.get(f"/memories/{key}", headers={"x-api-key": "wrong"}).status_code == 401
        assert is_refused(add("more", user_id="alice"))
        assert is_refused(add("The server would compare this with her memories"))
        assert add("I take rum", user_id="bob").is_success
        assert http.admin("search", subject_id="alice", query="take").json()["upstream"]["results"] == []
        assert http.admin("add", subject_id="alice", text="more").status_code == 409
        assert SECRET in http.admin("export", subject_id="alice").text

        assert http.admin("unrestrict", subject_id="alice").json() == {"lifted": True}
        assert http.admin("restrict", subject_id="bob", reason="x", memory_id=key).status_code == 404
        assert http.admin("restrict", subject_id="alice", reason="x", memory_id=key).is_success
        assert texts(http.get("/memories", params={"user_id": "alice"})) == ["I took insulin"]
        assert len(http.get(f"/memories/{older}/history").json()) == 1
        assert is_refused(add("The server would compare this with the restricted one", user_id="alice"))
        restrict = ["restrict", "alice", "--reason", "x", "--config", str(http.running.config), "--memory"]
        unrecorded = server.memory.add("I run", user_id="alice")["results"][0]["id"]
        assert (run([*restrict, bobs]), run([*restrict, unrecorded])) == (Status.BAD_INPUT, Status.OK)
        session = mcp_session(http.running.governor)
        found = Search(subject_id="alice", query="insulin").run(session)["upstream"]["results"]
        assert [row["id"] for row in found] == [older]


def test_a_compressed_answer_is_filtered_and_one_that_cannot_be_read_is_refused(relay):
    rows = [{"id": 1, "text": SECRET, "subject_id": "alice"}, {"id": 2, "text": "tea", "subject_id": "bob"}]
    with Upstream() as upstream:
        http = relay("http", upstream.url, "key", {})
        http.admin("restrict", subject_id="alice", reason="Art. 18").raise_for_status()
        body = gzip.compress(json.dumps(rows).encode())
        upstream.script = lambda _: reply(200, body, [b"content-encoding: gzip"])
        assert http.get("/everything").json() == rows[1:]
        assert http.post("/search", json={"subject_id": "bob"}).json() == rows[1:]
        upstream.script = lambda _: reply(200, SECRET.encode())
        assert is_refused(http.get("/everything"))
        assert is_refused(http.post("/search", content='{"subject_id": "alice", "subject_id": "bob"}'))
        assert http.post("/search", json={"subject_id": "bob"}).text == SECRET
        assert is_refused(http.post("/another-search", json={"query": "insulin"}))


def test_the_platforms_sdk_obeys_at_its_transport():
    with mem0_platform.Platform() as platform:
        client = wrap(MemoryClient(mem0_platform.KEY, platform.url))
        with governor(client) as g:
            key = client.add(SECRET, user_id="alice", agent_id="bot", infer=False)["results"][0]["id"]
            client.add("I take tea", user_id="bob", agent_id="bot", infer=False)
            export = client.create_memory_export("{}", filters={"user_id": "alice"})["id"]
            g.restrict("alice", reason="Art. 18")

            assert client.search("take", filters={"user_id": "alice"})["results"] == []
            assert client.search("take", subject_id="alice")["results"] == []
            assert client.get_all(filters={"AND": [{"user_id": "alice"}]})["count"] == 0
            assert client.history(key) == []
            page = client.get_all(filters={"agent_id": "bot"}, fields=["id", "memory"])
            assert [row["memory"] for row in page["results"]] == ["I take tea"]
            assert "alice" not in json.dumps(client.users())
            for call in (
                lambda: client.get(key),
                lambda: client.get_all(filters={"agent_id": "bot"}, fields=["memory"]),
                lambda: client.get_summary({"user_id": "alice"}),
                lambda: client.get_memory_export(memory_export_id=export, filters={"user_id": "bob"}),
                lambda: client.create_memory_export("{}", filters={"agent_id": "bot"}),
                lambda: client.add("more", user_id="alice"),
            ):
                with pytest.raises(SubjectRestrictedError):
                    call()
            assert platform.count("POST /v1/summary/") == 0

            async def from_a_loop():
                other = wrap(AsyncMemoryClient(mem0_platform.KEY, platform.url))
                own = await other.search("take", filters={"agent_id": "bot"})
                return [own["results"], (await other.search("take", subject_id="alice"))["results"]]

            assert list(map(len, asyncio.run(from_a_loop()))) == [1, 0]
            assert client.forget("alice").data_found


def test_zeps_community_edition_obeys(relay):
    with zep_community.Community() as zep:
        http = relay("zep-ce", zep.url, zep_community.KEY, {"authorization": f"Api-Key {zep_community.KEY}"})
        for user in ("alice", "bob"):
            http.post("/api/v2/users", json={"user_id": user})
            http.post("/api/v2/sessions", json={"user_id": user, "session_id": f"of-{user}"})
            message = {"role_type": "user", "role": user, "content": f"{user} takes pills"}
            http.post(f"/api/v2/sessions/of-{user}/memory", json={"messages": [message]}).raise_for_status()
        http.admin("restrict", subject_id="alice", reason="Art. 18").raise_for_status()
        for user, is_shown in (("alice", False), ("bob", True)):
            for response in (
                http.get(f"/api/v2/sessions/of-{user}/messages"),
                http.post("/api/v2/sessions/search", json={"text": "pills", "user_id": user}),
            ):
                assert ("takes pills" in response.raise_for_status().text) is is_shown
        assert is_refused(http.get("/api/v2/users/alice"))


def test_zep_cloud_3_obeys_for_threads_and_clones(relay):
    with zep_cloud3.Cloud3() as zep:
        headers = {"authorization": f"Api-Key {zep_cloud3.KEY}"}
        http = relay("zep-cloud", zep.url, zep_cloud3.KEY, headers, api=3)
        for user in ("alice", "bob"):
            http.post("/api/v2/users", json={"user_id": user})
            http.post("/api/v2/threads", json={"user_id": user, "thread_id": f"of-{user}"})
            message = {"role": "user", "content": f"{user} takes pills"}
            http.post(f"/api/v2/threads/of-{user}/messages", json={"messages": [message]}).raise_for_status()
        http.post(
            "/api/v2/graph/clone", json={"source_user_id": "alice", "target_user_id": "copy"}
        ).raise_for_status()
        search = {"query": "pills", "user_id": "copy"}
        assert "takes pills" in http.post("/api/v2/graph/search", json=search).text
        http.admin("restrict", subject_id="alice", reason="Art. 18").raise_for_status()
        assert "takes pills" not in http.post("/api/v2/graph/search", json=search).text
        for user, is_shown in (("alice", False), ("bob", True)):
            for response in (
                http.get(f"/api/v2/threads/of-{user}/messages"),
                http.post("/api/v2/graph/search", json={**search, "user_id": user}),
            ):
                assert ("takes pills" in response.raise_for_status().text) is is_shown
        assert is_refused(http.get("/api/v2/threads/of-alice/context"))
        assert [each["user_id"] for each in http.get("/api/v2/threads").json()["threads"]] == ["bob"]


def test_zep_cloud_4s_sdk_obeys_for_what_it_addresses_by_uuid():
    with zep_cloud4.Cloud4() as zep:
        client = wrap(Zep(api_key=zep_cloud4.KEY, base_url=f"{zep.url}/api/v4"))
        with governor(client) as g:
            graphs = {name: client.user.create(user_id=name).graph_uuid for name in ("alice", "bob")}
            episodes = [client.graph.episode.add(each, data="pills", type="text") for each in graphs.values()]
            with pytest.raises(InvalidInputError, match="whole person"):
                g.restrict("alice", reason="contested", memory_id=episodes[0].episode.uuid_)
            g.restrict("alice", reason="Art. 18")
            assert [len(list(client.graph.episode.list(each))) for each in graphs.values()] == [0, 1]
            assert client.search("pills", subject_id="alice")["items"] == []
            with pytest.raises(SubjectRestrictedError):
                client.graph.episode.add(graphs["alice"], data="more", type="text")


def test_graphitis_searches_leave_a_restricted_group_out():
    async def scenario():
        client = wrap(graphiti.open_graphiti(graphiti.kuzu_driver()))
        await graphiti.episode(client, "alice", "Alice takes Insulin.")
        await graphiti.episode(client, "bob", "Bob takes Tea.")
        governor(client).restrict("alice", reason="Art. 18")
        assert (
            await client.search("takes", group_ids=["alice"])
            == await client.search("takes", subject_id="alice")
            == []
        )
        found = await client.search_("takes", group_ids=["alice", "bob"])
        assert {each.group_id for each in (*found.edges, *found.nodes, *found.episodes)} == {"bob"}
        assert len(found.edges) == len(found.edge_reranker_scores)
        with pytest.raises(SubjectRestrictedError):
            await graphiti.episode(client, "alice")

    asyncio.run(scenario())
