import shutil
import threading
from pathlib import Path

import pytest

from kit.stores import BlindStore
from quietus.governance import Governor, SubjectForgottenError
from quietus.governance.auth import Access, UnauthenticatedError
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.wrap import wrap

JOURNAL = Path("apart/journal")


class Other(BlindStore):
    def get_all(self, user_id=None):
        return self._of(user_id)


@pytest.fixture
def site(app, quietus):
    """With a journal, and a backup from after u1's first write."""
    config = Path("quietus.toml")
    config.write_text(f'journal = "{JOURNAL}"\n{config.read_text()}')
    app.ledger = Path(quietus("init", "--json").json["ledger"])
    app.wrapped = lambda: wrap(app.notes, ledger=app.ledger, name="notes")
    app.wrapped().add("tea", user_id="u1")
    Ledger.shared(app.ledger).flush()
    assert quietus("backup", "--out", "b").status == 0
    return app


def entries(quietus, kind):
    ledger = Ledger(quietus("init", "--json").json["ledger"])
    return [entry for entry in ledger.entries() if entry.type == kind]


def refuses(site, subject):
    try:
        site.wrapped().add("again", user_id=subject)
    except SubjectForgottenError:
        return True
    return False


def test_a_restore_from_before_an_erasure_still_refuses_that_subjects_writes(site, quietus):
    receipt = site.wrapped().forget("u1")  # No setting tells this process of the journal.
    Path("receipt.json").write_text(receipt.to_json())
    Path("anchor").write_text(anchor := quietus("checkpoint").out)
    shutil.move(site.ledger, "keys")
    done = quietus("restore", "b", "--keys", "keys", "--json").json
    assert (done["journal"], done["lost"].strip()) == ("whole", anchor.strip())
    assert refuses(site, "u1")
    assert not refuses(site, "u2")
    assert quietus("verify", "--key", site.key).status == 0
    assert quietus("verify-receipt", "receipt.json", "--key", site.key).status == 0
    [again] = quietus("recheck", "--json").json
    assert (again["follows"], again["verdict"]) == (receipt.certificate.certificate_id, "verified")
    [fault] = quietus("verify", "--anchor", "anchor", "--json").json["faults"]
    assert f"entry {done['entry']} records a restore" in fault["detail"]


def test_an_anchor_from_before_a_restore_with_the_journal_does_not_read_as_tampering(site, quietus):
    site.wrapped().forget("u1")
    assert quietus("anchor", "--out", "anchors").status == 0
    assert quietus("restore", "b", "--replace").status == 0
    assert quietus("anchor", "--out", "anchors").status == quietus("evidence", "--out", "bundle").status == 0
    audit = quietus("verify-evidence", "bundle", "--key", site.key, "--anchor", "anchors")
    assert (audit.status, "records a restore" in audit.out) == (0, True)


def test_destroyed_keys_are_destroyed_again_and_readmissions_stand(site, quietus):
    with Governor(site.ledger, {"notes": site.notes}, watch_days=0) as governor:
        governor.forget("u1")
        governor.recheck("u1")
        governor.forget("u2")
        governor.readmit("u2")
        ref = governor.ledger.lookup.reference("subject", "u1")
    assert quietus("restore", "b", "--replace").status == 0
    with Ledger(site.ledger).read() as view:
        assert view.sql.execute("SELECT * FROM subjects WHERE subject = ?", (ref,)).fetchone()[1:] == (
            None,
            None,
        )
    assert (refuses(site, "u1"), refuses(site, "u2"), quietus("verify").status) == (True, False, 0)


def test_a_restore_lifts_no_hold_and_revives_no_token(site, quietus):
    token = Access(Ledger(site.ledger)).create("ci", "admin")
    released = Governor(site.ledger).holds.add("u1", reason="old")
    quietus("backup", "--out", "later")
    quietus("token", "revoke", "ci")
    quietus("hold", "release", released.id)
    held = Governor(site.ledger).holds.add("someone@example.com", reason="a private matter")
    assert quietus("restore", "later", "--replace").status == 0
    assert Governor(site.ledger).holds.list() == [held]
    with pytest.raises(UnauthenticatedError):
        Access(Ledger(site.ledger)).identify(token)
    assert b"example.com" not in JOURNAL.read_bytes()


@pytest.mark.slow
def test_a_live_ledger_is_replaced_only_when_told_and_then_kept(site, quietus):
    quietus("forget", "u1")
    assert quietus("restore", "b").refused(1, "--replace")
    for _ in range(2):
        aside = Path(quietus("restore", "b", "--replace", "--json").json["moved_aside"])
        assert (aside / "ledger.db").exists()
        assert (refuses(site, "u1"), quietus("verify").status) == (True, 0)
    assert [len(entries(quietus, kind)) for kind in ("fence", "restore")] == [1, 2]


@pytest.mark.slow
def test_later_rotations_are_redone_and_a_retired_key_ends_the_backup(site, quietus):
    assert sorted(path.name for path in Path("b").iterdir()) == [
        "ledger.db",
        "manifest.json",
        "subjects.keys",
    ]
    for kind in ("root", "signing"):
        quietus("keys", "rotate", kind)
        quietus("forget", kind)
    keys = quietus("keys", "list", "--json").json
    assert quietus("restore", "b", "--replace").status == 0
    assert quietus("keys", "list", "--json").json == keys
    quietus("keys", "retire", "root")
    assert quietus("verify", "--key", site.key).status == 0
    assert quietus("restore", "b", "--replace").refused(1, "retired since")


