"""Real Chroma, embedded and as a server: what a delete leaves, and a scrub that loses nothing."""

import json
import os
import shutil
import struct
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import kit as kit_package
from kit.backends.chroma import FOLDER_VARIABLE, ChromaServer, EmbeddedChroma
from kit.mem0 import files_holding
from quietus.adapters.inference import store_for
from quietus.adapters.mem0.backends.chroma import remote_sqlite
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow
SECRET = "Keeps bees on the roof in zanzibar"


@pytest.fixture(params=[EmbeddedChroma, ChromaServer], ids=["embedded", "server"])
def kit(request, tmp_path):
    with request.param(tmp_path / "backend") as kit:
        yield kit


embedded = pytest.mark.parametrize("kit", [EmbeddedChroma], indirect=True)
on_server = pytest.mark.parametrize("kit", [ChromaServer], indirect=True)


def add(memory, user_id, text=SECRET, **options):
    return memory.add(text, user_id=user_id, infer=False, **options)["results"][0]["id"]


def verdicts(receipt):
    return {copy.name: copy.verdict for copy in receipt.stores[0].copies}


def flush(raw):
    """Have Chroma save its index and empty its queue, as it does after every thousand writes."""
    raw.vector_store.collection.delete(ids=[f"nothing {n}" for n in range(1000)])


def has_vector(kit, vector):
    sought = struct.pack(f"<{len(vector)}f", *vector)
    return any(sought in path.read_bytes() for path in kit.data.rglob("*") if path.is_file())


def neighbour(raw, name="neighbour", **options):
    return raw.vector_store.client.create_collection(name, embedding_function=None, **options)


def output_of(kit, *program):
    """Run Python with the kit's folder and settings as arguments."""
    command = [sys.executable, *program, kit.folder, json.dumps(kit.config())]
    environment = {**os.environ, "PYTHONPATH": str(Path(kit_package.__file__).parent.parent)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=160)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_queued_rows_are_still_present_until_a_scrub(kit, ledger):
    raw = kit.open()
    memory = wrap(raw, ledger=ledger)
    add(memory, "ada", metadata={"tags": ["a list of zanzibar"]})
    kept = add(memory, "bob", "Drinks tea")
    assert memory.forget("nobody").complete
    receipt = memory.forget("ada")
    assert verdicts(receipt)["write_queue"] == verdicts(receipt)["file_bytes"] == "still_present"
    assert "quietus scrub" in receipt.downstream_error
    assert any(SECRET in text for text in kit.other_live_texts(raw))
    store_for(raw).scrub()
    assert governor(memory).recheck("ada").complete
    assert files_holding(kit.data, "zanzibar") == []
    assert not has_vector(kit, raw.embedding_model.embed(SECRET))
    assert [row["id"] for row in memory.search("tea", filters={"user_id": "bob"})["results"]] == [kept]


@embedded
def test_a_vector_with_no_id_beside_it_is_not_verified(kit, ledger):
    raw = kit.open()
    memory = wrap(raw, ledger=ledger)
    add(memory, "bob", "Drinks tea")
    store_for(raw).scrub()
    key = add(memory, "ada")
    memory.delete(key)
    flush(raw)
    kit.select("VACUUM")
    assert files_holding(kit.data, key) == []
    assert has_vector(kit, raw.embedding_model.embed(SECRET))
    assert memory.forget("ada").verdict == governor(memory).recheck("ada").verdict == "unknown"
    assert "quietus scrub" in governor(memory).recheck("ada").downstream_error
    store_for(raw).scrub()
    assert not has_vector(kit, raw.embedding_model.embed(SECRET))
    add(memory, "cyd", "Rows a boat")
    assert not memory.forget("cyd").complete
    assert governor(memory).recheck("ada").complete


@embedded
def test_a_row_deleted_before_the_ledger_keeps_everyone_unverified_until_the_first_scrub(kit, ledger):
    raw = kit.open()
    add(raw, "bob", "Drinks tea")
    raw.vector_store.collection.add(ids=["old"], embeddings=[raw.embedding_model.embed(SECRET)])
    raw.vector_store.delete("old")
    flush(raw)
    memory = wrap(raw, ledger=ledger)
    assert verdicts(memory.forget("ada"))["file_bytes"] == "unknown"
    governor(memory).scrub()
    assert memory.forget("ada").complete


