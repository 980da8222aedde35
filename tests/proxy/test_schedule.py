import json
import subprocess
import sys
import time

import pytest
from standardwebhooks.webhooks import Webhook

from kit.api import entries
from kit.endpoint import endpoint
from kit.mem0 import open_mem0, shut
from kit.stores import Store
from quietus.governance import Governor, InvalidInputError
from quietus.governance.backoff import backoff_attempts
from quietus.governance.config.model import Config, ScheduleSettings
from quietus.governance.jobs.rechecks import due
from quietus.governance.jobs.webhooks import CallbackFailedError, Outbox
from quietus.governance.requests.intake.lists import import_list
from quietus.ledger import Ledger
from quietus.proxy.schedule import Schedule
from quietus.wrap import wrap

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def governor(tmp_path, store, monkeypatch):
    monkeypatch.setenv("HOOK", SECRET)
    store.add("text", user_id="ada")
    with Governor(Ledger(tmp_path / "ledger"), {"main": store}) as governor:
        yield governor


def config(*receivers, **more):
    hooks = [{"url": each.url, "secret_env": "HOOK"} for each in receivers]
    return Config.model_validate({"webhooks": hooks, **more})


def event(receiver):
    headers, body = receiver.calls.get(timeout=30)
    return Webhook(SECRET).verify(body, headers)


def test_a_released_request_runs_and_returned_data_is_erased_past_a_dead_endpoint(governor, store):
    hold = governor.holds.add("ada", reason="dispute")
    governor.requests.submit("R-1", "ada", email="lovelace@example.com", scheduled=True)
    pace = {f"{job}_seconds": 0.05 for job in ("requests", "recheck", "callbacks")}
    with (
        endpoint(500) as dead,
        endpoint() as live,
        Schedule(governor, config(dead, live, schedule=pace, on_return="erase")),
    ):
        assert event(live)["data"]["status"] == "held"
        governor.holds.release(hold.id)
        done = event(live)
        assert (done["data"]["reference"], done["data"]["status"]) == ("R-1", "done")
        assert not any(word in json.dumps(done) for word in ('"ada"', "lovelace"))
        store.add("back", user_id="ada")
        alert = event(live)
        assert alert["type"] == "alert.data_returned"
        assert governor.receipt(alert["data"]["receipt"]).verdict == "still_present"
        assert any(not store.rows for _ in backoff_attempts(time.monotonic() + 30))
    assert governor.ledger.verify().ok


def test_the_schedule_erases_only_once_the_earlier_access_request_is_answered(governor, store):
    desk, exports = governor.requests, []
    store.add("text", user_id="bob")
    desk.submit("A", "ada", kind="access", scheduled=True)
    desk.submit("E", "ada", scheduled=True)
    desk.submit("M", email="cy@example.com", scheduled=True)
    desk.submit("Z", "bob", scheduled=True)
    with (
        endpoint() as live,
        Schedule(governor, config(live, schedule={"requests_seconds": 0.05, "callbacks_seconds": 0.05})),
    ):
        assert event(live)["data"]["reference"] == "Z"
        list(desk.run(["A"], deliver=lambda answer: exports.append(answer.export.to_json())))
        assert [event(live)["data"]["reference"] for _ in range(2)] == ["A", "E"]
    assert ('"memory": "text"' in exports[0], store.rows, desk.get("M").status) == (True, {}, "open")


def test_an_imported_request_waits_for_a_person_and_a_begun_one_does_not(governor, store):
    desk = governor.requests
    for subject in ("bob", "cy"):
        store.add("text", user_id=subject)
    rows = b"reference,subject_id,received\nlisted,ada,2026-01-05\nbegun,bob,2026-01-06\n"
    import_list(desk, rows, "list.csv")
    hold = governor.holds.add("bob", reason="dispute")
    list(desk.run(["begun"]))
    governor.holds.release(hold.id)
    desk.submit("submitted", "cy", scheduled=True)
    with Schedule(governor, config(schedule={"requests_seconds": 0.02})):
        assert any(desk.get("submitted").status == "done" for _ in backoff_attempts(time.monotonic() + 30))
    assert [each.status for each in desk.list()] == ["open", "done", "done"]
    assert [row["user_id"] for row in store.rows.values()] == ["ada"]


