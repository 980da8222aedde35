"""What can happen to a request between its entry and its end."""

import json
import time
from datetime import date, timedelta

import pytest

from kit.api import entries
from kit.postgres import ledger_in
from kit.stores import Store, texts
from quietus.governance import Governor, InvalidInputError, NotFoundError
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.governance.requests.batch import Batch
from quietus.governance.requests.desk import RequestConflictError
from quietus.governance.requests.resolver import ResolverFailedError
from quietus.wrap import wrap

pytestmark = pytest.mark.on_both
TODAY, LONG_AGO = date.today(), date(2020, 1, 1)


@pytest.fixture
def store():
    store = Store()
    for subject in ("ada", "bob"):
        store.add(f"{subject} likes tea", subject)
    return store


@pytest.fixture
def governor(store, tmp_path):
    with Governor(ledger_in(tmp_path), {"main": store}) as governor:
        yield governor
        assert governor.ledger.verify().ok


@pytest.fixture
def desk(governor):
    return governor.requests


def ids_of(email):
    return {"ada@example.com": ["ada"]}.get(email, [])


def statuses(answers):
    return [each.request.status for each in answers]


def test_a_request_with_only_an_email_is_open_until_it_is_looked_up(desk):
    for name in ("ada", "cy"):
        assert desk.submit(name, email=f"{name}@example.com").status == "open"
    with pytest.raises(RequestConflictError):
        desk.close_unmatched("ada")
    assert vars(desk.match_emails(ids_of)) == {"matched": 1, "unmatched": 1}
    assert (desk.get("ada").subject_ids, desk.close_unmatched("cy").status) == (("ada",), "no_data_held")


def test_an_email_that_a_store_uses_as_an_id_cannot_be_closed_as_no_data(governor, desk, store):
    desk.submit("R-1", email="Cy@example.com")
    desk.match_emails(ids_of)
    wrap(store, ledger=governor.ledger, name="main").add("tea", user_id="cy@example.com")
    with pytest.raises(RequestConflictError, match="data has been recorded"):
        desk.close_unmatched("R-1")
    [answer] = desk.run(resolver=ids_of)
    assert (answer.request.status, answer.obstacle, len(store.rows)) == ("open", "email_is_id", 3)


def test_ids_that_were_given_by_hand_are_final(desk, store):
    desk.submit("R-1", email="ada@example.com")
    desk.match_emails(ids_of)
    desk.resolve("R-1", "bob")
    desk.match_emails(ids_of)
    assert (statuses(desk.run(resolver=ids_of)), texts(store)) == (["done"], ["ada likes tea"])


@pytest.mark.parametrize(("verb", "status"), [("withdraw", "withdrawn"), ("refuse", "refused")])
def test_a_request_that_is_closed_unanswered_erases_nobody_until_it_is_reopened(
    governor, desk, store, verb, status
):
    desk.submit("R-1", "ada", received=LONG_AGO, scheduled=True)
    for _ in range(2):
        closed = getattr(desk, verb)("R-1", reason="identity not proved")
    assert (closed.status, closed.reason, closed.overdue) == (status, "identity not proved", False)
    assert (list(desk.run()), list(desk.run(["R-1"])), len(store.rows)) == ([], [], 2)
    assert "identity" not in json.dumps([each.fields for each in entries(governor.ledger, "request")])
    reopened = desk.reopen("R-1", reason="proof came")
    assert (reopened.closed, reopened.overdue, reopened.scheduled) == (None, True, False)
    assert (statuses(desk.run()), texts(store)) == (["done"], ["bob likes tea"])
    assert [each.step for each in desk.history("R-1")] == ["entered", status, "reopened", "run"]


def test_a_reopened_erasure_is_done_anew(desk, store):
    desk.submit("R-1", "ada")
    list(desk.run())
    store.add("back", "ada")
    desk.reopen("R-1", reason="a complaint")
    [answer] = desk.run()
    assert (len(answer.request.receipts), texts(store)) == (2, ["bob likes tea"])


def test_an_erasure_that_has_begun_cannot_be_withdrawn_until_the_person_is_readmitted(governor, desk, store):
    desk.submit("R-1", "ada")
    store.throw = {"delete_all"}
    list(desk.run(timeout=0.2))
    desk.resolve("R-1", "bob")
    for decide in (lambda: desk.withdraw("R-1", reason="no"), lambda: desk.correct("R-1", kind="access")):
        with pytest.raises(RequestConflictError, match="has begun"):
            decide()
    governor.readmit("ada")
    assert desk.withdraw("R-1", reason="changed her mind").status == "withdrawn"


def test_a_correction_moves_the_due_date_and_keeps_the_extension(desk):
    desk.submit("R-1", "ada", kind="access", scheduled=True)
    desk.extend("R-1", reason="complex")
    corrected = desk.correct("R-1", received=TODAY - timedelta(10), kind="erasure", regulation="CCPA")
    assert (corrected.due, corrected.kind, corrected.scheduled) == (TODAY + timedelta(80), "erasure", False)
    assert desk.submit("R-1", "ada", kind="access", received=TODAY) == corrected
    for wrong in ({}, {"kind": "objection"}, {"received": TODAY + timedelta(9)}):
        with pytest.raises(InvalidInputError):
            desk.correct("R-1", **wrong)


@pytest.mark.parametrize("who", [{"subject_id": "ada"}, {"email": "ADA@example.com"}])
def test_an_erasure_that_is_run_alone_waits_for_the_access_request(governor, desk, store, who):
    desk.submit("A", kind="access", received=TODAY - timedelta(1), **who)
    desk.submit("E", "ada")
    [answer] = desk.run(["E"], resolver=ids_of)
    assert (answer.waits_for, answer.request.status, len(store.rows)) == ("A", "open", 2)
    desk.withdraw("A", reason="no longer wanted")
    assert statuses(desk.run(["E"], resolver=ids_of)) == ["done"]