@embedded
def test_an_erasure_after_the_scrub_that_removed_its_rows_makes_the_next_one_due(kit, ledger):
    memory = wrap(kit.open(), ledger=ledger)
    memory.delete(add(memory, "ada"))
    add(memory, "bob", "Drinks tea")
    memory.forget("bob")
    governor(memory).scrub()
    assert not memory.forget("ada").complete
    assert [(each.rechecked, each.verified) for each in governor(memory).scrub()] == [(1, 1)]
    assert [each.erasures for each in governor(memory).scrub()] == [0]


@embedded
def test_erasing_one_memory_leaves_the_rest_and_is_verified_after_a_scrub(kit, ledger):
    raw = kit.open()
    memory = wrap(raw, ledger=ledger)
    key, kept = add(memory, "ada"), add(memory, "ada", "Drinks tea")
    assert governor(memory).forget_memory(key).verdict == "still_present"
    store_for(raw).scrub()
    add(memory, "ada", "Rows a boat")
    assert governor(memory).forget_memory(key).verdict == "verified"
    assert kept in kit.rows(raw)


@on_server
@pytest.mark.parametrize("named", ["nothing", "a copy"])
def test_a_server_is_never_verified_without_its_own_folder(kit, ledger, tmp_path, monkeypatch, named):
    raw = kit.open()
    add(raw, "bob", "Drinks tea")
    copy = shutil.copytree(kit.data, tmp_path / "copy")
    monkeypatch.setenv(FOLDER_VARIABLE, str(copy) if named == "a copy" else "")
    assert bool(store_for(raw).never_verified) == (named == "nothing")
    memory = wrap(raw, ledger=ledger)
    add(memory, "ada")
    receipt = memory.forget("ada")
    assert (verdicts(receipt)["memories"], verdicts(receipt)["write_queue"]) == ("verified", "unknown")
    assert FOLDER_VARIABLE in receipt.downstream_error
    with pytest.raises(Exception, match="no folder"):
        store_for(raw).scrub()
    monkeypatch.undo()


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_a_scrub_keeps_settings_rows_and_other_collections(kit, space):
    first = kit.open()
    first.vector_store.delete_col()
    neighbour(first, kit.collection, metadata={"hnsw:space": space, "owner": "us"})
    raw, other = kit.open(), neighbour(first)
    ours, vectors = raw.vector_store.collection, np.random.default_rng(0).random((300, 64))
    vectors = (vectors - 0.5) / np.linalg.norm(vectors - 0.5, axis=1, keepdims=True) * 2
    for each in (ours, other):
        each.add(ids=[f"row {n}" for n in range(300)], embeddings=vectors, documents=["some words"] * 300)

    def answers(collection):
        fresh = raw.vector_store.client.get_collection(collection.name, embedding_function=None)
        found = collection.query(vectors[:5], n_results=1, where_document={"$contains": "words"})
        assert np.allclose(collection.get(include=["embeddings"])["embeddings"][:300], vectors)
        return (
            fresh.id,
            fresh.metadata,
            fresh.configuration_json,
            found["ids"],
            np.round(found["distances"], 2).tolist(),
        )

    before = answers(ours), answers(other)
    store_for(raw).scrub()
    assert (answers(ours), answers(other)) == before
    for each in (ours, other):
        each.add(ids=["later"], embeddings=[vectors[0] * -1])
        assert each.query([vectors[0] * -1], n_results=1)["ids"] == [["later"]]
    assert {each.name for each in raw.vector_store.client.list_collections()} == {kit.collection, other.name}


@embedded
def test_the_same_words_in_anothers_row_or_collection_are_no_trace(kit, ledger):
    raw = kit.open()
    memory = wrap(raw, ledger=ledger)
    add(memory, "ada")
    row = {"user_id": "ada", "data": SECRET}
    neighbour(raw).add(ids=["theirs"], embeddings=[raw.embedding_model.embed(SECRET)], metadatas=[row])
    add(memory, "bob")
    memory.forget("ada")
    store_for(raw).scrub()
    assert governor(memory).recheck("ada").complete


@embedded
def test_scraps_in_another_collections_index_stay_reported_until_it_has_gone(kit, ledger):
    raw = kit.open()
    other = neighbour(raw)
    other.add(ids=["theirs"], embeddings=[[1.0] * 64])
    [lengths] = kit.data.glob("*/length.bin")
    lengths.write_bytes(SECRET.encode().ljust(400, b"\0"))
    memory = wrap(raw, ledger=ledger)
    add(memory, "ada")
    memory.forget("ada")
    governor(memory).scrub()
    assert governor(memory).recheck("ada").verdict == "still_present"
    raw.vector_store.client.delete_collection(other.name)
    memory.forget("ada")
    governor(memory).scrub()
    assert governor(memory).recheck("ada").complete
    assert files_holding(kit.data, "zanzibar") == []
    key = add(memory, "bob", "Drinks tea")  # The scrub found the collection empty.
    assert [row["id"] for row in memory.search("tea", filters={"user_id": "bob"})["results"]] == [key]


