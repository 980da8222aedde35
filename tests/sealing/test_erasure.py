"""An erasure destroys the key, so a backup's rows stay dark. Its receipt says what that does not reach."""

import json
import shutil
import uuid

import pytest

from kit.backends.langchain import InMemory
from kit.mem0 import open_mem0, shut
from kit.sealing import WORDS, found, populate, remember, texts
from quietus.cli.offline import DIMENSIONS
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.ledger.admin.backup import back_up
from quietus.ledger.admin.rotation import retire, rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.wrap import LegalHoldError, NotGenuineError, SealedStoreError, governor, verify_receipt, wrap


@pytest.fixture
def restored(tmp_path, location):
    """A store that was put back from a backup, after Ada's erasure."""
    raw = open_mem0(tmp_path / "mem0")
    memory = wrap(raw, ledger=location, seal=True)
    ids = populate(memory, raw)
    shutil.copytree(tmp_path / "mem0", tmp_path / "backup")
    assert memory.forget("ada").complete
    governor(memory).close()
    shut(raw)
    shutil.copytree(tmp_path / "backup", tmp_path / "mem0", dirs_exist_ok=True)
    raw = open_mem0(tmp_path / "mem0")
    return wrap(raw, ledger=location, seal=True), raw, ids


def stored_rows(raw, user):
    points = raw.vector_store.client.scroll(raw.collection_name, limit=100)[0]
    return sum(each.payload["user_id"] == user for each in points)


def test_a_backups_rows_stay_dark_and_a_recheck_removes_them(restored):
    memory, raw, ids = restored
    assert (stored_rows(raw, "ada"), texts(memory, "ada"), found(memory, "ada", "keeps")) == (3, [], [])
    assert (memory.get(ids["ada"][0]), memory.history(ids["ada"][0])) == (None, [])
    assert not any(word in governor(memory).export("ada").to_json() for word in WORDS["ada"])
    assert governor(memory).recheck("ada").complete
    assert stored_rows(raw, "ada") == 0
    assert "data_returned" in [each.result for each in governor(memory).timeline("ada")]
    assert len(texts(memory, "bob")) == 3


@pytest.mark.slow
def test_a_hold_keeps_even_dark_rows(restored):
    memory, raw, _ = restored
    governor(memory).holds.add("ada", reason="a claim")
    assert governor(memory).recheck("ada").verdict == "still_present"
    assert "legal hold" in governor(memory).unseal()[0].problem
    assert stored_rows(raw, "ada") == 3


@pytest.mark.slow
def test_a_readmitted_person_gets_a_new_key_and_none_of_the_old_words(restored):
    memory, raw, _ = restored
    governor(memory).readmit("ada")
    remember(memory, "ada", "Keeps a new cat")
    assert texts(memory, "ada") == found(memory, "ada", "keeps") == ["Keeps a new cat"]
    assert [
        row["memory"]
        for row in memory.get_all(filters={"user_id": "ada"}, top_k=1, show_expired=True)["results"]
    ] == ["Keeps a new cat"]
    assert governor(memory).unseal()[0].state == "unsealed"
    assert stored_rows(raw, "ada") == 1
    assert "quietus1:" not in "".join(raw.db.connection.iterdump())


