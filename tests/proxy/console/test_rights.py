"""The other requests in Chromium, over real Mem0."""

import html
import json
import re
import secrets
from urllib.parse import parse_qs, urlsplit

import pytest

from kit.console import JARGON, Browser, double_click, hidden, signed_in, worker
from kit.mem0 import files_holding, open_mem0, shut
from kit.stores import Store
from quietus.governance import Governor, provenance
from quietus.governance.requests.answers import Obstacle
from quietus.proxy.console.session import ROOT
from quietus.proxy.console.state import opened_state
from quietus.proxy.console.words import OBSTACLES
from quietus.wrap import SubjectRestrictedError, wrap

pytestmark = pytest.mark.slow
MARKUP = '<i>"&amp;'


@pytest.fixture
def officer(tmp_path, page):
    """Signed in over real Mem0, which the application uses as `app`. `visited` has every URL."""
    memory = open_mem0(tmp_path / "mem0")
    options = {"log_reads": True, "subject_fields": ["actor_id"]}
    with (
        Governor(tmp_path / "ledger", {"memories": memory}, **options) as governor,
        signed_in(page, governor, tmp_path) as officer,
    ):
        officer.app = wrap(memory, ledger=governor.ledger, name="memories", **options)
        officer.memory, officer.visited = memory, []
        page.set_default_timeout(15_000)
        page.on("request", lambda request: officer.visited.append(request.url))
        yield officer
    shut(memory)


def remember(officer, user, *texts, **options):
    return [officer.app.add(each, user_id=user, infer=False, **options)["results"][0]["id"] for each in texts]


def stored(officer, user):
    return sorted(each["memory"] for each in officer.memory.get_all(filters={"user_id": user})["results"])


def enter(officer, kind, subject="", **fields):
    officer.open("/request/new")
    officer.fill("Reference", "R-1")
    officer.page.get_by_label("Asks for").select_option(kind)
    officer.fill("Id in the stores", subject)
    for name, text in fields.items():
        officer.page.locator(f"#{name}").fill(text)
    officer.press("Enter the request")


def person(officer, subject, step):
    officer.follow("Person")
    officer.fill("Subject id", subject)
    officer.press("Show")
    with officer.page.expect_navigation():
        officer.page.locator("main").get_by_role("link", name=step, exact=True).click()


def decide(officer, text, action, reason=None):
    hit = officer.page.get_by_role("group").filter(has_text=text)
    hit.get_by_role("radio", name=action).check()
    if reason:
        hit.get_by_label("Why it is kept").fill(reason)


def assert_in_no_link(officer, *words):
    """Not even for one who has the ledger's keys."""
    for url in officer.visited:
        state = opened_state(officer.governor.ledger, parse_qs(urlsplit(url).query).get("state", [""])[0])
        assert not [each for each in words if each.lower() in f"{url}{json.dumps(state)}".lower()]


def test_a_restriction_is_placed_for_a_request_listed_and_lifted(officer):
    remember(officer, "ada", "keeps bees")
    enter(officer, "restriction", "ada")
    officer.follow("Preview")
    officer.see("restriction-preview", "Their data is kept")
    officer.press("Restrict now")
    officer.see("restriction-done", "Done")
    assert officer.app.get_all(filters={"user_id": "ada"})["results"] == []
    with pytest.raises(SubjectRestrictedError):
        remember(officer, "ada", "more")
    officer.follow("Restrictions")
    officer.see("restrictions", "ada", "All their data")
    officer.page.get_by_text("Lift", exact=True).click()
    officer.press("Lift the restriction")
    officer.see("restrictions-none", "Nothing is restricted")
    assert len(officer.app.get_all(filters={"user_id": "ada"})["results"]) == 1
    person(officer, "ada", "Timeline")
    shown = officer.see("restriction-timeline", "was restricted", "restriction ended", "A call was refused")
    assert "Another step" not in shown

    officer.follow("Restrictions")
    officer.fill("Subject id", "Adda")
    officer.fill("Reason", MARKUP)
    officer.press("Restrict")
    officer.see("restriction-mistyped", "Check its spelling", MARKUP)


