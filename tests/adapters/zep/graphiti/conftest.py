import asyncio

import pytest

from kit.graphiti import falkordb_driver, kuzu_driver, neo4j_driver, open_graphiti
from quietus.wrap import wrap


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def raw(database, run):
    """Graphiti on an empty `database`, which each test names."""
    servers = {"falkordb": falkordb_driver, "neo4j": neo4j_driver}
    client = open_graphiti(run(servers[database]()) if database in servers else kuzu_driver())
    yield client
    run(client.close())


@pytest.fixture
def graphiti(raw, run):
    async def wrap_on_the_loop():
        return wrap(raw)

    return run(wrap_on_the_loop())
