"""A restriction on real Mem0: what it hides, what it refuses, what still works, and who obeys."""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from mem0 import AsyncMemory, Memory

from kit.mem0 import files_holding, open_mem0
from kit.servers.link import Link
from kit.stores import Store
from quietus.cli.app import run
from quietus.cli.offline import EchoModel
from quietus.governance import Governor
from quietus.wrap import (
    InvalidInputError,
    NotFoundError,
    RetentionRule,
    SubjectForgottenError,
    SubjectRestrictedError,
    governor,
    wrap,
)

ALICE, SECRET = "alice-7731", "I take insulin"
slow = pytest.mark.slow


class Listening(EchoModel):
    def __init__(self):
        self.prompts = ""

    def generate_response(self, messages, **options):
        self.prompts += json.dumps(messages)
        return super().generate_response(messages, **options)


def texts(answer):
    return sorted(row["memory"] for row in answer["results"])


def add(memory, text, user, **scope):
    return memory.add(text, user_id=user, agent_id="bot", **scope)["results"][0]["id"]


@pytest.fixture(params=[pytest.param(False, id="clear"), pytest.param(True, id="sealed", marks=slow)])
def memory(request, tmp_path):
    wrapped = wrap(open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger", seal=request.param)
    with governor(wrapped):
        yield wrapped


@pytest.fixture
def clear(tmp_path):
    wrapped = wrap(open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger")
    with governor(wrapped):
        yield wrapped


def test_a_restricted_person_is_kept_unread_and_unwritten_until_it_is_lifted(memory):
    g, key = governor(memory), add(memory, SECRET, ALICE)
    add(memory, "I take tea", "bob")
    placed = g.restrict(ALICE, reason="Art. 18", aliases=["a@example.com"])
    assert (placed.data_found, g.restrictions(), g.restrictions("bob")) == (True, [placed], [])
    assert g.restrict(ALICE, reason="Art. 18", aliases=["a@example.com"]) == placed

    for user in (ALICE, f" {ALICE} "):
        assert texts(memory.search("take", filters={"user_id": user})) == []
        assert texts(memory.get_all(filters={"user_id": user})) == []
        assert texts(memory.search("take", subject_id=user)) == []
    assert (memory.get(key), memory.history(key)) == (None, [])
    assert texts(memory.get_all(filters={"agent_id": "bot"})) == ["I take tea"]
    assert texts(memory.search("take", filters={"user_id": "bob"})) == ["I take tea"]
    for write in (
        lambda: memory.add("more", user_id=ALICE),
        lambda: memory.add("more", subject_id="a@example.com"),
        lambda: memory.update(key, "changed"),
        lambda: memory.delete(key),
        lambda: memory.delete_all(agent_id="bot"),
        memory.reset,
    ):
        with pytest.raises(SubjectRestrictedError):
            write()
    add(memory, "I take milk", "bob")
    assert SECRET in g.export(ALICE).to_json()

    assert (g.unrestrict("a@example.com"), g.unrestrict(ALICE)) == (True, False)
    assert texts(memory.search("take", filters={"user_id": ALICE})) == [SECRET]
    assert g.ledger.verify().ok


@slow
def test_a_restricted_person_can_be_erased_and_nothing_of_it_is_in_the_ledgers_files(memory, tmp_path):
    g, key = governor(memory), add(memory, SECRET, ALICE)
    add(memory, "I run", ALICE)
    g.restrict(ALICE, reason="contests the insulin")
    assert (tmp_path / "ledger" / "restrictions.copy").exists()
    assert g.forget_memory(key).verdict == "verified"
    receipt = memory.forget(ALICE)
    assert (receipt.complete, receipt.data_found) == (True, True)
    with pytest.raises(SubjectForgottenError):
        memory.add("more", user_id=ALICE)
    g.close()
    assert files_holding(tmp_path / "ledger", ALICE) == files_holding(tmp_path / "ledger", "insulin") == []


@slow
def test_one_restricted_memory_enters_no_prompt_and_the_others_work(memory):
    g, key, other = governor(memory), add(memory, SECRET, ALICE), add(memory, "I take tea", ALICE)
    g.restrict(ALICE, reason="contested", memory_id=key.upper())
    memory.llm = llm = Listening()
    add(memory, "I take milk", ALICE)
    memory.add("I take rum", subject_id=ALICE, agent_id="bot")
    assert ("I take tea" in llm.prompts, "insulin" in llm.prompts) == (True, False)
    assert texts(memory.get_all(filters={"user_id": ALICE})) == ["I take milk", "I take rum", "I take tea"]
    assert (memory.get(key), memory.history(key), len(memory.history(other))) == (None, [], 1)
    for write in (lambda: memory.update(key, "x"), lambda: memory.delete(key)):
        with pytest.raises(SubjectRestrictedError):
            write()
    memory.update(other, "I take coffee")
    assert (g.unrestrict(ALICE), g.unrestrict(ALICE, memory_id=key)) == (False, True)
    add(memory, "I take water", ALICE)
    assert "insulin" in llm.prompts


@slow
def test_an_agents_search_and_add_see_only_the_others_and_still_fill_their_page(clear):
    deleted = add(clear, "I took insulin", ALICE)
    clear.delete(deleted)
    clear.add(
        [{"role": "user", "content": f"insulin {n}"} for n in range(70)],
        user_id=ALICE,
        agent_id="bot",
        infer=False,
    )
    add(clear, "no insulin for me thanks", "bob")
    governor(clear).restrict(ALICE, reason="Art. 18")
    for filters in ({"agent_id": "bot"}, {"user_id": "*", "agent_id": "bot"}):
        assert texts(clear.search("insulin", filters=filters, top_k=1)) == ["no insulin for me thanks"]
    assert texts(clear.get_all(filters={"agent_id": "bot"}, top_k=1)) == ["no insulin for me thanks"]
    assert clear.history(deleted) == []
    clear.llm = llm = Listening()
    clear.add("about insulin", agent_id="bot")
    assert ("for me thanks" in llm.prompts, "insulin 1" in llm.prompts) == (True, False)


@slow
def test_an_async_client_obeys(tmp_path):
    async def scenario():
        memory = wrap(open_mem0(tmp_path / "mem0", AsyncMemory), ledger=tmp_path / "ledger")
        key = (await memory.add(SECRET, user_id=ALICE))["results"][0]["id"]
        governor(memory).restrict(ALICE, reason="contested", memory_id=key)
        memory.llm = llm = Listening()
        await memory.add("I take tea", user_id=ALICE)
        await memory.add("I take rum", subject_id=ALICE)
        assert "insulin" not in llm.prompts
        assert len(texts(await memory.search("take", subject_id=ALICE))) == 2
        governor(memory).restrict(ALICE, reason="Art. 18")
        assert texts(await memory.search("take", filters={"user_id": ALICE})) == []
        with pytest.raises(SubjectRestrictedError):
            await memory.add("more", user_id=ALICE)
        assert (await memory.forget(ALICE)).complete

    asyncio.run(scenario())


@slow
def test_a_search_that_is_under_way_obeys_too(clear):
    add(clear, SECRET, ALICE)
    embed = clear.embedding_model.embed

    def restrict_meanwhile(*arguments):
        governor(clear).restrict(ALICE, reason="Art. 18")
        return embed(*arguments)

    clear.embedding_model.embed = restrict_meanwhile
    assert texts(clear.search("take", filters={"user_id": ALICE})) == []


@slow
def test_only_a_memory_of_that_person_can_be_restricted_even_one_older_than_the_ledger(tmp_path):
    key = add(raw := open_mem0(tmp_path / "mem0"), SECRET, ALICE)
    with governor(memory := wrap(raw)) as g:
        for subject, memory_id in (("bob", key), (ALICE, "00000000-0000-4000-8000-000000000000")):
            with pytest.raises(NotFoundError):
                g.restrict(subject, reason="contested", memory_id=memory_id)
        with pytest.raises(InvalidInputError):
            g.restrict(ALICE, reason=" ")
        assert g.restrictions() == []
        g.restrict(ALICE, reason="contested", memory_id=key)
        assert memory.get(key) is None


@slow
def test_what_a_subclass_answers_from_its_own_cache_is_filtered_too(tmp_path):
    class Caching(Memory):
        last = None

        def get_all(self, **options):
            self.last = self.last or super().get_all(**options)
            return self.last

    with governor(memory := wrap(open_mem0(tmp_path / "mem0", Caching))) as g:
        add(memory, SECRET, ALICE)
        assert texts(memory.get_all(filters={"agent_id": "bot"})) == [SECRET]
        g.restrict(ALICE, reason="Art. 18")
        assert (texts(memory.get_all(filters={"agent_id": "bot"})), texts(memory.last)) == ([], [SECRET])


@slow
def test_retention_leaves_what_is_restricted_and_the_end_of_the_watch_lifts_it(tmp_path):
    with governor(memory := wrap(open_mem0(tmp_path / "mem0"), watch_days=0)) as g:
        _, key, _ = add(memory, SECRET, ALICE), add(memory, "I take tea", "bob"), add(memory, "I run", "bob")
        g.restrict(ALICE, reason="Art. 18")
        g.restrict("bob", reason="contested", memory_id=key)
        done = g.apply_retention([RetentionRule(older_than_days=0)])
        assert (done.due, done.restricted) == (1, 2)
        assert texts(memory.__wrapped__.get_all(filters={"agent_id": "bot"})) == [SECRET, "I take tea"]
        assert memory.forget(ALICE).complete
        g.recheck(ALICE)
        assert (g.watched(), [each.subject_id for each in g.restrictions()]) == ([], ["bob"])


@slow
def test_what_a_subject_field_ties_to_a_restricted_person_is_restricted_under_any_user(tmp_path):
    with governor(memory := wrap(open_mem0(tmp_path / "mem0"), subject_fields=["actor_id", "customer"])) as g:
        memory.add([{"role": "user", "name": ALICE, "content": "insulin, said"}], user_id="chat", infer=False)
        inferred = memory.add(
            [{"role": "user", "name": ALICE, "content": "insulin, inferred"}], user_id="chat"
        )
        memory.add("insulin, filed", run_id="ticket", metadata={"customer": ALICE})
        memory.add("tea", user_id="chat")
        g.restrict(ALICE, reason="Art. 18")
        assert texts(memory.get_all(filters={"user_id": "chat"})) == ["tea"]
        assert texts(memory.get_all(filters={"run_id": "ticket"})) == []
        memory.llm = llm = Listening()
        memory.add("rum", user_id="chat")
        memory.add("rum", run_id="ticket")
        assert ("tea" in llm.prompts, "insulin" in llm.prompts) == (True, False)
        for write in (
            lambda: memory.add("more", user_id="chat", metadata={"customer": ALICE}),
            lambda: memory.delete(inferred["results"][0]["id"]),
        ):
            with pytest.raises(SubjectRestrictedError):
                write()


class Notes:
    """A client of the application's own, whose answers have several forms."""

    def __init__(self):
        self.rows = []

    def add(self, text, user_id=None):
        self.rows.append(row := {"id": f"n{len(self.rows)}", "text": text, "user_id": user_id})
        return {"id": row["id"]}

    def get_all(self, user_id=None):
        return [row for row in self.rows if user_id in (None, row["user_id"])]

    def search(self, query, user_id=None):
        rows = self.get_all(user_id)
        return {
            "ids": {"results": [{"id": row["id"], "text": row["text"]} for row in rows], "count": len(rows)},
            "texts": [row["text"] for row in rows],
            "summary": {"results": [], "summary": " ".join(row["text"] for row in rows)},
            "stream": iter(rows),
        }[query]

    def delete_all(self, user_id=None):
        self.rows = [row for row in self.rows if row["user_id"] != user_id]

    def dump(self):
        return repr(self.rows)


def test_an_answer_is_filtered_if_its_rows_can_be_told_apart_and_refused_if_not():
    with governor(notes := wrap(Notes())) as g:
        notes.add(SECRET, user_id=ALICE)
        notes.add("tea", user_id="bob")
        g.restrict(ALICE, reason="Art. 18")
        assert (
            [row["text"] for row in notes.get_all()]
            == [row["text"] for row in notes.search("stream")]
            == ["tea"]
        )
        assert notes.search("ids")["results"] == [{"id": "n1", "text": "tea"}]
        assert notes.search("ids", user_id=ALICE) == {"results": [], "count": 0}
        assert (notes.search("texts", ALICE), notes.search("texts", "bob")) == ([], ["tea"])
        assert notes.search("summary", "bob")["summary"] == "tea"
        for read in (("texts",), ("summary",), ("summary", ALICE)):
            with pytest.raises(SubjectRestrictedError):
                notes.search(*read)
        with pytest.raises(SubjectRestrictedError):
            notes.dump()


READER = """
import os, sys
from quietus.wrap import QuietusError, wrap

class Rows:
    def add(self, text, user_id=None): ...
    def delete_all(self, user_id=None): ...
    def search(self, query, user_id=None): ...
    def get_all(self, user_id=None):
        return [{"id": "1", "user_id": "alice-7731"}, {"id": "2", "user_id": "bob"}]

rows = wrap(Rows(), ledger=sys.argv[1])
for line in sys.stdin:
    if line == "fork\\n" and os.fork():
        os.wait()
        break
    try:
        print(len(rows.get_all()), flush=True)
    except QuietusError as error:
        print(error.code, flush=True)
"""


@pytest.fixture
def reader():
    """Starts a process that reads two people's rows whenever it is asked, and says how many it got."""
    started = []

    def start(ledger, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", READER, str(ledger)]
        started.append(process := subprocess.Popen(command, env=os.environ | variables, **pipes))

        def ask(line=""):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        ask.process = process
        return ask

    yield start
    for process in started:
        process.kill()
        process.communicate()


@slow
def test_running_forked_and_frozen_processes_obey_as_soon_as_restrict_returns(location, reader):
    with Governor(location) as g:
        running, forked, frozen = (reader(location) for _ in range(3))
        assert (running(), forked("fork"), frozen()) == ("2", "2", "2")
        frozen.process.send_signal(signal.SIGSTOP)
        g.restrict(ALICE, reason="Art. 18")
        frozen.process.send_signal(signal.SIGCONT)
        assert (frozen(), running(), forked()) == ("1", "1", "1")
        g.unrestrict(ALICE)
        assert (frozen(), running(), forked()) == ("2", "2", "2")


def eventually(ask, answer):
    until = time.monotonic() + 60
    while (last := ask()) != answer and time.monotonic() < until:
        time.sleep(0.1)
    return last == answer


@slow
def test_in_an_outage_the_copy_on_disk_serves_until_it_is_stale(new_tenant, reader, tmp_path):
    direct = urlsplit(str(new_tenant()))
    with Governor(direct.geturl()) as g, closing(Link(direct.hostname, direct.port)) as link:
        g.restrict(ALICE, reason="Art. 18")
        url = direct.geturl().replace(f":{direct.port}", f":{link.port}", 1)
        host, other_host = ({"XDG_STATE_HOME": str(tmp_path / name)} for name in ("host", "other"))
        running = reader(url, **host, QUIETUS_RESTRICTION_STALENESS="2")
        assert eventually(lambda: (running(), len(list(tmp_path.glob("host/quietus/*.copy")))), ("1", 1))
        link.cut()
        assert reader(url, **host)() == "1"
        assert files_holding(tmp_path / "host", ALICE) == []
        assert reader(url, **other_host, QUIETUS_EXPECT_RESTRICTIONS="1")() == "ledger_unavailable"
        assert eventually(running, "ledger_unavailable")
        link.is_up = True
        assert eventually(running, "1")


@slow
def test_a_process_that_starts_while_the_folder_is_locked_obeys(reader, tmp_path):
    with Governor(folder := tmp_path / "ledger") as g:
        g.restrict(ALICE, reason="Art. 18")
    with closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (ask := reader(folder))() == "1"
        (folder / "restrictions.copy").write_bytes(b"damaged")
        assert ask() == "ledger_unavailable"


@slow
def test_a_restore_replays_restrictions_and_the_commands_list_and_lift_them(tmp_path, capsys, monkeypatch):
    def quietus(*arguments, ledger="ledger"):
        assert run([*map(str, arguments), "--ledger", str(tmp_path / ledger), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    Governor(tmp_path / "ledger").close()
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))
    quietus("backup", "--out", tmp_path / "backup")
    placed = quietus("restrict", ALICE, "--reason", "Art. 18", "--alias", "a2")
    assert placed["data_found"] is False
    quietus("restrict", "bob", "--reason", "objection")
    assert quietus("unrestrict", "bob") == {"lifted": True, "remaining": []}
    quietus("restore", tmp_path / "backup", "--keys", tmp_path / "ledger", ledger="restored")
    assert quietus("restrictions", ledger="restored") == [{**placed, "data_found": None}]
    with closing(sqlite3.connect(tmp_path / "restored" / "ledger.db")) as database:
        assert database.execute("SELECT version FROM ledger").fetchone()[0] >= 3
    with (
        governor(store := wrap(Store(), ledger=tmp_path / "restored")),
        pytest.raises(SubjectRestrictedError),
    ):
        store.add("tea", user_id="a2")
