"""A PostgreSQL database of one's own, for what would disturb the other tenants of a shared one."""

import secrets
from contextlib import contextmanager

import psycopg

from quietus.ledger.location import PostgresUrl


@contextmanager
def new_database(server):
    name = f"own_{secrets.token_hex(4)}"
    with psycopg.connect(PostgresUrl.parse(server).conninfo, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield PostgresUrl.parse(server).with_parameters(dbname=name)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
