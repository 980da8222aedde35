"""One memory, with its copies, in each kind of Mem0."""

import httpx
import pytest
from mem0 import MemoryClient

from kit.mem0 import add_entity, files_holding
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator
from quietus.wrap import LegalHoldError, RetentionRule, governor, provenance, wrap

SECRET = "zanzibar"


def add(memory, text):
    return memory.add(text, user_id="u1", infer=False)["results"][0]["id"]


@pytest.mark.parametrize("life", ["live", "deleted", "older than the ledger"])
def test_its_text_leaves_every_file_and_its_neighbour_stays(raw, memory, tmp_path, life):
    doomed, kept = add(raw if "older" in life else memory, SECRET), add(memory, "tea")
    memory.update(doomed.upper(), f"{SECRET} again")
    for name, cites in [(SECRET, doomed), ("shared", doomed), ("shared", kept)]:
        add_entity(raw, name, cites, "u1")
    if life == "deleted":
        memory.delete(doomed)
    receipt = memory.forget_memory(doomed)
    assert (receipt.verdict, receipt.data_found) == ("verified", True), receipt.downstream_error
    assert "raw_chat_turns" not in receipt.not_covered
    assert files_holding(tmp_path / "mem0", SECRET) == files_holding(tmp_path / "mem0", doomed) == []
    assert (memory.get(kept)["memory"], len(memory.history(kept))) == ("tea", 1)
    assert [row.payload["linked_memory_ids"] for row in raw.entity_store.list()[0]] == [[kept]]
    assert not memory.forget_memory("nowhere").data_found
    assert governor(memory).apply_retention([RetentionRule(0)]).verdict == "verified"
    assert memory.forget("u1").complete


def test_another_spelling_of_its_id_is_held_too(memory):
    with provenance(tags=["case"]):
        held = add(memory, SECRET)
    governor(memory).holds.add(tag="case", reason="suit")
    with pytest.raises(LegalHoldError):
        memory.update(held.upper(), "new")


@pytest.mark.slow
@pytest.mark.parametrize(("with_file", "verdict"), [(True, "verified"), (False, "still_present")])
def test_the_server_needs_its_history_file(tmp_path, monkeypatch, with_file, verdict):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    with Mem0ServerSimulator(tmp_path / "server") as server:
        store = {"kind": "mem0-server", "url": server.url, "api_key_env": "SERVER_KEY"}
        store |= {"history_db": str(server.history_db)} if with_file else {}
        with sidecar(tmp_path, {"main": store}) as proxy:
            body = {"messages": [{"role": "user", "content": SECRET}], "user_id": "u1", "infer": False}
            made = httpx.post(f"{proxy.url}/memories", json=body, headers={"x-api-key": ADMIN_KEY})
            doomed, kept = made.json()["results"][0]["id"], add(server.memory, "tea")
            assert proxy.governor.forget_memory(doomed).verdict == verdict
        assert server.memory.get(doomed) is None
        assert bool(server.memory.history(doomed)) is not with_file
        assert server.memory.history(kept)


def test_the_platform_is_judged_by_the_history_that_it_still_shows(ledger):
    with Platform() as platform:
        client = wrap(MemoryClient(KEY, platform.url), ledger=ledger)
        doomed, kept = add(client, SECRET), add(client, "tea")
        memories, history = client.forget_memory(doomed).stores[0].copies
        assert (memories.found_before, memories.verdict) == (1, "verified")
        assert history.remaining
        shown = httpx.get(f"{platform.url}/v1/memories/events/", headers={"authorization": f"Token {KEY}"})
        assert history.verdict == ("still_present" if doomed in shown.text else "verified")
        assert [row["id"] for row in client.get_all(filters={"user_id": "u1"})["results"]] == [kept]
