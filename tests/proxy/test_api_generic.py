"""The `http` kind, against a small real store."""

from contextlib import contextmanager

import httpx
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from kit.sidecar import serve_asgi, sidecar

NOTE = {"text": "Berlin", "subject_id": "李/1"}


class Service:
    def __init__(self, under=None, **answers):
        """`answers` replaces a verb's work with a fixed response."""
        self.rows, self.seen, self.app = [], [], FastAPI()

        @self.app.api_route("/{verb}", methods=["GET", "POST"])
        async def serve(verb: str, request: Request):
            self.seen.append((verb, request.headers.get("authorization")))
            if verb in answers:
                return answers[verb]
            body = await request.json()
            if verb == "add":
                self.rows.append({"id": str(len(self.seen)), **body})
                return self.rows[-1]
            if verb == "delete":
                self.rows = [row for row in self.rows if row["subject_id"] != body["subject_id"]]
            found = [row for row in self.rows if row["subject_id"] == body["subject_id"]]
            return {under: found} if under else found


@pytest.fixture
def before(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE_KEY", "ours")

    @contextmanager
    def client(service, **table):
        with serve_asgi(service.app) as url:
            stores = {"main": {"kind": "http", "url": url, "api_key_env": "STORE_KEY", **table}}
            with (
                sidecar(tmp_path, stores) as running,
                httpx.Client(base_url=f"{running.url}/v1/wrap", headers=running.admin, timeout=60) as api,
            ):
                yield api

    return client


def forget(api):
    response = api.post("forget", json={"subject_id": NOTE["subject_id"], "timeout": 0.3})
    return response.status_code, response.json().get("detail", response.json())["verdict"]


@pytest.mark.parametrize("under", [None, "results", "memories", "data", "items"])
def test_a_store_that_lists_earns_verified_and_sees_only_its_own_key(before, under):
    with before(service := Service(under), search="/find") as api:
        api.post("add", json=NOTE)
        api.post("add", json=NOTE | {"subject_id": "u2"})
        assert "Berlin" in api.post("search", json={"query": "city", "subject_id": "u2"}).text
        assert forget(api) == (200, "verified")
    assert [row["subject_id"] for row in service.rows] == ["u2"]
    assert set(service.seen) == {(verb, "Bearer ours") for verb in ["add", "find", "delete", "get_all"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answers", "table", "verdict"),
    [
        ({}, {"get_all": ""}, "unknown"),
        *(({"get_all": JSONResponse([], status)}, {}, "unknown") for status in [401, 404, 500]),
        ({"get_all": JSONResponse([])}, {}, "unknown"),
        ({"delete": JSONResponse({"ok": True})}, {}, "still_present"),
    ],
)
def test_a_store_that_cannot_show_the_data_gone_is_not_verified(before, answers, table, verdict):
    with before(Service(**answers), **table) as api:
        api.post("add", json=NOTE).raise_for_status()
        assert forget(api) == (409, verdict)


@pytest.mark.slow
@pytest.mark.parametrize("status", [302, 307])
def test_our_credentials_never_follow_a_redirect(before, status):
    with serve_asgi((elsewhere := Service()).app) as url:
        verbs = ["add", "search", "delete", "get_all"]
        moved = {verb: JSONResponse([], status, {"location": f"{url}/{verb}"}) for verb in verbs}
        with before(service := Service(**moved)) as api:
            assert api.post("add", json=NOTE).status_code == 502
            assert api.post("search", json={"query": "x", "subject_id": "u1"}).status_code == 502
            assert forget(api) == (409, "unknown")
    assert {verb for verb, _ in service.seen} == set(verbs)
    assert not elsewhere.seen