def test_an_erasure_waits_while_an_access_requests_email_cannot_be_looked_up(governor, desk, store):
    def down(email):
        raise ResolverFailedError("no answer")

    desk.submit("A", kind="access", email="ada@example.com")
    desk.submit("E", "ada")
    assert [each.waits_for for each in desk.run(["E"], resolver=down)] == ["A"]
    assert governor.forget("ada").complete


def test_an_erasure_does_not_wait_for_a_later_access_request_or_anothers(desk):
    desk.submit("A", "ada", kind="access")
    desk.submit("B", "bob", kind="access", received=LONG_AGO)
    desk.submit("E", "ada", received=TODAY - timedelta(1))
    assert statuses(desk.run(["E"])) == ["done"]


@pytest.mark.parametrize("change", ["ids", "kind", "data appears", None])
def test_a_confirmed_run_does_only_what_was_previewed(desk, store, change):
    desk.submit(
        "R-1", "cy" if change == "data appears" else "ada", kind="access" if change == "kind" else "erasure"
    )
    expected = {each.request.reference: each.confirmation for each in desk.run(dry_run=True)}
    desk.submit("R-2", "bob")
    store.add("new", "cy")
    if change == "ids":
        desk.resolve("R-1", "bob")
    if change == "kind":
        desk.correct("R-1", kind="erasure")
    [answer] = desk.run(expected=expected)
    assert (answer.obstacle, len(store.rows)) == (("changed", 3) if change else (None, 2))


def test_a_request_whose_data_came_back_is_not_done_until_it_is_erased_again(governor, desk, store):
    desk.submit("R-1", "ada")
    list(desk.run())
    store.add("restored", "ada")
    governor.recheck("ada")
    store.throw = {"get_all"}
    governor.recheck("ada", timeout=0.1)
    assert ([each.status for each in desk.list()], desk.expire(0), list(desk.run())) == (
        ["data_returned"],
        0,
        [],
    )
    store.throw = set()
    governor.forget("ada")
    assert desk.get("R-1").status == "done"


def test_lists_filter_search_and_page(desk):
    for number in range(7):
        day = LONG_AGO + timedelta(number // 2)
        desk.submit(f"R-{number}", f"u{number}", received=day, kind="access" if number % 2 else "erasure")
    desk.submit("NEW", "ada", email="Ada@example.com", name="Ada Ünal")
    desk.refuse("R-0", reason="unfounded")
    [certificate] = next(desk.run(["NEW"])).request.receipts

    def listed(**filters):
        found = [each.reference for each in desk.list(**filters)]
        assert desk.count(**filters) == len(found)
        return found

    everything = listed()
    for offset in range(9):
        assert [each.reference for each in desk.list(offset=offset, limit=3)] == everything[offset:][:3]
    assert listed(overdue=True, kind="erasure") == ["R-2", "R-4", "R-6"]
    assert listed(status=["refused", "done"]) == ["R-0", "NEW"]
    assert listed(received_from=date(2020, 1, 2), received_to=date(2020, 1, 2)) == ["R-2", "R-3"]
    for text in ("ada@EXAMPLE", "ünal", "ew", certificate[:13], desk.get("NEW").key):
        assert listed(search=text) == ["NEW"]


def test_the_evidence_names_a_request_by_its_key_and_knows_that_a_refusal_closes_it(governor, desk, tmp_path):
    late, refused = (desk.submit(name, name, received=LONG_AGO) for name in ("ada", "bob"))
    desk.refuse("bob", reason="unfounded")
    write_evidence(governor.ledger, tmp_path / "bundle")
    assert verify_evidence(tmp_path / "bundle", [governor.ledger.verifier_key]).attention["overdue"] == 1
    report = (tmp_path / "bundle/evidence.json").read_text()
    assert (report.count(late.key), report.count(refused.key)) == (2, 1)


def settled(batch):
    deadline = time.monotonic() + 60
    while (progress := batch.progress()).phase.is_busy:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return progress


def test_a_batch_erases_what_its_preview_showed_and_nothing_else(governor, desk, store):
    store.add("tea", "cy"), store.add("tea", "di")
    for name in ("ada", "bob", "cy", "stranger"):
        desk.submit(name, name)
    desk.submit("access", "cy", kind="access")
    batch = Batch(governor.store_set, None, 5)
    stale = batch.preview(["ada"]).id
    settled(batch)
    batch.preview([each.reference for each in desk.list()])
    previewed = settled(batch)
    assert (previewed.to_erase, len(store.rows)) == (2, 4)
    desk.resolve("bob", "di")
    desk.withdraw("access", reason="no longer wanted")
    with pytest.raises(NotFoundError):
        batch.confirm(stale)
    batch.confirm(previewed.id), batch.confirm(previewed.id)
    assert (settled(batch).phase, len(store.rows), len(governor.receipts())) == ("finished", 3, 1)
    assert {each.reference: each.status for each in batch.rows()} == {
        "ada": "done",
        "bob": "open",
        "stranger": "unmatched",
    }


def test_a_batch_stops_after_the_request_that_it_is_on(governor, desk, store):
    desk.submit("1", "ada"), desk.submit("2", "bob")
    batch = Batch(governor.store_set, None, 30)
    batch.preview(["1", "2"])
    store.gates = Store(hang=["delete_all"]).gates
    batch.confirm(settled(batch).id)
    assert store.gates["delete_all"].reached.wait(60)
    assert batch.stop(batch.progress().id).phase == "stopped"
    store.gates["delete_all"].open()
    governor.close()
    assert texts(store) == ["bob likes tea"]
