"""Each further kind of request at the desk, on real Mem0."""

import json
import zipfile
from datetime import date
from io import BytesIO

import pytest

from kit.api import entries
from kit.mem0 import open_mem0, shut
from kit.postgres import ledger_in
from kit.sealing import remember, texts
from kit.stores import Store
from quietus.governance import Governor, InvalidInputError, Review
from quietus.governance.attention.sequels import sequel_of
from quietus.governance.errors import MemoryChangedError, SubjectRestrictedError
from quietus.governance.jobs.requests import ScheduledRequests
from quietus.governance.requests.desk import RequestConflictError
from quietus.governance.requests.exports import RequestExport
from quietus.governance.requests.output import Folder
from quietus.governance.restriction.orders import restrict
from quietus.wrap import governor, verify_receipt, wrap

slow = pytest.mark.slow
FRIDAY, GOSSIP = date(2026, 1, 2), "Ada Quill has diabetes"


class Killed(BaseException):
    pass


class World:
    def __init__(self, folder, **options):
        self.raw, self.dies = open_mem0(folder / "mem0"), False
        self.memory = wrap(self.raw, ledger=ledger_in(folder), on_receipt=self._on_receipt, **options)
        self.g = governor(self.memory)
        self.desk = self.g.requests
        self.tea, self.flu = (remember(self.memory, "ada", each) for each in ("Likes tea", "Had flu"))
        self.bobs = remember(self.memory, "bob", GOSSIP)

    def _on_receipt(self, receipt):
        if self.dies:
            self.dies = False
            raise Killed

    def run(self, *references, **options):
        return {e.request.reference: e for e in self.desk.run(references or None, **options)}

    def count(self, entry_type):
        return len(entries(self.g.ledger, entry_type))

    def schedule(self):
        errors = []
        ScheduledRequests(self.g.store_set, None, 60).run(lambda: False, errors.append)
        assert not errors


@pytest.fixture
def make(tmp_path):
    made = []
    yield lambda **options: made.append(World(tmp_path, **options)) or made[-1]
    for each in made:
        assert each.g.ledger.verify().ok
        shut(each.raw)


@pytest.fixture
def w(make):
    return make()


@pytest.fixture(params=[False, True], ids=["clear", "sealed"])
def either(make, request):
    return make(seal=request.param)


def state(answer):
    return answer.request.status, answer.obstacle


def test_deadlines_and_corrections_follow_the_kind(tmp_path):
    with Governor(tmp_path / "ledger", {"main": Store()}) as g:
        desk = g.requests
        limit = desk.submit("R-1", "ada", kind="restriction", regulation="CCPA", received=FRIDAY)
        assert limit.due == date(2026, 1, 23)
        with pytest.raises(RequestConflictError, match="allows no extension"):
            desk.extend("R-1", reason="busy")
        assert desk.correct("R-1", kind="correction").due == date(2026, 2, 16)
        assert desk.correct("R-1", kind="restriction", regulation="GDPR").due == date(2026, 2, 2)

        assert desk.submit("R-2", "r1", scope="run_id", received=FRIDAY).kind == "scope"
        assert [each["kind"] for each in entries(g.ledger, "request")][-1] == "scope"
        for other in {}, {"scope": "agent_id"}:
            with pytest.raises(RequestConflictError):
                desk.submit("R-2", "r1", received=FRIDAY, **other)
        assert desk.correct("R-2", received=date(2026, 1, 5)).scope == "run_id"
        assert desk.correct("R-2", kind="erasure").scope is None
        for wrong in {"kind": "scope"}, {"kind": "access", "scope": "run_id"}, {"scope": "a b"}:
            with pytest.raises(InvalidInputError):
                desk.submit("R-3", "r1", **wrong)

        desk.submit("R-4", "ada", email="A@example.com", received=FRIDAY)
        released = "('erasure', 'GDPR', '2026-01-02', \"['ada']\", 'a@example.com')"
        assert entries(g.ledger, "request")[-1]["origin"] == g.ledger.lookup.reference("submission", released)
        assert "scope" not in entries(g.ledger, "request")[-1].fields


