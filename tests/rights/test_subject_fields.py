"""`subject_fields` on real Mem0: a speaker's or a customer's rows under another user are theirs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from mem0 import AsyncMemory

from kit.mem0 import files_holding, open_mem0, shut
from kit.sealing import add_entity, texts
from kit.stores import Gate, Store
from quietus.governance import Governor, RetentionRule
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import (
    InvalidInputError,
    LegalHoldError,
    Review,
    SubjectForgottenError,
    SubjectRestrictedError,
    governor,
    provenance,
    wrap,
)

FIELDS = ["actor_id", "customer_id"]
HERS, HIS = "I am pregnant with Zebulon", "I restore old tractors"
CHAT = [{"role": "user", "name": "alice", "content": HERS}, {"role": "user", "name": "bob", "content": HIS}]
slow = pytest.mark.slow


@pytest.fixture
def app(tmp_path):
    """Opens Mem0 as one process after another would, on the same files and the same ledger."""
    now = SimpleNamespace(raw=None, memory=None, folder=tmp_path / "mem0", ledger=tmp_path / "ledger")

    def stop():
        if now.memory is not None:
            now.g.close()
        if now.raw is not None:
            shut(now.raw)
        now.raw = now.memory = None

    def start(**options):
        stop()
        now.raw = open_mem0(now.folder)
        if options.pop("wrapped", True):
            now.memory = wrap(now.raw, ledger=now.ledger, **options)
            now.g = governor(now.memory)
        return now.raw if now.memory is None else now.memory

    now.start, now.stop = start, stop
    yield now
    stop()


def turns(raw):
    return sorted(row[0] or "" for row in raw.db.connection.execute("SELECT name FROM messages"))


def found(receipt):
    return {copy.name: copy.found_before for copy in receipt.stores[0].copies if copy.found_before}


def reasons(receipt):
    return set().union(*(store.reason_codes for store in receipt.stores))


@pytest.mark.parametrize("seal", [False, pytest.param(True, marks=slow)])
def test_a_speakers_rows_are_exported_erased_and_fenced_and_nobody_elses(app, seal):
    memory = app.start(subject_fields=FIELDS, seal=seal)
    hers, his = (each["id"] for each in memory.add(CHAT, user_id="room", infer=False)["results"])
    memory.update(hers, f"{HERS}, due in May")
    add_entity(app.raw, "Zebulon", hers, "room")

    exported = app.g.export("alice").to_json()
    assert HERS in exported
    assert HIS not in exported
    assert his not in exported
    receipt = memory.forget("alice")

    assert receipt.complete
    assert receipt.data_found
    assert found(receipt).items() >= {"memories": 1, "history": 2, "entities": 1}.items()
    assert ("rows_sealed_under_another_key" in receipt.not_covered) == seal
    assert files_holding(app.folder, "Zebulon") == files_holding(app.folder, hers) == []
    assert texts(memory, "room") == [HIS]
    assert len(memory.history(his)) == 1
    with pytest.raises(SubjectForgottenError):
        memory.add(CHAT, user_id="room", infer=False)
    memory.add(CHAT[1:], user_id="room", infer=False)
    assert app.g.drift(["room", "bob", "alice"]).result != "drift"
    assert app.g.recheck("alice").complete
    assert app.g.ledger.verify().ok
    assert files_holding(app.ledger, "alice") == []


@slow
@pytest.mark.parametrize("options", [{}, {"seal": True, "seal_fields": ["customer_id"]}])
def test_a_customers_memories_and_turns_go_and_other_customers_stay(app, options):
    memory = app.start(subject_fields=FIELDS, **options)
    memory.add(HERS, user_id="shop", metadata={"customer_id": 42})
    memory.add(HIS, user_id="shop", metadata={"customer_id": 421})
    memory.add(
        [{"role": "assistant", "content": "Hello, Zebulon"}], user_id="shop", metadata={"customer_id": "42"}
    )
    [deleted] = memory.add("Zebulon kicks", agent_id="bot", metadata={"customer_id": [7, " 42 "]})["results"]
    memory.delete(deleted["id"])

    receipt = memory.forget(42)

    assert receipt.complete
    assert found(receipt).items() >= {"memories": 1, "messages": 3}.items()
    assert files_holding(app.folder, "Zebulon") == files_holding(app.folder, deleted["id"]) == []
    assert texts(memory, "shop") == [HIS]
    assert len(turns(app.raw)) == 1
    [his] = memory.get_all(filters={"user_id": "shop"})["results"]
    with pytest.raises(SubjectForgottenError):
        memory.update(his["id"], metadata={"customer_id": 42})


@slow
def test_rows_from_before_the_option_are_found(app):
    raw = app.start(wrapped=False)
    raw.add(CHAT, user_id="room", infer=False)
    raw.add("Zebulon is due in May", user_id="shop", metadata={"customer_id": "alice"})
    raw.add("I like tea", user_id="shop", metadata={"customer_id": "bob"})
    memory = app.start()
    [gone] = memory.add([{**CHAT[0], "content": "Zebulon kicks"}], user_id="room", infer=False)["results"]
    memory.delete(gone["id"])

    receipt = (memory := app.start(subject_fields=FIELDS)).forget("alice")

    assert receipt.complete
    assert "calls_before_subject_fields" in receipt.not_covered
    assert files_holding(app.folder, "Zebulon") == []
    assert (texts(memory, "room"), texts(memory, "shop"), len(turns(app.raw))) == ([HIS], ["I like tea"], 1)


@slow
@pytest.mark.parametrize("seal", [False, True])
def test_what_was_inferred_from_her_calls_waits_for_a_review(app, seal):
    memory = app.start(subject_fields=FIELDS, seal=seal)
    memory.add(CHAT, user_id="room")
    [deleted] = memory.add([{**CHAT[0], "content": "Zebulon kicks"}], user_id="room")["results"]
    memory.delete(deleted["id"])
    memory.add([{**CHAT[1], "content": "I like tea"}], user_id="room")

    first = memory.forget("alice")

    assert (first.verdict, reasons(first)) == ("unknown", {"awaits_review"})
    assert "quietus inferred ID --review" in first.downstream_error
    assert turns(app.raw) == ["bob", "bob"]
    assert len(texts(memory, "room")) == 3
    assert HIS not in app.g.export("alice").to_json()
    hits = {each.text: each for each in app.g.inferred("alice")}
    assert {text: each.copy for text, each in hits.items()} == {
        HERS: "memories",
        HIS: "memories",
        "Zebulon kicks": "history",
    }
    with pytest.raises(InvalidInputError):
        app.g.review_inferred("alice", {hits[HERS].key: Review("redact")})
    some = app.g.review_inferred("alice", {hits[HIS].key: Review("keep", "Bob's own words")})
    assert reasons(some) == reasons(app.g.recheck("alice")) == {"awaits_review"}

    memory = app.start(seal=seal)
    last = app.g.review_inferred("alice", {each.key: Review("erase") for each in app.g.inferred("alice")})

    assert last.complete
    assert "inferred_memories_kept" in last.not_covered
    assert texts(memory, "room") == ["I like tea", HIS]
    assert files_holding(app.folder, "Zebulon") == []
    assert app.g.inferred("alice") == []
    assert app.g.recheck("alice").complete
    assert sorted(each.text for each in app.g.inferred("bob")) == ["I like tea", HIS]
    assert app.g.ledger.verify().ok


@slow
def test_a_call_from_before_the_option_goes_to_review_after_its_turn_has_gone(app):
    raw = app.start(wrapped=False)
    raw.add(CHAT, user_id="room")
    raw.add([{**CHAT[1], "content": "I like tea"}], user_id="room")
    raw.add("Elsewhere", user_id="room", run_id="another")
    memory = app.start(subject_fields=FIELDS)

    assert reasons(memory.forget("alice")) == reasons(memory.forget("alice")) == {"awaits_review"}

    assert "alice" not in turns(app.raw)
    assert {each.text for each in app.g.inferred("alice")} == {HERS, HIS}


@slow
def test_what_a_failed_call_had_inferred_goes_to_review(app):
    memory = app.start(subject_fields=FIELDS)
    app.raw.db.connection.execute(
        "CREATE TEMP TRIGGER full BEFORE INSERT ON messages BEGIN SELECT RAISE(ABORT, 'disk full'); END"
    )
    with pytest.raises(Exception, match="disk full"):
        memory.add(CHAT, user_id="room")
    app.raw.db.connection.execute("DROP TRIGGER full")
    memory.add("I like tea", user_id="room")

    assert reasons(memory.forget("alice")) == {"awaits_review"}
    assert {each.text for each in app.g.inferred("alice")} == {HERS, HIS}


@slow
def test_a_customers_failed_call_costs_no_later_call_its_turns(app):
    memory = app.start(subject_fields=FIELDS)
    model, app.raw.llm = app.raw.llm, None
    with pytest.raises(Exception, match="LLM extraction failed"):
        memory.add(HERS, user_id="shop", metadata={"customer_id": "alice"})
    app.raw.llm = model
    app.g.ledger.flush()
    memory.add(HIS, user_id="shop")

    assert memory.forget("alice").complete
    assert (texts(memory, "shop"), len(turns(app.raw))) == ([HIS], 1)


@slow
def test_a_row_that_has_been_given_to_another_customer_goes_to_review(app):
    memory = app.start(subject_fields=FIELDS)
    [row] = memory.add(HERS, user_id="shop", infer=False, metadata={"customer_id": "alice"})["results"]
    memory.update(row["id"], metadata={"customer_id": "bob"})
    hold = app.g.holds.add("bob", reason="case 17")

    assert reasons(memory.forget("alice")) == {"awaits_review"}
    [hit] = app.g.inferred("alice")
    assert hit.held
    assert not app.g.review_inferred("alice", {hit.key: Review("erase")}).complete
    assert texts(memory, "shop") == [HERS]
    app.g.holds.release(hold.id)
    assert app.g.review_inferred("alice", {hit.key: Review("erase")}).complete


@slow
def test_an_erasure_waits_for_a_call_in_which_she_is_speaking(app):
    memory, gate = app.start(subject_fields=FIELDS), Gate()
    answer = app.raw.llm.generate_response
    app.raw.llm = SimpleNamespace(generate_response=lambda **call: (gate.wait(), answer(**call))[1])
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(memory.add, CHAT, user_id="room")
        assert gate.reached.wait(10)
        during = memory.forget("alice", timeout=0.5)
        gate.open()
        adding.result()

    assert "unsettled_write" in reasons(during)
    assert reasons(app.g.recheck("alice")) == {"awaits_review"}
    assert turns(app.raw) == ["bob"]


@slow
def test_a_process_without_the_option_takes_it_from_the_ledger(app):
    early = app.start()
    Governor(app.ledger, {"mem0": app.raw}, subject_fields={"mem0": ["actor_id"]}).close()
    early.add(CHAT, user_id="room", infer=False)
    assert [event.operation for event in app.g.timeline("alice")] == ["add"]

    memory = app.start()

    assert memory.forget("alice").complete
    assert texts(memory, "room") == [HIS]
    with pytest.raises(SubjectForgottenError):
        memory.add(CHAT, user_id="room")


@slow
def test_a_process_without_the_store_cannot_verify(app):
    app.start(subject_fields=FIELDS).add(CHAT, user_id="room", infer=False)
    app.stop()
    with Governor(app.ledger, {"other": Store()}) as elsewhere:
        assert reasons(elsewhere.forget("alice", timeout=1)) == {"not_read"}


@slow
@pytest.mark.parametrize("infer", [False, True])
def test_without_the_option_the_receipt_says_that_such_rows_were_seen(app, infer):
    memory = app.start()
    memory.add(CHAT, user_id="room", infer=infer)
    memory.add([{"role": "user", "name": "carol", "content": "hello"}], user_id="carol", infer=infer)

    receipt = memory.forget("alice")

    assert "rows_under_actor_id" in receipt.not_covered
    assert "subject_fields" in receipt.notice
    assert receipt.to_dict()["version"] == 1
    assert len(texts(memory, "room")) == 2
    assert turns(app.raw) == ["alice", "bob", "carol"] * infer
    assert "rows_under_actor_id" not in memory.forget("carol").not_covered


@slow
@pytest.mark.parametrize("stored", ["7", 7, ["7", "bob"]])
def test_a_recheck_sees_a_speaker_in_any_form_until_their_row_is_deleted(app, stored):
    memory = app.start()
    [row] = memory.add(HERS, user_id="room", infer=False)["results"]
    vectors = app.raw.vector_store
    vectors.client.set_payload(vectors.collection_name, {"actor_id": stored}, [row["id"]])

    seen = [memory.forget("7"), app.g.recheck("7"), memory.forget("70")]
    vectors.delete(row["id"])
    seen.append(app.g.recheck("7"))

    assert ["rows_under_actor_id" in each.not_covered for each in seen] == [True, True, False, False]


@slow
def test_her_hold_keeps_her_rows_from_every_delete_of_the_groups(app):
    memory = app.start()
    hers, his = (e["id"] for e in memory.add(CHAT, user_id="room", run_id="monday", infer=False)["results"])
    memory = app.start(subject_fields=FIELDS)
    hold = app.g.holds.add("alice", reason="case 17")

    for destroy in (
        lambda: memory.delete(hers),
        lambda: memory.update(hers, "nothing"),
        lambda: memory.delete_all(user_id="room"),
        lambda: app.g.forget_memory(hers),
        lambda: memory.forget("room"),
        lambda: memory.forget("alice"),
        lambda: memory.forget("monday", scope="run_id"),
    ):
        with pytest.raises(LegalHoldError):
            destroy()
    assert app.g.forget("room", dry_run=True).holds == (hold.id,)
    memory.delete(his)
    memory.add("the room is not fenced", user_id="room", infer=False)
    assert HERS in texts(memory, "room")


@slow
@pytest.mark.parametrize(
    "held",
    [{"subject_id": "room"}, {"subject_id": "carol"}, {"tag": "case-17"}],
)
def test_anothers_hold_keeps_a_shared_row_and_the_rest_is_erased(app, held):
    memory = app.start(subject_fields=FIELDS)
    with provenance(tags=["case-17"]):
        memory.add(CHAT[:1], user_id="room", run_id="monday", infer=False, metadata={"customer_id": "carol"})
    memory.add("my own", user_id="alice")
    memory.add(CHAT[:1], user_id="hall", infer=False)
    hold = app.g.holds.add(**held, reason="case 17")

    receipt = memory.forget("alice")

    assert (receipt.verdict, reasons(receipt)) == ("still_present", {"held_for_another"})
    assert [texts(memory, each) for each in ("room", "hall", "alice")] == [[HERS], [], []]
    assert len(memory.history(memory.get_all(filters={"user_id": "room"})["results"][0]["id"])) == 1
    app.g.holds.release(hold.id)
    assert memory.forget("alice").complete
    assert files_holding(app.folder, "Zebulon") == []


@slow
def test_her_hold_keeps_her_turns_when_a_memory_of_the_group_is_erased(app):
    memory = app.start(subject_fields=FIELDS)
    memory.add([{**CHAT[0], "role": "assistant"}], user_id="room")
    [his] = memory.add(CHAT[1:], user_id="room")["results"]
    app.g.holds.add("alice", reason="case 17")
    assert reasons(app.g.forget_memory(his["id"])) == {"turns_held"}
    assert (texts(memory, "room"), turns(app.raw)) == ([], ["alice", "bob"])


@slow
def test_her_restriction_hides_her_rows_and_turns_and_refuses_her_words(app):
    memory = app.start(subject_fields=FIELDS)
    hers = memory.add(CHAT, user_id="room", infer=False)["results"][0]["id"]
    memory.add("Zebulon is due", user_id="room", metadata={"customer_id": " alice "})
    [deleted] = memory.add("Zebulon", user_id="room", infer=False, metadata={"customer_id": "alice"})[
        "results"
    ]
    memory.delete(deleted["id"])
    memory, prompts = app.start(), []
    answer = app.raw.llm.generate_response
    app.raw.llm = SimpleNamespace(generate_response=lambda **call: (prompts.append(call), answer(**call))[1])

    app.g.restrict("alice", reason="Art. 18")

    assert (texts(memory, "room"), memory.history(hers), memory.history(deleted["id"])) == ([HIS], [], [])
    memory.add("I like tea", user_id="room")
    assert "tea" in repr(prompts)
    assert "Zebulon" not in repr(prompts)
    for write in (lambda: memory.add(CHAT, user_id="room"), lambda: memory.delete(hers)):
        with pytest.raises(SubjectRestrictedError):
            write()
    assert HERS in app.g.export("alice").to_json()
    assert memory.forget("alice").complete


@slow
def test_a_process_that_only_reads_learns_of_the_fields_with_the_restriction(app):
    reader = app.start()
    reader.add(CHAT, user_id="room", infer=False)
    with Governor(app.ledger, {"mem0": app.raw}, subject_fields=FIELDS) as officer:
        officer.restrict("alice", reason="Art. 18")
        assert texts(reader, "room") == [HIS]


@slow
def test_retention_and_the_groups_erasure_leave_her_receipt_true(app):
    memory = app.start(subject_fields=FIELDS)
    memory.add(CHAT, user_id="room", infer=False)
    memory.add(CHAT, user_id="hall")
    assert memory.forget("hall").complete
    run = app.g.apply_retention([RetentionRule(0)])
    assert ([each.certificate.subject_id for each in run.receipts], run.writes_without_ids) == (["room"], 0)
    assert memory.forget("alice").complete
    memory.add(CHAT[1:], user_id="room")


@slow
def test_the_ledgers_kept_copy_of_her_words_goes_with_her(app):
    memory = app.start(subject_fields=FIELDS, keep_content=True)
    memory.add(CHAT, user_id="room", infer=False)
    memory.add([CHAT[1], {**CHAT[0], "role": "assistant"}], user_id="room")
    assert HERS in app.g.export("room").to_json()
    assert HIS not in app.g.export("alice").to_json()
    memory.forget("alice")
    assert HERS not in (exported := app.g.export("room").to_json())
    assert HIS in exported


@slow
def test_what_was_derived_from_her_rows_is_reported(app):
    memory = app.start(subject_fields=FIELDS)
    hers, his = (each["id"] for each in memory.add(CHAT, user_id="room", infer=False)["results"])
    for source in (hers, his):
        with provenance(derives_from=[source]):
            memory.add(f"made from {source}", user_id="digest", infer=False)
    assert memory.forget("alice", derived=True).derived.count == 1
    assert texts(memory, "digest") == [f"made from {his}"]


@slow
def test_an_async_client_erases_a_speaker(tmp_path):
    async def scenario():
        raw = open_mem0(tmp_path / "mem0", AsyncMemory)
        memory = wrap(raw, ledger=tmp_path / "ledger", subject_fields=FIELDS)
        await memory.add(CHAT, user_id="room", infer=False)
        receipt = await governor(memory).aforget("alice")
        with pytest.raises(SubjectForgottenError):
            await memory.add(CHAT, user_id="room")
        return receipt

    assert asyncio.run(scenario()).complete
    assert files_holding(tmp_path / "mem0", "Zebulon") == [] != files_holding(tmp_path / "mem0", HIS)


@pytest.mark.parametrize("names", ["actor_id", [7], ["a.b"], [""], ["user_id"], ["run_id"], ["role"], None])
def test_names_that_cannot_hold_a_person_are_refused(tmp_path, names):
    with pytest.raises(InvalidInputError, match=r"subject_fields|own fields"):
        wrap(Store(), ledger=tmp_path, subject_fields=names)


def test_a_store_that_cannot_look_in_other_fields_refuses_the_option(tmp_path):
    with pytest.raises(UnsupportedStoreError, match="Mem0 library and the Mem0 Platform"):
        wrap(Store(), ledger=tmp_path, subject_fields=["actor_id"])


@slow
def test_a_name_that_could_be_no_user_id_is_erased_without_an_error(app):
    memory = app.start(subject_fields=FIELDS)
    memory.add(
        [{**CHAT[0], "name": "Alice Meier"}, {**CHAT[1], "name": "Alice"}], user_id="room", infer=False
    )
    receipt = memory.forget("Alice Meier")
    assert (receipt.complete, receipt.to_dict()["downstream"]["ok"]) == (True, True)
    assert texts(memory, "room") == [HIS]
