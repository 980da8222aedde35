"""Certificates and exports at both web doors, and their pages in Chromium."""

import io
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest

from kit.console import DESKTOP, JARGON, PHONE, hidden, worker
from kit.stores import Store
from quietus.governance import Governor, Issuer
from quietus.governance.config.model import Config
from quietus.proxy.console.session import ROOT
from quietus.wrap import verify_receipt, wrap


@pytest.fixture
def config():
    return Config(issuer=Issuer("Acme Ltd", "privacy@acme.example\n1 High Street, Leeds"))


@pytest.fixture
def browser(tmp_path, config):
    with worker(tmp_path, Store(), no_auth=True, config=config) as browser:
        browser.store.add("お茶", user_id="u1")
        yield browser


def test_a_double_click_gives_the_file_twice(browser):
    browser.governor.requests.submit("A-1", "u1", kind="access")
    review = browser.open("/export", reference="A-1")
    form = {name: hidden(review, name) for name in ("csrf", "reference", "confirmation")}
    with ThreadPoolExecutor(4) as pool:
        files = list(pool.map(lambda _: browser.post(f"{ROOT}/export/download", data=form), range(4)))
    assert all("お茶" in each.text and "attachment" in each.headers["content-disposition"] for each in files)
    assert browser.governor.requests.get("A-1").status == "done"


def test_only_an_access_request_that_is_to_be_answered_has_an_export(browser):
    desk = browser.governor.requests
    desk.submit("erasure", "u1")
    desk.submit("stranger", "u9", kind="access")
    desk.submit("refused", "u1", kind="access")
    desk.refuse("refused", reason="not the person")
    for reference in "erasure", "stranger", "refused":
        assert browser.open("/export", reference=reference).status_code == 409
        assert "お茶" not in browser.submit("/export/download", reference=reference).text
    assert browser.store.rows


def test_the_api_reviews_an_export_and_fetches_what_was_reviewed(browser):
    browser.governor.requests.submit("A-1", "u1", kind="access", name="Ada")

    def post(**body):
        return browser.post("/v1/wrap/requests/export", json={"reference": "A-1", **body})

    review = post(dry_run=True)
    assert ("お茶" in review.text, post(expected="other").status_code) == (True, 409)
    assert browser.governor.requests.get("A-1").status == "open"
    page = post(expected=review.headers["quietus-confirmation"], format="page")
    assert all(each in page.text for each in ("お茶", "Ada", "Acme Ltd"))
    assert browser.governor.requests.get("A-1").status == "done"
    assert "Acme Ltd" in browser.post("/v1/wrap/export", json={"subject_id": "u1", "format": "page"}).text


@pytest.mark.slow
@pytest.mark.parametrize("path", [f"{ROOT}/certificates.zip", "/v1/wrap/certificates"])
def test_an_archive_is_filtered_by_its_query(browser, path):
    browser.governor.requests.submit("R-1", "u1")
    list(browser.governor.requests.run())
    for query, files in {
        "": 3,
        "status=done&kind=erasure&received_from=2026-01-01": 3,
        "status=open": 1,
        "kind=access": 1,
        "received_to=2026-01-01": 1,
        "overdue=true": 1,
    }.items():
        assert len(ZipFile(io.BytesIO(browser.get(f"{path}?{query}").content)).namelist()) == files
    for query in "status=lost", "received_to=soon", "overdue=maybe":
        assert browser.get(f"{path}?{query}").status_code == 422


def test_both_doors_restore_the_name_after_the_watch(browser):
    with Governor(browser.governor.ledger.location, {"main": browser.store}, watch_days=0) as governor:
        number = governor.forget("u1").certificate.certificate_id
        governor.recheck("u1")
    assert "Not named in this copy" in browser.open("/certificate.html", id=number).text
    for copy in (
        browser.open("/certificate.html", id=number, subject_id="u1"),
        browser.open("/certificate.json", id=number, subject_id="u1"),
        browser.post(f"/v1/wrap/receipts/{number}/certificate", json={"subject_id": "u1"}),
    ):
        assert verify_receipt(copy.content, browser.governor.ledger.verifier_key).ids[0].id == "u1"


