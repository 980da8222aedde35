"""Erasing, fencing and holding a session, an agent or an organisation, on the real Mem0 library."""

import asyncio
import json
import threading
from contextlib import closing

import pytest
from mem0 import AsyncMemory

from kit.files.traces import secret
from kit.mem0 import files_holding, open_mem0
from quietus.cli.app import run
from quietus.governance import (
    Governor,
    InvalidInputError,
    InvalidSubjectError,
    LegalHoldError,
    RetentionRule,
    SubjectForgottenError,
    verify_receipt,
)
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.governance.recovery.replay import keep_journal
from quietus.governance.recovery.restore import restore
from quietus.ledger import NotGenuineError
from quietus.ledger.admin.backup import back_up
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow

SCOPES = {
    "run_id": lambda value: {"run_id": value},
    "agent_id": lambda value: {"agent_id": value},
    "org_id": lambda value: {"metadata": {"org_id": value}},
}


@pytest.fixture
def wrapping(raw, tmp_path):
    opened = []

    def wrapping(client=raw, **options):
        memory = wrap(client, ledger=tmp_path / "ledger", **options)
        opened.append(governor(memory))
        return memory, opened[-1]

    yield wrapping
    for each in opened:
        each.close()


def add(memory, word, user=None, **options):
    [row] = memory.add(f"Keeps {secret(word)}", user_id=user, **options)["results"]
    return row["id"]


def texts(memory, user):
    return {row["memory"] for row in memory.get_all(filters={"user_id": user})["results"]}


def kept(*words):
    return {f"Keeps {secret(word)}" for word in words}


def turns(raw):
    return raw.db.connection.execute("SELECT count(*) FROM messages").fetchone()[0]


def reasons(receipt):
    return {code for store in receipt.stores for code in store.reason_codes}


@pytest.mark.parametrize("seal", [False, True])
@pytest.mark.parametrize("field", SCOPES)
def test_a_scope_goes_whole_and_its_people_keep_the_rest(wrapping, raw, tmp_path, field, seal):
    memory, g = wrapping(seal=seal, keep_content=True)
    inside, outside = SCOPES[field]("s1"), SCOPES[field]("s10")
    edited, deleted = add(memory, "old", "ada", **inside), add(memory, "deleted", "bob", **inside)
    memory.update(edited, f"Keeps {secret('new')}")
    memory.delete(deleted)
    other = add(memory, "other", "ada", **outside)
    memory.delete(add(memory, "deleted elsewhere", "bob"))
    add(memory, "namesake", "s1")
    memory.add([{"role": "assistant", "content": secret("only a turn")}], user_id="cy", **inside)

    shown = g.forget("s1", scope=field, dry_run=True)
    assert (shown.people, shown.scope) == (("ada", "bob", "cy"), field)
    receipt = g.forget("s1", scope=field, expected_manifest=shown.manifest_hash)

    assert (receipt.verdict, receipt.data_found, receipt.scope) == ("verified", True, field)
    assert receipt.to_dict()["scope"] == {"field": field, "people": 3}
    assert not memory.history(edited)
    assert not memory.history(deleted)
    assert turns(raw) == 3
    for word in ("old", "new", "deleted", "only a turn"):
        assert not files_holding(tmp_path / "mem0", secret(word))
    assert (texts(memory, "ada"), texts(memory, "s1")) == (kept("other"), kept("namesake"))
    assert not any(each.text or each.body for each in g.provenance(edited).versions)
    assert g.provenance(other).versions[0].text
    assert not g.as_of("2999-01-01", subject_id="ada").memories[1:]
    add(memory, "later", "ada")
    with pytest.raises(SubjectForgottenError, match="scope"):
        add(memory, "refused", "dee", **inside)
    assert g.recheck("s1", scope=field).verdict == "verified"
    assert not g.receipts("s1")
    assert g.readmit("s1", scope=field)
    assert add(memory, "again", "ada", **inside)
    assert g.forget("ada").verdict == "verified"
    assert g.ledger.verify().ok


def test_turns_and_memories_under_only_a_run_are_erased(wrapping, raw, tmp_path):
    memory, g = wrapping()
    for name in ("a&b=1", "a"):
        add(memory, name, run_id=name)
    assert g.forget("a&b=1", scope="run_id", dry_run=True).people == ()
    assert g.forget("a&b=1", scope="run_id").complete
    assert turns(raw) == 1
    assert not files_holding(tmp_path / "mem0", secret("a&b=1"))
    assert files_holding(tmp_path / "mem0", secret("a"))


