"""One loopback URL on several hosts. A credential stands for the host, and chooses whose rows are served."""

import time
from collections import defaultdict
from contextlib import ExitStack

import httpx
import pytest
from fastapi import FastAPI, Header

from kit.api import entries
from kit.sidecar import serve_asgi, sidecar
from quietus.governance.backoff import backoff_attempts
from quietus.governance.jobs.replica_poller import start_polling

pytestmark = pytest.mark.slow


@pytest.fixture
def rows():
    return defaultdict(list)


@pytest.fixture
def start(rows, new_tenant, tmp_path, monkeypatch):
    app = FastAPI()

    @app.post("/add")
    def add(body: dict, authorization: str = Header()):
        rows[authorization].append(row := {"id": f"{authorization}{len(rows[authorization])}"})
        return row

    @app.post("/get_all")
    def get_all(authorization: str = Header()):
        return rows[authorization]

    @app.post("/delete")
    def delete(authorization: str = Header()):
        rows[authorization].clear()
        return {}

    ledger = new_tenant()
    with serve_asgi(app) as url, ExitStack() as running:

        def start(host, key):
            monkeypatch.setenv("QUIETUS_HOST", host)
            monkeypatch.setenv("KEY", key)
            table = {"kind": "http", "url": url, "api_key_env": "KEY"}
            served = running.enter_context(sidecar(tmp_path, {"main": table}, ledger=ledger))
            body, headers = {"text": "tea", "subject_id": "u1"}, {"authorization": f"Bearer {key}"}
            httpx.post(f"{served.url}/add", json=body, headers=headers).raise_for_status()
            return served.governor

        yield start


def test_another_hosts_store_is_unknown_until_that_host_answers(start, rows):
    here, there = start("a", "a"), start("b", "b")
    assert here.forget("u1").verdict == "unknown"
    assert len(rows["Bearer b"]) == 1
    start_polling(there.store_set)
    assert any(entries(here.ledger, "listener") for _ in backoff_attempts(time.monotonic() + 60))
    assert here.forget("u1").complete
    assert not any(rows.values())


def test_hosts_that_go_by_one_name_share_the_store(start, rows):
    here, _ = start("shared", "a"), start("shared", "a")
    assert here.forget("u1").complete
    assert not any(rows.values())