def test_a_callback_is_sent_under_one_id_until_it_is_taken_and_then_no_more(governor):
    governor.requests.submit("R-1", "ada")
    list(governor.requests.run())
    with endpoint(307) as receiver:
        [settings] = config(receiver).webhooks
        with pytest.raises(CallbackFailedError):
            Outbox(governor.ledger, settings).send()
        receiver.status = 204
        for _restart in range(2):
            Outbox(governor.ledger, settings).send()
    first, second = (headers["webhook-id"] for headers, _ in receiver.calls.queue)
    assert first == second


@pytest.mark.parametrize(("status", "silent_for"), [(429, 90), (503, 90), (410, None)])
def test_an_endpoint_is_left_alone_for_as_long_as_it_asks(governor, monkeypatch, status, silent_for):
    governor.requests.submit("R-1", "ada")
    list(governor.requests.run())
    clock = time.monotonic
    with endpoint(status) as receiver:
        receiver.headers = {"retry-after": "90"}
        [settings] = config(receiver).webhooks
        outbox = Outbox(governor.ledger, settings)
        for later in (0, 80 if silent_for else 10**6):
            monkeypatch.setattr(time, "monotonic", lambda later=later: clock() + later)
            with pytest.raises(CallbackFailedError, match=str(status)):
                outbox.send()
            receiver.status = 204
        assert receiver.calls.qsize() == 1
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 91)
        (outbox if silent_for else Outbox(governor.ledger, settings)).send()
    first, second = (headers["webhook-id"] for headers, _ in receiver.calls.queue)
    assert first == second


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_a"])
def test_a_missing_or_malformed_secret_is_refused_at_the_start(governor, monkeypatch, secret):
    monkeypatch.setenv("HOOK", secret)
    with endpoint() as receiver, pytest.raises(InvalidInputError, match="HOOK"):
        Schedule(governor, config(receiver))


def test_an_unknown_receipt_is_due_before_a_verified_one(governor, store):
    governor.forget("ada")
    store.throw = {"get_all"}
    governor.forget("bob", timeout=0.1)
    assert due(governor, ScheduleSettings(unknown_seconds=1e-9)) == ["bob"]
    assert due(governor, ScheduleSettings()) == []


@pytest.mark.slow
def test_the_lease_passes_on_only_when_its_holder_dies(governor):
    script = (
        "import sys; from quietus.governance import Governor;"
        "from quietus.governance.config.model import Config;"
        "from quietus.proxy.schedule import Schedule; s = Schedule(Governor(sys.argv[1]), Config());"
        "print(s.holds_lease(), flush=True); input()"
    )
    command, schedule = [sys.executable, "-c", script, governor.ledger.location], Schedule(governor, Config())
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert (other.stdout.readline(), schedule.holds_lease()) == (b"True\n", False)
        other.kill()
    assert schedule.holds_lease()
    assert schedule.holds_lease()
    assert len(entries(governor.ledger, "lease")) == 2


@pytest.mark.slow
def test_the_schedule_applies_retention(tmp_path):
    memory, rules = open_mem0(tmp_path / "mem0"), [{"older_than_days": 1e-9}]
    wrap(memory, ledger=tmp_path / "old").add("text", user_id="ada", infer=False)
    with (
        Governor(tmp_path / "old", {"main": memory}) as governor,
        Schedule(governor, config(retention=rules, schedule={"retention_seconds": 0.05})),
    ):
        assert any(governor.receipts() for _ in backoff_attempts(time.monotonic() + 30))
    assert memory.get_all(filters={"user_id": "ada"})["results"] == []
    shut(memory)
