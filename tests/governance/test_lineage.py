"""What was derived from a person's memories, under other subjects."""

import json

import pytest

from kit import node
from kit.api import api_client
from kit.mem0 import files_holding, open_mem0
from kit.postgres import ledger_in
from kit.stores import Store, texts
from quietus.governance import ManifestChangedError, verify_receipt
from quietus.governance.receipts.certificate import printable
from quietus.ledger import NotGenuineError
from quietus.wrap import governor, provenance, wrap

pytestmark = pytest.mark.on_both


def add(memory, text, user, *sources, **options):
    with provenance(derives_from=sources):
        return memory.add(text, user_id=user, **options)["results"][0]["id"]


def states(result):
    return sorted(each.state for each in result.derived.memories)


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def memory(store, tmp_path):
    """The team's summary derives from Ada's memory, and the firm's digest from that."""
    memory = wrap(store, ledger=ledger_in(tmp_path))
    add(memory, "digest", "the-firm", add(memory, "summary", "the-team", add(memory, "own", "ada")))
    add(memory, "unrelated", "the-team")
    return memory


def test_what_is_left_is_listed_and_signed_and_names_nobody(memory, store):
    preview, receipt = memory.forget("ada", dry_run=True), memory.forget("ada")
    assert preview.derived == receipt.derived
    assert preview.manifest_hash == receipt.certificate.manifest_hash
    assert (receipt.verdict, receipt.derived.remaining, receipt.derived.subjects) == ("verified", 2, 2)
    assert "derived_memories" in receipt.not_covered
    assert texts(store) == ["digest", "summary", "unrelated"]
    assert "the-team" not in receipt.to_json() + preview.to_json()
    key, document = governor(memory).ledger.verifier_key, receipt.to_dict()
    assert "may remain: 2" in printable(receipt, key)
    assert verify_receipt(json.dumps(document), key).derived == receipt.derived
    del document["derived"]
    with pytest.raises(NotGenuineError):
        verify_receipt(json.dumps(document), key)


def test_the_field_is_absent_when_nothing_was_derived(memory):
    assert "derived" not in memory.forget("the-firm", dry_run=True).to_dict()
    assert "derived" not in memory.forget("the-firm", derived=True).to_dict()


def test_they_leave_every_file_of_mem0_though_the_source_is_older_than_the_ledger(tmp_path):
    raw = open_mem0(tmp_path / "mem0")
    source, memory = add(raw, "own", "ada", infer=False), wrap(raw)
    add(memory, "zanzibar 2", "firm", add(memory, "zanzibar", "team", source, infer=False), infer=False)
    kept = add(memory, "tea", "team", infer=False)
    manifest = memory.forget("ada", dry_run=True).manifest_hash
    receipt = memory.forget("ada", derived=True, expected_manifest=manifest)
    assert (receipt.complete, states(receipt)) == (True, ["erased", "erased"]), receipt.downstream_error
    assert receipt.certificate.manifest_hash == manifest
    assert {governor(memory).receipt(each.receipt).kind for each in receipt.derived.memories} == {"memory"}
    assert files_holding(tmp_path / "mem0", "zanzibar") == []
    assert memory.get(kept)["memory"] == "tea"


def test_a_hold_keeps_its_owners_and_no_recheck_says_verified_meanwhile(memory, store):
    keeper = governor(memory)
    hold = keeper.holds.add("the-team", reason="suit")
    receipt = memory.forget("ada", derived=True)
    assert (receipt.verdict, states(receipt)) == ("unknown", ["erased", "held"])
    assert texts(store) == ["summary", "unrelated"]
    keeper.holds.release(hold.id)
    assert keeper.recheck("ada").verdict == "unknown"
    assert memory.forget("ada", derived=True).complete
    assert keeper.recheck("ada").complete
    assert texts(store) == ["unrelated"]


def test_one_that_the_store_keeps_is_still_present(memory, store):
    store.throw = {"delete"}
    receipt = memory.forget("ada", derived=True)
    assert (receipt.verdict, receipt.derived.remaining) == ("still_present", 2)
    assert "derived_remains" in receipt.downstream_error


def test_a_write_that_named_nothing_is_never_taken_for_gone(memory, store):
    store.throw = {"add"}
    with pytest.raises(ConnectionError):
        add(memory, "lost", "the-board", "m0")
    receipt = memory.forget("ada", derived=True)
    assert (receipt.verdict, states(receipt)) == ("unknown", ["erased", "erased", "no_id"])


def test_a_new_one_changes_the_manifest(memory, store):
    manifest = memory.forget("ada", dry_run=True).manifest_hash
    add(memory, "late", "the-board", "m2")
    with pytest.raises(ManifestChangedError):
        memory.forget("ada", derived=True, expected_manifest=manifest)
    assert len(store.rows) == 5


@pytest.mark.slow
def test_http_takes_the_field_and_typescript_checks_it(memory, store, tmp_path):
    governor(memory).ledger.flush()
    with api_client(tmp_path, {"Store": store}) as client:
        receipt = client.post("/forget", json={"subject_id": "ada", "derived": True}).json()
        key = client.governor.ledger.verifier_key
    assert (receipt["derived"]["count"], texts(store)) == (2, ["unrelated"])
    script = f"""import {{ verifyReceipt }} from "{node.VERIFIER.as_uri()}";
        await verifyReceipt(process.env.RECEIPT, process.env.KEY, {{ subjectId: "ada" }});"""
    documents = receipt, {name: value for name, value in receipt.items() if name != "derived"}
    runs = [
        node.run(tmp_path, "--input-type=module", "-e", script, RECEIPT=json.dumps(d), KEY=key)
        for d in documents
    ]
    assert [each.returncode for each in runs] == [0, 1]
