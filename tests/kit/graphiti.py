"""Real Graphiti on each of its databases, with models that need no network."""

import asyncio
import hashlib
import json
import re
import warnings
from collections import Counter
from datetime import UTC, datetime
from importlib.util import find_spec
from uuid import uuid4

from graphiti_core import Graphiti
from graphiti_core.cross_encoder import CrossEncoderClient
from graphiti_core.edges import CommunityEdge, EntityEdge
from graphiti_core.embedder import EmbedderClient
from graphiti_core.graph_queries import get_fulltext_indices
from graphiti_core.llm_client import LLMClient
from graphiti_core.nodes import CommunityNode, EntityNode

from kit import needs
from kit.servers.graph_servers import falkordb_server, neo4j_server

NOW = datetime(2025, 1, 1, tzinfo=UTC)

_SAGA_COLUMNS = (
    "summary STRING",
    "first_episode_uuid STRING",
    "last_episode_uuid STRING",
    "last_summarized_at TIMESTAMP",
    "last_summarized_episode_valid_at TIMESTAMP",
)
_MESSAGE = re.compile(r"<CURRENT.MESSAGE>(.*?)</CURRENT.MESSAGE>", re.DOTALL)
_SENTENCE = re.compile(r"(([A-Z]\w+) ([a-z]+) ([A-Z]\w+))\.")
_ANSWERS = {"summary": "A journey", "description": "Journeys", "valid_at": None, "invalid_at": None}


class Model(LLMClient):
    """Finds two entities and a fact in each sentence such as "Traveller visited Zanzibar."."""

    def __init__(self):
        super().__init__(None)

    async def _generate_response(self, messages, response_model=None, *args, **options):
        sentences = _SENTENCE.findall(" ".join(_MESSAGE.findall(messages[-1].content)))
        names = dict.fromkeys(name for _, source, _, target in sentences for name in (source, target))
        answers = {
            **_ANSWERS,
            "extracted_entities": [{"name": name, "entity_type_id": 0} for name in names],
            "edges": [
                {
                    "source_entity_name": source,
                    "target_entity_name": target,
                    "relation_type": verb,
                    "fact": fact,
                }
                for fact, source, verb, target in sentences
            ],
        }
        return {field: answers.get(field, []) for field in response_model.model_fields}


class Embedder(EmbedderClient):
    repeats = 1
    """A vector has 32 numbers for each."""

    async def create(self, input_data):
        text = input_data if isinstance(input_data, str) else input_data[0]
        return [byte / 128 - 1 for byte in hashlib.sha256(text.encode()).digest()] * self.repeats

    async def create_batch(self, input_data_list):
        return [await self.create(text) for text in input_data_list]


class Ranker(CrossEncoderClient):
    async def rank(self, query, passages):
        return [(passage, 1.0) for passage in passages]


def open_graphiti(driver):
    return Graphiti(graph_driver=driver, llm_client=Model(), embedder=Embedder(), cross_encoder=Ranker())


def kuzu_driver(path=":memory:", *, searchable=True):
    """Graphiti's Kuzu driver lacks a database name, its indexes, and the newer columns of a saga."""
    import kuzu
    from graphiti_core.driver.kuzu_driver import KuzuDriver

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        driver = KuzuDriver(str(path))
    driver._database = ""
    with kuzu.Connection(driver.db) as connection:
        for column in _SAGA_COLUMNS:
            connection.execute(f"ALTER TABLE Saga ADD {column}")
        for query in get_fulltext_indices(driver.provider) if searchable else ():
            connection.execute(query)
    return driver


async def falkordb_driver(**options):
    """Empties the server."""
    if not find_spec("falkordb"):
        needs.missing("falkordb is not installed: uv sync --group backends")
    from graphiti_core.driver.falkordb_driver import FalkorDriver
    from redis import Redis

    with Redis("127.0.0.1", port := falkordb_server().port) as redis:
        redis.flushall()
        redis.slowlog_reset()
    driver = FalkorDriver("127.0.0.1", port, **options)
    await driver._init_task
    return driver


async def neo4j_driver():
    """Empties the database."""
    from graphiti_core.driver.neo4j_driver import Neo4jDriver

    driver = Neo4jDriver(neo4j_server().url, None, None)
    await driver._init_task
    await driver.execute_query("CALL db.awaitIndexes()")
    await driver.execute_query("MATCH (x) DETACH DELETE x")
    return driver


def graph_of(graphiti, group):
    """The driver of the graph that has a group's episodes."""
    return graphiti.driver.with_database(group) if _is_falkordb(graphiti) else graphiti.driver


def _is_falkordb(graphiti):
    return graphiti.driver.provider.value == "falkordb"


def episode(graphiti, group, text="Traveller visited Zanzibar.", **options):
    return graphiti.add_episode("trip", text, "chat", NOW, group_id=group, **options)


def triplet(group, *, source=None, target=None):
    source = source or EntityNode(name="Cook", group_id=group)
    target = target or EntityNode(name="Cloves", group_id=group)
    ends = {"source_node_uuid": source.uuid, "target_node_uuid": target.uuid}
    edge = EntityEdge(name="USES", fact="The cook uses cloves", group_id=group, created_at=NOW, **ends)
    return source, edge, target


async def fill(graphiti, group):
    """Gives a group every type of node and edge."""
    await episode(graphiti, group, saga="travels")
    added = await episode(graphiti, group, saga="travels")
    driver = graph_of(graphiti, group)
    community = CommunityNode(name="Journeys", group_id=group, name_embedding=[1.0] * 32)
    await community.save(driver)
    ends = {"source_node_uuid": community.uuid, "target_node_uuid": added.nodes[0].uuid}
    await CommunityEdge(group_id=group, created_at=NOW, **ends).save(driver)


async def everything(graphiti):
    """Every node and edge of every graph that has a group, whatever its type, as a dict of its properties."""
    names = await graphiti.driver.client.list_graphs() if _is_falkordb(graphiti) else [None]
    returned = "x" if graphiti.driver.provider.value == "kuzu" else "properties(x)"
    found = []
    for name in names:
        for pattern in ("(x)", "()-[x]->()"):
            query = f"MATCH {pattern} WHERE x.group_id IS NOT NULL RETURN {returned} AS found"
            found += (dict(row["found"]) for row in (await graph_of(graphiti, name).execute_query(query))[0])
    return sorted(found, key=lambda each: each["uuid"])


async def census(graphiti):
    """How many nodes and edges each group has."""
    return Counter(each["group_id"] for each in await everything(graphiti))


async def logged(graphiti):
    """All that the server keeps of the queries that have ended, as one text."""
    driver = graphiti.driver
    if driver.provider.value == "neo4j":
        query = "CALL db.stats.retrieve('QUERIES', {maxInvocations: 100000}) YIELD data RETURN data"
        return json.dumps([row["data"] for row in (await driver.execute_query(query))[0]], default=str)
    if not _is_falkordb(graphiti):
        return ""
    redis, marker, names = driver.client.connection, uuid4().hex, await driver.client.list_graphs()
    for name in names:
        await driver.client.select_graph(name).ro_query(f"RETURN '{marker}'")
    for name in names:  # A stream gets its graph's queries a few seconds late.
        while marker not in str(await redis.xrange(f"telemetry{{{name}}}")):
            await asyncio.sleep(0.1)
    logs = [(key, await redis.xrange(key)) for key in await redis.keys("telemetry*")]
    logs += [await redis.execute_command("GRAPH.SLOWLOG", name) for name in names]
    return str([*logs, await redis.execute_command("SLOWLOG", "GET", -1)])
