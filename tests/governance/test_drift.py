"""What changed in a store without Quietus, and what cannot be told."""

import json
from contextlib import suppress

import httpx
import pytest
from mem0 import MemoryClient

from kit.mem0 import files_holding, open_mem0
from kit.simulators import zep_cloud3
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import BlindStore, Store
from quietus.adapters.http.api import Api
from quietus.adapters.zep.cloud3.store import ZepCloud3
from quietus.governance import Governor
from quietus.governance.subjects import subject_ref
from quietus.wrap import InvalidSubjectError, governor, wrap


def add(memory, text, user="user-ada", **options):
    return memory.add(text, user_id=user, **options)["results"][0]["id"]


def changes(keeper, kind="drift"):
    return {(each.change, each.object_id, each.reason) for each in getattr(keeper.drift().stores[0], kind)}


@pytest.fixture(params=["library", pytest.param("platform", marks=pytest.mark.slow)])
def clients(request, tmp_path):
    if request.param == "library":
        raw = open_mem0(tmp_path / "mem0")
        yield raw, wrap(raw, ledger=tmp_path / "ledger")
    else:
        with Platform() as platform:
            yield (
                MemoryClient(KEY, platform.url),
                wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger"),
            )


def test_only_what_went_round_quietus_is_drift(clients, tmp_path):
    raw, memory = clients
    keeper = governor(memory)
    edited, removed, updated, deleted = (add(raw, f"zanzibar {n}", infer=False) for n in range(4))
    assert keeper.drift().result == "cannot_tell"
    [coverage] = keeper.baseline().stores
    assert (coverage.scope, coverage.subjects, coverage.objects) == ("everyone", 1, 4)
    ours = add(memory, "ours", infer=False)
    memory.add("I like tea.", user_id="user-bob")
    memory.update(updated, text="new")
    memory.delete(deleted)
    report = keeper.drift()
    assert report.result == "no_drift", report
    assert report.stores[0].text_never_seen >= 2

    raw.update(edited, text="edited")
    raw.delete(removed)
    raw.delete(ours)
    stranger = add(raw, "hello", "user-new", infer=False)
    assert changes(keeper) == {
        ("changed", edited, None),
        ("removed", removed, None),
        ("removed", ours, None),
        ("added", stranger, None),
    }
    assert keeper.ledger.verify().ok
    for secret in ("zanzibar", "user-ada", edited):
        assert files_holding(tmp_path / "ledger", secret) == []


def test_an_erasure_finds_the_history_of_what_a_baseline_saw(tmp_path):
    raw = open_mem0(tmp_path / "mem0")
    doomed, keeper = add(raw, "zanzibar", infer=False), Governor(tmp_path / "ledger", {"mem0": raw})
    keeper.baseline()
    raw.delete(doomed)
    assert keeper.forget("user-ada").complete
    assert files_holding(tmp_path / "mem0", "zanzibar") == []
    assert keeper.drift().result == "no_drift"

    back = add(raw, "back", infer=False)
    assert keeper.baseline().erased == 1
    assert changes(keeper) == {("added", back, None)}
    with keeper.ledger.read() as view:
        assert view.vault.commitment_to(subject_ref(keeper.ledger, "user-ada"), b"") is None


@pytest.mark.parametrize("store", [BlindStore(), Store(throw=["get_all"]), Store(answer={"error": "down"})])
def test_a_store_that_cannot_be_read_never_reports_no_drift(store):
    keeper = Governor(stores={"main": store})
    assert not keeper.baseline(["user-ada"]).complete
    assert keeper.drift(["user-ada"]).result == keeper.drift().result == "cannot_tell"


def test_a_store_that_hangs_is_given_up_on():
    store = Store(hang=["get_all"])
    assert Governor(stores={"main": store}).drift(["a", "b"], timeout=0.05).result == "cannot_tell"
    store.gates["get_all"].open()


def test_what_a_failed_write_could_have_done_cannot_be_told():
    store = Store()
    memory = wrap(store)
    keeper, old = governor(memory), add(store, "old")
    assert keeper.baseline(["user-ada"]).complete
    store.throw = {"add"}
    with suppress(ConnectionError):
        add(memory, "lost")
    store.throw = set()
    landed = add(store, "lost")
    assert changes(keeper, "cannot_tell") == {("added", landed, "indeterminate_write")}
    assert keeper.drift().result == "cannot_tell"
    store.delete(old)
    assert changes(keeper) == {("removed", old, None)}
    keeper.baseline()
    assert keeper.drift().result == "no_drift"


def test_a_large_subject_goes_into_bounded_entries():
    store = Store()
    last = [add(store, str(number)) for number in range(1100)][-1]
    keeper = Governor(stores={"main": store})
    keeper.baseline(["user-ada"])
    assert max(len(json.dumps(entry.fields)) for entry in keeper.ledger.entries()) < 60_000
    store.update(last, "edited")
    assert changes(keeper) == {("changed", last, None)}
    with pytest.raises(InvalidSubjectError):
        keeper.drift("user-ada")


def test_a_store_that_shows_none_of_its_baseline_is_not_verified():
    store = Store()
    add(store, "old")
    keeper = Governor(stores={"main": store})
    keeper.baseline(["user-ada"])
    store.answer, store.lie = [], True
    assert "nothing_shown" in keeper.forget("user-ada").downstream_error


@pytest.mark.slow
def test_a_graph_is_compared_class_by_class(tmp_path):
    headers, said = (
        ZepCloud3.credentials(zep_cloud3.KEY),
        {"messages": [{"role": "user", "content": "Hello."}]},
    )
    with zep_cloud3.Cloud3() as zep, httpx.Client(base_url=f"{zep.url}/api/v2", headers=headers) as http:
        http.post("users", json={"user_id": "u1"})
        http.post("threads", json={"user_id": "u1", "thread_id": "t1"})
        http.post("threads/t1/messages", json=said)
        keeper = Governor(tmp_path, {"zep": ZepCloud3(Api(zep.url, headers, http))})
        assert keeper.baseline(["u1"]).complete
        assert keeper.drift().result == "no_drift"
        http.post("threads/t1/messages", json=said)
        assert keeper.drift().result == "drift"
