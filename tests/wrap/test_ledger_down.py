"""Reads go on while the ledger is down, writes are refused, and a loss is no outage."""

import socket
import sqlite3
import time
from contextlib import closing

import pytest

from kit.mem0 import open_mem0
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts
from quietus.ledger import LedgerUnavailableError
from quietus.ledger.keys.keyring import complete_keyrings
from quietus.wrap import governor, install, wrap

pytestmark = pytest.mark.slow


def found(memory):
    return [row["memory"] for row in memory.search("tea", filters={"user_id": "u1"})["results"]]


@pytest.fixture
def memory(tmp_path):
    memory = open_mem0(tmp_path / "mem0")
    memory.add("tea", user_id="u1", infer=False)
    return memory


@pytest.fixture
def unreachable(tmp_path):
    (keys := tmp_path / "keys").mkdir()
    complete_keyrings(keys, {})
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"postgresql://quietus@127.0.0.1:{unheard.getsockname()[1]}/quietus?keys={keys}"


def test_a_server_that_is_down_stops_writes_and_no_read(memory, unreachable):
    for _ in range(3):
        with governor(wrapped := wrap(wrap(memory, ledger=unreachable))):
            assert found(wrapped) == ["tea"]
            assert wrapped.search("tea", subject_id="u1")
            with pytest.raises(LedgerUnavailableError):
                wrapped.add("coffee", user_id="u1", infer=False)
            with pytest.raises(LedgerUnavailableError):
                wrapped.forget("u1")
    assert found(memory) == ["tea"]


def test_install_goes_on_without_the_ledger(tmp_path, unreachable):
    with install(ledger=unreachable):
        memory = open_mem0(tmp_path / "mem0")
    with governor(memory):
        assert found(memory) == []
        with pytest.raises(LedgerUnavailableError):
            memory.add("tea", user_id="u1", infer=False)


def test_a_locked_folder_stops_no_read_and_is_used_once_it_is_free(memory, tmp_path):
    Governor(folder := tmp_path / "ledger").close()
    with closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        wrapped = wrap(memory, ledger=folder)
        assert found(wrapped) == ["tea"]
        with pytest.raises(LedgerUnavailableError, match="locked"):
            wrapped.add("coffee", user_id="u1", infer=False)
    assert any(governor(wrapped).store_set.open_if_up() for _ in backoff_attempts(time.monotonic() + 60))
    wrapped.add("coffee", user_id="u1", infer=False)
    assert wrapped.forget("u1").complete


def test_a_ledger_that_has_lost_its_key_is_refused_at_once(memory, tmp_path):
    Governor(tmp_path / "made").close()
    (lost := (tmp_path / "made").rename(tmp_path / "lost")).joinpath("root.key").unlink()
    with pytest.raises(LedgerUnavailableError, match="has lost"):
        wrap(memory, ledger=lost)
