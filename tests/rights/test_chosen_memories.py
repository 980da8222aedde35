"""Finding a person's memories and erasing some: the sentence must not reach the LLM again."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.mem0 import files_holding, open_mem0, replica_of, shut
from kit.sealing import remember, texts
from kit.stores import Store
from quietus.governance.backoff import backoff_attempts
from quietus.governance.errors import StoreFailedError
from quietus.wrap import InvalidInputError, LegalHoldError, RetentionRule, governor, provenance, wrap

pytestmark = pytest.mark.slow
ILL, PILLS = "I have Quexarthritis", "I take pills for my health"
REMOVALS = {
    "forget_memory": lambda g, key: g.forget_memory(key),
    "forget_memories": lambda g, key: g.forget_memories("ada", [key]),
    "correct": lambda g, key: g.correct(key, "I am well"),
    "retention": lambda g, key: g.apply_retention([RetentionRule(0, tag="brief")]).receipts[0],
}


def next_prompt(raw, memory, **scope):
    prompts, answer = [], raw.llm.generate_response
    raw.llm.generate_response = lambda messages, **_: prompts.append(str(messages)) or answer(messages)
    memory.add("Good morning", **scope)
    del raw.llm.generate_response
    return "".join(prompts)


def say(memory, text, **scope):
    """Store a turn that makes no memory."""
    assert memory.add([{"role": "assistant", "content": text}], **scope)["results"] == []


@pytest.mark.parametrize(
    ("removal", "seal"), [*((each, False) for each in REMOVALS), ("correct", True), ("retention", True)]
)
def test_the_next_add_does_not_send_the_sentence_to_the_llm(raw, tmp_path, removal, seal):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=seal)
    with provenance(tags=["brief"]):
        key = remember(memory, "ada", ILL)
    say(memory, "How is your Quexarthritis?", user_id="ada", run_id="later")
    others = [{"user_id": "bob", "run_id": "later"}, {"user_id": "ada2"}, {"run_id": "group"}]
    for scope in others:
        say(memory, "Nice weather", **scope)

    receipt = REMOVALS[removal](governor(memory), key)

    [turns] = [each for each in receipt.stores[0].copies if each.name == "messages"]
    assert (receipt.verdict, turns.found_before, turns.remaining) == ("verified", 2, 0)
    assert "raw_chat_turns" not in receipt.not_covered
    assert files_holding(tmp_path, "Quexarthritis") == []
    for scope in ({}, {"run_id": "later"}):
        assert "Quexarthritis" not in next_prompt(raw, memory, user_id="ada", **scope)
    for scope in others:
        assert "Nice weather" in next_prompt(raw, memory, **scope)


@pytest.mark.parametrize("removal", ["forget_memories", "correct"])
def test_an_add_that_has_read_the_sentence_is_outlasted(raw, memory, removal):
    g, key = governor(memory), remember(memory, "ada", ILL)
    asked, may_answer, answer = threading.Event(), threading.Event(), raw.llm.generate_response

    def slow_llm(messages, **_):
        asked.set()
        assert may_answer.wait(60)
        return answer(messages)

    raw.llm.generate_response = slow_llm
    with ThreadPoolExecutor() as pool:
        add = pool.submit(say, memory, "How is your Quexarthritis?", user_id="ada")
        assert asked.wait(60)
        hasty = g.correct(key, "I am fine", timeout=0.5)
        raw.db.save_messages([{"role": "user", "content": ILL}], "user_id=ada")
        patient = pool.submit(REMOVALS[removal], g, key)
        for _ in backoff_attempts(time.monotonic() + 60):
            if not raw.db.get_last_messages("user_id=ada"):
                break
        may_answer.set()
    add.result()
    assert (hasty.verdict, "unsettled_write" in hasty.downstream_error) == ("unknown", True)
    assert (patient.result().verdict, raw.db.get_last_messages("user_id=ada")) == ("verified", [])


@pytest.mark.parametrize(
    ("removal", "made_there"), [("forget_memories", False), ("forget_memories", True), ("correct", True)]
)
def test_each_replica_answers_for_its_own_turns(raw, memory, tmp_path, removal, made_there):
    other = wrap(replica_of(raw, tmp_path / "twin"), ledger=tmp_path / "ledger")
    key, remove = remember(other if made_there else memory, "ada", ILL), REMOVALS[removal]
    say(other, "How is your Quexarthritis?", user_id="ada")

    first = remove(governor(memory), key)
    assert (first.verdict, "not_read" in first.downstream_error) == ("unknown", True)
    say(memory, "Nice weather", user_id="ada")
    assert remove(governor(other), key).verdict == "verified"
    assert files_holding(tmp_path, "Quexarthritis") == governor(memory).attention() == []
    assert remove(governor(memory), key).verdict == "verified"

    # The twin has no turn left. It answers again once it has a new one, or an old version.
    assert made_there or memory.forget_memory(remember(memory, "ada", PILLS)).verdict == "verified"
    if removal == "correct":
        assert governor(memory).correct(key, "I am fine").verdict == "unknown"
    say(other, "And your pills?", user_id="ada")
    assert memory.forget_memory(remember(memory, "ada", PILLS)).verdict == "unknown"


@pytest.mark.parametrize("held_at_first", [False, True])
def test_a_memory_without_a_user_takes_the_turns_of_its_own_scope(raw, memory, held_at_first):
    [added] = memory.add(ILL, agent_id="a&b", run_id="r")["results"]
    say(memory, "Nice weather", user_id="bob", agent_id="a&b", run_id="r")
    say(memory, "Lovely day", agent_id="a&b")
    if held_at_first:  # The second attempt no longer has the memory to say what its scope was.
        hold = governor(memory).holds.add("carl", reason="suit")
        assert "turns_held" in memory.forget_memory(added["id"]).downstream_error
        governor(memory).holds.release(hold.id)
    receipt = memory.forget_memory(added["id"])
    assert (receipt.verdict, "raw_chat_turns" in receipt.not_covered) == ("verified", True)
    assert "Quexarthritis" not in next_prompt(raw, memory, agent_id="a&b", run_id="r")
    assert "Nice weather" in next_prompt(raw, memory, user_id="bob", agent_id="a&b", run_id="r")
    assert "Lovely day" in next_prompt(raw, memory, agent_id="a&b")


def test_another_replica_answers_for_the_turns_of_a_memory_without_a_user(raw, memory, tmp_path):
    other = wrap(replica_of(raw, tmp_path / "twin"), ledger=tmp_path / "ledger")
    [added] = memory.add(ILL, run_id="r")["results"]
    say(other, "How is your Quexarthritis?", run_id="r")
    assert [each.forget_memory(added["id"]).verdict for each in (memory, other)] == ["unknown", "verified"]
    assert files_holding(tmp_path, "Quexarthritis") == []


def test_a_hold_on_other_data_keeps_the_turns_and_the_receipt_waits(raw, memory):
    g = governor(memory)
    with provenance(tags=["case"]):
        held = remember(memory, "ada", "I signed the contract")
    with provenance(tags=["brief"]):
        key = remember(memory, "ada", ILL)
    hold, rules = g.holds.add(tag="case", reason="suit"), [RetentionRule(0, tag="brief")]
    with pytest.raises(LegalHoldError):
        g.forget_memories("ada", [key, held])
    [receipt] = g.apply_retention(rules, repeat=False).receipts
    assert (receipt.verdict, "turns_held" in receipt.downstream_error) == ("unknown", True)
    assert len(raw.db.get_last_messages("user_id=ada")) == 2
    waiting = g.apply_retention(rules, repeat=False)
    assert (waiting.receipts, waiting.held) == ([], 1)
    g.holds.release(hold.id)
    assert g.apply_retention(rules, repeat=False).verdict == "verified"
    assert raw.db.get_last_messages("user_id=ada") == []


def test_another_collection_keeps_its_turns_in_a_shared_file(raw, memory, tmp_path):
    other = open_mem0(tmp_path / "other", history=tmp_path / "mem0/history.db")
    remember(wrap(other, ledger=tmp_path / "other ledger"), "ada", "Likes tea")
    assert memory.forget_memory(remember(memory, "ada", ILL)).verdict == "verified"
    assert [row["content"] for row in raw.db.get_last_messages("user_id=ada")] == ["Likes tea"]
    shut(other)


def test_chosen_memories_go_under_one_receipt(raw, memory):
    g, older = governor(memory), remember(raw, "ada", PILLS)
    expired = remember(memory, "ada", "My health was poor", expiration_date="2001-01-01")
    kept, bobs = remember(memory, "ada", "Likes tea"), remember(memory, "bob", "Good health")
    assert {each.memory_id for each in g.find_memories("ada")} == {older, expired, kept}
    hits = g.find_memories("ada", "HEALTH", limit=2)
    assert [(each.memory_id, each.score is None) for each in hits] == [(older, False), (expired, True)]
    assert PILLS not in repr(hits)
    for wrong in ([older, bobs], [older, "nowhere"], [], older, None, [None]):
        with pytest.raises(InvalidInputError):
            g.forget_memories("ada", wrong)
    assert (len(g.find_memories("ada")), g.receipts()) == (3, [])

    receipt = g.forget_memories("ada", [each.memory_id for each in hits], requested_by="ada")

    assert (g.receipts(), receipt.verdict, receipt.stores[0].copies[0].found_before) == (
        [receipt],
        "verified",
        2,
    )
    assert (texts(memory, "ada"), texts(memory, "bob")) == (["Likes tea"], ["Good health"])
    assert g.forget_memories("ada", [older, expired]).verdict == "verified"


def test_a_listing_that_fails_is_no_empty_list(tmp_path, monkeypatch):
    notes = wrap(store := Store(), ledger=tmp_path / "ledger")
    notes.add(PILLS, user_id="ada")
    g = governor(notes)
    assert [each.text for each in g.find_memories("ada", "health")] == [PILLS]
    monkeypatch.setattr(store, "get_all", lambda **_: 1 / 0)
    with pytest.raises(StoreFailedError, match="ZeroDivisionError"):
        g.find_memories("ada")


def test_a_speaker_finds_her_rows_and_a_held_speaker_keeps_his_turns(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", subject_fields=["actor_id"])
    g = governor(memory)
    memory.add([{"role": "assistant", "name": "bob", "content": "I signed it"}], user_id="group")
    key = remember(memory, "group", [{"role": "user", "name": "ada", "content": ILL}], infer=False)
    assert [each.memory_id for each in g.find_memories("ada", "quexarthritis")] == [key]
    hold = g.holds.add("bob", reason="suit")
    his = remember(memory, "group", [{"role": "user", "name": "carl", "content": "Hi"}], infer=False)
    for wrong in ([key, his], [key, remember(memory, "ada", PILLS)]):
        with pytest.raises(InvalidInputError, match="memory 2 of 2"):
            g.forget_memories("ada", wrong)
    assert "turns_held" in g.forget_memories("ada", [key]).downstream_error
    assert len(raw.db.get_last_messages("user_id=group")) == 1
    g.holds.release(hold.id)
    assert g.forget_memory(key).verdict == "verified"
    assert texts(memory, "group") == ["Hi"]
