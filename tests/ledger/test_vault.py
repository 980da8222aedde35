import os

import pytest

from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.keys.crypto import WRAPPED_SIZE
from quietus.ledger.vault.vault import StoredObject

MEMORY = StoredObject("memory", "object-of-ada", "replica")
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def remember(log, subject="a"):
    log.vault.put_sealed(subject, "id", "ada@example.com")
    log.vault.index(subject, "store", [MEMORY])
    return log.vault.commit_to(subject, b"I live in Berlin.")


def known(ledger, subject="a"):
    with ledger.read() as view:
        return view.vault.get_sealed(subject, "id"), view.vault.objects(subject, "store")


def shred(log, subject="a"):
    log.vault.shred_content(subject)
    log.vault.shred_locator(subject)


def every_byte(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_commitment_is_stable_and_differs_between_subjects(ledger):
    first = ledger.commit(remember)
    assert Ledger(ledger.location).commit(remember) == first != ledger.commit(lambda log: remember(log, "b"))


@pytest.mark.parametrize(
    "object_id", [UUID, UUID.upper(), UUID.replace("-", ""), f"{UUID}\n", "", "a\0b", "\xff", "\ud800", "名"]
)
def test_an_objects_id_comes_back_as_it_was_spelt(ledger, object_id):
    stored = StoredObject("memory", object_id)
    (reference,) = ledger.commit(lambda log: log.vault.index("a", "store", [stored]))
    with ledger.read() as view:
        assert (view.vault.objects("a", "store"), view.vault.id_behind(reference)) == ([stored], object_id)


def test_indexing_again_keeps_the_first_known_origin_and_seals_a_shredded_id_anew(ledger):
    def index(origin):
        ledger.commit(lambda log: log.vault.index("a", "store", [StoredObject("memory", "m", origin)]))
        return [(each.id, each.origin) for each in known(ledger)[1]]

    assert [*index(None), *index("first"), *index("second")] == [("m", None), ("m", "first"), ("m", "first")]
    ledger.commit(shred)
    assert index(None) == [("m", "first")]


def test_a_reference_is_stable_and_means_nothing_on_another_ledger(ledger, tmp_path):
    ledgers = ledger, Ledger(ledger.location), Ledger(tmp_path / "other")
    ours, again, theirs = (each.lookup.reference("subject", "ada") for each in ledgers)
    assert ours == again != theirs
    assert ours != ledger.lookup.reference("object", "ada")


def test_the_two_keys_are_shredded_apart_and_ownership_outlives_both(ledger):
    before = ledger.commit(remember)
    ledger.commit(lambda log: log.vault.shred_content("a"))
    assert known(ledger) == ("ada@example.com", [MEMORY])
    assert ledger.commit(remember) != before
    ledger.commit(shred)
    assert known(ledger) == (None, [])
    with ledger.read() as view:
        assert view.vault.owners("memory", [MEMORY.id, "unknown"]) == {MEMORY.id: ["a"]}


def test_an_owner_is_named_once_across_places(ledger):
    items = [StoredObject("memory", str(n)) for n in range(1200)]
    ledger.commit(lambda log: [log.vault.index("a", place, items) for place in ("here", "there")])
    with ledger.read() as view:
        assert view.vault.owners("memory", (item.id for item in items)) == {item.id: ["a"] for item in items}
        assert view.vault.owners("memory", ["1"], "elsewhere") == {}


def test_no_file_holds_the_text_or_an_id(ledger, folder):
    ledger.commit(remember)
    assert [word for word in (b"ada@", b"Berlin", b"object-of") if word in every_byte(folder)] == []


def test_shredded_keys_are_gone_from_every_file_and_others_stay(ledger, folder):
    subjects = [str(n) for n in range(300)]
    ledger.commit(lambda log: [remember(log, subject) for subject in subjects])
    slots = (folder / "subjects.keys").read_bytes()
    with ledger.read() as view:
        rows = view.sql.execute("SELECT subject, content_slot, locator_slot FROM subjects").fetchall()
    keys = {(row[0], slots[slot * WRAPPED_SIZE :][:WRAPPED_SIZE]) for row in rows for slot in row[1:]}
    ledger.commit(lambda log: [shred(log, subject) for subject in subjects[::3]])
    left = every_byte(folder)
    assert len({key for _, key in keys}) == 600
    assert {subject for subject, key in keys if key in left} == set(subjects) - set(subjects[::3])


def test_work_that_fails_shreds_nothing(ledger):
    before = ledger.commit(remember)
    with pytest.raises(ZeroDivisionError):
        ledger.commit(lambda log: (shred(log), 1 / 0))
    assert known(ledger) == ("ada@example.com", [MEMORY])
    assert ledger.commit(remember) == before


def test_work_that_is_run_again_still_reads_what_it_then_shreds(ledger):
    ledger.commit(remember)
    ledger.defer(lambda log: (log.append("note", found=bool(log.vault.get_sealed("a", "id"))), shred(log)))
    with pytest.raises(ZeroDivisionError):
        ledger.commit(lambda log: 1 / 0)
    assert [entry["found"] for entry in ledger.entries()] == [True]
    assert known(ledger) == (None, [])


def test_a_shred_that_a_crash_cut_short_stays_shredded(ledger, folder, fork):
    ledger.commit(remember)
    fork(ledger.commit, lambda log: (shred(log), log.vault.destroy_shredded(), os._exit(0))).finish()
    assert known(ledger) == (None, [])
    ledger.commit(lambda log: log.vault.put_sealed("a", "other", 1))
    assert known(ledger) == (None, [])


def test_a_sealed_value_cannot_be_moved_to_another_row(ledger, tamper):
    ledger.commit(lambda log: log.vault.put_sealed("a", "reason", "text"))
    tamper("UPDATE sealed SET name = 'id'")
    with pytest.raises(LedgerUnavailableError, match="does not open"):
        known(ledger)


@pytest.mark.parametrize("subject", ["a", "new"])
def test_a_key_file_older_than_the_log_is_not_papered_over(ledger, folder, subject):
    ledger.commit(remember)
    os.truncate(folder / "subjects.keys", WRAPPED_SIZE)
    with pytest.raises(LedgerUnavailableError, match="older than the log"):
        ledger.commit(lambda log: remember(log, subject))
