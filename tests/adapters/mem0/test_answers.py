"""Replicas in processes of their own, which purge their history files for an erasure made elsewhere."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import httpx
import pytest
import tomli_w

from kit.mem0 import files_holding, payloads_in
from quietus.adapters.calls import Status
from quietus.governance.erasure.recheck import purge_replica
from quietus.governance.erasure.replicas import owes_purge
from quietus.governance.gate.outcomes import append_outcome
from quietus.governance.log.entries import DIED, WriteEntry, parse_as
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow

SECRET = "zanzibar"
REPLICA = """
import asyncio, pathlib, sys
import mem0
from kit.mem0 import open_mem0, pgvector
from quietus.wrap import wrap

folder, url, table, ledger, kind, history = sys.argv[1:]
raw = open_mem0(pathlib.Path(folder), getattr(mem0, kind), vectors=pgvector(url, table), history=history)
for line in sys.stdin:
    user, text = line.split()
    added = wrap(raw, ledger=ledger).add(text, user_id=user)
    if kind == "AsyncMemory":
        asyncio.run(added)
    print("added", flush=True)
"""


@pytest.fixture
def ledger(new_tenant):
    return new_tenant(lease=1)


@pytest.fixture
def start(tmp_path, table, ledger):
    started = []

    def start(name, kind="Memory", history=""):
        command = [sys.executable, "-c", REPLICA, str(tmp_path / name), *table, ledger, kind, history]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def write(process, user, text):
    print(user, text, file=process.stdin, flush=True)
    assert process.stdout.readline() == "added\n"


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def listeners(memory):
    with governor(memory).ledger.read() as view:
        return view.facts_under("listener")


def test_live_replicas_answer_and_one_that_was_down_catches_up(start, replica, ledger, table, tmp_path):
    here = wrap(replica("a"), ledger=ledger)
    second, third = start("b"), start("c", "AsyncMemory")
    here.add(f"{SECRET}-a", user_id="ada")
    for name, process in (("b", second), ("c", third)):
        write(process, "ada", f"{SECRET}-{name}")
        write(process, "bob", f"mombasa-{name}")
    until(lambda: len(listeners(here)) == 3)
    assert len(files_holding(tmp_path, SECRET)) == 3

    assert here.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []
    assert files_holding(tmp_path, "mombasa") == ["b/history.db", "c/history.db"]

    third.stdin.close()
    third.stdin = None
    assert third.wait() == 0
    assert here.forget("bob").verdict == "unknown"
    assert files_holding(tmp_path, "mombasa") == ["c/history.db"]
    write(start("c"), "eve", "hello")
    until(lambda: governor(here).receipts("bob")[-1].complete)
    assert files_holding(tmp_path, "mombasa") == []
    assert len(payloads_in(*table)) == 1
    assert len(governor(here).receipts("ada")) == 4
    assert governor(here).ledger.verify().ok


def test_a_replica_that_was_taken_for_dead_purges_its_memory_when_it_wakes(start, replica, ledger):
    here, paused = wrap(replica("a"), ledger=ledger), start("b", history=":memory:")
    write(paused, "ada", SECRET)
    until(lambda: len(listeners(here)) == 2)
    until(lambda: not governor(here).ledger.verify().unsettled_writes)  # Or it may stop in a commit.
    paused.send_signal(signal.SIGSTOP)
    liveness = governor(here).ledger.liveness
    until(lambda: not all(liveness.is_alive(each["process"]) for each in listeners(here)))
    assert here.forget("ada").verdict == "unknown"
    paused.send_signal(signal.SIGCONT)
    until(lambda: len(governor(here).receipts("ada")) == 2)
    last = governor(here).receipts("ada")[-1]
    assert last.complete
    assert {copy.name: copy.found_before for copy in last.stores[0].copies}["history"] == 1


def test_a_replica_that_exits_takes_the_copies_in_its_memory_along(start, replica, ledger):
    here, leaving = wrap(replica("a"), ledger=ledger), start("b", history=":memory:")
    write(leaving, "ada", SECRET)
    until(lambda: len(listeners(here)) == 2)
    leaving.stdin.close()
    leaving.stdin = None
    assert leaving.wait() == 0
    until(lambda: any(governor(here).ledger.liveness.has_ended(each["process"]) for each in listeners(here)))
    assert here.forget("ada").complete


def test_a_replica_spares_the_held_and_the_readmitted(replica, ledger, tmp_path):
    here, there = wrap(replica("a"), ledger=ledger), wrap(replica("b"), ledger=ledger)
    governor(there).close()
    for user in ("held", "back", "gone"):
        there.add(f"{SECRET}-{user}", user_id=user)
        assert here.forget(user).verdict == "unknown"
    hold = governor(here).holds.add("held", reason="a dispute")
    governor(here).readmit("back")
    there.add("mombasa", user_id="back")

    wrap(replica("b"), ledger=ledger)
    until(lambda: governor(here).receipts("gone")[-1].complete)
    assert files_holding(tmp_path, f"{SECRET}-gone") == []
    assert files_holding(tmp_path, f"{SECRET}-held") == ["b/history.db"]
    assert [each.kind for each in governor(here).holds.release(hold.id).starts] == ["replica_purge"]
    until(lambda: governor(here).receipts("held")[-1].complete)
    assert files_holding(tmp_path, f"{SECRET}-held") == []
    assert files_holding(tmp_path, "mombasa") == ["b/history.db"]
    assert len(here.get_all(filters={"user_id": "back"})["results"]) == 1


def test_a_replica_whose_copies_stay_unknown_stops_answering(replica, ledger):
    raw = replica("b")
    raw.delete(raw.add("an orphan", user_id="eve")["results"][0]["id"])
    here, there = wrap(replica("a"), ledger=ledger), wrap(raw, ledger=ledger)
    there.add(SECRET, user_id="ada")
    assert here.forget("ada").verdict == "unknown"
    until(lambda: "orphans" in governor(here).receipts("ada")[-1].downstream_error)
    with governor(here).ledger.read() as view:
        [ref] = view.facts_under("fence")[0].subjects
    stores = governor(there).store_set
    for _ in range(3):
        assert purge_replica(stores, stores.choose(), ref, 30).verdict == "unknown"
    with governor(here).ledger.read() as view:
        assert not owes_purge(view, stores.choose().instance, ref, retry=True)
        assert not owes_purge(view, governor(here).store_set.choose().instance, ref, retry=True)


def test_a_late_write_is_purged_under_a_new_receipt(replica, ledger, tmp_path):
    raw, entered, resume = replica("b"), threading.Event(), threading.Event()
    embed = raw.embedding_model.embed

    def slow_embed(*arguments):
        entered.set()
        resume.wait()
        return embed(*arguments)

    raw.embedding_model.embed = slow_embed
    there = wrap(raw, ledger=ledger)
    writer = threading.Thread(target=there.add, args=[SECRET], kwargs={"user_id": "ada"})
    writer.start()
    entered.wait()
    log = governor(there).ledger
    log.commit(
        lambda each: append_outcome(
            each, parse_as(each.unsettled()[0], WriteEntry), Status.INDETERMINATE, error=DIED
        )
    )
    assert there.forget("ada").complete
    resume.set()
    writer.join()
    until(lambda: len(governor(there).receipts("ada")) == 2)
    last = governor(there).receipts("ada")[-1]
    assert last.complete
    assert last.stores[0].copies[0].found_before == 1
    assert files_holding(tmp_path, SECRET) == []


FORKING = """
import os, pathlib, sys, time
from kit.mem0 import open_mem0
from quietus.wrap import governor, wrap