@slow
def test_no_run_and_no_schedule_erases_for_a_request_that_needs_a_decision(w):
    for kind in "correction", "memories", "mentions", "reads":
        w.desk.submit(kind, "ada", kind=kind, scheduled=True)
    w.desk.submit("typo", "adda", kind="memories")
    w.schedule()
    assert {name: state(each) for name, each in w.run().items()} == {
        "correction": ("open", "needs_correction"),
        "memories": ("open", "needs_memories"),
        "mentions": ("open", "needs_review"),
        "reads": ("open", "reads_not_logged"),
        "typo": ("unmatched", "never_held"),
    }
    assert texts(w.memory, "ada") == ["Had flu", "Likes tea"]
    assert not w.count("fence") + w.count("receipt")
    w.desk.submit("erasure", "ada")
    assert state(w.run("erasure")["erasure"]) == ("done", None)


@slow
@pytest.mark.on_both
def test_the_schedule_restricts_and_the_entry_names_the_request(w):
    asked = w.desk.submit("R-secret", "ada", kind="restriction", scheduled=True)
    w.desk.submit("typo", "adda", kind="restriction", scheduled=True)
    w.schedule()
    assert [w.desk.get(each).status for each in ("R-secret", "typo")] == ["done", "unmatched"]
    assert (texts(w.memory, "ada"), texts(w.raw, "ada")) == ([], ["Had flu", "Likes tea"])
    with pytest.raises(SubjectRestrictedError):
        remember(w.memory, "ada", "More")
    [entry] = entries(w.g.ledger, "restriction")
    assert entry["request"]["key"] == asked.key
    assert "R-secret" not in json.dumps(entry.fields)


@slow
def test_a_correction_is_of_the_requests_person_and_may_have_several_parts(either, tmp_path):
    w, desk = either, either.desk
    desk.submit("R-1", "ada", kind="correction", name="Ada Quill")
    with pytest.raises(InvalidInputError, match="this request's person"):
        desk.answer_correction("R-1", w.bobs, "Nothing")
    with pytest.raises(MemoryChangedError):
        desk.answer_correction("R-1", w.tea, "Likes coffee", "Likes milk")
    with pytest.raises(RequestConflictError, match="kind is correction"):
        desk.answer_memories("R-1", [w.tea])
    assert (
        desk.answer_correction("R-1", w.tea, "Likes coffee", "Likes tea", more=True).request.status == "open"
    )
    assert state(w.run()["R-1"]) == ("open", "needs_correction")
    answer = desk.answer_correction("R-1", w.flu, "Had a cold")
    assert (state(answer), len(answer.request.receipts)) == (("done", None), 2)
    assert verify_receipt(answer.receipt.to_json(), w.g.ledger.verifier_key).request["reference"] == "R-1"
    assert (texts(w.memory, "ada"), texts(w.memory, "bob")) == (["Had a cold", "Likes coffee"], [GOSSIP])
    with pytest.raises(RequestConflictError, match="closed"):
        desk.answer_correction("R-1", w.flu, "Was well")

    Folder(w.g.store_set, tmp_path / "out").make_whole({}, lambda *_: None)
    pages = sorted(each.name for each in (tmp_path / "out").glob("*.html"))
    assert len(pages) == 2
    assert "Ada Quill" in (tmp_path / "out" / pages[0]).read_text()
    assert set(pages) < set(zipfile.ZipFile(BytesIO(w.g.certificates())).namelist())


@slow
def test_chosen_memories_go_under_each_of_the_persons_ids_and_under_no_other(either):
    w, desk = either, either.desk
    other = remember(w.memory, "ada2", "Had measles")
    desk.submit("R-1", email="ada@example.com", kind="memories")
    with pytest.raises(RequestConflictError, match="resolve it"):
        desk.answer_memories("R-1", [w.flu])
    desk.resolve("R-1", "ada", "ada2")
    assert {each.memory_id for each in desk.memories("R-1")} == {w.tea, w.flu, other}
    for wrong in [w.flu, w.bobs], [], w.flu:
        with pytest.raises(InvalidInputError):
            desk.answer_memories("R-1", wrong)
    assert not w.count("receipt")

    hold = w.g.holds.add("ada2", reason="a lawsuit")
    assert state(desk.answer_memories("R-1", [w.flu, other])) == ("held", "held")
    assert w.run()["R-1"].request.status != "done"
    w.g.holds.release(hold.id)
    assert state(desk.answer_memories("R-1", [other])) == ("done", None)
    assert (texts(w.memory, "ada"), texts(w.memory, "ada2")) == (["Likes tea"], [])
    remember(w.memory, "ada", "May still write")


