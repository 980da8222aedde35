"""A client whose history, vector store or files are replaced after it was wrapped."""

import asyncio
import shutil
from types import SimpleNamespace

import mem0
import pytest
from mem0.memory.storage import SQLiteManager

from kit.mem0 import add_entity, files_holding, open_mem0, shut
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import governor, install, wrap

SECRET = "zanzibar"


def add(memory, user_id="ada"):
    return memory.add(SECRET, user_id=user_id, infer=False)["results"][0]["id"]


def replace_file(path):
    shutil.copy(path.rename(path.with_suffix(".old")), path)


SWAPS = {
    "db": lambda m, top: setattr(m, "db", SQLiteManager(str(top / "own.db"))),
    "db in memory": lambda m, top: setattr(m, "db", SQLiteManager()),
    "db of another kind": lambda m, top: setattr(m, "db", SimpleNamespace()),
    "vector store": lambda m, top: setattr(m, "vector_store", open_mem0(top / "own").vector_store),
    "driver": lambda m, top: setattr(m.vector_store, "client", open_mem0(top / "own").vector_store.client),
    "entity store": lambda m, top: setattr(m, "_entity_store", open_mem0(top / "own").entity_store),
    "collection": lambda m, top: setattr(m.vector_store, "collection_name", "other"),
    "entities' collection": lambda m, top: setattr(m, "collection_name", "other"),
    "history file moved": lambda m, top: (top / "mem0/history.db").rename(top / "moved.db"),
    "history file replaced": lambda m, top: replace_file(top / "mem0/history.db"),
    "vector folder moved": lambda m, top: (top / "mem0/qdrant").rename(top / "moved"),
}


@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
def test_a_client_with_a_replaced_part_is_not_verified(memory, tmp_path, swap):
    add(memory)
    swap(memory, tmp_path)
    receipt = memory.forget("ada", timeout=0.5)
    assert receipt.verdict != "verified"
    assert "replaced_parts" in receipt.downstream_error


def test_a_history_file_that_is_put_back_is_verified(memory, tmp_path):
    add(memory)
    moved = (tmp_path / "mem0/history.db").rename(tmp_path / "moved.db")
    assert not memory.forget("ada", timeout=0.5).complete
    moved.rename(tmp_path / "mem0/history.db")
    assert memory.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []


def test_an_erasure_copies_nothing_to_a_history_that_was_put_in_after_install(ledger, tmp_path):
    with install(ledger=ledger):
        memory = open_mem0(tmp_path / "mem0")
    add(memory)
    original, memory.db = memory.db, SQLiteManager(str(tmp_path / "own.db"))
    assert not memory.forget("ada", timeout=0.5).complete
    assert memory.get_all(filters={"user_id": "ada"})["results"] == []
    memory.db = original
    assert memory.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []


def test_what_is_written_to_a_history_that_was_put_in_after_install_is_not_verified(ledger, tmp_path):
    with install(ledger=ledger):
        memory = open_mem0(tmp_path / "mem0")
    memory.db = SQLiteManager(str(tmp_path / "own.db"))
    add(memory)
    receipt = memory.forget("ada", timeout=0.5)
    assert (receipt.verdict, "replaced_parts" in receipt.downstream_error) == ("unknown", True)


def test_nothing_is_deleted_from_a_vector_store_that_was_not_wrapped(memory, tmp_path):
    other = open_mem0(tmp_path / "other")
    kept = add(other)
    memory.vector_store = other.vector_store
    assert memory.forget("ada", timeout=0.5).verdict == "unknown"
    assert other.get(kept)


def test_a_write_to_a_replaced_part_is_remembered_after_a_restart(raw, memory, ledger, tmp_path):
    add(memory, "bob")
    memory.db = SQLiteManager(str(tmp_path / "own.db"))
    add(memory)
    governor(memory).close()
    shut(raw)
    memory = wrap(open_mem0(tmp_path / "mem0"), ledger=ledger)
    assert memory.forget("bob").complete
    receipt = memory.forget("ada")
    assert receipt.verdict == "unknown"
    [replaced] = [each.instance for each in receipt.stores if each.instance.endswith("-replaced")]
    (tmp_path / "own.db").unlink()
    governor(memory).retire(replaced)
    assert replaced not in [each.instance for each in memory.forget("ada").stores]
    assert governor(memory).ledger.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("history", [None, ":memory:"])
@pytest.mark.parametrize("kind", [mem0.Memory, mem0.AsyncMemory])
def test_mem0s_own_reset_replaces_nothing(ledger, tmp_path, kind, history):
    raw = open_mem0(tmp_path / "mem0", kind, history=history)
    memory, run = wrap(raw, ledger=ledger), asyncio.run if kind is mem0.AsyncMemory else lambda done: done
    for client in (memory, raw):
        run(client.reset())
        assert raw.entity_store
        run(memory.add(SECRET, user_id="ada"))
    receipt = run(memory.forget("ada"))
    assert receipt.complete, receipt.downstream_error


def test_an_entity_store_that_mem0_opens_later_is_its_own(memory):
    add_entity(memory, SECRET, add(memory), "ada")
    assert memory.forget("ada").complete


@pytest.mark.parametrize("db", [None, SimpleNamespace(add_history=print)])
def test_a_client_without_mem0s_history_is_refused(raw, ledger, db):
    raw.db = db
    with pytest.raises(UnsupportedStoreError, match="history_db_path"):
        wrap(raw, ledger=ledger)
