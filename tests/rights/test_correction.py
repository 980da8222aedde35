"""Correcting a memory: the old text goes from everywhere, the new one stays, and a receipt says so."""

import pytest

from kit.mem0 import add_entity, files_holding, open_mem0, shut
from kit.sealing import found, remember
from quietus.wrap import (
    governor,
    wrap,
)

FIRST, OLD, NEW = "Was born in Quexborough", "Lives in Zanzibarville now", "Lives in Lisbon"
slow = pytest.mark.slow


@pytest.fixture
def raw(tmp_path):
    memory = open_mem0(tmp_path / "mem0")
    yield memory
    shut(memory)


@pytest.fixture
def memory(raw, tmp_path):
    return wrap(raw, ledger=tmp_path / "ledger")


def copies(receipt):
    return {each.name: each for each in receipt.stores[0].copies}


@pytest.mark.parametrize("seal", [False, pytest.param(True, marks=slow)])
def test_every_old_version_goes_and_the_memory_keeps_its_id_and_metadata(raw, tmp_path, seal):
    memory = wrap(raw, ledger=tmp_path / "ledger", seal=seal, keep_content=True)
    g = governor(memory)
    key = remember(memory, "ada", FIRST, metadata={"topic": "home"}, run_id="r1")
    memory.update(key, OLD)
    tea, bobs = remember(memory, "ada", "Likes tea"), remember(memory, "bob", "Has a cat")
    for name, cites in [("Zanzibarville", key), ("tea", key), ("tea", tea)]:
        add_entity(raw, name, cites, "ada")
    before = memory.get(key)

    receipt = g.correct(key, NEW, OLD)

    assert (receipt.kind, receipt.verdict, receipt.complete) == ("correction", "verified", False)
    assert [copies(receipt)[name].found_before for name in ("history", "messages", "entities")] == [2, 2, 1]
    after = memory.get(key)
    assert {name for name in before if before[name] != after[name]} == {"memory", "hash", "updated_at"}
    assert found(memory, "ada", NEW)[0] == NEW
    assert {text for row in memory.history(key) for text in (row["old_memory"], row["new_memory"])} == {
        None,
        NEW,
    }
    assert [row.payload["linked_memory_ids"] for row in raw.entity_store.list()[0]] == [[tea]]
    assert [row["content"] for row in raw.db.get_last_messages("user_id=bob")] == ["Has a cat"]
    assert memory.history(bobs)[0]["new_memory"] == "Has a cat"
    for word in ("Quexborough", "Zanzibarville", "zanzibarville"):
        assert files_holding(tmp_path, word) == []
        assert word not in g.export("ada").to_json()
    assert [each.text for each in g.provenance(key).versions] == [None, None, NEW]
    assert bool(files_holding(tmp_path, "Lisbon")) is not seal
    assert g.drift(["ada"]).result != "drift"
    assert memory.forget("ada").complete
