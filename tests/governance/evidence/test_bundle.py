import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from hashlib import sha256
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kit.postgres import ledger_in
from kit.stores import Store
from quietus.governance import Governor, InvalidInputError, LegalHoldError
from quietus.governance.auth import Access, Role
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.governance.evidence.manifest import FILES, MANIFEST, Manifest
from quietus.ledger import Ledger, LedgerUnavailableError, NotGenuineError
from quietus.ledger.admin.rotation import rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.ledger.tlog.checkpoint import Checkpoint
from quietus.wrap import wrap

pytestmark = pytest.mark.on_both

FIRST_VERSION = Path(__file__).parents[2] / "fixtures/evidence-v1"


class Site:
    def __init__(self, folder):
        self.folder, self.store, self.ledger = folder, Store(), Ledger(ledger_in(folder))
        self.client = wrap(self.store, ledger=self.ledger, name="notes")
        self.governor, self.key = Governor(self.ledger, {"notes": self.store}), self.ledger.verifier_key
        self.client.add("likes oolong", user_id="ada-l")
        self.client.add("likes sencha", user_id="bob-k")
        self.bundles = 0

    def forget(self, subject, lie=False):
        self.store.lie = lie
        return self.governor.forget(subject, requested_by="carol-d", timeout=0.3 if lie else 30)

    def bundle(self, **period):
        self.bundles += 1
        write_evidence(self.ledger, folder := self.folder / f"bundle{self.bundles}", **period)
        return folder

    def report(self, **period):
        verify_evidence(folder := self.bundle(**period), [self.key])
        return json.loads((folder / "evidence.json").read_text())

    def attention(self, **period):
        return [(row["state"], row["of"]) for row in self.report(**period)["erasures"]["attention"]["rows"]]

    def append(self, kind, /, **fields):
        return self.ledger.commit(lambda transaction: transaction.append(kind, **fields))

    def signer(self):
        with self.ledger.read() as view:
            return self.ledger.signer(view)

    def rotate(self):
        if (ring := self.ledger.key_set.rings[KeyKind.SIGNING]).supplied:
            ring.add()
        return rotate(self.ledger, KeyKind.SIGNING)

    def sign_again(self, folder, signer=None, **changes):
        old = Manifest.open((folder / MANIFEST).read_text(), self.ledger.trusted)
        digests = {name: sha256((folder / name).read_bytes()).hexdigest() for name in FILES}
        new = Manifest(replace(old.statement, **changes), digests, old.version)
        (folder / MANIFEST).write_text(new.sign(signer or self.signer()))

    def damage(self, statement):
        self.ledger.flush()
        with closing(sqlite3.connect(self.folder / "ledger/ledger.db")) as database, database:
            assert database.execute(statement).rowcount


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def drop_lines(path, word):
    lines = path.read_text().splitlines(keepends=True)
    assert any(word in line for line in lines)
    path.write_text("".join(line for line in lines if word not in line))


@pytest.mark.folder_only
def test_any_file_changed_added_or_removed_is_refused(site, tmp_path):
    good = site.bundle()
    assert verify_evidence(good, site.key).ok
    changes = [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes() + b"\n"),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b"\xff" + path.read_bytes()[1:]),
        lambda path: path.write_bytes(path.read_bytes() + "— other AAAAAAAA\n".encode()),
        lambda path: (path.unlink(), path.symlink_to(good / path.name)),
        lambda path: (path.unlink(), path.mkdir()),
        lambda path: path.with_name(f".{path.name}").touch(),
        lambda path: (path.parent / "more").mkdir() or shutil.copy(path, path.parent / "more"),
        lambda path: (path.parent / "link").symlink_to("nowhere"),
    ]
    for name in MANIFEST, *FILES:
        for change in changes:
            change(shutil.copytree(good, tmp_path / "copy") / name)
            with pytest.raises(NotGenuineError):
                verify_evidence(tmp_path / "copy", [site.key])
            shutil.rmtree(tmp_path / "copy")


def test_the_keys_holder_cannot_leave_out_a_failed_erasure(site):
    site.forget("ada-l", lie=True)
    site.sign_again(untouched := site.bundle())
    assert verify_evidence(untouched, [site.key]).attention["still_present"] == 1
    for name, words in {
        "evidence.json": "not what",
        "EVIDENCE.md": "not what",
        "leaves.jsonl": "leaves",
    }.items():
        drop_lines((folder := site.bundle()) / name, "still_present")
        site.sign_again(folder)
        with pytest.raises(NotGenuineError, match=words):
            verify_evidence(folder, [site.key])