def read(officer, file, name, *texts):
    """Open a file as the person would, on a phone, on a desktop and on paper."""
    page = officer.page.context.new_page()
    page.goto(file.as_uri())
    for size, suffix in (PHONE, "-phone"), (DESKTOP, ""):
        page.set_viewport_size(size)
        page.screenshot(path=officer.folder / f"{name}{suffix}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.pdf(path=officer.folder / f"{name}.pdf", format="A4")
    shown = page.inner_text("main").partition("How to check this page")[0]
    assert [text for text in texts if text not in shown] == [], shown
    assert not JARGON.search(shown.replace("None found", "")), shown
    assert "dpo" not in shown


@pytest.mark.slow
def test_the_officer_reviews_an_export_and_then_downloads_it(officer):
    desk, text = officer.governor.requests, "Ada drinks 緑茶 with Zoë"
    wrap(officer.memory, ledger=officer.governor.ledger, name="memories").add(text, user_id="u1")
    officer.crm.add("أحب الشاي", user_id="u1")
    officer.crm.add("somebody else's", user_id="u2")
    desk.submit("A-1", "u1", kind="access", name="Ada Lovelace", email="ada@example.com")

    officer.crm.throw = {"get_all"}
    officer.open("/export?reference=A-1")
    shown = officer.see("export-incomplete", "This export is incomplete", "stays open", text)
    assert "Download" not in shown
    officer.crm.throw = set()
    officer.follow("Look again")
    officer.see("export-review", text, "أحب الشاي", "Downloading closes the request")

    officer.crm.throw = {"get_all"}
    officer.press("Download as JSON")
    officer.see("export-failed", "There is no export yet")
    officer.crm.throw = set()
    officer.follow("Look again")
    desk.resolve("A-1", "u2")
    officer.press("Download as a page")
    officer.see("export-changed", "review it again", "somebody else's")
    assert (desk.get("A-1").status.closed, officer.governor.timeline("u2")) == (False, [])

    desk.resolve("A-1", "u1")
    officer.page.reload()
    read(officer, officer.download("Download as a page", "button"), "export-page", text, "Acme", "Lovelace")
    assert desk.get("A-1").status == "done"
    assert text in officer.download("Download as JSON", "button").read_text()
    officer.open("/export?reference=A-1")
    officer.see("export-closed", "This request was closed")


@pytest.mark.slow
def test_the_officer_downloads_every_certificate_and_each_reads_well(officer):
    desk, faults = officer.governor.requests, {"done": {}, "kept": {"lie": True}}
    faults["failed"] = {"lie": False, "throw": {"get_all"}}
    for subject in "back", *faults:
        officer.memory.add("I drink tea", user_id=subject)
        officer.crm.add("tea", user_id=f"{subject}-crm")
        desk.submit(subject, email="ada@example.com", name="Ada Lovelace")
        desk.resolve(subject, subject, f"{subject}-crm")
    list(desk.run(["back"]))
    officer.crm.add("tea", user_id="back")
    officer.governor.recheck("back", timeout=1)
    for subject, fault in faults.items():
        vars(officer.crm).update(fault)
        list(desk.run([subject], timeout=2))
    with officer.page.expect_download() as started:
        officer.page.evaluate(f"location = '{ROOT}/certificates.zip'")
    ZipFile(started.value.path()).extractall(out := officer.folder / "out")
    for pattern, title in {
        "done_*": "Certificate of erasure",
        "unconfirmed/kept_*": "data is still present",
        "unconfirmed/failed_*": "The system did not answer properly",
        "unconfirmed/back_*": "data has come back",
    }.items():
        [file] = out.glob(f"{pattern}.html")
        read(officer, file, file.name[:4], title, "Acme Ltd", "Ada Lovelace", "The person", "-crm")
        verify_receipt(file.read_bytes(), officer.governor.ledger.verifier_key)
