"""A subject whose log is read before the write lock gets the same holds and receipts as any other."""

import pytest

from kit.stores import Store
from quietus.governance.state.holds import EarlyTags
from quietus.governance.state.subject_log import SubjectLog
from quietus.governance.subjects import subject_ref
from quietus.ledger.early_view import EarlyView
from quietus.wrap import LegalHoldError, governor, provenance, wrap

pytestmark = pytest.mark.slow


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def memory(store, location):
    memory = wrap(store, ledger=location, name="store")
    with provenance(tags=["case"]):
        memory.add("tagged", user_id="u1")
    for _ in range(110):
        memory.add("tea", user_id="u1")
    yield memory
    assert governor(memory).ledger.verify().ok


def test_a_held_tag_keeps_its_memory_and_no_other(memory, store):
    governor(memory).holds.add(tag="case", reason="suit")
    memory.update("m1", "milk")
    with pytest.raises(LegalHoldError):
        memory.forget("u1")
    for destroy in (lambda: memory.update("m0", "milk"), lambda: memory.delete_all(user_id="u1")):
        with pytest.raises(LegalHoldError):
            destroy()
    assert [store.rows[each]["memory"] for each in ("m0", "m1")] == ["tagged", "milk"]


@pytest.mark.parametrize("objects", [None, ["m0"], ["m1"], ["m2"]])
@pytest.mark.parametrize("then", ["nothing", "update", "forget"])
def test_tags_that_were_read_early_follow_the_log(tmp_path, store, objects, then):
    memory = wrap(store, ledger=tmp_path / "ledger", name="store")
    with provenance(tags=["case"]):
        memory.add("tagged", user_id="u1")
    memory.add("tea", user_id="u1")
    ledger, early = governor(memory).ledger, []
    refs = [subject_ref(ledger, "u1")]
    references = objects and {EarlyView(ledger).vault.reference("memory", each) for each in objects}
    arrive = store._arrive

    def read_tags_during_the_call(*call):
        early.append(EarlyTags(EarlyView(ledger), refs, references))
        arrive(*call)

    store._arrive = read_tags_during_the_call
    with provenance(tags=["in flight"]):
        memory.add("tea", user_id="u1")
    store._arrive = arrive
    if then == "update":
        with provenance(tags=["later"]):
            memory.update("m1", "milk")
    elif then == "forget":
        assert memory.forget("u1").complete
    ledger.flush()
    with ledger.read() as view:
        assert early[0].now(view) == SubjectLog.read(view, refs).tags_on(references)


@pytest.mark.parametrize(("lie", "verdict"), [(False, "verified"), (True, "still_present")])
def test_the_receipt_says_what_the_store_showed(memory, store, lie, verdict):
    store.lie = lie
    assert memory.forget("u1", timeout=1).verdict == verdict


@pytest.mark.parametrize("derived", [True, False])
def test_the_receipt_counts_derived_memories(memory, derived):
    with provenance(derives_from=["m5"]):
        memory.add("u1 likes tea", user_id="u2")
    assert memory.forget("u1", derived=derived).derived.remaining == (not derived)
