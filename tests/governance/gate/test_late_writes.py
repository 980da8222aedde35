import httpx
import pytest

from kit.api import entries
from kit.sidecar import free_port, sidecar
from kit.stores import Store
from quietus.adapters.calls import Call, Effect, Outcome, Status
from quietus.governance import Governor
from quietus.governance.gate.intents import admit
from quietus.ledger import Ledger

pytestmark = [pytest.mark.on_both, pytest.mark.slow]


@pytest.mark.parametrize("late", [False, True])
def test_a_retry_that_ends_after_its_time_and_after_a_receipt_raises_an_alert(late):
    with Governor(Ledger(), {"main": Store()}) as rules:
        [governed], call = rules.store_set, Call("add", Effect.WRITE, ("u1",), retry_key="once")
        governed.store.settle_after = 1
        (first := admit(governed, call)).settle(Outcome(Status.REJECTED))
        retry = admit(governed, call)
        assert retry.intent.index == first.intent.index
        if not late:
            retry.settle(Outcome(Status.APPLIED, ()))
        assert rules.forget("u1").complete
        if late:
            retry.settle(Outcome(Status.APPLIED, ()))
        assert [each["code"] for each in entries(rules.ledger, "alert")] == ["late_write"] * late


def test_a_try_that_succeeds_does_not_settle_another_that_is_under_way():
    with Governor(Ledger(), {"main": Store()}) as rules:
        [governed], call = rules.store_set, Call("add", Effect.WRITE, ("u1",), retry_key="once")
        governed.store.settle_after = 60
        admit(governed, call).settle(Outcome(Status.INDETERMINATE))
        hanging = admit(governed, call)
        admit(governed, call).settle(Outcome(Status.APPLIED, ()))
        assert rules.forget("u1", timeout=0.2).verdict == "unknown"
        hanging.settle(Outcome(Status.APPLIED, ()))
        assert rules.forget("u1").complete


def test_a_store_that_may_ignore_the_idempotency_key_has_a_write_for_each_try(tmp_path):
    with sidecar(tmp_path, {"main": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}"}}) as served:
        for _ in range(2):
            body, headers = {"text": "tea", "subject_id": "u1"}, {"Idempotency-Key": "once"}
            assert httpx.post(f"{served.url}/add", json=body, headers=headers).status_code == 502
        assert len(entries(served.governor.ledger, "write")) == 2