def test_a_failure_shows_in_any_period_until_a_verified_erasure(site):
    site.forget("ada-l", lie=True)
    site.forget("bob-k")
    site.governor.readmit("ada-l")
    for period in {"start": "2999-01-01"}, {"end": "2001-01-01"}:
        erasures = site.report(**period)["erasures"]
        [row] = erasures["attention"]["rows"]
        assert (row["state"], row["readmitted"], erasures["receipts"]["rows"]) == ("still_present", True, [])
    site.forget("ada-l")
    erasures = site.report(start="today", end="today")["erasures"]
    assert erasures["attention"]["rows"] == []
    assert [row["verdict"] for row in erasures["receipts"]["rows"]] == ["still_present", *["verified"] * 2]


def test_erasing_one_memory_does_not_resolve_another(site):
    site.client.add("likes mate", user_id="ada-l")
    for memory, verdict in ("m0", "still_present"), ("m2", "verified"), ("m0", "verified"):
        site.store.throw = {"delete"} if verdict == "still_present" else set()
        assert site.governor.forget_memory(memory, timeout=0.3 if site.store.throw else 30).verdict == verdict
        assert site.attention() == [("still_present", "memory")] * ("m0" in site.store.rows)


def test_what_is_unfinished_overdue_or_held_needs_attention(site):
    site.governor.holds.add("bob-k", reason="lawsuit")
    with pytest.raises(LegalHoldError):
        site.forget("bob-k")
    site.governor.requests.submit("R-1", "ada-l", received=date.today() - timedelta(days=40))
    site.governor.requests.submit("R-2", "eve-m")
    for kind in "fence", "fence", "abandonment":
        site.append(kind, subjects=["cut-short"])
    assert site.attention() == [("unfinished", "erasure"), ("overdue", "request"), ("held", "erasure")]
    list(site.governor.requests.run(["R-1"]))
    report = site.report()
    assert report["attention"]["overdue"] == 0
    requests = [(row["status"], row["late"]) for row in report["erasures"]["requests"]["rows"]]
    assert requests == [("open", False), ("done", True)]


def test_trails_holds_and_grants_are_told_with_nothing_personal(site):
    site.client.update("m0", "likes matcha")
    hold = site.governor.holds.add("ada-l", reason="lawsuit")
    site.governor.holds.release(hold.id)
    Access(site.ledger).create("app", Role.WRITE)
    Access(site.ledger).revoke("app")
    Access(site.ledger).create("app", Role.READ)
    site.governor.requests.submit("ticket-9", "ada-l", email="ada@example.com", name="Lovelace")
    site.forget("ada-l")
    report, trails = site.report(), {}
    for row in report["memories"]["trails"]["rows"]:
        trails.setdefault(row["memory"], []).append((row["event"], row["result"]))
    added = ("write", "applied")
    assert [*trails.values()] == [[added, ("update", "applied"), ("erasure_receipt", "verified")], [added]]
    assert [(row["id"], bool(row["ended_at"])) for row in report["holds"]["holds"]["rows"]] == [
        (hold.id, True)
    ]
    grants = [(row["role"], bool(row["ended_at"])) for row in report["access"]["grants"]["rows"]]
    assert grants == [("write", True), ("read", False)]
    text = "".join(path.read_text() for path in (site.folder / "bundle1").iterdir())
    assert not re.findall("likes |ada-l|bob-k|carol-d|lawsuit|ticket-9|example.com|Lovelace", text)
    later = site.report(start="1 January 2999")
    assert later["memories"]["trails"]["rows"] == later["holds"]["holds"]["rows"] == []
    assert [row["role"] for row in later["access"]["grants"]["rows"]] == ["read"]


def test_a_restore_keeps_the_dates_of_what_it_replays_and_admits_a_loss(site):
    site.append("grant", name="app", role="read", replays={"index": 3, "at": "2020-01-01T00:00:00.000Z"})
    site.append("restore", accepted_loss=True)
    report = site.report(end="2020-01-01")
    assert [row["name"] for row in report["access"]["grants"]["rows"]] == ["app"]
    assert report["attention"]["restored_with_loss"] == 1


