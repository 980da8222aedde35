"""LangChain stores that Mem0 cannot list. None is ever verified, and each loses the subject's rows."""

import threading

import pytest

from kit.backends.langchain import Embeddings, InMemory
from kit.files.embedded import HERS, HIS, add, add_entity, holding, open_dense, texts, two_people, verdicts
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


class Shared(InMemory):
    """As any store with a connection, it cannot be copied, so the entities are put beside the memories."""

    def inner(self):
        (store := super().inner()).connection = threading.Lock()
        return store


def narrow(*reads):
    """Return a kit for a store that offers only these reads of LangChain's interface."""
    from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

    real = InMemoryVectorStore(Embeddings())
    methods = {name: staticmethod(getattr(real, name)) for name in ("add_texts", "delete", *reads)}
    store = type("Narrow", (VectorStore,), {"similarity_search": None, "from_texts": None, **methods})
    store.store = real.store
    return type("Kit", (InMemory,), {"inner": lambda kit: store()})


@pytest.mark.parametrize("kind", [InMemory, Shared])
def test_a_memory_and_its_entity_go_wherever_mem0_has_put_them(kind, tmp_path, ledger):
    with kind(tmp_path) as kit:
        raw, memory, hers = two_people(kit, ledger)
        kept = add(memory, "ada", "She keeps this one")
        add_entity(raw, "ada", "First", hers), add_entity(raw, "ada", "Second", kept)
        assert (raw.entity_store.client is raw.vector_store.client) == (kind is Shared)
        assert hers in raw.entity_store.client.store
        assert verdicts(governor(memory).forget_memory(hers)) == {"file_bytes": "unknown"}
        assert texts(kit, raw) == [HIS, "Second", "She keeps this one"]
        receipt = memory.forget("ada")
        assert verdicts(receipt) == {"file_bytes": "unknown"}
        assert "Mem0's own provider" in receipt.downstream_error
        assert texts(kit, raw) == [HIS]


def test_an_erasure_makes_no_copy_of_the_store(tmp_path, ledger):
    with InMemory(tmp_path) as kit:
        raw, memory, _ = two_people(kit, ledger)
        memory.forget("ada")
        assert (raw._entity_store, texts(kit, raw)) == (None, [HIS])


@pytest.mark.parametrize("reads", [(), ("get_by_ids",), ("similarity_search_by_vector",)])
def test_the_ledgers_ids_are_deleted_whatever_the_store_can_read(reads, tmp_path, ledger):
    with narrow(*reads)(tmp_path) as kit:
        two_people(kit, ledger)
        receipt = wrap(raw := open_dense(kit), ledger=ledger).forget("ada", timeout=5)
        assert (receipt.verdict, texts(kit, raw)) == ("unknown", [HIS])
        assert holding(kit, HERS) == []


def test_a_search_finds_the_rows_that_the_ledger_never_saw(tmp_path, ledger):
    with narrow("similarity_search_by_vector")(tmp_path) as kit:
        add(raw := open_dense(kit), "ada", HERS), add(raw, "bob", HIS)
        assert wrap(raw, ledger=ledger).forget("ada", timeout=5).data_found
        assert texts(kit, raw) == [HIS]
