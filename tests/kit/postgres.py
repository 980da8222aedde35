"""Ledgers on the PostgreSQL server that TEST_POSTGRES_URL names."""

import os
import secrets
from contextlib import closing, contextmanager

import psycopg

from kit.needs import postgres_url
from quietus.governance.restriction import watch as watches
from quietus.ledger import Ledger
from quietus.ledger import ledger as ledgers
from quietus.ledger.backends.postgres.opening import grant_use
from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl


@contextmanager
def tenants(tmp_path_factory):
    server, schemas = postgres_url(), []

    def new_tenant(url=server, **parameters):
        make_keys(keys := tmp_path_factory.mktemp("keys"))
        made = PostgresUrl.parse(url).with_parameters(tenant=secrets.token_hex(6), keys=keys, **parameters)
        schemas.append(made.schema)
        return made.text

    yield new_tenant
    for ledger in list(ledgers._open):  # Or their connections would add up to the server's limit.
        if getattr(ledger.location, "schema", None) in schemas:
            if watch := watches._watches.get(ledger):  # Its reads could deadlock with the drop below.
                watch._release()
            ledger.flush()
            ledger.liveness.leave()
            ledger.close()
    with psycopg.connect(server, autocommit=True) as connection:
        for schema in schemas:
            connection.execute(f'DROP SCHEMA IF EXISTS "{schema}" CASCADE')


@contextmanager
def role():
    """A new role that can log in. Yields its name, which is also in its password."""
    name = f"app_{secrets.token_hex(6)}"
    run_sql(postgres_url(), f"CREATE ROLE {name} LOGIN PASSWORD 'secret-{name}'")
    try:
        yield name
    finally:
        run_sql(postgres_url(), f"DROP OWNED BY {name}; DROP ROLE {name}")


def as_role(url, name):
    return f"postgresql://{name}:secret-{name}@{url.partition('@')[2]}"


def granted(url, name):
    """Makes the ledger as its owner, and returns the URL by which an application uses it."""
    with closing(Ledger(url)) as ledger:
        grant_use(ledger.location, name)
    return as_role(url, name)


def run_sql(url, statement):
    """In the ledger's schema. Returns the rows, or else how many were changed."""
    url = PostgresUrl.parse(url)
    with psycopg.connect(url.conninfo, options=f"-c search_path={url.schema}") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else cursor.rowcount


def ledger_in(folder):
    """Where a test that is marked `on_both` keeps its ledger."""
    default = os.environ.get("QUIETUS_LEDGER", "")
    return default if "://" in default else folder / "ledger"
