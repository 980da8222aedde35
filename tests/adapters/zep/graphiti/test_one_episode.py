"""Erasing one episode or fact, by id or by age, and the holds that stop it."""

import asyncio
from contextvars import copy_context
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from graphiti_core.nodes import EpisodeType
from graphiti_core.utils.bulk_utils import RawEpisode

from kit.graphiti import NOW, census, episode, everything, graph_of, logged, triplet
from quietus.governance import RetentionRule
from quietus.governance.errors import LegalHoldError
from quietus.wrap import governor, provenance

pytestmark = pytest.mark.slow
on_each = pytest.mark.parametrize("database", ["kuzu", "falkordb", "neo4j"])
on_kuzu = pytest.mark.parametrize("database", ["kuzu"])


def texts(rows, field):
    return sorted(row[field] for row in rows if row.get(field))


@on_each
def test_an_episode_goes_with_what_only_it_supports_and_the_rest_stays(graphiti, raw, run):
    erased = run(episode(graphiti, "ada", "Ada fears Quokkas. Ada likes Zanzibar.", saga="diary")).episode
    kept = run(episode(graphiti, "ada", "Ada likes Zanzibar. Ada grows Cloves.", saga="diary")).episode
    run(episode(graphiti, "bob", "Bob keeps Wombats."))
    assert run(graphiti.build_communities(["ada"]))[0]
    run(graph_of(raw, "ada").execute_query("MATCH (x:Saga) SET x.summary = 'A fear of Quokkas'"))
    bobs = [row for row in run(everything(raw)) if row["group_id"] == "bob"]

    receipt = run(graphiti.forget_memory(erased.uuid))

    assert (receipt.verdict, receipt.kind) == ("verified", "memory")
    assert all(copy.found_before for copy in receipt.stores[0].copies if copy.name != "query_log")
    assert "Quokkas" not in run(logged(raw))
    rows = run(everything(raw))
    assert "Quokkas" not in str(rows)
    assert [row for row in rows if row["group_id"] == "bob"] == bobs
    adas = [row for row in rows if row["group_id"] == "ada"]
    assert texts(adas, "content") == [kept.content]
    assert texts(adas, "fact") == ["Ada grows Cloves", "Ada likes Zanzibar"]
    [summary] = (row["summary"] for row in adas if row.get("name") == "Ada")
    assert sorted(summary.splitlines()) == texts(adas, "fact")
    found = run(graphiti.search("Zanzibar", subject_id="ada"))
    assert {edge.fact: edge.episodes for edge in found}["Ada likes Zanzibar"] == [kept.uuid]
    run(episode(graphiti, "ada", "Ada sells Pepper.", saga="diary"))


@on_each
def test_retention_erases_old_episodes_and_triplets_once(graphiti, raw, run):
    run(episode(graphiti, "ada", "Ada fears Quokkas."))
    run(graphiti.add_triplet(*triplet("ada")))
    bulk = RawEpisode(
        name="n",
        content="Ada met Bob.",
        source_description="",
        source=EpisodeType.message,
        reference_time=NOW,
    )
    run(graphiti.add_episode_bulk([bulk], "ada"))

    def retain():
        return run(asyncio.to_thread(governor(graphiti).apply_retention, [RetentionRule(30)]))

    with time_machine.travel(datetime.now(UTC) + timedelta(days=31)):
        run(episode(graphiti, "ada", "Ada grows Pepper."))
        first, second = retain(), retain()
    assert (first.due, first.writes_without_ids, first.verdict) == (3, 0, "verified")
    assert (second.due, second.receipts) == (0, [])
    rows = run(everything(raw))
    assert (texts(rows, "content"), texts(rows, "fact")) == (["Ada grows Pepper."], ["Ada grows Pepper"])
    assert [word for word in ("Quokkas", "Bob", "Cook") if word in str(rows)] == []


@pytest.mark.parametrize("database", ["kuzu", "falkordb"])
def test_an_episode_that_is_older_than_the_ledger_is_found_by_its_id(graphiti, raw, run):
    old = run(episode(raw, "ada")).episode
    receipt = run(graphiti.forget_memory(old.uuid))
    assert (receipt.verdict, receipt.data_found, run(census(raw))) == ("verified", True, {})


@on_kuzu
def test_an_id_that_is_no_episode_or_fact_erases_nothing(graphiti, raw, run):
    entity = run(episode(graphiti, "ada")).nodes[0]
    before = run(everything(raw))
    assert run(graphiti.forget_memory(entity.uuid, timeout=2)).verdict == "unknown"
    assert not run(graphiti.forget_memory("nothing")).data_found
    assert run(everything(raw)) == before


