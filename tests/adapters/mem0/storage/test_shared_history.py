"""Rows in the history file that may be another person's, or another collection's."""

import itertools
import sqlite3
import uuid
from contextlib import closing

import httpx
import pytest

from kit.mem0 import files_holding, open_mem0, shut
from kit.sidecar import sidecar
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from quietus.adapters.copies import Attribution, SubjectQuery
from quietus.adapters.mem0.history import History
from quietus.adapters.mem0.marks import Mem0Collection
from quietus.governance import Governor, NotFoundError
from quietus.governance.log.entries import parse_entry
from quietus.wrap import LegalHoldError, governor, wrap

OURS, THEIRS = "Keeps a tapir in Tromso", "Breeds newts in Nantes"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def collection(tmp_path, file):
    return lambda name: open_mem0(tmp_path / name, history=file)


def column(file, query):
    with closing(sqlite3.connect(file)) as connection:
        return sorted(row[0] for row in connection.execute(query))


def turns(file):
    return column(file, "SELECT content FROM messages")


def versions(file):
    return column(file, "SELECT coalesce(new_memory, old_memory) FROM history")


def save_as_2_0_0_did(file, scope, text):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(
            "INSERT INTO messages (id, session_scope, content) VALUES (?, ?, ?)",
            (str(uuid.uuid4()), scope, text),
        )


def add(memory, text, user_id="1"):
    return memory.add(text, user_id=user_id)["results"][0]["id"]


def is_unclaimed(receipt):
    return receipt.verdict == "unknown" and "quietus store claim" in receipt.downstream_error


def settle(keeper, subject, **options):
    """Do as the reason says: look at each row, and say whose it is."""
    for row in keeper.unclaimed(subject, **options):
        keeper.claim(subject, [row.id], ours=row.text == OURS, **options)
    with keeper.ledger.read() as view:
        assert all(map(parse_entry, view.entries(0, view.size())))


def test_turns_under_an_unescaped_scope_are_erased(collection, file, ledger):
    memory, subjects = wrap(collection("a"), ledger=ledger), ["dXNlcjo0Mg==", "100%", "r&d", "a&user_id=b"]
    for subject in subjects:
        save_as_2_0_0_did(file, f"user_id={subject}", subject)
    save_as_2_0_0_did(file, "agent_id=x=y&run_id=r&user_id=dXNlcjo0Mg==", subjects[0])
    for part_of_an_id in ("r", "a", "b"):
        assert memory.forget(part_of_an_id).complete
    assert len(turns(file)) == 5
    for done, subject in enumerate(subjects, 1):
        assert memory.forget(subject).complete
        assert turns(file) == sorted(subjects[done:])


@pytest.mark.parametrize(
    ("scope", "subject", "other"),
    [
        ("user_id=a%3D", "a=", "a%3D"),
        ("user_id=a%3D", "a%3D", "a="),
        ("agent_id=x&user_id=a&user_id=b", "b", "a&user_id=b"),
    ],
)
def test_a_scope_that_may_be_either_of_two_peoples_is_left(collection, file, ledger, scope, subject, other):
    memory = wrap(collection("a"), ledger=ledger)
    add(memory, "Written today", subject)
    add(memory, THEIRS, other)
    save_as_2_0_0_did(file, scope, OURS)
    assert is_unclaimed(memory.forget(subject))
    assert turns(file) == [THEIRS, OURS]
    settle(governor(memory), subject)
    assert memory.forget(subject).complete
    assert turns(file) == [THEIRS]


def test_older_turns_under_an_escaped_scope_are_erased_in_one_call(collection, file, ledger):
    add(raw := collection("a"), OURS, "dXNlcjo0Mg==")
    assert wrap(raw, ledger=ledger).forget("dXNlcjo0Mg==").complete
    assert turns(file) == []


