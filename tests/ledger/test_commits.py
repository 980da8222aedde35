import itertools
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from quietus.ledger import Ledger, LedgerUnavailableError


def write(ledger, writer, count):
    for n in range(count):

        def intent(log, subject=f"{writer}/{n}"):
            log.vault.put_sealed(subject, "id", subject)
            return log.append("write", subjects=[subject])

        index = ledger.commit(intent).index
        ledger.defer(lambda log, index=index: log.append("outcome", settles=index))


def write_on_threads(ledger, writer, threads, count):
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda n: write(ledger, f"{writer}.{n}", count), range(threads)))


def assert_whole(ledger, writes):
    result = ledger.verify()
    assert (result.faults, result.entries, result.unsettled_writes) == ((), 2 * writes, 0)
    subjects = {subject for entry in ledger.entries() for subject in entry.subjects}
    with ledger.read() as view:
        assert sum(view.vault.get_sealed(subject, "id") == subject for subject in subjects) == writes


def types(ledger):
    return [entry.type for entry in ledger.entries()]


def test_many_threads_lose_nothing(ledger):
    write_on_threads(ledger, "t", threads=16, count=40)
    assert_whole(ledger, 640)


def test_many_processes_lose_nothing(ledger, fork):
    children = [fork(lambda n: write_on_threads(Ledger(ledger.location), n, 4, 25), n) for n in range(4)]
    for child in children:
        child.finish()
    assert_whole(ledger, 400)


def test_children_forked_from_a_busy_parent_lose_and_repeat_nothing(ledger, fork):
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(write_on_threads, ledger, "parent", 4, 100)
        children = [fork(write, ledger, n, 10) for n in range(8)]
        busy.result()
    for child in children:
        child.finish()
    assert_whole(ledger, 480)


def test_verifying_among_writers_finds_no_fault(ledger):
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(write_on_threads, ledger, "t", 4, 60)
        for _ in range(20):
            assert ledger.verify().faults == ()
        busy.result()


def test_a_process_killed_in_a_commit_leaves_no_trace(ledger, append, fork):
    def die(log):
        log.append("lost", sets=["fence/a"])
        os.kill(os.getpid(), signal.SIGKILL)

    child = fork(ledger.commit, die)
    child.join()
    append()
    assert (child.exitcode, types(ledger), ledger.verify().faults) == (-signal.SIGKILL, ["note"], ())


def test_waiting_work_shares_one_transaction(ledger):
    seen = []

    def queue_more(_):
        for _ in range(5):
            ledger.defer(seen.append)

    ledger.commit(queue_more)
    ledger.flush()
    assert seen == [seen[0]] * 5


FAILURES = {
    "exception": (ZeroDivisionError, lambda log: 1 / 0),
    "bad entry": (TypeError, lambda log: log.append("note", text="\ud800")),
    "constraint": (LedgerUnavailableError, lambda log: log.sql.execute("INSERT INTO head VALUES (NULL, 1)")),
    "bad parameter": (LedgerUnavailableError, lambda log: log.append("note", sets=[{"nested": 1}])),
}


@pytest.mark.parametrize(("error", "fail"), FAILURES.values(), ids=FAILURES)
def test_failing_work_is_undone_and_hurts_no_other(ledger, append, error, fail):
    def failing(log):
        log.append("undone", sets=["fence/a"])
        fail(log)

    ledger.defer(lambda log: log.append("before"))
    with pytest.raises(error):
        ledger.commit(failing)
    ledger.defer(failing)
    append("after")
    assert (types(ledger), ledger.verify().faults) == (["before", "after"], ())


def test_an_interrupt_leaves_others_work_for_the_next_commit(ledger):
    def interrupted(log):
        log.append("undone")
        raise KeyboardInterrupt

    ledger.defer(lambda log: log.append("other"))
    with pytest.raises(KeyboardInterrupt):
        ledger.commit(interrupted)
    assert types(ledger) == ["other"]


def test_an_interrupt_during_the_fsync_does_not_repeat_others_work(ledger, folder):
    def arm(log):
        def interrupt(frame, event, argument):
            if event == "c_return" and not log.sql.in_transaction:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)

    ledger.defer(lambda log: log.append("other"))
    with pytest.raises(KeyboardInterrupt):
        ledger.commit(arm)
    assert types(ledger) == ["other"]


def test_an_interrupt_while_taking_the_lock_lets_go_of_it(ledger, folder, append):
    with ledger.read() as view:
        sql = view.sql

    def interrupt(frame, event, argument):
        if event == "c_return" and sql.in_transaction:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        append("abandoned")
    append("next")
    assert types(ledger) == ["next"]


def test_work_whose_caller_was_interrupted_while_waiting_is_dropped(ledger, append):
    started, release = threading.Event(), threading.Event()

    def interrupt(frame, event, argument):
        if event == "call" and frame.f_code is threading.Condition.wait.__code__:
            raise KeyboardInterrupt

    ledger.defer(lambda log: (started.set(), release.wait(60)))
    started.wait(60)
    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        append("abandoned")
    release.set()
    assert types(ledger) == []


@pytest.mark.parametrize(
    ("before", "after"), [("", "defer()"), ("", "atexit.register(defer)"), ("atexit.register(defer)", "")]
)
def test_deferred_work_is_recorded_at_exit(ledger, location, before, after):
    program = f"""
import atexit, sys
def defer(): ledger.defer(lambda log: log.append("last"))
{before}
from quietus.ledger import Ledger
ledger = Ledger(sys.argv[1])
{after}
"""
    subprocess.run([sys.executable, "-c", program, location], check=True)
    assert types(ledger) == ["last"]


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [0, 1000, 100_000])
def test_a_full_disk_refuses_writes_and_loses_no_outcome(folder, fork, size):
    def fill():
        ledger, recorded = Ledger(folder), itertools.count()

        def write_until_refused():
            for n in range(1000):
                write(ledger, n, 1)
                next(recorded)

        with disk_full_at(size):
            with pytest.raises(LedgerUnavailableError, match="cannot record"):
                write_until_refused()
            assert ledger.verify().ok
        write(ledger, "later", 1)
        assert_whole(ledger, next(recorded) + 1)

    fork(fill).finish()


@pytest.mark.parametrize("size", [0, 1000])
def test_a_ledger_that_a_full_disk_cut_short_is_made_later(tmp_path, fork, size):
    def make():
        with disk_full_at(size), pytest.raises(LedgerUnavailableError):
            Ledger(tmp_path / "new")

    fork(make).finish()
    assert Ledger(tmp_path / "new").verify().ok
