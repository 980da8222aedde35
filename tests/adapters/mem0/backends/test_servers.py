"""What is particular to each database server: reads that Mem0 gets wrong, and scrubs that can fall short."""

import threading
import uuid
from contextlib import contextmanager

import psycopg
import pytest

from kit.backends import mongodb, pgvector
from kit.backends.opensearch import OpenSearch
from kit.backends.redis import Redis
from kit.files.traces import Search, secret
from kit.mem0 import open_mem0
from kit.mem0 import pgvector as pgvector_settings
from quietus.adapters.calls import Call, Effect
from quietus.adapters.inference import store_for
from quietus.adapters.mem0.backends.servers import ScrubIncomplete
from quietus.wrap import wrap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]  # The first run installs the servers.
DEAD_ROWS, LOG, SNAPSHOTS = "database_dead_rows", "database_write_ahead_log", "database_snapshots"


@contextmanager
def opened(kind, tmp_path):
    with kind(tmp_path / "backend") as kit:
        kit.raw, kit.word = kit.open(), secret(kit.collection)
        yield kit


def put(kit, user, text, *, store=None, key=None, **more):
    """Store a row past Quietus, and return its id."""
    key, vector = key or str(uuid.uuid4()), kit.raw.embedding_model.embed(text)
    payload = {"user_id": user, "data": text, "hash": "0", **more}
    (store or kit.raw.vector_store).insert(vectors=[vector], ids=[key], payloads=[payload])
    return key


def users(kit):
    kit.settle(kit.raw)
    return sorted(row["user_id"] for row in kit.rows(kit.raw).values())


def places(kit):
    """Return the names for the files that hold the kit's word."""
    kit.settle(kit.raw)
    return {kit.kept_as(path) for path in Search(kit, [kit.word], []).files()}


@pytest.mark.parametrize("kind", [mongodb.MongoDB, OpenSearch, Redis], ids=lambda kind: kind.name)
def test_a_forget_takes_exactly_the_subjects_rows_and_any_control_rows(kind, tmp_path, ledger):
    others = ["cn=jane", "CN=Jane,ou=eng", "ou=eng", "x" * 299]
    with opened(kind, tmp_path) as kit:
        memory = wrap(kit.raw, ledger=ledger)
        for user in others:
            memory.add("Likes tea", user_id=user, infer=False)
        for subject in ("cn=jane,ou=eng", "x" * 300):
            added = memory.add("Writes ```code```", user_id=subject, infer=False)["results"][0]["id"]
            put(kit, subject, "Jane", store=kit.raw.entity_store, linked_memory_ids=[added])
            put(kit, subject, "", hash="quietus-control")
            put(kit, "quietuscontrol", "", store=kit.raw.entity_store, hash="quietus-control")

            receipt = memory.forget(subject)

            assert receipt.verdict == "verified", receipt.downstream_error
            assert users(kit) == sorted(others)


@pytest.mark.parametrize("kind", [mongodb.MongoDB, OpenSearch, Redis], ids=lambda kind: kind.name)
def test_erasing_one_memory_unlinks_it_and_leaves_the_others(kind, tmp_path, ledger):
    with opened(kind, tmp_path) as kit:
        memory = wrap(kit.raw, ledger=ledger)
        gone, kept = (memory.add(each, user_id="ada", infer=False)["results"][0]["id"] for each in "ab")
        entity = put(kit, "ada", "Oslo", store=kit.raw.entity_store, linked_memory_ids=[gone, kept])

        assert memory.forget_memory(gone).verdict == "verified"

        kit.settle(kit.raw)
        assert kit.rows(kit.raw).keys() == {kept, entity}
        assert kit.rows(kit.raw)[entity]["linked_memory_ids"] == [kept]


