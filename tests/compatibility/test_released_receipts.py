"""An auditor keeps the verifier that they were given, and a person keeps their receipt."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from compatibility.releases import THIS_PYTHON as today

from kit.mem0 import open_mem0
from kit.stores import Store
from quietus.wrap import governor, verify_receipt, wrap

pytestmark = pytest.mark.slow

KINDS = {
    # The name in application.py: its kind, its verdict, and the exit status of `verify-receipt`.
    "erasure": ("erasure", "verified", 0),
    "recheck": ("recheck", "verified", 0),
    "no-data": ("erasure", "verified", 5),
    "store-delete": ("store_delete", "verified", 5),
    "memory": ("memory", "verified", 5),
    "retention": ("retention", "verified", 5),
    "request": ("erasure", "verified", 0),
    "derived": ("erasure", "verified", 0),
    "derived-left": ("erasure", "verified", 0),
    "came-back": ("recheck", "still_present", 4),
    "still-present": ("erasure", "still_present", 4),
    "unknown": ("erasure", "unknown", 3),
    "store-not-read": ("erasure", "unknown", 3),
}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QUIETUS_LEDGER", str(tmp_path / "ledger"))
    with chdir(tmp_path):
        yield


def issue(version, *, rotated):
    """Return a new ledger's first key, and one receipt of each kind."""
    version.run("init")
    key = version.run("key").strip()
    if rotated:
        version.run("keys", "rotate", "signing")
    receipts = json.loads(version.script("application.py", "receipts_of_every_kind"))
    assert {name: (each["kind"], each["verdict"]) for name, each in receipts.items()} == {
        name: (kind, verdict) for name, (kind, verdict, _) in KINDS.items()
    }
    assert receipts["request"]["request"]["reference"] == "R-kinds"
    assert [receipts[name]["derived"]["remaining"] for name in ("derived", "derived-left")] == [0, 1]
    assert {"key_rotations" in each for each in receipts.values()} == {rotated}
    return key, receipts


def check(version, receipt, key, status):
    Path("receipt.json").write_text(json.dumps(receipt))
    subject = ["--subject", who] if (who := receipt["certificate"]["subject_id"]) else []
    return version.json("verify-receipt", "receipt.json", "--key", key, *subject, status=status)


@pytest.mark.parametrize("rotated", [False, True], ids=["first key", "rotated key"])
def test_the_released_verifier_accepts_todays_receipts(release, rotated):
    key, receipts = issue(today, rotated=rotated)
    for name, receipt in receipts.items():
        assert check(release, receipt, key, status=KINDS[name][2]) == receipt, name
    altered = {**receipts["unknown"], "verdict": "verified"}
    assert check(release, altered, key, status=1)["error"]["code"] == "not_genuine"


def test_the_released_verifier_accepts_a_speakers_receipts_and_the_release_cannot_issue_one(
    release, tmp_path
):
    memory = wrap(open_mem0(tmp_path / "mem0"))
    with governor(memory) as g:
        memory.add([{"role": "user", "name": "ann", "content": "tea"}], user_id="room")
        key, seen = str(g.ledger.verifier_key), memory.forget("ann").to_dict()
        waiting = wrap(memory, subject_fields=["actor_id"]).forget("ann").to_dict()
    assert "rows_under_actor_id" in check(release, seen, key, status=5)["not_covered"]
    assert check(release, waiting, key, status=3) == waiting
    assert "Upgrade Quietus" in release.json("verify", status=1)["error"]["message"]


@pytest.mark.parametrize("rotated", [False, True], ids=["first key", "rotated key"])
def test_todays_verifier_accepts_released_receipts(release, rotated):
    key, receipts = issue(release, rotated=rotated)
    for name, receipt in receipts.items():
        assert verify_receipt(json.dumps(receipt), [key]).to_dict() == receipt, name
    for name in ("erasure", "unknown", "still-present", "memory"):
        assert check(today, receipts[name], key, status=KINDS[name][2]) == receipts[name], name


def test_what_the_release_wrote_to_mem0_is_erased_today_under_a_receipt_that_it_accepts(release):
    release.script("application.py", "write_to_mem0")
    key = release.run("key").strip()
    ada, bob = json.loads(today.script("application.py", "forget_in_mem0"))
    for receipt in (ada, bob):
        [store] = receipt["stores"]
        assert {copy["name"]: copy["found_before"] for copy in store["copies"]}["history"] >= 2
        assert check(release, receipt, key, status=0) == receipt
    assert [
        file for file in Path("mem0").rglob("*") if file.is_file() and b"Paris" in file.read_bytes()
    ] == []


def test_the_released_verifier_accepts_each_copy_of_a_receipt_for_several_ids(release):
    memory = wrap(Store(), watch_days=0)
    memory.add("tea", user_id="uma@x.org")
    receipt, rules = memory.forget("Uma", aliases=["uma@x.org"]), governor(memory)
    rules.recheck("Uma")
    by_alias = rules.receipts("uma@x.org")[0]
    assert by_alias.certificate.subject_id is None
    for copy in receipt.to_dict(), by_alias.to_dict():
        assert check(release, copy, rules.ledger.verifier_key, status=0) == copy
