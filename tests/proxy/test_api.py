import re
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import httpx
import pytest
from pydantic import TypeAdapter

from kit.api import api_client, entries
from kit.postgres import ledger_in
from kit.stores import AsyncStore, BlindStore, Store, texts
from quietus.governance import verify_receipt
from quietus.proxy.api.receipts import Receipt

pytestmark = pytest.mark.on_both

KEY = {"Idempotency-Key": "ticket-secret-7"}


@pytest.fixture
def store():
    store = Store()
    store.add("Berlin", "u1")
    return store


@pytest.fixture
def api(tmp_path, store):
    with api_client(tmp_path, {"main": store}) as client:
        yield client


def refusal(response):
    return response.status_code, response.json()["code"]


@pytest.mark.parametrize("kind", [Store, AsyncStore])
def test_a_subject_is_written_forgotten_and_readmitted_under_the_callers_name(tmp_path, kind):
    note, schema = {"text": "I live in Berlin", "subject_id": "u1"}, TypeAdapter(Receipt)
    with api_client(tmp_path, {"main": kind()}) as api:
        assert api.post("add", json=note).json()["upstream"]["results"][0]["user_id"] == "u1"
        assert len(api.post("search", json={"query": "Berlin", "subject_id": "u1"}).json()["upstream"]) == 1
        erased = api.post("forget/u1", params={"requested_by": "Ada"})
        receipt = verify_receipt(erased.content, api.get("key").text, subject_id="u1")
        assert (erased.status_code, receipt.complete, receipt.certificate.requested_by) == (200, True, "Ada")
        assert schema.dump_python(
            schema.validate_json(erased.content), mode="json", exclude_defaults=True
        ) == {
            **erased.json(),
            "stores": [
                {key: value for key, value in erased.json()["stores"][0].items() if value is not None}
            ],
        }
        assert refusal(api.post("add", json=note)) == (409, "subject_forgotten")
        again = api.post("recheck", json={"subject_id": "u1"}).json()
        assert api.get(f"receipts/{again['follows']}").json() == erased.json()
        assert api.get("receipts", params={"subject_id": "u1"}).json() == [erased.json(), again]
        assert [api.post("readmit/u1").json()["readmitted"] for _ in "12"] == [True, False]
        assert api.post("add", json=note).status_code == 200
        acts = entries(api.governor.ledger, "write", "refusal", "fence", "receipt", "readmission")
        assert {entry["actor"] for entry in acts} == {"dpo"}
        assert api.governor.ledger.verify(anchors=[api.get("checkpoint").text]).ok


def test_any_id_works_in_the_path_and_in_the_body(api, store):
    for subject in [
        "a/b",
        "/a/",
        "a#b?c=d",
        "100%",
        "%2F",
        "a@b.c",
        "a b+c",
        "李雷",
        "سارة🙂",
        "u1\n",
        "a\nb",
    ]:
        for request in [
            {"url": f"forget/{quote(subject, safe='')}"},
            {"url": "forget", "json": {"subject_id": subject}},
        ]:
            api.post(f"readmit/{quote(subject, safe='')}")
            api.post("add", json={"text": "x", "subject_id": subject}).raise_for_status()
            receipt = api.post(**request).raise_for_status().json()
            assert receipt["certificate"]["subject_id"] == subject
            assert texts(store) == ["Berlin"]
        assert len(api.post("receipts", json={"subject_id": subject}).json()) == 2


