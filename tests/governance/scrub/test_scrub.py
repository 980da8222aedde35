"""What a scrub is for, what stops it, and what later receipts say of it."""

import json
from dataclasses import replace

import pytest

from kit.files.segments import REBUILD, Adapting, Segments, holds_bytes
from kit.stores import Store
from quietus.governance import Governor
from quietus.governance.jobs.rechecks import second_looks
from quietus.wrap import InvalidInputError, governor, provenance, verify_receipt, wrap

pytestmark = pytest.mark.on_both


@pytest.fixture
def opened(tmp_path):
    """Gives a wrapped store in which Ann and Bob each have a memory, and its governor."""
    governors = []

    def opened(plan=REBUILD, **options):
        memory = wrap(Segments(tmp_path / "rows"), adapter=Adapting(plan, **options), name="notes")
        governors.append(governor(memory))
        if len(governors) == 1:
            memory.add("Ann likes tea", user_id="ann")
            memory.add("Bob likes rum", user_id="bob")
        return memory, governors[-1]

    yield opened
    for each in governors:
        each.close()


def entries(ruler, *types):
    return [each for each in ruler.ledger.entries() if each.type in types]


@pytest.mark.parametrize("plan", [REBUILD, replace(REBUILD, rebuilds=False)])
def test_one_scrub_serves_all_erasures_and_later_receipts_cite_it(opened, plan):
    memory, ruler = opened(plan)
    memory.add("Cy likes gin", user_id="cy")
    before = ruler.forget("ann")
    ruler.forget("cy")
    assert "dead_rows" in before.not_covered
    assert not before.scrubs
    assert holds_bytes(memory.folder, "tea")

    [report] = ruler.scrub()

    assert (report.store, report.status, report.erasures, report.problem) == ("notes", "scrubbed", 2, None)
    assert json.loads(json.dumps(report.to_dict()))["plan"]["remains"] == {
        "write_ahead_log": "Rotate the log."
    }
    assert not holds_bytes(memory.folder, "tea")
    assert memory.search("likes", user_id="bob") == ["Bob likes rum"]
    assert len(entries(ruler, "rebuild", "rebuild_end")) == 2 * plan.rebuilds
    for after in ruler.recheck("ann"), ruler.forget("cy"):
        assert after.not_covered == ("backups", "write_ahead_log")
        assert [(each.id, each.store, each.removed) for each in after.scrubs] == [
            (report.id, "notes", ("dead_rows",))
        ]
        assert verify_receipt(after.to_json(), [ruler.ledger.verifier_key]).scrubs == after.scrubs
    assert "rewrote its storage" in ruler.certificate(after.certificate.certificate_id)
    assert [each.status for each in ruler.scrub()] == ["nothing_due"]
    assert len(entries(ruler, "scrub")) == 1
    assert ruler.timeline("ann")
    assert not ruler.ledger.verify().faults


def test_nothing_is_done_without_an_erasure_or_a_procedure_or_in_a_dry_run(opened):
    memory, ruler = opened()
    ruler.forget("nobody")
    assert [each.status for each in ruler.scrub()] == ["nothing_due"]
    ruler.forget("ann")
    size = len(list(ruler.ledger.entries()))
    [report] = ruler.scrub(dry_run=True)
    assert (report.status, report.erasures, report.plan) == ("due", 1, REBUILD)
    assert holds_bytes(memory.folder, "tea")
    assert len(list(ruler.ledger.entries())) == size
    with Governor(stores={"plain": Store()}) as plain:
        assert [(each.status, each.plan) for each in plain.scrub()] == [("unsupported", None)]
    with pytest.raises(InvalidInputError):
        ruler.scrub(sole_writer="no")


def test_a_scrub_says_nothing_for_someone_erased_or_written_after_it_began(opened):
    memory, ruler = opened(replace(REBUILD, rebuilds=False))
    memory.add("Cy likes gin", user_id="cy")
    ruler.forget("ann")
    memory.pauses["copied"] = lambda: ruler.forget("cy")
    ruler.scrub()
    memory.pauses.clear()
    ruler.readmit("ann")
    memory.add("Ann is back", user_id="ann")

    for receipt in ruler.forget("cy"), ruler.forget("bob"), ruler.forget("ann"), ruler.recheck("bob"):
        assert "dead_rows" in receipt.not_covered
        assert not receipt.scrubs
    assert [(each.status, each.erasures) for each in ruler.scrub()] == [("scrubbed", 3)]
    assert all(ruler.recheck(each).scrubs for each in ("ann", "bob", "cy"))


