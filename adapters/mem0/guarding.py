"""Putting a backend's own methods under a lock, where an erasure would otherwise race with a write."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

_guarding = threading.Lock()


def guard(part: Any, methods: Iterable[str], lock: "threading.RLock | None" = None) -> "threading.RLock":
    """Have these methods of one object take a lock, unless they do already. Return the lock."""
    with _guarding:
        if "_quietus_lock" not in vars(part):
            lock = lock or threading.RLock()
            for name in methods:
                setattr(part, name, _locked(getattr(part, name), lock))
            part._quietus_lock = lock
    taken: threading.RLock = part._quietus_lock
    return taken


def _locked(method: Callable[..., Any], lock: "threading.RLock") -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return method(*args, **kwargs)

    return call
