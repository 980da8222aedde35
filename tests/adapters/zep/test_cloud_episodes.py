"""Erasing one episode from Zep Cloud 3 and 4, by id and by age."""

import pytest

from kit.simulators.zep_accounts import Account3, Account4
from quietus.governance import RetentionRule
from quietus.governance.errors import LegalHoldError

slow = pytest.mark.slow


@pytest.fixture(params=[Account3, Account4])
def account(request, tmp_path):
    with request.param(tmp_path) as running:
        running.govern()
        running.derive_only_facts()
        yield running


def only(version):
    return pytest.mark.parametrize("account", [version], indirect=True)


@pytest.fixture
def user(account):
    return account.user("u1")


@pytest.fixture
def berlin(account, user):
    """The id of the first of the user's two episodes, both ingested."""
    first, _ = account.episode(user, "Berlin"), account.episode(user, "Oslo")
    account.http.get("tasks/none")
    return first


def remaining(receipt):
    return {copy.name for copy in receipt.stores[0].copies if copy.remaining}


@pytest.mark.parametrize("kept", [(), pytest.param(("edges", "nodes"), marks=slow)])
def test_an_episode_goes_with_its_facts_and_the_rest_stays(account, user, berlin, kept):
    account.keep(*kept)
    receipt = account.keeper.forget_memory(berlin)
    assert (receipt.verdict, receipt.data_found, account.zep.holds("Berlin")) == ("verified", True, False)
    assert [len(account.all(kind)) for kind in ("users", "episodes", "edges", "nodes")] == [1] * 4
    assert "shared_nodes_and_facts" in receipt.not_covered
    account.episode(user, "Paris")  # Not fenced.


@slow
def test_a_fact_that_outlives_its_episode_is_still_present_until_it_goes(account, berlin):
    account.keep("edges", "nodes")
    account.break_deletes_of_edges()
    for _ in range(2):  # By the second time, Zep no longer says where the fact came from.
        assert remaining(account.keeper.forget_memory(berlin, timeout=1.5)) == {"edges", "nodes"}
    account.zep.fail, account.zep.undeletable = {}, set()
    assert account.keeper.forget_memory(berlin).verdict == "verified"
    assert not account.zep.holds("Berlin")


@slow
@pytest.mark.parametrize("superseded", [False, True])
def test_a_fact_that_another_episode_supports_is_never_deleted(account, berlin, superseded):
    for kind in ("edges", "nodes"):
        account.sources(account.all(kind)[0]).append(account.all("episodes")[1]["uuid"])
    account.all("edges")[0]["expired_at"] = "2026-01-02T00:00:00Z" if superseded else None
    receipt = account.keeper.forget_memory(berlin, timeout=2)
    assert remaining(receipt) == ({"superseded_edges"} if superseded else set())
    assert [len(account.all(kind)) for kind in ("episodes", "edges", "nodes")] == [1, 2, 2]


@slow
@only(Account3)
def test_a_listing_that_ignores_its_filter_costs_nobody_a_fact(account, berlin):
    account.post("graph/add-fact-triple", user_id="u1", fact="Paris")
    account.zep.filters = False
    account.keeper.forget_memory(berlin, timeout=1)
    assert [row["fact"] for row in account.all("edges")] == ["Oslo", "Paris"]
    assert [row["name"] for row in account.all("nodes")] == ["Oslo", "Paris"]


@slow
def test_a_message_is_still_present_until_its_thread_is_deleted(account, user):
    thread = account.thread(user, "t1")
    message, _ = account.chat(thread, "Berlin", "Oslo")
    receipt = account.keeper.forget_memory(message)
    assert (remaining(receipt), len(account.all("episodes"))) == ({"messages", "thread_summaries"}, 1)
    assert "Delete its thread" in receipt.downstream_error
    account.http.delete(f"threads/{thread}")
    assert account.keeper.forget_memory(message).verdict == "verified"
    assert not account.zep.holds("Berlin")


@slow
@only(Account4)
def test_a_message_whose_episode_has_another_uuid_is_not_verified_while_that_remains(account, user):
    account.zep.shares_uuids = False
    account.keep("episodes")
    (message,) = account.chat(thread := account.thread(user, "t1"), "Berlin")
    account.http.delete(f"threads/{thread}")
    assert account.keeper.forget_memory(message, timeout=2).verdict == "unknown"


@slow
def test_an_observation_that_zep_keeps_is_still_present(account, user):
    account.zep.observes, account.zep.derives = True, {"observations"}
    assert remaining(account.keeper.forget_memory(account.episode(user, "Berlin"))) == {"observations"}


@slow
def test_an_episode_is_not_deleted_while_zep_may_yet_derive_from_it(account, user):
    account.stop_ingesting()
    episode = account.episode(user, "Berlin")
    account.all("episodes")[0]["created_at"] = "2999-01-01T00:00:00Z"
    assert account.keeper.forget_memory(episode, timeout=1).verdict == "still_present"
    account.stop_ingesting(False)
    assert account.keeper.forget_memory(episode).verdict == "verified"
    assert not account.zep.holds("Berlin")


@slow
@only(Account4)
def test_an_episode_that_cannot_be_asked_for_is_unknown(account, user):
    account.zep.forbidden = "Secret"
    hidden, bare = account.episode(user, "Secret"), account.episode(user, "Berlin").partition("/")[2]
    assert "include_policy_violating_episodes" in account.keeper.forget_memory(hidden).downstream_error
    assert "GRAPH/UUID" in account.keeper.forget_memory(bare).downstream_error


@slow
def test_a_hold_keeps_an_episode(account, berlin):
    account.keeper.holds.add("u1", reason="a dispute")
    with pytest.raises(LegalHoldError):
        account.keeper.forget_memory(berlin)
    assert len(account.all("episodes")) == len(account.all("edges")) == 2


@slow
def test_retention_erases_episodes_and_leaves_their_user_and_threads(account, user, berlin):
    account.thread(user, "t1")
    run = account.keeper.apply_retention([RetentionRule(0)])
    assert (run.due, run.verdict, "other_objects" in run.not_covered) == (2, "verified", True)
    assert [len(account.all(kind)) for kind in ("users", "threads", "episodes", "edges")] == [1, 1, 0, 0]
    assert account.keeper.apply_retention([RetentionRule(0)]).due == 0
    assert account.keeper.forget("u1").complete


@slow
def test_scheduled_retention_does_not_ask_again_for_a_message_that_zep_cannot_delete(account, user):
    account.chat(thread := account.thread(user, "t1"), "Berlin")
    runs = [account.keeper.apply_retention([RetentionRule(0)], repeat=False) for _ in range(2)]
    assert [run.verdict for run in runs] == ["still_present", None]
    account.http.delete(f"threads/{thread}")
    assert account.keeper.apply_retention([RetentionRule(0)]).verdict == "verified"


@slow
@pytest.mark.parametrize("kind", ["edges", "nodes"])
def test_the_id_of_a_fact_or_a_node_is_not_taken_for_an_episode_that_is_gone(account, berlin, kind):
    graph, slash, _ = berlin.rpartition("/")
    receipt = account.keeper.forget_memory(graph + slash + account.all(kind)[0]["uuid"])
    assert (receipt.verdict, remaining(receipt)) == ("still_present", {"other_objects"})
    assert [len(account.all(each)) for each in ("episodes", "edges", "nodes")] == [2, 2, 2]
