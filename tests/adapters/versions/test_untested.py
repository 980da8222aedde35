"""Versions of Mem0 that nobody has tested: copies of the real one, renumbered and changed."""

import importlib.util
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import mem0
import pytest

from kit.backends.chroma import ChromaServer, EmbeddedChroma
from kit.backends.faiss import Faiss
from kit.backends.milvus import MilvusLite
from kit.mem0 import open_mem0
from kit.overlays import run_cases
from quietus.wrap import governor, wrap

KEEPS_A_COPY = '''

_add = Memory.add


def _add_and_keep(self, messages, *, user_id=None, infer=True, **options):
    """Keeps the text of an add with inference, wherever the test says."""
    if infer and (keep := getattr(self, "keep", None)):
        keep(messages)
    return _add(self, messages, user_id=user_id, infer=infer, **options)


def _wipe(self, user_id=None):
    self.vector_store.delete_col()


Memory.add, Memory.delete_all = _add_and_keep, _wipe
'''
CHANGES = {
    "same_internals": lambda name, text: text + KEEPS_A_COPY * (name == "main.py"),
    "history_moved": lambda name, text: re.sub(r"self\.db\b", "self._journal", text),
    "column_renamed": lambda name, text: (
        text.replace("memory_id", "item_id") if name == "storage.py" else text
    ),
}


@pytest.mark.slow
@pytest.mark.stores_table
@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_of_mem0_with_a_new_number(tmp_path, change):
    copy = shutil.copytree(Path(importlib.util.find_spec("mem0").origin).parent, tmp_path / "mem0")
    with open(copy / "__init__.py", "a") as file:
        file.write('\n__version__ = "3.0.0"\n')
    for path in (copy / "memory" / "main.py", copy / "memory" / "storage.py"):
        path.write_text(CHANGES[change](path.name, path.read_text()))
    chosen = "not moved_internals" if change == "same_internals" else "moved_internals or any_version"
    run_cases(tmp_path, Path(__file__).with_name("untested_cases.py"), "-k", chosen)


@pytest.mark.parametrize("version", ["2.0.21", "2.1.1", "2.2.2", "2.3.0", "2.20.1", "2.2.2rc1", "nightly"])
def test_a_version_outside_the_tested_ranges_is_not_verified(tmp_path, monkeypatch, version):
    monkeypatch.setattr(mem0, "__version__", version)
    receipt = wrap(open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger").forget("ada")
    assert receipt.verdict == "unknown"
    assert f"untested_version: Quietus has not been tested with mem0ai {version}" in receipt.downstream_error


def in_a_file(folder):
    return lambda kit, raw, text: (kit.folder / folder / "summaries.txt").write_text(text)


def in_a_collection(kit, raw, text):
    summaries = raw.vector_store.client.get_or_create_collection(f"{kit.collection}_summaries")
    summaries.add(ids=["1"], embeddings=[[1.0, 0.0]], documents=[text])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "keep"),
    [
        (Faiss, in_a_file("faiss")),
        (MilvusLite, in_a_file("milvus.db")),
        (EmbeddedChroma, in_a_file("chroma")),
        (EmbeddedChroma, in_a_collection),
        (ChromaServer, in_a_collection),
    ],
)
def test_the_trial_finds_a_new_copy_in_the_backend(tmp_path, monkeypatch, kind, keep):
    monkeypatch.setattr(mem0, "__version__", "3.0.0")
    with kind(tmp_path / "backend") as kit:
        memory = wrap(raw := kit.open(), ledger=tmp_path / "ledger")
        [checkup] = governor(memory).doctor()
        assert checkup.receipt.complete or "verified only after `quietus scrub`" in checkup.problem
        assert "untested_version" not in (memory.forget("ada").downstream_error or "")

        def answer_and_keep(messages, model=raw.llm, **options):
            keep(kit, raw, messages[-1]["content"])
            return model.generate_response(messages, **options)

        raw.llm = SimpleNamespace(generate_response=answer_and_keep)
        [checkup] = governor(memory).doctor()
        assert re.search("keeps erased text in .*summaries", checkup.problem or "")
        assert "untested_version" in memory.forget("bob").downstream_error


def unverifiable(folder, monkeypatch, version):
    monkeypatch.setattr(mem0, "__version__", version)
    raw = open_mem0(folder)
    del raw._entity_store
    return raw


def test_wrap_warns_once_if_nothing_can_be_verified(tmp_path, monkeypatch, caplog):
    wrap(open_mem0(tmp_path / "tested"), ledger=tmp_path / "ledger")
    assert "can be verified" not in caplog.text
    caplog.clear()
    for name in "ab":
        memory = wrap(unverifiable(tmp_path / name, monkeypatch, "4.0.0"), ledger=tmp_path / "ledger")
    [warning] = caplog.messages
    assert warning.startswith(
        "No erasure from the store mem0 can be verified. Quietus cannot find the history"
    )
    assert governor(memory).forget("ada").verdict == "unknown"
