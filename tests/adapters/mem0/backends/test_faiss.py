"""FAISS has a copy of its rows in its files, and one in each client that has loaded them."""

import gc
import json
import pickle
import shutil
import subprocess
import sys

import pytest

from kit.backends.faiss import Faiss
from kit.files.embedded import HERS, HIS, add, add_entity, holding, open_dense, texts, two_people, verdicts
from kit.manual import ROOT
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


@pytest.fixture
def kit(tmp_path):
    with Faiss(tmp_path / "backend") as kit:
        yield kit


def file_of(kit, end):
    return kit.folder / "faiss" / f"{kit.collection}.{end}"


def test_a_second_client_cannot_write_the_rows_back_and_loses_nothing(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    second = open_dense(kit)
    add(second, "cyd", "Only the second client has this")
    add(second, "ada", "And this of hers")
    assert memory.forget("ada").verdict == "verified"
    assert texts(kit, open_dense(kit)) == [HIS, "Only the second client has this"]
    add(second, "cyd", "Saved again")
    assert holding(kit, HERS) == []
    assert kit.search(open_dense(kit), "Saved again", "cyd")[0] == "Saved again"


def test_a_client_that_is_opened_just_after_a_dry_run_loses_the_rows_too(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    assert memory.forget("ada", dry_run=True).data_found
    late = open_dense(kit)
    assert memory.forget("ada").verdict == "verified"
    add(late, "cyd", "Saved again")
    assert holding(kit, HERS) == []


@pytest.mark.parametrize("frozen_first", [True, False])
def test_a_client_that_the_collector_has_frozen_loses_the_rows_too(kit, ledger, frozen_first):
    """The sidecar calls `gc.freeze` once its stores are open, and so do servers that fork."""
    add(other := open_dense(kit), "ada", HERS)
    if frozen_first:
        gc.freeze()
    memory = wrap(open_dense(kit), ledger=ledger)
    if not frozen_first:
        gc.freeze()
    assert memory.forget("ada", timeout=5).verdict == "verified"
    add(other, "cyd", "Saved again")
    assert holding(kit, HERS) == []


def test_one_memory_and_its_entity_go_from_a_second_client_too(kit, ledger):
    raw, memory, hers = two_people(kit, ledger)
    kept = add(memory, "ada", "She keeps this one")
    add_entity(raw, "ada", "Only of the first", hers)
    add_entity(raw, "ada", "Of both memories", hers, kept)
    second = open_dense(kit)
    assert len(second.entity_store.docstore) == 2
    assert governor(memory).forget_memory(hers).verdict == "verified"
    assert texts(kit, second) == [HIS, "Of both memories", "She keeps this one"]
    assert [row["linked_memory_ids"] for row in second.entity_store.docstore.values()] == [[kept]]


def test_the_pickle_that_mem0_leaves_behind_loses_only_the_subjects_rows(kit, ledger):
    first = open_dense(kit)
    add(first, "ada", HERS), add(first, "bob", HIS)
    file_of(kit, "pkl").write_bytes(
        pickle.dumps((first.vector_store.docstore, first.vector_store.index_to_id))
    )
    file_of(kit, "json").unlink()
    assert wrap(open_dense(kit), ledger=ledger).forget("ada").verdict == "verified"
    assert holding(kit, HERS) == []
    assert file_of(kit, "pkl").name in holding(kit, HIS)


def test_a_copy_of_the_index_is_found_by_its_vectors_and_no_recheck_passes_it(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    shutil.copy(file_of(kit, "faiss"), file_of(kit, "faiss.bak"))
    receipt = memory.forget("ada")
    assert verdicts(receipt) == {"file_bytes": "still_present"}
    assert "Delete the copies" in receipt.downstream_error
    assert verdicts(governor(memory).recheck("ada")) == {"file_bytes": "unknown"}
    file_of(kit, "faiss.bak").unlink()
    assert governor(memory).recheck("ada").verdict == "verified"


def test_the_same_words_in_anothers_memory_are_no_trace(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    add(memory, "bob", HERS)
    assert memory.forget("ada").verdict == "verified"


def test_a_vector_that_an_older_mem0_left_in_the_index_is_removed(kit, ledger):
    first = open_dense(kit)
    hers, _ = add(first, "ada", HERS), add(first, "bob", HIS)
    del first.vector_store.docstore[hers], first.vector_store.index_to_id[0]
    first.vector_store._save()
    assert file_of(kit, "faiss").name in holding(kit, HERS)
    wrap(raw := open_dense(kit), ledger=ledger).forget("ada")
    assert file_of(kit, "faiss").name not in holding(kit, HERS)
    assert kit.search(raw, HIS, "bob") == [HIS]


def test_an_index_whose_vectors_an_older_mem0_has_mixed_up_is_never_verified(kit, ledger):
    store = (first := open_dense(kit)).vector_store
    hers = add(first, "ada", HERS)
    del store.docstore[hers], store.index_to_id[0]
    add(first, "bob", HIS)
    memory = wrap(open_dense(kit), ledger=ledger)
    assert verdicts(memory.forget("ada"))["file_bytes"] == "unknown"
    assert file_of(kit, "faiss").name in holding(kit, HERS)
    assert "in a new folder" in wrap(open_dense(kit), ledger=ledger).forget("ada").downstream_error


HOLDER = """
import json, sys
from pathlib import Path
from kit.mem0 import open_mem0
from quietus.wrap import wrap
memory = wrap(open_mem0(Path(sys.argv[1]), vectors=json.loads(sys.argv[2])), ledger=sys.argv[3])
print("ready", flush=True)
input()
memory.add("A later write", user_id="bob", infer=False)
"""


def test_nothing_is_verified_while_another_process_has_the_rows_in_memory(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    command = [sys.executable, "-c", HOLDER, kit.folder / "mem0", json.dumps(kit.config()), ledger]
    with subprocess.Popen(
        command, cwd=ROOT / "tests", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"ready\n"
        assert verdicts(memory.forget("ada")) == {"other_processes": "unknown"}
        other.communicate(b"\n")
    assert holding(kit, HERS)
    assert governor(memory).recheck("ada").verdict == "still_present"
    assert memory.forget("ada").verdict == "verified"
    assert texts(kit, open_dense(kit)) == ["A later write", HIS]
