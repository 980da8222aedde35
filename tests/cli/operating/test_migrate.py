import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import psycopg
import pytest

from kit.servers.databases import new_database
from kit.stores import Store
from quietus.governance import SubjectForgottenError
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.location import PostgresUrl
from quietus.wrap import governor, wrap

slow = pytest.mark.slow


@pytest.fixture
def site(quietus, new_tenant, tmp_path):
    folder, store, url = tmp_path / "ledger", Store(), PostgresUrl.parse(new_tenant())
    client = wrap(store, ledger=folder)
    for subject in ("ada", "bob"):
        client.add("likes tea", user_id=subject)
    receipt = client.forget("ada")
    for name in ("signing.key", "root.key"):
        shutil.copy(folder / name, url.keys)
    return SimpleNamespace(
        folder=folder,
        store=store,
        client=client,
        ledger=governor(client).ledger,
        receipt=receipt,
        url=url,
        migrate=lambda to=url.text: quietus("migrate", "--ledger", folder, "--to", to, "--json"),
    )


@pytest.fixture
def own_database(site):
    with new_database(site.url.text) as site.url:
        yield


def assert_nothing_moved(site, ran, words):
    assert (ran.status, words in ran.json["error"]["message"]) == (1, True), ran
    with pytest.raises(LedgerUnavailableError, match="there is no ledger"):
        Ledger(site.url, create=False)
    site.client.add("still here", user_id="cy")


@pytest.mark.parametrize("to", ["", "folder", "mysql://root:hunter2@127.0.0.1/db"])
def test_the_target_must_be_postgresql(quietus, to):
    ran = quietus("migrate", "--to", to)
    assert ran.refused(2, "--to must be a postgresql:// URL")
    assert "hunter2" not in ran.err


@slow
def test_the_ledger_goes_on_there_and_the_folder_says_where(site, quietus):
    before, ran = site.ledger.checkpoint(), site.migrate()
    assert (ran.status, ran.json["root"], ran.json["already"]) == (0, before.splitlines()[2], False)
    assert ran.json["keys"]["root"] == str(site.url.keys / "root.key")
    there = wrap(site.store, ledger=site.url.text)
    assert governor(there).ledger.checkpoint() == before
    assert [each.to_json() for each in governor(there).receipts("ada")] == [site.receipt.to_json()]
    with pytest.raises(SubjectForgottenError):
        there.add("again", user_id="ada")

    calls = len(site.store.calls)
    for client in (site.client, wrap(site.store, ledger=Ledger(site.folder))):
        with pytest.raises(LedgerUnavailableError) as refusal:
            client.add("a fork", user_id="bob")
        assert f"it has moved to {site.url}" in str(refusal.value)
    assert site.store.calls[calls:] == []
    assert quietus("hold", "add", "bob", "--reason", "r", "--ledger", site.folder).refused(1, "has moved to")
    assert (site.ledger.checkpoint(), site.ledger.verify().ok) == (before, True)
    password = psycopg.conninfo.conninfo_to_dict(site.url.conninfo)["password"]
    assert password not in ran.out + ran.err + str(refusal.value)

    assert there.forget("bob").complete
    assert site.migrate().json["already"]
    assert governor(there).ledger.verify(anchors=[before]).ok


@slow
def test_it_says_where_the_keys_are_if_the_url_names_none(site, quietus):
    ran = quietus("migrate", "--ledger", site.folder, "--to", site.url.text.partition("&keys=")[0])
    assert ran.status == 0
    assert str(site.folder / "signing.key") in ran.err
    assert "QUIETUS_ROOT_KEY_FILE" in ran.err


@slow
def test_a_moved_folder_is_never_copied_again(site, new_tenant):
    site.migrate()
    assert "would be a fork" in site.migrate(site.url.with_parameters(tenant="other").text).out
    with psycopg.connect(site.url.conninfo) as connection:
        connection.execute(f'DROP SCHEMA "{site.url.schema}" CASCADE')
    assert "restore the database" in site.migrate().out


