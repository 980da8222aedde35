"""The first page, receipts and their remedies, safe actions and sessions, in Chromium."""

import sqlite3
from contextlib import closing
from datetime import date, timedelta

import httpx
import pytest

from kit.api import entries
from kit.console import cookies, double_click
from kit.stores import Gate, Store
from quietus.governance.attention.health import note_job
from quietus.proxy.console.session import ROOT
from quietus.wrap import wrap

pytestmark = pytest.mark.slow


def preview(officer, subject):
    officer.open("/erase")
    officer.fill("Subject id", subject)
    officer.press("Preview")


def show(officer, receipt):
    officer.open(f"/receipt?id={receipt.certificate.certificate_id}")


def test_the_first_page_shows_what_needs_attention_until_it_is_put_right(officer):
    governor, crm = officer.governor, officer.crm
    officer.see("home-calm", "Nothing needs attention")
    for reference, days in ("LATE-1", 50), ("SOON-1", 42), ("FRESH-1", 1):
        governor.requests.submit(reference, "x", received=date.today() - timedelta(days), regulation="CCPA")
    governor.forget("back")
    crm.add("tea", user_id="back")
    governor.recheck("back")
    crm.throw = {"get_all"}
    governor.forget("ada", timeout=2)
    note_job(governor.ledger, "webhook 1", "the endpoint did not answer (ConnectError)", ["webhook 1"])
    officer.open()
    shown = officer.see(
        "home", "was due 5 days ago", "is due in 3 days", "Erased data came back in “crm”",
        "Data may remain in “crm”", "A store is failing", "A webhook is failing",
    )  # fmt: skip
    assert "FRESH-1" not in shown
    crm.throw = set()
    for _ in range(2):
        officer.page.locator(".concerns a", has_text="Receipt").first.click()
        officer.press("Erase again")
        officer.open()
    assert {each.kind for each in governor.attention()} == {"overdue", "due_soon", "webhook_failing"}


def test_a_damaged_ledger_is_on_the_first_page(officer):
    officer.crm.add("tea", user_id="ada")
    officer.governor.forget("ada")
    officer.follow("Ledger")
    officer.press("Check it now")
    officer.see("ledger", "Intact")
    with closing(sqlite3.connect(officer.folder / "ledger/ledger.db")) as database, database:
        database.execute("UPDATE entries SET body = x'00' WHERE idx IN (SELECT idx FROM checkpoints)")
    officer.open()
    officer.see("home-damaged", "The ledger is damaged")
    officer.follow("See what is wrong")
    officer.see("ledger-damaged", "Damaged", "not what was recorded")
    officer.open("/receipts")
    officer.see("error", "That did not work", "it may be damaged")
    officer.open("/nowhere")
    officer.see("not-found", "no such page")


def test_a_store_that_hangs_after_the_preview_gives_unknown_and_is_left_alone(officer):
    officer.memory.add("tea", user_id="ada", infer=False)
    officer.crm.add("tea", user_id="ada")
    preview(officer, "ada")
    officer.page.reload()
    officer.see("preview", "What is held on ada")
    officer.crm.gates["get_all"] = gate = Gate()
    officer.press("Erase now")
    officer.see("receipt-hung", "Unknown", "“crm” did not answer in time", "Nothing was deleted in a store")
    gate.open()
    assert officer.crm.rows
    assert not officer.memory.get_all(filters={"user_id": "ada"})["results"]
    officer.press("Check the store")
    officer.see("receipt-checked", "“crm” works")
    officer.press("Wait longer")
    officer.see("receipt-verified", "Erased and verified")
    officer.page.go_back()
    assert "Erase again" not in officer.see("receipt-replaced", "Later receipts")
    officer.follow("Receipts")
    officer.see("receipts", "Test passed", "Nobody: test data", "Unknown", "Erased and verified")
    officer.follow("Not verified")
    assert "Erased and verified" not in officer.see("receipts-filtered", "ada")


def test_a_preview_shows_holds_and_a_store_that_could_not_be_read(officer):
    officer.crm.throw = {"get_all"}
    preview(officer, "ada")
    assert "No data found" not in officer.see("preview-unread", "could not be read", "answered with an error")
    officer.governor.holds.add("ada", reason="Smith v. Jones")
    officer.page.reload()
    assert "Erase anyway" not in officer.see("preview-held", "On legal hold", "Smith v. Jones")


