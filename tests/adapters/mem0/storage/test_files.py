import os
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from quietus.adapters.mem0 import files


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_the_search_sees_a_deleted_row_until_the_file_is_rewritten(tmp_path, journal):
    path, ids = tmp_path / "history.db", [str(uuid.uuid4()) for _ in range(3)]
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA secure_delete = OFF")
        connection.execute("CREATE TABLE history (kind, id)")
        connection.executemany("INSERT INTO history VALUES ('memory', ?)", [(each,) for each in ids])
        for each in ids:
            connection.execute("DELETE FROM history WHERE id = ?", (each,))
            assert files.holds(path, {each})
            files.vacuum(path)
            assert not files.holds(path, {each})
        rewritten = path.stat().st_mtime_ns
        files.vacuum(path)
        assert path.stat().st_mtime_ns == rewritten


def test_a_journal_that_comes_and_goes_fails_no_rewrite_and_no_search(tmp_path):
    path, done = tmp_path / "history.db", threading.Event()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE history (id)")

    def flicker():
        while not done.is_set():
            (journal := tmp_path / "history.db-wal").touch()
            os.sched_yield()
            journal.unlink(missing_ok=True)
            os.sched_yield()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(flicker)
        try:
            for _ in range(1000):
                files.vacuum(path)
                assert not files.holds(path, {str(uuid.uuid4())})
        finally:
            done.set()
