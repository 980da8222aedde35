import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mem0 import MemoryClient

from kit.mem0 import open_mem0
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import AsyncStore, Gate, Store
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts, backoff_pause
from quietus.governance.concurrency import Pool
from quietus.wrap import governor, wrap


def test_a_pool_runs_all_its_work_on_no_more_threads_than_its_size():
    pool, gate = Pool("test", 3), Gate()

    def work():
        gate.wait()
        return threading.current_thread()

    results = [pool.start(work) for _ in range(50)]
    gate.open()
    threads = {each.result() for each in results}
    pool.close()
    assert 1 <= len(threads) <= 3
    assert not any(thread.is_alive() for thread in threads)


def test_work_that_comes_as_the_only_thread_leaves_is_not_stranded():
    pool = Pool("test", 1)
    assert [pool.start(lambda number=number: number).result(30) for number in range(2000)] == [*range(2000)]


def test_closing_its_governors_ends_every_thread(tmp_path):
    before = set(threading.enumerate())
    with Platform() as platform:
        platform.lag = 60
        hosted, library, asynchronous = map(
            wrap, (MemoryClient(KEY, platform.url), open_mem0(tmp_path), AsyncStore())
        )
        hosted.add([{"role": "user", "content": "tea"}], user_id="u1")
        library.add("tea", user_id="u2")
        library.delete_all(user_id="u2")
        asyncio.run(asynchronous.add("tea", user_id="u3"))
        assert governor(asynchronous).forget("u3").complete

        def ours():
            return {
                each.name for each in set(threading.enumerate()) - before if each.name.startswith("quietus")
            }

        assert {"quietus-poller", "quietus-replica", "quietus-loop"} <= ours()
        for client in (hosted, library, asynchronous):
            governor(client).close()
        assert ours() == set()
    assert governor(library).forget("u2").complete


def test_pauses_double_up_to_their_limit():
    assert [backoff_pause(attempts, 2, 10) for attempts in (1, 2, 3, 4, 10_000)] == [2, 4, 8, 10, 10]


def test_there_is_always_one_attempt_and_none_after_the_deadline():
    assert list(backoff_attempts(0)) == [1]
    until = time.monotonic() + 0.05
    attempts = list(backoff_attempts(until))
    assert (attempts, time.monotonic() >= until) == ([*range(1, len(attempts) + 1)], True)


@pytest.mark.slow
def test_a_store_whose_calls_all_hang_holds_up_no_other():
    hung, healthy = Store(hang=["get_all"]), Store()
    with Governor(stores={"hung": hung, "healthy": healthy}) as rules, ThreadPoolExecutor(300) as callers:
        list(callers.map(lambda number: rules.forget(number, dry_run=True, timeout=0), range(300)))
        healthy.add("tea", user_id="u1")
        receipt = rules.forget("u1", timeout=1)
        hung.gates["get_all"].open()
    assert ([store.verdict for store in receipt.stores], healthy.rows) == (["unknown", "verified"], {})


@pytest.mark.slow
def test_writes_go_on_however_many_were_cancelled():
    class Cancelling(AsyncStore):
        async def add(self, text, user_id=None):
            if text == "cancel":
                raise asyncio.CancelledError
            return await super().add(text, user_id)

    async def write():
        await asyncio.gather(*(memory.add("cancel", user_id=n) for n in range(300)), return_exceptions=True)
        return await asyncio.wait_for(memory.add("tea", user_id="u1"), 60)

    memory = wrap(Cancelling())
    assert asyncio.run(write())["results"]
    assert governor(memory).forget(299).complete
