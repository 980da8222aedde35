import json
import sqlite3
import unicodedata
from contextlib import closing

import pytest
from mem0 import AsyncMemory

from kit.mem0 import files_holding, open_mem0, replica_of
from kit.sealing import add_entity, done, remember, texts
from quietus.governance import commits_to
from quietus.governance.mentions.terms import Terms
from quietus.wrap import InvalidInputError, QuietusError, Review, governor, verify_receipt, wrap

NAME = ["Alice Meier"]
ERASE, REDACT = Review("erase"), Review("redact")
slow = pytest.mark.slow


@pytest.fixture(params=[False, pytest.param(True, marks=slow)], ids=["clear", "sealed"])
def seal(request):
    return request.param


@pytest.fixture
def memory(raw, tmp_path, seal):
    return wrap(raw, ledger=tmp_path / "ledger", seal=seal)


@pytest.fixture
def plain(raw, tmp_path):
    return wrap(raw, ledger=tmp_path / "ledger")


def review_all(g, review, terms=NAME):
    return g.review_mentions("alice", terms, {each.key: review for each in g.mentions("alice", terms)})


def counts(receipt):
    block = receipt.features["review"]
    return {name: n for name, n in block.items() if type(n) is int and n and name != "since"}


def say(raw, text, scope="user_id=bob", **fields):
    """Store a chat turn that led to no memory."""
    raw.db.save_messages([{"role": "user", "content": text, **fields}], scope)


@pytest.mark.parametrize(
    ("term", "text", "redacted"),
    [
        ("Alice Meier", "ALICE MEIER's cat, and alice\r\n  meier.", "[redacted]'s cat, and [redacted]."),
        ("Alice", "Malice, Alicea, alice2 and Alice\u0301", None),
        ("Alice Meier", "AliceMeier or Alice Meiers", None),
        ("Alice", "a lice comb", None),
        ("Alice", "**Alice** _alice_ Alice™ Alice²", "**[redacted]** _[redacted]_ [redacted]™ [redacted]²"),
        ("Alice Meier", "Al\u00adice\u200bMei\u200der!", "[redacted]!"),
        ("Strauß", "Maße von STRAUSS und ẞ STRAUẞ", "Maße von [redacted] und ẞ [redacted]"),
        ("İpek Işık", "İİ IPEK IŞIK, ipek işik ok", "İİ [redacted], [redacted] ok"),  # noqa: RUF001
        ("José", unicodedata.normalize("NFD", "é JOSÉ é"), "e\u0301 [redacted] e\u0301"),
        ("Jose", unicodedata.normalize("NFD", "José"), None),
        ("Alice", "ﬁ Ａｌｉｃｅ！", "ﬁ [redacted]！"),  # noqa: RUF001
        ("ΟΔΥΣΣΕΑΣ", "ο οδυσσεας", "ο [redacted]"),  # noqa: RUF001
        ("O'Neil-Ray", "O\u2019Neil\u2011\nRay", "[redacted]"),
        ("a.m@x.org", "<A.M@X.org>, a.m@x.org.", "<[redacted]>, [redacted]."),
        ("a.m@x.org", "b.a.m@x.org aXm@x.org a.m@x.org.uk", None),
        ("+41 79 123", "call+41 79 123 now", "call[redacted] now"),
        ("山田 太郎", "昨日山田太郎さんと山田\n太郎", "昨日[redacted]さんと[redacted]"),
        ("Alice", "我和Alice是朋友", "我和[redacted]是朋友"),
        ("ガク", "ｶﾞｸです", "[redacted]です"),
        ("김민수", "김민수는 김민숙", "[redacted]는 김민숙"),
        ("สมชาย", "คุณสมชายป่วย", "คุณ[redacted]ป่วย"),
        ("राम", "रामायण", None),
    ],
)
def test_a_term_counts_as_whole_words_in_any_case_and_form(term, text, redacted):
    terms = Terms([term])
    assert bool(terms.found_in(text)) == bool(redacted)
    assert terms.redact(text) == (redacted or text)


def test_terms_that_overlap_leave_no_part_behind():
    terms = Terms(["Alice", "Alice Meier", "Meier-Roth", "4711"])
    assert terms.redact("Dr Alice Meier-Roth") == "Dr [redacted]"
    assert terms.redact({"Alice": [4711, 47110], "alice": None}) == {
        "[redacted]": ["[redacted]", 47110],
        "[redacted]_": None,
    }


