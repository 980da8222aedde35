"""What holds on each embedded backend whose files `forget` itself rewrites."""

import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kit.backends.faiss import Faiss
from kit.backends.milvus import MilvusLite
from kit.backends.qdrant import EmbeddedQdrant
from kit.files.embedded import HERS, HIS, add, holding, open_dense, texts, two_people, verdicts
from kit.files.traces import DenseVectors, secret
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow
on_each = pytest.mark.parametrize("kind", [EmbeddedQdrant, Faiss, MilvusLite])


@on_each
def test_writes_that_race_with_erasures_are_all_kept(kind, tmp_path, ledger):
    with kind(tmp_path / "backend") as kit, ThreadPoolExecutor(1) as pool:
        raw, memory, _ = two_people(kit, ledger)
        done, written = threading.Event(), [HIS]

        def write():
            while not done.is_set() and len(written) < 150:
                written.append(f"Keeps {secret(str(len(written)))}")
                add(memory, "bob", written[-1])

        writer = pool.submit(write)
        try:
            for user in ("ada", "cyd", "dan"):
                add(memory, user, HERS)
                assert memory.forget(user).verdict == "verified"
        finally:
            done.set()
        writer.result()
        kit.close(raw)
        wrap(raw := open_dense(kit), ledger=ledger)
        assert texts(kit, raw) == sorted(written)
        assert all(kit.search(raw, text, "bob")[0] == text for text in written[::10])


@pytest.mark.parametrize("kind", [Faiss, MilvusLite])
def test_a_kill_at_any_step_of_the_rewrite_loses_nobodys_row(kind, tmp_path, ledger, monkeypatch):
    """A copy of the folder, taken before a file is replaced or removed, is what a kill would leave."""
    killed = []

    def copying(step):
        def call(path, *args, **options):
            if str(path).startswith(str(kit.folder)) and threading.current_thread().name[:6] != "milvus":
                killed.append(shutil.copytree(kit.folder, tmp_path / f"killed{len(killed)}"))
            return step(path, *args, **options)

        return call

    with kind(tmp_path / "backend") as kit:
        raw, memory, _ = two_people(kit, ledger)
        kit.close(raw)
        memory = wrap(open_dense(kit), ledger=ledger)
        add(memory, "bob", later := "Written since the restart")
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", copying(os.replace))
            patch.setattr(os, "remove", copying(os.remove))
            assert memory.forget("ada").verdict == "verified"
    assert len(killed) >= 2
    for folder in killed:
        with kind(folder) as restarted:
            restarted.collection = kit.collection
            wrap(raw := open_dense(restarted), ledger=folder / "ledger")
            assert restarted.search(raw, HIS, "bob")[0] == HIS
            assert restarted.search(raw, later, "bob")[0] == later


@on_each
def test_one_memory_goes_from_the_files(kind, tmp_path, ledger):
    with kind(tmp_path / "backend") as kit:
        raw, memory, hers = two_people(kit, ledger)
        add(memory, "ada", "She keeps this one")
        assert governor(memory).forget_memory(hers).verdict == "verified"
        assert (holding(kit, HERS), texts(kit, raw)) == ([], [HIS, "She keeps this one"])


@pytest.mark.parametrize("part", ["text", "vector"])
def test_qdrant_is_not_verified_while_its_file_has_her_text_or_vector_without_an_id(tmp_path, ledger, part):
    with EmbeddedQdrant(tmp_path / "backend") as kit:
        _, memory, _ = two_people(kit, ledger)
        copy = HERS if part == "text" else kit.vector_bytes(DenseVectors().embed(HERS))[0]
        with closing(sqlite3.connect(next(kit.folder.rglob("storage.sqlite")))) as connection:
            connection.execute("CREATE TABLE copies AS SELECT ? AS copy", (copy,))
        assert verdicts(memory.forget("ada", timeout=2)) == {"file_bytes": "still_present"}
        assert governor(memory).recheck("ada", timeout=2).verdict != "verified"
