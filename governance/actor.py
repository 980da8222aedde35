"""Who is acting, for the entries that a door does not write itself.

Ledger jobs run on any thread, so read it before committing.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_fields: ContextVar[Mapping[str, str]] = ContextVar("quietus_attribution")


def actor_fields() -> dict[str, str]:
    return dict(_fields.get({}))


@contextmanager
def acting_as(**fields: str | None) -> Iterator[None]:
    """Signs these into the fences, receipts and readmissions made within. Nothing personal."""
    before = _fields.set(actor_fields() | {name: value for name, value in fields.items() if value})
    try:
        yield
    finally:
        _fields.reset(before)