def test_a_doubtful_request_touches_nothing_and_is_not_echoed(api, store):
    as_json, size = {"content-type": "application/json"}, len(list(api.governor.ledger.entries()))
    for url, request in [
        *((f"forget/u1?{query}", {}) for query in ["dryrun=1", "dry_run", "dry_run=", "dry_run=SECRET"]),
        *((f"forget/u1?{query}", {}) for query in ["SECRET=1", "dry_run=1&dry_run=0", "requested_by=%FF"]),
        *((f"forget/{subject}", {}) for subject in ["u1%FF", "u1/", "", "%2A", "x" * 1025]),
        ("forget/u1?timeout=nan", {}),
        ("forget/u1?dry_run=false", {"json": {"dry_run": True}}),
        ("forget/u1?dry_run=true", {"json": {"dry_run": False}}),
        *(
            ("forget/u1", {"json": {name: "SECRET"}})
            for name in ["SECRET", "dry_run", "subject_id", "aliases"]
        ),
        ("forget/u1", {"json": {"dry_run": None}}),
        ("forget/u1", {"json": ["SECRET"]}),
        ("forget/u1", {"data": {"dry_run": "true"}}),
        ("forget/u1", {"content": '{"dry_run": true}'}),
        ("forget/u1", {"content": '{"dry_run": true, "dry_run": false}', "headers": as_json}),
        ("forget/u1", {"content": b"{SECRET\xff", "headers": as_json}),
        ("forget/u1", {"content": "[" * 100_000, "headers": as_json}),
        ("forget", {"content": r'{"subject_id": "\ud800"}', "headers": as_json}),
        ("forget", {"json": {"subject_id": True}}),
        ("forget?subject_id=u2", {"json": {"subject_id": "u1"}}),
        ("readmit/u1", {"json": {"dry_run": True}}),
        ("add", {"json": {"text": "x", "subject_id": "u1", "store": "SECRET"}}),
    ]:
        response = api.post(url, **request)
        assert (response.status_code, list(response.json())) == (422, ["code", "detail"]), (url, request)
        assert "SECRET" not in response.text
    assert store.calls == ["add"]
    assert len(list(api.governor.ledger.entries())) == size


def test_what_does_not_exist_has_a_code(api):
    for url in ["receipts/none", "nothing"]:
        assert refusal(api.get(url)) == (404, "not_found")
    assert refusal(api.post("recheck/u1")) == (404, "not_found")
    assert refusal(api.get("forget/u1")) == (405, "method_not_allowed")


@pytest.mark.parametrize(("kind", "verdict"), [(BlindStore, "unknown"), (Store, "still_present")])
def test_a_receipt_that_is_not_verified_is_a_409(tmp_path, kind, verdict):
    with api_client(tmp_path, {"main": kind(lie=True)}) as api:
        api.post("add", json={"text": "x", "subject_id": "u1"})
        for verb, headers in [("forget", KEY), ("forget", KEY), ("recheck", {})]:
            response = api.post(f"{verb}/u1?timeout=0.1", headers=headers)
            assert (*refusal(response), response.json()["detail"]["verdict"]) == (409, verdict, verdict)


def test_a_dry_run_erases_nothing_and_its_manifest_guards_the_erasure(api, store):
    def manifest():
        preview = api.post("forget/u1?dry_run=true", headers=KEY).raise_for_status().json()
        return {"expected_manifest": preview["manifest_hash"]}

    stale = manifest()
    store.add("Paris", "u1")
    assert refusal(api.post("forget/u1", json=stale, headers=KEY)) == (412, "manifest_changed")
    assert texts(store) == ["Berlin", "Paris"]
    assert api.post("forget/u1", json=manifest(), headers=KEY).json()["complete"]


def test_with_several_stores_a_write_names_one_and_an_erasure_covers_all(tmp_path):
    stores, note = {"a": Store(), "b": Store(), "down": Store(throw=["add"])}, {"text": "x", "subject_id": 7}
    with api_client(tmp_path, stores) as api:
        assert refusal(api.post("add", json=note)) == (422, "invalid_input")
        assert refusal(api.post("add", json=note | {"store": "down"})) == (502, "store_failed")
        api.post("add", json=note | {"store": "b"})
        assert (texts(stores["a"]), texts(stores["b"])) == ([], ["x"])
        assert [each["name"] for each in api.post("forget/7").json()["stores"]] == list(stores)
        assert not texts(stores["b"])