def test_one_memory_is_restricted_and_then_corrected_unless_it_has_changed(officer):
    [wrong, _] = remember(officer, "ada", f"lives in\nZanzibar {MARKUP}", "keeps bees")
    enter(officer, "correction", "ada")
    officer.follow("Find the memory to correct")
    officer.fill("Search for", "Zanzibar")
    officer.press("Search")
    officer.see("correction-search", MARKUP)
    officer.follow("Correct")
    officer.fill("Reason", "accuracy contested")
    officer.press("Restrict this memory")
    officer.see("restricted-memory", "One memory", "accuracy contested")
    assert [e["memory"] for e in officer.app.get_all(filters={"user_id": "ada"})["results"]] == ["keeps bees"]
    officer.page.go_back()
    officer.fill("It should say", "lives in\nQuito")
    officer.governor.correct(wrong, "lives in\nZanzibar City")
    officer.press("Replace it")
    officer.see("correction-changed", "has changed", "Zanzibar City")
    officer.press("Replace it")
    officer.see("correction-done", "Done", "Corrected and verified", "Download as a page")
    assert stored(officer, "ada") == ["keeps bees", "lives in\nQuito"]
    assert files_holding(officer.folder / "mem0", "Zanzibar") == []
    officer.follow("See what was read back")
    officer.see("correction-receipt", "The store has the new wording", "R-1")
    officer.follow("See the timeline")
    assert "Another step" not in officer.see("correction-timeline", "A correction")
    assert_in_no_link(officer, "Zanzibar", "Quito")


def test_ticked_memories_are_erased_only_as_previewed_and_once(officer):
    [asthma, *_] = remember(officer, "ada", "health: asthma", "health: gout", "keeps bees")
    remember(officer, "bob", "health: fine")
    person(officer, "ada", "Memories")
    officer.fill("Search for", "health")
    officer.press("Search")
    assert "fine" not in officer.see("memories", "asthma", "gout")
    officer.press("Preview erasing the ticked ones")
    officer.see("memories-none-ticked", "Tick at least one")

    def preview():
        for text in "asthma", "gout":
            officer.page.get_by_label(text).check()
        officer.press("Preview erasing the ticked ones")

    preview()
    officer.page.go_back()
    assert officer.page.get_by_label("Search for").input_value() == "health"
    preview()
    assert "bees" not in officer.see("memories-preview", "2 memories will be erased")
    officer.app.update(asthma, "health: asthma, and her address")
    officer.press("Erase now")
    officer.see("memories-changed", "nothing was erased")
    assert len(stored(officer, "ada")) == 3
    preview()
    [receipt] = set(double_click(officer, "Erase now"))
    officer.page.goto(receipt)
    officer.see("memories-receipt", "Verified", "Chosen memories")
    assert (stored(officer, "ada"), stored(officer, "bob")) == (["keeps bees"], ["health: fine"])
    assert_in_no_link(officer, "health", "asthma")


def test_a_request_for_some_memories_stays_open_while_there_are_more(officer):
    remember(officer, "ada", "asthma", "gout", "keeps bees")
    enter(officer, "memories", "ada")
    for text, status in ("asthma", "open"), ("gout", "done"):
        officer.follow("Choose the memories")
        officer.page.get_by_label(text).check()
        officer.press("Preview erasing the ticked ones")
        officer.page.get_by_label("Keep the request open").set_checked(status == "open")
        for page in double_click(officer, "Erase now"):
            officer.page.goto(page)
            officer.see(f"memories-{status}", "Request R-1", "Certificate")
        assert officer.governor.requests.get("R-1").status == status
    assert (stored(officer, "ada"), len(officer.governor.requests.get("R-1").receipts)) == (["keeps bees"], 2)


def test_each_mention_of_someone_with_no_id_is_reviewed(officer):
    remember(officer, "bob", f"Alice Meier has diabetes {MARKUP}", "Lissy owes me money", "keeps bees")
    remember(officer, "carl", "ALICE MEIER is a painter from 1900")
    remember(officer, "dora", "met Alice Meier in court")
    officer.governor.holds.add("dora", reason="suit")
    enter(officer, "mentions", name="Alice Meier", email="alice@example.com")
    officer.follow("Requests")
    officer.follow("Look for mentions of them")
    officer.see("mentions-of-list", "R-1", "3")
    officer.press("Review")
    officer.fill("Other words", "Lissy")
    officer.press("Look for mentions")
    decide(officer, "diabetes", "Take the name out")
    decide(officer, "money", "Erase it")
    decide(officer, "painter", "Keep it")
    assert officer.page.get_by_role("group").filter(has_text="court").get_by_role("radio").count() == 2
    officer.press("Carry out these decisions")
    officer.see("mentions", "say why record", "4 records found", MARKUP, "[redacted] has", "On legal hold")
    decide(officer, "painter", "Keep it", "a namesake")
    officer.page.locator(".why input:visible").press("Enter")
    officer.press("Carry out these decisions")
    assert stored(officer, "bob") == [f"[redacted] has diabetes {MARKUP}", "keeps bees"]
    officer.follow("See what happened, and what to do")
    shown = officer.see("mentions-held", "Still present", "A legal hold keeps some records", "a namesake")
    assert "Erase the person" not in shown
    officer.follow("Review again")
    officer.press("Look for mentions")
    decide(officer, "painter", "Keep it", "a namesake")
    decide(officer, "court", "Keep it", "needed for a claim")
    officer.press("Carry out these decisions")
    officer.see("mentions-done", "Done", "Reviewed, and some kept")
    officer.follow("See what was read back")
    officer.see("mentions-receipt", "needed for a claim")
    assert_in_no_link(officer, "Lissy", "Meier", "namesake")


