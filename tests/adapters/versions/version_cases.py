"""What must hold on every tested version of Mem0. `test_tested.py` runs this once for each."""

import asyncio
import inspect
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import mem0
import psycopg
import pytest

from kit import needs
from kit.backends.base import kits
from kit.files.traces import DenseVectors
from kit.mem0 import files_holding, open_mem0, payloads_in, pgvector
from kit.sealing import EVERY_WORD, WORDS, found, populate, remember, texts
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores_table import check_row
from quietus.adapters.mem0.library.calls import EFFECTS
from quietus.wrap import LegalHoldError, SubjectForgottenError, governor, wrap

VERSION = mem0.__version__
IS_OLD = VERSION < "2"
RESETS = VERSION in ("0.1.118", "1.0.0")
kinds = pytest.mark.parametrize("kind", [mem0.Memory, mem0.AsyncMemory])
before_2 = pytest.mark.skipif(not IS_OLD, reason="version 2 differs")


def done(answer):
    async def wait():
        return await answer

    return asyncio.run(wait()) if inspect.isawaitable(answer) else answer


def fill(memory, user, *texts):
    turns = [{"role": "user", "content": text} for text in texts]
    return [row["id"] for row in done(memory.add(turns, user_id=user, infer=False))["results"]]


def texts_of(raw, user):
    return sorted(row.payload["data"] for row in raw.vector_store.list({"user_id": user}, 1000)[0])


def nodes_in(raw):
    return sorted(row["name"] for row in raw.graph.kuzu_execute("MATCH (n:Entity) RETURN n.name AS name"))


def classes(receipt):
    return {copy.name: copy for copy in receipt.stores[0].copies}


def remaining(receipt):
    return [name for name, copy in classes(receipt).items() if copy.remaining]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "mem0"


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
def table():
    url, name = needs.postgres_url(), f"mem0_{secrets.token_hex(6)}"
    yield url, name
    with psycopg.connect(url) as connection:
        connection.execute(f"DROP TABLE IF EXISTS {name}, {name}_entities")


def test_this_is_the_version_that_was_asked_for():
    assert os.environ["MEM0_UNDER_TEST"] == VERSION


@kinds
def test_every_public_method_is_classified(kind):
    assert {name for name, _ in inspect.getmembers(kind, callable) if name[0] != "_"} <= set(EFFECTS)


@kinds
def test_forget_removes_more_than_a_page_and_nothing_of_anyone_else(folder, ledger, kind):
    raw = open_mem0(folder, kind)
    older = fill(raw, "ada", "Zanzibar, before the ledger")
    memory = wrap(raw, ledger=ledger)
    fill(memory, "ada", *(f"Zanzibar {n}" for n in range(105)))
    assert done(memory.add("Zanzibar, inferred", user_id="ada"))["results"]
    done(memory.update(older[0], "Zanzibar, updated"))
    [bobs] = fill(memory, "bob", "Oslo")
    assert files_holding(folder, "Zanzibar")

    receipt = governor(memory).forget("ada")

    assert (receipt.verdict, receipt.stores[0].version) == ("verified", VERSION), receipt.downstream_error
    assert classes(receipt)["memories"].found_before == 107
    assert files_holding(folder, "Zanzibar") == []
    assert texts_of(raw, "bob") == ["Oslo"]
    assert done(raw.history(bobs))
    assert done(memory.search("Oslo", subject_id="bob"))["results"][0]["memory"] == "Oslo"
    with pytest.raises(SubjectForgottenError):
        fill(memory, "ada", "again")
    check_row(f"Mem0 {VERSION}", [receipt.verdict], remaining(receipt), ())


def test_forget_on_pgvector_leaves_only_the_others(folder, ledger, table):
    raw = open_mem0(folder, vectors=pgvector(*table))
    memory = wrap(raw, ledger=ledger)
    fill(memory, "ada", *(f"Zanzibar {n}" for n in range(105)))
    fill(memory, "bob", "Oslo")
    assert governor(memory).store_set.choose().store.marker
    assert memory.forget("ada").verdict == "verified"
    assert [json.loads(row)["data"] for row in payloads_in(*table)] == ["Oslo"]
    assert files_holding(folder, "Zanzibar") == []


def test_a_correction_keeps_the_metadata(folder, ledger):
    memory = wrap(raw := open_mem0(folder), ledger=ledger)
    key = remember(memory, "ada", "Zanzibar", metadata={"topic": "home"})
    assert governor(memory).correct(key, "Oslo", "Zanzibar").verdict == "verified"
    assert (raw.get(key)["metadata"], files_holding(folder, "Zanzibar")) == ({"topic": "home"}, [])
    assert [each.text for each in governor(memory).find_memories("ada", "Oslo")] == ["Oslo"]


