"""Replies come from respx, and the clock moves only when Quietus sleeps."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import httpx
import pytest
import tomli_w
from zep_python.client import Zep
from zep_python.core.api_error import ApiError

from kit.simulators.rate_limit import RateLimit
from quietus.adapters.copies import RateLimited
from quietus.adapters.http.api import Api
from quietus.adapters.http.generic import GenericStore, Paths
from quietus.adapters.http.pacing import Rate
from quietus.adapters.http.retries import ahead_of_reads, looking_up, polling
from quietus.governance import InvalidInputError
from quietus.governance.config.deployment import Deployment
from quietus.wrap import governor, wrap

URL = "http://127.0.0.1:9"
NOON = 1_800_000_000
OK = httpx.Response(200, json={})


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and slept.append(seconds))
    monkeypatch.setattr(time, "monotonic", lambda: 1000 + sum(slept))
    monkeypatch.setattr(time, "time", lambda: NOON + sum(slept))
    return slept


@pytest.fixture
def api():
    made = Api(URL, {"authorization": str(uuid.uuid4())})
    yield made
    made.close()


@pytest.fixture
def store(respx_mock):
    return respx_mock.route(host="127.0.0.1")


def refusal(wait, status=429, **headers):
    return httpx.Response(status, headers={"retry-after": wait, **headers})


def within(seconds):
    return time.monotonic() + seconds


def limited(store, limit):
    def answer(request):
        refused, headers = limit.admit()
        return httpx.Response(429 if refused else 200, headers=headers, json={})

    store.side_effect = answer
    return limit


@pytest.mark.parametrize(
    ("reply", "pause"),
    [
        (refusal("2"), 2),
        (refusal("2", 503), 2),
        (refusal(formatdate(NOON + 7, usegmt=True)), 7),
        (refusal(time.asctime(time.gmtime(NOON + 7))), 7),
        (refusal(formatdate(NOON - 893, usegmt=True), date=formatdate(NOON - 900, usegmt=True)), 7),
        *((refusal(wait), 0.25) for wait in ("0", "-3", "nan", "soon", formatdate(NOON - 60, usegmt=True))),
    ],
)
def test_the_same_page_is_asked_for_again_after_the_pause_that_the_store_names(
    api, store, pauses, reply, pause
):
    store.side_effect = [reply, OK]
    assert api("POST /rows", query={"page": 7}, body={"user": "u1"}, deadline=within(30)) == {}
    assert pauses == [pause]
    sent = [(call.request.url.query, call.request.content) for call in store.calls]
    assert sent == [(b"page=7", b'{"user":"u1"}')] * 2


def test_pauses_double_if_the_store_names_none(api, store, pauses):
    store.respond(429)
    with pytest.raises(RateLimited):
        api("DELETE /u1", deadline=within(5))
    assert pauses == [0.25, 0.5, 1, 2]


@pytest.mark.parametrize("status", [401, 500, 503])
def test_other_errors_are_not_retried(api, store, status):
    store.respond(status)
    with pytest.raises(httpx.HTTPStatusError):
        api("GET /rows", deadline=within(30))
    assert store.call_count == 1


def test_a_pause_past_the_deadline_raises_at_once_and_holds_for_the_whole_account(api, store, pauses):
    store.side_effect = [refusal("40"), OK, OK]
    for client in (api, api.with_headers({**api.headers, "idempotency-key": "1"}), Api(URL, api.headers)):
        with pytest.raises(RateLimited):
            client("GET /rows", deadline=within(30))
    assert (store.call_count, pauses) == (1, [])
    api.with_headers({"authorization": "another account"})("GET /rows", deadline=within(30))
    assert pauses == []
    api("GET /rows", deadline=within(60))
    assert pauses == [40]


def test_a_users_add_is_sent_at_once_and_only_once(api, store, pauses):
    store.return_value = refusal("1")
    for _ in range(2):
        with pytest.raises(httpx.HTTPStatusError):
            GenericStore(api, Paths()).add("likes tea", "u1")
    assert (store.call_count, pauses) == (2, [])


def test_a_look_up_keeps_a_user_waiting_for_two_seconds_at_most(api, store, pauses):
    store.side_effect = [refusal("1"), OK, refusal("1"), refusal("1"), refusal("1")]
    api("GET /threads/t1")
    with looking_up(), pytest.raises(RateLimited):
        api("POST /users/lookup")
    assert pauses == [1, 1, 1]


def test_nothing_is_paced_while_no_limit_is_known(api, store, pauses):
    store.return_value = OK
    for _ in range(400):
        api("GET /rows", deadline=within(1))
    assert pauses == []


@pytest.mark.parametrize(("share", "calls"), [(0.5, [20, 20, 10]), (1, [40, 10]), (0.001, [1] * 50)])
def test_calls_keep_to_their_share_of_a_reported_limit(api, store, share, calls):
    limit, api.rate = limited(store, RateLimit(40)), Rate(share)
    for _ in range(50):
        api("GET /rows", deadline=within(61))
    assert (limit.admitted, limit.refused) == (calls, 0)


def test_threads_and_copies_keep_to_one_share_of_a_configured_limit(api, store, pauses):
    store.return_value, api.rate = OK, Rate(0.25, per_minute=80)

    def sent(_):
        try:
            return api.with_headers(api.headers)("GET /rows", deadline=within(30)) == {}
        except RateLimited:
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(sent, range(50))) == store.call_count == 20
    api("GET /threads/t1")  # A look-up, which no erasure holds up.
    assert pauses == []
    api("GET /rows", deadline=within(60))
    assert pauses == [60]


def test_the_last_tenth_of_a_window_is_left_whoever_used_the_rest(api, store):
    limit = limited(store, RateLimit(100))
    for _ in range(85):
        limit.admit()
    for _ in range(20):
        api("GET /rows", deadline=within(61))
    assert limit.admitted == [90, 15]


def test_polls_never_wait_and_leave_half_of_the_share_to_erasures(api, store, pauses):
    limited(store, RateLimit(40))
    with polling():
        for _ in range(10):
            api("GET /tasks/1")
        with pytest.raises(RateLimited):
            api("GET /tasks/1")
    for _ in range(10):
        api("GET /rows", deadline=within(1))
    assert (store.call_count, pauses) == (20, [])


def test_a_poll_ahead_of_reads_waits_as_they_would_and_leaves_them_most_of_the_time(api, store, pauses):
    store.side_effect = [refusal("6"), OK]
    with ahead_of_reads(within(14)), polling():
        api("GET /tasks/1")
    assert (pauses, store.calls.last.request.extensions["timeout"]["read"]) == ([6], 2)


def from_the_file(folder, kind="zep-ce", **settings):
    table = {"kind": kind, "url": URL, "api_key_env": "STORE_KEY", **settings}
    (folder / "quietus.toml").write_text(tomli_w.dumps({"stores": {"main": table}}))
    return Deployment(folder / "quietus.toml", str(folder / "ledger")).governor(create=True)


def by_wrapping(folder, **settings):
    return governor(wrap(Zep(base_url=URL, api_key=str(uuid.uuid4())), ledger=folder / "ledger", **settings))


@pytest.fixture
def store_key(monkeypatch):
    monkeypatch.setenv("STORE_KEY", str(uuid.uuid4()))


@pytest.mark.parametrize("opened", [from_the_file, by_wrapping])
def test_the_limit_and_the_share_are_settings(store, store_key, tmp_path, opened):
    store.return_value = OK
    with opened(tmp_path, rate_limit=400, rate_share=0.1) as made:
        [adapter] = made.store_set.adapters.values()
        for _ in range(40):
            adapter.api("GET /rows", deadline=within(30))
        with pytest.raises(RateLimited):
            adapter.api("GET /rows", deadline=within(30))


@pytest.mark.parametrize("opened", [from_the_file, by_wrapping])
@pytest.mark.parametrize(("name", "value"), [("rate_share", 0), ("rate_share", 1.5), ("rate_limit", 0)])
def test_a_limit_or_a_share_that_makes_no_sense_is_refused(store_key, tmp_path, opened, name, value):
    with pytest.raises(InvalidInputError, match=name):
        opened(tmp_path, **{name: value})


@pytest.mark.parametrize("kind", ["mem0-platform", "mem0-server", "zep-ce", "zep-cloud", "http"])
def test_every_remote_store_waits_when_told_to_and_blames_no_credential(store, store_key, tmp_path, kind):
    store.return_value = refusal("600")
    with from_the_file(tmp_path, kind) as made:
        receipt = made.forget("u1")
    assert (receipt.verdict, store.call_count) == ("unknown", 1)
    assert "rate_limited" in receipt.downstream_error
    assert "credentials" not in receipt.downstream_error


@pytest.mark.parametrize("method", ["get", "add"])
def test_a_refusal_of_the_applications_own_call_pauses_an_erasure(store, tmp_path, method):
    store.return_value = refusal("600")
    client = wrap(Zep(base_url=URL, api_key=str(uuid.uuid4())), ledger=tmp_path / "ledger")
    with governor(client) as made:
        with pytest.raises(ApiError):
            getattr(client.user, method)(user_id="u2")
        assert "rate_limited" in made.forget("u1").downstream_error
    assert store.call_count == 1