@slow
def test_a_verified_answer_about_one_memory_does_not_hide_another_that_remains(w):
    vectors, desk = w.raw.vector_store, w.desk
    desk.submit("R-1", "ada", kind="memories")
    vectors.client.delete = lambda *_, **__: None
    assert desk.answer_memories("R-1", [w.flu], timeout=0.5).request.status == "still_present"
    del vectors.client.delete
    assert desk.answer_memories("R-1", [w.tea]).request.status == "still_present"
    assert w.run()["R-1"].request.status == "still_present"
    w.g.correct(w.flu, "Had a cold")
    assert w.run()["R-1"].request.status == "still_present"
    assert state(desk.answer_memories("R-1", [w.flu])) == ("done", None)


@slow
def test_a_crash_between_the_receipt_and_the_register_repeats_nothing(w):
    desk = w.desk
    answers = {
        "correction": lambda: desk.answer_correction("correction", w.tea, "Likes coffee", "Likes tea"),
        "memories": lambda: desk.answer_memories("memories", [w.flu]),
        "mentions": lambda: desk.answer_mentions("mentions", ["Nobody"], {}),
    }
    for kind, answer in answers.items():
        desk.submit(kind, "ada", kind=kind)
        w.dies = True
        with pytest.raises(Killed):
            answer()
        receipts = w.count("receipt")
        assert (desk.get(kind).status, w.run(kind, dry_run=True)[kind].request.status) == ("open", "open")
        again = w.run(kind)[kind] if kind == "memories" else answer()
        assert (again.request.status, len(again.request.receipts)) == ("done", 1)
        assert w.count("receipt") == receipts
        assert sequel_of(w.g.ledger, again.request.receipts[0]).request == kind

    key = desk.submit("restriction", "ada", kind="restriction").key
    restrict(w.g.store_set, ["ada"], "as a killed run left it", extra={"request": {"key": key}})
    assert (state(w.run()["restriction"]), w.count("restriction")) == (("done", None), 1)


@slow
def test_mentions_are_answered_after_the_erasure_and_no_term_is_kept(either):
    w, desk = either, either.desk
    remember(w.memory, "dee", "Writes to cy@example.com")
    desk.submit("M-1", "ada", kind="mentions", name="Ada Quill", email="ada@example.com")
    desk.submit("M-2", email="cy@example.com", kind="mentions")
    desk.submit("E-1", "ada")
    assert [state(each) for each in w.run().values()] == [("open", "needs_review")] * 2 + [("done", None)]
    with pytest.raises(RequestConflictError):
        desk.close_unmatched("M-2")

    found = desk.mentions(["M-1", "M-2"])
    assert [each.text for each in found["M-1"]] == [GOSSIP]
    assert desk.answer_mentions("M-1", [], {}).request.status == "still_present"
    assert w.run("M-1")["M-1"].request.status == "still_present"
    for name, hits in found.items():
        answer = desk.answer_mentions(name, [], {each.key: Review("erase") for each in hits})
        assert (state(answer), answer.request.name, answer.request.email) == (("done", None), None, None)
        page = w.g.certificate(answer.request.receipts[-1])
        assert not [each for each in ("Quill", "example.com") if each in page]
    assert texts(w.memory, "bob") + texts(w.memory, "dee") == []
    assert desk.get("E-1").status == "done"


@slow
def test_mentions_are_answered_by_given_terms_once_the_persons_keys_are_gone(make):
    w = make(watch_days=0)
    w.desk.submit("M-1", "ada", kind="mentions", name="Ada Quill")
    w.g.forget("ada")
    w.g.recheck("ada")
    assert (w.desk.get("M-1").name, state(w.run()["M-1"])) == (None, ("open", "needs_review"))
    with pytest.raises(InvalidInputError, match="give a term"):
        w.desk.mentions(["M-1"])
    [hit] = w.desk.mentions(["M-1"], ["Ada Quill"])["M-1"]
    answer = w.desk.answer_mentions("M-1", ["Ada Quill"], {hit.key: Review("erase")})
    assert (state(answer), texts(w.memory, "bob")) == (("done", None), [])
    assert w.desk.expire(0) == 1
    assert w.g.receipt(answer.request.receipts[-1]).request["reference"] is None


