"""The two-person rule, on a real sidecar over the Mem0 library."""

import sys
import time
import types
from contextlib import contextmanager
from datetime import timedelta

import httpx
import pytest

from kit.api import bearer, entries
from kit.console import JARGON, Browser, hidden
from kit.mem0 import open_mem0, shut
from kit.sidecar import sidecar
from kit.stores import Store
from quietus.governance import Governor
from quietus.governance.actor import acting_as
from quietus.governance.auth import Access, ForbiddenError, Role
from quietus.governance.backoff import backoff_attempts
from quietus.governance.erasure.remedies import purge_orphans
from quietus.governance.jobs.requests import ScheduledRequests
from quietus.governance.requests.desk import Desk
from quietus.governance.state.pending import APPROVED
from quietus.governance.stores.roster import retire
from quietus.governance.two_people import SCHEDULE, ApprovalNeededError, AwaitsApprovalError, at_door
from quietus.proxy.console.session import ROOT
from quietus.wrap import governor as governor_of
from quietus.wrap import wrap

pytestmark = pytest.mark.slow


class Office:
    """A sidecar that takes two people, and the admins ann and ben."""

    def __init__(self, running, client):
        self.governor, self.url, self.client = running.governor, running.url, client
        self.ledger, self.access = self.governor.ledger, Access(self.governor.ledger)
        self.tokens = {name: self.access.create(name, Role.ADMIN) for name in ("ann", "ben")}

    def call(self, who, method, path, **body):
        return self.client.request(
            method, path, json=body if method == "POST" else None, headers=bearer(self.tokens[who])
        )

    def post(self, who, path, **body):
        return self.call(who, "POST", path, **body)

    def remember(self, subject, text, **more):
        return self.post("ann", "add", subject_id=subject, text=text, **more).json()["upstream"]["results"][
            0
        ]["id"]

    def texts(self, subject):
        return sorted(each.text for each in self.governor.find_memories(subject))

    def ask(self, path, method="POST", **body):
        reply = self.call("ann", method, path, **body)
        assert (reply.status_code, reply.json()["code"]) == (428, "awaits_approval"), reply.text
        return reply.headers["quietus-approval"]

    def approve(self, name, who="ben"):
        return self.post(who, f"approvals/{name}/approve")

    def outcome(self, name):
        return [each["outcome"] for each in entries(self.ledger, "approval_end") if each["id"] == name]

    def sealed(self, name):
        with self.ledger.read() as view:
            return view.vault.get_sealed(name, "asking")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")
    memory = open_mem0(folder / "mem0")
    stores = {"main": {"kind": "python", "factory": "office_app:open", "seal": True}}
    rules = [{"older_than_days": 1e-9, "tag": "brief"}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "office_app", types.SimpleNamespace(open=lambda: memory))
        with (
            sidecar(folder, stores, approvals=2, retention=rules, log_requests=False) as running,
            httpx.Client(base_url=f"{running.url}/v1/wrap", timeout=60) as client,
        ):
            yield Office(running, client)
            running.governor.ledger.verify()
    shut(memory)


def test_an_erasure_waits_untouched_and_is_approved_once_by_somebody_else(office):
    office.remember("ada", "keeps bees")
    name = office.ask("forget", subject_id="ada")

    assert office.ask("forget", subject_id="ada") == name
    assert office.texts("ada") == ["keeps bees"]
    assert not entries(office.ledger, "fence")
    [shown] = office.call("ben", "GET", "approvals").json()
    assert (shown["asked_by"], shown["preview"][0]) == ("ann", {"label": "Person", "text": "ada"})
    assert office.approve(name, "ann").status_code == 403

    done = office.approve(name).json()
    assert (done["verdict"], done["result"]["complete"], office.texts("ada")) == ("verified", True, [])
    [approval], [fence] = entries(office.ledger, "approval"), entries(office.ledger, "fence")
    assert (approval["asked_by"], approval["actor"], fence["approval"]) == ("ann", "ben", name)
    assert (office.outcome(name), office.sealed(name)) == (["done"], None)
    assert office.approve(name).status_code == 404
    assert (
        office.post("ann", "recheck/ada").status_code == office.post("ann", "forget/ada").status_code == 200
    )
    office.ask("forget", subject_id="ada", aliases=["somebody-else"])
    office.ask("forget", subject_id="ada", derived=True)


