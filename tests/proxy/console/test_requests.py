"""A request's life in Chromium, over real Mem0 and a store that misbehaves."""

from datetime import date, timedelta

import pytest

from kit.console import Officer
from kit.stores import texts
from quietus.governance.requests.model import Submission

pytestmark = pytest.mark.slow
TODAY = date.today()


def remember(officer, *subjects):
    for subject in subjects:
        officer.memory.add(f"{subject} keeps bees", user_id=subject, infer=False)


def memories(officer, subject):
    return len(officer.memory.get_all(filters={"user_id": subject})["results"])


def unfold(officer, title):
    officer.page.get_by_text(title, exact=True).first.click()


def test_a_request_is_entered_corrected_refused_reopened_and_erased(officer):
    remember(officer, "u1")
    officer.follow("Requests")
    officer.follow("Enter a request")
    officer.fill("Name Optional", "Åsa Öberg")
    officer.fill("Email", "asa@example.com")
    officer.press("Enter the request")
    officer.see("new-refused", "Kind must be erasure, access")
    officer.page.get_by_label("Asks for").select_option("access")
    officer.press("Enter the request")
    officer.page.go_back()
    officer.page.get_by_label("Asks for").select_option("access")
    officer.press("Enter the request")
    [request] = officer.governor.requests.list()
    assert request.name == "Åsa Öberg"
    assert "no data held" not in officer.see("request-new", "Open", "Åsa Öberg", request.key)
    officer.follow("Preview")
    officer.see("preview-no-map", "the person may have another id")
    officer.follow("Back to the request")
    officer.fill("Ids in the stores", "u1")
    officer.press("Use these ids")
    unfold(officer, "Correct its date or kind")
    officer.page.get_by_label("Asks for").select_option("erasure")
    officer.fill("Received", str(TODAY - timedelta(3)))
    officer.press("Correct")
    unfold(officer, "Refuse it")
    officer.fill("Ground for refusing", "Identity not proved")
    officer.press("Refuse")
    officer.see("request-refused", "Refused because", "Identity not proved")
    unfold(officer, "Reopen")
    officer.fill("Why it is reopened", "Proof came")
    officer.press("Reopen")
    officer.follow("Preview")
    officer.page.reload()
    officer.see("preview", "cannot be undone", "u1")
    with officer.page.expect_navigation():
        officer.page.get_by_role("button", name="Erase now").dblclick()
    officer.page.wait_for_load_state()
    assert "Nothing was erased" not in officer.see("request-done", "Erased and verified", "Corrected", "dpo")
    assert (memories(officer, "u1"), len(officer.governor.receipts())) == (0, 1)


def test_confirming_in_a_stale_tab_erases_nobody(officer):
    remember(officer, "u1", "u2")
    officer.governor.requests.submit("R-1", "u1")
    officer.open("/request/preview?reference=R-1")
    second = Officer(officer.page.context.new_page(), officer.url, officer.folder)
    second.open("/request?reference=R-1")
    unfold(second, "Say who it is about")
    second.fill("Ids in the stores", "u2")
    second.press("Use these ids")
    officer.press("Erase now")
    officer.see("stale", "Nothing was erased", "changed since you previewed it")
    assert (memories(officer, "u1"), memories(officer, "u2")) == (1, 1)


def test_an_erasure_waits_for_the_access_request_and_a_stranger_is_closed(officer):
    remember(officer, "u1")
    desk = officer.governor.requests
    desk.submit("A-1", "u1", kind="access"), desk.submit("E-1", "u1"), desk.submit("S-1", "stranger")
    officer.open("/request/preview?reference=E-1")
    assert "Erase now" not in officer.see("waits", "erasing would empty it", "A-1")
    officer.follow("A-1")
    unfold(officer, "The person withdrew it")
    officer.fill("How they withdrew it", "By phone")
    officer.press("Withdraw")
    officer.see("withdrawn", "Withdrawn because")
    officer.open("/request/preview?reference=S-1")
    officer.press("Record that it matches nobody")
    officer.see("unmatched", "Matches nobody")
    officer.press("Close as “no data held”")
    assert [each.status for each in desk.list()] == ["withdrawn", "open", "no_data_held"]


def test_a_request_shows_that_a_store_kept_the_data_or_that_it_came_back(officer):
    officer.crm.add("tea", user_id="u1")
    officer.governor.requests.submit("R-1", "u1")
    officer.crm.throw = {"delete_all"}
    officer.open("/request/preview?reference=R-1")
    officer.press("Erase now")
    assert "Download" not in officer.see("kept", "Still present", "See what happened")
    officer.crm.throw = set()
    officer.follow("Preview")
    officer.press("Erase now")
    officer.crm.add("tea", user_id="u1")
    officer.governor.recheck("u1")
    officer.page.reload()
    shown = officer.see("returned", "The data has come back")
    assert ("Erased and verified" in shown, "Download as" in shown) == (False, False)


def test_a_list_of_sixty_is_previewed_and_run_in_the_background(officer):
    people = [f"u{number}" for number in range(57)]
    remember(officer, *people[:5])
    for each in people:
        officer.crm.add(f"{each} likes tea", user_id=each)
    rows = [(f"R-{each}", each, "erasure") for each in [*people, "stranger"]]
    rows += [("A-1", "u1", "access"), ("A-2", "u56", "access")]
    officer.governor.requests.submit_all(
        [Submission.checked(name, received=TODAY, subject_ids=[who], kind=kind) for name, who, kind in rows]
    )
    officer.governor.holds.add("u2", reason="a dispute")
    officer.follow("Requests")
    officer.see("requests", "60 requests", "Page 1 of 2")
    officer.crm.gates = type(officer.crm)(hang=["get_all"]).gates
    officer.press("Preview them all")
    officer.see("batch-busy", "0 of 60")
    officer.crm.gates["get_all"].open()
    officer.page.get_by_text("ready to be erased").wait_for()
    officer.see("batch-previewed", "54 ready to be erased", "A legal hold", "Review the export")
    assert len(officer.crm.rows) == 57
    officer.press("Erase as previewed")
    officer.page.get_by_role("heading", name="Finished").wait_for(timeout=120_000)
    officer.see("batch-finished", "Matches nobody", "On legal hold")
    assert texts(officer.crm) == ["u1 likes tea", "u2 likes tea", "u56 likes tea"]
    assert [memories(officer, each) for each in people[:5]] == [0, 1, 1, 0, 0]


def test_requests_are_filtered_and_found(officer):
    remember(officer, "u1")
    desk = officer.governor.requests
    desk.submit("TICKET-4711", "u1", email="zoe@example.com", name="Zoë <b>Adler</b>")
    desk.submit("OLD-1", "u2", received=date(2020, 1, 1), kind="access")
    [certificate] = next(desk.run(["TICKET-4711"])).request.receipts
    officer.follow("Requests")
    officer.page.get_by_label("Status").select_option("all")
    officer.page.get_by_label("Overdue only").check()
    officer.press("Filter")
    assert "TICKET" not in officer.see("overdue", "1 request", "OLD-1", "Overdue")
    officer.follow("Search")
    for text in ("ZOE@example.com", "adler", "4711", certificate, "u1"):
        officer.fill("Look for", text)
        officer.press("Search")
        assert "OLD-1" not in officer.see("search", "TICKET-4711", "Zoë <b>Adler</b>")
        assert f"={text}" not in officer.page.url
    officer.follow(certificate)
    officer.page.go_back()
    officer.see("search", "Receipts", "timeline")
