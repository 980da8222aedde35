"""Finding the database transactions that a client has open.

A read-back inside the delete's own transaction shows nothing, although nobody else sees the delete.
"""

import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

_IN_TRANSACTION = 2
"""libpq's status, in psycopg 2 and 3."""


def open_transactions(client: object) -> list[object]:
    """Return an object for each one, on the client's own SQLite, psycopg and SQLAlchemy connections."""
    found = []
    for part in list(getattr(client, "__dict__", {}).values()):
        with suppress(Exception):  # A closed connection has no transaction.
            found.append(_transaction_of(part))
    return [each for each in found if each is not None]


def uncommitted_add(client: object) -> Callable[[], bool] | None:
    """If this thread's own SQLAlchemy session has new rows, return a test of whether it has ended.

    No other thread's delete can see those rows.
    """
    scoped = getattr(sys.modules.get("sqlalchemy.orm"), "scoped_session", None)
    for part in list(getattr(client, "__dict__", {}).values()) if scoped else ():
        if scoped and isinstance(part, scoped) and part.registry.has():
            transaction = part().get_transaction()
            if transaction and (part.new or getattr(transaction, "_new", True)):
                return partial(_has_ended, transaction)
    return None


def _has_ended(transaction: Any) -> bool:
    return transaction.session.get_transaction() is not transaction


def _transaction_of(part: Any) -> object:
    if isinstance(part, sqlite3.Connection):
        return part if part.in_transaction else None
    packages = {each.__module__.partition(".")[0] for each in type(part).__mro__}
    if "sqlalchemy" in packages:
        return getattr(part, "sync_session", part).get_transaction()
    if packages & {"psycopg", "psycopg2"}:
        return part if part.info.transaction_status == _IN_TRANSACTION else None
    return None
