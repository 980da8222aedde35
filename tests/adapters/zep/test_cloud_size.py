"""Zep Cloud 3 and 4 at their real size: what an erasure costs, its rate limit, and whole exports."""

import time

import pytest

from kit.simulators.rate_limit import RateLimit
from kit.simulators.zep_accounts import Account3, Account4

slow = pytest.mark.slow


@pytest.fixture(params=[Account3, Account4])
def account(request, tmp_path):
    with request.param(tmp_path) as running:
        yield running


def only(version):
    return pytest.mark.parametrize("account", [version], indirect=True)


def calls_of(account, action):
    start = len(account.calls)
    return action(), account.calls[start:]


def before_the_delete(calls):
    return calls[: next(number for number, call in enumerate(calls) if call.startswith("DELETE"))]


def exported(export, name):
    return next(copy["rows"] for copy in export.stores[0]["copies"] if copy["name"] == name)


@slow
def test_calls_follow_the_subjects_size_and_few_come_before_the_delete(account):
    account.fill("u1", threads=20, messages=2)
    account.fill("u2", threads=20, messages=2)
    account.keeper.forget("nobody")  # Learns the project.
    receipt, first = calls_of(account, lambda: account.keeper.forget("u1"))
    assert receipt.complete
    assert len(before_the_delete(first)) < 20
    assert len(first) < 2 * 20 + 6 * 40 + 50  # For each thread, for each message, and once.
    account.fill("u3", threads=120, messages=1, text="Oslo")
    receipt, second = calls_of(account, lambda: account.keeper.forget("u2"))
    assert receipt.complete
    assert len(second) == len(first)
    receipt, recheck = calls_of(account, lambda: account.keeper.recheck("u1"))
    assert (receipt.complete, account.zep.holds("Berlin"), len(recheck) < 60) == (True, False, True)


@slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kept", "verdict"), [((), "verified"), (("observations",), "still_present")])
def test_150_threads_at_600_calls_a_window_end_deleted_with_the_true_verdict(account, kept, verdict):
    account.fill("u1", threads=150, messages=1)
    account.fill("u2", threads=1, messages=1, text="Oslo")
    account.keep(*kept)
    account.zep.rate_limit = limit = RateLimit(600, window=1.5)
    receipts, timeout = [account.keeper.forget("u1", timeout=1)], 1
    while receipts[-1].stores[0].reason_codes & {"rate_limited", "unfinished", "timed_out"}:
        calls = sum(limit.admitted)
        assert calls < 6000  # About three times what it takes if no work is repeated.
        time.sleep(0.3)
        with account.new_governor() as restarted:
            receipts.append(restarted.recheck("u1", timeout=timeout))
        if sum(limit.admitted) - calls < 100 and limit.admitted[-1] < 300:
            timeout += 1  # The machine is too slow to get far, and it was not the limit that stopped it.
    assert len(receipts) > 1
    assert [each.verdict for each in receipts if each.complete or each is receipts[-1]] == [verdict]
    assert (len(account.all("users")), len(account.all("threads"))) == (1, 1)
    assert account.zep.holds("Berlin") == bool(kept)
    assert limit.refused == 0
    assert max(limit.admitted) <= 305  # Half, and the look-ups of each restart.


def leave_turns_for_reads_but_not_for_polls(account):
    """Spend half of Quietus's share of a window that outlasts the test."""
    account.zep.rate_limit = limit = RateLimit(800, window=3000)
    while sum(limit.admitted) < 220:
        account.keeper.export("nobody")


@slow
@pytest.mark.parametrize("has_landed", [True, False])
def test_a_poll_that_the_limit_turned_away_goes_ahead_of_the_reads(account, has_landed):
    account.govern()
    user = account.user("u1")
    account.stop_ingesting()
    account.episode(user, "Berlin")
    leave_turns_for_reads_but_not_for_polls(account)
    account.stop_ingesting(not has_landed)
    receipt = account.keeper.forget("u1", timeout=4)
    assert ("unsettled_write" in receipt.stores[0].reason_codes) == (not has_landed)
    assert account.all("users") == []
    assert has_landed or not receipt.complete


@slow
def test_an_inventory_longer_than_a_window_goes_on_until_the_delete_is_sent(account):
    account.fill("u1", threads=1, messages=8)
    account.zep.page, account.zep.rate_limit = 1, RateLimit(40, window=0.4)
    receipt = account.keeper.forget("u1", timeout=0.3)
    assert (receipt.complete, len(account.all("users"))) == (False, 1)
    for _ in range(40):
        time.sleep(0.2)
        if (receipt := account.keeper.recheck("u1", timeout=0.3)).complete:
            break
    assert (receipt.complete, account.zep.holds("Berlin")) == (True, False)


