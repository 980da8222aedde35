import asyncio
import inspect

import pytest
from graphiti_core import Graphiti
from graphiti_core.driver.driver import GraphProvider
from graphiti_core.errors import GroupIdValidationError
from graphiti_core.nodes import EntityNode, EpisodeType, SagaNode
from graphiti_core.utils.bulk_utils import RawEpisode

from kit.graphiti import NOW, census, episode, fill, kuzu_driver, open_graphiti, triplet
from quietus.adapters.zep.graphiti.store import EFFECTS, GraphitiLibrary
from quietus.governance import check_conformance
from quietus.governance.errors import LegalHoldError
from quietus.wrap import QuietusError, SubjectForgottenError, governor, wrap

slow = pytest.mark.slow


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def raw():
    return open_graphiti(kuzu_driver())


@pytest.fixture
def graphiti(raw):
    return wrap(raw)


def test_every_public_method_is_classified():
    public = {name for name, _ in inspect.getmembers(Graphiti, callable) if not name.startswith("_")}
    assert public == set(EFFECTS)


def test_an_erased_group_has_no_node_or_edge_and_the_others_are_whole(graphiti, raw, run):
    for group in ("ada", "ada-2"):
        run(fill(graphiti, group))
    run(graphiti.add_triplet(*triplet("ada")))
    before = run(census(raw))
    receipt = run(graphiti.forget("ada"))
    assert receipt.verdict == "verified"
    assert all(copy.found_before for copy in receipt.stores[0].copies)
    assert sum(copy.found_before for copy in receipt.stores[0].copies) == before["ada"]
    assert run(census(raw)) == {"ada-2": before["ada-2"]}
    assert run(graphiti.search("Zanzibar", subject_id="ada")) == []
    assert {edge.group_id for edge in run(graphiti.search("Zanzibar", subject_id="ada-2"))} == {"ada-2"}


@slow
def test_the_fence_stops_every_way_of_naming_a_group(graphiti, raw, run):
    old, saga = EntityNode(name="Old", group_id="ada"), SagaNode(name="travels", group_id="ada")
    run(raw.nodes.entity.save(old))
    run(saga.save(raw.driver))
    run(graphiti.forget("ada"))
    bulk = [
        RawEpisode(name="n", content="c", source_description="", source=EpisodeType.text, reference_time=NOW)
    ]
    for write in (
        episode(graphiti, "ada"),
        episode(graphiti, "bob", saga=saga),
        graphiti.add("text", subject_id="ada"),
        graphiti.add_episode_bulk(bulk, "ada"),
        graphiti.add_triplet(*triplet("ada")),
        graphiti.add_triplet(*triplet("bob", target=EntityNode(name="New", group_id="ada"))),
        graphiti.add_triplet(*triplet("bob", source=EntityNode(uuid=old.uuid, name="Old", group_id="bob"))),
        graphiti.build_communities(["bob", "ada"]),
        graphiti.summarize_saga(saga.uuid),
    ):
        with pytest.raises(SubjectForgottenError):
            run(write)
    assert run(census(raw)) == {}
    run(graphiti.add_episode_bulk(bulk, "bob"))
    assert set(run(census(raw))) == {"bob"}


@slow
def test_the_default_group_is_a_subject_and_not_everyone(graphiti, raw, run):
    run(episode(graphiti, None))
    run(episode(graphiti, "bob"))
    before = run(census(raw))
    assert len(before) == 2
    assert run(graphiti.forget("(default)")).verdict == "verified"
    assert run(census(raw)) == {"bob": before["bob"]}
    with pytest.raises(SubjectForgottenError):
        run(episode(graphiti, None))


@slow
def test_an_id_that_is_no_valid_group_is_looked_for_and_reaches_nobody_else(graphiti, raw, run):
    run(episode(graphiti, "bob"))
    before = run(census(raw))
    for group in ("ada@example.com", "x' OR true //"):
        with pytest.raises(GroupIdValidationError):
            run(episode(graphiti, group))
        run(raw.nodes.entity.save(EntityNode(name="Unchecked", group_id=group)))
        assert run(census(raw))[group] == 1
        assert run(graphiti.forget(group)).verdict == "verified"
        assert run(census(raw)) == before


@slow
def test_a_groups_fact_about_the_entities_of_another_goes_and_they_stay(graphiti, raw, run):
    cook, _, cloves = triplet("bob")
    run(graphiti.add_triplet(*triplet("ada", source=cook, target=cloves)))
    assert run(census(raw)) == {"ada": 1, "bob": 2}
    assert run(graphiti.forget("ada")).verdict == "verified"
    assert run(census(raw)) == {"bob": 2}
    run(graphiti.add_triplet(*triplet("bob", source=cook, target=cloves)))
    assert run(census(raw)) == {"bob": 3}


