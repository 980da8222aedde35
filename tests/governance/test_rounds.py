"""A round of the schedule reads what is new, and misses nothing by that."""

import time

import pytest

from kit.stores import Store, texts
from quietus.governance import RetentionRule
from quietus.governance.config.model import ScheduleSettings
from quietus.governance.jobs.rechecks import Watch
from quietus.governance.jobs.requests import ScheduledRequests
from quietus.governance.retention import Backlog, Retention
from quietus.ledger import Ledger
from quietus.wrap import governor as governor_of
from quietus.wrap import wrap

A_MOMENT = 1e-9


class CountingLedger(Ledger):
    snapshots = 0

    def read(self):
        self.snapshots += 1
        return super().read()


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def memory(store, tmp_path):
    ledger = CountingLedger(tmp_path / "ledger")
    yield wrap(store, ledger=ledger)
    ledger.close()


@pytest.fixture
def governor(memory):
    with governor_of(memory) as governor:
        yield governor


def fail(error):
    raise error


def retain(governor, backlog, *rules):
    time.sleep(0.002)
    return Retention(governor.store_set, rules).run(dry_run=False, repeat=False, backlog=backlog)


@pytest.mark.slow
def test_an_idle_round_reads_no_more_as_the_ledger_grows(governor, memory):
    stores, ledger = governor.store_set, governor.ledger
    requests, watch = ScheduledRequests(stores, None, 60), Watch(stores, ScheduleSettings())
    backlog = Backlog(ledger)

    def snapshots_in_a_round():
        before = ledger.snapshots
        requests.run(lambda: False, fail)
        assert not watch.due()
        retain(governor, backlog, RetentionRule(A_MOMENT))
        return ledger.snapshots - before

    counts = []
    for names in ("a", "bcdefg"):
        for name in names:
            memory.add("tea", user_id=name), memory.add("tea", user_id=f"old {name}")
            governor.requests.submit(name, name, scheduled=True)
        counts.append([snapshots_in_a_round() for _ in range(4)][-1])
    assert governor.requests.count(status="done") == 7
    assert counts[0] == counts[1]


def test_the_watch_learns_of_erasures_and_readmissions_between_rounds(governor):
    watch = Watch(governor.store_set, ScheduleSettings(recheck_seconds=A_MOMENT))
    assert watch.due() == []
    governor.forget("ada", aliases=["lovelace"]), governor.forget("bob")
    assert watch.due() == ["ada", "bob"]
    governor.readmit("ada")
    assert watch.due() == ["bob"]


def test_retention_comes_back_to_a_held_memory_and_finds_a_new_one(governor, memory, store):
    backlog, rules = Backlog(governor.ledger), (RetentionRule(A_MOMENT), RetentionRule(30))
    memory.add("held", user_id="ada")
    hold = governor.holds.add("ada", reason="a dispute")
    assert [retain(governor, backlog, *rules).held for _ in range(3)] == [1, 1, 1]
    governor.holds.release(hold.id)
    memory.add("new", user_id="bob")
    assert (retain(governor, backlog, *rules).due, texts(store)) == (2, [])


def test_retention_takes_a_memory_in_the_round_after_it_comes_of_age(governor, memory, store):
    backlog, rule = Backlog(governor.ledger), RetentionRule(0.2 / 86400)
    memory.add("tea", user_id="ada")
    first = retain(governor, backlog, rule).due
    time.sleep(0.2)
    assert (first + retain(governor, backlog, rule).due, texts(store)) == (1, [])


def test_the_schedule_leaves_a_request_that_was_reopened_after_it_was_picked(governor, memory, store):
    desk = governor.requests
    memory.add("tea", user_id="ada")
    desk.submit("R", "ada", scheduled=True)

    def reopen_and_go_on():
        desk.withdraw("R", reason="no longer wanted"), desk.reopen("R", reason="a mistake")
        return False

    ScheduledRequests(governor.store_set, None, 60).run(reopen_and_go_on, fail)
    assert (desk.get("R").status, texts(store)) == ("open", ["tea"])
