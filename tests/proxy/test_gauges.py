"""The gauges, as a scraper sees them, and the alert rules over them."""

import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import httpx
import pytest
import time_machine
from prometheus_client.parser import text_string_to_metric_families

from kit.api import bearer
from kit.endpoint import endpoint
from kit.needs import program
from kit.sidecar import serve_asgi, sidecar
from kit.stores import Store
from quietus.governance import Governor, import_list
from quietus.governance.anchors.publish import Publisher
from quietus.governance.auth import Access, Role
from quietus.governance.config.model import Config
from quietus.governance.jobs.webhooks import CallbackFailedError, Outbox
from quietus.ledger import Ledger
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.schedule import Schedule
from quietus.proxy.settings import ServeSettings

EXAMPLE = Path(__file__).parents[2] / "examples" / "prometheus"
LONG_AGO = date.today() - timedelta(days=90)


class Scraper:
    def __init__(self, client, ledger):
        self.client, self.ledger = client, ledger

    def text(self):
        return self.client.get("/v1/wrap/metrics").raise_for_status().text

    def __call__(self, name, **labels):
        samples = (each for family in text_string_to_metric_families(self.text()) for each in family.samples)
        return next((e.value for e in samples if (e.name, e.labels) == (f"quietus_{name}", labels)), None)


@contextmanager
def other_worker(location, config=None):
    """A sidecar that shares only the ledger with the test."""
    with Governor(Ledger(location), {}) as governor:
        token = Access(governor.ledger).create(f"scraper {time.monotonic_ns()}", Role.METRICS)
        app = Sidecar(governor, ServeSettings(config=config or Config()), {}, Metrics())
        with serve_asgi(app) as url, httpx.Client(base_url=url, headers=bearer(token)) as client:
            yield Scraper(client, governor.ledger)


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def governor(location, store):
    with Governor(Ledger(location), {"main": store}) as governor:
        yield governor


def submit(governor, *references, received=LONG_AGO):
    rows = "".join(f"{each},user-{each},{received}\n" for each in references)
    import_list(governor.requests, f"reference,subject_id,received\n{rows}".encode(), "list.csv")


def test_overdue_requests_follow_the_register_and_the_calendar(governor, location):
    with other_worker(location) as gauge:
        assert gauge("overdue_requests") == 0
        submit(governor, "R-1", "R-2", "R-3")
        submit(governor, "R-4", received=date.today())
        assert gauge("overdue_requests") == governor.requests.count(overdue=True) == 3
        governor.requests.withdraw("R-1", reason="asked to")
        assert gauge("overdue_requests") == 2
        governor.requests.withdraw("R-2", reason="asked to")
        assert governor.requests.expire(0) == 2  # Closed and dropped between two scrapes.
        assert gauge("overdue_requests") == 1
        with time_machine.travel(date.today() + timedelta(days=40)):
            assert gauge("overdue_requests") == 2


@pytest.mark.slow
def test_a_subject_is_unverified_until_a_later_receipt_or_a_readmission(governor, store, location):
    with other_worker(location) as gauge:
        store.lie = True
        for subject in ("ada", "bob", "eve"):
            store.add("tea", user_id=subject)
        for subject in ("ada", "ada", "bob", "eve"):
            assert governor.forget(subject, timeout=0.2).verdict != "verified"
        assert gauge("unverified_subjects") == 3
        store.lie = False
        governor.forget("ada")
        assert gauge("unverified_subjects") == 2
        governor.readmit("bob")
        assert gauge("unverified_subjects") == 1
    with other_worker(location) as fresh:
        assert fresh("unverified_subjects") == 1
    assert [each.kind for each in governor.attention()] == ["not_verified"]


@pytest.mark.slow
def test_a_later_scrape_reads_no_old_receipt_or_request(tmp_path, store):
    """They are made unreadable, which a new worker notices."""
    with Governor(Ledger(folder := tmp_path / "ledger"), {"main": store}) as governor:
        submit(governor, "R-1", "R-2")
        governor.requests.withdraw("R-1", reason="asked to")
        governor.forget("bob")
        with other_worker(folder) as gauge, other_worker(folder) as fresh:
            assert gauge("overdue_requests") == 1
            governor.forget("ada")
            with sqlite3.connect(next(folder.glob("*.db"))) as database:
                database.execute(
                    "UPDATE entries SET body = x'00' WHERE idx IN (SELECT min(idx) FROM checkpoints "
                    "UNION SELECT idx FROM standing WHERE name LIKE 'request/%')"
                )
            assert (gauge("overdue_requests"), gauge("ledger_readable")) == (1, 1)
            assert (fresh("overdue_requests"), fresh("ledger_readable")) == (None, 0)


