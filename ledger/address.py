"""Telling whether two locations are one ledger, without opening either."""

from pathlib import Path
from urllib.parse import parse_qsl, unquote

from .location import PostgresUrl


def address(location: Path | PostgresUrl) -> str:
    """Return a text that identifies the ledger, whoever connects and with whatever options.

    Two names for one host still give different texts.
    """
    if isinstance(location, Path):
        return str(location)
    place, _, query = location.shown.partition("://")[2].partition("?")
    authority, _, database = place.partition("/")
    user, _, server = authority.rpartition("@")
    options = dict(parse_qsl(query))
    host, colon, port = server.rpartition(":")
    if not colon or not port.isdigit():
        host, port = server, "5432"
    host, port = options.get("host", host).lower(), options.get("port", port)
    database = options.get("dbname") or unquote(database) or options.get("user", user)
    return f"{options.get('service', '')}@{host}:{port}/{database}/{location.schema}"