@slow
def test_reads_are_handed_over_before_the_persons_erasure(make, tmp_path):
    w = make(log_reads=True)
    w.memory.search("tea", filters={"user_id": "ada"})
    w.desk.submit("E-1", "ada", scheduled=True)
    w.desk.submit("R-1", "ada", kind="reads", name="<b>Ada", scheduled=True)
    w.schedule()
    assert [state(each) for each in w.run().values()] == [("open", "export_waits"), ("open", "waits")]
    review = RequestExport(w.g.store_set, "R-1", None, 30).review()
    assert "&lt;b&gt;Ada" in review.page(None)
    assert w.desk.get("R-1").status == "open"

    answers = w.run(deliver=Folder(w.g.store_set, tmp_path / "out").deliver)
    assert [state(each) for each in answers.values()] == [("done", None)] * 2
    [file] = (tmp_path / "out" / "exports").glob("*.json")
    [read] = json.loads(file.read_text())["reads"]
    assert w.tea in read["memory_ids"]


@slow
def test_a_confirmation_is_of_one_kind(w):
    w.desk.submit("R-1", "ada", kind="restriction")
    seen = w.run(dry_run=True)["R-1"].confirmation
    assert not w.count("restriction")
    w.desk.correct("R-1", kind="erasure")
    assert state(w.run(expected={"R-1": seen})["R-1"]) == ("open", "changed")
    assert texts(w.memory, "ada")


@slow
def test_an_erasure_waits_for_the_review_of_what_was_inferred(make):
    w = make(subject_fields=["actor_id"])
    w.memory.add([{"role": "user", "name": "cy", "content": "I am pregnant"}], user_id="room")
    w.desk.submit("E-1", "cy", scheduled=True)
    with pytest.raises(RequestConflictError, match="run it first"):
        w.desk.answer_inferred("E-1", {})
    assert state(w.run()["E-1"]) == ("unknown", "needs_inferred_review")
    receipts = w.count("receipt")
    w.schedule()
    assert w.count("receipt") == receipts
    assert state(w.desk.answer_inferred("E-1", {})) == ("unknown", "needs_inferred_review")
    [hit] = w.desk.inferred("E-1")
    answer = w.desk.answer_inferred("E-1", {hit.key: Review("erase")})
    assert (state(answer), answer.receipt.complete, texts(w.memory, "room")) == (("done", None), True, [])


@slow
def test_a_scope_is_erased_as_previewed_and_never_the_user_of_that_id(either):
    w, desk = either, either.desk
    remember(w.memory, "bob", "In the session", run_id="ada")
    desk.submit("S-1", "ada", scope="run_id", email="admin@example.com")
    desk.submit("typo", "adda", scope="run_id")
    seen = w.run(dry_run=True, resolver=lambda _: ["bob"])["S-1"]
    assert (seen.preview.people, seen.request.subject_ids) == (("bob",), ("ada",))
    remember(w.memory, "cy", "Joined later", run_id="ada")
    assert state(w.run(expected={"S-1": seen.confirmation})["S-1"]) == ("open", "changed")
    with pytest.raises(InvalidInputError, match="one subject id"):
        desk.resolve("S-1", "ada", "ada2")

    hold = w.g.holds.add("cy", reason="a lawsuit")
    assert state(w.run("S-1")["S-1"]) == ("held", "held")
    assert [each.name for each in w.g.holds.release(hold.id).starts] == ["S-1"]
    desk.submit("A-1", "cy", kind="access")
    assert w.run("S-1")["S-1"].waits_for == "A-1"
    desk.withdraw("A-1", reason="no longer wanted")

    w.dies = True
    with pytest.raises(Killed):
        w.run("S-1")
    receipts, answers = w.count("receipt"), w.run()
    assert [state(each) for each in answers.values()] == [("done", None), ("unmatched", "never_held")]
    assert w.count("receipt") == receipts
    assert [texts(w.memory, each) for each in ("ada", "bob", "cy")] == [
        ["Had flu", "Likes tea"],
        [GOSSIP],
        [],
    ]

    remember(w.raw, "bob", "Back from a backup", run_id="ada", infer=False)
    w.g.recheck("ada", scope="run_id")
    assert desk.get("S-1").status == "data_returned"
