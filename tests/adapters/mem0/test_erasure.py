"""Erasure on real Mem0 with embedded Qdrant, judged by the bytes of its files."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from kit.mem0 import add_entity, files_holding, keep_deleted_bytes, open_mem0, rows_in, shut
from kit.sumdb import accepts_certificate
from quietus.governance.actor import acting_as
from quietus.ledger.tlog.proof import Proof
from quietus.wrap import SubjectForgottenError, governor, wrap

ADA, BOB = "ada-lovelace", "bob-babbage"
SECRET = "zanzibar"


def add(memory, text=f"I was born in {SECRET}", user_id=ADA, **options):
    return memory.add(text, user_id=user_id, **options)["results"][0]["id"]


def found(receipt):
    return {copy.name: copy.found_before for copy in receipt.stores[0].copies}


def kept_for(memory, user_id):
    memories = memory.get_all(filters={"user_id": user_id}, show_expired=True)["results"]
    return memories, [memory.history(each["id"]) for each in memories]


def assert_erased(memory, folder, subject=ADA):
    assert files_holding(folder, SECRET)
    receipt = memory.forget(subject)
    assert receipt.complete, receipt.downstream_error
    assert files_holding(folder, SECRET) == []
    assert files_holding(folder, subject) == []
    return receipt


LIVES = {
    "added": add,
    "verbatim": lambda m: add(m, infer=False),
    "long": lambda m: add(m, f"{SECRET} " * 5000),
    "expired": lambda m: add(m, expiration_date="2001-01-01"),
    "updated": lambda m: m.update(add(m), "I was born somewhere"),
    "updated by another spelling of its id": lambda m: m.update(add(m, "hello").upper(), SECRET),
    "in metadata": lambda m: add(m, "hello", metadata={"city": SECRET}),
    "deleted by id": lambda m: m.delete(add(m)),
    "deleted by user": lambda m: (add(m), m.delete_all(user_id=ADA)),
    "deleted by run": lambda m: (add(m, run_id="r"), m.delete_all(run_id="r")),
    "deleted by user and run": lambda m: (add(m, run_id="r"), m.delete_all(user_id=ADA, run_id="r")),
    "deleted by agent": lambda m: (add(m, agent_id="a"), m.delete_all(agent_id="a")),
    "a message with no memory": lambda m: m.add({"role": "assistant", "content": SECRET}, user_id=ADA),
    "messages that rolled off": lambda m: [add(m, f"{SECRET} {n}", run_id="r") for n in range(13)],
    "an entity": lambda m: add_entity(m, SECRET, add(m, "hello"), ADA),
    "a padded id": lambda m: add(m, user_id=f" {ADA} "),
}


@pytest.mark.parametrize("life", LIVES.values(), ids=LIVES)
def test_no_byte_of_the_subject_is_left_and_others_are_untouched(memory, tmp_path, life):
    add(memory, "I like engines", BOB)
    life(memory)
    others = kept_for(memory, BOB), memory.db.get_last_messages(f"user_id={BOB}")
    assert assert_erased(memory, tmp_path).data_found
    assert (kept_for(memory, BOB), memory.db.get_last_messages(f"user_id={BOB}")) == others
    assert files_holding(tmp_path / "ledger", BOB) == []


@pytest.mark.parametrize("life", [name for name in LIVES if "delete" not in name and "spelling" not in name])
def test_data_from_before_the_wrap_is_erased_by_a_fresh_instance(raw, ledger, tmp_path, life):
    LIVES[life](raw)
    shut(raw)
    assert assert_erased(wrap(open_mem0(tmp_path / "mem0"), ledger=ledger), tmp_path).data_found


@pytest.mark.parametrize("by", ["id", "run_id", "agent_id"])
def test_older_data_that_was_deleted_through_the_wrapper_is_erased(raw, ledger, tmp_path, by):
    memory_id = add(raw, run_id="x", agent_id="x")
    memory = wrap(raw, ledger=ledger)
    memory.delete(memory_id) if by == "id" else memory.delete_all(**{by: "x"})
    assert found(assert_erased(memory, tmp_path))["history"] == 2


def test_an_erasure_works_after_a_restart_and_survives_the_next(memory, ledger, tmp_path):
    memory.delete(add(memory))
    add_entity(memory, SECRET, add(memory, f"{SECRET} again"), ADA)
    for expected in ({"memories": 1, "history": 3, "entities": 1}, {"memories": 0, "history": 0}):
        governor(memory).close()
        shut(memory)
        memory = wrap(open_mem0(tmp_path / "mem0"), ledger=ledger)
        receipt = memory.forget(ADA)
        assert receipt.complete
        assert expected.items() <= found(receipt).items()
        assert files_holding(tmp_path, SECRET) == []


def test_what_a_reset_leaves_is_erased(memory, ledger, tmp_path):
    add_entity(memory, SECRET, add(memory), ADA)
    shut(memory)
    memory = wrap(open_mem0(tmp_path / "mem0"), ledger=ledger)
    memory.reset()
    assert found(assert_erased(memory, tmp_path))["entities"] == 1
    keep_deleted_bytes(memory)
    add(memory, user_id=BOB)
    assert_erased(memory, tmp_path, BOB)


def test_a_row_that_is_only_in_qdrants_file_is_erased(memory, tmp_path):
    memory_id = add(memory)
    add_entity(memory, SECRET, memory_id, ADA)
    for store in (memory.vector_store, memory.entity_store):
        [row] = store.list(filters={"user_id": ADA})[0]
        file = store.client._client.collections[store.collection_name].storage
        [point] = file.load()
        store.delete(row.id)
        file.persist(point)
    counts = found(assert_erased(memory, tmp_path))
    assert (counts["memories"], counts["entities"]) == (1, 1)


IDS = [
    "u1",
    "u10",
    "xu1",
    "U1",
    "u_",
    "u%",
    "u%25",
    "u1&user_id=u10",
    "u1%26",
    "a=b",
    "a%3Db",
    "é'\"\\",
    "u*",
]


@pytest.mark.slow
def test_an_id_never_reaches_the_data_of_one_that_resembles_it(memory, tmp_path):
    for n, user_id in enumerate(IDS):
        add(memory, f"{SECRET}{n}.", user_id, agent_id="user_id=u1", run_id="&user_id=u1&")
    for n, user_id in enumerate(IDS):
        receipt = memory.forget(user_id)
        assert receipt.complete
        assert [found(receipt)[name] for name in ("memories", "history", "messages")] == [1, 1, 1]
        assert files_holding(tmp_path, f"{SECRET}{n}.") == []


@pytest.mark.parametrize("stored_as", [4242424242, "ada lovelace"])
@pytest.mark.parametrize("only_in_file", [False, True])
def test_an_id_that_only_older_mem0_would_store_is_erased(raw, ledger, tmp_path, stored_as, only_in_file):
    memory_id = raw._create_memory(SECRET, {}, {"user_id": stored_as})
    if only_in_file:
        file = raw.vector_store.client._client.collections[raw.collection_name].storage
        [point] = file.load()
        raw.vector_store.delete(memory_id)
        file.persist(point)
    assert_erased(wrap(raw, ledger=ledger), tmp_path, str(stored_as))


def test_a_user_id_in_metadata_is_no_way_past_the_fence(memory):
    memory.forget(ADA)
    memory_id = memory.add("hello", agent_id="a", metadata={"user_id": ADA})["results"][0]["id"]
    memory.update(memory_id, metadata={"user_id": ADA})
    assert kept_for(memory, ADA) == ([], [])


@pytest.mark.slow
def test_1500_memories_are_erased_within_the_default_timeout(memory, tmp_path):
    add(memory, "I like engines", BOB)
    memory.add([{"role": "user", "content": f"{SECRET} {n}"} for n in range(1500)], user_id=ADA)
    assert found(assert_erased(memory, tmp_path))["memories"] == 1500
    assert len(kept_for(memory, BOB)[0]) == 1


def test_orphans_are_unknown_until_they_are_purged(raw, ledger, tmp_path):
    raw.delete(add(raw))
    add(raw, "I like engines", BOB)
    memory, others = wrap(raw, ledger=ledger), kept_for(raw, BOB)
    receipt = memory.forget(ADA)
    assert receipt.verdict == "unknown"
    assert "quietus store purge-orphans" in receipt.downstream_error
    assert files_holding(tmp_path, SECRET) == ["mem0/history.db"]
    assert governor(memory).purge_orphans() == {"mem0": 2}
    assert memory.forget(ADA).complete
    assert files_holding(tmp_path, SECRET) == []
    assert kept_for(memory, BOB) == others


@pytest.mark.slow
def test_a_file_that_cannot_be_rewritten_is_never_verified(memory, tmp_path):
    memory.db.connection.execute("PRAGMA journal_mode = WAL")
    add(memory)
    with closing(sqlite3.connect(tmp_path / "mem0/history.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM history").fetchall()
        assert not memory.forget(ADA, timeout=0.5).complete
    assert memory.forget(ADA).complete
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.parametrize(
    ("mode", "kind", "verdict"),
    [
        ("observe", "store_delete", "still_present"),
        ("purge", "store_delete", "verified"),
        ("forget", "erasure", "verified"),
    ],
)
def test_mem0s_own_delete_does_what_on_delete_says(raw, ledger, tmp_path, mode, kind, verdict):
    receipts = []
    memory = wrap(raw, ledger=ledger, on_delete=mode, on_receipt=receipts.append)
    add_entity(memory, SECRET, add(memory), ADA)
    add(memory, "a passing thought", run_id="r")
    memory.delete_all(user_id=ADA, run_id="r")
    assert (receipts, len(kept_for(memory, ADA)[0])) == ([], 1)

    assert memory.delete_all(user_id=ADA) == {"message": "Memories deleted successfully!"}
    [receipt] = receipts
    assert (receipt.kind, receipt.verdict, receipt.complete) == (kind, verdict, mode == "forget")
    assert (found(receipt)["memories"], found(receipt)["entities"]) == (1, 1)
    assert bool(files_holding(tmp_path, SECRET)) == (mode == "observe")
    if mode == "forget":
        with pytest.raises(SubjectForgottenError):
            add(memory)
    else:
        assert add(memory)


def test_a_dry_run_changes_no_row(memory, tmp_path):
    add(memory)
    governor(memory).ledger.flush()
    before = rows_in(tmp_path)
    assert {path.relative_to(tmp_path).parts[0] for path in before} == {"mem0", "ledger"}
    preview = memory.forget(ADA, dry_run=True)
    assert rows_in(tmp_path) == before
    assert memory.forget(ADA, expected_manifest=preview.manifest_hash).complete


@pytest.mark.slow
def test_go_accepts_a_real_receipt_and_refuses_an_altered_one(raw, ledger):
    raw.delete(add(raw))
    memory = wrap(raw, ledger=ledger)
    key, proof = governor(memory).ledger.verifier_key, memory.forget(ADA).certificate.proof
    assert accepts_certificate(key, proof)
    genuine = Proof.parse(proof)
    altered = replace(genuine, body=genuine.body.replace(b'"unknown"', b'"verified"'))
    assert not accepts_certificate(key, str(altered))


def test_an_erasures_own_delete_is_recorded_under_its_actor(memory):
    memory.add("tea", user_id="u1")
    with acting_as(actor="dpo"):
        memory.forget("u1")
    assert [event.actor for event in governor(memory).timeline("u1") if event.type == "delete_subject"] == [
        "dpo"
    ]