@on_kuzu
def test_an_episode_that_graphiti_removed_is_unknown_and_one_that_quietus_erased_is_not(graphiti, run):
    erased, removed, _ = (
        run(episode(graphiti, "ada", f"Ada fears {animal}.")).episode
        for animal in ("Quokkas", "Emus", "Bats")
    )
    assert [run(graphiti.forget_memory(erased.uuid)).verdict for _ in range(2)] == ["verified"] * 2
    run(graphiti.remove_episode(removed.uuid))
    assert run(graphiti.forget_memory(removed.uuid, timeout=2)).verdict == "unknown"


@on_kuzu
@pytest.mark.parametrize("ignored", [" SET ", "(x:Entity)", "(x:RelatesToNode_)", "(x:Episodic)"])
def test_an_erasure_that_the_database_cut_short_is_finished_by_the_next(graphiti, raw, run, ignored):
    erased = run(episode(graphiti, "ada", "Ada fears Quokkas. Ada avoids Zanzibar.")).episode
    run(episode(graphiti, "ada", "Ada grows Cloves. Zanzibar sells Cloves."))
    execute = raw.driver.execute_query

    async def faulty(query, **parameters):
        is_ignored = ignored in query and "RETURN" not in query
        return ([], None, None) if is_ignored else await execute(query, **parameters)

    raw.driver.execute_query = faulty
    assert run(graphiti.forget_memory(erased.uuid, timeout=2)).verdict == "still_present"
    raw.driver.execute_query = execute
    assert run(graphiti.forget_memory(erased.uuid)).verdict == "verified"
    assert [word for word in ("Quokkas", "avoids") if word in str(run(everything(raw)))] == []


@on_each
def test_an_attribute_goes_if_only_the_erased_episode_has_its_value(graphiti, raw, run):
    first = run(episode(graphiti, "ada", "Ada fears Quokkas."))
    run(episode(graphiti, "ada", "Ada grows Cloves."))
    ada = next(node for node in first.nodes if node.name == "Ada")
    ada.attributes = {"phobia": "quokkas", "crop": "cloves"}
    run(ada.save(graph_of(raw, "ada")))
    assert run(graphiti.forget_memory(first.episode.uuid)).verdict == "verified"
    attributes = run(ada.get_by_uuid(graph_of(raw, "ada"), ada.uuid)).attributes
    assert attributes == {"crop": "cloves"}


@on_kuzu
@pytest.mark.parametrize("held", [{"subject": "ada"}, {"tag": "case-17"}])
def test_a_hold_stops_every_call_that_can_overwrite(graphiti, raw, run, held):
    with provenance(tags=["case-17"]):
        run(episode(graphiti, "ada"), context=copy_context())
    untagged = run(episode(graphiti, "ada", "Traveller fears Quokkas.")).episode
    holds = governor(graphiti).holds
    hold = holds.add(held.get("subject"), tag=held.get("tag"), reason="dispute")
    before = run(everything(raw))
    for call in (
        episode(graphiti, "ada", "Traveller left Zanzibar."),
        episode(graphiti, "bob", uuid=untagged.uuid),
        graphiti.add("Traveller left Zanzibar.", subject_id="ada"),
        graphiti.add_episode_bulk([], "ada"),
        graphiti.add_triplet(*triplet("ada")),
        graphiti.build_communities(["ada"]),
        graphiti.build_communities(),
        graphiti.remove_episode(untagged.uuid),
        graphiti.forget_memory(untagged.uuid),
    ):
        with pytest.raises(LegalHoldError):
            run(call)
    with time_machine.travel(datetime.now(UTC) + timedelta(days=31)):
        retention = run(asyncio.to_thread(governor(graphiti).apply_retention, [RetentionRule(30)]))
    assert (retention.due, retention.held) == (0, 2)
    assert run(everything(raw)) == before
    run(episode(graphiti, "bob"))
    holds.release(hold.id)
    run(episode(graphiti, "ada", "Traveller left Zanzibar."))


@on_kuzu
@pytest.mark.parametrize("way", ["governed", "past_quietus"])
def test_a_fact_that_the_application_deleted_is_unknown_while_a_summary_may_repeat_it(
    graphiti, raw, run, way
):
    [fact] = run(episode(graphiti, "ada", "Ada fears Quokkas.")).edges
    run((graphiti if way == "governed" else raw).edges.entity.delete(fact))
    assert fact.fact in str(texts(run(everything(raw)), "summary"))
    assert run(graphiti.forget_memory(fact.uuid, timeout=2)).verdict == "unknown"


@on_kuzu
def test_a_fact_that_quietus_erased_stays_verified(graphiti, raw, run):
    alone, with_episode, _ = (
        run(episode(graphiti, "ada", f"Ada fears {animal}.")) for animal in ("Quokkas", "Emus", "Bats")
    )
    for erased in (alone.edges[0], alone.edges[0], with_episode.episode, with_episode.edges[0]):
        assert run(graphiti.forget_memory(erased.uuid)).verdict == "verified"
    assert "fears Quokkas" not in str(texts(run(everything(raw)), "summary"))
