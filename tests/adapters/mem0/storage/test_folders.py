"""Embedded Qdrant's folder: given by a relative path, copied, restored, or written by another process."""

import os
import shutil
import traceback
from pathlib import Path

import pytest

from kit.mem0 import add_entity, files_holding, open_mem0, shut
from quietus.adapters.inference import store_for
from quietus.governance import Governor
from quietus.wrap import RetentionRule, governor, wrap

SECRET = "zanzibar"


def add(memory, text=SECRET):
    return memory.add(text, user_id="ada", infer=False)["results"][0]["id"]


def in_child(work):
    if not (child := os.fork()):
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("wrap_first", [True, False])
def test_a_relative_path_keeps_its_folder_when_the_directory_changes(
    tmp_path, ledger, monkeypatch, wrap_first
):
    def tenant(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        relative = {"path": "vectors", "on_disk": True, "embedding_model_dims": 64}
        return open_mem0(tmp_path / name, vectors={"provider": "qdrant", "config": relative})

    ours = wrap(tenant("a"), ledger=ledger) if wrap_first else tenant("a")
    add(tenant("b"), "tea")
    ours = ours if wrap_first else wrap(ours, ledger=ledger)
    add_entity(ours, SECRET, add(ours), "ada")
    before = {path: path.read_bytes() for path in Path("vectors").rglob("*.sqlite")}
    assert ours.forget("ada", timeout=2).complete
    assert files_holding(tmp_path, SECRET) == []
    assert before == {path: path.read_bytes() for path in Path("vectors").rglob("*.sqlite")}


@pytest.mark.parametrize("history", ["shared.db", "own.db"])
def test_a_copied_folder_is_another_replica_that_must_be_read(tmp_path, ledger, history):
    first = wrap(open_mem0(tmp_path / "a", history=tmp_path / "shared.db"), ledger=ledger)
    add(first)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    copy = open_mem0(tmp_path / "b", history=tmp_path / history)
    with Governor(ledger, {"mem0": copy}) as other:
        assert not first.forget("ada", timeout=1).complete
        assert other.forget("ada", timeout=2).complete
    assert files_holding(tmp_path, SECRET) == []


def test_a_renamed_folder_keeps_its_instance_and_a_restored_one_names_the_remedy(tmp_path, ledger):
    def reopen(name):
        return open_mem0(tmp_path / name, history=tmp_path / "history.db")

    with governor(memory := wrap(raw := reopen("a"), ledger=ledger)) as keeper:
        add(memory)
        old, replica = keeper.store_set.choose().instance, store_for(raw).replica
    shut(raw)
    (tmp_path / "a").rename(tmp_path / "b")
    raw = reopen("b")
    assert store_for(raw).replica == replica
    shut(raw)
    shutil.copytree(tmp_path / "b", tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    memory = wrap(reopen("a"), ledger=ledger)
    assert f"quietus store retire {old}" in memory.forget("ada", timeout=1).downstream_error
    governor(memory).retire(old)
    assert memory.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.parametrize("by", ["id", "retention"])
def test_a_memory_that_another_process_wrote_is_erased_from_the_file(memory, tmp_path, by):
    def write():
        (tmp_path / "id").write_text(add(memory))
        governor(memory).ledger.flush()

    in_child(write)
    if by == "id":
        assert memory.forget_memory((tmp_path / "id").read_text(), timeout=2).verdict == "verified"
    else:
        assert governor(memory).apply_retention([RetentionRule(1e-9)]).verdict == "verified"
    assert files_holding(tmp_path, SECRET) == []


def test_entities_that_another_process_wrote_are_unlinked_in_the_file(memory, raw, tmp_path):
    gone, kept = add(memory, "tea"), add(memory, "coffee")
    links = [(SECRET, gone), ("Oslo", gone), ("Oslo", kept)]
    in_child(lambda: [add_entity(raw, name, key, "ada") for name, key in links])
    assert memory.forget_memory(gone, timeout=2).verdict == "verified"
    assert files_holding(tmp_path, SECRET) == []
    shut(raw)
    [entity] = open_mem0(tmp_path / "mem0").entity_store.list(filters={"user_id": "ada"})[0]
    assert entity.payload["linked_memory_ids"] == [kept]
