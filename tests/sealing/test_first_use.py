"""A conversion's first steps: it writes the marker, and has Mem0 make its entity collection."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.backends.faiss import Faiss
from kit.backends.pgvector import Pgvector, server
from kit.sealing import remember, texts
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import governor, wrap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def test_the_marker_never_writes_over_the_only_copy_of_a_faiss_collection(tmp_path, ledger):
    with Faiss(tmp_path / "backend") as kit:
        remember(raw := kit.open(), "ada", "Likes tea")
        [docstore], same_file = kit.folder.rglob(f"{kit.collection}.json"), tmp_path / "link"
        same_file.hardlink_to(docstore)
        before = docstore.read_bytes()
        wrap(raw, ledger=ledger, seal=True)
        assert same_file.read_bytes() == before != docstore.read_bytes()


def test_sealing_resumes_after_a_kill_that_left_faiss_an_empty_docstore(tmp_path, ledger):
    with Faiss(tmp_path / "backend") as kit:
        remember(raw := kit.open(), "ada", "Likes tea")
        assert raw.entity_store
        [docstore] = kit.folder.rglob("*_entities.json")
        docstore.write_bytes(b"")
        memory = wrap(kit.open(), ledger=ledger, seal=True)
        assert [(each.state, each.problem) for each in governor(memory).seal()] == [("sealed", None)]
        assert texts(memory, "ada") == ["Likes tea"]


def test_sealing_goes_on_if_the_application_makes_the_table_at_the_same_moment(tmp_path, ledger):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'"
    with Pgvector(tmp_path / "backend") as kit, ThreadPoolExecutor() as threads:
        remember(raw := kit.open(), "ada", "Likes tea")
        keeper = governor(wrap(raw, ledger=ledger, seal=True))
        with psycopg.connect(server().url) as application:
            application.execute(f"CREATE TABLE {kit.collection}_entities (LIKE {kit.collection})")
            reports = threads.submit(keeper.seal)
            assert any(kit.sql(waiting) for _ in backoff_attempts(time.monotonic() + 20))
        assert [(each.state, each.problem) for each in reports.result()] == [("sealed", None)]
