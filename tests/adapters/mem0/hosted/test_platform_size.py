"""Erasing from a simulated Platform that keeps what Mem0 keeps, and whose feeds take many pages."""

import json
import re

import pytest
from mem0 import MemoryClient

from kit.simulators import mem0_traffic
from kit.simulators.mem0_platform import KEY, OTHER_KEY, Platform
from kit.simulators.mem0_traffic import EVENTS_PER_USER, HISTORY_PER_USER, user
from quietus.adapters.http.api import Api
from quietus.adapters.mem0.platform.store import Mem0Platform
from quietus.governance import Governor
from quietus.wrap import governor, wrap

EVENTS, HISTORY, DELETE = "GET /v1/events/", "GET /v1/memories/events/", "DELETE /v1/memories/"
OLD_ROWS = {"events": EVENTS_PER_USER, "history": HISTORY_PER_USER}
slow = pytest.mark.slow


class Limited(Platform):
    """Refuses the calls that match `costly` once `allowance` is spent, and names too long a wait."""

    allowance, costly = None, EVENTS

    def answer(self, method, target, key, body):
        if self.allowance is not None and re.fullmatch(self.costly, f"{method} {target.partition('?')[0]}"):
            with self._lock:
                self.allowance -= 1
                if self.allowance < 0:
                    return 429, b"{}"
        return super().answer(method, target, key, body)


@pytest.fixture
def platform():
    with Limited() as running:
        running.page = 20
        mem0_traffic.give_past(running.ours, 400)
        yield running


def store_at(platform, key=KEY):
    return Mem0Platform(Api(platform.url, Mem0Platform.credentials(key)))


@pytest.fixture
def store(platform):
    return store_at(platform)


@pytest.fixture
def keeper(store, tmp_path):
    with Governor(tmp_path / "ledger", {"main": store}) as opened:
        yield opened


def remaining(receipt):
    return {copy.name: copy.remaining for copy in receipt.stores[0].copies if copy.remaining}


def copy_of(receipt, name):
    return next(copy for copy in receipt.stores[0].copies if copy.name == name)


def lines(platform):
    return [f"{method} {path}" for method, path, *_ in platform.requests]


def exported(export, name):
    return next(copy["rows"] for copy in export.stores[0]["copies"] if copy["name"] == name)


def test_the_delete_is_sent_before_any_feed_is_read_and_a_failed_feed_costs_only_the_verdict(
    platform, store, keeper
):
    store.add_verbatim("Lives in Berlin.", "ada")
    platform.fail = {f"{EVENTS}|{HISTORY}": (403, {})}
    assert keeper.forget("ada").verdict == "unknown"
    assert not platform.ours.memories
    assert {EVENTS, HISTORY}.isdisjoint(lines(platform)[: lines(platform).index(DELETE)])


@pytest.mark.parametrize("order", ["newest", pytest.param("oldest", marks=slow)])
def test_somebody_erased_later_has_their_older_rows_found_from_the_index(platform, location, order):
    platform.order = order
    with Governor(location, {"main": store_at(platform)}) as first:
        assert remaining(first.forget(user(3))) == OLD_ROWS
    assert platform.count(EVENTS) > 20
    platform.requests.clear()
    with Governor(location, {"main": store_at(platform)}) as second:
        assert remaining(second.forget(user(11))) == OLD_ROWS
        assert platform.count(EVENTS) < 10
        platform.purge_user(user(11))
        assert second.recheck(user(11)).complete
        assert remaining(second.recheck(user(3))) == OLD_ROWS
        assert second.ledger.verify().ok


@slow
@pytest.mark.parametrize("order", ["newest", "oldest"])
def test_a_first_reading_that_is_cut_short_goes_on_until_it_has_the_verdict(platform, store, keeper, order):
    store.add_verbatim("Lives in Berlin.", user(0))
    platform.order, platform.allowance = order, 10
    receipt, verdicts = keeper.forget(user(0), timeout=2), []
    assert not platform.ours.memories
    while (events := copy_of(receipt, "events")).verdict == "unknown" and len(verdicts) < 10:
        verdicts.append(events.verdict)
        platform.allowance = 10
        receipt = keeper.recheck(user(0), timeout=3)
    assert (bool(verdicts), events.verdict) == (True, "still_present")


@slow
@pytest.mark.parametrize("order", ["newest", "oldest"])
def test_no_row_is_passed_by_while_rows_come_and_go_between_pages(platform, store, keeper, order):
    platform.order, purged = order, list(range(10, 20))

    def churn(line):
        if line == EVENTS and purged:
            platform.purge_user(user(purged.pop()))
            for _ in range(7):
                platform.answer(
                    "POST", "/v3/memories/search/", KEY, {"query": "x", "filters": {"run_id": "r"}}
                )

    platform.before_request = churn
    assert [remaining(keeper.forget(user(number))) for number in range(10)] == [OLD_ROWS] * 10