def test_one_memory_is_erased_and_doctor_passes(folder, ledger):
    memory = wrap(raw := open_mem0(folder), ledger=ledger)
    first, _ = fill(memory, "ada", "Zanzibar", "Oslo")
    assert governor(memory).forget_memory(first).verdict == "verified"
    assert (texts_of(raw, "ada"), files_holding(folder, "Zanzibar")) == (["Oslo"], [])
    [checkup] = governor(memory).doctor()
    assert checkup.problem is None


@kinds
def test_delete_all_meets_another_persons_hold_exactly_where_it_is_a_reset(folder, ledger, kind):
    memory = wrap(raw := open_mem0(folder, kind), ledger=ledger)
    fill(memory, "ada", "Zanzibar")
    fill(memory, "bob", "Oslo")
    governor(memory).holds.add("bob", reason="a dispute")
    if RESETS and kind is mem0.Memory:
        with pytest.raises(LegalHoldError):
            memory.delete_all(user_id="ada")
    else:
        done(memory.delete_all(user_id="ada"))
        assert texts_of(raw, "ada") == []
    assert texts_of(raw, "bob") == ["Oslo"]


def test_the_history_that_delete_all_writes_in_another_replica_is_not_forgotten(tmp_path, ledger, table):
    first, second = (wrap(open_mem0(tmp_path / n, vectors=pgvector(*table)), ledger=ledger) for n in "ab")
    fill(first, "ada", "Zanzibar")
    second.delete_all(user_id="ada")
    assert files_holding(tmp_path / "b", "Zanzibar")
    governor(second).close()
    assert "not_read" in first.forget("ada").downstream_error
    assert wrap(open_mem0(tmp_path / "b", vectors=pgvector(*table)), ledger=ledger).forget("ada").complete
    assert files_holding(tmp_path, "Zanzibar") == []


@pytest.mark.parametrize("method", ["reset", "delete_all"])
def test_forget_works_after_a_delete_of_mem0s_own(folder, ledger, method):
    memory = wrap(open_mem0(folder), ledger=ledger)
    fill(memory, "ada", "Zanzibar")
    memory.reset() if method == "reset" else memory.delete_all("ada")
    fill(memory, "ada", "Zanzibar again")
    receipt = memory.forget("ada")
    assert receipt.verdict == "verified", receipt.downstream_error
    assert files_holding(folder, "Zanzibar") == []


def test_an_id_with_spaces_around_it_is_the_same_person_only_where_mem0_trims_it(folder, ledger):
    memory = wrap(raw := open_mem0(folder), ledger=ledger)
    fill(memory, " ada ", "Zanzibar")
    fill(memory, "ada", "Oslo")
    assert memory.forget(" ada ").verdict == "verified"
    assert (files_holding(folder, "Zanzibar"), texts_of(raw, "ada")) == ([], ["Oslo"] * IS_OLD)


def test_ids_that_differ_by_escaping_keep_their_own_turns(folder, ledger):
    memory = wrap(open_mem0(folder), ledger=ledger)
    memory.add("Zanzibar", user_id="a%3D")
    memory.add("Reykjavik", user_id="a=")
    assert memory.forget("a%3D").verdict == "verified"
    assert files_holding(folder, "Zanzibar") == []
    turns = memory.db.connection.execute("SELECT content FROM messages").fetchall()
    assert turns == [("Reykjavik",)] * (not IS_OLD)


def test_a_subclasss_delete_all_reaches_nobody_else(folder, ledger):
    class Lowering(mem0.Memory):
        def delete_all(self, user_id):
            return super().delete_all(user_id=user_id.lower())

    memory = wrap(raw := open_mem0(folder, Lowering, graph=IS_OLD and ":memory:"), ledger=ledger)
    fill(memory, "Ada", "ada visits zanzibar")
    fill(memory, "ada", "other visits oslo")
    assert memory.forget("Ada").verdict == "verified"
    assert (texts_of(raw, "Ada"), texts_of(raw, "ada")) == ([], ["other visits oslo"])
    assert not IS_OLD or nodes_in(raw) == ["oslo", "other"]


@pytest.mark.parametrize("sdk", [mem0.MemoryClient, mem0.AsyncMemoryClient])
def test_the_hosted_client_is_recorded_and_fenced(ledger, sdk):
    async def use(client):
        async def add():
            answer = client.add([{"role": "user", "content": "Zanzibar"}], user_id="ada")
            return await answer if inspect.isawaitable(answer) else answer

        await add()
        assert platform.ours.events
        assert (await governor(client).aforget("ada")).verdict == "verified"
        assert not platform.ours.memories
        with pytest.raises(SubjectForgottenError):
            await add()

    with Platform(survives=()) as platform:
        asyncio.run(use(wrap(sdk(api_key=KEY, host=platform.url), ledger=ledger)))


