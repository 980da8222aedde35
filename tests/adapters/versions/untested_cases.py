"""What must hold on an untested Mem0. `test_untested.py` runs this on each of its changed copies."""

import os
import sqlite3
import uuid
from pathlib import Path

import mem0
import pytest

from kit.mem0 import files_holding
from kit.stores_table import check_row
from quietus.cli.offline import offline_config, with_offline_models
from quietus.wrap import LegalHoldError, SubjectForgottenError, governor, wrap


def opened(folder):
    folder.mkdir()
    return with_offline_models(mem0.Memory.from_config(offline_config(folder)))


@pytest.fixture
def raw(tmp_path):
    assert mem0.__version__ == "3.0.0"
    return opened(tmp_path / "mem0")


@pytest.fixture
def memory(raw, tmp_path):
    wrapped = wrap(raw, ledger=tmp_path / "ledger")
    wrapped.add("Zanzibar", user_id="ada")
    wrapped.add("Oslo", user_id="bob")
    return wrapped


def texts_of(raw, user):
    return [row["memory"] for row in raw.get_all(filters={"user_id": user})["results"]]


def problem_of(memory):
    [checkup] = governor(memory).doctor()
    assert checkup.receipt.complete == (checkup.problem is None)
    return checkup.problem


def test_any_version_is_recorded_fenced_and_erased_of_the_subject_only(memory, raw):
    raw.add([{"role": "user", "content": f"Unrecorded {n}"} for n in range(25)], user_id="ada", infer=False)
    assert governor(memory).timeline("ada")
    assert memory.forget("ada").verdict == "unknown"
    assert (texts_of(raw, "ada"), texts_of(raw, "bob")) == ([], ["Oslo"])
    with pytest.raises(SubjectForgottenError):
        memory.add("again", user_id="ada")
    with pytest.raises(SubjectForgottenError):
        memory.add("again", filters={"user_id": "ada"})


def test_on_any_version_a_delete_that_cannot_be_read_meets_every_hold(memory):
    governor(memory).holds.add("bob", reason="a dispute")
    with pytest.raises(LegalHoldError):
        memory.delete_all(user_id="ada", and_friends=True)


def test_with_moved_internals_doctor_proves_nothing(memory):
    assert "cannot find the history" in problem_of(memory)
    assert memory.forget("ada").verdict == "unknown"


def test_doctors_proof_holds_for_one_version_at_one_place(memory, raw, tmp_path, monkeypatch):
    before = memory.forget("ada")
    assert "untested_version" in before.downstream_error
    assert problem_of(memory) is None
    after = memory.forget("ada")
    assert after.verdict == "verified"
    assert files_holding(tmp_path / "mem0", "Zanzibar") == []
    check_row("Mem0, untested", f"`{before.verdict}`, then `{after.verdict}` after `doctor`", (), ())

    monkeypatch.setattr(mem0, "__version__", "3.0.1")
    assert "mem0ai 3.0.1" in wrap(raw, ledger=tmp_path / "ledger").forget("cy").downstream_error
    monkeypatch.undo()
    elsewhere = wrap(opened(tmp_path / "other"), ledger=tmp_path / "ledger", name="other")
    assert "untested_version" in elsewhere.forget("di").downstream_error


def in_a_table(raw, folder, text):
    with raw.db.connection as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS summaries (text)")
        connection.execute("INSERT INTO summaries VALUES (?)", (text,))


def in_a_collection(raw, folder, text):
    store = type(raw.vector_store)("mem0_summaries", 2, client=raw.vector_store.client)
    store.insert([[1, 0]], [{"data": text}], [str(uuid.uuid4())])


def in_mem0s_folder(raw, folder, text):
    Path(os.environ["MEM0_DIR"], "prompts.txt").write_text(text)


def beside_the_history(raw, folder, text):
    (folder / "mem0" / "cache.json").write_text(text)


def in_a_database_elsewhere(raw, folder, text):
    raw.cache = sqlite3.connect(folder / "cache.db", isolation_level=None, check_same_thread=False)
    raw.cache.execute("CREATE TABLE cache (text)")
    raw.cache.execute("INSERT INTO cache VALUES (?)", (text,))


@pytest.mark.parametrize(
    ("keep", "place"),
    [
        (in_a_table, "the history's table summaries"),
        (in_a_collection, "the collection mem0_summaries"),
        (in_mem0s_folder, "prompts.txt"),
        (beside_the_history, "cache.json"),
        (in_a_database_elsewhere, "cache.db"),
    ],
)
def test_an_extra_copy_is_named_and_withdraws_the_proof(memory, raw, tmp_path, keep, place):
    assert problem_of(memory) is None
    raw.keep = lambda text: keep(raw, tmp_path, text)
    assert place in problem_of(memory)
    assert "untested_version" in memory.forget("ada").downstream_error


def test_nothing_is_proved_while_inference_does_not_work(memory, raw):
    raw.llm = None
    assert "models" in problem_of(memory)
    assert "untested_version" in memory.forget("ada").downstream_error


def test_a_sealed_store_works_and_its_receipt_claims_nothing(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=True)
    memory.add("Zanzibar", user_id="ada")
    assert (texts_of(memory, "ada"), files_holding(tmp_path, "Zanzibar")) == (["Zanzibar"], [])
    receipt = memory.forget("ada")
    assert (receipt.verdict, receipt.sealing.stores[0].in_clear) == ("unknown", "unknown")
