"""The spare event loop is shared by a whole process, so each case runs in a process of its own."""

import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, gc, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from quietus.adapters.loop import HomeLoop

def threads():
    return [each for each in threading.enumerate() if each.name.startswith(("quietus-loop", "asyncio"))]

async def which_loop():
    await asyncio.to_thread(int)
    return asyncio.get_running_loop()
"""

CLIENT = """
from quietus.governance import Governor

class Notes:
    loop = None
    async def add(self, text, user_id): ...
    async def search(self, query, user_id): ...
    async def delete_all(self, user_id): ...
    async def get_all(self, user_id):
        self.loop = self.loop or await which_loop()
        assert self.loop is await which_loop(), "the connection belongs to another loop"
        return []
"""

CASES = {
    "a shared client keeps its loop from one governor to the next, and each close stops the thread": CLIENT
    + """
client = Notes()
for subject in ("ada", "bob"):
    with Governor("ledger", {"notes": client}) as governor:
        assert governor.forget(subject).complete
        assert threads()
    assert not threads()
""",
    "the thread runs until its last owner is closed": """
first, second = HomeLoop(), HomeLoop()
loop = first.resolve(which_loop())
assert second.resolve(which_loop()) is loop
first.close()
assert asyncio.run_coroutine_threadsafe(which_loop(), loop).result() is loop
second.close()
assert not threads()
assert first.resolve(which_loop()) is loop
""",
    "freeing the last owner stops the thread": """
gc.disable()
home = HomeLoop()
home.resolve(which_loop())
running = threads()
del home
for thread in running:
    thread.join()
assert running and not threads()
""",
    "a close does not strand a call that is under way": """
async def close_midway():
    await asyncio.to_thread(home.close)
    home.close()
    await asyncio.sleep(0.01)
    return "done"

home = HomeLoop()
assert home.resolve(close_midway()) == "done"
""",
    "owners can come and go in many threads at once": """
def request(number):
    home = HomeLoop()
    try:
        return home.resolve(which_loop())
    finally:
        home.close()

with ThreadPoolExecutor(3) as pool:
    assert len(set(pool.map(request, range(300)))) == 1
""",
    "a forked child has its own loop, and its exit leaves the parent's working": """
home = HomeLoop()
loop = home.resolve(which_loop())
for before_the_fork in (int, home.close):
    before_the_fork()
    if not (child := os.fork()):
        home.close()
        assert home.resolve(which_loop()) is not loop
        home.close()
        sys.exit(len(threads()))
    assert os.waitpid(child, 0)[1] == 0
    assert home.resolve(which_loop()) is home.resolve(which_loop()) is loop
""",
}


@pytest.mark.parametrize("case", CASES)
def test_the_spare_loop_has_a_thread_only_while_it_is_used(case, tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + CASES[case]]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert "Traceback" not in ran.stderr
