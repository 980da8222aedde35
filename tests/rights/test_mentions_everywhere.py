"""Mentions on every backend and hosted store, and through the command line and HTTP."""

import io
import json
import subprocess
import sys
import types

import httpx
import pytest
from mem0 import MemoryClient
from qdrant_client import QdrantClient, models

from kit.api import api_client
from kit.backends.base import kits
from kit.manual import ROOT
from kit.mem0 import open_mem0
from kit.sealing import add_entity, remember, texts
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from kit.simulators.zep_cloud3 import KEY as ZEP_KEY
from kit.simulators.zep_cloud3 import Cloud3
from kit.stores import BlindStore
from quietus.adapters.mem0.backends.embedded_qdrant import scrolled
from quietus.adapters.mem0.backends.vectors import PAGE
from quietus.cli.app import run
from quietus.wrap import InvalidInputError, QuietusError, Review, governor, wrap

pytestmark = pytest.mark.slow
NAME = ["Alice Meier"]
SLOW_TO_LOAD = ("OpenSearch", "Qdrant, embedded", "Chroma server, with its folder named")
"""The first is read as any listing is, and the last as embedded Chroma is. The benchmark loads the second."""


@pytest.mark.timeout(400)  # The first run installs the server.
@pytest.mark.parametrize("kind", kits(), ids=lambda kind: kind.name)
def test_every_backend_is_read_past_its_first_page_and_changed(kind, tmp_path):
    with kind(tmp_path / "backend") as kit:
        memory = wrap(raw := kit.open(), ledger=tmp_path / "ledger")
        count = 5 if kit.name in SLOW_TO_LOAD else PAGE + 5
        g, said = governor(memory), [f"Note {n} on Carl Roth" for n in range(count)]
        added = memory.add([{"role": "user", "content": each} for each in said], user_id="dan")["results"]
        named = remember(memory, "bob", "Knows Alice Meier", metadata={"about": "alice meier"})
        add_entity(raw, "Alice Meier", named, "bob")
        kit.settle(raw)

        found = g.mentions_of({"alice": NAME, "carl": ["Carl Roth"]})
        assert {e.memory_id for e in found["carl"] if e.copy == "memories"} == {e["id"] for e in added}
        hit = found["alice"][0]  # LangChain copies the memories among the entities too.
        assert {each.copy for each in hit.passages} == {"memories", "history", "messages", "entities"}
        receipt = g.review_mentions("alice", NAME, {each.key: Review("redact") for each in found["alice"]})

        kit.settle(raw)
        assert "meier" not in repr(kit.rows(raw)).lower()
        assert kit.rows(raw)[named]["data"] == "Knows [redacted]"
        assert (receipt.verdict == "verified") == (
            "Chroma" not in kit.name and "LangChain" not in kit.name
        ), receipt.downstream_error
        if "Chroma" in kit.name:  # No hit is left, but the files still have the name.
            assert "unscrubbed_files" in g.review_mentions("alice", NAME, {}).downstream_error
            g.scrub(sole_writer=True)
            assert g.review_mentions("alice", NAME, {}).verdict == "verified"


def test_qdrants_own_paging_reaches_every_point():
    client, ids = QdrantClient(":memory:"), range(PAGE + 5)
    client.create_collection("rows", models.VectorParams(size=1, distance=models.Distance.DOT))
    client.upsert("rows", [models.PointStruct(id=each, vector=[1.0]) for each in ids])
    assert [key for page in scrolled(client, "rows") for key in page] == list(map(str, ids))


def test_mem0_platform_is_searched_user_by_user_and_never_verified(tmp_path):
    with Platform(survives=()) as platform:
        client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger")
        for user in ("alice", "bob", "carol"):
            client.add([{"role": "user", "content": "Knows Alice Meier"}], user_id=user, infer=False)
        g = governor(client)
        found = g.mentions("alice", NAME)
        hits = {each.subject_id: each for each in found if each.copy == "memories"}
        assert (hits.keys(), "rows with no user" in " ".join(found.gaps)) == ({"bob", "carol"}, True)

        receipt = g.review_mentions(
            "alice", NAME, {hits["bob"].key: Review("redact"), hits["carol"].key: Review("erase")}
        )

        assert receipt.verdict != "verified"
        left = {user: client.get_all(filters={"user_id": user})["results"] for user in hits}
        assert ([each["memory"] for each in left["bob"]], left["carol"]) == (["Knows [redacted]"], [])