@slow
def test_a_feed_in_no_order_of_time_is_read_whole(platform, store, keeper):
    platform.ours.older, platform.order, platform.page = {}, "id", 5
    for number in range(12):
        store.add_verbatim("Tea.", user(number))
    keeper.forget(user(0))
    for number in range(12, 18):
        store.add_verbatim("Tea.", user(number))
        assert remaining(keeper.forget(user(number)))["history"] == 2


@slow
def test_rows_that_come_back_below_the_stored_position_are_found(platform, keeper):
    keeper.forget(user(5))
    platform.purge_user(user(5))
    assert keeper.recheck(user(5)).complete
    mem0_traffic.give_past(platform.ours, 400)
    assert remaining(keeper.recheck(user(5))) == OLD_ROWS


@slow
def test_an_event_that_was_pending_when_it_was_indexed_is_read_again(platform, keeper):
    platform.ours.older["history"] = ()
    event = platform.answer("POST", "/v3/memories/add/", KEY, {"messages": [], "run_id": "r"})
    pending = platform.ours.events[json.loads(event[1])["event_id"]]
    for _ in range(50):
        platform.answer("POST", "/v3/memories/search/", KEY, {"query": "x", "filters": {"run_id": "r"}})
    pending["status"] = "PENDING"
    keeper.forget(user(0))
    pending.update(status="SUCCEEDED", results=[{"id": "m", "memory": "Lives in Berlin.", "user_id": "ada"}])
    assert remaining(keeper.forget("ada")) == {"events": 1}


@slow
def test_two_projects_in_one_ledger_have_an_index_each(platform, keeper):
    mem0_traffic.give_past(platform.theirs, 200)
    stores = {"theirs": store_at(platform, OTHER_KEY), "main": store_at(platform)}
    reports = Governor(keeper.ledger, stores).forget(user(15)).stores
    assert {each.name: each.verdict for each in reports} == {"theirs": "verified", "main": "still_present"}


def test_the_index_holds_no_id_and_no_text(platform, keeper, tmp_path):
    keeper.forget(user(3))
    stored = b"".join(path.read_bytes() for path in (tmp_path / "ledger").iterdir() if path.is_file())
    assert b"index-v1" in stored
    assert not re.search(rb"user-\d|Note \d|-0000-4000-8000-", stored)


def test_the_events_of_our_own_reads_are_counted_and_a_recheck_adds_no_text(platform, store, keeper):
    def holding():
        return sum("Berlin" in repr(event) for event in platform.ours.events.values())

    store.add_verbatim("Lives in Berlin.", "ada")
    counted = remaining(keeper.forget("ada"))["events"]
    assert counted == holding() > 1
    assert remaining(keeper.recheck("ada"))["events"] == holding() == counted
    platform.purge_user("ada")
    assert keeper.recheck("ada").complete
    assert not platform.ours.holds("Berlin")


@slow
def test_an_erasures_listings_ask_for_no_text(platform, store, keeper):
    platform.logs_whole_rows = False
    store.add_verbatim("Lives in Berlin.", "ada")
    assert remaining(keeper.forget("ada"))["events"] == 1


def test_a_merged_memory_is_exported_and_erased_and_what_cannot_be_read_is_disclosed(platform, store, keeper):
    platform.merge(store.add_verbatim("Lives in Berlin.", "ada")["results"][0]["id"])
    platform.merge(store.add_verbatim("Lives in Oslo.", "bob")["results"][0]["id"])
    assert [row["memory"] for row in exported(keeper.export("ada"), "merged_memories")] == [
        "Lives in Berlin."
    ]
    receipt = keeper.forget("ada")
    merged = copy_of(receipt, "merged_memories")
    assert (merged.found_before, merged.verdict) == (1, "verified")
    assert [row["user_id"] for row in platform.ours.memories.values()] == ["bob"]
    assert {"raw_messages", "graph_entities"} <= set(receipt.not_covered)