@pytest.mark.skipif(VERSION not in ("0.1.118", "2.0.0"), reason="these have the oldest vector stores")
@pytest.mark.parametrize("name", ["Chroma, embedded", "FAISS", "LangChain, in memory"])
def test_another_backend_is_erased_and_not_verified_without_a_trial(tmp_path, ledger, name):
    with next(each for each in kits() if each.name == name)(tmp_path / "store") as kit:
        memory = wrap(raw := kit.open(), ledger=ledger)
        fill(memory, "ada", *(f"Zanzibar {n}" for n in range(105)))
        fill(memory, "bob", "Oslo")
        receipt = memory.forget("ada")
        assert not receipt.complete
        assert [row["data"] for row in kit.rows(raw).values()] == ["Oslo"], receipt.downstream_error
        governor(memory).doctor()
        assert not (memory.forget("ada").complete and files_holding(kit.folder, "Zanzibar"))


@before_2
def test_a_number_is_the_same_person_as_its_text(folder, ledger):
    fill(raw := open_mem0(folder), 42, "Zanzibar")
    memory = wrap(raw, ledger=ledger)
    assert memory.forget("42").verdict == "verified"
    assert files_holding(folder, "Zanzibar") == []
    with pytest.raises(SubjectForgottenError):
        fill(memory, 42, "again")


@before_2
def test_an_add_that_rewrites_or_deletes_a_memory_leaves_nothing_behind(folder, ledger):
    class Revising:
        def __init__(self, event):
            self.event = event

        def generate_response(self, **options):
            change = {"id": "0", "text": f"Zanzibar {self.event}", "event": self.event}
            return json.dumps({"facts": ["Zanzibar"], "memory": [change]})

    memory = wrap(raw := open_mem0(folder), ledger=ledger)
    fill(raw, "ada", "Zanzibar")
    for _ in range(2):
        memory.add("Zanzibar", user_id="ada", agent_id="guide", infer=False)
    for event, agent in (("DELETE", None), ("UPDATE", None), ("NONE", "guide")):
        raw.llm = Revising(event)
        memory.add("anything", user_id="ada", agent_id=agent)
    receipt = memory.forget("ada")
    assert receipt.verdict == "verified", receipt.downstream_error
    assert files_holding(folder, "Zanzibar") == []


@before_2
def test_the_entities_that_a_newer_version_left_are_erased(folder, ledger):
    raw = open_mem0(folder)
    entities = type(raw.vector_store)("mem0_entities", 2, client=raw.vector_store.client)
    entities.insert(
        [[1, 0]], [{"user_id": "ada", "data": "Zanzibar"}], ["0" * 8 + "-0000" * 3 + "-" + "1" * 12]
    )
    receipt = wrap(raw, ledger=ledger).forget("ada")
    assert (receipt.verdict, classes(receipt)["entities"].found_before) == ("verified", 1)
    assert files_holding(folder, "Zanzibar") == []


@before_2
@kinds
def test_the_graph_is_erased_with_nodes_that_have_no_relation(folder, ledger, kind):
    memory = wrap(raw := open_mem0(folder, kind, graph=":memory:"), ledger=ledger)
    first, *_ = fill(memory, "ada", "ada visits zanzibar")
    fill(memory, "ada", "ada owns tortoise")
    fill(memory, "bob", "bob visits oslo")
    raw.graph.kuzu_execute("MATCH ()-[r:CONNECTED_TO {name: 'owns'}]->() DELETE r")
    assert classes(governor(memory).forget_memory(first))["graph"].reason.startswith("not_by_id")

    receipt = governor(memory).forget("ada")

    assert receipt.verdict == "verified", receipt.downstream_error
    assert classes(receipt)["graph"].found_before >= 3
    assert nodes_in(raw) == ["bob", "oslo"]


@before_2
def test_the_nodes_of_an_agent_are_not_taken_for_those_of_the_person_named_user(folder, ledger):
    memory = wrap(raw := open_mem0(folder, graph=":memory:"), ledger=ledger)
    memory.add("guide likes maps", agent_id="guide", infer=False)
    fill(memory, "user", "ada visits zanzibar")
    assert memory.forget("user", timeout=1).verdict != "verified"
    assert nodes_in(raw) == ["guide", "maps"]


@before_2
def test_a_graph_in_a_kuzu_file_is_erased_and_never_verified(folder, ledger, caplog):
    memory = wrap(raw := open_mem0(folder, graph=folder / "graph.kuzu"), ledger=ledger)
    assert "Kuzu keeps the bytes" in caplog.text
    fill(memory, "ada", "ada visits zanzibar")
    receipt = memory.forget("ada")
    assert (nodes_in(raw), classes(receipt)["graph"].verdict) == ([], "verified")
    assert files_holding(folder, "zanzibar")
    assert (receipt.verdict, classes(receipt)["graph_bytes"].verdict) == ("unknown", "unknown")
    check_row("Mem0 before 2, with a graph in a Kuzu file", [receipt.verdict], "bytes in Kuzu's file", ())