def test_mem0s_server_is_reviewed_through_the_sidecar(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        with sidecar(tmp_path, {"main": store | {"history_db": str(server.history_db)}}) as proxy:
            body = {"messages": [{"role": "user", "content": "Knows Alice Meier"}], "user_id": "bob"}
            httpx.post(
                f"{proxy.url}/memories", json=body, headers={"x-api-key": ADMIN_KEY}
            ).raise_for_status()
            g = proxy.governor
            hit, turn = g.mentions("alice", NAME)
            assert (turn.copy, turn.actions) == ("messages", ("keep",))
            with pytest.raises(InvalidInputError, match="cannot erase"):
                g.review_mentions("alice", NAME, {hit.key: Review("redact"), turn.key: Review("erase")})
            assert g.mentions("alice", NAME) == [hit, turn]

            decisions = {hit.key: Review("redact"), turn.key: Review("keep", "it will be evicted")}
            assert g.review_mentions("alice", NAME, decisions).verdict == "unknown"
            assert g.mentions("alice", NAME) == [turn]


def test_zep_is_searched_for_the_users_that_the_ledger_knows(tmp_path, monkeypatch):
    monkeypatch.setenv("ZEP_KEY", ZEP_KEY)
    with Cloud3() as zep:
        store = {"kind": "zep-cloud", "url": f"{zep.url}/api/v2", "api_key_env": "ZEP_KEY"}
        with sidecar(tmp_path, {"main": store}) as proxy:
            g = proxy.governor
            body = {"subject_id": "bob", "text": "Knows Alice Meier"}
            httpx.post(f"{proxy.url}/v1/wrap/add", json=body, headers=proxy.admin).raise_for_status()
            found = g.mentions("alice", NAME)
            assert ("bob", "Knows Alice Meier") in {(each.subject_id, each.text) for each in found}
            assert not any("redact" in each.actions for each in found)
            assert (
                g.review_mentions("alice", NAME, {e.key: Review("keep", "a claim") for e in found}).verdict
                == "unknown"
            )


def test_a_store_that_cannot_list_says_so(tmp_path):
    client = wrap(BlindStore(), ledger=tmp_path / "ledger")
    client.add("Knows Alice Meier", user_id="bob")
    with pytest.raises(QuietusError, match="cannot search"):
        governor(client).mentions("alice", NAME)


def test_the_command_lists_asks_and_signs(tmp_path, monkeypatch, capsys):
    def quietus(*arguments, answers=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answers))
        capsys.readouterr()
        return run(list(arguments)), *capsys.readouterr()

    raw = open_mem0(tmp_path / "mem0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "myapp", types.SimpleNamespace(build=lambda: raw))
    (tmp_path / "quietus.toml").write_text('[stores.main]\nkind = "python"\nfactory = "myapp:build"\n')
    memory = wrap(raw, name="main")
    for user in ("bob", "carol"):
        remember(memory, user, "Knows Alice Meier \x1b[2J")
    search = ("mentions", "alice", "--term", "alice meier")

    status, out, _ = quietus(*search)
    assert (status, "Hits: 2." in out, "\x1b" in out) == (0, True, False)
    keys = {each["subject_id"]: each["key"] for each in json.loads(quietus(*search, "--json")[1])}
    assert quietus(*search, "--review", answers="e\n")[0] == 2
    assert quietus(*search, "--keep", keys["bob"])[0] == 2
    assert quietus(*search, "--erase", keys["bob"], "--redact", keys["bob"])[0] == 2
    assert texts(memory, "bob") == texts(memory, "carol") != []

    status, out, _ = quietus(*search, "--erase", keys["bob"])
    assert (status, "2 found, 1 erased, 1 unreviewed" in out, texts(memory, "bob")) == (4, True, [])
    status, out, _ = quietus(*search, "--review", "--json", answers="\nk\n\na = claim\n")
    assert (status, json.loads(out)["review"]["kept"]) == (0, 1)
    assert "a = claim" in quietus("kept-mentions", json.loads(out)["certificate"]["certificate_id"])[1]


def test_the_routes_search_and_review_for_an_admin(tmp_path):
    raw, about = open_mem0(tmp_path / "mem0"), {"subject_id": "alice", "terms": NAME}
    named = remember(raw, "bob", "Knows Alice Meier")
    with api_client(tmp_path / "ledger", {"main": raw}) as client:
        assert client.post("/mentions", json=about, headers={"authorization": ""}).status_code == 401
        assert client.post("/mentions?terms=x", json=about).is_client_error
        found = client.post("/mentions", json=about).json()
        [hit] = found["mentions"]
        assert (hit["memory_id"], found["gaps"]) == (named, [])
        people = [{"subject_id": 7, "terms": ["Carl"]}, about]
        assert client.post("/mentions/batch", json={"people": people}).json() == [
            {"mentions": [], "gaps": []},
            found,
        ]

        def review(**decision):
            decisions = {hit["key"]: decision} if decision else {}
            return client.post("/mentions/review", json={**about, "decisions": decisions})

        assert (review().status_code, review(action="keep").is_client_error) == (409, True)
        kept = review(action="keep", reason="a claim").json()["certificate"]["certificate_id"]
        assert [each["reason"] for each in client.get(f"/mentions/kept/{kept}").json()] == ["a claim"]
        assert review(action="redact").json()["review"]["redacted"] == 1
        assert texts(raw, "bob") == ["Knows [redacted]"]


def test_the_benchmark_finds_just_what_it_planted():
    arguments = [ROOT / "benchmarks" / "mentions.py", "--memories", "1100", "--people", "20"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["exact"]
