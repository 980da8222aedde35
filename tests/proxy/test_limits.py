"""A request over a limit is refused before the work, by a sidecar whose memory and time are capped."""

import gzip
import json
import os
import re
import resource
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from kit.api import entries
from kit.sidecar import sidecar
from kit.wire import Upstream, ask, begin, reply, response_on
from quietus.proxy.allowances import FOR_A_NEWCOMER, FOR_ALL_NEWCOMERS
from quietus.proxy.api.door import routes_of
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

JSON, FORM = b"content-type: application/json", b"content-type: application/x-www-form-urlencoded"
TOKEN = "t" * 40
ADMIN = [JSON, f"authorization: Bearer {TOKEN}".encode()]
U1 = {"subject_id": "u1"}


@contextmanager
def before(folder, script=lambda seen: reply(body=[]), **config):
    with (
        Upstream(script) as store,
        sidecar(folder, {"main": {"kind": "http", "url": store.url}}, admin_token=TOKEN, **config) as proxy,
    ):
        yield proxy, store


def refusal(response):
    return response.status, json.loads(response.body)["code"]


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.slow
def test_bodies_that_are_costly_to_parse_are_refused_within_a_cap(tmp_path):
    wide, deep = b'{"results":[' + b"[]," * 3_000_000 + b"[]]}", b"[" * 500 + b"]" * 500
    many = {"subject_id": [f"u{n}" for n in range(20_000)]}
    too_large = 413, "body_too_large"
    cases = [
        ("/v1/wrap/requests/import", wide * 5, [JSON], (401, "unauthenticated")),
        ("/v1/wrap/requests/import", wide * 5, ADMIN, too_large),
        ("/v1/wrap/cite", wide, ADMIN, too_large),
        ("/v1/wrap/add", wide, ADMIN, too_large),
        ("/v1/wrap/cite", b'{"results":%s}' % deep, ADMIN, (422, "invalid_input")),
        ("/v1/wrap/console/sign-in", b"&" * 1_000_000, [FORM], too_large),
        ("/add", wide, [JSON], too_large),
        ("/add", wide[:4_000_000].decode().encode("utf-16"), [JSON], too_large),
        ("/add", gzip.compress(wide), [JSON, b"content-encoding: gzip"], too_large),
        ("/add", b"a=1&" * 2_000_000, [FORM], too_large),
        ("/add", b"a=" + b"%41" * 3_000_000, [FORM], too_large),
        ("/add", gzip.compress(b"") * 400_000, [JSON, b"content-encoding: gzip"], too_large),
        ("/add", b"-" + b"9a" * 900_000, [JSON + b"; charset=punycode"], (400, "unreadable_write")),
        ("/unknown", wide, [JSON], too_large),
        ("/unknown", b'{"subject_id":"u1","x":%s}' % deep, [JSON], (400, "unreadable_write")),
        ("/add", many, [JSON], (413, "too_many_subjects")),
        ("/add", {"subject_id": "u" * 1_000_000}, [JSON], (422, "invalid_subject")),
    ]
    with Upstream() as store:
        command = [Path(sys.executable).with_name("quietus"), "serve", "--json", "--quiet", "--port", "0"]
        command += ["--store", "http", "--upstream", store.url, "--ledger", "ledger"]
        variables = {**os.environ, "QUIETUS_ADMIN_TOKEN": TOKEN}
        with subprocess.Popen(
            command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True, preexec_fn=_cap
        ) as server:
            try:
                url = re.search(r"http://[\d.:]+", next(line for line in server.stdout if '"url"' in line))[0]
                for path, body, headers, expected in cases:
                    assert refusal(ask(url, f"POST {path}", body, headers)) == expected, path
                    assert ask(url, "GET /healthz").status == 200
                assert not store.seen
                assert sum(each.stat().st_size for each in tmp_path.rglob("*") if each.is_file()) < 1_000_000
            finally:
                server.terminate()


def test_punctuation_inside_text_counts_towards_no_limit(tmp_path):
    note = {**U1, "text": '[{,"\\' * 150_000}
    with before(tmp_path) as (proxy, _):
        assert [ask(proxy.url, f"POST {at}/add", note, ADMIN).status for at in ("", "/v1/wrap")] == [200, 200]


@pytest.mark.slow
def test_every_route_answers_a_stranger_without_waiting_for_the_body(tmp_path):
    with before(tmp_path) as (proxy, _):
        app = Sidecar(proxy.governor, ServeSettings(), {}, Metrics())
        for route in [*routes_of(app._api), *routes_of(app._console)]:
            path = re.sub(r"{\w+}", "u1", route.path_format)
            for method in route.methods if "/sign-" not in path else ():
                left = begin(proxy.url, f"{method} {path}", b"", [JSON, b"content-length: 9"])
                with closing(left), response_on(left, method) as response:
                    assert response.status in (401, 303) or method in ("GET", "HEAD"), path


