"""A list, or a round of the watch, rewrites and searches the stores' files once for all of its people."""

import sqlite3
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from kit.mem0 import files_holding, open_mem0, shut
from quietus.governance.jobs.rechecks import due, second_looks
from quietus.governance.requests.batch import Batch
from quietus.governance.requests.processing import Oversight
from quietus.wrap import governor as governor_of
from quietus.wrap import wrap

pytestmark = pytest.mark.slow
PEOPLE = ["ada", "bob", "cy", "di"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "mem0"


@pytest.fixture
def memory(folder):
    memory = open_mem0(folder)
    yield memory
    shut(memory)


@pytest.fixture
def wrapped(memory, tmp_path):
    return wrap(memory, ledger=tmp_path / "ledger")


@pytest.fixture
def governor(wrapped):
    with governor_of(wrapped) as governor:
        for name in (*PEOPLE, "eve"):
            wrapped.add(f"the secret of {name}", user_id=name, infer=False)
        for name in PEOPLE:
            governor.requests.submit(name, name)
        governor.forget("nobody")  # The first erasure adds tables to the history file.
        governor.readmit("nobody")
        yield governor
        assert governor.ledger.verify().ok


def rewrites(folder):
    """Each `VACUUM` of a file adds one to its schema's version."""
    versions = []
    for path in sorted([*folder.rglob("*.db"), *folder.rglob("*.sqlite")]):
        with closing(sqlite3.connect(path)) as connection:
            versions += connection.execute("PRAGMA schema_version").fetchone()
    return versions


def most_since(before, folder):
    return max(now - then for now, then in zip(rewrites(folder), before, strict=True))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def run(governor, once_all_are_deleted=lambda: None, **options):
    oversight = Oversight(on_pause=lambda count: count == len(PEOPLE) and once_all_are_deleted(), **options)
    return {e.request.reference: e for e in governor.requests.run_together(oversight=oversight)}


def statuses(answers):
    return {name: each.request.status for name, each in answers.items()}


def test_a_list_rewrites_each_file_at_most_once(governor, folder):
    before, counts = rewrites(folder), []
    answers = list(governor.requests.run_together(oversight=Oversight(on_pause=counts.append)))
    assert [each.receipt.verdict for each in answers] == ["verified"] * 4
    assert (most_since(before, folder) <= 1, counts) == (True, [1, 2, 3, 4])
    assert not any(files_holding(folder, f"secret of {name}") for name in PEOPLE)
    assert files_holding(folder, "secret of eve")


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it counts bytes as Linux does")
def test_a_round_of_the_watch_reads_the_files_as_often_for_four_as_for_one(governor, memory, folder):
    run(governor)
    ballast = 2**24
    with closing(sqlite3.connect(memory.db.db_path)) as connection, connection:
        connection.execute("CREATE TABLE ballast AS SELECT zeroblob(?)", (ballast,))

    def passes(subjects):
        memory.add("more tea", user_id="eve", infer=False)
        before, read = rewrites(folder), bytes_read()
        assert {each.verdict for each in second_looks(governor, subjects, erase=False)} == {"verified"}
        assert most_since(before, folder) <= 1
        return (bytes_read() - read) / ballast

    one = passes(["ada"])
    assert passes(due(governor)) < one + 1


def test_the_consoles_batch_rewrites_each_file_at_most_once(governor, folder):
    batch, before = Batch(governor.store_set, None, 30), rewrites(folder)

    def settled():
        while (progress := batch.progress()).phase.is_busy:
            time.sleep(0.02)
        return progress

    batch.preview(PEOPLE)
    batch.confirm(settled().id)
    assert (settled().phase, settled().done, settled().deleted) == ("finished", 4, 0)
    assert ({each.status for each in batch.rows()}, most_since(before, folder) <= 1) == ({"done"}, True)


def test_run_erases_only_as_its_caller_reads(governor, folder):
    assert next(governor.requests.run()).receipt.verdict == "verified"
    assert [bool(files_holding(folder, f"secret of {name}")) for name in PEOPLE] == [False, True, True, True]


def test_a_crash_verifies_nobody_and_asking_again_finishes(governor, folder):
    def crash():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(governor, crash)
    assert len(governor.receipts()) == 1
    assert set(statuses(run(governor)).values()) == {"done"}
    assert not any(files_holding(folder, f"secret of {name}") for name in PEOPLE)


def test_a_stop_finishes_those_who_are_deleted_and_leaves_the_rest(governor, folder):
    counts = []
    oversight = Oversight(on_pause=counts.append, is_stopped=lambda: len(counts) == 2)
    assert [e.request.status for e in governor.requests.run_together(oversight=oversight)] == ["done"] * 2
    assert [bool(files_holding(folder, f"secret of {name}")) for name in PEOPLE] == [False, False, True, True]


def test_a_request_can_be_withdrawn_until_its_turn(governor, folder):
    oversight = Oversight(on_pause=lambda _: governor.requests.withdraw("di", reason="no longer wanted"))
    answers = {e.request.reference: e for e in governor.requests.run_together(oversight=oversight)}
    assert statuses(answers) == {"ada": "done", "bob": "done", "cy": "done", "di": "withdrawn"}
    assert files_holding(folder, "secret of di")


def test_a_hold_or_a_readmission_in_the_middle_gets_no_receipt(governor, wrapped, folder):
    holds = []

    def interfere():
        holds.append(governor.holds.add("ada", reason="a dispute"))
        governor.readmit("bob")
        wrapped.add("a new life", user_id="bob", infer=False)

    assert statuses(run(governor, interfere)) == {"ada": "held", "bob": "unknown", "cy": "done", "di": "done"}
    assert len(governor.receipts()) == 3
    governor.holds.release(holds[0].id)
    assert statuses(run(governor)) == {"ada": "done", "bob": "unknown"}
    assert files_holding(folder, "a new life")


def test_a_request_that_was_reopened_in_the_middle_stays_open(governor):
    def interfere():
        governor.readmit("bob")
        governor.requests.withdraw("bob", reason="no longer wanted")
        governor.requests.reopen("bob", reason="a mistake")

    run(governor, interfere)
    assert governor.requests.get("bob").status == "open"


def test_data_that_comes_back_in_the_middle_is_not_verified(governor, memory):
    answers = run(governor, lambda: memory.add("it is back", user_id="bob", infer=False))
    assert statuses(answers) == {"ada": "done", "bob": "still_present", "cy": "done", "di": "done"}


def test_bytes_that_no_rewrite_removes_count_against_their_owner_alone(governor, memory):
    [row] = memory.get_all(filters={"user_id": "cy"})["results"]
    with closing(sqlite3.connect(memory.db.db_path)) as connection, connection:
        connection.execute("CREATE TABLE copy AS SELECT ?", (row["id"],))
    assert statuses(run(governor)) == {"ada": "done", "bob": "done", "cy": "still_present", "di": "done"}


def test_one_persons_requests_keep_their_order(governor):
    governor.requests.submit("first", "ada", received=date(2020, 1, 1))
    governor.requests.submit("access", "ada", kind="access", received=date(2020, 1, 2))
    receipts_then = []
    answers = governor.requests.run_together(
        deliver=lambda _: receipts_then.append(governor.requests.get("first").receipts)
    )
    assert [each.request.status for each in answers] == ["done"] * 6
    assert [len(each) for each in receipts_then] == [1]


def test_the_watch_erases_all_who_came_back_with_one_more_rewrite(governor, memory, folder):
    run(governor)
    for name in PEOPLE[:3]:
        memory.add("it is back", user_id=name, infer=False)
    before = rewrites(folder)
    looks = list(second_looks(governor, due(governor), erase=True))
    assert {each.subject: len(each.receipts) for each in looks} == {"ada": 2, "bob": 2, "cy": 2, "di": 1}
    assert ({each.verdict for each in looks}, most_since(before, folder) <= 2) == ({"verified"}, True)
    assert not files_holding(folder, "it is back")
