"""Mem0 on a real PostgreSQL with pgvector, where each replica keeps a history file of its own."""

import re
import shutil

import pytest

from kit.mem0 import add_entity, files_holding, payloads_in
from quietus.wrap import governor
from quietus.wrap import wrap as wrap_and_listen

SECRET = "zanzibar"


def wrap(client, ledger):
    """Closed, so it answers no erasure by itself: like a replica that is down between its calls."""
    memory = wrap_and_listen(client, ledger=ledger)
    governor(memory).close()
    return memory


def add(memory, text=SECRET, user_id="ada", **options):
    return memory.add(text, user_id=user_id, **options)["results"][0]["id"]


def missed_instance(receipt):
    assert receipt.verdict == "unknown"
    assert "Forget again where it runs" in receipt.downstream_error
    [instance] = re.findall(r"`quietus store retire (\S+)`", receipt.downstream_error)
    return instance


def test_pgvector_is_erased_and_others_are_untouched(replica, table, ledger, tmp_path):
    raw = replica("a")
    add_entity(raw, "engines", add(raw, "I like engines", "ada2"), "ada2")
    others = payloads_in(*table)
    add_entity(raw, SECRET, add(raw), "ada")
    memory = wrap(replica("a"), ledger=ledger)
    add(memory, f"{SECRET} expired", expiration_date="2001-01-01")
    memory.update(add(memory, f"{SECRET} updated"), "nothing")
    memory.delete(add(memory, f"{SECRET} deleted"))
    receipt = memory.forget("ada")
    assert receipt.complete
    assert "database_server_storage" in receipt.not_covered
    assert payloads_in(*table) == others
    assert files_holding(tmp_path, SECRET) == []


def wrapped(first, second, ledger):
    add(wrap(second, ledger=ledger))


def wrapped_with_only_messages(first, second, ledger):
    wrap(second, ledger=ledger).add({"role": "assistant", "content": SECRET}, user_id="ada")


def wrapped_after_its_messages(first, second, ledger):
    second.add({"role": "assistant", "content": SECRET}, user_id="ada")
    wrap(second, ledger=ledger)


def wrapped_and_only_deleting(first, second, ledger):
    wrap(second, ledger=ledger).delete(add(first))


def wrapped_and_only_updating(first, second, ledger):
    wrap(second, ledger=ledger).update(add(first, "hello"), SECRET)


def never_wrapped(first, second, ledger):
    add(second)


def never_wrapped_and_only_updating(first, second, ledger):
    second.update(add(first, "hello"), SECRET)


def never_wrapped_and_deleted_here(first, second, ledger):
    first.delete(add(second))


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    [
        wrapped,
        wrapped_with_only_messages,
        wrapped_after_its_messages,
        wrapped_and_only_deleting,
        wrapped_and_only_updating,
        never_wrapped,
        never_wrapped_and_only_updating,
        never_wrapped_and_deleted_here,
    ],
)
@pytest.mark.parametrize("remedy", ["forget there", "retire"])
def test_another_replicas_history_is_unknown_until_the_remedy(replica, ledger, tmp_path, use, remedy):
    first, second = wrap(replica("a"), ledger=ledger), replica("b")
    use(first, second, ledger)
    missed_instance(first.forget("ada"))
    instance = missed_instance(first.forget("ada"))
    assert files_holding(tmp_path, SECRET) == ["b/history.db"]
    if remedy == "retire":
        shutil.rmtree(tmp_path / "b")
        governor(first).retire(instance)
    else:
        assert wrap(second, ledger=ledger).forget("ada").complete
    receipt = first.forget("ada")
    assert receipt.complete
    assert ("retired_instances" in receipt.not_covered) == (remedy == "retire")
    assert files_holding(tmp_path, SECRET) == []


def test_a_replica_made_by_copying_the_history_file_is_another_instance(replica, ledger, tmp_path):
    first = wrap(replica("a"), ledger=ledger)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    second = wrap(replica("b"), ledger=ledger)
    add(second)
    missed_instance(first.forget("ada"))
    assert second.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []


def test_a_history_file_that_was_renamed_is_the_same_instance(replica, ledger, tmp_path):
    add(wrap(replica("a"), ledger=ledger))
    (tmp_path / "a").rename(tmp_path / "b")
    assert wrap(replica("b"), ledger=ledger).forget("ada").complete


@pytest.mark.parametrize("earlier", ["read back", "retired"])
def test_a_later_write_to_a_replica_undoes_what_was_known_of_it(replica, ledger, earlier):
    first, second = wrap(replica("a"), ledger=ledger), wrap(replica("b"), ledger=ledger)
    add(second)
    instance = missed_instance(first.forget("ada"))
    governor(first).retire(instance) if earlier == "retired" else second.forget("ada")
    assert first.forget("ada").complete
    governor(first).readmit("ada")
    add(second)
    assert missed_instance(first.forget("ada")) == instance


def test_a_history_that_is_kept_in_memory_is_erased(replica, ledger):
    memory = wrap(replica("a", history=":memory:"), ledger=ledger)
    memory_id = add(memory)
    assert memory.forget("ada").complete
    assert (memory.history(memory_id), memory.db.get_last_messages("user_id=ada")) == ([], [])