@pytest.mark.parametrize("field", ["run_id", "org_id"])
def test_entities_go_unless_another_memory_cites_them(wrapping, raw, tmp_path, field):
    memory, g = wrapping()
    ours, other = add(memory, "Zed", "ada", **SCOPES[field]("s1")), add(memory, "Oslo", "ada")
    ids = {"user_id": "ada", **({"run_id": "s1"} if field == "run_id" else {})}
    raw._upsert_entity(secret("Zed"), "PROPER", ours, ids)
    for key in (other, ours):
        raw._upsert_entity(secret("Oslo"), "PROPER", key, {"user_id": "ada"})
    assert g.forget("s1", scope=field).complete
    [left] = raw.entity_store.list(filters={"user_id": "ada"})[0]
    assert left.payload["linked_memory_ids"] == [other]
    assert not files_holding(tmp_path / "mem0", secret("Zed"))


def test_the_peoples_ledger_state_stays_right(wrapping):
    memory, g = wrapping()
    add(memory, "a", "ada", run_id="r1"), add(memory, "b", "ada")
    g.baseline()
    receipt = g.forget("r1", scope="run_id")
    drift = g.drift()
    assert drift.result == "no_drift"
    assert [e.type for e in g.timeline("ada")][-2:] == ["delete", "scope_erasure"]
    assert [e.type for e in g.timeline("r1", scope="run_id")] == ["write", "fence", "receipt"]
    assert g.apply_retention([RetentionRule(0)], dry_run=True).due == 1
    assert g.receipts("r1", scope="run_id") == [receipt]
    assert not g.receipts("ada")
    assert [g.recheck(each).follows for each in g.watched()] == [receipt.certificate.certificate_id]


def test_the_receipt_is_for_the_scope_and_for_no_user_of_that_id(wrapping):
    memory, g = wrapping()
    add(memory, "a", "ada", run_id="r1")
    receipt, key = g.forget("r1", scope="run_id"), g.ledger.verifier_key
    page = g.certificate(receipt.certificate.certificate_id)
    assert "for one run_id" in page
    assert "This person" not in page
    assert verify_receipt(page, key, subject_id="r1", scope="run_id").to_dict()["version"] == 3
    for other in (
        {"subject_id": "r1"},
        {"subject_id": "run_id=r1"},
        {"subject_id": "r1", "scope": "agent_id"},
    ):
        with pytest.raises(NotGenuineError, match="another subject"):
            verify_receipt(receipt.to_json(), key, **other)
    with pytest.raises(NotGenuineError):
        verify_receipt(json.dumps(receipt.to_dict() | {"scope": {"field": "app_id", "people": 1}}), key)
    add(memory, "b", "r1"), add(memory, "c", "run_id=r1")


@pytest.mark.parametrize("older", [False, True])
def test_a_hold_on_a_touched_person_or_another_scope_stops_it(wrapping, raw, older):
    writer = raw if older else wrapping()[0]
    add(writer, "a", "ada", run_id="r1", agent_id="bot"), add(writer, "b", "bob", run_id="r2")
    memory, g = wrapping()
    g.holds.add("bob", reason="not touched")
    for hold in (
        {"subject_id": "ada"},
        {"subject_id": "bot", "scope": "agent_id"},
        {"subject_id": "r1", "scope": "run_id"},
    ):
        held = g.holds.add(**hold, reason="case")
        assert held.data_found
        assert g.forget("r1", scope="run_id", dry_run=True).holds == (held.id,)
        with pytest.raises(LegalHoldError):
            g.forget("r1", scope="run_id")
        g.holds.release(held.id)
    add(memory, "not fenced", "ada", run_id="r1")
    assert g.forget("r1", scope="run_id").complete
    assert texts(memory, "bob") == kept("b")