@pytest.mark.slow
def test_one_key_is_one_erasure_across_workers_and_restarts(tmp_path):
    store = Store(hang=["delete_all"])
    with (
        api_client(tmp_path, {"main": store}, "one") as one,
        api_client(tmp_path, {"main": store}, "two") as two,
        ThreadPoolExecutor(6) as pool,
    ):
        asked = [pool.submit(api.post, "forget/u1", headers=KEY) for api in [one, two] * 3]
        assert store.gates["delete_all"].reached.wait(30)
        store.gates["delete_all"].open()
        [document] = {each.result().raise_for_status().text for each in asked}
        assert sum("idempotent-replayed" in each.result().headers for each in asked) == 5
    with api_client(tmp_path, {"main": store}) as api:
        assert api.post("forget", json={"subject_id": "u1"}, headers=KEY).text == document
        for other in ["forget/u2", "forget/u1?requested_by=Ada"]:
            assert refusal(api.post(other, headers=KEY)) == (422, "idempotency_key_reused")
        assert len(api.governor.receipts()) == store.calls.count("delete_all") == 1
        assert "ticket-secret" not in str(list(api.governor.ledger.entries()))


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["u1", "alias"])
@pytest.mark.parametrize("since", ["readmit", "recheck"])
def test_a_replay_is_not_verified_once_the_log_says_otherwise(api, store, since, subject):
    request = {"url": "forget/u1", "json": {"aliases": ["alias"]}, "headers": KEY}
    first = api.post(**request).json()
    assert api.post("recheck/u1").json()["complete"]
    assert api.post(**request).json() == first
    store.add("Bonn", subject)
    api.post(f"{since}/{subject}")
    replay = api.post(**request)
    assert refusal(replay) == (410, "receipt_superseded")
    assert first["certificate"]["certificate_id"] in replay.json()["detail"]
    assert texts(store)
    assert api.post("forget/u1", json=request["json"], headers={"Idempotency-Key": "new"}).json()["complete"]
    assert refusal(api.post(**request)) == (410, "receipt_superseded")


@pytest.mark.slow
def test_a_key_whose_process_died_is_taken_over(tmp_path, api, store):
    program = """
import os, sys
from quietus.governance.erasure.idempotency import once
from quietus.ledger import Ledger
options = dict(timeout=3600.0, requested_by="system", aliases=[], expected_manifest=None)
once(Ledger(sys.argv[1]), sys.argv[2], "u1", options, 3600, lambda: os._exit(9))
"""
    assert subprocess.run([sys.executable, "-c", program, ledger_in(tmp_path), *KEY.values()]).returncode == 9
    assert api.post("forget/u1?timeout=3600", headers=KEY).json()["complete"]
    assert not texts(store)


def test_a_caller_who_hangs_up_does_not_abandon_the_erasure(tmp_path):
    store, filed = Store(hang=["delete_all"]), threading.Event()
    store.add("Berlin", "u1")
    with api_client(tmp_path, {"main": store}, on_receipt=lambda _: filed.set()) as api:
        head = f"POST /v1/wrap/forget/u1 HTTP/1.1\r\nhost: x\r\nauthorization: {api.headers['authorization']}"
        with socket.create_connection((api.base_url.host, api.base_url.port)) as caller:
            caller.sendall(f"{head}\r\n\r\n".encode())
            assert store.gates["delete_all"].reached.wait(30)
        assert api.get("receipts?subject_id=u1").json() == []
        store.gates["delete_all"].open()
        assert filed.wait(30)
        assert [each["complete"] for each in api.get("receipts?subject_id=u1").json()] == [True]
    assert not texts(store)


@pytest.mark.folder_only
def test_verify_is_200_only_for_a_sound_ledger(tmp_path, api):
    url = api.base_url.join("/v1/audit/verify")
    api.post("forget/u1")
    assert api.get(url).raise_for_status().json()["ok"]
    with closing(sqlite3.connect(tmp_path / "ledger/ledger.db")) as database, database:
        database.execute("DELETE FROM standing WHERE name LIKE 'fence/%'")
    assert refusal(response := api.get(url)) == (409, "ledger_damaged")
    assert response.json()["detail"]["faults"][0]["kind"] == "table_altered"


def test_the_docs_load_nothing_from_elsewhere(api):
    page = httpx.get(api.base_url.join("docs")).raise_for_status().text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(assets) == 3
    for asset in assets:
        assert asset.startswith("/v1/wrap/docs/")
        assert httpx.get(api.base_url.join(asset)).status_code == 200