def test_rows_that_came_back_unrecorded_are_not_covered_by_the_earlier_scrub(opened):
    memory, ruler = opened()
    ruler.forget("ann")
    ruler.scrub()
    Segments(memory.folder).add("Ann, restored", user_id="ann")
    assert not ruler.recheck("ann").scrubs
    assert not ruler.forget("ann").scrubs
    assert "dead_rows" in ruler.recheck("ann").not_covered


@pytest.mark.parametrize("searched", [False, True])
def test_an_erased_memory_makes_one_scrub_due_and_is_verified_after_it(opened, searched):
    memory, ruler = opened(searched=searched)
    key = memory.get_all(user_id="ann")["results"][0]["id"]
    memory.add("Ann likes jam", user_id="ann")
    assert ruler.forget_memory(key).verdict == ("still_present" if searched else "verified")

    [report] = ruler.scrub()

    assert (report.status, report.rechecked, report.verified) == ("scrubbed", searched, searched)
    assert ruler.receipts("ann")[-1].verdict == "verified"
    assert not holds_bytes(memory.folder, "tea")
    assert memory.search("likes", user_id="ann") == ["Ann likes jam"]
    assert [each.status for each in ruler.scrub()] == ["nothing_due"]


def test_a_rebuild_on_a_server_needs_the_operators_word_which_is_recorded(opened):
    memory, ruler = opened(replace(REBUILD, needs_sole_writer=True))
    ruler.forget("ann")
    [report] = ruler.scrub()
    assert report.status == "refused"
    assert "--sole-writer" in report.problem
    assert holds_bytes(memory.folder, "tea")
    assert [each.status for each in ruler.scrub(sole_writer=True)] == ["scrubbed"]
    assert [each["sole_writer"] for each in entries(ruler, "scrub")] == [True]


def test_bytes_keep_no_erasure_waiting_and_are_rechecked_after_the_scrub(opened):
    memory, ruler = opened(searched=True)
    memory.add("Cy likes gin", user_id="cy")
    for subject in "ann", "cy":
        assert ruler.forget(subject, timeout=3000).verdict == "still_present"
    [look] = second_looks(ruler, ["ann"], erase=True)
    assert [each.kind for each in look.receipts] == ["recheck"]

    [report] = ruler.scrub()

    assert (report.rechecked, report.verified) == (2, 2)
    assert ruler.receipts("ann")[-1].complete
    assert ruler.receipts("ann")[-1].scrubs
    assert not ruler.attention()


@pytest.mark.parametrize("by_tag", [False, True])
def test_a_hold_stops_a_scrub_only_if_it_keeps_deleted_rows(opened, by_tag):
    memory, ruler = opened()
    with provenance(tags=["case"]):
        [row] = memory.add("Cy likes gin", user_id="cy")["results"]
    memory.delete(row["id"])
    ruler.forget("ann")
    ruler.holds.add("bob", reason="only live rows")
    hold = ruler.holds.add(tag="case", reason="r") if by_tag else ruler.holds.add("cy", reason="r")

    [report] = ruler.scrub()

    assert report.status == "refused"
    assert hold.id in report.problem
    assert holds_bytes(memory.folder, "gin")
    assert [(each["op"], each["holds"]) for each in entries(ruler, "refusal")] == [("scrub", [hold.id])]
    ruler.holds.release(hold.id)
    assert [each.status for each in ruler.scrub()] == ["scrubbed"]


def test_a_failed_scrub_is_undone_is_not_cited_and_stays_due(opened):
    memory, ruler = opened()
    ruler.forget("ann")

    def fail():
        raise OSError("the disk is full of Ann's tea")

    memory.pauses["dropped"] = fail
    [report] = ruler.scrub()
    assert (report.status, report.problem) == ("failed", "the store notes failed: OSError")
    memory.add("Bob likes ale", user_id="bob")
    assert memory.search("likes", user_id="bob") == ["Bob likes rum", "Bob likes ale"]
    assert not ruler.recheck("ann").scrubs
    assert [each.status for each in ruler.scrub(dry_run=True)] == ["due"]
