"""On real pgvector: its files and dumps, its keyword search, and replicas that share it."""

import multiprocessing
import random
import re
import subprocess
import time
from contextlib import contextmanager

import psycopg
import pytest

from kit.backends.pgvector import Pgvector, server
from kit.backends.programs import installed
from kit.files.traces import DenseVectors, Search, secret
from kit.mem0 import open_mem0, pgvector
from kit.postgres import granted
from kit.sealing import comparable, found, remember, texts
from kit.servers.databases import new_database
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import LedgerUnavailableError, SealedStoreError, governor, wrap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture
def kit(tmp_path):
    with Pgvector(tmp_path / "backend") as kit:
        yield kit


def eventually(holds):
    return any(holds() for _ in backoff_attempts(time.monotonic() + 20))


def is_refused(call):
    try:
        call()
    except SealedStoreError:
        return True
    return False


def test_no_word_reaches_a_file_or_a_dump_and_the_dump_restores_without_the_erased(kit, ledger, tmp_path):
    raw, rng = kit.open(), random.Random(1)
    raw.embedding_model = DenseVectors()
    raw.db.connection.execute("PRAGMA synchronous = OFF")
    memory, users = wrap(raw, ledger=ledger, seal=True), [f"user{at}" for at in range(100)]
    live, words = {user: {} for user in users}, [secret(f"sealed {at}") for at in range(3_000)]
    for word in words:
        own, action = live[user := rng.choice(users)], rng.random()
        if action < 0.7 or not own:
            own[remember(memory, user, f"Keeps {word}", infer=action < 0.1)] = f"Keeps {word}"
        elif action < 0.85:
            memory.update(key := rng.choice([*own]), text := f"Now keeps {word}")
            own[key] = text
        else:
            memory.delete(key := rng.choice([*own]))
            del own[key]
    assert found(memory, "user0", max(live["user0"].values()))[0] == max(live["user0"].values())
    kit.settle(raw)
    programs, dump = installed("postgres") / "bin", kit.folder / "dump.sql"
    subprocess.run([programs / "pg_dump", "-t", kit.collection, "-f", dump, server().url], check=True)
    assert not Search(kit, words, []).files()
    ids = [key for own in live.values() for key in own]
    assert {path.name for path in Search(kit, ids[:50], []).files()} >= {"dump.sql", "history.db"}

    assert memory.forget("user0").complete
    with new_database(server().url) as restored:
        load = [programs / "psql", "-q", "-v", "ON_ERROR_STOP=1", "-c", "CREATE EXTENSION vector", "-f", dump]
        subprocess.run([*load, restored.conninfo], check=True, capture_output=True)
        old = open_mem0(tmp_path / "restored", vectors=pgvector(restored.text, kit.collection))
        again = wrap(old, ledger=ledger, seal=True)
        expected = {user: sorted(own.values()) for user, own in live.items()} | {"user0": []}
        assert {user: texts(again, user) for user in users} == expected
        assert governor(again).recheck("user0").stores[0].copies[0].found_before == len(live["user0"])
        with psycopg.connect(restored.conninfo) as connection:
            query = f"SELECT count(*) FROM {kit.collection} WHERE payload->>'user_id' = 'user0'"
            assert connection.execute(query).fetchone() == (0,)
        governor(again).close()
        old.vector_store.connection_pool.close()


def test_the_keyword_boost_is_as_it_is_unsealed(kit, ledger):
    raw = kit.open()
    raw.embedding_model = DenseVectors()
    for text in ("Bees make honey", "I keep bees, and more BEES.", "Honey in my tea", "Ich mag Käse"):
        remember(raw, "ada", text)

    def answers():
        queries = ("bees", "honey tea", "Käse", "?", "wasps")
        return comparable([raw.search(each, filters={"user_id": "ada"}, explain=True) for each in queries])

    before, keeper = answers(), governor(wrap(raw, ledger=ledger, seal=True))
    assert re.search(r"'bm25_score': 0\.0*[1-9]", repr(before))
    assert answers() == before
    keeper.seal()
    assert answers() == before


