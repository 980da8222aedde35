"""Subclasses that change the id that they are given, or that answer with other people's memories."""

import asyncio

import pytest
from mem0 import AsyncMemory, Memory

from kit.mem0 import files_holding, open_mem0
from quietus.wrap import governor, wrap

SECRET = "zanzibar"


class Lowers(Memory):
    def add(self, messages, *, user_id=None, **options):
        return super().add(messages, user_id=user_id.lower(), **options)

    def delete_all(self, user_id=None):
        answer = Memory.delete_all(self, user_id=user_id.lower())
        self.cleared = user_id
        return answer


class RunsSql(Memory):
    def delete_all(self, user_id=None):
        with self.db.connection as connection:
            connection.execute("DELETE FROM messages")


class DeletesAll(Memory):
    def delete(self, memory_id):
        return super().delete_all(agent_id="bot")


class NamesRelated(Memory):
    def add(self, messages, **options):
        made = super().add(messages, **options)["results"]
        return {"results": made + self.get_all(filters={"agent_id": "bot"})["results"]}


@pytest.fixture(params=["qdrant", "pgvector"])
def opened(request, tmp_path):
    if request.param == "qdrant":
        return lambda kind: open_mem0(tmp_path / "mem0", kind)
    return lambda kind: request.getfixturevalue("replica")("mem0", kind=kind)


def add(memory, text, user_id):
    return memory.add(text, user_id=user_id, agent_id="bot")["results"][0]["id"]


@pytest.mark.parametrize("kind", [Lowers, RunsSql, DeletesAll])
def test_an_erasure_reaches_nobody_else_through_an_override(tmp_path, ledger, kind):
    memory = wrap(raw := open_mem0(tmp_path / "mem0", kind), ledger=ledger)
    held = add(memory, "tea", "ada")
    governor(memory).holds.add("ada", reason="a dispute")
    first, _ = (Memory.add(raw, f"{SECRET} {n}", user_id="Ada")["results"][0]["id"] for n in "12")
    assert memory.forget_memory(first, timeout=2).verdict == "verified"
    assert memory.forget("Ada", timeout=2).complete
    assert files_holding(tmp_path, SECRET) == []
    assert raw.get(held)
    assert raw.db.connection.execute("SELECT content FROM messages").fetchall() == [("tea",)]
    assert kind is not Lowers or raw.cleared == "Ada"


def test_an_async_override_is_called_and_reaches_nobody_else(tmp_path, ledger):
    class AsyncLowers(AsyncMemory):
        async def delete_all(self, user_id=None):
            await super().delete_all(user_id=user_id.lower())
            self.cleared = user_id

    async def run():
        memory = wrap(raw := open_mem0(tmp_path / "mem0", AsyncLowers), ledger=ledger)
        kept = (await memory.add("tea", user_id="ada"))["results"][0]["id"]
        await memory.add(SECRET, user_id="Ada")
        assert (await memory.forget("Ada", timeout=2)).complete
        assert (bool(await raw.get(kept)), raw.cleared) == (True, "Ada")

    asyncio.run(run())
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.slow
@pytest.mark.parametrize("left", ["a memory", "its turn", "a turn with no memory"])
def test_data_stored_under_another_id_is_unknown_until_that_id_is_an_alias(opened, ledger, tmp_path, left):
    memory = wrap(raw := opened(Lowers), ledger=ledger)
    if left == "a turn with no memory":
        assert memory.add({"role": "assistant", "content": SECRET}, user_id="Ada") == {"results": []}
    else:
        key = add(memory, SECRET, "Ada")
    if left == "its turn":
        memory.delete(key)
    receipt = memory.forget("Ada", timeout=2)
    assert (receipt.verdict, "other_id" in receipt.downstream_error) == ("unknown", True)
    assert left != "a memory" or (raw.get(key) and raw.history(key))
    assert memory.forget("Ada", aliases=["ada"], timeout=2).complete
    assert files_holding(tmp_path, SECRET) == []


def test_another_persons_memory_in_an_answer_keeps_its_history(opened, ledger, tmp_path):
    memory = wrap(opened(NamesRelated), ledger=ledger)
    kept, deleted = add(memory, "tea", "bob"), add(memory, "coffee", "bob")
    add(memory, SECRET, "ada")
    memory.add({"role": "assistant", "content": SECRET}, user_id="ada")
    memory.delete(deleted)
    assert memory.forget("ada", timeout=2).complete
    assert files_holding(tmp_path, SECRET) == []
    assert [len(memory.history(key)) for key in (kept, deleted)] == [1, 2]


@pytest.mark.parametrize("inner_is_wrapped", [False, True])
def test_a_service_around_mem0_is_verified_only_if_mem0_is_wrapped_too(raw, ledger, inner_is_wrapped):
    class Service:
        def __init__(self, memory):
            self.memory = memory

        def add(self, text, user_id):
            return self.memory.add(text, user_id=user_id, infer=False)

        def get_all(self, user_id):
            return self.memory.get_all(filters={"user_id": user_id})

        search = get_all

        def delete_all(self, user_id):
            self.memory.delete_all(user_id=user_id)

    service = wrap(Service(wrap(raw, ledger=ledger) if inner_is_wrapped else raw), ledger=ledger)
    key = service.add("tea", user_id="ada")["results"][0]["id"]
    receipt = service.forget("ada")
    if inner_is_wrapped:
        receipt = service.memory.forget("ada")
    assert (receipt.complete, raw.history(key) == []) == (inner_is_wrapped, inner_is_wrapped)
