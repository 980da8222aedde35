import pytest

from kit.mem0 import open_mem0
from quietus.wrap import wrap


@pytest.fixture
def raw(tmp_path):
    return open_mem0(tmp_path / "mem0")


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
def memory(raw, ledger):
    return wrap(raw, ledger=ledger, seal=True)
