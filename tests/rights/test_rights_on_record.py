"""The other requests are in the timeline and the evidence, and none passes for a person's erasure."""

import json
from datetime import date
from itertools import count
from pathlib import Path

import pytest

from kit.mem0 import open_mem0, shut
from kit.stores import Store
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.wrap import LegalHoldError, Review, SubjectRestrictedError, governor, wrap

pytestmark = pytest.mark.slow


@pytest.fixture
def bundle(tmp_path):
    numbers = count()

    def made(asked):
        folder, ledger = tmp_path / f"bundle-{next(numbers)}", asked.ledger
        written = write_evidence(ledger, folder)
        assert (written.ok, verify_evidence(folder, ledger.verifier_key)) == (True, written)
        return json.loads((folder / "evidence.json").read_text())

    return made


@pytest.fixture
def real(tmp_path):
    yield (memory := open_mem0(tmp_path / "mem0"))
    shut(memory)


@pytest.fixture
def memory(real):
    wrapped = wrap(real, subject_fields=["actor_id"])
    with governor(wrapped):
        yield wrapped


def add(memory, text, user_id, **more):
    return memory.add(text, user_id=user_id, infer=False, **more)["results"][0]["id"]


def rows(report, path, *columns):
    section, table = path.split(".")
    return [tuple(row[name] for name in columns) for row in report[section][table]["rows"]]


def unresolved(report):
    return rows(report, "erasures.attention", "state", "of")


def events(asked, subject, *types, **options):
    return [each for each in asked.timeline(subject, **options) if each.type in types]


def test_a_restriction_its_refusals_and_its_end(memory, bundle):
    asked, made = governor(memory), add(memory, "tea", "alice")
    one = asked.restrict("alice", reason="disputed", memory_id=made)
    asked.unrestrict("alice", memory_id=made)
    asked.requests.submit("R-1", kind="restriction", subject_id="alice", received=date.today())
    list(asked.requests.run())
    with pytest.raises(SubjectRestrictedError):
        add(memory, "coffee", "alice")

    shown, report = events(asked, "alice", "restriction", "restriction_end"), bundle(asked)

    assert [(each.id == one.id, each.memory) for each in shown] == [(True, made), (True, made), (False, None)]
    listed = rows(report, "rights.restrictions", "memory", "request", "ended_at")
    assert [tuple(map(bool, each)) for each in listed] == [(True, False, True), (False, True, False)]
    assert rows(report, "erasures.requests", "request", "kind") == [(listed[1][1], "restriction")]
    assert (report["version"], rows(report, "rights.restricted_writes", "op")) == (4, [("add",)])
    assert "The use of one memory was restricted" in asked.export("alice").to_html()


def test_a_correction_is_in_its_memorys_trail(memory, bundle):
    asked, made = governor(memory), add(memory, "lives in Bonn", "alice")
    asked.correct(made, "lives in Berlin")

    [event], report = events(asked, "alice", "receipt"), bundle(asked)

    assert (event.operation, event.result, event.memory) == ("correction", "verified", made)
    [(id_, reference)] = rows(report, "rights.corrections", "id", "memory")
    assert (reference, "correction_receipt") in rows(report, "memories.trails", "memory", "event")
    assert rows(report, "erasures.receipts", "id", "of") == [(id_, "correction")]
    assert "A memory was corrected" in asked.export("alice").to_html()


def test_a_correction_does_not_end_the_failed_erasure_of_its_memory(memory, real, bundle, monkeypatch):
    asked, made = governor(memory), add(memory, "lives in Bonn", "alice")
    with monkeypatch.context() as store:
        store.setattr(real.vector_store, "delete", lambda *_, **__: None)
        assert asked.forget_memories("alice", [made], timeout=0.5).verdict != "verified"
    assert asked.correct(made, "lives in Berlin").verdict == "verified"
    assert unresolved(bundle(asked)) == [("still_present", "memory")]
    assert asked.forget_memories("alice", [made]).verdict == "verified"
    assert unresolved(bundle(asked)) == []


@pytest.mark.parametrize("remedy", ["correct", "forget_memory", "forget"])
def test_a_failed_correction_needs_attention_until_it_is_put_right(memory, real, bundle, monkeypatch, remedy):
    asked, made = governor(memory), add(memory, "lives in Bonn", "alice")
    other = add(memory, "likes tea", "alice")
    with monkeypatch.context() as store:
        store.setattr(real.vector_store, "update", lambda *_, **__: None)
        assert asked.correct(made, "lives in Berlin", timeout=0.5).verdict != "verified"
    asked.correct(other, "likes coffee")
    assert [of for _, of in unresolved(bundle(asked))] == ["correction"]
    arguments = {"correct": (made, "lives in Berlin"), "forget_memory": (made,), "forget": ("alice",)}
    assert getattr(asked, remedy)(*arguments[remedy]).verdict == "verified"
    assert unresolved(bundle(asked)) == []