@pytest.mark.parametrize("times", [1, 100])
def test_an_update_during_the_copy_makes_the_scrub_start_again_or_give_up(kit, monkeypatch, times):
    raw = kit.open()
    collection, key, updates = raw.vector_store.collection, add(raw, "bob"), []
    chromas_add = type(collection).add

    def add_and_update(*args, **options):
        chromas_add(*args, **options)
        if len(updates) < times:
            updates.append([len(updates) + 1.0] * 64)
            collection.update(ids=[key], embeddings=updates[-1:])

    monkeypatch.setattr(type(collection), "add", add_and_update)
    with pytest.raises(Exception, match="keeps writing") if times > 1 else nullcontext():
        store_for(raw).scrub()
    assert collection.get(include=["embeddings"])["embeddings"].tolist() == updates[-1:]


@embedded
def test_a_scrub_has_what_another_process_wrote(kit):
    raw = kit.open()
    collection, key = raw.vector_store.collection, add(raw, "bob")
    program = f"""import chromadb
collection = chromadb.PersistentClient({str(kit.data)!r}).get_collection({kit.collection!r})
collection.update(ids=[{key!r}], embeddings=[[7.0] * 64])
collection.delete(ids=[str(n) for n in range(1000)])"""
    subprocess.run([sys.executable, "-c", program], check=True)
    store_for(raw).scrub()
    assert collection.get(include=["embeddings"])["embeddings"].tolist() == [[7.0] * 64]


@embedded
def test_a_client_that_is_not_held_back_loses_no_write(kit):
    raw, stop, written = kit.open(), threading.Event(), {}
    collection, random = raw.vector_store.collection, np.random.default_rng(0)

    def write():
        key = f"row {len(written) // 2 if random.random() < 0.5 else len(written)}"
        collection.upsert(ids=[key], embeddings=[vector := random.random(64)])
        written[key] = vector

    def keep_writing():
        while not stop.wait(random.random() * 0.5):
            write()

    write()
    writer, failures = threading.Thread(target=keep_writing), []
    writer.start()
    try:
        for _ in range(5):
            try:
                store_for(raw).scrub()
            except Exception as error:
                failures.append(str(error))
    finally:
        stop.set()
        writer.join()
    assert [each for each in failures if "keeps writing" not in each] == []
    store_for(raw).scrub()
    rows = collection.get(include=["embeddings"])
    assert set(rows["ids"]) == written.keys()
    assert np.allclose(rows["embeddings"], [written[key] for key in rows["ids"]])


@embedded
def test_a_thread_that_writes_to_another_collection_does_not_freeze_the_process(kit):
    """Chroma waits for a lock with the GIL held, so no time-out within the process could end this."""
    program = """import json, sys, threading
from pathlib import Path
from kit.mem0 import open_mem0
from quietus.adapters.inference import store_for
raw, stop = open_mem0(Path(sys.argv[1]) / "mem0", vectors=json.loads(sys.argv[2])), threading.Event()
raw.add("tea", user_id="bob", infer=False)
other = raw.vector_store.client.create_collection("neighbour", embedding_function=None)
def keep_writing():
    while not stop.wait(0.002):
        other.upsert(ids=["row"], embeddings=[[1.0]])
(writer := threading.Thread(target=keep_writing)).start()
try:
    store_for(raw).scrub()
    print(writer.is_alive(), raw.vector_store.collection.count())
finally:
    stop.set()
    writer.join()"""
    assert output_of(kit, "-c", program).split() == ["True", "1"]


def test_a_transaction_is_not_made_if_what_it_read_has_changed(tmp_path):
    (path := tmp_path / "file").touch()
    with remote_sqlite.connect(path) as database:
        database.execute("CREATE TABLE rows (value)")
        with database.noting() as read:
            database.execute("SELECT value FROM rows")
        made = [database.commit([("INSERT INTO rows VALUES (?)", value)], provided=read) for value in (1, 2)]
        assert (made, database.execute("SELECT value FROM rows")) == ([True, False], [(1,)])


def test_a_kill_at_any_step_loses_nothing(kit):
    kills, raw = int(output_of(kit, "-m", "kit.files.chroma_kills")), kit.open()
    assert kills > 15
    assert len(kit.rows(raw)) == kills + 1
    assert [each.name for each in raw.vector_store.client.list_collections()] == [kit.collection]
    assert len(list(kit.data.glob("*/header.bin"))) == 1
