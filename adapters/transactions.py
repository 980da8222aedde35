"""Finding the database transactions that a client has open.

A read-back inside the delete's own transaction shows nothing, although nobody else sees the delete.
"""

import sqlite3
from contextlib import suppress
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


def _transaction_of(part: Any) -> object:
    if isinstance(part, sqlite3.Connection):
        return part if part.in_transaction else None
    packages = {each.__module__.partition(".")[0] for each in type(part).__mro__}
    if "sqlalchemy" in packages:
        return getattr(part, "sync_session", part).get_transaction()
    if packages & {"psycopg", "psycopg2"}:
        return part if part.info.transaction_status == _IN_TRANSACTION else None
    return None