@pytest.mark.parametrize("field", ["org_id", "tenant"])
@pytest.mark.parametrize("when", ["before the ledger", "before the hold", "after the hold"])
def test_a_hold_on_a_scope_stops_what_would_reach_into_it(wrapping, raw, tmp_path, when, field):
    def write(client):
        return add(client, "held", "ada", metadata={field: 7})

    key = write(raw) if when == "before the ledger" else None
    memory, g = wrapping()
    key = write(memory) if when == "before the hold" else key
    with closing(Governor(tmp_path / "ledger")) as without_stores:
        hold = without_stores.holds.add(7, scope=field, reason="case")
    key, free = key or write(memory), add(memory, "free", "ada")
    add(memory, "b", "bob")
    for destroy in (
        lambda: g.forget("ada"),
        lambda: g.forget_memory(key),
        lambda: memory.delete(key),
        lambda: memory.update(key, "other"),
        lambda: memory.delete_all(user_id="ada"),
        memory.reset,
    ):
        with pytest.raises(LegalHoldError):
            destroy()
    memory.delete(free)
    g.apply_retention([RetentionRule(0)])
    assert texts(memory, "ada") == kept("held")
    assert g.forget("bob").complete
    assert [(each.subject_id, each.scope) for each in g.holds.list()] == [("7", field)]
    g.holds.release(hold.id)
    assert g.forget("ada").complete
    assert g.ledger.verify().ok


def test_it_waits_for_its_own_writes_and_for_no_other(wrapping, raw, tmp_path):
    memory, g = wrapping()
    answer, entered, go = raw.llm.generate_response, threading.Semaphore(0), threading.Event()
    raw.llm.generate_response = lambda **options: (entered.release(), go.wait(), answer(**options))[2]
    writer = threading.Thread(target=add, args=(memory, "late", "ada"), kwargs={"run_id": "r1"})
    writer.start()
    entered.acquire()
    try:
        assert g.forget("r2", scope="run_id").verdict == "verified"
        assert reasons(g.forget("r1", scope="run_id", timeout=0.5)) == {"unsettled_write"}
    finally:
        go.set()
        writer.join()
    assert g.recheck("r1", scope="run_id").complete
    assert not files_holding(tmp_path / "mem0", secret("late"))


def test_the_fence_stops_updates_and_every_way_of_adding(wrapping):
    memory, g = wrapping()
    add(memory, "a", "ada", metadata={"tenant": "t1"}, run_id="r1")
    key = add(memory, "b", "ada")
    assert g.forget("t1", scope="tenant").complete
    assert g.forget("r1", scope="run_id").complete
    for write in (
        lambda: memory.update(key, "moved", metadata={"tenant": "t1"}),
        lambda: memory.add("text", user_id="bob", metadata={"tenant": ["t2", "t1"]}),
        lambda: memory.add("text", run_id=" r1 "),
        lambda: memory.add("text", subject_id="bob", run_id="r1"),
    ):
        with pytest.raises(SubjectForgottenError):
            write()


def test_a_mistyped_field_is_not_verified(wrapping):
    memory, g = wrapping()
    add(memory, "a", "ada", metadata={"org_id": "acme"})
    assert reasons(g.forget("acme", scope="orgid")) == {"unknown_field"}
    assert reasons(g.forget("user", scope="role")) == {"cannot_filter"}
    mistyped_value = g.forget("acne", scope="org_id")
    assert mistyped_value.complete
    assert not mistyped_value.data_found
    assert texts(memory, "ada") == kept("a")
    for bad in (
        {"scope": "org id"},
        {"scope": ""},
        {"scope": "org_id", "aliases": ["b"]},
        {"scope": "org_id", "derived": True},
    ):
        with pytest.raises(InvalidInputError):
            g.forget("acme", **bad)
    with pytest.raises(InvalidSubjectError):
        g.forget("*", scope="run_id")


def test_a_deleted_memory_of_unknown_scope_is_left_to_an_operator(wrapping, raw, tmp_path):
    keys = [add(raw, word, "ada", run_id=word) for word in ("r1", "r2")]
    memory, g = wrapping()
    for key in keys:
        memory.delete(key)
    assert reasons(g.forget("r1", scope="run_id")) == {"unclaimed"}
    assert {row.id for row in g.unclaimed("r1", scope="run_id")} == set(keys)
    g.claim("r1", keys[:1], ours=True, scope="run_id"), g.claim("r1", keys[1:], ours=False, scope="run_id")
    assert g.forget("r1", scope="run_id").complete
    assert memory.history(keys[1])
    assert not files_holding(tmp_path / "mem0", secret("r1"))


def test_a_sealed_field_is_a_scope_too(wrapping, raw):
    memory, g = wrapping(seal=True, seal_fields=["tenant"])
    for tenant in ("t1", "t2"):
        add(memory, tenant, "ada", metadata={"tenant": tenant})
    assert g.forget("t1", scope="tenant").complete
    assert texts(memory, "ada") == kept("t2")


