import pytest

from kit.mem0 import open_mem0, shut
from quietus.wrap import wrap


@pytest.fixture
def raw(tmp_path):
    memory = open_mem0(tmp_path / "mem0")
    yield memory
    shut(memory)


@pytest.fixture
def memory(raw, tmp_path):
    return wrap(raw, ledger=tmp_path / "ledger")
