"""Vector backends that skip an id, index late, or keep files while their settings name a server."""

from types import SimpleNamespace

import pytest
from qdrant_client import QdrantClient

from kit.mem0 import files_holding, open_mem0
from quietus.adapters.inference import store_for
from quietus.wrap import governor, wrap

SECRET, JANE = "zanzibar", "cn=jane,ou=eng"


class Honest:
    def __init__(self):
        self.rows, self.on_insert = {}, lambda: None

    def insert(self, vectors, ids, payloads):
        self.rows.update(_rows(ids, payloads))
        self.on_insert()

    def delete(self, vector_id):
        self.rows.pop(vector_id, None)

    def get(self, vector_id):
        return self.indexed().get(vector_id)

    def list(self, filters=None, top_k=100):
        return [[row for row in self.indexed().values() if self.matches(row, filters or {})][:top_k]]

    def search(self, query, vectors, top_k=5, filters=None):
        return self.list(filters, top_k)[0]

    def keyword_search(self, query, top_k=5, filters=None):
        return None

    def indexed(self):
        return dict(self.rows)

    def matches(self, row, filters):
        return filters.items() <= row.payload.items()


class Tags(Honest):
    """Splits a stored id at its commas, as Redis does a tag."""

    def matches(self, row, filters):
        return all(value in row.payload.get(key, "").split(",") for key, value in filters.items())


class Late(Honest):
    """As OpenSearch between refreshes: every read is a search, and so is the first half of a delete."""

    def __init__(self):
        super().__init__()
        self.refresh()

    def refresh(self):
        self.refreshed = dict(self.rows)

    def indexed(self):
        return self.refreshed

    def delete(self, vector_id):
        if vector_id in self.refreshed:
            del self.rows[vector_id]


def _rows(ids, payloads):
    return {i: SimpleNamespace(id=i, payload=p, score=1.0) for i, p in zip(ids, payloads, strict=True)}


@pytest.fixture
def on(tmp_path):
    def open_on(kind, provider="opensearch"):
        raw = open_mem0(tmp_path / "mem0")
        raw.config.vector_store.provider, raw.config.vector_store.config.path = provider, None
        raw.vector_store, raw._entity_store = kind(), kind()
        return raw

    return open_on


def add(memory, user_id, text=SECRET):
    return memory.add(text, user_id=user_id, infer=False)["results"][0]["id"]


def add_entity(raw, user_id, key="e1"):
    raw._entity_store.insert(None, [key], [{"user_id": user_id, "data": SECRET, "linked_memory_ids": []}])


def users_in(raw):
    stores = raw.vector_store, raw._entity_store
    return {row.payload["user_id"] for store in stores for row in store.rows.values()} - {"quietuscontrol"}


def refresh(raw):
    raw.vector_store.refresh()
    raw._entity_store.refresh()


def test_an_honest_backend_is_verified_in_one_call(on, ledger):
    raw = on(Honest)
    memory = wrap(raw, ledger=ledger)
    add(memory, "ada")
    erased, stranger = memory.forget("ada"), memory.forget("nobody")
    assert (erased.complete, erased.data_found) == (True, True)
    assert (stranger.complete, stranger.data_found) == (True, False)
    assert governor(memory).recheck("ada").verdict == "verified"
    assert memory.forget("ada").complete
    assert (raw.vector_store.rows, raw._entity_store.rows) == ({}, {})


def test_a_control_row_bears_the_id_and_shows_in_no_read(on, ledger):
    raw, seen = on(Honest), {}
    memory = wrap(raw, ledger=ledger)
    add(memory, "bob")

    def look():
        scope = {"user_id": "ada"}
        seen["stored"] = [row.payload["data"] for row in raw.vector_store.list(scope)[0]]
        seen["read"] = raw.get_all(filters=scope)["results"] + raw.search("quietus", filters=scope)["results"]
        seen["everyone"] = governor(memory).store_set.choose().store.everyone(0)

    raw.vector_store.on_insert = look
    memory.forget("ada", dry_run=True)
    assert seen == {}
    receipt = memory.forget("ada")
    assert seen == {"stored": [""], "read": [], "everyone": {"bob"}}
    assert not any(copy.found_before for copy in receipt.stores[0].copies)
    assert [event.type for event in governor(memory).timeline("ada")] == ["fence", "receipt"]


def test_what_a_listing_misses_is_deleted_and_never_verified(on, ledger, tmp_path):
    raw = on(Tags, "redis")
    add(raw, JANE, f"older {SECRET}")
    memory = wrap(raw, ledger=ledger)
    add(memory, JANE)
    add_entity(raw, JANE)
    add(memory, "cn=jane", "tea")
    receipt = memory.forget(JANE, timeout=1.5)
    assert (receipt.verdict, receipt.stores[0].copies[0].found_before) == ("unknown", 1)
    assert "unproven_listing" in receipt.downstream_error
    assert users_in(raw) == {"cn=jane"}
    assert files_holding(tmp_path, SECRET) == []