@pytest.mark.slow
@pytest.mark.parametrize(
    "sent", [b"", b"POST /add HTTP/1.1\r\nhost: a", b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n"]
)
def test_a_connection_whose_headers_never_end_is_closed(tmp_path, sent):
    with before(tmp_path, header_timeout=0.2) as (proxy, _):
        connection = socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port), timeout=20)
        with connection:
            connection.sendall(sent)
            if sent.endswith(b"\r\n\r\n"):
                with response_on(connection) as response:
                    response.read()
                connection.sendall(b"GET /hea")
            assert connection.recv(1) == b""


def test_a_refusal_reaches_a_caller_who_sends_everything_before_reading(tmp_path):
    with before(tmp_path) as (proxy, _):
        response = ask(proxy.url, "POST /v1/wrap/add", b" " * 9_000_000, [JSON, b"connection: close"])
    assert refusal(response) == (401, "unauthenticated")


def test_headers_cannot_grow_without_end(tmp_path):
    with before(tmp_path, header_timeout=60) as (proxy, store), suppress(ConnectionError):
        assert ask(proxy.url, "GET /x", b"", [b"x: " + b"a" * 2_000_000]).status == 400
    assert not store.seen


def checks_keys(seen):
    return reply(200 if (b"authorization", b"good") in seen.headers else 401, [])


@pytest.mark.slow
@pytest.mark.parametrize(("key", "recorded"), [("bad", FOR_A_NEWCOMER), ("bad{}", FOR_ALL_NEWCOMERS)])
def test_a_refused_caller_can_neither_fill_the_log_nor_lock_others_out(tmp_path, key, recorded):
    with before(tmp_path, checks_keys) as (proxy, store):
        keys = [f"authorization: {key.format(n)}".encode() for n in range(recorded + 30)]
        assert [ask(proxy.url, "POST /add", U1, [each]).status for each in keys] == [401] * recorded + [
            429
        ] * 30
        assert {ask(proxy.url, "POST /add", U1, [b"authorization: good"]).status for _ in range(3)} == {200}
        sent = [seen.target for seen in store.seen].count("/add")
        assert len(entries(proxy.governor.ledger, "write")) == sent == recorded + 3


@pytest.mark.slow
def test_writes_that_may_have_landed_are_all_recorded_and_lock_nobody_out(tmp_path):
    with before(tmp_path, lambda seen: reply(503, [])) as (proxy, _):
        assert {ask(proxy.url, "POST /add", U1).status for _ in range(FOR_A_NEWCOMER + 5)} == {503}
        assert len(entries(proxy.governor.ledger, "write")) == FOR_A_NEWCOMER + 5


@pytest.mark.slow
def test_a_fence_records_only_so_many_of_a_strangers_tries(tmp_path):
    with before(tmp_path) as (proxy, _):
        proxy.governor.forget("u1", timeout=0.1)
        assert {ask(proxy.url, "POST /add", U1).status for _ in range(FOR_A_NEWCOMER + 5)} == {403, 429}
        assert len(entries(proxy.governor.ledger, "refusal")) == FOR_A_NEWCOMER


def _example(schema, schemas):
    schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], schemas)
    if "properties" in schema:
        return {name: _example(schema["properties"][name], schemas) for name in schema.get("required", ())}
    return {"array": [], "object": {}, "boolean": True, "integer": 1, "number": 1}.get(
        schema.get("type"), "a"
    )


@pytest.mark.slow
def test_no_route_fails_on_a_lone_surrogate(tmp_path):
    lone, failed = "a\ud800", []
    hits = [{"id": "m1", "memory": "a", "user_id": "u1", name: lone} for name in ("id", "memory", "user_id")]
    values = [lone, [lone], {lone: lone}, {"a": [lone]}, {"a": {lone: lone}}, *([hit] for hit in hits)]
    with before(tmp_path, lambda seen: reply(body=[{"id": "m1"}] if seen.target == "/add" else [])) as (
        proxy,
        _,
    ):
        ask(proxy.url, "POST /add", U1)
        document = json.loads(ask(proxy.url, "GET /v1/wrap/openapi.json").body)
        schemas = document["components"]["schemas"]
        for template, operations in document["paths"].items():
            for method, operation in operations.items():
                line = f"{method.upper()} {template}"
                usual_line = re.sub(r"{\w+}", "a", line)
                tries = [(re.sub(r"{\w+}", "%ED%A0%80", line), b"")] if "{" in line else []
                tries += [
                    (f"{usual_line}?{each['name']}=%ED%A0%80", b"")
                    for each in operation.get("parameters", ())
                    if each["in"] == "query"
                ]
                content = operation.get("requestBody", {}).get("content", {}).get("application/json")
                for name in re.findall(r"schemas/([\w-]+)", json.dumps(content)):
                    usual, fields = _example(schemas[name], schemas), schemas[name].get("properties", {})
                    usual |= {"timeout": 0} if "timeout" in fields else {}
                    tries += [(usual_line, {**usual, f: value}) for f in [*fields, lone] for value in values]
                failed += [each for each in tries if ask(proxy.url, *each, ADMIN).status >= 500]
        relayed = [("POST /add", {"subject_id": value, lone: lone}) for value in values]
        failed += [each for each in relayed if ask(proxy.url, *each, [JSON]).status >= 500]
    assert not failed, ascii(failed)
