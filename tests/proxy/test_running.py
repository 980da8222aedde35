"""`quietus serve` as a process, and the application that it runs."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

from kit.needs import program
from kit.sidecar import free_port, serve_asgi, sidecar
from quietus.cli.app import run
from quietus.governance import Governor

QUIETUS = Path(sys.executable).with_name("quietus")
ALICE = {"subject_id": "alice", "text": "I live in Heidelberg."}


@contextmanager
def generic_store():
    """Its deletes wait for `go`."""
    app, store = FastAPI(), SimpleNamespace(rows={}, deleting=threading.Event(), go=threading.Event())

    @app.post("/add")
    def add(body: dict):
        store.rows.setdefault(body["subject_id"], []).append({"id": "m1", "text": body["text"]})
        return {"id": "m1"}

    @app.post("/search")
    @app.post("/get_all")
    def find(body: dict):
        return store.rows.get(body["subject_id"], [])

    @app.post("/delete")
    def delete(body: dict):
        store.deleting.set()
        store.go.wait(60)
        store.rows.pop(body["subject_id"], None)
        return {}

    store.go.set()
    with serve_asgi(app) as store.url:
        store.table = {"kind": "http", "url": store.url}
        store.flags = ["--store", "http", "--upstream", store.url]
        yield store


@pytest.fixture
def store():
    with generic_store() as store:
        yield store


@pytest.fixture
def serve(tmp_path):
    processes = []

    def start(*flags):
        log = tmp_path / f"log-{len(processes)}"
        with log.open("w") as file:
            command = [QUIETUS, "serve", "--port", "0", "--json", *flags]
            process = subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=file, text=True, process_group=0
            )
        processes.append(process)
        said = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
        assert "error" not in said, said
        admin = {"authorization": f"Bearer {said['admin_token']}"}
        return SimpleNamespace(**said, process=process, log=log, admin=admin)

    yield start
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_until(holds):
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) != 0


def total(running, name, **labels):
    text = httpx.get(f"{running.url}/v1/wrap/metrics", headers=running.admin).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "stop", "path", "kind"),
    [
        ("1", signal.SIGTERM, "/delete", "store_delete"),
        pytest.param("1", signal.SIGINT, "/v1/wrap/forget", "erasure", marks=pytest.mark.slow),
        pytest.param("2", signal.SIGTERM, "/v1/wrap/forget", "erasure", marks=pytest.mark.slow),
        pytest.param("2", signal.SIGINT, "/delete", "store_delete", marks=pytest.mark.slow),
    ],
)
def test_stopping_finishes_a_delete_whose_caller_hung_up(serve, store, workers, stop, path, kind):
    running = serve(*store.flags, "--workers", workers)
    httpx.post(f"{running.url}/add", json=ALICE).raise_for_status()
    store.go.clear()
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(running.url + path, json={"subject_id": "alice"}, headers=running.admin, timeout=0.3)
    assert store.deleting.wait(30)
    (os.killpg if stop == signal.SIGINT else os.kill)(running.process.pid, stop)  # As a terminal does.
    wait_until(lambda: is_closed(running.url))
    store.go.set()
    assert running.process.wait(60) == 0
    with Governor(running.ledger) as governor:
        assert [(each.kind, each.verdict) for each in governor.receipts("alice")] == [(kind, "verified")]


@pytest.mark.slow
def test_workers_share_fences_metrics_and_ports_and_log_nothing_personal(serve, store, tmp_path):
    own = free_port()
    (tmp_path / "quietus.toml").write_text(f'[stores.a]\nkind = "http"\nurl = "{store.url}"\nlisten = {own}')
    running = serve("--workers", "2")
    url = running.stores["a"]
    httpx.post(f"{url}/add?q=alice", json=ALICE, headers={"x-api-key": "hunter2"}).raise_for_status()
    httpx.post(f"{running.url}/v1/wrap/forget/alice", headers=running.admin).raise_for_status()
    for path in ("/alice", "/v1/wrap/alice"):
        assert httpx.get(url + path).status_code == 404
    with httpx.Client(headers={"connection": "close"}) as client:
        assert {client.post(f"{url}/add", json=ALICE).status_code for _ in range(40)} == {403}
    wait_until(lambda: total(running, "quietus_request_seconds_count", store="a", status="403") == 40)
    assert total(running, "quietus_receipts_total", kind="erasure", verdict="verified") == 1
    metrics = httpx.get(f"{url}/v1/wrap/metrics", headers=running.admin).text
    log = running.log.read_text()
    assert any("/v1/wrap/forget/{" in json.loads(line).get("route", "") for line in log.splitlines())
    for secret in ("alice", "Heidelberg", "hunter2", running.admin_token):
        assert secret not in log + metrics


@pytest.mark.slow
def test_a_dead_worker_is_replaced_and_none_outlives_its_parent(serve, store):
    running = serve(*store.flags, "--workers", "2")
    workers = [program("pgrep"), "-P", str(running.process.pid), "-f", "spawn_main"]
    for worker in subprocess.check_output(workers).split():
        os.kill(int(worker), signal.SIGKILL)
    assert httpx.get(f"{running.url}/healthz", timeout=60).status_code == 200
    running.process.kill()
    wait_until(lambda: is_closed(running.url))


@pytest.mark.slow
def test_the_admin_token_is_printed_once_and_outlasts_a_restart(serve, store):
    first = serve(*store.flags)
    first.process.terminate()
    assert first.process.wait(60) == 0
    second = serve(*store.flags)
    assert second.admin_token is None
    assert httpx.get(f"{second.url}/v1/wrap/metrics").status_code == 401
    assert httpx.get(f"{second.url}/v1/wrap/metrics", headers=first.admin).status_code == 200


@pytest.mark.slow
def test_the_curl_walk_through_runs_against_the_demo(serve):
    program("curl"), program("jq")
    running = serve("--demo")
    path = f"{QUIETUS.parent}:{os.environ['PATH']}"
    shown = subprocess.check_output(
        [Path(__file__).parents[2] / "examples/curl.sh"],
        env={**os.environ, "URL": running.url, "TOKEN": running.admin_token, "PATH": path},
        text=True,
    )
    for words in (
        "Heidelberg",
        '{"verdict":"verified","complete":true,"data_found":true}',
        "subject_forgotten",
    ):
        assert words in shown
    running.process.terminate()
    assert running.process.wait(60) == 0
    assert not Path(running.ledger).exists()
    assert not Path(os.environ["QUIETUS_LEDGER"]).exists()
    assert "alice" not in running.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "no store to serve"),
        ("--store http", "go together"),
        ("--store redis --upstream {url}", "mem0-platform"),
        ("--store http --upstream nowhere", "must be an http"),
        ("--demo --workers 2", "one process"),
        ("--demo --no-auth --host 0.0.0.0", "only on loopback"),
        ("--store http --upstream {url}", "already in use"),
    ],
)
def test_a_bad_start_is_one_line_and_makes_no_ledger(flags, words, store, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert run(["serve", "--port", str(httpx.URL(store.url).port), *flags.format(url=store.url).split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not Path(os.environ["QUIETUS_LEDGER"]).exists()


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert run(["serve", "--demo"]) == 2
    assert "`server` extra" in capsys.readouterr().err


def test_the_port_chooses_the_store_and_a_reply_gains_no_header(tmp_path, store):
    own = free_port()
    with (
        generic_store() as other,
        sidecar(tmp_path, {"a": store.table, "b": {**other.table, "listen": own}}) as running,
    ):
        reply = httpx.post(f"{running.url}/add", json=ALICE)
        httpx.post(f"http://127.0.0.1:{own}/add", json={**ALICE, "subject_id": "bob"})
        assert (list(store.rows), list(other.rows)) == (["alice"], ["bob"])
        direct = httpx.post(f"{store.url}/add", json=ALICE)
        assert sorted(n for n, _ in reply.headers.raw) == sorted(n for n, _ in direct.headers.raw)


def test_a_port_that_could_mean_two_stores_serves_neither(tmp_path, store):
    with sidecar(tmp_path, {"a": store.table, "b": store.table}) as running:
        reply = httpx.post(f"{running.url}/add", json=ALICE)
    assert (reply.status_code, reply.json()["code"], store.rows) == (404, "not_found", {})


def test_without_tokens_only_local_callers_are_served(tmp_path, store):
    with (
        sidecar(tmp_path, {"a": store.table}, no_auth=True) as running,
        httpx.Client(base_url=running.url) as client,
    ):
        for path in ("/add", "/v1/wrap/add", "/healthz"):
            for name, value in [
                ("host", "example.com"),
                ("host", "127.0.0.1.example.com"),
                ("origin", "http://example.com"),
                ("origin", "http://127.0.0.1:1"),
                ("origin", "null"),
            ]:
                assert (
                    client.post(path, json=ALICE, headers={name: value}).json()["code"] == f"foreign_{name}"
                )
        assert not store.rows
        for headers in ({"origin": running.url}, {"host": "localhost:8000"}, {"host": "[::1]"}):
            assert client.post("/v1/wrap/add", json=ALICE, headers=headers).status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/add", "/v1/wrap/add"])
def test_a_body_that_is_too_large_or_too_slow_is_refused(tmp_path, store, path):
    with sidecar(tmp_path, {"a": store.table}, max_body_bytes=100, body_timeout=0.3) as running:
        for body in (b" " * 101, iter([b" " * 60] * 2)):
            assert httpx.post(running.url + path, content=body, headers=running.admin).status_code == 413
        with socket.create_connection(("127.0.0.1", httpx.URL(running.url).port), 10) as caller:
            headers = f"host: localhost\r\nauthorization: Bearer {running.admin_token}\r\ncontent-length: 9"
            caller.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
            assert b" 408 " in caller.recv(100)


@pytest.mark.slow
def test_a_sidecar_whose_ledger_cannot_record_is_alive_but_not_ready(tmp_path, store):
    with sidecar(tmp_path, {"a": store.table}) as running:
        assert httpx.get(f"{running.url}/v1/wrap/ready").status_code == 200
        (tmp_path / "ledger/subjects.keys").unlink()
        wait_until(lambda: httpx.get(f"{running.url}/v1/wrap/ready").status_code == 503)
        assert httpx.get(f"{running.url}/healthz").status_code == 200
