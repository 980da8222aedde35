"""No key is lost, and no process that lacks the keys is let in."""

import logging
import shutil
import sqlite3
from contextlib import closing

import pytest

from kit.mem0 import open_mem0, shut
from kit.sealing import found, remember, texts
from quietus.governance import Governor
from quietus.governance.recovery.replay import keep_journal
from quietus.governance.recovery.restore import restore
from quietus.ledger import QuietusError
from quietus.ledger.admin.backup import back_up
from quietus.ledger.admin.rotation import retire, rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.wrap import SealedStoreError, UnreadableRowError, governor, wrap


@pytest.fixture
def backed_up(tmp_path, ledger):
    """Ada is in the ledger's backup, and is erased after it. Bob and Cyd come after it."""

    def live():
        raw = open_mem0(tmp_path / "mem0")
        memory = wrap(raw, ledger=ledger, seal=True)
        remember(memory, "ada", "Likes tea")
        back_up(governor(memory).ledger, tmp_path / "backup")
        for user in "bob", "cyd":
            remember(memory, user, "Likes rum")
        memory.forget("ada")
        governor(memory).close()
        shut(raw)

    return live


def reopened(tmp_path, ledger):
    return wrap(open_mem0(tmp_path / "mem0"), ledger=ledger, seal=True)


def test_a_restore_brings_back_every_live_key_and_no_destroyed_one(backed_up, tmp_path, ledger, monkeypatch):
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))
    backed_up()
    done, _ = restore(tmp_path / "backup", tmp_path / "new", keys=ledger)
    memory = reopened(tmp_path, tmp_path / "new")
    assert (done.dark_subjects, found(memory, "bob", "rum")) == (0, ["Likes rum"])
    assert governor(memory).recheck("ada").sealing.key == "destroyed"
    assert governor(memory).ledger.verify().ok
    assert governor(memory).doctor()[0].warning is None


def test_a_restore_without_a_journal_says_how_many_go_dark(backed_up, tmp_path, ledger, caplog):
    with caplog.at_level(logging.WARNING):
        backed_up()
    assert "keeps no journal" in caplog.text
    with pytest.raises(QuietusError, match="go dark, and cannot be read: 2"):
        restore(tmp_path / "backup", ledger, replace=True)
    assert (
        restore(tmp_path / "backup", tmp_path / "new", keys=ledger, accept_loss=True)[0].dark_subjects is None
    )
    assert restore(tmp_path / "backup", ledger, replace=True, accept_loss=True)[0].dark_subjects == 2
    memory = reopened(tmp_path, tmp_path / "new")
    assert governor(memory).seal(dry_run=True)[0].unreadable_subjects == 2
    with pytest.raises(UnreadableRowError, match="does not have its key"):
        texts(memory, "bob")
    assert "keeps no journal" in governor(memory).doctor()[0].warning
    assert memory.forget("bob").complete


def test_a_root_key_is_not_retired_before_a_backup_has_followed_its_rotation(memory, tmp_path):
    ledger, _ = governor(memory).ledger, remember(memory, "ada", "Likes tea")
    back_up(ledger, tmp_path / "too early")
    for back in (lambda: back_up(ledger, tmp_path / "backup"), None):
        rotate(ledger, KeyKind.ROOT)
        with pytest.raises(QuietusError, match="no backup since the rotation"):
            retire(ledger, KeyKind.ROOT)
        if back:
            back()
        assert retire(ledger, KeyKind.ROOT, backed_up=not back)
    governor(memory).close()
    assert texts(memory, "ada") == ["Likes tea"]


def test_a_client_without_seal_or_on_another_ledger_is_refused(memory, raw, tmp_path, ledger):
    governor(memory).close()
    shut(raw)
    other = open_mem0(tmp_path / "mem0")
    for location in (ledger, tmp_path / "other"):
        with pytest.raises(SealedStoreError, match="seal=True"):
            wrap(other, ledger=location)
        with pytest.raises(SealedStoreError, match="seal=True"):
            Governor(location, {"mem0": other})
    with pytest.raises(SealedStoreError, match="another ledger"):
        wrap(other, ledger=tmp_path / "other", seal=True)
    assert texts(wrap(other, ledger=ledger, seal=True), "ada") == []


def test_a_backup_from_before_the_seal_is_noticed_and_read(tmp_path, ledger):
    raw = open_mem0(tmp_path / "mem0")
    remember(raw, "ada", "Likes tea")
    shutil.copytree(tmp_path / "mem0", tmp_path / "backup")
    with governor(wrap(raw, ledger=ledger, seal=True)) as keeper:
        keeper.seal()
    shut(raw)
    shutil.copytree(tmp_path / "backup", tmp_path / "mem0", dirs_exist_ok=True)
    memory = reopened(tmp_path, ledger)
    assert found(memory, "ada", "tea") == ["Likes tea"]
    assert [(each.state, each.remaining) for each in governor(memory).seal(dry_run=True)] == [("sealing", 1)]


def test_only_a_ledger_with_seals_has_a_new_version(raw, ledger):
    def version():
        with closing(sqlite3.connect(ledger / "ledger.db")) as connection:
            return connection.execute("SELECT version FROM ledger").fetchone()[0]

    wrap(raw, ledger=ledger)
    assert version() == 1
    wrap(raw, ledger=ledger, seal=True)
    assert version() == 2


@pytest.mark.slow
@pytest.mark.parametrize(("sealed_first", "in_clear"), [(False, "unknown"), (True, "never")])
def test_a_restore_that_may_have_lost_a_write_in_the_clear_says_so(tmp_path, ledger, sealed_first, in_clear):
    raw = open_mem0(tmp_path / "mem0")
    memory = wrap(raw, ledger=ledger, seal=sealed_first)
    keep_journal(governor(memory).ledger, tmp_path / "journal")
    remember(memory, "bob", "Likes rum")
    back_up(governor(memory).ledger, tmp_path / "backup")
    remember(memory, "ada", "Likes tea")
    keeper = governor(wrap(raw, ledger=ledger, seal=True))
    keeper.seal()
    keeper.close()
    governor(memory).close()
    shut(raw)
    restore(tmp_path / "backup", tmp_path / "new", keys=ledger)
    assert reopened(tmp_path, tmp_path / "new").forget("ada").sealing.stores[0].in_clear == in_clear