def test_the_receipt_names_the_root_key_and_the_evidence_lists_it_once_that_is_retired(memory, tmp_path):
    keeper, _ = governor(memory), remember(memory, "ada", "Likes tea")
    ledger, receipt = keeper.ledger, memory.forget("ada")
    document = verify_receipt(receipt.to_json(), ledger.verifier_key).to_dict()
    sealing = document["sealing"]
    assert (document["version"], sealing["key"], sealing["final"]) == (2, "destroyed", False)
    assert [each["in_clear"] for each in sealing["stores"]] == ["never"]
    assert {"ids", "times", "metadata", "turned_vectors"} <= set(sealing["backups_hold"])
    assert sealing["root_key"] in keeper.certificate(receipt.certificate.certificate_id)
    with pytest.raises(NotGenuineError, match="sealing"):
        verify_receipt(json.dumps(document | {"sealing": sealing | {"final": True}}), ledger.verifier_key)

    def listed(folder):
        write_evidence(ledger, folder)
        assert verify_evidence(folder, ledger.verifier_key).ok
        tables = json.loads((folder / "evidence.json").read_text())["sealing"]
        return [[row["receipt"] for row in tables[name]["rows"]] for name in ("final", "not_final")]

    assert listed(tmp_path / "before") == [[], [receipt.certificate.certificate_id]]
    rotate(ledger, KeyKind.ROOT)
    back_up(ledger, tmp_path / "backup")
    assert retire(ledger, KeyKind.ROOT) == [sealing["root_key"]]
    assert listed(tmp_path / "after") == [[receipt.certificate.certificate_id], []]
    assert keeper.recheck("ada").sealing.final


def test_the_receipt_says_whose_words_were_once_in_the_clear(raw, ledger):
    remember(raw, "older", "Before the ledger")
    remember(wrap(raw, ledger=ledger), "recorded", "Before the seal")
    memory = wrap(raw, ledger=ledger, seal=True)
    remember(memory, "new", "After the seal")
    said = {user: memory.forget(user).sealing.stores[0].in_clear for user in ("older", "recorded", "new")}
    assert said == {"older": "yes", "recorded": "yes", "new": "unknown"}
    assert governor(memory).recheck("older").sealing.stores[0].in_clear == "yes"


def test_the_key_goes_although_the_store_cannot_be_reached_and_that_verifies_nothing(memory, raw, tmp_path):
    remember(memory, "ada", "Likes tea")
    raw.vector_store.client.close()
    receipt = memory.forget("ada", timeout=0.5)
    assert (receipt.verdict != "verified", receipt.sealing.key) == (True, "destroyed")
    assert raw.db.get_last_messages("user_id=ada") == []


def test_only_the_erasure_of_the_person_destroys_their_key(memory):
    keeper, (gone, _) = governor(memory), (remember(memory, "ada", e) for e in ("Likes tea", "Likes rum"))
    assert memory.forget_memory(gone).to_dict()["version"] == 1
    memory.forget("ada", dry_run=True)
    keeper.holds.add("ada", reason="a claim")
    with pytest.raises(LegalHoldError):
        memory.forget("ada")
    assert memory.forget("bob").sealing.key == "none"
    assert texts(memory, "ada") == ["Likes rum"]


@pytest.mark.slow
def test_a_history_that_may_be_theirs_counts_against_never_in_the_clear(raw, ledger):
    remember(wrap(raw, ledger=ledger), "bob", "Likes rum")
    raw.delete(remember(raw, "ada", "Written and deleted past the gate"))
    memory = wrap(raw, ledger=ledger, seal=True)
    governor(memory).seal()
    remember(memory, "ada", "Likes tea")
    assert memory.forget("ada").sealing.stores[0].in_clear == "unknown"


@pytest.mark.slow
def test_a_search_that_dark_rows_crowd_out_is_refused_and_not_cut_short(tmp_path, ledger):
    with InMemory(tmp_path / "backend") as kit:
        raw, count = kit.open(), 4100
        memory, ids = wrap(raw, ledger=ledger, seal=True), [str(uuid.uuid4()) for _ in range(count)]
        raw.vector_store.insert(
            [[1.0] * DIMENSIONS] * count, [{"user_id": "ada", "data": "old"}] * count, ids
        )
        backup = dict(raw.vector_store.client.store)
        memory.forget("ada")
        governor(memory).readmit("ada")
        remember(memory, "ada", "Likes rum")
        raw.vector_store.client.store.update(backup)
        with pytest.raises(SealedStoreError, match="could miss"):
            found(memory, "ada", "rum")
