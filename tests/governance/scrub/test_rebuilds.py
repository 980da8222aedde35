"""No write is lost to a rebuild, and no erasure reads or deletes through one."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

import kit
from kit.files.segments import Adapting, Segments, holds_bytes
from kit.stores import Gate
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import QuietusError, StoreRebuildingError, governor, wrap

pytestmark = pytest.mark.on_both

SCRUBBER = """
import signal, sys
from kit.files.segments import Adapting, Segments
from quietus.wrap import governor, wrap

memory = wrap(Segments(sys.argv[1]), adapter=Adapting(), name="notes")
memory.pauses[sys.argv[2]] = lambda: print(flush=True) or sys.stdin.readline()
print(governor(memory).scrub()[0].status)
"""


@pytest.fixture
def opened(tmp_path):
    with ExitStack() as stack:

        def opened(**options):
            memory = wrap(Segments(tmp_path / "rows"), adapter=Adapting(**options), name="notes")
            stack.enter_context(governor(memory))
            return memory

        yield opened


@pytest.fixture
def memory(opened):
    """A store that has Bob's memory, and the bytes of Ann's."""
    memory = opened()
    memory.add("Ann likes tea", user_id="ann")
    memory.add("Bob likes rum", user_id="bob")
    governor(memory).forget("ann")
    return memory


@pytest.fixture
def start():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@contextmanager
def scrubber(memory, step):
    """Another process, whose scrub has reached a step and waits there for a line."""
    environment = {**os.environ, "PYTHONPATH": str(Path(kit.__file__).parents[1])}
    command, pipe = [sys.executable, "-c", SCRUBBER, memory.folder, step], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        try:
            assert process.stdout.readline() == "\n"
            yield process
        finally:
            process.kill()


def pause(memory, step):
    memory.pauses[step] = (gate := Gate()).wait
    return gate


def soon(condition):
    return any(condition() for _ in backoff_attempts(time.monotonic() + 30))


def bobs(memory):
    return sorted(memory.search("likes", user_id="bob"))


def recorded(memory, kind):
    return [each for each in governor(memory).ledger.entries() if each.type == kind]


@pytest.mark.slow
def test_another_processs_rebuild_holds_back_writes_and_erasures_and_then_lets_them_in(
    memory, opened, start, monkeypatch
):
    ruler, reader = governor(memory), opened()
    memory.add("Cy likes gin", user_id="cy")
    with scrubber(memory, "dropped") as process:
        with monkeypatch.context() as impatient:
            impatient.setenv("QUIETUS_REBUILD_WAIT", "0")
            with pytest.raises(StoreRebuildingError, match="try again"):
                memory.add("Bob likes port", user_id="bob")
            with pytest.raises(StoreRebuildingError):
                ruler.purge_orphans()
        assert "timed_out" in ruler.forget("cy", timeout=0.1).downstream_error
        assert [each.status for each in ruler.scrub(timeout=0)] == ["refused"]
        waiting = start(memory.add, "Bob likes ale", user_id="bob"), start(ruler.recheck, "cy")
        assert process.communicate("\n")[0] == "scrubbed\n"
    assert waiting[0].result()
    assert waiting[1].result().complete
    assert "dead_rows" in waiting[1].result().not_covered
    assert not Segments(memory.folder).search("likes", user_id="cy")
    assert soon(lambda: bobs(reader) == ["Bob likes ale", "Bob likes rum"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "is_idle"), [("copied", False), ("dropped", False), ("dropped", True), ("reopen", False)]
)
def test_a_killed_scrub_loses_nothing_and_blocks_nobody(memory, start, step, is_idle):
    with scrubber(memory, step) as process:
        write = None if is_idle else start(memory.add, "Bob likes ale", user_id="bob")
        process.send_signal(signal.SIGKILL)
    if write:
        write.result()
    assert soon(lambda: recorded(memory, "rebuild_end"))
    assert (
        bobs(memory) == bobs(Segments(memory.folder)) == ["Bob likes ale"] * bool(write) + ["Bob likes rum"]
    )
    assert [each["interrupted"] for each in recorded(memory, "rebuild_end")] == [True]
    assert not governor(memory).recheck("ann").scrubs
    assert [each.status for each in governor(memory).scrub()] == ["scrubbed"]
    assert not holds_bytes(memory.folder, "tea")


@pytest.mark.slow
def test_a_frozen_scrub_keeps_writes_out_or_else_owns_up_that_it_did_not(memory, monkeypatch):
    """A lock in a folder lasts while its process is frozen. A lease on PostgreSQL runs out."""
    in_folder = isinstance(governor(memory).ledger.location, Path)
    with scrubber(memory, "dropped") as process:
        process.send_signal(signal.SIGSTOP)
        if in_folder:
            monkeypatch.setenv("QUIETUS_REBUILD_WAIT", "0.1")
        with pytest.raises(StoreRebuildingError) if in_folder else nullcontext():
            memory.add("Bob likes ale", user_id="bob")
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n")[0] == ("scrubbed\n" if in_folder else "failed\n")
    assert bool(governor(memory).recheck("ann").scrubs) is in_folder


@pytest.mark.parametrize("step", ["add", "delete_all"])
def test_a_rebuild_waits_for_the_write_or_the_erasure_that_is_under_way(memory, opened, start, step):
    other = opened()
    other.add("Cy likes gin", user_id="cy")
    gate = pause(other, step)
    work = start(other.add, "Bob likes ale", user_id="bob") if step == "add" else start(other.forget, "cy")
    assert gate.reached.wait(30)
    [report] = governor(memory).scrub(timeout=0.05)
    assert (report.status, "did not end in time" in report.problem) == ("refused", True)
    assert holds_bytes(memory.folder, "tea")

    scrub = start(governor(memory).scrub)
    assert soon(lambda: len(recorded(memory, "rebuild")) == 2)
    gate.open()

    assert [each.status for each in scrub.result()] == ["scrubbed"]
    assert work.result()
    assert ("Bob likes ale" in bobs(memory)) is (step == "add")
    assert holds_bytes(memory.folder, "gin") is (step == "add")


def test_writes_stay_out_of_a_half_rebuilt_store_until_it_can_be_put_right(memory):
    def fail():
        raise OSError

    memory.pauses.update(dropped=fail, reopen=fail)
    assert [each.status for each in governor(memory).scrub()] == ["failed"]
    with pytest.raises(QuietusError, match="failed: OSError"):
        memory.add("Bob likes port", user_id="bob")
    assert governor(memory).forget("bob", dry_run=True).stores[0].copies[0].found is None
    memory.pauses.clear()
    memory.add("Bob likes ale", user_id="bob")
    assert bobs(memory) == ["Bob likes ale", "Bob likes rum"]


def test_a_shared_client_is_reopened_once_however_often_it_is_wrapped(memory):
    client, reopened = Segments(memory.folder), []
    client.pauses["reopen"] = lambda: reopened.append(True)
    governor(memory).scrub()
    for number in range(3):
        with governor(each := wrap(client, adapter=Adapting(), name="notes")):
            each.add(f"Bob likes {number}", user_id="bob")
    assert (len(bobs(memory)), len(reopened)) == (4, 1)


@pytest.mark.slow
def test_a_replica_that_had_found_bytes_looks_again_after_the_scrub(opened):
    first, second = opened(searched=True, replica="first"), opened(searched=True, replica="second")
    for each in first, second:
        each.add("Ann likes tea", user_id="ann")
    ruler = governor(first)
    ruler.forget("ann")
    assert soon(lambda: {each.verdict for each in ruler.receipts("ann")[-1].stores} == {"still_present"})
    ruler.scrub()
    assert soon(lambda: ruler.receipts("ann")[-1].complete)


@pytest.mark.slow
def test_writers_that_never_pause_lose_nothing_to_one_rebuild_after_another(memory, opened, start):
    def write(client, name):
        for number in range(60):
            client.add(f"Bob likes {name}{number}", user_id="bob")

    writers, scrubs = [start(write, opened(), name) for name in "abc"], 0
    while not scrubs or not all(each.done() for each in writers):
        memory.add("text", user_id=f"u{scrubs}")
        assert memory.forget(f"u{scrubs}").complete
        assert [(each.status, each.problem) for each in governor(memory).scrub()] == [("scrubbed", None)]
        scrubs += 1
    for each in writers:
        each.result()
    assert len(set(bobs(memory))) == 181
