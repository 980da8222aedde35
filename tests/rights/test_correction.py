"""Correcting a memory: the old text goes from everywhere, the new one stays, and a receipt says so."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from mem0 import AsyncMemory, MemoryClient

from kit.api import api_client
from kit.backends.base import kits
from kit.files.traces import DenseVectors, Search, secret
from kit.mem0 import add_entity, files_holding, open_mem0, shut
from kit.sealing import found, remember
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from kit.stores import Store
from quietus.cli.app import run
from quietus.governance import Governor
from quietus.governance.correction import finish_corrections
from quietus.wrap import (
    InvalidInputError,
    LegalHoldError,
    MemoryChangedError,
    NotFoundError,
    NotGenuineError,
    RetentionRule,
    governor,
    provenance,
    verify_receipt,
    wrap,
)

FIRST, OLD, NEW = "Was born in Quexborough", "Lives in Zanzibarville now", "Lives in Lisbon"
slow = pytest.mark.slow


def copies(receipt):
    return {each.name: each for each in receipt.stores[0].copies}


@pytest.mark.parametrize("seal", [False, pytest.param(True, marks=slow)])
def test_every_old_version_goes_and_the_memory_keeps_its_id_and_metadata(raw, tmp_path, seal):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=seal, keep_content=True)
    g = governor(memory)
    key = remember(memory, "ada", FIRST, metadata={"topic": "home"}, run_id="r1")
    memory.update(key, OLD)
    tea, bobs = remember(memory, "ada", "Likes tea"), remember(memory, "bob", "Has a cat")
    for name, cites in [("Zanzibarville", key), ("tea", key), ("tea", tea)]:
        add_entity(raw, name, cites, "ada")
    before = memory.get(key)

    receipt = g.correct(key, NEW, OLD)

    assert (receipt.kind, receipt.verdict, receipt.complete) == ("correction", "verified", False)
    assert [copies(receipt)[name].found_before for name in ("history", "messages", "entities")] == [2, 2, 1]
    after = memory.get(key)
    assert {name for name in before if before[name] != after[name]} == {"memory", "hash", "updated_at"}
    assert found(memory, "ada", NEW)[0] == NEW
    assert {text for row in memory.history(key) for text in (row["old_memory"], row["new_memory"])} == {
        None,
        NEW,
    }
    assert [row.payload["linked_memory_ids"] for row in raw.entity_store.list()[0]] == [[tea]]
    assert [row["content"] for row in raw.db.get_last_messages("user_id=bob")] == ["Has a cat"]
    assert memory.history(bobs)[0]["new_memory"] == "Has a cat"
    for word in ("Quexborough", "Zanzibarville", "zanzibarville"):
        assert files_holding(tmp_path, word) == []
        assert word not in g.export("ada").to_json()
    assert [each.text for each in g.provenance(key).versions] == [None, None, NEW]
    assert bool(files_holding(tmp_path, "Lisbon")) is not seal
    assert g.drift(["ada"]).result != "drift"
    assert memory.forget("ada").complete


@slow
def test_the_receipt_verifies_offline_and_its_page_says_what_it_proves(memory):
    g = governor(memory)
    receipt = g.correct(remember(memory, "ada", OLD), NEW)
    document, key = receipt.to_dict(), str(g.ledger.key_set.public[0])
    assert (document["version"], document["correction"]["new_text_found"]) == (3, True)
    assert verify_receipt(receipt.to_json(), key, subject_id="ada") == receipt
    page = g.certificate(receipt.certificate.certificate_id)
    assert "Certificate of correction" in page
    assert not any(text in page + receipt.to_json() for text in (OLD, NEW))
    document["correction"]["new_text_found"] = False
    with pytest.raises(NotGenuineError, match="correction"):
        verify_receipt(json.dumps(document), key)


@slow
def test_provenance_shows_what_superseded_what_and_retention_still_sees_the_memory(memory):
    g = governor(memory)
    with provenance(valid_from="2020-01-01"):
        key = remember(memory, "ada", OLD)
    with provenance(valid_from="2024-05-01"):
        g.correct(key, NEW)
    old, new = g.provenance(key).versions
    assert (old.valid_to, old.superseded_by, old.supersedes) == ("2024-05-01T00:00:00.000Z", new.entry, None)
    assert (new.operation, new.valid_to, new.supersedes) == ("correction", None, old.entry)
    [then] = g.as_of("2021-01-01", subject_id="ada", axis="valid").memories
    assert then.version.valid_to == new.valid_from
    assert g.apply_retention([RetentionRule(0)]).due == 1
    _, new, erasure = g.provenance(key).versions
    assert (new.valid_to, new.superseded_by) == (erasure.at, erasure.entry)


@slow
def test_a_refusal_changes_nothing(memory):
    g, key, gone = governor(memory), remember(memory, "ada", OLD), remember(memory, "ada", "Likes tea")
    memory.delete(gone)
    for text in ("", " ", None, "a\0b", "\ud800", "x" * 100_001):
        with pytest.raises(InvalidInputError):
            g.correct(key, text)
    for missing in ("nowhere", gone):
        with pytest.raises(NotFoundError):
            g.correct(missing, NEW)
    with pytest.raises(MemoryChangedError):
        g.correct(key, NEW, FIRST)
    g.holds.add("ada", reason="suit")
    with pytest.raises(LegalHoldError):
        g.correct(key, NEW)
    assert [row["new_memory"] for row in memory.history(key)] == [memory.get(key)["memory"]] == [OLD]
    assert len(memory.db.get_last_messages("user_id=ada")) == 2
    assert g.receipts() == []


@slow
@pytest.mark.parametrize("only_the_memory", [False, True])
def test_a_restricted_person_can_have_a_memory_found_and_corrected(memory, only_the_memory):
    g, key = governor(memory), remember(memory, "ada", OLD)
    g.restrict("ada", reason="contested", memory_id=key if only_the_memory else None)
    [hit] = g.find_memories("ada", "lives")
    assert hit.score is not None
    assert g.correct(key, NEW, hit.text).verdict == "verified"
    assert found(memory, "ada", NEW) == []
    g.unrestrict("ada", memory_id=key if only_the_memory else None)
    assert found(memory, "ada", NEW) == [NEW]


@slow
def test_another_kind_of_store_says_that_it_cannot(tmp_path):
    notes = wrap(Store(), ledger=tmp_path / "ledger")
    notes.add(OLD, user_id="ada")
    with pytest.raises(InvalidInputError, match="cannot correct"):
        governor(notes).correct("m0", NEW)


@slow
def test_a_write_that_fails_purges_nothing_and_a_second_try_answers_for_it(raw, memory, monkeypatch):
    g, key = governor(memory), remember(memory, "ada", OLD)
    with monkeypatch.context() as patch:
        patch.setattr(raw.embedding_model, "embed", lambda *_: 1 / 0)
        failed = g.correct(key, NEW, OLD)
    assert (failed.verdict, failed.features["correction"]["new_text_found"]) == ("still_present", False)
    assert [row["new_memory"] for row in memory.history(key)] == [OLD]
    assert "Not corrected" in g.certificate(first := failed.certificate.certificate_id)
    assert [each.receipt for each in g.attention()] == [first]
    again = g.correct(key, NEW, OLD)
    assert (again.verdict, again.follows, g.attention()) == ("verified", first, [])


@slow
def test_a_store_that_keeps_the_old_text_is_not_believed(raw, memory, tmp_path, monkeypatch):
    g, key = governor(memory), remember(memory, "ada", OLD)
    with monkeypatch.context() as patch:
        patch.setattr(raw.vector_store, "update", lambda **_: None)
        assert copies(g.correct(key, NEW, timeout=0.3))["memories"].verdict == "still_present"
    with closing(sqlite3.connect(tmp_path / "mem0/history.db")) as connection, connection:
        connection.execute("CREATE TABLE spare AS SELECT * FROM history")
    for _ in range(2):  # The memory then has the new text, which `expected` accepts until that is verified.
        assert g.correct(key, NEW, OLD, timeout=0.3).verdict != "verified"


@slow
@pytest.mark.parametrize("texts", [(NEW, "Lives in Porto"), (NEW, NEW)])
def test_of_two_racing_corrections_one_wins(memory, texts):
    g, key = governor(memory), remember(memory, "ada", OLD)
    with ThreadPoolExecutor() as pool:
        racers = {pool.submit(g.correct, key, text, OLD): text for text in texts}
    [winner] = [each for each in racers if not isinstance(each.exception(), MemoryChangedError)]
    assert (winner.result().verdict, memory.get(key)["memory"]) == ("verified", racers[winner])


CHILD = """
import os, sys
from pathlib import Path
from kit.mem0 import open_mem0, pgvector
from quietus.wrap import MemoryChangedError, governor, wrap