@kinds
@pytest.mark.skipif(VERSION != "2.0.0", reason="the oldest version that can be sealed")
def test_a_store_is_sealed_searched_erased_and_unsealed(folder, ledger, table, kind):
    raw = open_mem0(folder, kind, vectors=pgvector(*table))
    raw.embedding_model = DenseVectors()
    key, word = populate(wrap(raw, ledger=ledger), raw)["ada"][0], WORDS["bob"][0]

    def answers():
        return texts(raw, "ada"), found(raw, "ada", "keeps"), done(raw.history(key))

    assert all(before := answers())
    memory = wrap(raw, ledger=ledger, seal=True)
    assert answers() == before
    assert governor(memory).seal()[0].problem is None
    done(memory.update(remember(memory, "bob", "Keeps a cat"), f"Keeps {word} again"))
    assert not [e for e in EVERY_WORD if e in "".join(payloads_in(*table)) or files_holding(folder, e)]
    assert answers() == before
    receipt = done(memory.forget("bob"))
    assert (receipt.verdict, receipt.sealing.key) == ("verified", "destroyed")
    assert governor(memory).unseal()[0].state == "unsealed"
    assert answers() == before


OTHER_PROCESS = """
import sys
from pathlib import Path
from kit.mem0 import open_mem0, pgvector
from quietus.wrap import wrap

folder, ledger, *table = sys.argv[1:]
raw = open_mem0(Path(folder), vectors=pgvector(*table), graph=":memory:")
memory = wrap(raw, ledger=ledger)
memory.add("ada visits zanzibar", user_id="ada", infer=False)
for _ in range(2):
    print(len(raw.graph.kuzu_execute("MATCH (n:Entity) RETURN n.name")), flush=True)
    sys.stdin.readline()
"""


@pytest.mark.skipif(VERSION != "1.0.11", reason="once is enough")
def test_a_graph_in_the_memory_of_another_client_or_process_is_erased_too(folder, ledger, table):
    raws = [open_mem0(folder, vectors=pgvector(*table), graph=":memory:") for _ in range(2)]
    first, second = (wrap(raw, ledger=ledger) for raw in raws)
    fill(second, "ada", "ada owns tortoise")
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parents[2])])
    command, pipes = [sys.executable, "-c", OTHER_PROCESS, folder, ledger, *table], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipes, stdout=pipes, env={**os.environ, "PYTHONPATH": path}
    ) as other:
        assert other.stdout.readline() == b"2\n"
        receipt = first.forget("ada")
        assert (other.communicate(b"\n\n")[0], nodes_in(raws[1])) == (b"0\n", [])
    assert receipt.verdict == "verified", receipt.downstream_error


class Overwriting:
    """Before version 2, Mem0 does as this says with every memory that it has shown it."""

    prompts = ""

    def generate_response(self, messages, **options):
        self.prompts += json.dumps(messages)
        changes = [{"id": key, "text": "gone", "event": "DELETE"} for key in "01" if IS_OLD]
        return json.dumps({"facts": ["pills"], "memory": changes})


@kinds
def test_a_restricted_memory_is_not_read_prompted_or_changed(folder, ledger, kind):
    memory = wrap(raw := open_mem0(folder, kind), ledger=ledger)
    key, _ = fill(memory, "u1", "insulin pills", "vitamin pills")
    governor(memory).restrict("u1", reason="contested", memory_id=key)
    of_user = {"user_id": "u1"} if IS_OLD else {"filters": {"user_id": "u1"}}
    for answer in (memory.search("pills", **of_user), memory.get_all(**of_user)):
        assert [row["memory"] for row in done(answer)["results"]] == ["vitamin pills"]
    assert (done(memory.get(key)), done(memory.history(key))) == (None, [])
    raw.llm = llm = Overwriting()
    done(memory.add("pills", user_id="u1"))
    assert ("vitamin" in llm.prompts, "insulin" in llm.prompts) == (True, False)
    assert texts_of(raw, "u1") == ["insulin pills", *["vitamin pills"] * (not IS_OLD)]


@before_2
def test_a_restricted_persons_relations_are_not_returned(folder, ledger):
    memory = wrap(open_mem0(folder, graph=":memory:"), ledger=ledger)
    memory.add("ann takes insulin", user_id="u1")
    assert memory.get_all(user_id="u1")["relations"]
    governor(memory).restrict("u1", reason="Art. 18")
    assert "insulin" not in repr(
        [memory.get_all(user_id="u1"), memory.search("ann takes insulin", user_id="u1")]
    )
