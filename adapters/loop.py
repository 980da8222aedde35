"""Calling an asynchronous client from the threads in which erasures run.

- A client's connections work only on the event loop that made them, so Quietus hands its own calls
  back to the loop that the application uses the client on.
- A client that no running loop uses, as on the command line, is called on the process's spare loop.
- The spare loop's thread runs only while some `HomeLoop` that used it is neither closed nor freed.
  The loop itself is paused and never closed, because a client can outlive every store that wrapped it.
"""

import asyncio
import inspect
import os
import threading
import weakref
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_THREAD_NAME = "quietus-loop"
_JOIN_SECONDS = 5.0
"""How long `close` waits for blocking work that a client left running in the background."""


class HomeLoop:
    """The event loop on which one client's awaitables are run."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def adopt(self) -> None:
        """Record the running loop as the one that the client is used on."""
        self._loop = asyncio.get_running_loop()

    def within_reach(self) -> asyncio.AbstractEventLoop | None:
        """Return the client's loop, if it is running in another thread, so that this one can wait for it."""
        loop = self._loop
        return loop if loop and loop.is_running() and loop is not running_loop() else None

    def resolve(self, answer: Any) -> Any:
        """Wait for an awaitable answer and return its result. Any other answer is returned unchanged."""
        if not inspect.isawaitable(answer):
            return answer
        loop = self.within_reach()
        if loop and not isinstance(loop, _SpareLoop):
            return asyncio.run_coroutine_threadsafe(_wait(answer), loop).result()
        process = os.getpid()
        spare = _spare_loops.get(process) or _spare_loops.setdefault(process, _SpareLoop())
        return spare.run_for(self, answer)

    def close(self) -> None:
        """Stop the spare loop's thread, unless something else still uses it. A later call starts it again."""
        if spare := _spare_loops.get(os.getpid()):
            spare.release_and_wait(self)


class _SpareLoop(asyncio.SelectorEventLoop):
    """An event loop that has a thread for as long as it has users: open owners, and calls under way."""

    def __init__(self) -> None:
        super().__init__()
        self._users: set[object] = set()
        self._runner: threading.Thread | None = None
        self._changed = threading.Condition()

    def __del__(self) -> None:
        """Leave the loop open. A forked child shares its selector, and would break the parent's loop."""

    def run_for(self, owner: HomeLoop, answer: Awaitable[Any]) -> Any:
        call = object()  # A user of its own, so that closing the owner does not strand this call.
        try:
            with self._changed:
                self._users.update((call, weakref.ref(owner, self._release)))
                if not self._runner:
                    runner = threading.Thread(target=self._run_while_used, name=_THREAD_NAME, daemon=True)
                    runner.start()
                    self._runner = runner
                self._changed.notify_all()
            return asyncio.run_coroutine_threadsafe(_wait(answer), self).result()
        finally:
            self._release(call)

    def release_and_wait(self, owner: HomeLoop) -> None:
        with self._changed:
            if not (runner := self._runner):
                return
            self._release(weakref.ref(owner))
            if runner is threading.current_thread():
                return
            self._changed.wait_for(lambda: self._users or self._runner is not runner, _JOIN_SECONDS)
            if self._runner is runner:
                return
        runner.join(_JOIN_SECONDS)

    def _release(self, user: object) -> None:
        """Drop one user. This takes no lock, because the garbage collector may call it in any thread."""
        self._users.discard(user)
        if not self._users:
            self.call_soon_threadsafe(self.stop)

    def _run_while_used(self) -> None:
        with ThreadPoolExecutor(thread_name_prefix=_THREAD_NAME) as pool:
            self.set_default_executor(pool)
            while True:
                self.run_forever()
                with self._changed:
                    if not self._users:
                        self._runner = None
                        self._changed.notify_all()
                        return


_spare_loops: dict[int, _SpareLoop] = {}
"""By process id, because a forked child inherits its parent's loop without the thread."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def _wait(answer: Awaitable[Any]) -> Any:
    return await answer