@slow
def test_memories_under_the_agent_are_purged_although_one_time_out_cannot_fetch_them_all(platform, tmp_path):
    platform.ours.older = {}
    client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger")
    turns = [{"role": "assistant", "content": f"Turn {number}."} for number in range(40)]
    client.add([{"role": "user", "content": "Hello."}, *turns], user_id="ada", agent_id="bot")
    platform.costly, platform.allowance = "GET /v1/memories/[^/]{36}/", 28
    client.forget("ada", timeout=2)
    assert 0 < len(platform.ours.memories) < 40
    assert lines(platform)[: lines(platform).index(DELETE)].count("POST /v3/memories/") == 2
    assert lines(platform).index(DELETE) < 30
    platform.allowance = None
    assert copy_of(governor(client).recheck("ada"), "unlisted_memories").verdict == "verified"
    assert not platform.ours.memories


@slow
def test_an_export_has_every_row_of_the_subject_and_none_of_anothers(platform, store, keeper):
    for subject in ("ada", user(3)):
        store.add_verbatim(f"Tea for {subject}.", subject)
    store.api("POST /v3/memories/search/", body={"query": "Tea", "filters": {"user_id": "*"}})
    export = keeper.export(user(3))
    assert export.complete
    assert len(exported(export, "history")) == HISTORY_PER_USER + 1
    assert len(exported(export, "events")) >= EVENTS_PER_USER + 2
    assert "Tea for ada" not in repr(export.stores)


@slow
@pytest.mark.parametrize(
    "failure", [(429, {}), (500, {}), (200, {"rows": [{"user_id": "bob", "memory": "Lives in Oslo."}]})]
)
def test_an_export_that_could_not_read_a_feed_is_not_complete(platform, keeper, failure):
    platform.fail = {EVENTS: failure}
    export = keeper.export(user(3), timeout=1)
    assert not export.complete
    assert "Oslo" not in repr(export.stores)


@slow
def test_a_memory_that_was_deleted_past_the_gate_is_verified_once_doctor_has_tried_the_project(
    platform, tmp_path
):
    client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger")
    made = client.add("Lives in Berlin.", user_id="ada", infer=False)["results"][0]["id"]
    MemoryClient(KEY, platform.url).delete(made)
    assert remaining(client.forget("ada")) == {"history": 2, "events": 1}
    platform.purge_user("ada")
    governor(client).doctor()
    assert governor(client).recheck("ada").complete


def listed_history(platform):
    """Give the project a history that a test can change anywhere, and return it."""
    mem0_traffic.give_past(platform.ours, 1000)
    older = platform.ours.older["history"]
    platform.ours.history, platform.ours.older = [older[at] for at in range(len(older))], {}
    return platform.ours.history


def backdate(history, subject):
    history.insert(40, {**history[40], "id": "late", "memory_id": "imported", "user_id": subject})


@slow
@pytest.mark.parametrize("order", ["newest", "oldest"])
@pytest.mark.parametrize("gone", [slice(1), slice(5), slice(10, 15)], ids=["one", "several", "purged"])
def test_a_backdated_row_is_found_although_old_rows_went_meanwhile(platform, keeper, order, gone):
    platform.order, history = order, listed_history(platform)
    assert keeper.forget("ada").complete
    backdate(history, "ada")
    del history[gone]
    assert remaining(keeper.recheck("ada")) == {"history": 1}


@slow
def test_a_backdated_row_that_takes_the_place_of_the_subjects_last_is_found(platform, keeper):
    history = listed_history(platform)
    history[20]["user_id"] = "ada"
    keeper.forget("ada")
    del history[20]
    backdate(history, "ada")
    assert remaining(keeper.recheck("ada")) == {"history": 1}


@slow
def test_an_export_has_a_backdated_row_although_old_rows_went_meanwhile(platform, keeper):
    history = listed_history(platform)
    keeper.export(user(20))
    backdate(history, user(20))
    del history[0]
    assert len(exported(keeper.export(user(20)), "history")) == HISTORY_PER_USER + 1


@slow
def test_one_reading_after_a_purge_serves_everybody(platform, keeper):
    mem0_traffic.give_past(platform.ours, 2000)
    calls = []
    for subject in (user(3), user(11)):
        keeper.forget(subject)
    for subject in (user(3), user(11)):
        platform.purge_user(subject)
    for subject in (user(3), user(11)):
        platform.requests.clear()
        assert keeper.recheck(subject).complete
        calls.append(platform.count(EVENTS))
    assert calls[1] < 98 <= calls[0]


@slow
def test_a_reading_ends_in_a_verdict_although_rows_expire_between_its_attempts(platform, keeper):
    platform.page, platform.costly, history = 5, HISTORY, listed_history(platform)
    keeper.forget("ada")
    verdicts = []
    while "verified" not in verdicts:
        assert len(verdicts) < 8
        del history[0]
        platform.allowance = 16
        verdicts.append(keeper.recheck("ada", timeout=3).verdict)
    assert verdicts[0] == "unknown"