def test_a_ledger_put_back_by_other_means_refuses_writes_until_it_is_replayed(site, quietus):
    shutil.copytree(site.ledger, "copy")
    quietus("hold", "add", "u2", "--reason", "case")
    quietus("forget", "u1")
    shutil.move(site.ledger, "lost")
    shutil.move("copy", site.ledger)
    with pytest.raises(LedgerUnavailableError, match="replay-only"):
        site.wrapped().add("again", user_id="u1")
    first = quietus("restore", "--replay-only", "--json").json
    assert quietus("restore", "--replay-only", "--json").json == first
    assert refuses(site, "u1")


@pytest.mark.slow
def test_without_its_journal_nothing_is_erased_and_writes_go_on(site, quietus):
    JOURNAL.unlink()
    assert "--new-journal" in quietus("forget", "u1").err
    assert not refuses(site, "u1")
    assert len(site.notes.rows["u1"]) == 4
    assert quietus("backup", "--out", "new", "--new-journal").status == 0
    assert quietus("forget", "u1").status == 0
    assert quietus("restore", "b", "--replace").refused(1, "--accept-loss")
    assert quietus("restore", "b", "--replace", "--accept-loss", "--json").json["journal"] == "partial"
    assert refuses(site, "u1")


def test_ordinary_writes_leave_the_journal_alone_and_a_torn_line_costs_nothing(site, quietus):
    before = JOURNAL.read_bytes()
    site.wrapped().add("more", user_id="u3")
    assert JOURNAL.read_bytes() == before
    JOURNAL.write_bytes(before + before[:60])
    quietus("forget", "u1")
    JOURNAL.write_bytes(b"\xef\xbb\xbf" + JOURNAL.read_bytes().replace(b"\n", b"\r\n") + before[:60])
    assert quietus("restore", "b", "--replace", "--json").json["journal"] == "whole"
    assert refuses(site, "u1")


@pytest.mark.parametrize("line", [-2, -4])
@pytest.mark.slow
def test_an_altered_journal_is_refused(site, quietus, line):
    quietus("forget", "u1")
    lines = JOURNAL.read_text().splitlines()
    lines[line] = lines[line][:30] + lines[line][30:60].swapcase() + lines[line][60:]
    JOURNAL.write_text("\n".join(lines))
    assert quietus("restore", "b", "--replace").refused(1, "lost or altered")
    assert refuses(site, "u1")


def test_with_no_journal_backup_warns_and_restore_needs_a_flag_that_is_recorded(app, quietus):
    assert "erased people could write again" in quietus("backup", "--out", "b").err
    assert quietus("restore", "b", "--replace").refused(1, "--accept-loss")
    assert quietus("restore", "b", "--replace", "--accept-loss").status == 0
    assert [(e["journal"], e["accepted_loss"]) for e in entries(quietus, "restore")] == [("none", True)]


@pytest.mark.slow
@pytest.mark.parametrize("erased_before", [False, True])
def test_a_store_that_only_lost_writes_reached_keeps_the_verdict_unknown(site, quietus, erased_before):
    other = Other()
    wrap(other, ledger=site.ledger, name="other").add("lost", user_id="u1")
    if erased_before:
        quietus("forget", "u1")
    quietus("restore", "b", "--replace")
    assert quietus("recheck" if erased_before else "forget", "u1", "--json").json["verdict"] == "unknown"
    assert Governor(site.ledger, {"notes": site.notes, "other": other}).forget("u1").complete
    assert not other.rows


@pytest.mark.slow
def test_a_backup_made_during_writes_and_erasures_restores(site, quietus):
    client, stop, erased = site.wrapped(), threading.Event(), []

    def churn():
        while not stop.is_set():
            client.add("text", user_id=(subject := f"s{len(erased)}"))
            erased.append(client.forget(subject))

    (writer := threading.Thread(target=churn)).start()
    statuses = [quietus("backup", "--out", f"b{number}").status for number in range(4)]
    stop.set()
    writer.join()
    assert (statuses, quietus("restore", "b2", "--replace").status, quietus("verify").status) == (
        [0] * 4,
        0,
        0,
    )
    assert erased
    assert all(refuses(site, receipt.certificate.subject_id) for receipt in erased)


@pytest.mark.slow
def test_bad_input_is_named_and_changes_nothing(site, quietus, monkeypatch):
    before = quietus("checkpoint").out
    assert "not an empty folder" in quietus("backup", "--out", "b").err
    assert quietus("restore").refused(2, "--replay-only")
    assert quietus("restore", "nowhere", "--replace").refused(1, "no finished backup")
    assert quietus("restore", "b", "--ledger", "new").refused(1, "--keys")
    Path("b/subjects.keys").write_bytes(b"")
    assert quietus("restore", "b", "--replace").refused(1, "has changed")
    assert quietus("checkpoint").out == before
    monkeypatch.setenv("QUIETUS_JOURNAL", str(site.ledger / "journal"))
    assert quietus("checkpoint").refused(2, "apart")