@slow
def test_a_target_with_a_ledger_or_other_keys_is_refused(site, new_tenant):
    other = Ledger(new_tenant())
    before = other.checkpoint()
    taken = other.location.with_parameters(keys=site.folder)
    assert_nothing_moved(site, site.migrate(taken.text), "has a ledger already")
    assert other.checkpoint() == before
    wrong = site.url.with_parameters(keys=other.location.keys)
    assert_nothing_moved(site, site.migrate(wrong.text), "does not hold this ledger's keys")


@slow
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DELETE FROM standing WHERE name LIKE 'fence/%'", "fails verification"),
        ("INSERT INTO sealed VALUES ('a', 'b', 'text, not bytes')", "differs"),
    ],
)
def test_a_damaged_ledger_stays_where_it_is(site, damage, words):
    with closing(sqlite3.connect(site.folder / "ledger.db")) as connection, connection:
        connection.execute(damage)
    assert_nothing_moved(site, site.migrate(), words)


@slow
def test_it_is_refused_while_a_write_is_in_flight(site):
    store = Store(hang=["add"])
    with ThreadPoolExecutor() as pool:
        pool.submit(wrap(store, ledger=site.folder, name="slow").add, "late", user_id="bob")
        assert store.gates["add"].reached.wait(30)
        ran = site.migrate()
        store.gates["add"].open()
    assert_nothing_moved(site, ran, "in flight")
    site.ledger.flush()
    assert site.migrate().status == 0


@slow
def test_it_is_refused_while_a_process_has_copies_in_its_memory(site):
    fields = {"name": "scratch", "process": site.ledger.liveness.name(), "sets": ["instance/x"]}
    site.ledger.commit(lambda transaction: transaction.append("instance", **fields))
    assert_nothing_moved(site, site.migrate(), "copies of the store scratch")


@slow
def test_no_write_is_lost_to_a_move_that_races_it(site):
    written, started = [], threading.Event()

    def write():
        with suppress(LedgerUnavailableError):
            for _ in range(5000):
                written.append(site.ledger.commit(lambda transaction: transaction.append("note")).index)
                started.set()
                time.sleep(0.005)

    with ThreadPoolExecutor() as pool:
        pool.submit(write)
        assert started.wait(30)
        assert site.migrate().status == 0
    assert [entry.index for entry in Ledger(site.url).entries() if entry.type == "note"] == written


@slow
@pytest.mark.parametrize("closed", [False, True], ids=["before closing the folder", "after closing it"])
def test_a_killed_run_is_finished_by_the_next(site, closed, own_database):
    """The run is held at a lock: the folder's, or one that a trigger of ours takes as it commits."""
    schema, before = site.url.schema, site.ledger.checkpoint()
    waiting = "SELECT pid FROM pg_stat_activity WHERE application_name = %s AND query LIKE %s"
    command = [sys.executable, "-m", "quietus.cli", "migrate", "--ledger", site.folder, "--to"]
    with (
        psycopg.connect(site.url.conninfo, autocommit=True) as server,
        closing(sqlite3.connect(site.folder / "ledger.db", isolation_level=None)) as folder,
    ):
        if closed:
            server.execute(f"""
                CREATE SCHEMA "{schema}"; SELECT pg_advisory_lock({os.getpid()});
                CREATE FUNCTION "{schema}".stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock({os.getpid()}); RETURN NULL; END';
                CREATE FUNCTION "{schema}".arm() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands()
                           WHERE object_identity = '{schema}.head')
                THEN CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON head INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION stall(); END IF; END $$;
                CREATE EVENT TRIGGER "{schema}" ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
                EXECUTE FUNCTION "{schema}".arm()""")
        else:
            folder.execute("BEGIN IMMEDIATE")
        with subprocess.Popen([*command, site.url.with_parameters(application_name=schema).text]) as run:
            while not (
                row := server.execute(waiting, (schema, "COMMIT" if closed else "SET%sync%")).fetchone()
            ):
                assert run.poll() is None
                time.sleep(0.02)
            run.kill()
        server.execute("SELECT pg_terminate_backend(%s, 10000)", row)
    if closed:
        with pytest.raises(LedgerUnavailableError, match="has moved"):
            site.client.add("a fork", user_id="bob")
    assert site.migrate(site.url.text).json["already"] is False
    with closing(Ledger(site.url)) as there:
        assert there.checkpoint() == before