def test_a_refused_review_loses_nothing_however_long_it_is(officer):
    reasons = {f"Ada {verb}": secrets.token_urlsafe(750) for verb in ("sings", "swims", "writes")}
    remember(officer, "bob", *reasons, "Ada dances")
    person(officer, "ada", "Mentions")
    officer.fill("Names, emails", "ada")
    officer.press("Look for mentions")
    for text, reason in reasons.items():
        decide(officer, text, "Keep it", reason)
    decide(officer, "dances", "Keep it")
    officer.press("Carry out these decisions")
    decide(officer, "dances", "Erase it")
    officer.press("Carry out these decisions")
    assert all(each in officer.page.inner_text("main") for each in reasons.values())
    assert stored(officer, "bob") == list(reasons)


def test_an_erasure_waits_for_the_review_of_a_group_chat(officer):
    for words in "I am pregnant", "Bob restores tractors":
        officer.app.add([{"role": "user", "name": "alice", "content": words}], user_id="room")
    enter(officer, "erasure", "alice")
    officer.follow("Preview")
    officer.press("Erase now")
    officer.see("inferred-request", "Unknown", "Review the group chats")
    officer.follow("See what happened, and what to do")
    officer.see("inferred-receipt", "you must review them")
    officer.follow("Review them")
    decide(officer, "pregnant", "Erase it")
    decide(officer, "tractors", "Keep it", "about Bob")
    assert "Take the name out" not in officer.see("inferred", "2 records to review")
    officer.press("Carry out these decisions")
    officer.see("inferred-done", "Done", "Erased and verified")
    assert ["tractors" in each for each in stored(officer, "room")] == [True]
    person(officer, "alice", "Timeline")
    assert "Another step" not in officer.see("inferred-timeline", "A review of group chats")


@pytest.mark.parametrize("by_request", [False, True])
def test_a_scope_is_previewed_with_its_people_and_no_user_of_that_id_is_touched(officer, by_request):
    for user in "ada", MARKUP:
        remember(officer, user, "in the tenant", metadata={"tenant": "acme"})
    remember(officer, "ada", "elsewhere")
    remember(officer, "acme", "a user of that name")
    officer.open("/request/new" if by_request else "/erase")
    if by_request:
        officer.page.get_by_label("Asks for").select_option("scope")
    officer.page.locator("#subject_id").fill("acme")
    officer.page.get_by_label("The id is of").select_option("other")
    officer.press("Enter the request" if by_request else "Preview")
    officer.see("scope-form", "Give the name of the label")
    officer.fill("Name of its label", "tenant")
    if by_request:
        officer.press("Enter the request")
    officer.press("Preview", "link" if by_request else "button")
    officer.see("scope-preview", "It touches 2 people", "ada", MARKUP)
    officer.press("Erase now")
    if by_request:
        officer.follow("See what was read back")
    officer.see("scope-receipt", "Erased and verified", "People concerned")
    assert (stored(officer, "ada"), stored(officer, "acme")) == (["elsewhere"], ["a user of that name"])
    officer.follow("Readmit it")
    officer.press("Readmit")
    assert "Another step" not in officer.see("scope-timeline", "Readmitted", "An erasure of one label")
    remember(officer, "ada", "back", metadata={"tenant": "acme"})
    person(officer, "ada", "Timeline")
    officer.see("scope-persons-timeline", "Part of their data")


def test_a_hold_on_a_session_stops_its_erasure(officer):
    remember(officer, "ada", "in the session", run_id="s1")
    for path, button in ("/holds", "Place the hold"), ("/erase", "Preview"):
        officer.open(path)
        officer.fill("Subject id", "s1")
        officer.page.get_by_label("The id is of").select_option("run_id")
        if path == "/holds":
            officer.fill("Reason", "suit")
        officer.press(button)
        assert "Erase now" not in officer.see(f"scope-{path[1:]}", "ession s1", "suit")