def test_an_erased_person_is_found_under_others_and_erased_there(memory, raw, tmp_path):
    g = governor(memory)
    remember(memory, "alice", "I am Alice Meier")
    named = remember(memory, "bob", "Alice Meier has diabetes")
    add_entity(raw, "Alice Meier", named, "bob")
    remember(memory, "carol", "Malice Meiers is a band")
    assert [each.memory_id for each in g.mentions("alice", terms=NAME)] == [named]
    assert g.forget("alice").complete

    [hit] = found = g.mentions("alice", terms=NAME)
    assert (hit.subject_id, hit.copy, hit.text, found.gaps) == (
        "bob",
        "memories",
        "Alice Meier has diabetes",
        [],
    )
    assert [each.copy for each in hit.passages] == ["memories", "history", "messages", "entities"]
    receipt = g.review_mentions("alice", NAME, {hit.key: ERASE})

    assert (receipt.verdict, receipt.complete, counts(receipt)) == (
        "verified",
        False,
        {"found": 1, "erased": 1},
    )
    assert receipt.features["review"]["receipts"] == [g.receipts("bob")[-1].certificate.certificate_id]
    assert (texts(memory, "bob"), texts(memory, "carol")) == ([], ["Malice Meiers is a band"])
    assert files_holding(tmp_path, "Alice Meier") == []
    assert verify_receipt(receipt.to_json(), g.ledger.verifier_key) == receipt


@slow
def test_a_redaction_changes_the_name_and_nothing_else_of_the_bystanders(memory, raw, tmp_path):
    g, said = governor(memory), {"role": "user", "content": "ALICE\nMEIER's tea", "name": "Alice Meier"}
    spoken = remember(memory, "bob", [said], infer=False, metadata={"topic": "tea"})
    named, kept = (remember(memory, "bob", f"Alice Meier {e}") for e in ("has diabetes", "is my lawyer"))
    remember(memory, "bob", "Likes trains")
    add_entity(raw, "Alice Meier", named, "bob")
    decisions = {
        e.key: Review("keep", "a claim") if e.memory_id == kept else REDACT for e in g.mentions("alice", NAME)
    }

    receipt = g.review_mentions("alice", NAME, decisions)

    assert (receipt.verdict, counts(receipt)) == ("verified", {"found": 3, "redacted": 2, "kept": 1})
    left = ["[redacted] has diabetes", "Alice Meier is my lawyer", "Likes trains"]
    assert [each["content"] for each in raw.db.get_last_messages("user_id=bob")] == left
    assert texts(memory, "bob") == sorted([*left, "[redacted]'s tea"])
    assert (memory.get(spoken)["actor_id"], memory.get(spoken)["metadata"]) == (
        "[redacted]",
        {"topic": "tea"},
    )
    assert [each.memory_id for each in g.mentions("alice", NAME)] == [kept]
    assert files_holding(tmp_path, "Meier has") == files_holding(tmp_path, "MEIER") == []
    assert "raw_chat_turns" in g.receipts("bob")[-1].not_covered
    assert g.forget("bob").complete


@slow
@pytest.mark.parametrize("review", [REDACT, ERASE], ids=["redact", "erase"])
def test_a_memory_that_changes_during_the_review_is_not_touched(raw, tmp_path, review):
    def edit_the_other(receipt):
        for key in ids if receipt.kind != "review" else ():
            if (row := memory.get(key)) and row["memory"] == "Knows Alice Meier":
                memory.update(key, "Sues Alice Meier")

    memory = wrap(raw, ledger=tmp_path / "ledger", on_receipt=edit_the_other)
    ids = [remember(memory, user, "Knows Alice Meier") for user in ("bob", "carol")]

    receipt = review_all(governor(memory), review)

    assert (receipt.verdict, counts(receipt)["unreviewed"]) == ("still_present", 1)
    assert "Sues Alice Meier" in texts(memory, "bob") + texts(memory, "carol")


