"""Who read my data: what the read log records, keeps and admits to missing."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from mem0 import AsyncMemory

from kit.mem0 import files_holding, open_mem0, shut
from kit.servers.link import Link
from kit.sidecar import free_port, sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import Store
from quietus.cli.app import run
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts
from quietus.governance.reads.recorder import BUFFER_SIZE
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.location import location_text, resolve
from quietus.wrap import InvalidInputError, governor, install, provenance, wrap

A_MOMENT = 0.05 / 86400


class Shared(Store):
    """A search with no user covers everyone."""

    def search(self, query, user_id=None):
        theirs = (row for row in self.rows.values() if user_id in (None, row["user_id"]))
        return {"results": [row for row in theirs if query in row["memory"]]}


@contextmanager
def logged(ledger, store=None, **options):
    memory = wrap(store or Shared(), ledger=ledger, name="notes", log_reads=True, **options)
    with governor(memory) as asked:
        yield memory, asked


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ledger"


def reasons(reads):
    return [gap.reason for gap in reads.gaps]


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "ledger.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def sealed_reads(folder):
    return sql(folder, "SELECT name FROM sealed WHERE name LIKE 'content/reads/%'")


def eventually(check):
    return any(check() for _ in backoff_attempts(time.monotonic() + 60))


def process(ledger, program, *, log_reads=True):
    """Start a process that has the functions `wrapped` and `die`."""
    start = f"""
        import multiprocessing, os, signal, sqlite3, sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from kit.stores import Store
        from quietus.wrap import governor, wrap
        def wrapped():
            return wrap(Store(), ledger=sys.argv[1], name="notes", log_reads={log_reads})
        def die():
            os.kill(os.getpid(), signal.SIGKILL)
    """
    code = textwrap.dedent(start) + textwrap.dedent(program)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, location_text(resolve(ledger))], **pipes)


def finished(ledger, program, **options):
    with process(ledger, program, **options) as child:
        return child.wait()


def test_each_person_gets_a_record_of_their_own_rows_and_of_a_search_that_found_none(location):
    with logged(location) as (memory, asked):
        memory.add("tea", user_id="alice")
        memory.add("tea", user_id="bob")
        with provenance(actor="support-bot"):
            memory.search("tea")
        memory.search("coffee", user_id="alice")
        memory.get_all(user_id="bob")

        alice, bob = asked.reads("alice"), asked.reads("bob")

        assert [(each.actor, each.subject_id, each.store, each.memory_ids) for each in alice] == [
            ("support-bot", "alice", "notes", ("m0",)),
            ("application", "alice", "notes", ()),
        ]
        assert [each.memory_ids for each in bob] == [("m1",), ("m1",)]
        assert (alice.gaps, asked.reads("carol")) == ([], [])
        assert alice.since <= alice[0].at <= alice[1].at
        assert asked.ledger.verify().ok


def test_the_ledger_holds_no_query_text_id_or_actor_in_the_clear(folder):
    with logged(folder) as (memory, asked):
        memory.add("diabetes", user_id="alice-meier")
        with provenance(actor="nurse-jones"):
            assert memory.search("diabetes", user_id="alice-meier")["results"]
        assert len(asked.reads("alice-meier")) == 1
    assert [files_holding(folder, each) for each in ("diabetes", "alice-meier", "nurse-jones")] == [[]] * 3


def test_reads_do_not_lengthen_the_timeline(folder):
    with logged(folder) as (memory, asked):
        memory.search("tea", user_id="alice")
        assert len(asked.reads("alice")) == 1
        assert asked.timeline("alice") == []


def test_an_erasure_ends_the_records_and_a_later_batch_makes_no_key(folder):
    with logged(folder) as (memory, asked):
        memory.add("tea", user_id="alice")
        memory.search("tea", user_id="alice")
        assert len(asked.reads("alice")) == 1
        memory.search("tea", user_id="alice")
        assert memory.forget("alice").complete
        memory.search("tea", user_id="alice")

        reads = asked.reads("alice")

        assert (reads, [(gap.reason, gap.end) for gap in reads.gaps]) == ([], [("erased", None)])
        assert asked.ledger.verify().ok
    assert sealed_reads(folder) == sql(folder, "SELECT 1 FROM subjects WHERE content_slot NOT NULL") == []


def test_a_readmission_brings_back_no_read_that_was_still_in_the_buffer(location):
    with logged(location) as (memory, asked):
        memory.add("tea", user_id="alice")
        memory.search("tea", user_id="alice")
        memory.forget("alice")
        asked.readmit("alice")
        memory.add("coffee", user_id="alice")
        time.sleep(0.002)  # The log's times are in milliseconds.
        memory.search("coffee", user_id="alice")

        reads = asked.reads("alice")

        assert [each.memory_ids for each in reads] == [("m1",)]
        assert [(gap.reason, bool(gap.end)) for gap in reads.gaps] == [("erased", True)]


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM sealed WHERE name = '{first}'",
        "UPDATE sealed SET value = (SELECT value FROM sealed WHERE name = '{second}') WHERE name = '{first}'",
    ],
)
def test_a_record_that_was_removed_or_replaced_is_reported(folder, edit):
    with logged(folder) as (memory, asked):
        for _ in range(2):
            memory.search("tea", user_id="alice")
            asked.reads("alice")
        [(first,), (second,)] = sealed_reads(folder)
        sql(folder, edit.format(first=first, second=second))

        reads = asked.reads("alice")

    assert (len(reads), reasons(reads)) == (1, ["altered"])


def test_a_record_expires_without_a_gap_unless_a_hold_keeps_it(folder):
    with logged(folder, read_log_days=A_MOMENT) as (memory, asked):
        asked.holds.add("bob", reason="a lawsuit")
        began = asked.reads("alice").since
        memory.search("tea", user_id="alice")
        memory.search("tea", user_id="bob")

        assert eventually(lambda: not asked.reads("alice") and len(sealed_reads(folder)) == 1)

        reads = asked.reads("alice")
        assert (reads.gaps, reads.since > began, len(asked.reads("bob"))) == ([], True, 1)


def test_a_client_with_logging_off_is_a_gap_from_its_first_read_until_it_is_closed(folder):
    store = Shared()
    earlier = wrap(store, ledger=folder, name="notes")
    with logged(folder, store) as (_, asked):
        later = wrap(store, ledger=folder, name="notes")
        assert asked.reads("alice").gaps == []
        for plain in earlier, later:
            plain.search("tea", user_id="alice")
            assert asked.reads("alice").gaps[-1].end is None
            governor(plain).close()
            assert asked.reads("alice").gaps[-1].end
        assert (asked.reads("alice"), set(reasons(asked.reads("alice")))) == ([], {"logging_off"})


def test_a_store_with_no_log_is_a_gap_and_writes_nothing_about_its_reads(folder):
    memory = wrap(Shared(), ledger=folder, name="crm")
    memory.search("tea", user_id="alice")
    reads = governor(memory).reads("alice")
    assert (reads.since, [(gap.reason, gap.store) for gap in reads.gaps]) == (None, [("logging_off", "crm")])
    assert not [each for each in governor(memory).ledger.entries() if each.type.startswith("read")]
    with logged(folder) as (_, asked):
        assert [(gap.store, gap.end) for gap in asked.reads("alice").gaps] == [("crm", None)]


def test_a_row_that_names_nobody_goes_to_its_recorded_owner_or_else_is_a_gap(folder):
    store = Shared()
    with logged(folder, store) as (memory, asked):
        memory.add("tea", user_id="alice")
        store.rows["m0"]["user_id"] = None
        memory.search("tea")
        assert ([each.memory_ids for each in asked.reads("alice")], asked.reads("alice").gaps) == (
            [("m0",)],
            [],
        )
        store.add("tea")
        memory.search("tea")
        assert reasons(asked.reads("alice")) == ["unowned"]


def test_an_export_is_a_read_whichever_governor_makes_it(folder):
    store = Shared()
    with logged(folder, store) as (memory, asked):
        memory.add("tea", user_id="alice")
        with Governor(folder, {"notes": store}) as other, provenance(actor="dpo"):
            other.export("alice")
        reads = asked.reads("alice")
    assert ([(each.actor, each.memory_ids) for each in reads], reads.gaps) == ([("dpo", ("m0",))], [])


def test_what_an_officer_is_shown_of_a_person_is_a_read(folder):
    with logged(folder) as (memory, asked):
        memory.add("Alice has diabetes", user_id="bob")
        with provenance(actor="dpo"):
            assert asked.find_memories("bob")
            assert asked.mentions("alice", ["Alice"])
        assert [(each.actor, each.memory_ids) for each in asked.reads("bob")] == [("dpo", ("m0",))] * 2


@pytest.mark.parametrize("options", [{"log_reads": "yes"}, {"read_log_days": 0}, {"read_log_days": "30"}])
def test_a_bad_setting_is_refused(options):
    for door in (lambda: wrap(Store(), **options), lambda: install(**options)):
        with pytest.raises(InvalidInputError, match=next(iter(options))):
            door()


def test_asking_for_a_log_that_would_be_ignored_is_refused():
    with pytest.raises(InvalidInputError, match="log_reads"):
        wrap(wrap(Store()), log_reads=True)


@pytest.mark.slow
@pytest.mark.parametrize("seal", [False, True])
def test_every_read_of_real_mem0_is_recorded(tmp_path, location, seal):
    with logged(location, real := open_mem0(tmp_path / "mem0"), seal=seal) as (memory, asked):
        made = memory.add("likes tea", user_id="alice", agent_id="bot", infer=False)["results"][0]["id"]
        other = memory.add("likes tea", user_id="bob", agent_id="bot", infer=False)["results"][0]["id"]
        memory.search("likes tea", filters={"user_id": "alice"})
        memory.get_all(filters={"user_id": " alice "})
        memory.get(made)
        memory.history(made)
        if not seal:  # A sealed search is of one person.
            memory.search("likes tea", filters={"agent_id": "bot"})

        alice = asked.reads("alice")

        assert ([each.memory_ids for each in alice], alice.gaps) == ([(made,)] * (4 if seal else 5), [])
        assert [each.memory_ids for each in asked.reads("bob")] == ([] if seal else [(other,)])
        assert memory.forget("alice").complete
        assert asked.reads("alice") == []
    shut(real)


@pytest.mark.slow
def test_a_row_that_a_subject_field_makes_someones_is_in_their_reads_too(tmp_path, folder):
    real = open_mem0(tmp_path / "mem0")
    with logged(folder, real, subject_fields=["actor_id"]) as (memory, asked):
        said = [{"role": "user", "name": "alice", "content": "I am pregnant"}]
        [made] = memory.add(said, user_id="group", infer=False)["results"]
        memory.get_all(filters={"user_id": "group"})
        for who in "alice", "group":
            assert [each.memory_ids for each in asked.reads(who)] == [(made["id"],)]
    shut(real)


@pytest.mark.slow
def test_an_async_read_has_its_own_tasks_actor(tmp_path, folder):
    async def search(memory, actor):
        with provenance(actor=actor):
            await memory.search("tea", filters={"user_id": "alice"})

    async def both(memory):
        await asyncio.gather(search(memory, "one"), search(memory, "two"))

    with logged(folder, real := open_mem0(tmp_path / "mem0", AsyncMemory)) as (memory, asked):
        asyncio.run(both(memory))
        assert sorted(each.actor for each in asked.reads("alice")) == ["one", "two"]
    shut(real)


@pytest.mark.slow
def test_the_sidecar_logs_its_relay_and_its_own_search(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MEM0_KEY", KEY)
    monkeypatch.delenv("QUIETUS_LEDGER")
    with Platform() as platform:
        table = {
            "kind": "mem0-platform",
            "url": platform.url,
            "api_key_env": "MEM0_KEY",
            "listen": free_port(),
        }
        with sidecar(tmp_path, {"mem0": table}, log_reads=True) as running:
            relay, search = f"http://127.0.0.1:{table['listen']}/v3/memories/search/", {"query": "tea"}
            asking = {"subject_id": "alice"}
            for key in KEY, "refused":
                headers = {"authorization": f"Token {key}", "quietus-actor": "support-bot"}
                httpx.post(relay, json={**search, "filters": {"user_id": "alice"}}, headers=headers)
            httpx.post(f"{running.url}/v1/wrap/search", json=search | asking, headers=running.admin)

            answer = httpx.post(f"{running.url}/v1/wrap/reads", json=asking, headers=running.admin).json()

            assert httpx.post(f"{running.url}/v1/wrap/reads", json=asking).status_code == 401
    actors = [(each["actor"], each["authenticated"]) for each in answer["reads"]]
    assert (actors, answer["gaps"]) == ([("support-bot", False), ("admin", True)], [])
    capsys.readouterr()
    assert run(["reads", "alice", "--config", str(running.config), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reads"] == answer["reads"]
    assert run(["reads", "alice", "--config", str(running.config)]) == 0
    assert "support-bot (claimed)" in capsys.readouterr().out


@pytest.mark.slow
def test_in_an_outage_a_relayed_reads_token_names_nobody(tmp_path, new_tenant, monkeypatch):
    monkeypatch.setenv("MEM0_KEY", KEY)
    monkeypatch.delenv("QUIETUS_LEDGER")
    direct = urlsplit(new_tenant())
    with Platform() as platform, closing(Link(direct.hostname, direct.port)) as link:
        url = direct.geturl().replace(f":{direct.port}", f":{link.port}", 1)
        store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_KEY"}
        with sidecar(tmp_path, {"mem0": store}, ledger=url, log_reads=True) as running:

            def search(token):
                headers = {"authorization": f"Token {KEY}", "quietus-token": token, "quietus-actor": "bot"}
                body = {"query": "tea", "filters": {"user_id": "alice"}}
                return httpx.post(
                    f"{running.url}/v3/memories/search/", json=body, headers=headers, timeout=60
                )

            assert [search(each).status_code for each in (running.admin_token, "wrong")] == [200, 401]
            link.cut()
            assert search(running.admin_token).status_code == 200
            link.is_up = True
            for _ in backoff_attempts(time.monotonic() + 60):
                with suppress(LedgerUnavailableError):
                    reads = running.governor.reads("alice")
                    break
    assert [(each.actor, each.authenticated) for each in reads] == [("admin", True), ("bot", False)]
    assert reads.gaps == []


@pytest.mark.slow
def test_reads_wait_through_an_outage_and_what_does_not_fit_is_a_gap(folder):
    store = Shared()
    for _ in range(999):
        store.add("tea", user_id="alice")
    fit = BUFFER_SIZE // 1000
    with logged(folder, store) as (memory, asked):
        with closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(made := 2 * fit + 10):
                assert memory.search("tea", user_id="alice")["results"]
        reads = asked.reads("alice")
        dropped = sum(each["count"] for each in asked.ledger.entries() if each.type == "read_gap")
    assert (set(reasons(reads)), len(reads) >= fit, len(reads) + dropped) == ({"buffer_full"}, True, made)


@pytest.mark.slow
def test_reads_from_before_the_ledger_first_answered_are_recorded(folder):
    Governor(Ledger(folder)).close()
    with closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        memory = wrap(Shared(), ledger=folder, log_reads=True)
        memory.search("tea", user_id="alice")
        assert not governor(memory).store_set.is_open
    with governor(memory) as asked:
        assert eventually(asked.store_set.open_if_up)
        reads = asked.reads("alice")
    assert (len(reads), reads.gaps, reads.since <= reads[0].at) == (1, [], True)


@pytest.mark.slow
def test_an_exit_loses_nothing_and_a_kill_is_a_gap(location):
    location = location if isinstance(location, Path) else f"{location}&lease=2"
    read = "memory = wrapped(); memory.search('tea', user_id='alice')"
    assert finished(location, read) == 0
    with Governor(location) as asked:
        assert (len(asked.reads("alice")), asked.reads("alice").gaps) == (1, [])
        assert finished(location, f"{read}; die()") == -9
        assert eventually(lambda: reasons(asked.reads("alice")) == ["crash"])
        reads = asked.reads("alice")
        assert reads[0].at <= reads.gaps[0].start < reads.gaps[0].end
        assert asked.ledger.verify().ok


@pytest.mark.slow
def test_a_process_that_lives_and_dies_within_an_outage_is_a_gap(folder):
    with logged(folder) as (_, asked):
        with closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert finished(folder, "memory = wrapped(); memory.search('tea', user_id='alice'); die()") == -9
        assert reasons(asked.reads("alice")) == ["crash"]
    assert list((folder / "readers").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "count", "gaps"), [("pass", 2, []), ("die()", 1, ["crash"])])
def test_a_forked_worker_records_its_own_reads_and_not_its_parents_again(folder, ending, count, gaps):
    program = f"""
        memory = wrapped()
        memory.search("tea", user_id="alice")
        def work():
            memory.search("tea", user_id="alice")
            {ending}
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    assert finished(folder, program) == 0
    with Governor(folder) as asked:
        assert (len(asked.reads("alice")), reasons(asked.reads("alice"))) == (count, gaps)


