"""A hold stops every delete and overwrite, in every door, and no add."""

import copy

import httpx
import pytest
from mem0 import MemoryClient

from kit.postgres import ledger_in
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import Store, texts
from kit.wire import Upstream, reply
from quietus.wrap import InvalidInputError, LegalHoldError, NotFoundError, governor, provenance, wrap

pytestmark = pytest.mark.on_both


class Resettable(Store):
    def reset(self):
        self.rows.clear()


def filled(tmp_path, **options):
    memory = wrap(store := Resettable(), ledger=ledger_in(tmp_path), **options)
    with provenance(tags=["Case-1"]):
        memory.add("tagged", user_id="u1")
    memory.add("plain", user_id="u1")
    memory.add("other", user_id="u2")
    return memory, store, governor(memory)


ATTEMPTS = {
    "forget": lambda m: m.forget("u1"),
    "forget as an alias": lambda m: m.forget("u2", aliases=["u1"]),
    "forget_memory": lambda m: m.forget_memory("m0"),
    "update": lambda m: m.update("m0", "new"),
    "delete": lambda m: m.delete("m0"),
    "delete of an id that nobody can place": lambda m: m.delete("older"),
    "delete_all": lambda m: m.delete_all(user_id="u1"),
    "delete_all by run": lambda m: m.delete_all(run_id="r"),
    "reset": lambda m: m.reset(),
    "purge_orphans": lambda m: governor(m).purge_orphans(),
}


@pytest.mark.parametrize("on", [{"subject_id": "u1"}, {"tag": "case-1"}], ids=["subject", "tag"])
@pytest.mark.parametrize("attempt", ATTEMPTS.values(), ids=ATTEMPTS)
def test_a_blocked_attempt_changes_nothing_and_is_an_entry(tmp_path, on, attempt):
    memory, store, keeper = filled(tmp_path)
    hold, before = keeper.holds.add(**on, reason="suit"), copy.deepcopy(store.rows)
    with pytest.raises(LegalHoldError, match=hold.id):
        attempt(memory)
    assert store.rows == before
    assert [e["holds"] for e in keeper.ledger.entries() if e.type == "refusal"] == [[hold.id]]
    memory.add("adds go on", user_id="u1")


@pytest.mark.parametrize("mode", ["observe", "purge", "forget"])
def test_a_delete_waits_for_the_last_release_in_every_mode(tmp_path, mode):
    memory, store, keeper = filled(tmp_path, on_delete=mode)
    for hold in [keeper.holds.add("u1", reason="suit"), keeper.holds.add(tag="CASE-1", reason="audit")]:
        assert hold.id in memory.forget("u1", dry_run=True).holds
        with pytest.raises(LegalHoldError):
            memory.delete_all(user_id="u1")
        keeper.holds.release(hold.id)
    memory.delete_all(user_id="u1")
    assert (texts(store), len(keeper.receipts())) == (["other"], 1)
    assert keeper.ledger.verify().ok


def test_a_tag_holds_nothing_else(tmp_path):
    memory, store, keeper = filled(tmp_path)
    keeper.holds.add(tag="case-1", reason="suit")
    memory.delete("m1")
    assert memory.forget("u2").complete
    assert texts(store) == ["tagged"]


def test_a_hold_stops_an_erasure_from_resuming(tmp_path):
    memory, store, keeper = filled(tmp_path)
    store.throw = {"delete_all", "get_all"}
    assert memory.forget("u1", timeout=0).verdict == "unknown"
    store.throw, hold = set(), keeper.holds.add("u1", reason="suit")
    with pytest.raises(LegalHoldError):
        keeper.recheck("u1")
    assert len(store.rows) == 3
    keeper.holds.release(hold.id)
    assert keeper.recheck("u1").complete


def test_bad_holds_are_refused(tmp_path):
    holds = filled(tmp_path)[2].holds
    for arguments in ({}, {"subject_id": "u1", "tag": "t"}, {"tag": " "}):
        with pytest.raises(InvalidInputError):
            holds.add(**arguments, reason="suit")
    with pytest.raises(NotFoundError):
        holds.release("H-0")
    assert holds.list() == []


def test_the_relay_takes_tags_from_a_header_and_answers_423(tmp_path):
    seen = []
    with (
        Upstream(lambda request: seen.append(request) or reply(body=[{"id": "m1"}])) as upstream,
        sidecar(tmp_path, {"main": {"kind": "http", "url": upstream.url}}) as proxy,
        httpx.Client(base_url=proxy.url) as client,
    ):
        body = {"subject_id": "u1", "text": "tea"}
        assert client.post("/add", json=body, headers={"Quietus-Tags": "a, Case-1,"}).is_success
        too_many = ",".join(map(str, range(33)))
        assert client.post("/add", json=body, headers={"Quietus-Tags": too_many}).status_code == 422
        proxy.governor.holds.add(tag="case-1", reason="suit")
        assert client.post("/delete", json=body).status_code == 423
    assert [each.target for each in seen if each.target in ("/add", "/delete")] == ["/add"]
    assert "/add" in repr(seen)
    assert "case-1" not in repr(seen).lower()


def test_one_held_memory_stops_its_whole_batch(tmp_path):
    with Platform() as platform:
        client = wrap(MemoryClient(KEY, platform.url), ledger=ledger_in(tmp_path))
        ids = [client.add("tea", user_id=user, infer=False)["results"][0]["id"] for user in ("u1", "u2")]
        governor(client).holds.add("u2", reason="suit")
        for batch in (client.batch_delete, client.batch_update):
            with pytest.raises(LegalHoldError):
                batch([{"memory_id": each, "text": "new"} for each in ids])
        assert [client.get(each)["memory"] for each in ids] == ["tea", "tea"]
