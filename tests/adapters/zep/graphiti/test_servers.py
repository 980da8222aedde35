"""Erasing and exporting a person on real FalkorDB and real Neo4j, checked with each server's own client."""

import asyncio
import json
from uuid import uuid4

import pytest
from graphiti_core.driver.neo4j_driver import Neo4jDriver

from kit.graphiti import census, episode, fill, graph_of, logged, open_graphiti, triplet
from kit.graphiti import falkordb_driver as open_falkordb
from kit.servers.graph_servers import RESULT_LIMIT, falkordb_server, neo4j_server
from quietus.governance import check_conformance
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("database", ["falkordb", "neo4j"])
on_falkordb = pytest.mark.parametrize("database", ["falkordb"])


@pytest.fixture
def redis(raw):
    from redis import Redis

    with Redis("127.0.0.1", falkordb_server().port, decode_responses=True) as client:
        settings = client.config_get("slowlog-*")
        yield client
        for name, value in settings.items():
            client.config_set(name, value)
        client.execute_command("GRAPH.CONFIG", "SET", "RESULTSET_SIZE", RESULT_LIMIT, "CMD_INFO", "yes")


def export_of(graphiti, subject):
    return asyncio.to_thread(governor(graphiti).export, subject)


def secret_triplet(group):
    source, fact, target = triplet(group)
    fact.fact = "The cook hides saffron"
    return source, fact, target


@on_both
def test_an_erased_group_is_in_no_graph_and_no_log_and_the_others_are_whole(graphiti, raw, run):
    for group in ("ada-1", "ada-12", "ada"):
        run(fill(graphiti, group))
    run(episode(graphiti, "ada-1", "Ada fears Quokkas."))
    run(graphiti.add_triplet(*secret_triplet("ada-1")))
    before, log = run(census(raw)), run(logged(raw))
    assert "Quokkas" in log

    receipt = run(graphiti.forget("ada-1"))

    assert receipt.verdict == "verified"
    found = {copy.name: copy.found_before for copy in receipt.stores[0].copies}
    assert sum(found[name] for name in found.keys() - {"group_graph", "query_log"}) == before["ada-1"]
    log = run(logged(raw))
    assert [word for word in ("Quokkas", "saffron", '"ada-1"', "{ada-1}") if word in log] == []
    assert run(census(raw)) == {"ada-12": before["ada-12"], "ada": before["ada"]}
    assert run(graphiti.search("Zanzibar", subject_id="ada-1")) == []
    assert {edge.group_id for edge in run(graphiti.search("Zanzibar", subject_id="ada"))} == {"ada"}


@on_falkordb
def test_queries_that_are_logged_after_the_delete_began_are_purged_and_no_one_elses(
    graphiti, raw, run, redis
):
    redis.config_set("slowlog-log-slower-than", 0)
    redis.config_set("slowlog-max-len", 10_000)
    raw.embedder.repeats = 32  # As long as a real model's, so a log cuts a search off before its group.
    run(graphiti.add_triplet(*triplet("bob")))
    run(episode(graphiti, "bob"))
    run(graphiti.add_triplet(*secret_triplet("ada")))
    run(episode(graphiti, "ada", "Ada fears Quokkas."))

    assert run(graphiti.forget("ada")).verdict == "verified"

    assert run(graphiti.search("Quokkas", subject_id="ada")) == []
    log = run(logged(raw))
    vector = ",".join(map(str, run(raw.embedder.create("The cook hides saffron"))[:4]))
    assert [word for word in ("Quokkas", "saffron", '"ada"', vector) if word in log] == []
    assert set(redis.keys()) == {"bob", "telemetry{bob}", "default_db", "telemetry{default_db}"}
    assert "cloves" in str(redis.xrange("telemetry{default_db}"))


@on_falkordb
def test_a_log_that_may_not_be_purged_is_still_present(raw, run, redis):
    rights = ["on", ">password", "~*", "+@all", "-xdel"]
    redis.execute_command("ACL", "SETUSER", "application", *rights)
    limited = wrap(open_graphiti(run(open_falkordb(username="application", password="password"))))
    run(limited.add_triplet(*secret_triplet("ada")))
    assert "saffron" in run(logged(raw))
    receipt = run(limited.forget("ada", timeout=6))
    run(limited.close())
    assert receipt.verdict == "still_present"
    assert [copy.name for copy in receipt.stores[0].copies if copy.remaining] == ["query_log"]