@pytest.mark.slow
def test_a_process_that_ran_before_logging_began_is_a_gap_until_it_ends(folder):
    with process(folder, "memory = wrapped(); print(flush=True); input()", log_reads=False) as child:
        child.stdout.readline()
        with logged(folder) as (_, asked):
            assert [(gap.reason, gap.end) for gap in asked.reads("alice").gaps] == [("logging_off", None)]
            child.communicate("\n")
            assert [bool(gap.end) for gap in asked.reads("alice").gaps] == [True]


@pytest.mark.slow
def test_a_live_process_commits_its_reads_unasked_and_is_no_gap(folder):
    program = "memory = wrapped(); memory.search('tea', user_id='alice'); print(flush=True); input()"
    with process(folder, program) as child:
        child.stdout.readline()
        with Governor(folder) as asked:
            assert eventually(lambda: sealed_reads(folder))
            reads = asked.reads("alice")
            assert (len(reads), reads.gaps) == (1, [])
        child.communicate("\n")


@pytest.mark.slow
def test_a_restore_is_a_gap_and_revives_no_erased_persons_records(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))

    def quietus(*arguments):
        assert run([*map(str, arguments), "--ledger", str(folder)]) == 0

    store = Shared()
    with logged(Ledger(folder), store) as (memory, asked):
        for who in "alice", "bob":
            memory.add("tea", user_id=who)
            memory.search("tea", user_id=who)
    quietus("backup", "--out", tmp_path / "backup")
    with logged(Ledger(folder), store) as (memory, asked):
        memory.search("tea", user_id="bob")
        memory.forget("alice")
    quietus("restore", tmp_path / "backup", "--replace")
    with Governor(Ledger(folder)) as asked:
        alice, bob = asked.reads("alice"), asked.reads("bob")
    assert (alice, reasons(alice), len(bob), reasons(bob)) == ([], ["erased", "restore"], 1, ["restore"])