def test_a_change_since_the_preview_voids_it(office):
    office.remember("bea", "one")
    name = office.ask("forget", subject_id="bea")
    office.remember("bea", "two")

    assert office.approve(name).json()["code"] == "approval_void"
    assert (office.texts("bea"), office.outcome(name), office.sealed(name)) == (
        ["one", "two"],
        ["void"],
        None,
    )


def test_nobody_approves_who_is_joined_to_the_asker_or_lacks_the_role(office):
    create, tokens = office.access.create, office.tokens
    tokens["boss"] = create("boss", Role.ADMIN)
    tokens["cy"] = create("cy", Role.ADMIN, made_by="boss")
    create("middle", Role.ADMIN, made_by="cy")
    tokens["grandchild"] = create("grandchild", Role.ADMIN, made_by="middle")
    office.access.revoke("middle")
    tokens["keeper"] = create("keeper", Role.HOLDS)
    tokens["narrow"] = create("narrow", Role.ADMIN, subject_prefix="c")
    office.remember("cat", "purrs")
    name = office.post("cy", "forget/cat").headers["quietus-approval"]
    office.access.revoke("cy")
    tokens["cy"] = create("cy", Role.ADMIN)

    for who in ("cy", "boss", "grandchild", "keeper", "narrow"):
        assert office.approve(name, who).status_code == 403, who
    assert office.call("keeper", "GET", "approvals").json() == []
    assert office.post("keeper", f"approvals/{name}/decline").status_code == 403
    assert office.post("ben", f"approvals/{name}/decline").status_code == 200
    assert (office.approve(name).status_code, office.texts("cat")) == (404, ["purrs"])


def test_memories_corrections_reviews_and_retention_wait_too(office):
    one, two, wrong = (office.remember("dan", text) for text in ("one", "two", "single"))
    office.remember("dan", "met Zora")
    office.remember("dan", "brief", tags=["brief"])
    [hit] = office.post("ann", "mentions", subject_id="zora", terms=["Zora"]).json()["mentions"]
    review = {"subject_id": "zora", "terms": ["Zora"], "decisions": {hit["key"]: {"action": "erase"}}}
    for path, body, gone in (
        ("mentions/review", review, "met Zora"),
        ("forget-memory", {"memory_id": one}, "one"),
        ("forget-memories", {"subject_id": "dan", "memory_ids": [two]}, "two"),
        ("correct", {"memory_id": wrong, "text": "married", "expected": "single"}, "single"),
    ):
        name = office.ask(path, **body)
        assert gone in office.texts("dan")
        assert gone in [each.text for each in office.governor.approvals.get(name).preview]
        assert office.approve(name).status_code == 200, path
        assert gone not in office.texts("dan")

    name = office.ask("retention", dry_run=False)
    office.remember("dan", "later", tags=["brief"])
    assert office.approve(name).status_code == 200
    assert office.texts("dan") == ["later", "married"]


def test_what_quotes_a_person_goes_with_their_erasure_which_python_does_alone(office):
    name = office.ask("correct", memory_id=office.remember("eve", "secret"), text="other")
    office.governor.forget("eve")

    assert (office.outcome(name), office.sealed(name)) == (["void"], None)
    assert entries(office.ledger, "receipt")[-1]["alone"] == "keys"


def test_a_request_keeps_its_deadline_and_bars_whoever_entered_it(office):
    office.remember("fay", "sings")
    due = office.post("ben", "requests", reference="R-1", subject_id="fay").json()["due"]
    [answer] = office.post("ann", "requests/run", references=["R-1"]).json()
    assert (answer["obstacle"], answer["request"]["status"]) == ("awaits_approval", "open")
    asking = office.governor.approvals.get(office.governor.approvals.id_for("R-1"))

    assert (asking.due, office.texts("fay")) == (due, ["sings"])
    assert office.approve(asking.id).status_code == 403
    assert office.governor.requests.approve("R-1").result.request.status == "done"
    assert entries(office.ledger, "approval")[-1]["alone"] == "keys"