@slow
@pytest.mark.parametrize("review", [REDACT, ERASE], ids=["redact", "erase"])
def test_versions_turns_and_entities_are_changed_without_the_memory(memory, raw, tmp_path, review):
    g = governor(memory)
    edited, deleted = (remember(memory, "bob", f"{e} Alice Meier", infer=False) for e in ("Saw", "Met"))
    memory.update(edited, "Saw a friend")
    memory.delete(deleted)
    add_entity(raw, "alice meier", edited, "bob")
    add_entity(raw, "Dr Alice Meier", "other", "carol")
    say(raw, "Is Alice Meier ill?", "run_id=night")
    say(raw, "Hello", name="Alice Meier")
    say(raw, "Unrelated")

    found = {(each.copy, each.memory_id, each.subject_id) for each in g.mentions("alice", NAME)}
    assert found == {
        ("history", edited, "bob"),
        ("history", deleted, "bob"),
        ("entities", None, "carol"),
        ("messages", None, None),
        ("messages", None, "bob"),
    }
    assert review_all(g, review).verdict == "verified"

    is_redacted = review is REDACT
    old = "Saw [redacted]" if is_redacted else None
    assert [(e["old_memory"], e["new_memory"]) for e in memory.history(edited)] == [
        (None, old),
        (old, "Saw a friend"),
    ]
    turns = [
        e["content"] for scope in ("run_id=night", "user_id=bob") for e in raw.db.get_last_messages(scope)
    ]
    assert turns == ["Is [redacted] ill?", "Hello"] * is_redacted + ["Unrelated"]
    assert texts(memory, "bob") == ["Saw a friend"]
    assert files_holding(tmp_path, "lice Meier") == files_holding(tmp_path, "alice meier") == []
    assert g.forget("bob").complete


@slow
def test_a_name_in_metadata_is_taken_out_and_the_text_stays(raw, tmp_path, seal):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=seal, **({"seal_fields": ["about"]} if seal else {}))
    g, metadata = governor(memory), {"about": {"who": ["Alice Meier", "Eve"]}, "topic": "health"}
    key = remember(memory, "bob", "Has diabetes", metadata=metadata, infer=False)
    g.baseline()

    [hit] = g.mentions("alice", NAME)
    assert [(each.field, each.text) for each in hit.passages] == [
        ("about", '{"who": ["Alice Meier", "Eve"]}')
    ]
    assert review_all(g, REDACT).verdict == "verified"

    [row] = memory.search("diabetes", filters={"user_id": "bob"})["results"]
    assert (row["id"], row["memory"]) == (key, "Has diabetes")
    assert row["metadata"] == {"about": {"who": ["[redacted]", "Eve"]}, "topic": "health"}
    assert files_holding(tmp_path, "Alice Meier") == []
    assert bool(files_holding(tmp_path, "diabetes")) != seal
    assert g.drift().result == "no_drift"


@slow
def test_nothing_unreviewed_changed_or_held_is_touched(memory):
    g = governor(memory)
    ids = {
        user: remember(memory, user, "Knows Alice Meier") for user in ("skipped", "edited", "held", "late")
    }
    g.holds.add("held", reason="a lawsuit")
    shown = {each.subject_id: each for each in g.mentions("alice", NAME)}
    assert [user for user in shown if shown[user].held] == ["held"]
    memory.update(ids["edited"], "Alice Meier is a witness")
    g.holds.add("late", reason="a lawsuit")

    receipt = g.review_mentions("alice", NAME, {shown[e].key: ERASE for e in ("edited", "held", "late")})

    assert receipt.verdict == "still_present"
    assert counts(receipt) == {"found": 4, "held": 2, "unreviewed": 2, "outdated": 1}
    assert all(texts(memory, user) for user in ids)
    assert "Review not finished" in g.certificate(receipt.certificate.certificate_id)


@slow
def test_an_unfinished_review_needs_attention_until_another_review_ends_it(plain):
    g = governor(plain)
    remember(plain, "bob", "Knows Alice Meier")
    unfinished = g.review_mentions("alice", NAME, {})
    assert g.forget("alice").verdict == "verified"
    assert [each.receipt for each in g.attention()] == [unfinished.certificate.certificate_id]
    assert review_all(g, ERASE).follows == unfinished.certificate.certificate_id
    assert g.attention() == []