def test_an_unfinished_review_outlives_the_persons_erasure(memory, bundle):
    asked = governor(memory)
    add(memory, "Alice Meier has diabetes", "bob")
    assert asked.review_mentions("alice", ["Alice Meier"], {}).verdict != "verified"
    assert asked.forget("alice").verdict == "verified"
    assert unresolved(bundle(asked)) == [("still_present", "review")]

    decisions = {hit.key: Review("redact") for hit in asked.mentions("alice", ["Alice Meier"])}
    assert asked.review_mentions("alice", ["Alice Meier"], decisions).verdict == "verified"

    report = bundle(asked)
    assert unresolved(report) == []
    cited = list(rows(report, "rights.corrections", "id")[0])
    assert rows(report, "rights.reviews", "of", "redacted", "unreviewed", "receipts") == [
        ("mentions", 0, 1, []),
        ("mentions", 1, 0, cited),
    ]
    assert [each.operation for each in events(asked, "alice", "receipt")] == ["review", "erasure", "review"]
    assert rows(report, "erasures.receipts", "of").count(("erasure",)) == 1


def test_inferred_memories_keep_an_erasure_open_until_they_are_reviewed(memory, bundle):
    asked = governor(memory)
    memory.add([{"role": "user", "name": "alice", "content": "I am pregnant"}], user_id="group")
    assert asked.forget("alice", timeout=2).verdict != "verified"
    assert unresolved(bundle(asked)) == [("unknown", "erasure")]

    asked.review_inferred("alice", {hit.key: Review("erase") for hit in asked.inferred("alice")})
    assert asked.recheck("alice").verdict == "verified"

    report = bundle(asked)
    assert (unresolved(report), rows(report, "rights.reviews", "of", "erased")) == ([], [("inferred", 1)])
    assert rows(report, "rights.filed_rows", "memories", "to_review")[0] == (0, 1)
    assert events(asked, "alice", "filed_rows")


def test_a_scopes_erasure_is_nobodys_erasure(memory, bundle):
    asked = governor(memory)
    add(memory, "tea", "alice", run_id="chat-1")
    hold = asked.holds.add("alice", reason="a lawsuit")
    with pytest.raises(LegalHoldError):
        asked.forget("chat-1", scope="run_id")
    assert unresolved(bundle(asked)) == [("held", "scope_erasure")]
    asked.holds.release(hold.id)

    receipt = asked.forget("chat-1", scope="run_id").certificate.certificate_id

    report = bundle(asked)
    assert unresolved(report) == []
    assert rows(report, "erasures.receipts", "kind", "of") == [("scope_erasure", "scope_erasure")]
    assert rows(report, "rights.scopes", "id", "field", "people") == [(receipt, "run_id", 1)]
    assert ("scope_erasure_receipt", "verified") in rows(report, "memories.trails", "event", "result")
    [theirs] = events(asked, "alice", "scope_erasure", "receipt", "fence")
    assert (theirs.type, theirs.id, theirs.result) == ("scope_erasure", receipt, "verified")
    assert [each.scope for each in events(asked, "chat-1", "receipt", scope="run_id")] == ["run_id"]
    assert "organisation was erased" in asked.export("alice").to_html()


def test_the_read_log_its_gaps_and_an_answer_from_it(bundle):
    memory, plain = wrap(Store(), log_reads=True, read_log_days=30), wrap(Store())
    asked = governor(memory)
    memory.search("tea", user_id="alice")
    plain.search("tea", user_id="alice")
    governor(plain).close()
    asked.requests.submit("R-1", kind="reads", subject_id="alice", received=date.today())
    list(asked.requests.run(deliver=lambda answer: None))

    report = bundle(asked)

    assert rows(report, "reads.logs", "days", "batches") == [("30", 1)]
    assert rows(report, "reads.gaps", "reason") == [("logging_off",)]
    assert rows(report, "reads.reports", "reads", "gaps") == [(1, 1)]
    assert rows(report, "reads.readers", "logs") == [(True,)]
    assert [each.type for each in asked.timeline("alice")] == ["read_report"]
    asked.close()
    assert rows(bundle(asked), "reads.readers") == []


def test_a_bundle_without_the_new_entries_needs_no_newer_verifier(real, bundle):
    memory = wrap(real)
    asked, made = governor(memory), add(memory, "tea", "alice")
    add(memory, "coffee", "alice", agent_id="bot")
    asked.forget_memories("alice", [made])
    memory.delete_all(agent_id="bot")
    asked.requests.submit("R-1", kind="correction", subject_id="alice", received=date(2020, 1, 1))
    report = bundle(asked)
    assert (report["version"], report["attention"]["overdue"]) == (4, 1)
    assert rows(report, "erasures.requests", "kind") == [("correction",)]


def test_a_bundle_of_version_4_is_derived_byte_for_byte():
    kept = Path(__file__).parents[1] / "fixtures/evidence-v4"
    assert "\nversion 4\n" in (kept / "bundle/manifest").read_text()
    assert verify_evidence(kept / "bundle", (kept / "key").read_text()).attention["still_present"] == 1
