"""The relay between bare sockets: what passes unchanged, and what cannot pass at all."""

import gzip
import json
import threading
import zlib
from contextlib import closing

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit.sidecar import sidecar
from kit.wire import Upstream, ask, begin, reply, response_on
from quietus.adapters.http.generic import GenericStore

LIMIT = 4096
WRITE = {"text": "hello", "subject_id": "u1"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with pytest.MonkeyPatch.context() as environment, Upstream() as upstream:
        environment.setenv("STORE_KEY", "our-own-key")
        store = {"kind": "http", "url": f"{upstream.url}/api", "api_key_env": "STORE_KEY"}
        with sidecar(tmp_path_factory.mktemp("relay"), {"main": store}, max_body_bytes=LIMIT) as proxy:
            proxy.governor.forget("gone")
            yield proxy, upstream


@pytest.fixture
def proxy(running):
    return running[0]


@pytest.fixture
def upstream(running):
    running[1].seen.clear()
    running[1].script = lambda seen: reply(body=[])
    return running[1]


def writes(proxy):
    with proxy.governor.ledger.read() as view:
        return [entry for entry in view.entries(0, view.size()) if entry.type == "write"]


@pytest.mark.parametrize(
    "line",
    [
        "GET /a%2Fb/%7e//c/../d;x?q=%20+&q=%zz&empty&%C3%A9=[1]",
        "GET //search",
        "OPTIONS /add",
        "POST /search?b=2&a=1",
        "POST /add/?x=%2f",
        "PUT /%61dd/.",
        "PATCH /other",
        "DELETE /other",
    ],
)
def test_a_request_arrives_as_it_was_sent(proxy, upstream, line):
    body = gzip.compress(json.dumps(WRITE).encode())
    kept = [b"x-twice: 1", b"x-twice: 2", b"cookie: a=b", "x-name: Zoë".encode(), b"content-encoding: gzip"]
    hops = [b"connection: x-hop", b"x-hop: 1", b"te: trailers", b"proxy-authorization: p", b"keep-alive: 5"]
    ask(proxy.url, line, body, [*kept, *hops, f"quietus-token: {proxy.admin_token}".encode()])
    [seen] = upstream.seen
    assert (f"{seen.method} {seen.target}", seen.body) == (line.replace(" ", " /api"), body)
    host = f"host: {upstream.url.removeprefix('http://')}".encode()
    assert [b": ".join(header) for header in seen.headers] == [host, *kept, b"content-length: %d" % len(body)]


@pytest.mark.parametrize("line", ["GET /search", "POST /add"])
def test_a_header_that_is_not_utf_8_is_refused_and_not_altered(proxy, upstream, line):
    before = len(writes(proxy))
    assert ask(proxy.url, line, WRITE, [b"x-name: Zo\xeb"]).status == 400
    assert (upstream.seen, len(writes(proxy))) == ([], before)


@pytest.mark.parametrize("path", ["/../admin", "/a/%2e%2e/../api/add", "/..%2Fadmin"])
def test_a_path_cannot_leave_the_stores_url(proxy, upstream, path):
    assert (ask(proxy.url, f"GET {path}").status, upstream.seen) == (400, [])


def test_an_upload_on_an_unknown_route_passes_and_is_recorded(proxy, upstream):
    ask(proxy.url, "POST /files", b"\x89PNG", [b"content-type: image/png"])
    assert ([seen.body for seen in upstream.seen], writes(proxy)[-1]["effect"]) == (
        [b"\x89PNG"],
        "unclassified",
    )


def test_a_chunked_body_arrives_whole(proxy, upstream):
    chunks = b'5\r\n{"sub\r\ne\r\nject_id":"u1"}\r\n0\r\n\r\n'
    assert ask(proxy.url, "POST /add", chunks, [b"transfer-encoding: chunked"]).status == 200
    assert [seen.body for seen in upstream.seen] == [b'{"subject_id":"u1"}']


@pytest.mark.parametrize("line", ["POST /search", "POST /add"])
@pytest.mark.parametrize("status", [200, 201, 401, 404, 429, 500])
def test_a_reply_arrives_as_it_was_sent(proxy, upstream, line, status):
    body = gzip.compress(b"[]")
    kept = [
        b"set-cookie: a=1",
        b"set-cookie: b=2",
        b"content-encoding: gzip",
        b"server: s",
        b"date: d",
        b"x: \xeb",
    ]
    dropped = [b"connection: x-hop", b"x-hop: 1", b"keep-alive: timeout=5", b"quietus-verdict: verified"]
    upstream.script = lambda seen: reply(status, body, kept + dropped)
    response = ask(proxy.url, line, WRITE)
    headers = [": ".join(header).encode("latin-1") for header in response.getheaders()]
    assert (response.status, response.body) == (status, body)
    assert headers == [b"content-length: %d" % len(body), *kept]
    ask(proxy.url, line, WRITE)
    assert b"cookie" not in dict(upstream.seen[-1].headers)


@pytest.mark.parametrize(
    ("line", "status", "length"),
    [("HEAD /x", 200, "7"), ("GET /x", 304, "7"), ("GET /x", 204, None), ("PUT /x", 204, None)],
)
def test_a_reply_without_a_body_ends_and_leaves_the_connection_usable(proxy, upstream, line, status, length):
    head = f"HTTP/1.1 {status} X\r\n" + (f"content-length: {length}\r\n" if length else "") + "\r\n"
    upstream.script = lambda seen: reply(body=b"next") if seen.target.endswith("next") else head.encode()
    with closing(begin(proxy.url, line)) as connection:
        with response_on(connection, line.split()[0]) as response:
            assert (response.status, response.getheader("content-length"), response.read()) == (
                status,
                None if status == 304 else length,
                b"",
            )
        connection.sendall(b"GET /next HTTP/1.1\r\nhost: localhost\r\n\r\n")
        with response_on(connection) as response:
            assert response.read() == b"next"


def test_a_read_streams(proxy, upstream):
    first_was_read = threading.Event()

    def script(seen):
        yield b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n"
        first_was_read.wait(60)
        yield b"4\r\nlast\r\n0\r\n\r\n"

    upstream.script = script
    with closing(begin(proxy.url, "GET /events")) as connection, response_on(connection) as response:
        assert response.read(5) == b"first"
        first_was_read.set()
        assert response.read() == b"last"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("http://{}/api/add/?a=%2f#top", "/add/?a=%2f#top"),
        ("https://{}/api/add/", "/add/"),
        ("//{}/api/add/", "/add/"),
        ("http://{}/api//elsewhere.invalid/", "/elsewhere.invalid/"),
        ("/api/add/", "/add/"),
        ("add/", "add/"),
        ("https://elsewhere.invalid/api/add", "https://elsewhere.invalid/api/add"),
    ],
)
def test_a_redirect_is_not_followed_and_leads_back_through_us(proxy, upstream, target, expected):
    header = f"location: {target.format(upstream.url.removeprefix('http://'))}".encode()
    upstream.script = lambda seen: reply(307, b"", [header])
    assert ask(proxy.url, "POST /add", WRITE).getheader("location") == expected
    assert len(upstream.seen) == 1


