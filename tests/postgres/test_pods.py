"""Processes that come and go, each with its own history over one vector store."""

import gc
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from kit.api import entries
from kit.mem0 import files_holding, open_mem0, payloads_in, pgvector, shut
from kit.sidecar import sidecar
from quietus.governance import Governor, InvalidInputError
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow

POD = """
import os, signal, sys
from pathlib import Path
from kit.mem0 import open_mem0, pgvector
from quietus.wrap import governor, wrap
folder, ledger, table, history = sys.argv[1:]
vectors = pgvector(os.environ["TEST_POSTGRES_URL"], table)
memory = wrap(open_mem0(Path(folder), vectors=vectors, history=history), ledger=ledger)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


def eventually(condition):
    return any(condition() for _ in backoff_attempts(time.monotonic() + 30))


def add(text, user="u1"):
    return f"memory.add({text!r}, user_id={user!r}, infer=False)"


class Cluster:
    def __init__(self, folder, ledger):
        self.folder, self.ledger, self.table, self.pods = folder, ledger, f"t{uuid4().hex}", []
        self.history = folder / "pod" / "history.db"
        self.eraser = governor(wrap(self.memory("eraser"), ledger=ledger))

    def memory(self, name, history=None):
        vectors = pgvector(os.environ["TEST_POSTGRES_URL"], self.table)
        return open_mem0(self.folder / name, vectors=vectors, history=history)

    def start(self, *lines, ephemeral="1", history=None):
        variables = {"QUIETUS_EPHEMERAL": ephemeral, "QUIETUS_HOST": "pod-7f9c"}
        pod = subprocess.Popen(
            [
                sys.executable,
                "-c",
                POD,
                self.folder / "pod",
                self.ledger,
                self.table,
                history or self.history,
            ],
            env={**os.environ, **variables, "PYTHONPATH": str(Path(__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pods.append(pod)
        for line in lines:
            print(line, file=pod.stdin, flush=True)
            assert pod.stdout.readline()
        return pod

    def listed(self):
        return [each for each in self.eraser.instances() if each.host == "pod-7f9c"]

    def leavers(self):
        declared = entries(self.eraser.ledger, "ephemeral")
        return [each.fields["instance"] for each in declared if each.fields.get("left")]

    def await_deaths(self, count=1):
        assert eventually(lambda: sum(each.liveness == "dead" for each in self.listed()) == count)

    def texts(self):
        with closing(sqlite3.connect(self.history)) as connection:
            return {text for (text,) in connection.execute("SELECT new_memory FROM history")}


@pytest.fixture
def cluster(tmp_path, new_tenant):
    cluster = Cluster(tmp_path, new_tenant(lease=2))
    yield cluster
    for pod in cluster.pods:
        with pod:
            pod.kill()
    cluster.eraser.close()


def test_a_clean_exit_purges_the_history_and_leaves_the_memories(cluster):
    cluster.start(add("likes oolong"), "memory.add('drinks oolong', user_id='u2')").communicate()
    assert not files_holding(cluster.folder / "pod", "oolong")
    assert "likes oolong" in str(payloads_in(os.environ["TEST_POSTGRES_URL"], cluster.table))
    [pod] = cluster.listed()
    assert (pod.liveness, pod.ephemeral, bool(pod.retired)) == ("dead", True, True)
    with Governor(cluster.ledger, {"other": open_mem0(cluster.folder / "other")}) as elsewhere:
        assert elsewhere.forget("u2").verdict == "unknown"
    receipt = cluster.eraser.forget("u1")
    assert receipt.complete
    assert "ephemeral_instances" in receipt.not_covered
    assert "pod-7f9c" not in str([each.fields for each in cluster.eraser.ledger.entries()])


def test_held_and_older_rows_outlast_the_exit_and_keep_the_instance(cluster):
    (older := cluster.memory("pod")).add("older", user_id="u3", infer=False)
    older.close()
    pod = cluster.start(add("held"), add("free", "u2"))
    cluster.eraser.holds.add("u1", reason="a lawsuit")
    pod.communicate()
    assert cluster.texts() == {"older", "held"}
    assert not cluster.listed()[0].retired
    assert cluster.eraser.forget("u3").verdict == "unknown"


def test_a_frozen_pod_is_retired_until_it_wakes_and_then_answers(cluster):
    pod = cluster.start(add("tea"))
    print(f"{add('coffee')}; os.kill(os.getpid(), signal.SIGSTOP)", file=pod.stdin, flush=True)
    os.waitpid(pod.pid, os.WUNTRACED)
    cluster.await_deaths()
    assert "ephemeral_instances" in (receipt := cluster.eraser.forget("u1")).not_covered
    assert receipt.complete
    pod.send_signal(signal.SIGCONT)
    assert eventually(lambda: len(cluster.eraser.receipts("u1")) > 1)
    assert not cluster.texts()
    assert not cluster.listed()[0].retired
    assert "late_write" not in str(entries(cluster.eraser.ledger, "alert"))


def test_the_dead_are_retired_together_until_one_reappears(cluster):
    pod = cluster.start(add("tea"), ephemeral="0")
    with pytest.raises(InvalidInputError, match="another process"):
        wrap(cluster.memory("pod"), ledger=cluster.ledger, ephemeral=True)
    assert cluster.eraser.retire_dead() == []
    pod.kill()
    cluster.await_deaths()
    assert cluster.eraser.forget("u1").verdict == "unknown"
    assert cluster.eraser.retire_dead() == [cluster.listed()[0].instance]
    assert cluster.eraser.forget("u1").complete
    with governor(wrap(cluster.memory("pod"), ledger=cluster.ledger)):
        assert not any(each.retired for each in cluster.eraser.instances())
        assert eventually(lambda: not cluster.texts())


@pytest.mark.parametrize("ephemeral", ["1", "0"])
def test_a_forked_child_that_vanishes_is_listed_and_covered(cluster, ephemeral):
    cluster.start(
        add("tea"), "os.wait() if os.fork() else os._exit(0)", ephemeral=ephemeral, history=":memory:"
    )
    cluster.await_deaths()
    assert len(cluster.eraser.retire_dead()) == (ephemeral == "0")
    assert cluster.eraser.forget("u1").complete


def test_a_client_for_each_request_retires_itself(cluster):
    for _ in range(3):
        memory = wrap(cluster.memory("request", ":memory:"), ledger=cluster.ledger, ephemeral=True)
        memory.add("tea", user_id="u1", infer=False)
    del memory
    gc.collect()
    assert cluster.eraser.forget("u1").complete

    def all_have_left():
        gc.collect()  # A replica that was answering the erasure has kept its client from the last collection.
        return len(set(cluster.leavers())) == 3

    assert eventually(all_have_left)


def test_clients_that_are_freed_together_each_leave_once(cluster, request):
    gc.freeze()  # Or collecting all that earlier tests have left may outlast the transaction's time-out.
    request.addfinalizer(gc.unfreeze)
    others = set(threading.enumerate())
    clients = [
        wrap(cluster.memory("request", ":memory:"), ledger=cluster.ledger, ephemeral=True) for _ in range(3)
    ]
    pollers = [each for each in set(threading.enumerate()) - others if each.name == "quietus-replica"]
    assert len(pollers) == 3

    def free_them(transaction):
        """Hold the ledger, so that each poller finds all three still to be recorded."""
        clients.clear()
        gc.collect()
        time.sleep(1)

    cluster.eraser.ledger.commit(free_them)
    assert eventually(lambda: not any(each.is_alive() for each in pollers))
    assert len(cluster.leavers()) == len(set(cluster.leavers())) == 3


def test_the_setting_is_read_from_the_configuration_and_shown_over_http(tmp_path):
    (tmp_path / "pod_factory.py").write_text(
        "from pathlib import Path\nfrom kit.mem0 import open_mem0\n"
        f"def make(): return open_mem0(Path({str(tmp_path)!r}), history=':memory:')"
    )
    table = {"kind": "python", "factory": "pod_factory:make", "ephemeral": True}
    with sidecar(tmp_path, {"main": table}) as served:
        [listed] = httpx.get(f"{served.url}/v1/wrap/stores", headers=served.admin).json()
        assert (listed["ephemeral"], listed["liveness"]) == (True, "alive")
        answer = httpx.post(f"{served.url}/v1/wrap/stores/retire-dead", headers=served.admin)
        assert answer.json() == {"retired": []}


@pytest.mark.parametrize(("ephemeral", "history"), [(True, None), (False, None), (True, ":memory:")])
def test_one_copy_of_an_embedded_folder_does_not_answer_for_another(tmp_path, ephemeral, history):
    ledger, image, copy = tmp_path / "ledger", tmp_path / "image", tmp_path / "copy"
    with governor(wrapped := wrap(first := open_mem0(image), ledger=ledger)):
        wrapped.add("coffee", user_id="u1", infer=False)
    shut(first)
    shutil.copytree(image, copy, ignore=shutil.ignore_patterns("history.db"))
    script = (
        "import sys, pathlib, kit.mem0, quietus.wrap\n"
        f"client = kit.mem0.open_mem0(pathlib.Path(sys.argv[1]), history={history!r})\n"
        f"memory = quietus.wrap.wrap(client, ledger=sys.argv[2], ephemeral={ephemeral})\n{add('oolong')}"
    )
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script, copy, ledger], env=variables, check=True)
    with governor(wrap(second := open_mem0(image), ledger=ledger)) as eraser:
        eraser.retire_dead()
        assert eraser.forget("u1").verdict == "unknown"
    shut(second)
    assert files_holding(copy, "oolong")