@slow
def test_the_communities_that_outlive_their_episode_are_erased(graphiti, raw, run):
    source = run(episode(graphiti, "ada")).episode
    assert run(graphiti.build_communities(["ada"]))[0]
    run(graphiti.remove_episode(source.uuid))
    receipt = run(graphiti.forget("ada"))
    assert next(copy for copy in receipt.stores[0].copies if copy.name == "communities").found_before
    assert (receipt.verdict, run(census(raw))) == ("verified", {})


@slow
@pytest.mark.parametrize(("fault", "verdict"), [("DELETE", "still_present"), ("HAS_MEMBER", "unknown")])
def test_a_database_that_keeps_data_or_cannot_be_read_is_not_verified(run, fault, verdict):
    raw = open_graphiti(kuzu_driver(searchable=False))
    run(raw.nodes.entity.save(EntityNode(name="Ada", group_id="ada")))
    execute = raw.driver.execute_query

    async def faulty(query, **parameters):
        if fault not in query:
            return await execute(query, **parameters)
        if fault == "DELETE":
            return [], None, None
        raise ConnectionError

    raw.driver.execute_query = faulty
    assert run(wrap(raw).forget("ada", timeout=2)).verdict == verdict


@slow
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_empty_database_cannot_vouch_for_another(run, tmp_path, on_disk):
    paths = [tmp_path / name if on_disk else ":memory:" for name in "ab"]
    written, empty = (wrap(open_graphiti(kuzu_driver(path))) for path in paths)
    run(episode(written, "ada"))
    assert run(empty.forget("ada", timeout=2)).verdict == "unknown"


@slow
def test_a_driver_with_copies_elsewhere_is_refused():
    raw = open_graphiti(kuzu_driver(searchable=False))
    raw.driver.provider = GraphProvider.NEPTUNE
    with pytest.raises(QuietusError, match="cannot read back"):
        wrap(raw)


def test_every_method_of_every_namespace_is_classified():
    raw = open_graphiti(kuzu_driver(searchable=False))
    store = GraphitiLibrary(raw)
    effects = {
        store.effect(f"{top}.{name}.{method}")
        for top in ("nodes", "edges")
        for name, namespace in vars(getattr(raw, top)).items()
        for method in dir(namespace)
        if "_" not in (name[0], method[0])
    }
    assert effects == {"read", "update", "delete"}


@slow
def test_a_write_through_a_namespace_is_recorded_held_and_fenced(graphiti, raw, run):
    (cook, fact, cloves), keeper = triplet("ada"), governor(graphiti)
    for node in (cook, cloves):
        assert run(graphiti.nodes.entity.save(node)) is node
    run(graphiti.edges.entity.save(fact))
    assert run(graphiti.nodes.entity.get_by_uuid(cook.uuid)).name == cook.name
    writes = [entry for entry in keeper.ledger.entries() if entry["type"] == "write"]
    assert [entry["op"] for entry in writes] == ["nodes.entity.save"] * 2 + ["edges.entity.save"]
    hold = keeper.holds.add("ada", reason="dispute")
    for change in (
        graphiti.build_communities(["ada"]),
        graphiti.nodes.entity.delete_by_group_id("ada"),
        graphiti.edges.entity.delete_by_uuids([fact.uuid]),
        graphiti.nodes.entity.save(EntityNode(uuid=cook.uuid, name="Other", group_id="bob")),
    ):
        with pytest.raises(LegalHoldError):
            run(change)
    run(graphiti.nodes.entity.save(EntityNode(name="Bob", group_id="bob")))
    keeper.holds.release(hold.id)
    assert run(graphiti.forget("ada")).verdict == "verified"
    for write in (graphiti.nodes.entity.save_bulk([cook]), graphiti.edges.entity.save(edge=fact)):
        with pytest.raises(SubjectForgottenError):
            run(write)
    with pytest.raises(Exception, match="pass a list"):
        run(graphiti.nodes.entity.save_bulk(iter([cook])))
    assert run(census(raw)) == {"bob": 1}


@slow
def test_it_conforms():
    assert check_conformance(open_graphiti(kuzu_driver()), writes=5) == []


@slow
def test_graphitis_own_schema_for_kuzu_is_read_although_it_lacks_columns(run):
    raw = open_graphiti(kuzu_driver(searchable=False))
    run(raw.driver.execute_query("ALTER TABLE Saga DROP summary"))
    run(raw.driver.execute_query("CREATE (:Saga {uuid: '1', name: 'travels', group_id: 'ada'})"))
    assert run(wrap(raw).forget("ada")).verdict == "verified"
    assert run(census(raw)) == {}