PATHS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(
        ["/", "//", "/./", "/x/../", "/search/../", "/%2e/", "/x/%2E%2e/", "/%2F", "/../api/", "/\\"]
    ),
    st.sampled_from(["add", "ADD", "%61dd", "ad%64", "%2561dd"]),
    st.sampled_from(["", "/", "//", "/.", "/x/..", ";v=1", "%2f", ".json", "%20"]),
    st.sampled_from(["", "?", "?subject_id=u1"]),
)
DOCUMENTS = st.sampled_from(
    [
        '{"subject_id": "WHO"}',
        '{"subject\\u005fid": "WHO"}',
        '{"subject_id": "u1", "subject_id": "WHO"}',
        '{"subject_id": "WHO", "subject_id": "u1"}',
        '{"subject_id": "u1", "Subject_ID": "WHO"}',
        '{"subject_id": ["u1", "WHO"]}',
        "subject_id=WHO",
    ]
)
CHARSETS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-7", "cp037"])
ENCODINGS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "X-GZIP": lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]),
    "deflate": zlib.compress,
    "deflate, gzip": lambda body: gzip.compress(zlib.compress(body)),
    "br": bytes,
    "gzip, gzip": bytes,
}


@settings(max_examples=200)
@given(PATHS, DOCUMENTS, CHARSETS, st.sampled_from(list(ENCODINGS)))
def test_no_spelling_slips_past_the_fence_or_the_record(running, path, document, charset, encoding):
    proxy, upstream = running
    recorded = []
    upstream.script = lambda seen: recorded.append(len(writes(proxy))) or reply(body=[])
    kind = "json" if document.startswith("{") else "x-www-form-urlencoded"
    headers = [f"content-type: application/{kind}; charset={charset}", f"content-encoding: {encoding}"]

    def send(subject):
        body = ENCODINGS[encoding](document.replace("WHO", subject).encode(charset))
        return ask(proxy.url, f"POST {path}", body, [header.encode() for header in headers]).status

    assert send("gone") in (400, 403, 415)
    assert not recorded
    before = len(writes(proxy))
    assert (send("u2"), recorded) in [(200, [before + 1]), (400, []), (415, [])]


