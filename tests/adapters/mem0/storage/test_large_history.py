"""An erasure reads only what it must of a large history file, and misses nothing for that."""

import os
import sqlite3
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kit.mem0 import files_holding, open_mem0
from quietus.adapters.copies import Attribution, SubjectQuery
from quietus.adapters.mem0 import files, indexes
from quietus.adapters.mem0.library.store import Mem0Library
from quietus.governance.erasure.recheck import end_watch
from quietus.governance.recovery.restore import restore
from quietus.governance.subjects import subject_ref
from quietus.ledger.admin.backup import back_up
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow

SECRET = "Ada keeps her spare key under the third flowerpot"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mem0" / "history.db"


@pytest.fixture
def large(memory):
    """Its first erasure has indexed, attributed and rewritten it."""
    memory.add(SECRET, user_id="ada")
    fill(memory)
    memory.add("the first to go", user_id="first")
    assert memory.forget("first").complete
    return memory


def fill(memory, user="crowd"):
    turns = [{"role": "user", "content": f"note {uuid.uuid4().hex}"} for _ in range(indexes.LARGE + 20)]
    memory.add(turns, user_id=user)


def run(path, statement, *values, secure="ON"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(f"PRAGMA secure_delete = {secure}")
        return connection.execute(statement, values).fetchall()


def rewrites(path):
    return run(path, "PRAGMA schema_version")[0][0]


def leave_in_a_gap(path, data):
    """As SQLite does when it moves a row to another page."""
    (size,), (root,) = run(path, "PRAGMA page_size")[0], run(path, _ROOT)[0]
    with path.open("r+b") as file:
        file.seek((root - 1) * size + size // 2)
        file.write(data.encode())
    run(path, "PRAGMA user_version = 1")


_ROOT = "SELECT rootpage FROM sqlite_master WHERE name = 'quietus_instance'"


def test_a_row_is_attributed_once_even_by_another_process(raw, memory):
    fill(memory)
    asked = []

    def attribute(kind, ids):
        asked.extend(ids)
        return Attribution(set(), set())

    def look():
        asked.clear()
        history = next(each for each in Mem0Library(raw).copies() if each.name == "history")
        history.find(SubjectQuery("ada", attribute, time.monotonic() + 60, basis="one"))
        return len(asked)

    assert look() > indexes.LARGE
    assert look() < 20


def test_a_subjects_rows_are_found_through_the_indexes(large, path):
    plans = [
        *run(path, f"EXPLAIN QUERY PLAN SELECT * FROM history WHERE {indexes.OF_MEMORIES}", "[]"),
        *run(path, f"EXPLAIN QUERY PLAN SELECT * FROM messages WHERE {indexes.OF_USER}", "a", "b"),
    ]
    assert not [step for *_, step in plans if step.startswith(("SCAN history", "SCAN messages"))]


@pytest.mark.parametrize("user", ["b", "a&b=c%", "x&user_id=y", "Zoë", "n\0l"])
def test_the_index_finds_the_turns_of_any_id(large, path, user):
    large.add("a whisper in the hall", user_id=user, agent_id="user_id=z")
    large.add("a whisper in the yard", user_id=user)
    assert large.forget(user).complete
    assert not files_holding(path.parent, "a whisper")


def test_a_memory_below_the_mark_that_vanishes_with_no_owner_is_an_orphan(tmp_path, raw, ledger):
    older = raw.add("from before the ledger", user_id="eve")["results"][0]["id"]
    memory = wrap(raw, ledger=ledger)
    fill(memory)
    assert memory.forget("nobody").complete
    raw.vector_store.delete(vector_id=older)
    assert not memory.forget("eve").complete


def test_a_row_that_reuses_the_place_of_the_last_ones_is_attributed(large, raw, path):
    fill(large, "last")
    assert large.forget("last").complete
    insert = "INSERT INTO history (id, memory_id, event) VALUES (?, ?, 'DELETE')"
    run(path, insert, str(uuid.uuid4()), str(uuid.uuid4()))
    assert not large.forget("ada").complete


def test_another_ledger_does_not_use_the_mark(tmp_path, large, raw):
    large.delete(large.get_all(filters={"user_id": "ada"})["results"][0]["id"])
    raw.db.connection.execute("PRAGMA user_version = 1")
    governor(large).close()
    assert not wrap(raw, ledger=tmp_path / "another").forget("ada").complete


def test_history_below_the_mark_is_found_once_the_ledger_has_lost_its_ids(large, path):
    large.delete(large.get_all(filters={"user_id": "ada"})["results"][0]["id"])
    fill(large)
    assert large.forget("nobody").complete
    ledger = governor(large).ledger
    ledger.commit(lambda transaction: end_watch(transaction, [subject_ref(ledger, "ada")]))
    assert large.forget("ada").complete
    assert not files_holding(path.parent, SECRET)


def test_an_erasure_that_leaves_nothing_rewrites_nothing(memory, path):
    for user in ("ada", "bob", "cyd"):
        memory.add(f"{user} likes green tea with lemon", user_id=user)
    assert memory.forget("cyd").complete
    before = rewrites(path)
    assert memory.forget("ada").complete
    assert governor(memory).recheck("ada").complete
    assert rewrites(path) == before
    assert not files_holding(path.parent, "ada likes")


@pytest.mark.parametrize("left", [SECRET[9:34], "user_id=adauser an evicted turn", "id"])
def test_a_stale_copy_of_text_or_a_turn_or_an_id_causes_a_rewrite(large, path, left):
    left = large.get_all(filters={"user_id": "ada"})["results"][0]["id"] if left == "id" else left
    leave_in_a_gap(path, left)
    assert large.forget("ada").complete
    assert not files_holding(path.parent, left)


def test_text_that_someone_elses_long_row_has_is_no_leftover(memory, path):
    memory.add(f"{'so ' * 3000} likes green tea", user_id="bob")
    memory.add("likes green tea", user_id="ada")
    assert memory.forget("nobody").complete
    before = rewrites(path)
    assert memory.forget("ada").complete
    assert rewrites(path) == before


@pytest.mark.parametrize("length", [1, 2000])
def test_a_delete_that_did_not_zero_its_row_causes_a_rewrite(large, path, length):
    for key, text in (("1", "long forgotten " * length), ("2", "kept")):
        run(path, "INSERT INTO messages (id, content) VALUES (?, ?)", key, text)
    run(path, "DELETE FROM messages WHERE id = '1'", secure="OFF")
    assert files_holding(path.parent, "long forgotten")
    assert large.forget("ada").complete
    assert not files_holding(path.parent, "long forgotten")


def test_a_purge_that_was_cut_off_before_its_search_causes_a_rewrite(large, raw, path):
    leave_in_a_gap(path, SECRET[9:34])
    query = SubjectQuery("ada", lambda *_: Attribution(set(), set()), time.monotonic() + 60)
    for copy in Mem0Library(raw).copies()[:3]:
        query.known.update(copy.find(query).objects)
        copy.purge(query)
    del query
    assert large.forget("ada").complete
    assert not files_holding(path.parent, SECRET[9:34])


def test_a_copy_of_the_table_in_the_file_is_a_leftover(large, path):
    run(path, "CREATE TABLE backup AS SELECT * FROM history")
    assert not large.forget("ada", timeout=1).complete


def test_an_add_outwaits_a_lock_that_mem0_alone_would_not(memory, path):
    with closing(sqlite3.connect(path, check_same_thread=False)) as rewriting:
        rewriting.execute("BEGIN EXCLUSIVE")
        threading.Timer(5.5, rewriting.rollback).start()
        key = memory.add("while it is locked", user_id="bob", infer=False)["results"][0]["id"]
    assert memory.history(key)


def test_writers_go_on_while_a_rewrite_waits_for_a_reader(tmp_path):
    run(path := tmp_path / "history.db", "PRAGMA journal_mode = WAL")
    unwrapped = open_mem0(tmp_path)
    unwrapped.add("before", user_id="bob", infer=False)
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM history").fetchall()
        rewrite = pool.submit(files.vacuum, path)
        for _ in range(5):
            time.sleep(0.1)
            unwrapped.add("meanwhile", user_id="bob", infer=False)
        assert not rewrite.done()
        reader.rollback()
        rewrite.result()
    assert not os.stat(f"{path}-wal").st_size


def test_a_restored_ledger_does_not_use_the_mark(tmp_path, raw, path):
    memory = wrap(raw, ledger=tmp_path / "first")
    fill(memory)
    back_up(governor(memory).ledger, tmp_path / "backup")
    memory.delete(memory.add(SECRET, user_id="ada")["results"][0]["id"])
    for each in memory.get_all(filters={"user_id": "crowd"}, top_k=4)["results"]:
        memory.update(each["id"], "changed")  # So the last rows are of memories that the backup knows.
    assert memory.forget("nobody").complete
    governor(memory).close()
    restore(tmp_path / "backup", tmp_path / "restored", keys=tmp_path / "first", accept_loss=True)
    receipt = wrap(raw, ledger=tmp_path / "restored").forget("ada")
    assert files_holding(path.parent, SECRET)
    assert not receipt.complete
