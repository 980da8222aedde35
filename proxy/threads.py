"""The threads that keep a request's blocking work off the event loop. They last as long as the sidecar."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_SMALL_BYTES = 16_384


class RequestThreads:
    def __init__(self) -> None:
        self._gate = ThreadPoolExecutor(256, "quietus-gate")
        self._parser = ThreadPoolExecutor(1, "quietus-parser")

    def run(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        """Run work that waits for the ledger or a store, with the caller's context variables."""
        in_context = contextvars.copy_context().run
        return asyncio.get_running_loop().run_in_executor(self._gate, in_context, work, *arguments)

    async def parse(self, size: float, parse: Callable[..., T], *arguments: Any) -> T:
        """Parse a small body at once. Large ones take turns on one thread, so few are parsed at a time."""
        if size <= _SMALL_BYTES:
            return parse(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._parser, parse, *arguments)

    def close(self) -> None:
        self._gate.shutdown(wait=False)
        self._parser.shutdown(wait=False)
