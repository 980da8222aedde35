"""What Mem0's calls mean, and backends whose empty answers prove nothing."""

import inspect
from types import SimpleNamespace

import mem0
import pytest

from kit.mem0 import files_holding, open_mem0
from quietus.adapters.mem0.library.calls import EFFECTS
from quietus.governance.errors import StoreFailedError
from quietus.wrap import governor, wrap


@pytest.mark.parametrize("kind", [mem0.Memory, mem0.AsyncMemory])
def test_every_public_method_is_classified(kind):
    methods = {name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")}
    assert methods == set(EFFECTS)


def test_a_call_that_mem0_refuses_may_still_have_stored_something(replica, ledger):
    class Shared(mem0.Memory):
        def add(self, messages, *, user_id, team):
            super().add(messages, user_id=user_id)
            return super().add(messages, agent_id=team)

    first, second = wrap(replica("a"), ledger=ledger), wrap(replica("b", kind=Shared), ledger=ledger)
    with pytest.raises(ValueError, match="agent_id"):
        second.add({"role": "assistant", "content": "zanzibar"}, user_id="ada", team="no spaces allowed")
    governor(second).close()  # Or it might purge its own copies in time.
    assert first.forget("ada").verdict == "unknown"


class Quiet:
    """A vector store that answers a failed read with nothing, as seven of Mem0's do."""

    def __init__(self):
        self.rows, self.down, self.longest = {}, False, 10_000

    def insert(self, vectors, ids, payloads):
        self.rows.update((i, SimpleNamespace(id=i, payload=p)) for i, p in zip(ids, payloads, strict=True))

    def delete(self, vector_id):
        del self.rows[vector_id]

    def get(self, vector_id):
        return None if self.down else self.rows.get(vector_id)

    def list(self, filters=None, top_k=100):
        if self.down or top_k > self.longest:
            return [[]]
        return [[row for row in self.rows.values() if (filters or {}).items() <= row.payload.items()][:top_k]]


@pytest.fixture
def quiet(tmp_path):
    raw = open_mem0(tmp_path / "mem0")
    raw.config.vector_store.provider, raw.config.vector_store.config.path = "opensearch", None
    raw.vector_store, raw._entity_store = Quiet(), Quiet()
    return raw


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("fault", [{"down": True}, {"longest": 100}], ids=["down", "refuses a long page"])
def test_a_backend_that_hides_a_failed_read_is_unknown_until_it_works(quiet, ledger, tmp_path, fault, others):
    memory = wrap(quiet, ledger=ledger)
    for user_id in ["ada", *["bob"] * others]:
        memory.add(f"{user_id} of zanzibar", user_id=user_id, infer=False)
    vars(quiet.vector_store).update(fault)
    receipt = memory.forget("ada", timeout=2)
    assert receipt.verdict == "unknown"
    assert "hidden_errors" in receipt.downstream_error
    vars(quiet.vector_store).update(down=False, longest=10_000)
    assert memory.forget("ada").complete
    assert [row.payload["user_id"] for row in quiet.vector_store.rows.values()] == ["bob"] * others
    assert files_holding(tmp_path, "ada of zanzibar") == []


def test_a_listing_that_fails_only_past_its_first_page_is_not_empty(quiet, ledger):
    quiet.vector_store.longest = 1000
    quiet.vector_store.insert(None, list(map(str, range(1001))), [{"user_id": "ada"}] * 1001)
    memory = wrap(quiet, ledger=ledger)
    [memories, *_] = memory.forget("ada", dry_run=True).stores[0].copies
    assert memories.found != 0
    assert not memory.forget("ada", timeout=0.5).complete


@pytest.mark.slow
def test_live_memories_are_not_purged_as_orphans_while_reads_fail(quiet, ledger):
    [added] = quiet.add("hello", user_id="bob", infer=False)["results"]
    memory = wrap(quiet, ledger=ledger)
    quiet.vector_store.down = True
    with pytest.raises(StoreFailedError):
        governor(memory).purge_orphans()
    assert memory.history(added["id"])