top = pathlib.Path(sys.argv[1])
parent = wrap(open_mem0(top / "a"), ledger=top / "ledger")
if not os.fork():
    child = wrap(open_mem0(top / "b"), ledger=top / "ledger")
    child.add(sys.argv[2], user_id="ada")
    until = time.monotonic() + 30
    while not any(receipt.complete for receipt in governor(child).receipts("ada")):
        assert time.monotonic() < until
        time.sleep(0.05)
    sys.exit()
while not governor(parent).timeline("ada"):
    time.sleep(0.05)
parent.forget("ada")
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_child_answers_for_its_own_store_on_a_ledger_in_a_folder(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FORKING, tmp_path, SECRET], env=environment, check=True, timeout=60)
    assert files_holding(tmp_path, SECRET) == []


def test_a_sidecar_answers_for_a_client_that_its_factory_does_not_wrap(replica, ledger, table, tmp_path):
    here = wrap(replica("a"), ledger=ledger)
    (tmp_path / "app.py").write_text(
        "import pathlib\nfrom kit.mem0 import open_mem0, pgvector\n"
        f"def build(): return open_mem0(pathlib.Path('b').absolute(), vectors=pgvector(*{tuple(table)!r}))"
    )
    config = {"stores": {"mem0": {"kind": "python", "factory": "app:build"}}}
    (tmp_path / "quietus.toml").write_text(tomli_w.dumps(config))
    command = [sys.executable, "-m", "quietus.cli", "serve", "--port", "0", "--no-auth", "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "QUIETUS_LEDGER": ledger}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as served:
        try:
            url = json.loads("".join(iter(served.stdout.readline, "}\n")) + "}")["url"]
            httpx.post(f"{url}/v1/wrap/add", json={"text": SECRET, "subject_id": "ada"}).raise_for_status()
            until(lambda: len(listeners(here)) == 2)
            assert files_holding(tmp_path, SECRET) == ["b/history.db"]
            assert here.forget("ada").complete
            assert files_holding(tmp_path, SECRET) == []
        finally:
            served.terminate()
