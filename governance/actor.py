"""Who is acting, for the entries that a door does not write itself.

Ledger jobs run on any thread, so read the actor before committing.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_fields: ContextVar[Mapping[str, str]] = ContextVar("quietus_actor")


def actor_fields() -> dict[str, str]:
    """Return the fields that the enclosing `acting_as` blocks add to an entry."""
    return dict(_fields.get({}))


@contextmanager
def acting_as(**fields: str | None) -> Iterator[None]:
    """Sign these fields into the fences, receipts and readmissions made within. Pass nothing personal."""
    before = _fields.set(actor_fields() | {name: value for name, value in fields.items() if value})
    try:
        yield
    finally:
        _fields.reset(before)
