"""The search of an embedded backend's files for ids, text and vectors."""

import json
import pickle
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pytest

from quietus.adapters.calls import ObjectId
from quietus.adapters.copies import Doubt, SubjectQuery
from quietus.adapters.mem0.backends import traces

KEY, OTHER = str(uuid.uuid4()), str(uuid.uuid4())
TEXT = 'Zoë "Z" Müller\nwohnt in Köln'
VECTOR = np.random.default_rng(0).normal(size=1536)
SINGLE = VECTOR.astype("f4")
LEFTOVERS = {
    "id": KEY.encode(),
    "text": TEXT.encode(),
    "part of the text": TEXT.encode()[-17:],
    "ascii json": json.dumps(TEXT).encode(),
    "json": json.dumps(TEXT, ensure_ascii=False).encode(),
    "float32": SINGLE.tobytes(),
    "half a vector": SINGLE[768:].tobytes(),
    "float64": VECTOR.tobytes(),
    "pickle": pickle.dumps(VECTOR.tolist()),
    "divided by its norm": (SINGLE / np.linalg.norm(SINGLE)).tobytes(),
    "as hnswlib scales it": (SINGLE * (1 / np.sqrt(np.cumsum(SINGLE * SINGLE)[-1]))).tobytes(),
}


def query_of(row=None, key=KEY):
    query = SubjectQuery("alice", None, 0, known={ObjectId("memory", key)})
    if row:
        traces.remember(query, {key: row}, {key: VECTOR} if key == KEY else {}, normalised=True)
    return query


@pytest.mark.parametrize("name", LEFTOVERS)
def test_a_leftover_is_found_at_any_offset_and_only_for_its_owner(tmp_path, name):
    paths = [tmp_path / str(offset) for offset in range(10)]
    for offset, path in enumerate(paths):
        path.write_bytes(b"\1" * offset + LEFTOVERS[name])
    (tmp_path / "empty").touch()
    queries = [query_of({"data": TEXT}), query_of({"data": "Somebody else's words"}, OTHER)]
    assert traces.holding(queries, traces.files_under(tmp_path), list) == [paths, []]


@pytest.mark.parametrize("name", LEFTOVERS)
def test_what_a_live_row_has_too_is_no_trace(tmp_path, name):
    (path := tmp_path / "file").write_bytes(LEFTOVERS[name])
    live = [traces.live_row(OTHER, {"data": TEXT, "source": KEY}, VECTOR)]
    assert traces.holding([query_of({"data": TEXT})], [path], lambda: live) == [[]]


def test_the_subjects_own_live_row_explains_nothing(tmp_path):
    (path := tmp_path / "file").write_bytes(KEY.encode())
    assert traces.holding([query_of()], [path], lambda: [traces.live_row(KEY, {"id": KEY})]) == [[path]]


def test_text_is_found_in_the_free_pages_of_sqlite_until_a_vacuum(tmp_path):
    text, path = " ".join(uuid.uuid4().hex for _ in range(400)), tmp_path / "rows.sqlite"
    query = query_of({"data": text})
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("CREATE TABLE rows AS SELECT ? AS text", (text,))
        connection.execute("DELETE FROM rows WHERE 1")
        assert text.encode() not in path.read_bytes()
        assert traces.holding([query], [path], list) == [[path]]
        connection.execute("VACUUM")
    assert traces.holding([query], [path], list) == [[]]


@pytest.mark.parametrize(
    ("row", "has_dead_rows", "doubt"),
    [
        (None, True, Doubt.UNSCRUBBED_FILES),
        ({"data": TEXT, "created_at": "1", "updated_at": "2"}, True, Doubt.UNSCRUBBED_FILES),
        ({"data": TEXT, "created_at": "1", "updated_at": "1"}, True, None),
        (None, False, None),
    ],
)
def test_a_clean_search_proves_nothing_of_text_that_was_never_seen(row, has_dead_rows, doubt):
    [result] = traces.find([query_of(row)], [], list, has_dead_rows=has_dead_rows)
    assert result.doubt == doubt
