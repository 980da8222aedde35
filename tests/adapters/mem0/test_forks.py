"""Memory that a fork copied is another instance."""

import multiprocessing
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from kit.api import entries
from kit.mem0 import files_holding, open_mem0, shut
from kit.stores import Store
from quietus.wrap import Adapter, Copy, governor, verify_receipt, wrap

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SECRET = "zanzibar"


@contextmanager
def worker(**names):
    """Forks. The function that it gives evaluates an expression in the child."""
    ours, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            while expression := theirs.recv():
                theirs.send(eval(expression, globals(), names))
        finally:
            theirs.close()
            os._exit(0)
    theirs.close()

    def ask(expression):
        ours.send(expression)
        return ours.recv()

    try:
        ask("0")
        yield ask
    finally:
        ours.send(None)
        os.waitpid(child, 0)


def add(memory, user="ada"):
    memory.add(SECRET, user_id=user, infer=False)
    governor(memory).ledger.flush()


def count(memory, user="ada"):
    return len(memory.get_all(filters={"user_id": user})["results"])


def history(memory):
    return memory.db.connection.execute("SELECT count(*) FROM history").fetchone()[0]


@pytest.mark.slow
def test_a_worker_that_has_not_answered_keeps_the_receipt_unknown(memory, tmp_path):
    add(memory)
    with worker(memory=memory) as first, worker(memory=memory) as second:
        assert "forked" in first("memory.forget('ada').downstream_error")
        assert (count(memory), first("count(memory)"), second("count(memory)")) == (0, 0, 1)
        second("bool(wrap(memory))")
        receipt = memory.forget("ada")
        assert (receipt.complete, second("count(memory)")) == (True, 0)
        assert verify_receipt(receipt.to_json(), governor(memory).ledger.verifier_key).complete
    assert governor(memory).recheck("ada").complete
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.slow
def test_workers_that_have_written_purge_their_own_copies(memory, tmp_path):
    with worker(memory=memory) as first, worker(memory=memory) as second:
        first("add(memory)"), second("add(memory)")
        assert first("memory.forget('ada').complete")
        assert (first("count(memory)"), second("count(memory)")) == (0, 0)
    assert files_holding(tmp_path, SECRET) == []


def test_a_worker_is_not_waited_for_if_it_has_ended_or_never_had_the_subject(memory):
    add(memory), add(memory, "erased")
    assert memory.forget("erased").complete
    with worker(memory=memory):
        add(memory, "later")
        assert memory.forget("later").complete
        assert governor(memory).recheck("erased").complete
        assert memory.forget("ada").verdict == "unknown"
    assert memory.forget("ada").complete


def test_a_worker_has_the_rows_that_are_older_than_the_ledger(raw, ledger):
    raw.add(SECRET, user_id="ada", infer=False)
    memory = wrap(raw, ledger=ledger)
    with worker(memory=memory):
        reason = memory.forget("ada").downstream_error
        governor(memory).retire(re.search(r"store retire (\S+)`", reason)[1])
        assert "retired_instances" in memory.forget("ada").not_covered


@pytest.mark.slow
@pytest.mark.parametrize("fork_lives", [True, False])
def test_a_later_wrap_counts_a_live_fork_and_no_program_that_was_only_run(raw, ledger, fork_lives):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE), ExitStack() as fork:
        fork.enter_context(worker())
        if not fork_lives:
            fork.close()
        add(memory := wrap(raw, ledger=ledger))
        assert bool(entries(governor(memory).ledger, "fork")) == fork_lives


def test_workers_that_wrap_a_client_after_the_fork_know_of_each_other(raw, ledger):
    raw.add(SECRET, user_id="ada", infer=False)
    with worker(raw=raw, ledger=ledger) as first, worker(raw=raw, ledger=ledger) as second:
        second("bool(wrap(raw, ledger=ledger))")
        assert first("wrap(raw, ledger=ledger).forget('ada').complete")
        assert second("count(raw)") == 0


@pytest.mark.slow
def test_a_history_in_memory_outlives_the_worker_that_erased(replica, ledger):
    memory = wrap(replica("a", history=":memory:"), ledger=ledger)
    add(memory)
    with worker(memory=memory) as idle:
        assert "forked" in memory.forget("ada").downstream_error
        assert (history(memory), idle("history(memory)")) == (0, 1)
    assert memory.forget("ada").complete


@pytest.mark.slow
def test_one_workers_erasure_waits_for_anothers_history_in_memory(ledger, tmp_path):
    memory = wrap(open_mem0(tmp_path / "mem0", history=":memory:"), ledger=ledger)
    with worker(memory=memory) as first, worker(memory=memory) as second:
        second("add(memory)")
        assert second("history(memory)") == 1
        assert first("memory.forget('ada').complete")
        assert second("history(memory)") == 0


def test_a_client_of_the_users_own_may_be_in_memory_too(ledger):
    store = wrap(Store(), ledger=ledger)
    store.add(SECRET, user_id="ada")
    with worker(store=store) as other:
        assert "forked" in store.forget("ada").downstream_error
        other("bool(store.add('tea', user_id='bob'))")
        receipt = store.forget("ada")
        assert (receipt.complete, "older_rows_in_forks" in receipt.not_covered) == (True, True)
        assert other("store.get_all(user_id='ada')") in ([], {"results": []})


def test_a_fork_records_nothing_unless_a_client_may_have_data_in_memory(ledger):
    described = Adapter(
        "remote",
        calls={"add": "write", "get_all": "read", "delete_all": "delete_subject"},
        delete=lambda client, subject: client.delete_all(user_id=subject),
        copies=[Copy("rows", lambda client, subject: client.get_all(user_id=subject))],
        location=lambda client: "postgresql://db/memories",
    )
    remote, unused = wrap(Store(), ledger=ledger, adapter=described), wrap(Store(), ledger=ledger)
    remote.add(SECRET, user_id="ada")
    with worker(unused=unused):
        assert remote.forget("ada").complete
    unused.add(SECRET, user_id="bob")
    before = len(entries(governor(remote).ledger, "fork"))
    subprocess.run(["true"], check=True)
    assert len(entries(governor(remote).ledger, "fork")) == before == 1


@pytest.mark.parametrize("baseline", [False, True])
def test_a_worker_has_a_memory_that_came_past_quietus(raw, memory, baseline):
    key = raw.add(SECRET, user_id="ada", infer=False)["results"][0]["id"]
    if baseline:
        governor(memory).baseline()
    with worker(memory=memory):
        assert "forked" in memory.forget_memory(key).downstream_error
    raw.add(SECRET, user_id="bob", infer=False)
    with worker(memory=memory):
        assert "forked" in memory.forget("bob").downstream_error


@pytest.mark.slow
def test_a_worker_has_an_older_history_in_memory(replica, ledger):
    (raw := replica("a", history=":memory:")).add(SECRET, user_id="ada", infer=False)
    with worker(memory=(memory := wrap(raw, ledger=ledger))):
        assert "forked" in memory.forget("ada").downstream_error


def test_a_client_that_was_closed_has_no_copy(raw, memory, ledger, tmp_path):
    add(memory)
    governor(memory).close()
    shut(raw)
    with worker(folder=tmp_path / "mem0", ledger=ledger) as reopens:
        assert reopens("wrap(open_mem0(folder), ledger=ledger).forget('ada').complete")