def test_a_requests_chosen_memories_wait_and_its_withdrawal_ends_that(office):
    memory = office.remember("gil", "rows")
    office.post("ann", "requests", reference="R-2", subject_id="gil", kind="memories")
    first = office.ask("requests/answer/memories", reference="R-2", memory_ids=[memory])
    office.post("ann", "requests/withdraw", reference="R-2", reason="taken back")
    assert office.outcome(first) == ["void"]

    office.post("ann", "requests/reopen", reference="R-2", reason="asked again")
    second = office.ask("requests/answer/memories", reference="R-2", memory_ids=[memory])
    assert office.approve(second).json()["result"]["request"]["status"] == "done"
    assert office.texts("gil") == []


def test_a_batch_erases_nobody_until_each_is_approved(office):
    office.remember("hal", "hums")
    office.post("ann", "requests", reference="R-3", subject_id="hal")

    def reaches(phase):
        progress = (
            office.call("ann", "GET", "request-batch").json() for _ in backoff_attempts(time.monotonic() + 60)
        )
        return any(each["progress"]["phase"] == phase for each in progress)

    batch = office.post("ann", "request-batch").json()["id"]
    assert reaches("previewed")
    office.post("ann", "request-batch/confirm", id=batch)
    assert reaches("finished")
    assert office.texts("hal") == ["hums"]
    assert office.approve(office.governor.approvals.id_for("R-3")).json()["verdict"] == "verified"


def test_the_console_leads_the_asker_to_what_waits_and_lets_another_approve(office):
    hold = office.governor.holds.add("ivy", reason="<b>dispute</b>")
    office.tokens["lawyer"] = office.access.create("lawyer", Role.HOLDS)

    @contextmanager
    def signed_in(who):
        with Browser(office.url) as browser:
            form = {"csrf": hidden(browser.open("/sign-in"), "csrf"), "token": office.tokens[who]}
            browser.post(f"{ROOT}/sign-in", data=form)
            yield browser

    with signed_in("ann") as ann, signed_in("lawyer") as lawyer:
        page = ann.submit("/holds/release", hold=hold.id)
        name = hidden(page, "id")
        assert "somebody else must approve" in page.text
        assert "&lt;b&gt;dispute" in page.text
        assert not JARGON.search(page.text)
        assert "Waiting for a second person" in ann.open().text
        assert ann.submit("/approval/approve", id=name).status_code == 403
        assert office.governor.holds.list()

        assert name in lawyer.open("/approvals").text
        assert "It is done" in lawyer.submit("/approval/approve", id=name).text
    assert not office.governor.holds.list()
    assert entries(office.ledger, "release")[-1]["approval"] == name


def test_a_scopes_erasure_shows_whom_it_touches(office):
    memory = wrap(sys.modules["office_app"].open(), ledger=office.ledger.location, name="main", seal=True)
    memory.add("in the session", user_id="joy", run_id="s1", infer=False)
    memory.add("outside", user_id="joy", infer=False)
    name = office.ask("forget", subject_id="s1", scope="run_id")

    shown = [(each.label, each.text) for each in office.governor.approvals.get(name).preview]
    assert shown[:2] == [("run_id", "s1"), ("Has data in it", "joy")]
    assert office.approve(name).json()["verdict"] == "verified"
    assert office.texts("joy") == ["outside"]


def test_a_purge_an_unseal_and_a_retirement_wait(office):
    [instance] = [each.instance for each in office.governor.store_set]
    for path, body, entry in (
        ("stores/purge-orphans", {}, "orphan_purge"),
        ("unseal", {"dry_run": False}, "seal"),
        ("stores/retire", {"instance": instance}, "retirement"),
    ):
        before = entries(office.ledger, entry)
        name = office.ask(path, **body)
        assert entries(office.ledger, entry) == before
        assert office.approve(name).status_code == 200, path
        assert entries(office.ledger, entry)[-1]["approval"] == name


@pytest.fixture
def plain(location):
    """A governor with the rule on, over a store that has one memory of `u1`."""
    store = Store()
    store.add("tea", user_id="u1")
    with Governor(location, {"main": store}) as governor:
        governor.approvals.turn_on()
        for name in ("ann", "ben"):
            Access(governor.ledger).create(name, Role.ADMIN)
        yield governor, store


def asked(governor):
    with acting_as(actor="ann"), pytest.raises(AwaitsApprovalError) as waits:
        governor.forget("u1")
    return waits.value.approval_id