@pytest.mark.slow
@pytest.mark.parametrize("their_ledger", ["theirs", "ours"])
def test_a_tenant_is_erased_from_a_shared_file_and_the_other_keeps_all(
    collection, file, tmp_path, their_ledger
):
    ours = wrap(collection("a"), ledger=tmp_path / "ours", name="a")
    theirs = wrap(collection("b"), ledger=tmp_path / their_ledger, name="b")
    add(ours, OURS)
    kept = add(theirs, THEIRS)
    theirs.delete(add(theirs, f"{THEIRS} too", "2"))
    before = [text for text in versions(file) if text != OURS]
    if their_ledger == "theirs":
        governor(theirs).holds.add("1", reason="a dispute")
    else:
        governor(theirs).close()
    assert ours.forget("1", timeout=2).stores[0].verdict == "verified"
    assert governor(ours).purge_orphans() == {"a": 0}
    if their_ledger == "theirs":
        assert not governor(ours).forget_memory(kept, timeout=1).complete
    assert (turns(file), versions(file)) == ([THEIRS, f"{THEIRS} too"], before)
    assert files_holding(tmp_path, OURS) == []


def test_the_rows_of_a_collection_that_is_not_wrapped_are_left(collection, file, ledger, tmp_path):
    ours, theirs = wrap(collection("a"), ledger=ledger), collection("b")
    add(ours, OURS)
    add(theirs, THEIRS)
    theirs.delete(add(theirs, "Deleted by them", "2"))
    assert is_unclaimed(ours.forget("1"))
    assert governor(ours).purge_orphans() == {"mem0": 0}
    assert (turns(file), versions(file)) == ([THEIRS, "Deleted by them"], [THEIRS, *["Deleted by them"] * 2])
    with pytest.raises(NotFoundError):
        governor(ours).claim("1", ["no such row"], ours=True)
    settle(governor(ours), "1")
    assert ours.forget("1").complete
    assert (len(turns(file)), len(versions(file)), files_holding(tmp_path, OURS)) == (2, 3, [])


def test_older_turns_in_a_shared_file_wait_for_a_claim(collection, file, tmp_path):
    add(a := collection("a"), OURS)
    add(b := collection("b"), THEIRS)
    ours, theirs = wrap(a, ledger=tmp_path / "ours"), wrap(b, ledger=tmp_path / "theirs")
    governor(theirs).baseline()
    assert ours.forget("somebody else").complete
    assert is_unclaimed(ours.forget("1"))
    assert (turns(file), versions(file)) == ([THEIRS, OURS], [THEIRS])
    settle(governor(ours), "1")
    assert ours.forget("1").complete
    assert turns(file) == [THEIRS]


def test_a_store_that_was_made_again_does_not_take_its_old_rows_for_anothers(collection, file, tmp_path):
    add(wrap(first := collection("a"), ledger=tmp_path / "first"), OURS)
    shut(first)
    (tmp_path / "a").rename(tmp_path / "lost")
    memory = wrap(collection("a"), ledger=tmp_path / "second")
    assert is_unclaimed(memory.forget("1"))
    settle(governor(memory), "1")
    assert governor(memory).purge_orphans() == {"mem0": 1}
    assert memory.forget("1").complete
    assert turns(file) == versions(file) == []


def test_rows_are_still_marked_after_a_reset_by_either_collection(collection, file, tmp_path):
    ours, theirs = (wrap(collection(name), ledger=tmp_path / f"ledger-{name}") for name in "ab")
    ours.reset()
    add(ours, OURS)
    add(theirs, THEIRS)
    assert ours.forget("1").complete
    assert turns(file) == [THEIRS]
    assert theirs.forget("1").complete
    assert column(file, "SELECT row FROM quietus_marks") == []


def test_replicas_of_one_collection_on_one_file_are_not_strangers(replica, file, ledger):
    add(first := replica("a", history=file), f"{OURS} already")
    one, other = wrap(first, ledger=ledger), wrap(replica("b", history=file), ledger=ledger)
    add(other, OURS)
    assert one.forget("1").complete
    assert turns(file) == versions(file) == []