@slow
def test_kept_hits_are_counted_and_neither_terms_nor_reasons_reach_the_log(raw, location):
    memory = wrap(raw, ledger=location)
    g, key = governor(memory), remember(memory, "bob", "Alice Meier is my lawyer")
    remember(memory, "alice", "Likes tea")
    g.forget("alice")
    receipt = review_all(g, Review("keep", "Alice Meier acts for a client"))
    certificate_id = receipt.certificate.certificate_id

    assert (receipt.verdict, counts(receipt)) == ("verified", {"found": 1, "kept": 1})
    assert "1 kept" in g.certificate(certificate_id)
    [kept] = g.kept_mentions(certificate_id)
    assert (kept.memory_id, kept.reason) == (key, "[redacted] acts for a client")
    assert commits_to(receipt, ["ALICE  MEIER"])
    assert not commits_to(receipt, ["Alice"])
    log = json.dumps([each.fields for each in g.ledger.entries()]).lower()
    assert not any(word in log for word in ("alice", "meier", "a client", "lawyer"))
    assert g.ledger.verify().ok


@slow
def test_a_review_after_the_watch_keeps_nothing_for_good(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", watch_days=0)
    g = governor(memory)
    remember(memory, "bob", "Alice Meier is my lawyer")
    g.forget("alice")
    g.recheck("alice")
    assert g.watched() == []

    certificate_id = review_all(g, Review("keep", "a contract")).certificate.certificate_id
    assert g.watched() == ["alice"]
    g.recheck("alice")

    assert g.watched() == g.kept_mentions(certificate_id) == []
    assert g.receipt(certificate_id).certificate.subject_id is None


@slow
def test_one_pass_serves_a_list_and_finds_rows_with_no_user(plain):
    g = governor(plain)
    [both] = plain.add("Alice Meier met Carl Roth", agent_id="helper", infer=False)["results"]
    own = remember(plain, "carl", "Carl Roth likes alice meier")
    people = {"alice": NAME, "carl": ["Carl Roth"]} | {f"u{n}": [f"Name {n}"] for n in range(200)}

    found = g.mentions_of(people)

    assert {key: {e.memory_id for e in hits} for key, hits in found.items() if hits} == {
        "alice": {both["id"], own},
        "carl": {both["id"]},
    }
    assert found["alice"] == g.mentions("alice", NAME)
    assert review_all(g, ERASE).verdict == "verified"
    assert plain.get(both["id"]) is None


@slow
def test_a_scan_that_could_not_read_everything_is_never_verified(plain, raw, tmp_path):
    g = governor(plain)
    remember(plain, "bob", "Likes tea")
    assert g.review_mentions("alice", NAME, {}, timeout=0).verdict == "unknown"
    with pytest.raises(QuietusError, match="timed_out"):
        g.mentions("alice", NAME, timeout=0)

    other = wrap(open_mem0(tmp_path / "other"), ledger=tmp_path / "ledger", name="other")
    remember(other, "bob", "Knows Alice Meier")
    assert "not_read" in g.mentions("alice", NAME).gaps[0]
    assert g.review_mentions("alice", NAME, {}).verdict == "unknown"
    assert "other_stores" in g.review_mentions("alice", NAME, {}, store="mem0").not_covered

    raw.vector_store.client.close()
    receipt = g.review_mentions("alice", NAME, {}, store="mem0")
    assert (receipt.verdict, receipt.stores[0].copies[0].reason[:6]) == ("unknown", "failed")


@slow
def test_replicas_answer_for_each_other_until_one_is_written_to(plain, raw, tmp_path):
    twin = wrap(replica_of(raw, tmp_path / "twin"), ledger=tmp_path / "ledger")
    here, there = governor(plain), governor(twin)
    remember(twin, "bob", "Knows Alice Meier")
    assert review_all(here, REDACT).verdict == "unknown"
    assert review_all(there, REDACT, ["Alicia"]).verdict == "unknown"
    assert review_all(here, REDACT).verdict == "unknown"
    earlier = review_all(there, REDACT).certificate.certificate_id

    receipt = review_all(here, REDACT)

    assert (receipt.verdict, receipt.features["review"]["relies_on"]) == ("verified", [earlier])
    assert earlier in here.certificate(receipt.certificate.certificate_id)
    assert files_holding(tmp_path, "Alice Meier") == []
    twin.add([{"role": "assistant", "content": "How is Alice Meier?"}], user_id="bob")
    assert review_all(here, REDACT).verdict == "unknown"
    assert there.review_mentions("alice", NAME, {}).verdict == "still_present"
    assert review_all(here, REDACT).verdict == "still_present"


@slow
def test_the_ledgers_kept_copies_are_hits_too(raw, tmp_path):
    g = governor(memory := wrap(raw, ledger=tmp_path / "ledger", keep_content=True))
    memory.update(changed := remember(memory, "bob", "Met Alice Meier"), "Met someone")
    memory.add([{"role": "assistant", "content": "How is Alice Meier?"}], user_id="carl")
    for _ in range(10):  # Mem0 keeps ten turns, so only the ledger still has that one.
        say(raw, "Nice weather", "user_id=carl")
    remember(memory, "alice", "I am Alice Meier")
    [carls] = [each for each in g.mentions("alice", NAME) if each.subject_id == "carl"]
    assert carls.copy == "kept_content"
    hold = g.holds.add("carl", reason="suit")
    assert review_all(g, REDACT).verdict == "still_present"
    g.holds.release(hold.id)

    assert review_all(g, REDACT).verdict == "verified"

    assert ["Meier" in g.export(each).to_json() for each in ("bob", "carl", "alice")] == [False, False, True]
    assert [each.text for each in g.provenance(changed).versions] == [None, "Met someone"]


@slow
def test_a_sealed_row_that_does_not_open_is_a_gap(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=True)
    remember(memory, "bob", "Knows Alice Meier")
    with closing(sqlite3.connect(tmp_path / "mem0" / "history.db")) as connection, connection:
        connection.execute("UPDATE messages SET session_scope = 'user_id=carol'")
    receipt = review_all(governor(memory), Review("keep", "a contract"))
    assert (receipt.verdict, "unreadable" in receipt.downstream_error) == ("unknown", True)


@slow
def test_another_collections_rows_in_the_same_file_are_left_alone(plain, tmp_path):
    neighbour = open_mem0(tmp_path / "other", history=tmp_path / "mem0" / "history.db")
    key = remember(wrap(neighbour, ledger=tmp_path / "its ledger"), "bob", "Knows Alice Meier")
    assert governor(plain).mentions("alice", NAME) == []
    assert neighbour.history(key)[0]["new_memory"] == "Knows Alice Meier"


@slow
def test_an_async_client_is_reviewed_from_a_thread(tmp_path):
    memory = wrap(open_mem0(tmp_path / "mem0", AsyncMemory), ledger=tmp_path / "ledger")
    key = remember(memory, "bob", "Knows Alice Meier")
    assert review_all(governor(memory), ERASE).verdict == "verified"
    assert done(memory.get(key)) is None


@slow
def test_a_review_of_inferred_memories_says_nothing_of_mentions(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", subject_fields=["actor_id"])
    g = governor(memory)
    remember(memory, "bob", "Knows Alice Meier")
    unfinished = g.review_mentions("alice", NAME, {})

    receipt = g.review_inferred("alice", {})

    assert (receipt.verdict, receipt.follows) == ("verified", None)
    assert "mentions_in_other_subjects" in receipt.not_covered
    assert "nor a search for their name" in g.certificate(receipt.certificate.certificate_id)
    assert [each.receipt for each in g.attention()] == [unfinished.certificate.certificate_id]


@slow
def test_a_restricted_bystander_is_still_reviewed(plain):
    g = governor(plain)
    remember(plain, "bob", "Knows Alice Meier")
    g.restrict("bob", reason="a dispute")
    assert counts(review_all(g, REDACT)) == {"found": 1, "redacted": 1}


@slow
def test_bad_input_is_refused(plain):
    g = governor(plain)
    for terms in ("Alice", [], [""], ["\u200b-"], [None], ["\ud800"], map(str, range(10**9))):
        with pytest.raises(InvalidInputError, match="term"):
            g.mentions("alice", terms)
    for decisions in (["key"], {"key": "erase"}):
        with pytest.raises(InvalidInputError, match="Review"):
            g.review_mentions("alice", NAME, decisions)
    for arguments in (["keep"], ["keep", " "], ["delete"]):
        with pytest.raises(InvalidInputError):
            Review(*arguments)
    assert g.receipts() == []