folder, ledger, url, table, key, text, expected, dies_in = sys.argv[1:]
raw = open_mem0(Path(folder), vectors=pgvector(url, table) if url else None)
g = governor(wrap(raw, ledger=ledger))
if dies_in:
    setattr(raw if dies_in.startswith("_") else raw.vector_store, dies_in, lambda *_, **__: os._exit(9))
print("ready", flush=True)
sys.stdin.read()
try:
    print(g.correct(key, text, expected).verdict)
except MemoryChangedError:
    print("changed")
"""


def child(tmp_path, *arguments):
    command = [sys.executable, "-c", CHILD, tmp_path / "mem0", *arguments]
    tests = Path(__file__).parents[1]
    return subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@slow
def test_one_wins_across_processes_too(tmp_path, new_tenant):
    [kind], ledger = [each for each in kits() if each.name == "pgvector"], new_tenant()
    with kind(tmp_path) as kit:
        memory = wrap(kit.open(), ledger=ledger)
        key, url = remember(memory, "ada", OLD), kit.config()["config"]["connection_string"]
        governor(memory).ledger.flush()
        racers = {
            text: child(tmp_path, ledger, url, kit.collection, key, text, OLD, "")
            for text in (NEW, "Lives in Porto")
        }
        assert [each.stdout.readline() for each in racers.values()] == ["ready\n"] * 2
        with ThreadPoolExecutor() as pool:
            said = pool.map(lambda each: each.communicate()[0].strip(), racers.values())
        results = dict(zip(said, racers, strict=True))
        assert results.keys() == {"verified", "changed"}
        assert memory.get(key)["memory"] == results["verified"]


@slow
@pytest.mark.parametrize("dies_in", ["update", "_link_entities_for_memory"])
def test_it_resumes_after_a_crash(tmp_path, dies_in):
    raw, ledger = open_mem0(tmp_path / "mem0"), tmp_path / "ledger"
    with governor(memory := wrap(raw, ledger=ledger)):
        key = remember(memory, "ada", OLD)
    shut(raw)
    (dying := child(tmp_path, ledger, "", "", key, NEW, OLD, dies_in)).communicate()
    assert dying.returncode == 9

    assert files_holding(tmp_path / "mem0", "Zanzibarville")
    g = governor(memory := wrap(raw := open_mem0(tmp_path / "mem0"), ledger=ledger))
    assert ["cut short" in each.message for each in g.attention()] == [True]
    finished = finish_corrections(g.store_set)
    assert bool(finished) is (dies_in != "update")  # The ledger does not have the new text.
    [receipt] = finished or [g.correct(key, NEW, OLD)]
    assert (receipt.verdict, memory.get(key)["memory"]) == ("verified", NEW)
    assert files_holding(tmp_path / "mem0", "Zanzibarville") == g.attention() == []
    assert memory.forget("ada").complete
    shut(raw)


@slow
def test_a_restore_keeps_the_receipt_and_brings_no_old_text_back(raw, tmp_path, monkeypatch):
    def quietus(*arguments, ledger="ledger"):
        assert run([*map(str, arguments), "--ledger", str(tmp_path / ledger)]) == 0

    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))
    with governor(memory := wrap(raw, ledger=tmp_path / "ledger", keep_content=True)) as g:
        key = remember(memory, "ada", OLD)
        g.ledger.flush()
        quietus("backup", "--out", tmp_path / "backup")
        first = g.correct(key, NEW, OLD).certificate.certificate_id
    quietus("restore", tmp_path / "backup", "--keys", tmp_path / "ledger", ledger="restored")
    quietus("verify", ledger="restored")

    with Governor(tmp_path / "restored", {"mem0": raw}, keep_content=True) as g:
        [replayed] = g.receipts("ada")
        assert (replayed.certificate.certificate_id, replayed.verdict) == (first, "verified")
        assert replayed.features["correction"]["write"] is None
        assert "Zanzibarville" not in str(g.provenance(key).to_dict()) + g.export("ada").to_json()
        with pytest.raises(MemoryChangedError):
            g.correct(key, FIRST, OLD)
        assert g.correct(key, "Lives in Porto", NEW).verdict == "verified"


@slow
def test_an_async_client_is_corrected_from_its_own_loop(tmp_path):
    async def story():
        memory = wrap(raw, ledger=tmp_path / "ledger")
        [added] = (await memory.add(OLD, user_id="ada"))["results"]
        assert (await governor(memory).acorrect(added["id"], NEW, OLD)).verdict == "verified"
        [hit] = await asyncio.to_thread(governor(memory).find_memories, "ada", "Lisbon")
        assert hit.text == NEW

    raw = open_mem0(tmp_path / "mem0", AsyncMemory)
    asyncio.run(story())
    assert files_holding(tmp_path, "Zanzibarville") == []
    shut(raw)


@slow
@pytest.mark.parametrize("kind", kits(), ids=lambda each: each.name)
def test_on_each_backend_the_files_bear_the_receipt_out(kind, tmp_path):
    with kind(tmp_path / "kit") as kit:
        raw, old = kit.open(), f"Keeps {secret(kind.name)}"
        raw.embedding_model = DenseVectors()
        g = governor(memory := wrap(raw, ledger=tmp_path / "ledger"))
        key = remember(memory, "ada", old, metadata={"topic": "pets"})
        remember(memory, "bob", "Has a cat")
        kit.settle(raw)
        search, before = Search(kit, [old.split()[-1]], [raw.embedding_model.embed(old)]), kit.rows(raw)

        if "Chroma" in kind.name:
            assert g.correct(key, NEW, old, timeout=5).verdict == "still_present"
            g.scrub(sole_writer=True)
        receipt = g.correct(key, NEW, old, timeout=120)  # FAISS's reads go through the test process's heap.

        kit.settle(raw)
        after = kit.rows(raw)
        assert after.keys() == before.keys()
        assert NEW in str(after[key])
        assert "pets" in str(after[key])
        assert not search.within(str(after).encode())
        assert receipt.verdict == ("unknown" if "LangChain" in kind.name else "verified"), (
            receipt.downstream_error
        )
        if receipt.verdict == "verified":
            assert {kit.kept_as(path) for path in search.files()} <= set(receipt.not_covered)


@slow
@pytest.mark.parametrize(("with_file", "verdict"), [(True, "verified"), (False, "still_present")])
def test_the_server_needs_its_history_file(tmp_path, monkeypatch, with_file, verdict):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        store |= {"history_db": str(server.history_db)} if with_file else {}
        key = remember(server.memory, "ada", OLD, metadata={"topic": "home"})
        with sidecar(tmp_path, {"main": store}) as proxy:
            assert [each.text for each in proxy.governor.find_memories("ada", "lives")] == [OLD]
            assert proxy.governor.correct(key, NEW, OLD).verdict == verdict
        assert [server.memory.get(key)[name] for name in ("memory", "metadata")] == [NEW, {"topic": "home"}]
        assert (b"Zanzibarville" in Path(server.history_db).read_bytes()) is not with_file


@slow
def test_the_platform_takes_the_new_text_and_only_mem0_can_erase_the_old(tmp_path):
    with Platform() as platform:
        client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger")
        key = remember(client, "ada", OLD, infer=False)
        assert [each.text for each in governor(client).find_memories("ada", "lives")] == [OLD]
        receipt = governor(client).correct(key, NEW, OLD)
        assert (client.get(key)["memory"], receipt.verdict, receipt.awaits_vendor) == (
            NEW,
            "still_present",
            True,
        )
        assert copies(receipt)["memories"].verdict == "verified"


@slow
def test_the_commands(raw, tmp_path, monkeypatch, capsys):
    def quietus(*arguments):
        capsys.readouterr()
        return run(list(arguments)), capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUIETUS_LEDGER")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "myapp", types.SimpleNamespace(build=lambda: raw))
    quietus("init")
    with Path("quietus.toml").open("a") as file:
        file.write('[stores.main]\nkind = "python"\nfactory = "myapp:build"\n')
    key = remember(raw, "ada", OLD)
    assert quietus("correct", key, NEW, "--expected", FIRST)[0] == 1
    status, out = quietus("correct", key, NEW, "--expected", OLD)
    assert (status, "corrected" in out, "not an erasure" in out) == (0, True, False)
    assert [each["text"] for each in json.loads(quietus("memories", "ada", "lisbon", "--json")[1])] == [NEW]
    assert quietus("forget-memories", "bob", key)[0] == 2
    assert quietus("forget-memories", "ada", key)[0] == 0
    assert "supersedes" in quietus("provenance", key)[1]
    assert quietus("memories", "ada") == (0, "No memory was found.\n")


@slow
def test_the_routes(raw, tmp_path):
    key = remember(raw, "ada", OLD)
    with api_client(tmp_path, {"main": raw}) as api:
        change = {"memory_id": key, "text": NEW, "expected": OLD}
        assert api.post("correct", json=change, headers={"authorization": "Bearer none"}).status_code == 401
        assert api.post("correct", json=change).json()["verdict"] == "verified"
        late = api.post("correct", json=change)
        assert (late.status_code, late.json()["code"]) == (409, "memory_changed")
        assert api.post("correct", json={**change, "memory_id": "nowhere"}).status_code == 404
        [listed] = api.post("find-memories", json={"subject_id": "ada"}).json()["memories"]
        assert listed == {"memory_id": key, "store": "main", "text": NEW, "score": None}
        for subject, status in (("bob", 422), ("ada", 200)):
            chosen = {"subject_id": subject, "memory_ids": [key]}
            assert api.post("forget-memories", json=chosen).status_code == status
        assert api.governor.provenance(key).versions[0].actor == "dpo"
