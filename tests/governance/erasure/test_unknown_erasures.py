from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.stores import Store, texts
from quietus.governance import Verdict
from quietus.wrap import governor, wrap


@pytest.mark.parametrize("failing", [(), ("get_all",)], ids=["read back", "read-back failed"])
def test_a_recheck_finishes_an_erasure_that_a_write_outlasted(tmp_path, failing):
    store = Store(hang=["add"], throw=failing)
    memory = wrap(store, ledger=tmp_path / "ledger")
    with ThreadPoolExecutor() as threads:
        write = threads.submit(memory.add, "Slow to land.", user_id="u1")
        assert store.gates["add"].reached.wait(10)
        first = memory.forget("u1", timeout=0.6)
        store.gates["add"].open()
        write.result()
    assert (first.verdict, texts(store)) == (Verdict.UNKNOWN, ["Slow to land."])
    store.throw.clear()

    assert governor(memory).recheck("u1").complete
    assert texts(store) == []
