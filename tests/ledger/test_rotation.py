import json
import shutil
from contextlib import suppress

import pytest

from kit.stores import Store
from quietus.governance import Governor, verify_receipt
from quietus.ledger import Ledger, LedgerUnavailableError, NotGenuineError, QuietusError
from quietus.ledger.admin import rotation
from quietus.ledger.admin.rotation import list_keys
from quietus.ledger.keys.crypto import WRAPPED_SIZE
from quietus.ledger.keys.keyring import KeyKind, Keyring, make_keys
from quietus.ledger.tlog.checkpoint import Checkpoint
from quietus.wrap import wrap

SIGNING, ROOT = KeyKind


def rotate(ledger, kind):
    if (ring := ledger.key_set.rings[kind]).supplied:
        ring.add()
    return rotation.rotate(ledger, kind)


def retire(ledger, kind):
    if (ring := ledger.key_set.rings[kind]).supplied:
        with suppress(QuietusError):  # It says that the old key can go.
            rotation.retire(ledger, kind)
        ring.reload()
        ring.save(ring.secrets[-1:])
    return rotation.retire(ledger, kind)


def recall(ledger, subject):
    with ledger.read() as view:
        return view.vault.get_sealed(subject, "id")


def kinds(ledger, **against):
    return [fault.kind for fault in ledger.verify(**against).faults]


@pytest.fixture
def eras(ledger):
    """Three signing keys, with a receipt and an anchor under each."""
    governor, eras = Governor(ledger, {"main": Store()}), []
    for number in range(3):
        if number:
            rotate(ledger, SIGNING)
        eras.append((ledger.verifier_key, governor.forget(f"u{number}").to_json(), ledger.checkpoint()))
    retire(ledger, SIGNING)
    return list(zip(*eras, strict=True))


def test_every_receipt_and_the_log_verify_from_the_first_key(ledger, eras, monkeypatch):
    keys, receipts, anchors = eras
    assert len(set(keys)) == 3
    assert [verify_receipt(each, keys[0]).certificate.subject_id for each in receipts] == ["u0", "u1", "u2"]
    assert verify_receipt(receipts[2], keys[2]).complete
    assert [each.to_json() for each in Governor(ledger).receipts()] == list(receipts)
    assert [kinds(ledger, keys=[key], anchors=anchors) for key in keys] == [[], [], []]
    monkeypatch.setenv("QUIETUS_EXPECT_KEY", keys[0])
    assert Ledger(ledger.location).verifier_key == keys[2]


@pytest.mark.parametrize("links", [[], [0], [1], [1, 0], [0, 0, 1]])
def test_a_receipt_with_a_broken_chain_is_refused(eras, links):
    document = json.loads(eras[1][2])
    document["key_rotations"] = [document["key_rotations"][link] for link in links]
    with pytest.raises(NotGenuineError):
        verify_receipt(json.dumps(document), eras[0][0])


def test_a_chain_vouches_for_no_stranger(ledger, eras, tmp_path):
    stranger = Ledger(tmp_path / "other").verifier_key
    with pytest.raises(NotGenuineError, match="another ledger"):
        verify_receipt(eras[1][2], stranger)
    assert "bad_checkpoint" in kinds(ledger, keys=[stranger])


def test_a_replaced_key_can_no_longer_sign_the_log(ledger, tamper, append):
    old = ledger.key_set.signers[0]
    rotate(ledger, SIGNING)
    tamper("UPDATE head SET checkpoint = ?", Checkpoint.open(ledger.checkpoint(), ledger.trusted).sign(old))
    assert kinds(ledger) == ["bad_checkpoint"]
    with pytest.raises(LedgerUnavailableError, match="not signed by its key"):
        append()


def test_a_running_process_follows_both_rotations(ledger, append):
    ledger.commit(lambda log: log.vault.put_sealed("a", "id", "ada"))
    other = Ledger(ledger.location)
    for kind in KeyKind:
        rotate(other, kind)
        assert len(retire(other, kind)) == 1
    append()
    ledger.commit(lambda log: [log.vault.put_sealed(str(n), "id", n) for n in range(300)])
    assert [recall(Ledger(ledger.location), subject) for subject in ("a", "299")] == ["ada", 299]
    assert kinds(ledger) == []
    assert [key.state for key in list_keys(ledger)] == ["retired", "in use"] * 2
    assert retire(ledger, ROOT) == []


def test_retiring_the_root_kills_the_keys_in_an_old_copy(ledger, folder, tmp_path):
    ledger.commit(lambda log: [log.vault.put_sealed(str(n), "id", n) for n in range(2100)])
    reference = ledger.lookup.reference("subject", "ada")
    ledger.close()
    old = shutil.copytree(folder, tmp_path / "old")
    rotate(ledger, ROOT)
    shutil.copy(folder / "root.key", old)
    assert recall(Ledger(old), "0") == 0
    retire(ledger, ROOT)
    shutil.copy(folder / "root.key", old)
    with pytest.raises(LedgerUnavailableError, match="retired since"):
        Ledger(old)
    again = Ledger(folder)
    assert (recall(again, "2099"), again.lookup.reference("subject", "ada")) == (2099, reference)


@pytest.mark.parametrize("kind", KeyKind)
def test_a_supplied_key_rotates_only_as_its_operator_changes_the_file(tmp_path, monkeypatch, kind):
    make_keys(tmp_path / "keys")
    path = tmp_path / "keys" / kind.file
    monkeypatch.setenv(f"{kind.variable}_FILE", str(path))
    ledger, first = Ledger(tmp_path / "ledger"), path.read_text()
    with pytest.raises(QuietusError, match="holds no new"):
        rotation.rotate(ledger, kind)
    Keyring(kind, path, supplied=False).add()
    rotation.rotate(ledger, kind)
    with pytest.raises(QuietusError, match="no longer needs line 1 "):
        rotation.retire(ledger, kind)
    path.write_text("\ufeff" + path.read_text().removeprefix(first) + "\r\n\r\n")
    assert len(rotation.retire(ledger, kind)) == 1
    assert kinds(Ledger(tmp_path / "ledger")) == []
    path.write_text(first)
    with pytest.raises(LedgerUnavailableError, match=f"lacks the {kind} key"):
        Ledger(tmp_path / "ledger")


@pytest.fixture
def written(ledger):
    memory = wrap(Store(), ledger=ledger)
    for user in ("kept", "erased"):
        memory.add("tea", user_id=user)
    return memory


@pytest.mark.parametrize("junk", [0, 7])
@pytest.mark.parametrize("slot", [1, 2])
def test_a_wiped_key_is_reported_even_after_its_subject_writes_again(ledger, written, slot, junk):
    written.forget("erased")
    assert kinds(ledger) == []
    ledger.commit(lambda log: log.vault.slots._slot_storage.put(slot, bytes([junk]) * WRAPPED_SIZE))
    assert kinds(ledger) == ["key_destroyed"]
    if not junk:
        written.add("more", user_id="kept")
        assert kinds(ledger) == ["key_destroyed"]


def test_a_shred_with_no_erasure_is_reported(ledger, written):
    ledger.commit(lambda log: log.vault.shred_content(ledger.lookup.reference("subject", "kept")))
    assert kinds(ledger) == ["key_destroyed"]


def test_a_key_that_outlives_its_erasure_is_reported(ledger, folder, written):
    before = (folder / "subjects.keys").read_bytes()
    written.forget("erased")
    (folder / "subjects.keys").write_bytes(before)
    assert kinds(ledger) == ["key_left_over"]
