"""Exporting environment variables to a store's factory.

Quietus passes its own settings as options. But a factory takes no arguments: it is promised
`QUIETUS_TENANT`, and its `wrap()`, its threads and its child processes must all find the same ledger. Only
the environment reaches all of those. An export is always undone, and one thread exports at a time, so that
no factory or `Deployment` sees another tenant's variables.
"""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

Variables = Mapping[str, str | None]
"""None stands for a variable that is unset."""

_lock = threading.RLock()


def read_environment() -> dict[str, str]:
    """Return a copy of the environment, once no other thread has variables exported."""
    with _lock:
        return dict(os.environ)


@contextmanager
def exported(variables: Variables) -> Iterator[None]:
    """Set these variables for the length of the block."""
    with _lock:
        before = {name: os.environ.get(name) for name in variables}
        try:
            set_variables(variables)
            yield
        finally:
            set_variables(before)


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