def test_a_door_that_does_not_ask_is_refused(plain):
    governor, store = plain
    [governed] = governor.store_set
    governor.requests.submit("R", "u1", kind="memories")
    with at_door():
        for destroy in (
            lambda: governor.forget("u1"),
            lambda: purge_orphans(governed),
            lambda: retire(governor.ledger, governed.instance),
            lambda: Desk(governor.store_set).submit("nameless", "u1", scheduled=True),
        ):
            with pytest.raises(ApprovalNeededError):
                destroy()
        with pytest.raises(ForbiddenError):
            governor.approvals.turn_off()
    assert store.rows


def test_the_schedule_waits_for_a_tokens_request_and_takes_no_for_an_answer(plain):
    governor, store = plain
    store.add("coffee", user_id="u2")
    with acting_as(actor="ann"):
        governor.requests.submit("by-token", "u1", scheduled=True)
    governor.requests.submit("by-python", "u2", scheduled=True)

    def one_round():
        errors = []
        with acting_as(actor=SCHEDULE):
            ScheduledRequests(governor.store_set, None, 60).run(lambda: False, errors.append)
        assert not errors
        return governor.approvals.list()

    [waiting] = one_round()
    assert (waiting.reference, waiting.asked_by) == ("by-token", "ann")
    assert [each["user_id"] for each in store.rows.values()] == ["u1"]
    assert [each["alone"] for each in entries(governor.ledger, "fence")] == ["keys"]
    with acting_as(actor="ben"):
        governor.requests.decline("by-token")
    assert one_round() == []


def test_an_asking_lapses(plain):
    governor, store = plain
    governor.approvals.turn_on(timedelta(seconds=1) / timedelta(days=1))
    name = asked(governor)
    assert any(not governor.approvals.list() for _ in backoff_attempts(time.monotonic() + 60))

    with acting_as(actor="ben"), pytest.raises(LookupError):
        governor.approvals.approve(name)
    assert [each["outcome"] for each in entries(governor.ledger, "approval_end")] == ["lapsed"]
    assert store.rows


def approved_before_a_crash(governor, call):
    """Ask, and leave the log as an approver does who dies before carrying it out."""
    with acting_as(actor="ann"), pytest.raises(AwaitsApprovalError) as waits:
        call()
    name = waits.value.approval_id
    fields = {"id": name, "action": governor.approvals.get(name).action, "asked_by": "ann", "actor": "ben"}
    governor.ledger.commit(lambda each: each.append("approval", sets=[f"{APPROVED}/{name}"], **fields))


def outcome_of_sweep(governor):
    governor.approvals.sweep()
    return entries(governor.ledger, "approval_end")[-1]["outcome"]


@pytest.mark.parametrize(
    ("change", "outcome", "left"), [("delete", "done", []), ("update", "void", ["gin", "rum"])]
)
def test_after_a_crash_no_text_is_erased_that_the_approver_did_not_see(tmp_path, change, outcome, left):
    memory = wrap(client := open_mem0(tmp_path / "mem0"))
    with governor_of(memory) as governor:
        governor.approvals.turn_on()
        keys = [memory.add(text, user_id="u1", infer=False)["results"][0]["id"] for text in ("tea", "rum")]
        approved_before_a_crash(governor, lambda: governor.forget_memories("u1", keys))
        memory.update(keys[0], "gin") if change == "update" else memory.delete(keys[0])

        assert outcome_of_sweep(governor) == outcome
        assert sorted(each.text for each in governor.find_memories("u1")) == left
    shut(client)


@pytest.mark.parametrize(("request_comes", "outcome"), [(False, "done"), (True, "void")])
def test_after_a_crash_no_release_starts_an_erasure_that_the_approver_did_not_see(
    plain, request_comes, outcome
):
    governor, _ = plain
    hold = governor.holds.add("u1", reason="A court asked.")
    approved_before_a_crash(governor, lambda: governor.holds.release(hold.id))
    if request_comes:
        governor.requests.submit("R", "u1", scheduled=True)

    assert (outcome_of_sweep(governor), bool(governor.holds.list())) == (outcome, request_comes)