class TestPgvector:
    @pytest.fixture
    def kit(self, tmp_path):
        with opened(pgvector.Pgvector, tmp_path) as kit:
            for number in range(5):
                put(kit, "ada", f"{number} {kit.word}")
            yield kit

    @pytest.fixture
    def store_as(self, kit, tmp_path):
        """Opens the collection with other settings in the URL."""
        stores = []

        def open_as(settings):
            vectors = pgvector_settings(f"{pgvector.server().url}?{settings}", kit.collection)
            stores.append(store_for(open_mem0(tmp_path / "other", vectors=vectors)))
            return stores[-1]

        yield open_as
        for store in stores:
            kit.close(store.client)

    @pytest.fixture
    def impatient(self, store_as):
        return store_as("options=-c%20lock_timeout%3D300")

    @pytest.fixture
    def login(self, kit):
        kit.sql(f"CREATE ROLE {kit.collection} LOGIN; GRANT SELECT ON {kit.collection} TO {kit.collection}")
        return f"user={kit.collection}"

    @pytest.mark.parametrize("others", [0, 3])
    def test_a_scrub_removes_the_planners_samples_too(self, kit, others):
        for _ in range(others):
            put(kit, "bob", "Likes tea")
        kit.sql(f"ANALYZE {kit.collection}; DELETE FROM {kit.collection} WHERE payload->>'user_id' = 'ada'")
        samples = f"SELECT 1 FROM pg_stats WHERE strpos(histogram_bounds::text, '{kit.word[:12]}') > 0"
        assert kit.sql(samples)

        store_for(kit.raw).scrub()

        assert not kit.sql(samples)
        assert places(kit) == {LOG}
        assert users(kit) == ["bob"] * others

    def test_a_scrub_fails_while_an_old_snapshot_sees_the_rows(self, kit, impatient):
        with psycopg.connect(pgvector.server().url) as reader:
            reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            kit.sql(f"DELETE FROM {kit.collection}")
            with pytest.raises(ScrubIncomplete, match="older transaction"):
                impatient.scrub()
        assert DEAD_ROWS in places(kit)
        impatient.scrub()
        assert DEAD_ROWS not in places(kit)

    def test_a_scrub_fails_if_the_rewrite_has_kept_dead_rows(self, kit, impatient):
        """No session shows what a standby needs, so only the rewritten table can tell."""
        with standby_feedback(kit):
            kit.sql(f"DELETE FROM {kit.collection}")
            with pytest.raises(ScrubIncomplete, match="replication slot"):
                impatient.scrub()
            assert DEAD_ROWS in places(kit)

    def test_a_scrub_gives_up_on_a_lock_and_leaves_the_pool_as_it_was(self, kit, impatient):
        with psycopg.connect(pgvector.server().url) as reader:
            reader.execute(f"LOCK {kit.collection} IN ACCESS SHARE MODE")
            with pytest.raises(ScrubIncomplete, match="locked"):
                impatient.scrub()
        for _ in range(3):
            with impatient.client.vector_store.connection_pool.connection() as connection:
                assert not connection.autocommit
                assert connection.execute("SHOW lock_timeout").fetchone() == ("300ms",)

    def test_a_scrub_fails_for_a_login_that_does_not_own_the_table(self, store_as, login):
        with pytest.raises(ScrubIncomplete, match="Scrub as its owner"):
            store_as(login).scrub()

    def test_only_the_databases_owner_claims_the_dead_rows(self, kit, store_as, login):
        kit.sql(f"ALTER TABLE {kit.collection} OWNER TO {kit.collection}")
        store = store_as(login)
        store.scrub()
        assert store.scrub_plan().removes == ("database_index_files",)
        assert "pg_statistic" in store.scrub_plan().remains[DEAD_ROWS]
        assert DEAD_ROWS in store_for(kit.raw).scrub_plan().removes


@contextmanager
def standby_feedback(kit):
    """Hold back PostgreSQL's clean-up with a replication slot, as a standby that has gone away does."""
    kit.sql(f"SELECT pg_create_physical_replication_slot('{kit.collection}', true)")
    ((lsn, xid),) = kit.sql("SELECT pg_current_wal_flush_lsn()::text, txid_current()")
    standby = psycopg.pq.PGconn.connect(f"{pgvector.server().url}?replication=true".encode())
    try:
        standby.exec_(f"START_REPLICATION SLOT {kit.collection} {lsn}".encode())
        standby.put_copy_data(b"h" + bytes(8) + xid.to_bytes(4) + bytes(12))
        standby.flush()
        while not kit.sql("SELECT 1 FROM pg_replication_slots WHERE xmin IS NOT NULL"):
            pass
        standby.finish()
        yield
    finally:
        standby.finish()
        while kit.sql("SELECT 1 FROM pg_replication_slots WHERE active"):
            pass
        kit.sql(f"SELECT pg_drop_replication_slot('{kit.collection}')")


class TestOpenSearch:
    @pytest.fixture
    def kit(self, tmp_path):
        with opened(OpenSearch, tmp_path) as kit:
            yield kit

    def test_both_documents_of_an_insert_that_was_sent_twice_are_deleted(self, kit, ledger):
        memory = wrap(kit.raw, ledger=ledger)
        put(kit, "ada", "Likes tea", key=memory.add("Likes tea", user_id="ada")["results"][0]["id"])
        assert memory.forget("ada").verdict == "verified"
        assert users(kit) == []

    def test_a_server_that_refuses_a_refresh_counts_as_untested(self, kit, ledger):
        from opensearchpy import AuthorizationException
        from opensearchpy.client import IndicesClient

        def refuse(*_, **__):
            raise AuthorizationException(403, "security_exception")

        put(kit, "ada", "Likes tea")
        kit.stand_in(IndicesClient, refresh=refuse)
        assert store_for(kit.raw).scrub_plan() is None
        assert wrap(kit.raw, ledger=ledger).forget("ada", timeout=3).verdict == "unknown"

    def test_a_failed_read_is_not_an_empty_one(self, kit, ledger):
        memory = wrap(kit.raw, ledger=ledger)
        put(kit, "ada", "Likes tea")
        kit.client.indices.close(index=kit.collection)
        assert memory.forget("ada", timeout=5).verdict != "verified"

    def test_a_scrub_merges_a_segment_with_few_deletes_while_others_write(self, kit, ledger):
        put(kit, "ada", kit.word)
        kept = {put(kit, "bob", f"Likes tea {number}") for number in range(40)}
        kit.settle(kit.raw)
        kit.client.indices.flush(index=kit.indexes)
        wrap(kit.raw, ledger=ledger).forget("ada")
        assert DEAD_ROWS in places(kit)
        done = threading.Event()

        def write():
            while not done.wait(0.5):
                kept.add(put(kit, "bob", "Likes coffee"))
                kit.client.index(index=kit.collection, id="busy", body={"id": "busy"})
                kit.client.delete(index=kit.collection, id="busy")

        (writer := threading.Thread(target=write)).start()
        try:
            store_for(kit.raw).scrub()
        finally:
            done.set()
            writer.join()

        assert places(kit) == set()
        assert kit.rows(kit.raw).keys() == kept
        assert "expunge" not in str(kit.client.indices.get_settings(index=kit.indexes))