def test_a_regular_baseline_keeps_a_delete_past_quietus_from_leaving_orphans(raw, ledger):
    ids = [add(raw, THEIRS, "2"), raw.add("Of no user", agent_id="bot")["results"][0]["id"]]
    memory = wrap(raw, ledger=ledger)
    assert governor(memory).baseline().complete
    governor(memory).holds.add("2", reason="a dispute")
    for key in ids:
        raw.delete(key)
    assert memory.forget("1").complete
    raw.delete(add(raw, "Came and went between baselines", "2"))
    reason = memory.forget("1").downstream_error
    with pytest.raises(LegalHoldError) as refusal:
        governor(memory).purge_orphans()
    for text in (reason, str(refusal.value)):
        assert ("must wait" in text, "baseline" in text, "releas" in text.lower()) == (True, True, False)


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        with sidecar(tmp_path, {"main": {**store, "history_db": server.history_db}}) as proxy:
            yield server, proxy.governor


def test_the_servers_file_may_be_shared_too(served, tmp_path):
    server, keeper = served
    add(server.memory, OURS)
    add(open_mem0(tmp_path / "b", history=server.history_db), THEIRS)
    assert is_unclaimed(keeper.forget("1"))
    assert keeper.purge_orphans() == {"main": 0}
    settle(keeper, "1")
    assert keeper.forget("1").complete
    assert turns(server.history_db) == versions(server.history_db) == [THEIRS]


def test_the_delete_of_an_erasure_over_http_is_recorded_under_the_tokens_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        add(server.memory, OURS)
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        with sidecar(tmp_path, {"main": {**store, "history_db": server.history_db}}) as proxy:
            httpx.post(f"{proxy.url}/v1/wrap/forget", json={"subject_id": "1"}, headers=proxy.admin)
            events = {event.type: event for event in proxy.governor.timeline("1")}
    assert events["delete_subject"].authenticated
    assert events["delete_subject"].actor == events["receipt"].actor


def test_a_baseline_of_the_server_records_everyone(served):
    server, keeper = served
    ids = [add(server.memory, OURS, "1"), add(server.memory, THEIRS, "2")]
    server.memory.add("Of no user", agent_id="bot")
    [coverage] = keeper.baseline().stores
    assert (coverage.scope, coverage.subjects, coverage.objects, coverage.problems) == ("everyone", 2, 2, [])
    server.memory.delete(ids[1])
    assert keeper.forget("1").complete


def test_one_governor_erases_both_collections_of_a_file(collection, file, ledger):
    stores = {name: wrap(collection(name), ledger=ledger, name=name) for name in "ab"}
    for memory in stores.values():
        add(memory, OURS)
    with Governor(ledger, stores) as keeper:
        assert keeper.forget("1").complete
    assert turns(file) == versions(file) == []


def test_older_history_that_the_ledger_has_in_another_collection_is_left(collection, file, ledger):
    add(b := collection("b"), THEIRS)
    with governor(wrap(b, ledger=ledger, name="b")) as theirs:
        theirs.baseline()
    ours = wrap(collection("a"), ledger=ledger, name="a")
    add(ours, OURS)
    assert not ours.forget("1", timeout=2).complete
    assert turns(file) == versions(file) == [THEIRS]


def test_a_turn_that_its_collection_purges_during_a_read_is_not_unclaimed(collection, file, tmp_path):
    theirs = wrap(collection("b"), ledger=tmp_path / "theirs")
    add(theirs, THEIRS)
    reads = itertools.count()

    def connect():
        if next(reads) == 1:  # The turns have been read, and their marks have not.
            assert theirs.forget("1").complete
        return closing(sqlite3.connect(file))

    history = History(file, connect, lambda ids: set())
    history.collection = Mem0Collection("ours", "ours", True, lambda user: False)
    query = SubjectQuery("1", lambda kind, ids: Attribution(set(), set(ids)), 0)
    assert history.find_messages(query).doubt is None
