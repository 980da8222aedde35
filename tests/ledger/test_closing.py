"""Closing a ledger ends its threads, and never makes a process that the log relies on look dead."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kit.stores import Gate, Store
from quietus.governance import Governor
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.wrap import governor, wrap

LEASE = 1


@pytest.fixture
def threads():
    """Gives the names of the ledger's threads that the test has started and that still run."""
    before, names = set(threading.enumerate()), ("quietus-flush", "quietus-retry", "quietus-lease")
    return lambda: {each.name for each in threading.enumerate() if each not in before and each.name in names}


@pytest.fixture
def hosts(new_tenant):
    """This process's ledger, and the same ledger as another host sees it."""
    url = new_tenant(lease=LEASE)
    with closing(Ledger(url)) as ours, closing(Ledger(url)) as theirs:
        yield ours, theirs


def until(condition):
    while not condition():
        time.sleep(0.02)


def outlives_its_lease(name, observer):
    time.sleep(2 * LEASE)
    return observer.liveness.is_alive(name) and not observer.liveness.has_ended(name)


def test_closing_records_deferred_work_and_ends_the_threads_each_time(threads, ledger):
    for count in 1, 2:
        ledger.liveness.name()
        ledger.defer(lambda log: log.append("note"))
        ledger.close()
        assert threads() == set()
        with ledger.read() as view:
            assert view.size() == count


def test_closing_ends_the_retries_and_keeps_their_work(threads, ledger, folder):
    (folder / "ledger.db").rename(folder / "away")
    ledger.defer(lambda log: log.append("note"))
    until(lambda: "quietus-retry" in threads())
    ledger.close()
    assert threads() == set()
    with pytest.raises(LedgerUnavailableError):
        ledger.checkpoint()
    (folder / "away").rename(folder / "ledger.db")
    assert [entry.type for entry in ledger.entries()] == ["note"]


@pytest.mark.slow
def test_a_closed_ledgers_lease_lapses_and_is_taken_again_when_it_is_used(hosts):
    ours, theirs = hosts
    name = ours.liveness.name()
    ours.close()
    until(lambda: not theirs.liveness.is_alive(name))
    assert not theirs.liveness.has_ended(name)
    assert ours.liveness.name() == name
    assert outlives_its_lease(name, theirs)


@pytest.mark.slow
def test_a_write_in_flight_keeps_its_process_alive_when_another_governor_closes(threads, hosts):
    ours, theirs = hosts
    store, name = Store(hang=["add"]), ours.liveness.name()
    memory = wrap(store, ledger=ours)
    with ThreadPoolExecutor() as pool:
        write = pool.submit(memory.add, "tea", user_id="u1")
        assert store.gates["add"].reached.wait(30)
        Governor(ours).close()
        alive = outlives_its_lease(name, theirs)
        store.gates["add"].open()
        write.result()
    assert alive
    until(lambda: not threads())
    assert governor(memory).forget("u1").complete


@pytest.mark.slow
def test_a_write_that_commits_while_the_ledger_closes_keeps_its_process_alive(hosts):
    ours, theirs = hosts
    gate, name = Gate(), ours.liveness.name()

    def write(log):
        log.append("write", process=name)
        gate.wait()

    with ThreadPoolExecutor() as pool:
        commit = pool.submit(ours.commit, write)
        assert gate.reached.wait(30)
        ours.liveness.close()
        gate.open()
        commit.result()
    assert outlives_its_lease(name, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("fact", ["instance", "listener", "lease"])
def test_a_process_that_a_fact_names_stays_alive_until_the_fact_is_cleared(threads, hosts, fact):
    ours, theirs = hosts
    name = ours.liveness.name()
    ours.commit(lambda log: log.append(fact, process=name, sets=[f"{fact}/x"]))
    ours.close()
    assert outlives_its_lease(name, theirs)
    ours.commit(lambda log: log.append(fact, clears=[f"{fact}/x"]))
    until(lambda: not threads())


@pytest.mark.slow
def test_a_process_stays_alive_until_the_end_of_a_block_that_asks_for_it(threads, hosts):
    ours, theirs = hosts
    name = ours.liveness.name()
    with ours.liveness.kept_alive():
        ours.close()
        assert outlives_its_lease(name, theirs)
    until(lambda: not threads())
