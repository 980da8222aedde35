import pytest

from kit.tally import campaign

pytestmark = pytest.mark.slow


def test_kills_in_sealing_key_creation_and_unsealing_lose_no_memory():
    counts, violations = campaign("sealing_kills", "--backend", "qdrant", "--runs", "3")
    assert violations == []
    assert (counts["kills"], counts["ledgers restored, and their stores unsealed"]) == (3, 1)
    assert counts["memories read back"] >= 300


def test_a_lost_text_vector_or_history_is_reported():
    _, violations = campaign("sealing_kills", "--backend", "faiss", "--runs", "1", "--bypass")
    assert {each.partition(":")[0] for each in violations} >= {"lost text", "lost vector", "lost history"}