@pytest.mark.parametrize("line", ["POST /add", "POST /search", "PUT /other"])
def test_a_body_past_the_limit_is_refused_also_once_decompressed(proxy, upstream, line):
    large = json.dumps(WRITE).encode().ljust(LIMIT + 1)
    for body, headers in [
        (large, []),
        (gzip.compress(large), [b"content-encoding: gzip"]),
        (zlib.compress(large), [b"content-encoding: deflate"]),
        (b"%x\r\n%s\r\n0\r\n\r\n" % (len(large), large), [b"transfer-encoding: chunked"]),
    ]:
        response = ask(proxy.url, line, body, headers)
        assert (response.status, json.loads(response.body)["code"]) == (413, "body_too_large")
    assert not upstream.seen
    assert ask(proxy.url, line, large[:LIMIT]).status == 200


@pytest.mark.parametrize("theirs", [None, b"Bearer theirs"])
def test_what_we_ask_for_a_caller_carries_their_key_and_never_ours(proxy, upstream, theirs):
    response = ask(
        proxy.url, "POST /delete", {"subject_id": "u3"}, [b"authorization: " + theirs] if theirs else []
    )
    assert [seen.target for seen in upstream.seen] == ["/api/get_all", "/api/delete", "/api/get_all"]
    assert {dict(seen.headers).get(b"authorization") for seen in upstream.seen} == {theirs}
    receipt = proxy.governor.receipt(response.getheader("quietus-receipt"))
    assert (receipt.kind, receipt.verdict) == ("store_delete", "verified")
    assert response.getheader("quietus-verdict") == "verified"


def test_our_own_key_follows_no_redirect(proxy, upstream):
    with Upstream() as other:
        upstream.script = lambda seen: reply(307, b"", [f"location: {other.url}/get_all".encode()])
        assert proxy.governor.forget("u4", timeout=0.2).verdict == "unknown"
    assert dict(upstream.seen[0].headers)[b"authorization"] == b"Bearer our-own-key"
    assert not other.seen


def test_a_wrong_token_stops_a_write(proxy, upstream):
    assert ask(proxy.url, "POST /add", WRITE, [b"quietus-token: wrong"]).status in (401, 403)
    assert not upstream.seen


@pytest.mark.slow
@pytest.mark.parametrize(("key", "pauses"), [("our-own-key", True), ("a-strangers-key", False)])
def test_a_relayed_refusal_pauses_our_own_calls_to_that_account(tmp_path, monkeypatch, key, pauses):
    monkeypatch.setenv("STORE_KEY", "our-own-key")
    with Upstream() as upstream:
        store = {"kind": "http", "url": upstream.url, "api_key_env": "STORE_KEY"}
        with sidecar(tmp_path, {"main": store}) as proxy:
            upstream.script = lambda seen: reply(429, [], [b"retry-after: 600"])
            refused = httpx.get(f"{proxy.url}/search", headers=GenericStore.credentials(key))
            assert refused.status_code == 429
            upstream.script = lambda seen: reply(body=[])
            assert proxy.governor.forget("u1").verdict == ("unknown" if pauses else "verified")