def test_each_action_is_safe_to_repeat(officer):
    officer.crm.add("tea", user_id="ada")
    officer.follow("Holds")
    officer.fill("Subject id", "ada")
    officer.fill("Reason", "Smith v. Jones")
    officer.page.goto(double_click(officer, "Place the hold")[1])
    officer.see("holds", "is in force", "Smith v. Jones")
    assert len(officer.governor.holds.list()) == 1
    for page in double_click(officer, "Release H-"):
        officer.page.goto(page)
        assert not officer.page.get_by_role("alert").count()
    preview(officer, "ada")
    first, second = double_click(officer, "Erase now")
    assert (first, len(officer.governor.receipts())) == (second, 1)
    officer.crm.add("tea", user_id="ada")
    show(officer, officer.governor.recheck("ada"))
    officer.see("receipt-present", "Still present", "“crm” still has data")
    double_click(officer, "Erase again")
    assert [each.verdict for each in officer.governor.receipts()] == ["verified", "still_present", "verified"]


def test_a_readmitted_person_is_not_erased_again_and_the_timeline_reads_plainly(officer):
    governor, crm = officer.governor, officer.crm
    wrap(crm, ledger=governor.ledger, name="crm").add("tea", user_id="ada")
    governor.holds.release(governor.holds.add("ada", reason="suit").id)
    governor.export("ada")
    governor.forget("ada")
    crm.add("back", user_id="ada")
    show(officer, governor.recheck("ada"))
    first_tab, officer.page = officer.page, officer.page.context.new_page()
    officer.page.goto(first_tab.url)
    officer.follow("Readmit the person")
    officer.see("readmit")
    officer.press("Readmit")
    officer.page.reload()
    shown = officer.see("timeline", "Readmitted", "Erased data came back", "Data was saved")
    assert "Another step" not in shown
    officer.page = first_tab
    officer.press("Erase again")
    officer.see("receipt-readmitted", "nothing more was erased")
    assert crm.rows


def test_a_requests_receipt_is_erased_again_through_the_request(officer):
    officer.crm.add("tea", user_id="ada")
    officer.crm.lie = True
    officer.governor.requests.submit("R-1", "ada")
    [answer] = officer.governor.requests.run(timeout=2)
    show(officer, answer.receipt)
    officer.see("receipt-request", "Opens the request R-1")
    officer.press("Erase again")
    assert "R-1" in officer.page.inner_text("h1")


def test_retiring_and_purging_need_a_confirmation_and_purging_waits_for_a_hold(officer):
    governor, memory = officer.governor, officer.memory
    memory.delete(memory.add("old", user_id="ada", infer=False)["results"][0]["id"])
    wrap(Store(), ledger=governor.ledger, name="notes").add("tea", user_id="ada")
    show(officer, governor.forget("ada", timeout=3))
    officer.see("receipt-remedies", "could not be reached from here", "deleted without Quietus")
    officer.follow("Retire")
    officer.see("retire", "cannot check it")
    double_click(officer, "Retire it")
    assert not entries(governor.ledger, "retirement")
    officer.page.get_by_role("checkbox").check()
    officer.page.goto(double_click(officer, "Retire it")[0])
    assert len(entries(governor.ledger, "retirement")) == 1
    hold = governor.holds.add("bo", reason="suit")
    officer.follow("Purge")
    assert "elease" not in officer.see("purge-held", "must wait")
    governor.holds.release(hold.id)
    officer.page.reload()
    officer.see("purge", "whoever it was about")
    officer.page.get_by_role("checkbox").check()
    officer.press("Purge it")
    officer.press("Look again")
    officer.see("receipt-cured", "Erased and verified")
    assert governor.attention() == []


def test_signing_out_ends_the_session_and_a_link_survives_signing_in(officer):
    old = cookies(officer)
    officer.press("Sign out")
    officer.see("sign-in", "signed out")
    for spelling in str.lower, str.upper:
        copy = {**old, "quietus_session": spelling(old["quietus_session"])}
        assert httpx.get(f"{officer.url}{ROOT}/holds", cookies=copy).status_code == 303
    officer.open("/receipts?verdict=unknown")
    officer.fill("Token", "wrong")
    officer.press("Sign in")
    officer.see("sign-in-refused", "not known")
    officer.fill("Token", officer.token)
    officer.press("Sign in")
    assert officer.page.url == f"{officer.url}{ROOT}/receipts?verdict=unknown"


def test_a_link_from_another_site_works_while_signed_in(officer):
    officer.page.goto(f"data:text/html,<a href='{officer.url}{ROOT}/holds'>Holds</a>")
    officer.follow("Holds")
    officer.fill("Token", officer.token)
    officer.press("Sign in")
    assert officer.page.url == f"{officer.url}{ROOT}/holds"
