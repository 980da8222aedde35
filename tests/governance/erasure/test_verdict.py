"""The decision, driven directly: no store, clock or ledger."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quietus.adapters.calls import ObjectId
from quietus.adapters.copies import Doubt
from quietus.governance.erasure.observations import (
    NO_ANSWER_IN_TIME,
    CopyObservations,
    Observation,
    Observations,
    OtherInstance,
    StoreObservations,
    UnseenObject,
)
from quietus.governance.erasure.reasons import Reason
from quietus.governance.erasure.verdict import decide
from quietus.governance.log.reports import (
    CopyReport,
    Derived,
    DerivedMemory,
    ReasonCode,
    StoreReport,
    Verdict,
)

FAILED = Reason(ReasonCode.FAILED, "ConnectionError")
EMPTY = CopyObservations("memories", (1,), Observation(0), filters_exactly=True)
STORE = StoreObservations("main", "custom", "a-1", "a", (EMPTY,))
CLEAN = Observations((STORE,))
OTHER = OtherInstance("other", "custom", "b-1", last_write=5)
MEMORY = DerivedMemory("ref", "not_read", None)


def with_store(**changes):
    return replace(CLEAN, stores=(replace(STORE, **changes),))


def with_copy(**changes):
    return with_store(copies=(replace(EMPTY, **changes),))


def with_unseen(**facts):
    return with_store(unseen=frozenset([UnseenObject(**facts)]))


def report(verdict):
    return StoreReport("other", "custom", "b-1", verdict, (CopyReport("memories", 1, 0, verdict, None),))


def rarely(strategy, usually):
    """Most draws are clean, or hardly any would be verified."""
    return st.integers(0, 7).flatmap(lambda number: strategy if number == 7 else st.just(usually))


objects = st.frozensets(st.sampled_from([ObjectId("memory", key) for key in "xyz"]))
doubts = st.sampled_from([FAILED, *(Reason(ReasonCode(doubt)) for doubt in Doubt)])
reads = rarely(
    st.sampled_from([NO_ANSWER_IN_TIME, Observation(None, FAILED)])
    | st.builds(Observation, st.integers(0, 2), st.none() | doubts, objects),
    Observation(0),
)
copies = st.builds(
    CopyObservations,
    st.just("copy"),
    st.tuples(st.none() | st.integers(0, 2)),
    reads,
    st.booleans(),
    rarely(st.just("OSError"), None),
    rarely(st.just("Ask the vendor"), None),
    filters_exactly=rarely(st.just(False), True),
    has_listed_subject=st.booleans(),
)
stores = st.builds(
    StoreObservations,
    st.just("main"),
    st.just("custom"),
    st.just("a-1"),
    st.sampled_from("ab"),
    st.lists(copies, min_size=1, max_size=3).map(tuple),
    objects,
    inventory_failure=rarely(st.just(FAILED), None),
    delete_error=rarely(st.just("HTTP 500"), None),
    residue_held=rarely(st.just(True), False),
    has_unseen_objects=rarely(st.just(True), False),
)
indexes = st.integers(-1, 3)
others = st.builds(
    OtherInstance,
    st.just("other"),
    st.just("custom"),
    st.just("b-1"),
    indexes,
    st.none() | st.sampled_from(Verdict).map(report),
    indexes,
    indexes,
    st.booleans(),
)
places = rarely(st.frozensets(st.sampled_from("ab")), frozenset())
observations = st.builds(
    Observations,
    st.lists(stores, min_size=1, max_size=2).map(tuple),
    st.lists(others, max_size=2).map(tuple),
    unsettled_writes=places,
    later_writes=places,
    later_writes_allowed=st.booleans(),
    fence_lifted=rarely(st.just(True), False),
    log_shows_data=st.booleans(),
)
thorough = settings(max_examples=100)


def test_an_empty_read_back_with_no_doubt_is_verified():
    decision = decide(CLEAN)
    assert (decision.verdict, decision.data_found, decision.stores[0].copies[0].reason) == (
        "verified",
        True,
        None,
    )


@pytest.mark.parametrize("nothing_read", [Observations(()), with_store(copies=())])
def test_nothing_is_verified_when_nobody_looked(nothing_read):
    assert decide(nothing_read).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("seen", "code"),
    [
        (with_copy(after=NO_ANSWER_IN_TIME), "timed_out"),
        (with_copy(after=Observation(None, FAILED)), "failed"),
        (with_copy(residue=True, purge_error="OSError"), "failed"),
        (with_copy(remedy="Ask", after=Observation(0, Reason(ReasonCode.NO_READ_BACK))), "out_of_reach"),
        *((with_copy(after=Observation(0, Reason(ReasonCode(each)))), each) for each in Doubt),
        (with_store(inventory_failure=FAILED), "failed"),
        (with_store(residue_held=True, copies=(replace(EMPTY, residue=True),)), "held"),
        (with_store(has_unseen_objects=True), "nothing_shown"),
        (replace(CLEAN, fence_lifted=True), "readmitted"),
        (with_copy(filters_exactly=False), "unproven_listing"),
        (with_unseen(absent_by_id=True, later_write_seen=True, proven_since=True), "other_client"),
        (with_unseen(writer_gone=True, absent_by_id=True), "other_client"),
        (with_unseen(same_client=True, later_write_seen=True, proven_since=True), "not_listed"),
        (with_unseen(same_client=True, absent_by_id=True), "not_listed"),
        (replace(CLEAN, unsettled_writes=frozenset("a")), "unsettled_write"),
        (replace(CLEAN, later_writes=frozenset("a")), "unsettled_write"),
        (replace(CLEAN, other_instances=(OTHER,)), "not_read"),
        (replace(CLEAN, other_instances=(replace(OTHER, retired_at=4),)), "not_read"),
        (
            replace(
                CLEAN, other_instances=(replace(OTHER, last_report=report(Verdict.VERIFIED), reported_at=4),)
            ),
            "not_read",
        ),
    ],
)
def test_each_doubt_alone_makes_the_receipt_unknown_and_is_named(seen, code):
    decision = decide(seen)
    everywhere = [*decision.stores, *decision.other_instances]
    [reason] = [copy.reason for store in everywhere for copy in store.copies if copy.reason]
    assert (decision.verdict, reason.code) == (Verdict.UNKNOWN, code)
    assert str(reason).startswith(f"{code}: ")


@pytest.mark.parametrize(
    "seen",
    [
        replace(CLEAN, later_writes=frozenset("a"), later_writes_allowed=True),
        replace(CLEAN, other_instances=(replace(OTHER, retired_at=6),)),
        replace(CLEAN, other_instances=(replace(OTHER, memory_ended=True),)),
        replace(
            CLEAN, other_instances=(replace(OTHER, last_report=report(Verdict.VERIFIED), reported_at=6),)
        ),
        replace(CLEAN, derived=Derived(False, 1, 1, 1, (MEMORY,))),
        with_store(delete_error="HTTP 500"),
        with_copy(filters_exactly=False, has_listed_subject=True),
        with_unseen(same_client=True, absent_by_id=True, later_write_seen=True),
        with_unseen(writer_gone=True, absent_by_id=True, proven_since=True),
        with_store(unseen=frozenset([UnseenObject(writer_gone=True)]), rows_expire=True),
        with_store(unseen=frozenset([UnseenObject(same_client=True)]), lists_completely=True),
    ],
)
def test_what_is_accounted_for_leaves_it_verified(seen):
    assert decide(seen).verdict is Verdict.VERIFIED


@pytest.mark.parametrize(("state", "verdict"), [("held", "unknown"), ("still_present", "still_present")])
def test_derived_memories_count_when_they_were_asked_for(state, verdict):
    derived = Derived(True, 1, 1, 1, (replace(MEMORY, state=state),))
    assert decide(replace(CLEAN, derived=derived)).verdict == verdict


@thorough
@given(observations)
def test_verified_means_that_every_class_was_read_and_was_empty_beyond_doubt(seen):
    if decide(seen).verdict is Verdict.VERIFIED:
        assert not seen.fence_lifted
        for store in seen.stores:
            assert store.place not in seen.unsettled_writes
            assert not store.inventory_failure
            assert all(copy.filters_exactly or copy.has_listed_subject for copy in store.copies)
            assert {(copy.after.count, copy.after.doubt) for copy in store.copies} == {(0, None)}


@thorough
@given(observations)
def test_rows_from_before_the_delete_are_always_still_present(seen):
    for store, judged in zip(seen.stores, decide(seen).stores, strict=True):
        for copy, verdict in zip(store.copies, judged.copies, strict=True):
            if copy.after.count and (not seen.later_writes or copy.after.objects & store.objects_before):
                assert (verdict.verdict, verdict.remaining) == (Verdict.STILL_PRESENT, copy.after.count)
            assert (verdict.reason is None) == (verdict.verdict is Verdict.VERIFIED)


@thorough
@given(observations, stores, others)
def test_one_more_store_or_instance_never_improves_the_verdict(seen, store, other):
    before = decide(seen).verdict
    for more in (
        replace(seen, stores=(*seen.stores, store)),
        replace(seen, other_instances=(*seen.other_instances, other)),
    ):
        assert Verdict.worst([before, after := decide(more).verdict]) is after


def test_every_reason_has_a_sentence():
    assert all(len(str(Reason(code, "detail"))) > len(code) + 2 for code in ReasonCode)
