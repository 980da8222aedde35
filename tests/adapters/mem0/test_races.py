"""Adds against a forget. Each add waits a random moment for its model, as a real one does."""

import multiprocessing
import random
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from kit.mem0 import files_holding, open_mem0, payloads_in, pgvector
from quietus.cli.offline import EchoModel
from quietus.wrap import SubjectForgottenError, wrap

COUNTS = [12, pytest.param(100, marks=pytest.mark.slow)]
WRITERS = 2


class Pondering(EchoModel):
    def __init__(self, asked):
        self.asked, self.random = asked, random.Random(0)

    def generate_response(self, messages, **options):
        self.asked.set()
        time.sleep(self.random.uniform(0, 0.04))
        return super().generate_response(messages)


def add_until_refused(memory, subject):
    """When each add that went through began and ended."""
    spans = []
    for n in range(1000):
        began = time.monotonic()
        try:
            memory.add(f"secret of {subject} number {n}", user_id=subject)
        except SubjectForgottenError:
            return spans
        spans.append((began, time.monotonic()))
    raise AssertionError("the fence never rose")


def race(count, memory, asked, start_writer, remains):
    tally, pause = Counter(), random.Random(1)
    for n in range(count):
        subject = f"racer-{n:03}"
        asked.clear()
        writers = [start_writer(subject) for _ in range(WRITERS)]
        assert asked.wait(60)
        time.sleep(pause.uniform(0, 0.05))
        began = time.monotonic()
        receipt = memory.forget(subject)
        spans = [span for writer in writers for span in writer.result()]
        tally[str(receipt.verdict)] += 1
        tally["overlapping"] += any(start < began < end for start, end in spans)
        assert not (receipt.complete and remains(subject))
    print(dict(tally))
    assert tally["overlapping"] >= count * 0.75
    assert tally["verified"] >= count * 0.9


@pytest.mark.parametrize("count", COUNTS)
def test_no_race_between_threads_is_verified_while_data_remains(memory, tmp_path, count):
    asked = threading.Event()
    memory.llm = Pondering(asked)
    with ThreadPoolExecutor(WRITERS) as pool:
        race(
            count,
            memory,
            asked,
            lambda subject: pool.submit(add_until_refused, memory, subject),
            lambda subject: files_holding(tmp_path / "mem0", subject),
        )


def open_in_worker(folder, table, ledger, asked):
    global worker
    worker = wrap(open_mem0(folder, vectors=pgvector(*table)), ledger=ledger)
    worker.llm = Pondering(asked)


def add_in_worker(subject):
    return add_until_refused(worker, subject)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("count", COUNTS)
def test_no_race_between_processes_is_verified_while_data_remains(replica, table, ledger, tmp_path, count):
    context = multiprocessing.get_context("fork")
    asked, memory = context.Event(), wrap(replica("mem0"), ledger=ledger)
    memory.add("I like engines", user_id="bob")
    with ProcessPoolExecutor(
        WRITERS, context, open_in_worker, (tmp_path / "mem0", table, ledger, asked)
    ) as pool:
        race(
            count,
            memory,
            asked,
            lambda subject: pool.submit(add_in_worker, subject),
            lambda subject: files_holding(tmp_path / "mem0", subject) or subject in str(payloads_in(*table)),
        )


def test_a_delete_by_agent_that_reaches_a_newer_memory_is_waited_for(memory, tmp_path):
    """Mem0's delete writes the text into the history again, after the memory has gone."""
    listing, added, deleted, go_on = (threading.Event() for _ in range(4))
    store, db = memory.vector_store, memory.db
    list_rows, add_history = store.list, db.add_history

    def slow_list(filters=None, top_k=100):
        if filters == {"agent_id": "a"} and next(calls) == 1:  # The first is the look before the intent.
            listing.set()
            added.wait(30)
        return list_rows(filters=filters, top_k=top_k)

    def slow_history(memory_id, old, new, event, **fields):
        if event == "DELETE":
            deleted.set()
            go_on.wait(30)
        add_history(memory_id, old, new, event, **fields)

    calls, store.list, db.add_history = iter(range(99)), slow_list, slow_history
    with ThreadPoolExecutor() as pool:
        pool.submit(memory.delete_all, agent_id="a")
        assert listing.wait(30)
        memory.add("zanzibar", user_id="ada", agent_id="a")
        added.set()
        assert deleted.wait(30)
        receipt = memory.forget("ada", timeout=0.5)
        go_on.set()
    assert receipt.verdict == "unknown"
    assert memory.forget("ada").complete
    assert files_holding(tmp_path, "zanzibar") == []