class TestMongoDB:
    @pytest.fixture
    def kit(self, tmp_path):
        with opened(mongodb.MongoDB, tmp_path) as kit:
            kit.memories = kit.database[kit.collection]
            yield kit

    def test_no_query_of_a_forget_names_the_subject(self, kit, ledger):
        memory = wrap(kit.raw, ledger=ledger)
        memory.add(f"Keeps {kit.word}", user_id=kit.word, infer=False)
        kit.database.command("profile", 2)
        assert memory.forget(kit.word).verdict == "verified"
        queries = str(list(kit.database["system.profile"].find()))
        assert "'op': 'remove'" in queries
        assert kit.word not in queries

    def test_a_scrub_keeps_the_options_and_every_index(self, kit):
        put(kit, "bob", "Likes tea")
        kit.database.command("collMod", kit.collection, validator={"payload": {"$exists": True}})
        kit.memories.create_index(
            "payload.hash", unique=True, partialFilterExpression={"payload.user_id": "bob"}
        )
        kit.memories.create_index([("payload.data", "text")])

        def shape():
            indexes = kit.memories.index_information(), kit.memories.list_search_indexes()
            return kit.memories.options(), indexes, list(kit.memories.find())

        before = shape()
        store_for(kit.raw).scrub()
        assert shape() == before
        assert len(kit.memories.list_search_indexes()) == 2
        assert kit.database.list_collection_names() == [kit.collection]

    def test_a_write_during_the_copy_stops_the_scrub_and_is_kept(self, kit):
        from pymongo.collection import Collection

        put(kit, "bob", "Likes tea")
        create = Collection.create_search_index

        def write_meanwhile(collection, model):
            put(kit, "cyd", "Likes coffee")
            create(collection, model)

        kit.stand_in(Collection, create_search_index=write_meanwhile)
        with pytest.raises(ScrubIncomplete, match="changed while it was copied"):
            store_for(kit.raw).scrub()
        assert kit.memories.count_documents({}) == 3
        assert kit.database.list_collection_names() == [kit.collection]

    def test_a_forget_drops_the_copy_that_a_killed_scrub_left(self, kit, ledger):
        memory = wrap(kit.raw, ledger=ledger)
        for user in ("ada", "bob"):
            memory.add("Likes tea", user_id=user)
        kit.memories.aggregate([{"$out": (draft := f"{kit.collection}_quietus_scrub")}])
        assert memory.forget("ada").verdict == "verified"
        assert draft not in kit.database.list_collection_names()
        assert users(kit) == ["bob"]


class TestRedis:
    @pytest.fixture
    def kit(self, tmp_path):
        with opened(Redis, tmp_path) as kit:
            settings = kit.client.config_get("save")
            yield kit
            kit.client.config_set("save", settings["save"])

    def test_a_delete_all_is_known_to_reach_every_id_that_shares_its_tag(self, kit):
        for user in ("ada", "Ada", "bob,ada", "adam"):
            put(kit, user, "Likes tea")
        store = store_for(kit.raw)
        reached = store.reach(Call("delete_all", Effect.DELETE_SUBJECT, selection={"user_id": "ada"}))
        assert set(reached.values()) == {"ada", "Ada", "bob,ada"}

    def test_a_collection_whose_name_goes_on_from_ours_is_left_alone(self, kit, ledger):
        keys = [f"mem0:{kit.collection}{rest}:1" for rest in ("_old", ":old")]
        for key in keys:
            kit.client.hset(key, mapping={"memory_id": "1", "user_id": "ada", "memory": "Likes tea"})
        assert wrap(kit.raw, ledger=ledger).forget("ada").verdict == "verified"
        assert kit.client.exists(*keys) == 2

    def test_a_scrub_saves_no_snapshot_where_they_are_turned_off_and_claims_none(self, kit):
        key = put(kit, "ada", kit.word)
        assert places(kit) == {LOG, SNAPSHOTS}
        kit.raw.vector_store.delete(key)
        kit.client.config_set("save", "")
        (store := store_for(kit.raw)).scrub()
        assert places(kit) == {SNAPSHOTS}
        assert store.scrub_plan().removes == (LOG,)
        assert SNAPSHOTS in store.scrub_plan().remains
