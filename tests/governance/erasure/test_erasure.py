import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.stores import BlindStore, Store, texts
from quietus.governance import Governor
from quietus.wrap import (
    InvalidInputError,
    InvalidSubjectError,
    ManifestChangedError,
    NotFoundError,
    SubjectForgottenError,
    governor,
    verify_receipt,
    wrap,
)

pytestmark = pytest.mark.on_both


def filled(store, **options):
    memory = wrap(store, **options)
    memory.add("tea", user_id="u1")
    memory.add("milk", user_id="u2")
    return memory


def fenced(memory, subject):
    try:
        memory.add("more", user_id=subject)
    except SubjectForgottenError:
        return True
    return False


@pytest.mark.parametrize(
    ("kind", "switches", "verdict", "reason"),
    [
        (Store, {}, "verified", None),
        (Store, {"late": 3}, "verified", None),
        (Store, {"late": 10**6}, "still_present", "remains"),
        (Store, {"lie": True}, "still_present", "remains"),
        (Store, {"throw": ["delete_all"]}, "still_present", "failed"),
        (Store, {"throw": ["get_all"]}, "unknown", "failed"),
        (Store, {"hang": ["delete_all"]}, "unknown", "timed_out"),
        (Store, {"hang": ["get_all"]}, "unknown", "timed_out"),
        (Store, {"answer": "<html>"}, "still_present", "strange_answer"),
        (Store, {"answer": None}, "unknown", "no_answer"),
        (Store, {"answer": [], "lie": True}, "unknown", "nothing_shown"),
        (BlindStore, {}, "unknown", "no_read_back"),
    ],
)
def test_a_store_gets_the_verdict_that_it_earns_signed(kind, switches, verdict, reason):
    memory = filled(store := kind(**switches))
    issued = memory.forget("u1", timeout=30 if verdict == "verified" else 0.1)
    receipt = verify_receipt(issued.to_json(), governor(memory).ledger.verifier_key, subject_id="u1")
    assert (receipt.verdict, receipt.complete) == (verdict, verdict == "verified")
    assert receipt.downstream_verified is {"verified": True, "unknown": None, "still_present": False}[verdict]
    assert f" {reason}: " in receipt.downstream_error if reason else receipt.downstream_error is None
    assert reason or texts(store) == ["milk"]
    assert (fenced(memory, "u1"), fenced(memory, "u2")) == (True, False)
    for gate in store.gates.values():
        gate.open()


@pytest.mark.parametrize(
    "subject", ["", " \t", "*", " * ", "%", ".*", None, True, 1.0, b"u1", ["u1"], "é" * 513, "\ud800"]
)
def test_an_invalid_subject_touches_nothing(subject):
    memory = filled(store := Store())
    before = governor(memory).ledger.checkpoint()
    with pytest.raises(InvalidSubjectError):
        memory.forget(subject)
    with pytest.raises(InvalidSubjectError):
        memory.forget("u1", aliases=[subject])
    with pytest.raises(InvalidSubjectError):
        memory.add("tea", subject_id=subject)
    assert (store.calls, governor(memory).ledger.checkpoint()) == (["add", "add"], before)


@pytest.mark.parametrize(
    "option", [{"timeout": -1}, {"timeout": float("nan")}, {"requested_by": ""}, {"aliases": "u2"}]
)
def test_an_invalid_option_touches_nothing(option):
    memory = filled(Store())
    with pytest.raises((InvalidInputError, InvalidSubjectError)):
        memory.forget("u1", **option)
    assert not fenced(memory, "u1")


def test_a_stranger_is_verified_with_no_data_found():
    memory = filled(Store())
    assert (memory.forget("u3").data_found, memory.forget("u1").data_found) == (False, True)


def test_a_dry_run_changes_nothing_and_its_manifest_guards_the_erasure():
    memory = filled(store := Store())
    before = governor(memory).ledger.checkpoint()
    preview = memory.forget("u1", dry_run=True)
    assert (preview.stores[0].copies[0].found, hasattr(preview, "verdict")) == (1, False)
    assert governor(memory).ledger.checkpoint() == before
    for change in (lambda: memory.update("m0", "coffee"), lambda: store.add("behind its back", "u1")):
        manifest = memory.forget("u1", dry_run=True).manifest_hash
        change()
        with pytest.raises(ManifestChangedError):
            memory.forget("u1", expected_manifest=manifest)
    assert "delete_all" not in store.calls
    assert not fenced(memory, "u1")
    manifest = memory.forget("u1", dry_run=True).manifest_hash
    receipt = memory.forget("u1", expected_manifest=manifest)
    assert (receipt.complete, receipt.certificate.manifest_hash) == (True, manifest)


def test_aliases_are_erased_watched_and_readmitted_as_one():
    memory = filled(store := Store())
    assert memory.forget("u1", aliases=["u2"]).stores[0].copies[0].found_before == 2
    assert (store.rows, fenced(memory, "u2"), governor(memory).watched()) == ({}, True, ["u1"])
    store.add("restored", user_id="u2")
    assert governor(memory).recheck("u1").verdict == "still_present"
    assert (governor(memory).readmit("u2"), governor(memory).readmit("u1")) == (True, False)
    assert (fenced(memory, "u1"), governor(memory).watched()) == (False, [])


