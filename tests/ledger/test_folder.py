import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.schema import NEWEST_SCHEMA

FILES = ["ledger.db", "signing.key", "root.key", "subjects.keys"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_new_ledger_says_where_it_is_once(tmp_path, caplog):
    assert Ledger(tmp_path / "a/b").verifier_key == Ledger(tmp_path / "a/b").verifier_key
    assert [str(tmp_path / "a/b") in message for message in caplog.messages] == [True]


def test_only_the_owner_can_read_any_file(ledger, folder, append):
    append(process=ledger.liveness.name())
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    assert {folder / name for name in FILES} < modes.keys()
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}


@pytest.mark.parametrize("name", ["a b?mode=ro#%41", "données"])
def test_any_folder_name_works(tmp_path, append, name):
    append(to=Ledger(tmp_path / name))
    assert Ledger(tmp_path / name).verify().entries == 1


@pytest.mark.parametrize("lost", [*([name] for name in FILES), FILES[1:], FILES], ids="+".join)
def test_a_lost_file_is_never_made_anew(ledger, folder, append, lost):
    append(process=ledger.liveness.name())
    ledger.close()
    for name in lost:
        (folder / name).unlink()
    before = contents(folder)
    with pytest.raises(LedgerUnavailableError, match=f"has lost {lost[0]}"):
        Ledger(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("damage", [b"", b"\xff" * 5000], ids=["emptied", "overwritten"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_refused_and_left_alone(ledger, folder, name, damage):
    ledger.close()
    (folder / name).write_bytes(damage)
    with pytest.raises(LedgerUnavailableError):
        Ledger(folder)
    assert (folder / name).read_bytes() == damage


@pytest.mark.parametrize("name", ["ledger.db", "signing.key", "root.key"])
def test_another_ledgers_file_is_refused(ledger, folder, tmp_path, name):
    ledger.close()
    Ledger(tmp_path / "other").close()
    shutil.copy(tmp_path / "other" / name, folder)
    with pytest.raises(LedgerUnavailableError):
        Ledger(folder)


@pytest.mark.parametrize("name", ["ledger.db", "subjects.keys"])
def test_a_file_replaced_while_in_use_stops_writes(folder, append, name):
    shutil.copy(folder / name, folder / "copy")
    (folder / "copy").replace(folder / name)
    with pytest.raises(LedgerUnavailableError, match="replaced while in use"):
        append()


def test_a_crash_while_making_a_ledger_is_not_a_loss(tmp_path):
    for name in ("unfinished", "signing.key", "ledger.db"):
        (tmp_path / name).write_text("half")
    assert Ledger(tmp_path).verify().ok


def test_a_stray_marker_does_not_wipe_a_used_ledger(ledger, folder, append):
    append(process=ledger.liveness.name())
    (folder / "unfinished").touch()
    assert Ledger(folder).checkpoint() == ledger.checkpoint()


def test_making_a_ledger_keeps_other_files(tmp_path):
    (tmp_path / "ledger.db.backup").write_text("kept")
    Ledger(tmp_path)
    assert (tmp_path / "ledger.db.backup").read_text() == "kept"


def test_a_newer_ledger_is_refused(folder):
    with closing(sqlite3.connect(folder / "ledger.db")) as connection, connection:
        connection.execute("UPDATE ledger SET version = ?", [NEWEST_SCHEMA + 1])
    with pytest.raises(LedgerUnavailableError, match="newer Quietus"):
        Ledger(folder)


def test_a_file_is_not_a_ledger(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LedgerUnavailableError, match="cannot be opened"):
        Ledger(tmp_path / "file")


def test_opening_to_read_makes_nothing(tmp_path):
    for place in (tmp_path, tmp_path / "absent"):
        with pytest.raises(LedgerUnavailableError, match="no ledger"):
            Ledger(place, create=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("open_ledger", [Ledger, Ledger.shared])
def test_an_expected_key_admits_only_its_own_ledger(ledger, tmp_path, monkeypatch, open_ledger):
    other = Ledger.shared(tmp_path / "other")
    monkeypatch.setenv("QUIETUS_EXPECT_KEY", ledger.verifier_key + "\n")
    assert open_ledger(ledger.location).verifier_key == ledger.verifier_key
    with pytest.raises(LedgerUnavailableError, match="QUIETUS_EXPECT_KEY"):
        open_ledger(other.location)
    with pytest.raises(LedgerUnavailableError, match="no ledger"):
        open_ledger(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


def test_a_process_shares_one_ledger_until_it_is_replaced(tmp_path, monkeypatch, append):
    monkeypatch.setenv("QUIETUS_LEDGER", str(tmp_path / "shared"))
    first = Ledger.shared(None)
    assert Ledger.shared(tmp_path / "x/../shared") is Ledger.shared(first) is first
    key = first.verifier_key
    first.close()
    shutil.rmtree(first.location)
    made = Ledger(None)
    assert Ledger.shared(None).verifier_key == made.verifier_key != key
    assert append(to=Ledger.shared(None)).index == 0


def test_processes_that_start_together_make_one_ledger(tmp_path, fork, append):
    for child in [fork(lambda: append(to=Ledger(tmp_path / "new"))) for _ in range(8)]:
        child.finish()
    result = Ledger(tmp_path / "new").verify()
    assert (result.ok, result.entries) == (True, 8)
