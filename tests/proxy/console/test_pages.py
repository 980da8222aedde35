import html
import re
import sqlite3
import time
from contextlib import closing

import pytest

from kit.api import entries
from kit.console import Browser, hidden, worker
from kit.stores import Store
from quietus.governance import provenance
from quietus.governance.auth import Role
from quietus.ledger.admin.rotation import rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.proxy.console.session import ROOT, SESSION_COOKIE, sealed
from quietus.wrap import verify_receipt, wrap


@pytest.fixture(scope="module")
def dpo(tmp_path_factory):
    with worker(tmp_path_factory.mktemp("console"), Store()) as browser:
        browser.submit("/sign-in", token=browser.access.create("dpo", Role.ADMIN))
        yield browser


PAGES = [
    "",
    "/upload",
    "/requests",
    "/request",
    "/request/preview",
    "/batch",
    "/search",
    "/erase",
    "/timeline",
    "/holds",
    "/ledger",
    "/receipt",
    "/certificate.json",
    "/vendor-request",
    "/vendor-request.txt",
    *("/person", "/restrictions", "/memories", "/chosen-memories", "/memory"),
    *("/mentions", "/requests/mentions", "/inferred", "/reads"),
]
STEPS = [
    f"/request/{step}"
    for step in ("new", "run", "resolve", "extend", "close", "withdraw", "refuse", "reopen", "correct")
]
FORMS = [
    "/upload",
    "/search",
    "/batch",
    "/batch/confirm",
    "/batch/stop",
    *STEPS,
    "/erase/preview",
    "/erase",
    "/timeline",
    "/holds",
    "/holds/release",
    *("/person", "/restrictions", "/restrictions/lift", "/memories", "/memories/preview", "/memories/erase"),
    *("/memory", "/mentions", "/mentions/review", "/inferred"),
]


def test_a_stranger_is_sent_to_sign_in(dpo):
    with Browser(dpo.base_url) as stranger:
        answers = [*map(stranger.open, PAGES), *map(stranger.submit, FORMS)]
    assert {answer.url.path for answer in answers} == {f"{ROOT}/sign-in"}


def test_every_form_needs_this_browsers_own_check(dpo):
    with Browser(dpo.base_url) as other:
        others, own = hidden(other.open(), "csrf"), hidden(dpo.open(), "csrf")
    for path in [*FORMS, "/sign-in", "/sign-out"]:
        for csrf, site in [("", "same-origin"), (others, "same-origin"), (own, "same-site")]:
            answer = dpo.post(ROOT + path, data={"csrf": csrf}, headers={"sec-fetch-site": site})
            assert answer.status_code == 403, path


def test_a_session_is_an_admins_crosses_workers_and_dies_with_its_token(dpo):
    token = dpo.access.create("brief", Role.ADMIN)
    with worker(dpo.folder, Store()) as one:
        assert one.submit("/sign-in", token="wrong").status_code == 401
        assert one.submit("/sign-in", token=dpo.access.create("app", Role.WRITE)).status_code == 403
        cookie = one.submit("/sign-in", token=token).history[0].headers["set-cookie"]
        assert {"HttpOnly", "SameSite=strict", f"Path={ROOT}"} <= set(cookie.split("; "))
        assert token.encode() not in bytes.fromhex(one.cookies[SESSION_COOKIE])
        one.base_url = dpo.base_url
        assert one.open().url.path == ROOT
        dpo.access.revoke("brief")
        assert one.open().url.path == f"{ROOT}/sign-in"


@pytest.mark.parametrize(("left", "status"), [(60, 200), (-1, 303)])
def test_a_session_expires(dpo, left, status):
    cookie = sealed(dpo.governor.ledger, dpo.access.create(f"for {left}", Role.ADMIN), time.time() + left)
    answer = dpo.get(ROOT, headers={"cookie": f"{SESSION_COOKIE}={cookie}"}, follow_redirects=False)
    assert answer.status_code == status