def test_an_update_by_id_meets_its_owners_fence():
    memory = filled(Store(lie=True))
    memory.forget("u1", timeout=0)
    with pytest.raises(SubjectForgottenError, match="readmit"):
        memory.update("m0", "coffee")


def test_a_recheck_follows_the_last_receipt_and_deletes_nothing():
    memory = filled(store := Store())
    first = memory.forget("u1")
    clean = governor(memory).recheck("u1")
    store.add("restored", user_id="u1")
    dirty = governor(memory).recheck("u1")
    assert (clean.kind, clean.complete, clean.follows) == ("recheck", True, first.certificate.certificate_id)
    assert (dirty.verdict, texts(store)) == ("still_present", ["milk", "restored"])
    ids = [each.certificate.certificate_id for each in (first, clean, dirty)]
    assert [each.certificate.certificate_id for each in governor(memory).receipts("u1")] == ids
    with pytest.raises(NotFoundError):
        governor(memory).recheck("u2")


def test_the_watch_ends_only_when_verified_and_takes_the_openings_with_it():
    memory = filled(store := Store(lie=True), watch_days=0)
    rules = governor(memory)
    memory.forget("u1", timeout=0)
    rules.recheck("u1")
    assert rules.watched() == ["u1"]
    store.lie = False
    memory.forget("u1", requested_by="dpo")
    rules.recheck("u1")
    assert (rules.watched(), fenced(memory, "u1")) == ([], True)
    nameless, named = rules.receipts()[2], rules.receipts("u1")[2]
    opened = verify_receipt(nameless.to_json(), rules.ledger.verifier_key).certificate
    assert (opened.subject_id, opened.requested_by, opened.salt) == (None, None, None)
    assert verify_receipt(named.to_json(), rules.ledger.verifier_key, subject_id="u1").complete
    assert rules.ledger.verify().ok


def test_a_store_that_shows_nothing_is_unknown_until_the_doctor_proves_it():
    memory = filled(store := Store(answer=[]))
    assert governor(memory).doctor(timeout=0.1)[0].problem
    assert "quietus doctor" in memory.forget("u1").downstream_error
    memory = wrap(store := Store())
    assert memory.forget("u1").verdict == "unknown"
    assert governor(memory).doctor()[0].problem is None
    assert (memory.forget("u1").complete, store.rows) == (True, {})


def test_a_store_that_was_written_and_is_not_read_keeps_the_receipt_unknown():
    one, two = filled(Store(), name="one"), filled(liar := Store(lie=True), name="two")
    assert "not_read" in one.forget("u1").downstream_error
    with Governor(None, stores={"one": one, "two": two}) as both:
        assert [s.verdict for s in both.forget("u1", timeout=0).stores] == ["verified", "still_present"]
        assert one.forget("u1").verdict == "still_present"
        liar.lie = False
        assert both.forget("u1").complete


def test_a_write_in_flight_is_unknown_until_it_lands_and_is_erased():
    memory = wrap(store := Store(hang=["add"]))
    with ThreadPoolExecutor() as pool:
        pool.submit(memory.add, "tea", user_id="u1")
        store.gates["add"].reached.wait()
        early, other = memory.forget("u1", timeout=0.1), memory.forget("u2")
        late = pool.submit(memory.forget, "u1")
        store.gates["add"].open()
    assert "unsettled_write" in early.downstream_error
    assert (other.complete, late.result().complete, store.rows) == (True, True, {})


def test_a_readmission_during_the_erasure_is_unknown():
    memory = filled(store := Store(hang=["delete_all"]))
    with ThreadPoolExecutor() as pool:
        erasure = pool.submit(memory.forget, "u1")
        store.gates["delete_all"].reached.wait()
        governor(memory).readmit("u1")
        store.gates["delete_all"].open()
    assert "readmitted" in erasure.result().downstream_error
    assert not fenced(memory, "u1")


@pytest.mark.folder_only
def test_no_text_id_or_requester_reaches_the_ledger_or_a_log_line(tmp_path, caplog):
    def on_receipt(receipt):
        raise ValueError(receipt.to_json())

    caplog.set_level(logging.DEBUG)
    memory = wrap(store := Store(), ledger=tmp_path, on_receipt=on_receipt)
    memory.add("SECRET text", user_id="SECRET-id")
    memory.update("m0", "SECRET again")
    store.throw = {"add", "delete_all"}
    with pytest.raises(ConnectionError):
        memory.add("SECRET lost", user_id="SECRET-id")
    failed = memory.forget("SECRET-id", requested_by="SECRET dpo", aliases=["SECRET-alias"], timeout=0)
    store.throw = set()
    memory.delete_all(user_id="SECRET-id")
    assert memory.forget("SECRET-id").complete
    assert fenced(memory, "SECRET-alias")
    assert "on_receipt raised ValueError" in caplog.text
    assert "SECRET" not in caplog.text + repr(failed) + failed.downstream_error
    assert {b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == {False}


def test_a_recheck_finishes_an_erasure_whose_delete_failed():
    memory = wrap(store := Store())
    memory.add("tea", user_id="u1")
    store.throw = {"get_all", "delete_all"}
    first = memory.forget("u1", timeout=0)
    store.throw = set()
    second = governor(memory).recheck("u1")
    assert (first.verdict, second.kind, second.complete, store.rows) == ("unknown", "erasure", True, {})
    assert second.follows == first.certificate.certificate_id
