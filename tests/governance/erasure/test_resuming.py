"""The delete comes first, and work that outlasts a time-out goes on until it has a verdict."""

import pytest
import time_machine

from quietus.adapters.calls import Outcome, Status
from quietus.adapters.copies import CopyClass, Doubt, OutOfTime, RateLimited, ReadResult
from quietus.adapters.store import Store
from quietus.governance import Governor, portable
from quietus.governance.config.model import ScheduleSettings
from quietus.governance.erasure.recheck import watched
from quietus.governance.jobs.rechecks import due

PAGES = 3


class Paged(Store):
    """Has an archive of several pages, and allows `allowance` pages and purges before it stops the caller."""

    kind = default_name = "paged"
    lists_completely = location_is_identity = True

    def __init__(self):
        self.rows, self.archive, self.calls = {"ada": ["tea"], "bob": ["milk"]}, [], []
        self.allowance, self.stop, self.pages_first, self.pages = 1, OutOfTime, False, PAGES

    def copies(self):
        first = self.pages_first
        return [
            CopyClass("memories", lambda query: ReadResult(self.rows.get(query.subject, []))),
            CopyClass("archive", self._read_archive, self._purge, gives_ids=first, after_only=not first),
        ]

    def delete(self, query):
        self.calls.append("delete")
        self.rows.pop(query.subject, None)
        return Outcome(Status.APPLIED)

    def add(self, text, subject, **options):
        self.rows.setdefault(subject, []).append(text)

    def search(self, query, subject, **options):
        return self.rows.get(subject, [])

    def outcome(self, call, answer):
        return Outcome(Status.APPLIED, ())

    def _spend(self, call):
        if not self.allowance:
            raise self.stop
        self.allowance -= 1
        self.calls.append(call)

    def _read_archive(self, query):
        while (page := query.progress.get("pages", 0)) < self.pages:
            self._spend(f"page {page}")
            query.progress["pages"] = page + 1
        return ReadResult(list(self.archive))

    def _purge(self, query):
        while self.archive:
            self._spend("purge")
            self.archive.pop()


@pytest.fixture
def store():
    return Paged()


@pytest.fixture
def governor(store, location):
    with Governor(location, {"paged": store}, watch_days=2) as governor:
        yield governor


def reasons(receipt):
    return receipt.stores[0].reason_codes


def again(governor, store, allowance=1):
    store.allowance = allowance
    return governor.recheck("ada")


@pytest.mark.parametrize(("stop", "code"), [(OutOfTime, "unfinished"), (RateLimited, "rate_limited")])
def test_a_long_read_costs_the_verdict_and_goes_on_where_it_stopped(governor, store, stop, code):
    store.stop = stop
    receipt = governor.forget("ada")
    assert (receipt.verdict, reasons(receipt), store.rows) == ("unknown", {code}, {"bob": ["milk"]})
    assert store.calls == ["delete", "page 0"]
    assert [again(governor, store).verdict for _ in range(2)] == ["unknown", "verified"]
    assert [call for call in store.calls if call != "delete"] == ["page 0", "page 1", "page 2"]


def test_a_recheck_sends_the_delete_that_a_long_inventory_held_back(governor, store):
    store.pages_first = True
    assert not governor.forget("ada").complete
    assert "delete" not in store.calls
    assert [again(governor, store).complete for _ in range(2)] == [False, True]
    assert store.calls == ["page 0", "page 1", "page 2", "delete"]


@pytest.mark.slow
def test_a_recheck_finishes_a_purge_although_rows_were_seen_to_remain(governor, store):
    store.allowance = PAGES
    assert governor.forget("ada").complete
    store.archive, store.allowance = ["tea", "cake"], 1
    receipt = governor.forget("ada", timeout=3)
    assert (receipt.verdict, reasons(receipt)) == ("still_present", {"unfinished"})
    assert again(governor, store).complete


def test_an_unfinished_recheck_does_not_make_the_next_one_delete(governor, store):
    store.allowance = PAGES
    assert governor.forget("ada").complete
    store.rows["ada"], store.calls, store.pages = ["tea again"], [], PAGES + 2
    assert reasons(again(governor, store)) == {"remains", "unfinished"}
    assert reasons(again(governor, store)) == {"remains"}
    assert store.calls == ["page 3", "page 4"]


def test_progress_is_dropped_when_the_person_has_been_written_to(governor, store):
    governor.forget("ada")
    governor.readmit("ada")
    portable.add(next(iter(governor.store_set)), "coffee", "ada")
    store.allowance, store.calls = 1, []
    governor.forget("ada")
    assert store.calls == ["delete", "page 0"]


def test_a_dry_run_reads_everything_afresh_and_its_manifest_needs_no_such_read(governor, store):
    store.allowance = PAGES
    preview = governor.forget("ada", dry_run=True)
    assert [copy.found for copy in preview.stores[0].copies] == [1, 0]
    store.allowance, store.calls = 1, []
    governor.forget("ada", expected_manifest=preview.manifest_hash)
    assert store.calls == ["delete", "page 0"]


def test_an_export_that_ran_out_of_time_is_not_complete(governor):
    assert not governor.export("ada").complete


def test_the_schedule_goes_on_without_backing_off_and_the_watch_still_ends(governor, store):
    pace = ScheduleSettings(unknown_seconds=60, recheck_seconds=86400)
    with time_machine.travel("2030-01-01", tick=True) as clock:
        governor.forget("ada")
        for _ in range(4):
            again(governor, store, 0)
        assert due(governor, pace) == []
        clock.shift(61)
        assert due(governor, pace) == ["ada"]
        assert again(governor, store, PAGES).complete
        clock.shift(3 * 86400)
        store.pages += 2
        assert not again(governor, store).complete
        assert watched(governor.ledger) == ["ada"]
        assert again(governor, store).complete
        assert watched(governor.ledger) == []


class DeletesLate(Paged):
    """Its delete runs after the first read-back, and files the rows in an archive that is long to read."""

    def delete(self, query):
        return Outcome(Status.ACCEPTED)

    def _read_archive(self, query):
        if query.subject in self.rows:
            self.filed = self.rows.pop(query.subject)
            return ReadResult()
        if self.allowance:
            return ReadResult(self.filed, doubt=Doubt.UNFINISHED)
        raise OutOfTime


@pytest.mark.parametrize(("allowance", "verdict"), [(0, "unknown"), (1, "still_present")])
def test_a_class_that_was_empty_while_the_delete_ran_must_be_read_again(location, allowance, verdict):
    (late := DeletesLate()).allowance = allowance
    with Governor(location, {"paged": late}) as governor:
        assert governor.forget("ada").verdict == verdict
