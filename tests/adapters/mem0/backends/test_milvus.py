"""Milvus Lite keeps deleted rows in its log, its Parquet files and their indexes."""

import pytest

from kit.backends.milvus import MilvusLite
from kit.files.embedded import HERS, HIS, add, holding, open_dense, texts, two_people, verdicts
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


@pytest.fixture
def kit(tmp_path):
    with MilvusLite(tmp_path / "backend") as kit:
        yield kit


def database(kit):
    from milvus_lite.server_manager import server_manager_instance

    return server_manager_instance._servers[str(kit.path)][1]


@pytest.mark.parametrize("metric", ["L2", "COSINE"])
def test_every_version_goes_from_the_files_that_a_restart_has_written(kit, ledger, metric):
    kit.metric = metric
    raw, memory, hers = two_people(kit, ledger)
    add(memory, "cyd", changed := "Now says something altogether different")
    kit.close(raw)
    memory = wrap(raw := open_dense(kit), ledger=ledger)
    database(kit).get_collection(kit.collection)._wait_for_bg()
    assert any(name.endswith(".parquet") for name in holding(kit, HERS))
    memory.update(hers, changed)
    assert memory.forget("ada").verdict == "verified"
    assert holding(kit, HERS) == []
    assert [row.payload["data"] for row in raw.vector_store.keyword_search("Keeps")] == [HIS]
    kit.close(raw)
    wrap(raw := open_dense(kit), ledger=ledger)
    assert texts(kit, raw) == [HIS, changed]
    assert kit.search(raw, HIS, "bob") == [HIS]


def test_a_snapshot_is_left_whole_and_named_until_it_is_dropped(kit, ledger):
    _, memory, _ = two_people(kit, ledger)
    database(kit).create_snapshot(kit.collection, "nightly")
    receipt = memory.forget("ada")
    assert verdicts(receipt) == {"file_bytes": "still_present"}
    assert "snapshot" in receipt.downstream_error
    assert verdicts(governor(memory).recheck("ada")) == {"file_bytes": "still_present"}
    assert database(kit).restore_snapshot(kit.collection, "nightly", "restored").num_entities == 2
    database(kit).drop_collection("restored")
    database(kit).drop_snapshot(kit.collection, "nightly")
    assert governor(memory).recheck("ada").verdict == "verified"
    assert holding(kit, HERS) == []


@pytest.mark.parametrize("subject", ['a"b', "a\\b", "zoë", '")||(id!="'])
def test_an_id_is_only_text_in_a_filter(kit, ledger, subject):
    raw, memory, _ = two_people(kit, ledger)
    add(memory, subject, "Of the odd id")
    assert memory.forget(subject).verdict == "verified"
    assert texts(kit, raw) == sorted([HERS, HIS])
