"""Real processes that share only a database and a store."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from kit.api import entries
from kit.host import Files, host
from kit.servers.pgbouncer import Line, pgbouncer
from quietus.governance.backoff import backoff_attempts
from quietus.governance.config.model import Config, ScheduleSettings
from quietus.governance.evidence.writing import write_evidence
from quietus.governance.jobs.rechecks import due
from quietus.ledger import Ledger
from quietus.proxy.schedule import Schedule
from quietus.wrap import LedgerUnavailableError, governor, wrap

pytestmark = pytest.mark.slow

PAUSED_ADD = "setattr(store, 'before_add', pause) or memory.add('late', 'u1')"


@pytest.fixture
def url(new_tenant):
    return new_tenant(lease=1)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return Files(tmp_path / "store")


@pytest.fixture
def memory(url, store):
    memory = wrap(store, ledger=url, name="files")
    memory.add("tea", "u1")
    yield memory
    assert governor(memory).ledger.verify().ok


@pytest.fixture
def other(url, store, memory):
    with host(url, store.folder) as other:
        yield other


def test_holds_and_fences_bind_another_host_which_exits_quietly(memory, other, store):
    hold = governor(memory).holds.add("u1", reason="dispute")
    assert other.ask("memory.delete_all('u1')") == other.ask("memory.forget('u1')") == "LegalHoldError"
    governor(memory).holds.release(hold.id)
    assert memory.forget("u1").complete
    assert other.ask("memory.add('milk', 'u1')") == "SubjectForgottenError"
    assert store.get_all("u1") == []
    other.send("memory.add('milk', 'u2')")
    assert (*other.process.communicate(timeout=30), other.process.returncode) == ("None\n", "", 0)
    with governor(memory).ledger.read() as view:
        assert view.unsettled() == []


def test_an_erasure_waits_past_the_lease_for_a_live_hosts_write(memory, other, store):
    other.send("setattr(store, 'before_add', lambda: print(flush=True) or input()) or memory.add('a', 'u1')")
    other.answer()
    with ThreadPoolExecutor(1) as pool:
        erasure = pool.submit(memory.forget, "u1")
        assert not wait([erasure], 1.5).done
        other.send("")
        assert erasure.result().stores[0].copies[0].found_before == 2
    assert (erasure.result().complete, store.get_all("u1")) == (True, [])


def test_a_killed_hosts_schedule_and_erasure_are_taken_over(memory, other, store):
    schedule = "__import__('quietus.proxy.schedule').proxy.schedule"
    assert other.ask(f"(s := {schedule}).Schedule(governor(memory), s.Config()).holds_lease()") == "True"
    own = Schedule(governor(memory), Config.model_validate({"schedule": {"recheck_seconds": 0.1}}))
    assert not own.holds_lease()
    other.stop_in("setattr(store, 'after_read', lambda _: pause()) or memory.forget('u1')")
    other.process.kill()
    with own:
        assert any(governor(memory).receipts() for _ in backoff_attempts(time.monotonic() + 30))
    assert (governor(memory).receipts()[0].complete, store.get_all("u1")) == (True, [])


def test_a_host_paused_before_its_write_meets_the_fence(memory, other, store):
    assert other.ask("memory.add('milk', 'u1')") == "None"
    other.stop_in("pause() or memory.add('late', 'u1')")
    assert memory.forget("u1").complete
    assert (other.wake(), store.get_all("u1")) == ("SubjectForgottenError", [])


def test_a_write_that_lands_after_the_receipt_raises_an_alert_until_it_is_erased(memory, other, tmp_path):
    def attention(name):
        write_evidence(rules.ledger, tmp_path / name)
        report = json.loads((tmp_path / name / "evidence.json").read_text())
        return [(row["state"], row["id"]) for row in report["erasures"]["attention"]["rows"]]

    other.stop_in(PAUSED_ADD)
    receipt, rules = memory.forget("u1"), governor(memory)
    assert (receipt.complete, due(rules, ScheduleSettings())) == (True, [])
    assert other.wake() == "None"
    [alert] = entries(rules.ledger, "alert")
    assert (alert["code"], alert["id"]) == ("late_write", receipt.certificate.certificate_id)
    assert attention("before") == [("unknown", alert["id"])]
    assert due(rules, ScheduleSettings()) == ["u1"]
    assert rules.recheck("u1").verdict == "still_present"
    assert memory.forget("u1").complete
    assert attention("after") == []


def test_a_write_that_lands_just_after_the_read_back_is_erased_before_the_signing(memory, other, store):
    other.stop_in(PAUSED_ADD)
    woken = []
    store.after_read = lambda found: found or woken or woken.append(other.wake())
    receipt = memory.forget("u1")
    assert (woken, receipt.complete, store.get_all("u1")) == (["None"], True, [])
    assert entries(governor(memory).ledger, "alert") == []


def test_a_write_that_lands_between_a_rechecks_look_and_its_signing_is_not_verified(memory, other, store):
    other.stop_in(PAUSED_ADD)
    assert memory.forget("u1").complete
    woken = []
    store.after_read = lambda found: woken or woken.append(other.wake())
    assert not governor(memory).recheck("u1").complete


@pytest.mark.parametrize(
    "work",
    [
        "t.append('note') and pause()",
        "t.sql.connection.pgconn.send_query(b\"SELECT repeat('x', 1 << 25)\") or pause() or t.append('note')",
    ],
)
def test_a_host_paused_with_the_lock_loses_it_and_records_nothing(memory, other, work):
    other.stop_in(f"ledger.commit(lambda t: {work})")
    assert memory.forget("u1").complete
    assert other.wake() in ("LedgerUnavailableError", "CommitInDoubtError")
    assert other.ask("memory.add('milk', 'u2')") == "None"
    assert entries(governor(memory).ledger, "note") == []


@pytest.mark.parametrize("delivers", [True, False])
def test_a_commit_cut_in_doubt_leaves_no_write_unsettled(new_tenant, store, delivers):
    with closing(Line(delivers=delivers)) as line:
        memory = wrap(store, ledger=new_tenant(line.url))
        memory.add("tea", "u1")
        line.armed = True
        with pytest.raises(LedgerUnavailableError):
            memory.add("milk", "u1")
        line.down = False
        assert store.get_all("u1") == ["u1.tea"]
        assert memory.forget("u1", timeout=10).complete
        errors = [each.get("error") for each in entries(governor(memory).ledger, "outcome")]
        assert errors.count("commit_in_doubt") == delivers
        governor(memory).ledger.liveness.leave()


@pytest.mark.parametrize("pool_size", [1, 3])
def test_two_tenants_and_two_hosts_share_pgbouncer_in_transaction_mode(new_tenant, store, pool_size):
    with pgbouncer(pool_size) as server:
        url, neighbour = new_tenant(server), Ledger(new_tenant(server))
        memory = wrap(store, ledger=url, name="files")

        def work(number):
            memory.add("tea", f"s{number}")
            neighbour.commit(lambda transaction: transaction.append("note"))
            return memory.forget(f"s{number}").complete

        with host(url, store.folder) as other, ThreadPoolExecutor(4) as pool:
            other.send("len([memory.add(n, 'u1') for n in range(20)]), ledger.flush()")
            assert all(pool.map(work, range(8)))
            assert other.answer() == "(20, None)"
            assert memory.forget("u1").stores[0].copies[0].found_before == 20
            assert other.ask("memory.add('milk', 'u1')") == "SubjectForgottenError"
        assert [each.type for each in neighbour.entries()] == ["note"] * 8
        for ledger in neighbour, governor(memory).ledger:
            assert ledger.verify().ok
            ledger.liveness.leave()