def test_no_auth_needs_no_sign_in_and_still_checks_forms(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as local:
        assert local.post(f"{ROOT}/holds", data={"tag": "a", "reason": "b"}).status_code == 403
        assert local.submit("/holds", tag="a", reason="b").status_code == 200
        assert len(local.governor.holds.list()) == 1


def test_an_erasure_goes_ahead_only_as_previewed(dpo):
    dpo.store.add("one", user_id="ada")
    stale = hidden(dpo.submit("/erase/preview", subject_id="ada"), "manifest")
    dpo.store.add("two", user_id="ada")
    assert dpo.submit("/erase", subject_id="ada").status_code == 422
    assert dpo.submit("/erase", subject_id="ada", manifest=stale).status_code == 412
    fresh = hidden(dpo.submit("/erase/preview", subject_id="ada"), "manifest")
    assert "Erased and verified" in dpo.submit("/erase", subject_id="ada", manifest=fresh).text
    assert entries(dpo.governor.ledger, "receipt")[-1]["actor"] == "dpo"


def test_an_id_that_nobody_knows_is_not_shown_as_erased(dpo):
    page = dpo.open("/receipt", id=dpo.governor.forget("misspelt").certificate.certificate_id).text
    assert "No data found" in page
    assert "verified" not in page.lower()


def test_a_bad_list_names_every_bad_line(dpo):
    rows = "reference,subject_id,received\nB-1,a,never\nB-2,b,2025-01-02\nB-3,,2025-01-02\n"
    page = dpo.submit("/upload", files={"list": ("list.csv", rows.encode())})
    assert (page.status_code, re.findall(r"Line (\d+)", page.text)) == (200, ["2", "4"])


def test_users_text_stays_text(dpo):
    text = '"><i>&x=1'
    dpo.governor.requests.submit(text, text, name=text)
    held = dpo.submit("/holds", subject_id=text, reason=text)
    for page in (
        held,
        dpo.open("/requests"),
        dpo.submit("/search", text=text),
        dpo.open("/request", reference=text),
        dpo.submit("/timeline", subject_id=text),
    ):
        assert "&lt;i&gt;" in page.text
        assert "<i>" not in page.text
        assert page.headers["cache-control"] == "no-store"
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "No hold stands" in dpo.submit("/holds/release", hold=hidden(held, "hold")).text


def test_derived_memories_are_shown_and_erased_only_on_request(dpo):
    memory = wrap(dpo.store, ledger=dpo.governor.ledger, name="main")
    source = memory.add("own", user_id="source")["results"][0]["id"]
    with provenance(derives_from=[source], actor="bot"):
        memory.add("summary", user_id="team")
    assert "claimed, not authenticated" in dpo.submit("/timeline", subject_id="team").text
    for choice, outcome in ({}, "derived memories remain"), ({"derived": "yes"}, "Erased and verified"):
        preview = dpo.submit("/erase/preview", subject_id="source")
        assert "1 not erased" in preview.text
        assert 'name="derived"' in preview.text
        done = dpo.submit("/erase", subject_id="source", manifest=hidden(preview, "manifest"), **choice)
        assert outcome in done.text


def test_both_web_doors_warn_of_a_mistyped_hold_and_say_what_a_release_starts(tmp_path):
    with worker(tmp_path, Store()) as browser:
        token = browser.access.create("dpo", Role.ADMIN)
        browser.submit("/sign-in", token=token)
        browser.governor.requests.submit("R-1", "Uma")
        page = browser.submit("/holds", subject_id="Uma", reason="suit")
        assert "Check its spelling" in page.text
        assert "would start the erasure request R-1" in page.text
        released = browser.submit("/holds/release", hold=hidden(page, "hold"))
        assert "This starts the erasure request R-1" in released.text
        headers = {"authorization": f"Bearer {token}"}
        hold = browser.post(
            "/v1/wrap/holds", json={"subject_id": "Uma", "reason": "x"}, headers=headers
        ).json()
        assert hold["data_found"] is False
        for dry_run in (True, False):
            answer = browser.delete(f"/v1/wrap/holds/{hold['id']}?dry_run={dry_run}", headers=headers)
            assert answer.json()["starts"] == [{"kind": "request", "name": "R-1", "count": None}]


def test_an_id_with_no_data_is_pointed_out_and_the_receipt_is_not_green(dpo):
    dpo.store.add("tea", user_id="uma@x.org")
    ids = {"subject_id": "Uma", "aliases": "uma@x.org"}
    preview = dpo.submit("/erase/preview", **ids)
    receipt = dpo.submit("/erase", manifest=hidden(preview, "manifest"), **ids)
    for page in preview, receipt:
        assert "No data was found under &#34;Uma&#34;" in page.text
    assert 'class="notice warn"' in receipt.text
    bearer = {"authorization": f"Bearer {dpo.access.create('script', Role.ADMIN)}"}
    for answer in (
        dpo.get(f"/v1/wrap/receipts/{receipt.url.params['id']}", headers=bearer),
        dpo.post("/v1/wrap/forget", json={"subject_id": "Uma", "aliases": ["uma@x.org"]}, headers=bearer),
    ):
        assert answer.headers["quietus-data-found"] == "false, true"


def receipt_pages(browser, receipt):
    """Fetch a receipt in each form that the console and the API have."""
    key, token = receipt.certificate.certificate_id, browser.access.create("auditor", Role.ADMIN)
    browser.submit("/sign-in", token=token)
    pages = {
        path: browser.open(path, id=key) for path in ("/receipt", "/certificate.json", "/certificate.html")
    }
    for name, path in {
        "api": f"/{key}",
        "api page": f"/{key}/certificate",
        "api list": "?subject_id=u1",
    }.items():
        pages[name] = browser.get(f"/v1/wrap/receipts{path}", headers={"authorization": f"Bearer {token}"})
    return pages


def test_no_web_door_shows_a_receipt_that_was_edited(tmp_path):
    with worker(tmp_path, Store(lie=True)) as browser:
        browser.store.add("tea", user_id="u1")
        receipt = browser.governor.forget("u1", timeout=0.2)
        edit = "replace(CAST(body AS TEXT), '\"still_present\"', '\"verified\"')"
        with closing(sqlite3.connect(tmp_path / "ledger/ledger.db")) as database, database:
            database.execute(f"UPDATE entries SET body = CAST({edit} AS BLOB)")
        pages = {**receipt_pages(browser, receipt), "timeline": browser.submit("/timeline", subject_id="u1")}
        for name, page in pages.items():
            assert (name, page.status_code, "is not what was signed" in page.text) == (name, 503, True)


def test_both_web_doors_name_the_key_that_signed_an_old_certificate(tmp_path):
    with worker(tmp_path, Store()) as browser:
        receipt = browser.governor.forget("u1")
        rotate(browser.governor.ledger, KeyKind.SIGNING)
        pages = receipt_pages(browser, receipt)
        for page in pages["/certificate.html"], pages["api page"]:
            key = html.unescape(re.findall("<code>(.+)</code>", page.text)[-1])
            assert key != browser.governor.ledger.verifier_key
            assert verify_receipt(pages["/certificate.json"].text, key).complete


@pytest.mark.slow
def test_each_page_of_a_receipt_explains_what_is_not_covered(tmp_path):
    with worker(tmp_path, Store()) as browser:
        wrap(Store(), ledger=browser.governor.ledger, name="crm").add("milk", user_id="u2")
        pages = receipt_pages(browser, browser.governor.forget("u1"))
        for name in "/receipt", "/certificate.html", "api page":
            assert 'The store "crm". It was not read' in html.unescape(pages[name].text)
            assert "providers of the AI models" in pages[name].text


def test_the_api_says_which_id_had_data_in_a_dry_run_and_a_request(dpo):
    dpo.store.add("tea", user_id="ivy@x.org")
    bearer = {"authorization": f"Bearer {dpo.access.create('desk', Role.ADMIN)}"}
    expected = [{"id": "Ivy", "data_found": False}, {"id": "ivy@x.org", "data_found": True}]
    ids = {"subject_id": "Ivy", "aliases": ["ivy@x.org"]}
    assert (
        dpo.post("/v1/wrap/forget", json={**ids, "dry_run": True}, headers=bearer).json()["ids"] == expected
    )
    dpo.governor.requests.submit("R-ivy", "Ivy")
    dpo.governor.requests.resolve("R-ivy", "Ivy", "ivy@x.org")
    [answer] = dpo.post("/v1/wrap/requests/run", json={"references": ["R-ivy"]}, headers=bearer).json()
    assert answer["ids"] == expected
    assert "No data was found under &#34;Ivy&#34;" in dpo.open("/request", reference="R-ivy").text