def test_an_id_that_cannot_be_listed_neither_blocks_nor_joins_anothers_erasure(on, ledger):
    raw = on(Tags, "redis")
    memory = wrap(raw, ledger=ledger)
    add(memory, JANE)
    add(memory, "cn=jane")
    assert memory.forget("cn=jane").complete
    assert users_in(raw) == {JANE}


@pytest.mark.slow
@pytest.mark.parametrize("older", [False, True], ids=["alone", "beside an indexed memory"])
def test_a_memory_that_is_not_indexed_yet_is_verified_only_once_it_is_gone(on, ledger, tmp_path, older):
    raw = on(Late)
    memory = wrap(raw, ledger=ledger)
    if older:
        add(memory, "ada", f"older {SECRET}")
        refresh(raw)
    add(memory, "ada")
    for _ in range(2):  # The first cannot see the memory, and the second cannot see that it has gone.
        assert not memory.forget("ada", timeout=2).complete
        refresh(raw)
    receipt = memory.forget("ada", timeout=2)
    assert receipt.complete, receipt.downstream_error
    assert users_in(raw) == set()
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.slow
def test_a_control_row_that_is_indexed_late_counts_for_the_next_attempt(on, ledger):
    raw = on(Late)
    memory = wrap(raw, ledger=ledger)
    assert memory.forget("ada", timeout=2).verdict == "unknown"
    refresh(raw)
    assert not any(copy.found for copy in memory.forget("ada", dry_run=True).stores[0].copies)
    receipt = memory.forget("ada", timeout=2)
    assert (receipt.complete, receipt.data_found, users_in(raw)) == (True, False, set())


@pytest.mark.slow
def test_a_control_row_from_before_the_last_add_proves_nothing(on, ledger):
    raw = on(Late)
    memory = wrap(raw, ledger=ledger)
    memory.forget("ada", timeout=2)
    refresh(raw)
    governor(memory).readmit("ada")
    add(memory, "ada")
    assert not memory.forget("ada", timeout=2).complete


@pytest.mark.slow
def test_an_entity_that_is_not_indexed_yet_is_not_covered_by_an_earlier_erasure(on, ledger):
    raw = on(Late)
    raw.vector_store.indexed = lambda: dict(raw.vector_store.rows)
    raw.vector_store.delete = lambda vector_id: raw.vector_store.rows.pop(vector_id)
    add_entity(raw, "ada")
    add_entity(raw, "bob", "e2")
    refresh(raw)
    memory = wrap(raw, ledger=ledger)
    memory.forget("ada", timeout=1)
    refresh(raw)
    governor(memory).readmit("ada")
    add(memory, "ada")
    add_entity(raw, "ada", "e3")
    assert not memory.forget("ada", timeout=2).complete


def test_qdrant_is_on_a_server_if_its_client_is_though_the_settings_have_a_path(raw):
    raw.vector_store.client = QdrantClient(url="http://127.0.0.1:9", check_compatibility=False)
    assert "database_server_storage" in store_for(raw).not_covered


class Chroma:
    def __init__(self, folder, url=None):
        self._folder, self._server = folder, SimpleNamespace(**({"_api_url": url} if url else {}))

    def get_settings(self):
        return SimpleNamespace(is_persistent=True, persist_directory=str(self._folder))


@pytest.mark.parametrize("provider", ["chroma", "faiss", "langchain", "milvus", "qdrant", "a new one"])
def test_a_host_in_the_settings_does_not_put_a_backend_on_a_server(on, ledger, provider):
    raw = on(Honest, provider)
    raw.config.vector_store.config.host = "localhost"
    receipt = wrap(raw, ledger=ledger).forget("ada")
    assert receipt.verdict == "unknown"
    assert "unscrubbed_files" in receipt.downstream_error
    assert "database_server_storage" not in receipt.not_covered


@pytest.mark.slow
@pytest.mark.parametrize(("url", "verdict"), [(None, "still_present"), ("http://127.0.0.1:9", "verified")])
def test_the_live_client_says_whether_there_are_files_to_search(on, ledger, tmp_path, url, verdict):
    raw = on(Honest, "chroma")
    raw.config.vector_store.config.host = "localhost"
    raw.vector_store.client = Chroma(tmp_path / "chroma", url)
    memory = wrap(raw, ledger=ledger)
    (tmp_path / "chroma").mkdir()
    (tmp_path / "chroma/queue").write_text(f"row {add(memory, 'ada')}")
    assert memory.forget("ada", timeout=1).verdict == verdict
