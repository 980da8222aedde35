"""How the event loop reaches a store: through the environment's proxy, and as the blocking calls do."""

import base64
import gzip
import json

import httpx
import pytest

from kit.api import api_client, entries
from kit.sidecar import free_port, sidecar
from kit.wire import Upstream, ask, reply
from quietus.adapters.http.api import Api
from quietus.adapters.http.generic import GenericStore, Paths
from quietus.governance.auth import Access, Role

NOTE = {"subject_id": "李", "text": "tea"}
JSON = b"content-type: application/json"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def at(url):
    return {"main": {"kind": "http", "url": url}}


@pytest.mark.slow
@pytest.mark.parametrize("exempt", [False, True])
def test_every_call_follows_the_proxy_variables_and_none_reads_netrc(tmp_path, monkeypatch, exempt):
    (tmp_path / "netrc").write_text("default login someone password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Upstream() as store, Upstream() as outbound:
        monkeypatch.setenv("HTTP_PROXY", outbound.url.replace("//", "//me:pw@"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if exempt else "other.invalid")
        with sidecar(tmp_path, at(store.url), no_auth=True) as running:
            for path in ("/add", "/search", "/v1/wrap/add"):
                assert ask(running.url, f"POST {path}", NOTE, [JSON]).status == 200
            running.governor.store_set.choose().store.search("tea", "u1")
    used, unused, prefix = (store, outbound, "") if exempt else (outbound, store, store.url)
    assert [seen.target for seen in used.seen] == [prefix + path for path in ("/add", "/search") * 2]
    assert not unused.seen
    for headers in (dict(seen.headers) for seen in used.seen):
        assert b"authorization" not in headers
        assert headers.get(b"proxy-authorization") == (
            None if exempt else b"Basic " + base64.b64encode(b"me:pw")
        )


def test_a_write_is_sent_once_through_a_proxy_that_hangs_up(tmp_path, monkeypatch):
    with Upstream(lambda seen: reply(body=[]) if seen.target.endswith("/first") else None) as outbound:
        monkeypatch.setenv("HTTP_PROXY", outbound.url)
        with sidecar(tmp_path, at(f"http://127.0.0.1:{free_port()}")) as running:
            assert [ask(running.url, f"PUT {path}").status for path in ("/first", "/second")] == [200, 502]
            assert statuses(running.governor.ledger) == ["applied", "indeterminate"]
    assert len(outbound.seen) == 2


def test_a_write_whose_tunnel_is_refused_never_left(tmp_path, monkeypatch):
    with Upstream(lambda seen: reply(403, b"")) as outbound:
        monkeypatch.setenv("HTTPS_PROXY", outbound.url)
        with sidecar(tmp_path, at(f"https://127.0.0.1:{free_port()}")) as running:
            assert ask(running.url, "POST /add", NOTE).status == 502
            assert statuses(running.governor.ledger) == ["rejected"]
    assert [seen.method for seen in outbound.seen] == ["CONNECT"]


def statuses(ledger):
    ledger.flush()
    return [entry["status"] for entry in entries(ledger, "outcome")]


ANSWERS = [
    reply(body={"id": "m1", "text": "李"}),
    reply(201, b""),
    reply(body=gzip.compress(b'{"id": "m2"}'), headers=[b"content-encoding: gzip"]),
    reply(body=b"not JSON"),
    *(reply(status, {}) for status in (302, 401, 500, 503)),
    None,
]
BODIES = [b"", b"[]", b"{", b'{"text":"a","text":"a"}', b"\xff", {"other": 1}, {"subject_id": True}]
BODIES += [{"subject_id": "*"}, {"store": "none"}, {"tags": [""]}, {"valid_from": "soon"}, {"actor": "me"}]


@pytest.mark.slow
def test_the_direct_add_and_search_do_what_fastapi_and_a_thread_do(tmp_path):
    def exercise(client, ledger, store):
        results = []
        for path, usual in {"add": NOTE, "search": {"subject_id": 7, "query": "tea"}}.items():
            for answer, body in [*((each, {}) for each in ANSWERS), *((ANSWERS[0], each) for each in BODIES)]:
                store.script = lambda seen, answer=answer: answer
                content = body if isinstance(body, bytes) else json.dumps(usual | body)
                response = client.post(path, content=content, headers={"content-type": "application/json"})
                results.append((response.status_code, response.headers["content-type"], response.text))
        ledger.flush()
        recorded = [
            (entry.type, *map(entry.get, ("status", "error", "actor", "op")), bool(entry.get("declared")))
            for entry in entries(ledger, "write", "outcome")
        ]
        return results, recorded, [(seen.target, seen.body) for seen in store.seen]

    (tmp_path / "plain").mkdir()
    with Upstream() as store, sidecar(tmp_path, at(store.url)) as running:
        token = Access(running.governor.ledger).create("dpo", Role.ADMIN)
        with httpx.Client(
            base_url=f"{running.url}/v1/wrap", headers={"authorization": f"Bearer {token}"}
        ) as api:
            direct = exercise(api, running.governor.ledger, store)
    with Upstream() as store:
        stores = {"main": GenericStore(Api(store.url, {}), Paths())}
        with api_client(tmp_path / "plain", stores) as api:
            assert direct == exercise(api, api.governor.ledger, store)