def test_other_replicas_are_stopped_or_convert_their_own_history(kit, ledger, tmp_path):
    first, running, stopped = (kit.open(history=tmp_path / f"{name}.db") for name in "abc")
    old = wrap(running, ledger=ledger)
    key = remember(old, "ada", "Likes tea")
    keeper = governor(wrap(first, ledger=ledger, seal=True))
    assert is_refused(lambda: remember(old, "ada", "Likes rum"))
    assert eventually(lambda: is_refused(lambda: texts(old, "ada")))

    def is_sealed(replica):
        return "quietus1:" in "".join(replica.db.connection.iterdump())

    new = wrap(running, ledger=ledger, seal=True)
    with governor(later := wrap(stopped, ledger=ledger, seal=True)):
        other = remember(later, "bob", "Likes rum")
    keeper.seal()
    assert eventually(lambda: is_sealed(running))
    assert new.history(key)[0]["new_memory"] == "Likes tea"
    assert keeper.unseal()[0].other_instances
    assert eventually(lambda: not is_sealed(running))
    assert is_sealed(stopped)
    restarted = wrap(kit.open(history=tmp_path / "c.db"), ledger=ledger)
    assert restarted.history(other)[0]["new_memory"] == "Likes rum"
    assert keeper.unseal(dry_run=True)[0].other_instances == ()


def read_on_request(folder, settings, ledger, pipe):
    memory = wrap(open_mem0(folder, vectors=settings), ledger=ledger, seal=True)
    while text := pipe.recv():
        pipe.send(remember(memory, "ada", text) if text != "read" else found(memory, "ada", "likes"))


def test_another_process_drops_the_key_and_writes_under_the_new_one(kit, location, tmp_path):
    memory = wrap(raw := kit.open(), ledger=location, seal=True)
    remember(memory, "ada", "Likes tea")
    ours, theirs = multiprocessing.Pipe()
    arguments = (tmp_path / "other", kit.config(), location, theirs)
    (child := multiprocessing.get_context("fork").Process(target=read_on_request, args=arguments)).start()

    def ask(text):
        ours.send(text)
        assert ours.poll(60)
        return ours.recv()

    try:
        assert ask("read") == ["Likes tea"]
        kit.sql(f"CREATE TABLE backup_{kit.collection} AS SELECT * FROM {kit.collection}")
        memory.forget("ada")
        kit.sql(f"INSERT INTO {kit.collection} SELECT * FROM backup_{kit.collection} ON CONFLICT DO NOTHING")
        assert eventually(lambda: ask("read") == [])
        governor(memory).readmit("ada")
        ask("Likes rum")
        assert found(raw, "ada", "likes") == ["Likes rum"]
    finally:
        child.kill()
        child.join()


def test_while_the_ledger_is_down_only_cached_keys_open(raw, tmp_path_factory):
    from kit.postgres import tenants

    with new_database(server().url) as database, tenants(tmp_path_factory) as new_tenant:
        memory = wrap(raw, ledger=new_tenant(database.text), seal=True)
        for user in "ada", "bob":
            remember(memory, user, "Likes tea")
        governor(memory).close()
        assert found(memory, "ada", "tea") == ["Likes tea"]
        with refusing_connections(database):
            assert found(memory, "ada", "tea") == ["Likes tea"]
            with pytest.raises(LedgerUnavailableError):
                texts(memory, "bob")
        governor(memory).close()


@contextmanager
def refusing_connections(database):
    name = psycopg.conninfo.conninfo_to_dict(database.conninfo)["dbname"]
    with psycopg.connect(server().url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        try:
            yield
        finally:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


def test_an_applications_role_can_seal(raw, new_tenant, application_role):
    memory = wrap(raw, ledger=granted(new_tenant(), application_role), seal=True)
    remember(memory, "ada", "Likes tea")
    assert memory.forget("ada").sealing.key == "destroyed"
