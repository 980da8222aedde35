"""Versions of Mem0 that nobody has tested: copies of the real one, renumbered and changed."""

import importlib.util
import re
import shutil
from pathlib import Path

import mem0
import pytest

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


@pytest.mark.parametrize("version", ["2.0.21", "2.1.1", "2.3.0", "2.20.1", "2.2.2rc1", "nightly"])
def test_a_version_outside_the_tested_ranges_is_not_verified(tmp_path, monkeypatch, version):
    monkeypatch.setattr(mem0, "__version__", version)
    receipt = wrap(open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger").forget("ada")
    assert receipt.verdict == "unknown"
    assert f"untested_version: Quietus has not been tested with mem0ai {version}" in receipt.downstream_error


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