def test_the_backlog_is_the_events_that_the_endpoint_has_not_accepted(governor, location, monkeypatch):
    monkeypatch.setenv("HOOK", "whsec_c2VjcmV0c2VjcmV0c2VjcmV0")
    with endpoint(status=500) as receiver:
        config = Config.model_validate({"webhooks": [{"url": receiver.url, "secret_env": "HOOK"}]})
        outbox = Outbox(governor.ledger, config.webhooks[0])
        with other_worker(location, config) as gauge:
            submit(governor, "R-1", "R-2")
            assert gauge("webhook_backlog", webhook="1") == 0
            for count, reference in enumerate(["R-1", "R-2"], 1):
                governor.requests.withdraw(reference, reason="asked to")
                with pytest.raises(CallbackFailedError):
                    outbox.send()
                assert gauge("webhook_backlog", webhook="1") == count
            receiver.status = 200
            outbox.send()
            assert gauge("webhook_backlog", webhook="1") == 0


def test_each_anchor_has_its_time_and_noting_it_adds_no_entry(governor, location, tmp_path):
    config = Config.model_validate({"anchors": [{"folder": str(tmp_path / name)} for name in "ab"]})
    with other_worker(location, config) as gauge:
        began, publisher = time.time(), Publisher(governor.ledger, config.anchors[0])
        assert [publisher.publish()[1] for _ in range(2)] == [True, False]
        assert gauge("last_anchor_timestamp_seconds", anchor="1") >= began
        assert gauge("last_anchor_timestamp_seconds", anchor="2") == 0


def test_any_worker_knows_when_the_schedule_last_ran(governor, location):
    config, began = Config.model_validate({"schedule": {"requests_seconds": 0.01}}), time.time()
    with other_worker(location, config) as gauge:
        with Schedule(governor, config):
            while not gauge("schedule_last_run_timestamp_seconds", task="requests"):
                time.sleep(0.01)
        assert gauge("schedule_last_run_timestamp_seconds", task="requests") >= began
        assert gauge("schedule_interval_seconds", task="requests") == 0.01
        assert gauge("schedule_failing", task="requests") == 0
        assert gauge("schedule_last_run_timestamp_seconds", task="ledger") == 0
        used = set(re.findall(r"quietus_\w+", (EXAMPLE / "alerts.yml").read_text()))
        assert used <= set(re.findall(r"quietus_\w+", gauge.text()))


def test_the_metrics_role_opens_neither_the_relay_nor_the_console(tmp_path):
    with (
        endpoint(answer=b"{}") as upstream,
        sidecar(tmp_path, {"main": {"kind": "mem0-server", "url": upstream.url}}) as running,
        httpx.Client(base_url=running.url) as client,
    ):
        token = Access(running.governor.ledger).create("prometheus", Role.METRICS)
        add = {"messages": [{"role": "user", "content": "tea"}], "user_id": "ada"}
        assert client.post("/memories", json=add, headers={"quietus-token": token}).status_code == 403
        assert not any(body for _, body in upstream.calls.queue)
        page = client.get("/v1/wrap/console/sign-in").text
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
        for each, status in (token, 303), (running.admin_token, 200):
            form = {**hidden, "token": each}
            client.post("/v1/wrap/console/sign-in", data=form, headers={"origin": running.url})
            assert client.get("/v1/wrap/console/requests").status_code == status


@pytest.mark.slow
def test_promtool_accepts_the_example_and_the_metrics(tmp_path):
    promtool, folder = program("promtool"), shutil.copytree(EXAMPLE, tmp_path / "example")
    (folder / "quietus-token").write_text("a token")
    with other_worker(tmp_path / "ledger") as gauge:
        metrics = gauge.text()
    for command in ("check config prometheus.yml", "test rules alerts.test.yml", "check metrics"):
        done = subprocess.run(
            [promtool, *command.split()], cwd=folder, input=metrics, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