def test_reads_are_shown_with_their_gaps_and_a_download_answers_the_request(officer):
    remember(officer, "ada", "keeps bees")
    officer.governor.forget("ada")
    officer.governor.readmit("ada")
    remember(officer, "ada", "keeps wasps")
    with provenance(actor=MARKUP):
        officer.app.search("wasps", filters={"user_id": "ada"})
    person(officer, "ada", "Who read it")
    officer.see("reads", MARKUP, "claimed, not authenticated", "Some reads may be missing", "was erased")
    enter(officer, "reads", "ada")
    officer.follow("See who read the data")
    officer.see("reads-report", MARKUP, "Some reads may be missing")
    report = json.loads(officer.download("Download as JSON", "button").read_text())
    assert MARKUP in [each["actor"] for each in report["reads"]]
    assert officer.governor.requests.get("R-1").status == "done"


def test_a_correction_by_email_on_a_sealed_store_waits_for_a_hold(tmp_path):
    memory = wrap(raw := open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger", name="main", seal=True)
    memory.add("lives in Zanzibar", user_id="ada", infer=False)
    with worker(tmp_path, memory, no_auth=True) as dpo:
        dpo.submit(
            "/request/new", reference="R-1", kind="correction", email="a@example.com", regulation="GDPR"
        )
        assert dpo.open("/memories", reference="R-1").url.path == f"{ROOT}/request"
        dpo.submit("/request/resolve", reference="R-1", subject_ids="ada")
        assert "Find the memory to correct" in dpo.open("/request/preview", reference="R-1").text
        listed = dpo.open("/memories", reference="R-1")
        page = dpo.get(html.unescape(re.search(r'href="([^"]+)">Correct', listed.text)[1]))
        form = {
            name: html.unescape(hidden(page, name)) for name in ("reference", "receipts", "memory_id", "seen")
        }
        hold = dpo.governor.holds.add("ada", reason="suit")
        assert "Nothing was changed. A legal hold" in dpo.submit("/memory", text="in Quito", **form).text
        dpo.governor.holds.release(hold.id)
        assert "Corrected and verified" in dpo.submit("/memory", text="in Quito", **form).text
        assert [each["memory"] for each in memory.get_all(filters={"user_id": "ada"})["results"]] == [
            "in Quito"
        ]
    shut(raw)


def test_a_draft_opens_only_in_the_browser_that_made_it(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as one, Browser(one.base_url) as other:
        page = one.submit("/memories", subject_id="ada", query="asthma")
        other.cookies.set("quietus_draft", one.cookies["quietus_draft"], path=f"{ROOT}/memories")
        assert ("asthma" in page.text, "asthma" in other.get(page.url).text) == (True, False)


def test_what_a_store_cannot_do_is_said_plainly(tmp_path):
    def says(page, words):
        shown = html.unescape(re.sub("<[^>]+>", " ", page.text))
        assert words in shown
        assert not JARGON.search(shown), shown

    with worker(tmp_path, Store(), no_auth=True) as dpo:
        dpo.store.add("tea", user_id="ada")
        links = re.findall(
            r'class="button" href="([^"]+)">(.+?)<', dpo.submit("/person", subject_id="ada").text
        )
        pages = {label: dpo.get(html.unescape(link)) for link, label in links}
        says(pages["Who read it"], "Reads are not recorded")
        says(pages["Group chats"], "Speakers are not recorded")
        memory = dpo.get(html.unescape(re.search(r'href="([^"]+)">Correct', pages["Memories"].text)[1]))
        form = {name: html.unescape(hidden(memory, name)) for name in ("subject_id", "memory_id", "seen")}
        says(dpo.submit("/memory", text="coffee", **form), "cannot")
        says(dpo.submit("/mentions", subject_id="bob", terms="tea"), "only one known person at a time")
        says(dpo.submit("/mentions", subject_id="bob", terms="?!"), "must have a letter")
        says(dpo.submit("/erase/preview", subject_id="s1", scope="run_id"), "cannot find all")
        dpo.governor.requests.submit("R-1", "ada", kind="reads")
        says(dpo.open("/export", reference="R-1"), "Reads are not recorded")
        dpo.store.throw = {"get_all"}
        says(dpo.submit("/memories", subject_id="ada"), "The store main")


def test_every_obstacle_has_words_for_the_officer():
    assert set(OBSTACLES) == set(Obstacle)