@on_falkordb
def test_a_graph_with_the_subjects_name_stays_if_it_holds_anything_else(graphiti, raw, run, redis):
    run(episode(graphiti, "ada"))
    run(graph_of(raw, "ada").execute_query("CREATE (:Invoice {number: 7})"))
    run(graph_of(raw, "shop").execute_query("CREATE (:Invoice {number: 8})"))
    redis.set("bob", "somebody's cache")
    redis.execute_command("GRAPH.CONFIG", "SET", "CMD_INFO", "no")
    for subject in ("ada", "shop", "bob"):
        assert run(graphiti.forget(subject)).verdict == "verified"
    assert run(census(raw)) == {}
    for name, number in (("ada", 7), ("shop", 8)):
        rows, *_ = run(graph_of(raw, name).execute_query("MATCH (x) RETURN x.number AS number"))
        assert rows == [{"number": number}]
    assert redis.get("bob") == "somebody's cache"


@on_falkordb
def test_the_default_group_goes_and_the_graph_that_it_shares_stays(graphiti, raw, run):
    run(episode(graphiti, None, "Ada fears Quokkas."))
    run(graphiti.add_triplet(*triplet("bob")))
    assert run(graphiti.forget("(default)")).verdict == "verified"
    assert run(census(raw)) == {"bob": 3}
    assert "Quokkas" not in run(logged(raw))


@on_both
def test_more_episodes_than_a_result_holds_are_all_exported_and_erased(graphiti, raw, run):
    ids, graph = [str(uuid4()) for _ in range(RESULT_LIMIT + 500)], graph_of(raw, "ada")
    create = "UNWIND $ids AS id CREATE (:Episodic {uuid: id, group_id: 'ada', content: 'Day ' + id})"
    run(graph.execute_query(create, ids=ids))
    if graph is not raw.driver:
        assert len(run(graph.execute_query("MATCH (x) RETURN x.uuid"))[0]) == RESULT_LIMIT

    export = run(export_of(graphiti, "ada"))

    assert export.complete
    rows = json.loads(export.to_json())["stores"][0]["copies"][0]["rows"]
    assert {row["id"]: row["text"] for row in rows} == {each: f"Day {each}" for each in ids}
    receipt = run(graphiti.forget("ada"))
    assert (receipt.verdict, receipt.stores[0].copies[0].found_before) == ("verified", len(ids))
    assert run(census(raw)) == {}


@on_falkordb
def test_a_server_that_returns_no_rows_gives_no_complete_export_and_no_proof(graphiti, run, redis):
    run(episode(graphiti, "ada"))
    redis.execute_command("GRAPH.CONFIG", "SET", "RESULTSET_SIZE", 0)
    assert not run(export_of(graphiti, "ada")).complete
    assert run(graphiti.forget("ada", timeout=3)).verdict != "verified"


@on_both
def test_an_export_has_each_text_that_graphiti_keeps(graphiti, raw, run):
    run(fill(graphiti, "ada"))
    graph = graph_of(raw, "ada")
    run(graph.execute_query("MATCH (x:Saga) SET x.summary = 'Two trips'"))
    run(graph.execute_query("MATCH (x:Entity {name: 'Traveller'}) SET x.passport = 'X-17'"))
    export = run(export_of(graphiti, "ada"))
    assert export.complete
    for text in ("trip", "chat", "Traveller visited Zanzibar", "Journeys", "travels", "Two trips", "X-17"):
        assert f'"{text}"' in export.to_json()


@on_both
def test_it_conforms(raw, database):
    """The check runs a loop of its own, so it gets a client that has no connection yet."""
    if database == "falkordb":
        from graphiti_core.driver.falkordb_driver import FalkorDriver

        driver = FalkorDriver("127.0.0.1", falkordb_server().port)
    else:
        driver = Neo4jDriver(neo4j_server().url, None, None)
    assert check_conformance(open_graphiti(driver), writes=3) == []