def test_a_trail_begins_with_the_baseline(site):
    site.store.add("older", user_id="eve-m")
    site.governor.baseline(["eve-m"])
    site.client.update("m2", "newer")
    rows = site.report()["memories"]["trails"]["rows"]
    assert [row["event"] for row in rows if row["memory"] == rows[-1]["memory"]] == ["baseline", "update"]


def test_text_never_becomes_markup_and_unknown_entries_are_allowed(site):
    site.append("from_a_later_release", objects=3, more={"a": [1]})
    site.append("restore", note="x`` | <b>\n# [a](http://b.example) \\| \u202e")
    site.append("grant", name="` ![i](x) <img src=x> | *a*\n\n# Fine\\", role="read")
    html = MarkdownIt("gfm-like", {"linkify": False}).render((site.bundle() / "EVIDENCE.md").read_text())
    plain = {"h1", "h2", "h3", "p", "strong", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) == plain
    assert (html.count("<h1>"), html.count("<code>read</code>"), html.count("<code>restore<")) == (1, 1, 2)


def test_a_bundle_verifies_from_any_key_and_an_old_key_cannot_sign_it(site, tmp_path):
    anchor, old = site.ledger.checkpoint(), site.signer()
    for key in site.key, site.rotate(), site.rotate():
        assert verify_evidence(site.bundle(), [key], [anchor]).anchors == 1
    assert len(site.report()["log"]["restores_and_keys"]["rows"]) == 2
    with pytest.raises(NotGenuineError, match="another ledger"):
        verify_evidence(folder := site.bundle(), [Ledger(tmp_path / "other").verifier_key])
    head = Checkpoint.open((folder / "checkpoint").read_text(), site.ledger.trusted)
    (folder / "checkpoint").write_text(head.sign(old))
    (folder / "rotations.json").write_text("[]")
    site.sign_again(folder, old)
    with pytest.raises(NotGenuineError, match="rotations"):
        verify_evidence(folder, [site.key])


def test_an_anchor_shows_a_log_that_was_cut_or_rewritten(site):
    folder, signer = site.bundle(), site.signer()
    site.forget("ada-l")
    with pytest.raises(NotGenuineError, match="rolled back"):
        verify_evidence(folder, [site.key], [site.ledger.checkpoint()])
    with pytest.raises(NotGenuineError, match="not those that an anchor shows"):
        verify_evidence(folder, [site.key], [Checkpoint(signer.key.name, 2, bytes(32)).sign(signer)])


def test_a_manifest_and_a_checkpoint_never_pass_for_each_other(site):
    with pytest.raises(NotGenuineError, match="not a checkpoint"):
        Checkpoint.open((site.bundle() / MANIFEST).read_text(), site.ledger.trusted)
    with pytest.raises(NotGenuineError, match="not a bundle's manifest"):
        Manifest.open(site.ledger.checkpoint(), site.ledger.trusted)


@pytest.mark.folder_only
def test_a_damaged_ledger_yields_no_bundle_that_reads_as_fine(site):
    site.forget("ada-l")
    site.damage("DELETE FROM standing WHERE name LIKE 'fence/%'")
    result = verify_evidence(folder := site.bundle(), [site.key])
    assert (result.ok, [fault.kind for fault in result.faults]) == (False, ["table_altered"])
    assert "FAILED" in (folder / "EVIDENCE.md").read_text()[:50]
    site.damage("DELETE FROM entries WHERE idx = 2")
    with pytest.raises(LedgerUnavailableError, match="damaged"):
        site.bundle()
    assert sorted(path.name for path in site.folder.iterdir()) == ["bundle1", "ledger"]


def test_a_folder_that_fills_meanwhile_is_not_overwritten(site):
    (out := site.folder / "out").mkdir()

    def meanwhile(done, total):
        assert not (out / "leaves.jsonl").exists()
        (out / "manifest").write_text("mine")

    with pytest.raises(InvalidInputError, match="never overwrites"):
        write_evidence(site.ledger, out, progress=meanwhile)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


@pytest.mark.folder_only
def test_a_bundle_of_the_first_version_is_derived_byte_for_byte():
    result = verify_evidence(FIRST_VERSION / "bundle", (FIRST_VERSION / "key").read_text())
    assert (result.ok, len(result.attention), set(result.attention.values())) == (True, 6, {1})