def test_data_that_comes_back_raises_an_alert(wrapping, raw):
    memory, g = wrapping()
    add(memory, "a", "ada", run_id="r1")
    g.forget("r1", scope="run_id")
    add(raw, "back", "bob", run_id="r1")
    assert g.recheck("r1", scope="run_id").verdict == "still_present"
    assert g.attention()
    assert g.forget("r1", scope="run_id").complete


def test_another_replicas_turns_keep_it_unknown_until_they_are_purged(wrapping, raw, tmp_path):
    twin = open_mem0(tmp_path / "twin")
    twin.vector_store, twin.config.vector_store = raw.vector_store, raw.config.vector_store
    (_, g), (other, others) = wrapping(), wrapping(twin)
    add(other, "a", "ada", run_id="r1")
    others.close()
    assert reasons(g.forget("r1", scope="run_id")) == {"not_read"}
    receipt = wrapping(twin)[1].forget("r1", scope="run_id")
    assert receipt.complete, receipt.downstream_error
    assert not files_holding(tmp_path / "twin", secret("a"))


def test_what_the_applications_own_delete_of_an_agent_leaves_is_erased(wrapping, tmp_path):
    memory, g = wrapping()
    add(memory, "a", "ada", agent_id="bot")
    memory.delete_all(agent_id="bot")
    assert files_holding(tmp_path / "mem0", secret("a"))
    assert g.forget("bot", scope="agent_id").complete
    assert not files_holding(tmp_path / "mem0", secret("a"))


def test_an_async_client_erases_a_scope(wrapping, tmp_path):
    async def use(memory):
        await memory.add(secret("a"), user_id="ada", metadata={"org_id": "acme"})
        return await memory.forget("acme", scope="org_id")

    client = open_mem0(tmp_path / "async", AsyncMemory)
    assert asyncio.run(use(wrapping(client)[0])).complete
    assert not files_holding(tmp_path / "async", secret("a"))


def test_a_speaker_under_a_hold_stops_it(wrapping):
    memory, g = wrapping(subject_fields=["actor_id"])
    memory.add([{"role": "user", "name": "ada", "content": "tea"}], user_id="room", run_id="r1", infer=False)
    hold = g.holds.add("ada", reason="case")
    with pytest.raises(LegalHoldError):
        g.forget("r1", scope="run_id")
    g.holds.release(hold.id)
    assert g.forget("r1", scope="run_id").complete


def test_the_evidence_and_the_command_line_know_scopes(wrapping, tmp_path, capsys):
    def quietus(*arguments):
        assert run([*arguments, "--scope", "run_id", "--ledger", str(tmp_path / "ledger")]) == 0
        return capsys.readouterr().out

    memory, g = wrapping()
    add(memory, "a", "ada", run_id="r1"), add(memory, "b", "ada", run_id="r2")
    quietus("hold", "add", "r2", "--reason", "case")
    g.forget("r1", scope="run_id")
    write_evidence(g.ledger, tmp_path / "evidence")
    assert verify_evidence(tmp_path / "evidence", g.ledger.verifier_key)
    assert "run_id=r1" in quietus("receipts", "r1")
    assert "may write again" in quietus("readmit", "r1")
    assert '"r1"' not in json.dumps([dict(entry.fields) for entry in g.ledger.entries()])


def test_a_restore_keeps_the_fence_and_a_hold_on_what_was_written_since_the_backup(wrapping, raw, tmp_path):
    memory, g = wrapping()
    keep_journal(g.ledger, tmp_path / "journal")
    g.holds.add("r2", scope="run_id", reason="case")
    back_up(g.ledger, tmp_path / "backup")
    add(memory, "a", "ada", metadata={"tenant": "t1"}), add(memory, "b", "bob", run_id="r2")
    assert g.forget("t1", scope="tenant").complete
    g.close()
    restore(tmp_path / "backup", tmp_path / "ledger", replace=True)
    memory, g = wrapping(raw)
    with pytest.raises(SubjectForgottenError):
        add(memory, "c", "cy", metadata={"tenant": "t1"})
    with pytest.raises(LegalHoldError):
        g.forget("bob")
    receipt = g.recheck("t1", scope="tenant")
    assert receipt.complete, receipt.downstream_error
