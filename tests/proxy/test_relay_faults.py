"""A store that fails is never verified, and never gets a write twice."""

import http.client
import json
import threading
import time
from contextlib import ExitStack, closing

import pytest

from kit.sidecar import free_port, sidecar
from kit.wire import Upstream, ask, begin, reply

U1 = {"subject_id": "u1"}
FAULTS = {
    "silent": (lambda seen: [], 504),
    "hangs up": (lambda seen: None, 502),
    "cut off": (lambda seen: [b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n[]", None], 502),
    "cut off between chunks": (
        lambda seen: [b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\n[]\r\n", None],
        502,
    ),
    **{str(code): (lambda seen, code=code: reply(code, []), code) for code in (401, 404, 429, 500)},
}


class Notes:
    """A script for a store of the `http` kind that works."""

    def __init__(self):
        self.rows = [{"id": "m1"}]

    def __call__(self, seen):
        if seen.target == "/delete":
            self.rows = []
        return reply(body=self.rows)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(script, **config):
            upstream = stack.enter_context(Upstream(script))
            store = {"kind": "http", "url": upstream.url}
            return stack.enter_context(sidecar(tmp_path, {"main": store}, **config)), upstream

        yield start


def forget(proxy):
    headers = [f"authorization: Bearer {proxy.admin_token}".encode(), b"content-type: application/json"]
    response = ask(proxy.url, "POST /v1/wrap/forget", {**U1, "timeout": 0.2}, headers)
    assert response.status == 409
    return json.loads(response.body)["detail"]


def eventually(look):
    deadline = time.monotonic() + 30
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_store_gets_each_write_once_and_is_not_verified(start, fault):
    script, status = FAULTS[fault]
    proxy, upstream = start(script, upstream_timeout=0.2 if fault == "silent" else 20)
    lines = ["POST /add", "PUT /other", "DELETE /other"]
    assert [ask(proxy.url, line, U1).status for line in lines] == [status] * 3
    assert [f"{seen.method} {seen.target}" for seen in upstream.seen] == lines
    assert forget(proxy)["verdict"] == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "429")) for name in FAULTS if name != "silent"],
)
def test_a_delete_that_cannot_be_read_back_is_not_verified(start, fault):
    notes = Notes()
    proxy, upstream = start(lambda seen: notes(seen) if notes.rows else FAULTS[fault][0](seen))
    assert ask(proxy.url, "POST /delete", U1).getheader("quietus-verdict") in ("unknown", None)
    assert [receipt.verdict for receipt in eventually(proxy.governor.receipts)] == ["unknown"]
    assert [seen.target for seen in upstream.seen].count("/delete") == 1


def test_a_store_that_is_down_is_not_verified(tmp_path):
    with sidecar(tmp_path, {"main": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}"}}) as proxy:
        responses = [ask(proxy.url, f"POST {path}", U1) for path in ("/add", "/search", "/delete")]
        assert {(each.status, each.getheader("quietus-verdict")) for each in responses} == {(502, None)}
        assert forget(proxy)["verdict"] == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["silent", "hangs up", "cut off"])
def test_a_write_that_may_still_land_keeps_an_empty_store_from_being_verified(start, fault):
    script = FAULTS[fault][0]
    proxy, _ = start(
        lambda seen: script(seen) if seen.target == "/add" else reply(body=[]), upstream_timeout=0.2
    )
    ask(proxy.url, "POST /add", U1)
    assert "unsettled_write" in forget(proxy)["downstream"]["error"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_write_that_meets_a_stale_connection_is_not_sent_again(start, method):
    proxy, upstream = start(lambda seen: reply(body=[]) if seen.target == "/first" else None)
    assert [ask(proxy.url, f"{method} {path}").status for path in ("/first", "/second")] == [200, 502]
    assert ([seen.target for seen in upstream.seen], upstream.connections) == (["/first", "/second"], 1)


@pytest.mark.parametrize("fault", ["cut off", "cut off between chunks"])
def test_a_read_that_is_cut_off_is_cut_off_for_the_caller_too(start, fault):
    proxy, _ = start(FAULTS[fault][0])
    with pytest.raises(http.client.IncompleteRead):
        ask(proxy.url, "POST /search", U1)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/delete", "/v1/wrap/forget"])
def test_a_caller_that_hangs_up_does_not_abandon_an_erasure(start, path):
    notes, caller_left = Notes(), threading.Event()
    proxy, upstream = start(lambda seen: caller_left.wait(30) and notes(seen), on_delete="forget")
    headers = [f"authorization: Bearer {proxy.admin_token}".encode(), b"content-type: application/json"]
    with closing(begin(proxy.url, f"POST {path}", U1, headers)):
        eventually(lambda: upstream.seen)
    ask(proxy.url, "GET /healthz")  # By its answer, the server has seen the other connection close.
    caller_left.set()
    assert [receipt.complete for receipt in eventually(proxy.governor.receipts)] == [True]
    assert not notes.rows


def test_half_a_request_is_not_forwarded(start):
    proxy, upstream = start(Notes())
    begin(proxy.url, "POST /add", b'13\r\n{"subject_id":"u1"}\r\n', [b"transfer-encoding: chunked"]).close()
    ask(proxy.url, "GET /later")
    assert [seen.target for seen in upstream.seen] == ["/later"]


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 307, 302])
def test_a_delete_that_the_store_does_not_accept_fences_nobody(start, status):
    notes = Notes()
    proxy, upstream = start(
        lambda seen: reply(status, []) if seen.target == "/delete" else notes(seen), on_delete="forget"
    )
    response = ask(proxy.url, "POST /delete", U1)
    assert response.status == status
    assert response.getheader("quietus-verdict") in (None, "still_present")
    assert ask(proxy.url, "POST /add", U1).status == 200
    assert [seen.target for seen in upstream.seen].count("/delete") == 1