@slow
def test_a_read_that_the_delete_does_not_need_cannot_hold_it_back(account):
    account.fill("u1", threads=2, messages=1)
    account.zep.fail = {".*/(messages|batches|thread-summary/.*)": (500, {})}
    account.zep.broken = dict.fromkeys(["/messages", "/batches", "summaries/list"], (500, {}))
    assert account.keeper.forget("u1", timeout=2).verdict == "unknown"
    assert not account.zep.holds("Berlin")
    account.zep.fail = account.zep.broken = {}
    assert account.keeper.recheck("u1").complete


@slow
@only(Account3)
def test_a_recheck_finds_rows_that_have_come_back_without_their_user(account):
    account.fill("u1", threads=1, messages=5)
    edges = dict(account.zep.rows["edge"])
    assert account.keeper.forget("u1").complete
    account.zep.rows["edge"] = edges
    receipt = account.keeper.recheck("u1")
    assert {copy.name: copy.remaining for copy in receipt.stores[0].copies if copy.remaining} == {"edges": 5}


@only(Account3)
@pytest.mark.parametrize("first_page", [1, 0, None])
@pytest.mark.parametrize(("page", "count"), [(100, 250), pytest.param(1, 4, marks=slow)])
def test_an_export_has_every_message_however_zep_reads_the_cursor(account, first_page, page, count):
    account.zep.first_page, account.zep.page = first_page, page
    account.fill("u1", threads=1, messages=count)
    export = account.keeper.export("u1")
    assert export.complete
    assert [row["content"] for row in exported(export, "messages")] == [f"Berlin {n}" for n in range(count)]


@slow
@only(Account3)
@pytest.mark.parametrize(
    "page",
    [{"messages": [{"uuid": "m1"}], "total_count": 2}, {"conversation": ["Berlin 0"]}],
    ids=["short", "odd"],
)
def test_an_export_whose_messages_did_not_all_come_is_not_complete(account, page):
    account.fill("u1", threads=1, messages=2)
    account.zep.fail = {"GET .*/messages": (200, page)}
    assert not account.keeper.export("u1").complete


@slow
def test_an_export_that_left_one_of_the_persons_stores_unread_is_not_complete(account, tmp_path):
    account.govern()
    account.user("u1")
    with (Account4 if isinstance(account, Account3) else Account3)(tmp_path) as other:
        assert [other.keeper.export(each).complete for each in ("u1", "u2")] == [False, True]


@slow
def test_an_export_that_the_rate_limit_cut_short_is_not_complete(account):
    account.fill("u1", threads=20, messages=1)
    account.zep.rate_limit = RateLimit(30)
    assert not account.keeper.export("u1", timeout=1).complete


@slow
@only(Account4)
@pytest.mark.parametrize("kept", [(), ("episodes",)])
def test_an_episode_that_a_content_policy_hides_is_in_doubt_until_zep_shows_it(account, kept):
    account.zep.forbidden = "Secret"
    account.episode(user := account.user("u1"), "Secret")
    account.episode(user, "Berlin")
    account.keep(*kept)
    assert not account.keeper.export("u1").complete
    receipt = account.keeper.forget("u1")
    assert (receipt.verdict, account.all("users"), account.zep.holds("Secret")) == ("unknown", [], bool(kept))
    assert "include_policy_violating_episodes" in receipt.downstream_error
    assert "episodes_hidden_by_content_policy" in receipt.not_covered
    account.zep.project["include_policy_violating_episodes"] = True
    assert account.keeper.forget("u1").complete
    assert not account.zep.holds("Secret")
    account.zep.project["include_policy_violating_episodes"] = False
    assert account.keeper.recheck("u1").complete


@slow
def test_a_new_erasure_asks_for_every_id_again(account):
    account.fill("u1", threads=1, messages=5)
    edges = [row["uuid"] for row in account.all("edges")]
    assert account.keeper.forget("u1").complete
    assert "unlisted_rows_that_came_back" in account.keeper.recheck("u1").not_covered
    receipt, calls = calls_of(account, lambda: account.keeper.forget("u1"))
    assert receipt.complete
    assert [each for each in edges if not any(each in call for call in calls)] == []
