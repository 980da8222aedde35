import asyncio
import threading

import pytest
from mem0 import AsyncMemory

from kit.mem0 import files_holding, open_mem0, shut
from quietus.cli.offline import EchoModel

SECRET = "zanzibar"


@pytest.fixture
def raw(tmp_path):
    return open_mem0(tmp_path / "mem0", AsyncMemory)


def test_a_cancelled_add_is_unknown_until_it_has_landed_and_is_then_erased(memory, tmp_path):
    thinking, go_on = threading.Event(), threading.Event()

    class Slow(EchoModel):
        def generate_response(self, messages, **options):
            thinking.set()
            go_on.wait(30)
            return super().generate_response(messages)

    async def story():
        adding = asyncio.create_task(memory.add(SECRET, user_id="ada"))
        await asyncio.to_thread(thinking.wait)
        adding.cancel()
        with pytest.raises(asyncio.CancelledError):
            await adding
        early = await memory.forget("ada", timeout=0.3)
        go_on.set()
        return early, await memory.forget("ada")

    memory.llm = Slow()
    early, late = asyncio.run(story())
    assert (early.verdict, late.verdict) == ("unknown", "verified")
    assert late.stores[0].copies[0].found_before == 1
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.slow
@pytest.mark.parametrize("reset_first", [False, True])
def test_concurrent_calls_leave_nothing_that_a_restart_brings_back(memory, tmp_path, reset_first):
    def adds(user_id, word):
        return [memory.add(f"{word} {n}", user_id=user_id) for n in range(15)]

    async def story():
        if reset_first:
            await memory.add(SECRET, user_id="ada")
            await memory.reset()
        await asyncio.gather(*adds("ada", SECRET), *adds("eve", SECRET))
        return await asyncio.gather(memory.forget("ada"), memory.forget("eve"), *adds("bob", "engine"))

    assert [receipt.downstream_error for receipt in asyncio.run(story())[:2]] == [None, None]
    shut(memory)
    assert files_holding(tmp_path, SECRET) == []
    rows = open_mem0(tmp_path / "mem0").vector_store.list()[0]
    assert [row.payload["user_id"] for row in rows] == ["bob"] * 15


@pytest.mark.slow
def test_1500_memories_are_all_erased(memory, tmp_path):
    async def story():
        await memory.add([{"role": "user", "content": f"{SECRET} {n}"} for n in range(1500)], user_id="ada")
        return await memory.forget("ada", timeout=150)

    receipt = asyncio.run(story())
    assert (receipt.verdict, receipt.stores[0].copies[0].found_before) == ("verified", 1500)
    assert files_holding(tmp_path, SECRET) == []