@pytest.mark.parametrize(("names", "outcome"), [(["a"], "done"), (["a", "b"], "void")])
def test_after_a_crash_no_store_is_unsealed_that_the_approver_did_not_see(tmp_path, names, outcome):
    clients = {name: open_mem0(tmp_path / name) for name in names}
    sealed = {
        name: wrap(each, ledger=tmp_path / "ledger", name=name, seal=True) for name, each in clients.items()
    }
    with Governor(tmp_path / "ledger", {"a": sealed["a"]}) as first, Governor(first.ledger, sealed) as later:
        first.approvals.turn_on()
        approved_before_a_crash(first, first.unseal)

        assert outcome_of_sweep(later) == outcome
        assert any(each.get("approval") for each in entries(later.ledger, "seal")) == (outcome == "done")
    for each in clients.values():
        shut(each)


def test_an_applications_delete_at_a_door_does_not_grow_into_an_erasure(tmp_path):
    memory = wrap(Store(), ledger=tmp_path / "ledger", on_delete="forget")
    with governor_of(memory) as governor:
        governor.approvals.turn_on()
        for user in ("u1", "u2"):
            memory.add("tea", user_id=user)
        with at_door():
            memory.delete_all(user_id="u1")
        memory.delete_all(user_id="u2")

        assert [[each.kind for each in governor.receipts(user)] for user in ("u1", "u2")] == [
            ["store_delete"],
            ["erasure"],
        ]
        assert [each["alone"] for each in entries(governor.ledger, "fence")] == ["keys"]


def test_one_aliass_derived_erasure_does_not_cover_anothers(office):
    office.remember("kim", "summary", derives_from=[office.remember("jan", "source")])
    office.governor.forget("jan")
    office.governor.forget("lou", derived=True)

    name = office.ask("forget", subject_id="jan", aliases=["lou"], derived=True)
    assert office.texts("kim") == ["summary"]
    assert any(each.text.startswith("1 erased too") for each in office.governor.approvals.get(name).preview)
    assert (office.approve(name).status_code, office.texts("kim")) == (200, [])
    assert office.post("ann", "forget", subject_id="jan", derived=True).status_code == 200


def test_a_token_named_schedule_is_not_the_schedule(office):
    office.tokens[SCHEDULE] = office.access.create(SCHEDULE, Role.ADMIN)
    office.tokens["clerk"] = office.access.create("clerk", Role.DESK)
    office.remember("max", "drums")
    office.post("clerk", "requests", reference="R-4", subject_id="max")
    office.post(SCHEDULE, "requests/run", references=["R-4"])

    assert office.approve(office.governor.approvals.id_for("R-4"), SCHEDULE).status_code == 403
    assert office.texts("max") == ["drums"]


def test_whoever_corrects_a_request_while_it_waits_cannot_approve_it(office):
    office.remember("ned", "knits")
    office.post("ann", "requests", reference="R-5", subject_id="ned")
    office.post("ann", "requests/run", references=["R-5"])
    assert office.post("ben", "requests/correct", reference="R-5", regulation="CCPA").status_code == 200

    assert office.approve(office.governor.approvals.id_for("R-5")).status_code == 403


def test_the_preview_of_a_release_goes_with_its_hold(office):
    hold = office.governor.holds.add("ola", reason="dispute")
    name = office.ask(f"holds/{hold.id}", "DELETE")
    office.governor.holds.release(hold.id)

    assert (office.outcome(name), office.sealed(name)) == (["void"], None)


def test_the_preview_of_a_scope_goes_with_a_person_whom_it_names(office):
    sys.modules["office_app"].open().add("paints", user_id="pia", run_id="run-1", infer=False)
    name = office.ask("forget", subject_id="run-1", scope="run_id")
    assert "pia" in [each.text for each in office.governor.approvals.get(name).preview]
    office.governor.forget("pia")

    assert (office.outcome(name), office.sealed(name)) == (["void"], None)


def test_a_retirement_does_not_cover_what_was_written_while_it_waited(office):
    [instance] = [each.instance for each in office.governor.store_set]
    name, before = office.ask("stores/retire", instance=instance), entries(office.ledger, "retirement")
    office.remember("quin", "still in use")

    assert office.approve(name).json().get("code") == "approval_void"
    assert entries(office.ledger, "retirement") == before
