import random
import re
import sqlite3
from contextlib import closing

import pytest

from quietus.adapters.mem0 import files
from quietus.adapters.mem0.pages import SpareBytes

WORD = re.compile(rb"<[0-9]{5}>")


@pytest.mark.parametrize("auto_vacuum", ["NONE", "FULL"])
@pytest.mark.parametrize("secure_delete", ["ON", "OFF"])
def test_the_spare_bytes_have_all_that_the_file_has_of_deleted_rows(tmp_path, secure_delete, auto_vacuum):
    path, chance, live = tmp_path / "history.db", random.Random(1), []
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(
            f"PRAGMA page_size = 1024; PRAGMA auto_vacuum = {auto_vacuum}; PRAGMA synchronous = OFF;"
            f"PRAGMA secure_delete = {secure_delete}; CREATE TABLE history (id TEXT PRIMARY KEY, text)"
        )
        for batch in range(20):
            for word in (f"<{batch:02}{number:03}>" for number in range(40)):
                live.append(word)
                text = word * chance.choice([1, 5, 30, 140, 400])
                connection.execute("INSERT INTO history VALUES (?, ?)", (word, text))
            for _ in range(chance.randrange(len(live))):
                connection.execute(
                    "DELETE FROM history WHERE id = ?", (live.pop(chance.randrange(len(live))),)
                )
            spare = SpareBytes(files.handle(path))
            left = set(WORD.findall(path.read_bytes())) - {word.encode() for word in live}
            assert left <= set(WORD.findall(b"\0".join(spare)))
        assert spare.unzeroed == (secure_delete == "OFF")
