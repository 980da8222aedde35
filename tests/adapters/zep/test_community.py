"""zep-python on a simulated Community Edition: wrapped and through the sidecar, sync and async."""

import asyncio
import inspect
import math
import re
import time
from contextlib import ExitStack, suppress

import pytest
from zep_python.client import AsyncZep, Zep
from zep_python.core import ApiError

from kit.sidecar import sidecar
from kit.simulators.zep_community import KEY, Community
from quietus.adapters.http.messages import Request
from quietus.adapters.zep.community.routes import ROUTES
from quietus.adapters.zep.community.store import under_sdk
from quietus.governance import check_conformance
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import SubjectForgottenError, governor, wrap

slow = pytest.mark.slow


@pytest.fixture
def zep(monkeypatch):
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    monkeypatch.setenv("ZEP_KEY", KEY)
    with Community() as running:
        yield running


@pytest.fixture
def bare(zep):
    return Zep(base_url=zep.url, api_key=KEY)


@pytest.fixture
def connect(zep, tmp_path):
    with ExitStack() as stack:

        def open_door(door="wrap", sdk=Zep, settle_after=0):
            if door == "wrap":
                client = wrap(
                    sdk(base_url=zep.url, api_key=KEY), ledger=tmp_path / "ledger", settle_after=settle_after
                )
                return client, governor(client)
            store = {"kind": "zep-ce", "url": f"{zep.url}/api/v2", "api_key_env": "ZEP_KEY"}
            running = stack.enter_context(
                sidecar(tmp_path, {"main": {**store, "settle_after": settle_after}})
            )
            return sdk(base_url=running.url, api_key=KEY), running.governor

        yield open_door


def said(text):
    return [{"role_type": "user", "content": text}]


def fill(client, user="u1", session="s1", text="Berlin"):
    client.user.add(user_id=user)
    client.memory.add_session(session_id=session, user_id=user)
    client.memory.add(session, messages=said(text))


def remaining(receipt):
    return {copy.name for copy in receipt.stores[0].copies if copy.remaining}


async def done(answer):
    return await answer if inspect.isawaitable(answer) else answer


@pytest.mark.parametrize("door", ["wrap", pytest.param("sidecar", marks=slow)])
@pytest.mark.parametrize("sdk", [Zep, AsyncZep])
def test_writes_are_recorded_erased_and_fenced(zep, bare, connect, door, sdk):
    fill(bare, "u2", "s2", "Lisbon")
    fill(bare, session="older")
    client, keeper = connect(door, sdk)
    memory = client.memory

    async def scenario():
        await done(client.user.update("u1", first_name="Berlin"))
        await done(memory.add_session(session_id="s1", user_id="u1"))
        await done(memory.update_session("s1", metadata={"in": "Berlin"}))
        for session in ("s1", "older"):
            await done(memory.add(session, messages=said("Berlin")))
        (message,) = (await done(memory.get_session_messages("s1"))).messages
        await done(memory.update_message_metadata("s1", message.uuid_, metadata={"in": "Berlin"}))
        assert len((await done(memory.search_sessions(text="Berlin", user_id="u1"))).results) == 3
        await done(memory.delete("s1"))
        receipt = await asyncio.to_thread(keeper.forget, "u1")
        writes = [entry for entry in keeper.ledger.entries() if entry["type"] == "write"]
        assert (len(writes), len({subject for write in writes for subject in write.subjects})) == (7, 1)
        assert receipt.complete
        assert "database_storage" in receipt.not_covered
        found = {copy.name: copy.found_before for copy in receipt.stores[0].copies}
        assert found == {"user": 1, "sessions": 1, "messages": 2, "facts": 5}
        for late in (
            lambda: client.user.add(user_id="u1"),
            lambda: memory.add("s1", messages=said("Berlin")),
            lambda: memory.add("older", messages=said("Berlin")),
        ):
            with pytest.raises(SubjectForgottenError if door == "wrap" else ApiError):
                await done(late())
        await done(memory.add("s2", messages=said("Porto")))

    asyncio.run(scenario())
    assert not zep.holds("Berlin")
    assert not zep.holds("u1")
    assert len(zep.messages["s2"]) == 2


def test_every_call_of_the_sdk_is_classified(zep, bare):
    for part in (bare.user, bare.memory):
        for name, method in inspect.getmembers(part, inspect.ismethod):
            needed = [p.name for p in inspect.signature(method).parameters.values() if p.default is p.empty]
            if not name.startswith("_"):
                zep.fail, before = {"": (400, {})}, len(zep.seen)
                with suppress(ApiError):
                    method(**dict.fromkeys(needed, "x"))
                (seen,) = zep.seen[before:]
                assert ROUTES.match(seen.method, re.findall("[^/]+", seen.target.partition("?")[0])), name
    assert len(zep.seen) == 19


def test_an_sdk_that_moved_its_connection_is_refused(bare):
    del bare._client_wrapper.httpx_client.httpx_client
    with pytest.raises(UnsupportedStoreError):
        wrap(bare)


def test_an_id_that_the_server_decodes_twice_names_both_users():
    call = ROUTES.call(Request("PATCH", "/api/v2/users/%2561l", "", {}, b"{}"), str)
    assert call.subjects == ("%61l", "al")


@pytest.mark.parametrize(
    ("switch", "left"),
    [("keeps_sessions", {"sessions", "messages"}), pytest.param("graph_fails", {"facts"}, marks=slow)],
)
def test_what_the_users_delete_leaves_is_still_present_until_forget_removes_it(zep, connect, switch, left):
    client, keeper = connect()
    fill(client)
    setattr(zep, switch, True)
    with suppress(ApiError):
        client.user.delete("u1")
    (receipt,) = keeper.receipts("u1")
    assert (zep.users, receipt.verdict, remaining(receipt)) == ({}, "still_present", left)
    zep.graph_fails = False
    assert keeper.forget("u1").complete
    assert (zep.sessions, zep.graph) == ({}, [])


@slow
@pytest.mark.parametrize(
    ("switches", "verdict"),
    [
        ({"lie": True}, "still_present"),
        ({"graph_fails": True}, "still_present"),
        ({"graph_fails": True, "extracts": False}, "unknown"),
        ({"fail": {"GET": (404, {})}}, "unknown"),
        ({"fail": {"search": (500, {})}}, "unknown"),
        ({"fail": {"GET .*messages": (200, {"turns": ["Berlin"]})}, "lie": True}, "still_present"),
    ],
)
def test_a_server_that_misbehaves_is_never_verified(zep, connect, switches, verdict):
    client, keeper = connect()
    zep.extracts = switches.get("extracts", True)
    fill(client)
    vars(zep).update(switches, extracts=True)
    assert keeper.forget("u1", timeout=1).verdict == verdict


def probes(zep):
    return [name for name in zep.sessions if name.startswith("quietus_probe")]


def is_empty(zep):
    return not (zep.users or zep.sessions or zep.graph or zep.queue)


def set_patience(keeper, seconds):
    keeper.store_set.choose().store.probe_patience = seconds


@pytest.mark.parametrize("door", ["wrap", pytest.param("sidecar", marks=slow)])
def test_a_message_that_outwaits_settle_after_is_deleted_once_the_queue_has_passed(zep, connect, door):
    client, keeper = connect(door)
    zep.lag = True
    fill(client)
    assert "unsettled_write" in keeper.forget("u1", timeout=0.5).downstream_error
    assert not zep.holds("Berlin")
    zep.extracts = False  # No read will show what lands.
    zep.ingest(2)
    zep.extracts = True
    zep.ingest()
    assert zep.holds("Berlin")
    receipt = connect()[1].recheck("u1")
    assert receipt.complete
    assert "writes_later_than_settle_after" not in receipt.not_covered
    assert is_empty(zep)


def test_a_message_that_has_landed_is_verified_without_waiting_for_settle_after(zep, connect):
    client, keeper = connect(settle_after=3600)
    fill(client)
    assert keeper.forget("u1").complete
    assert is_empty(zep)


@slow
def test_a_message_from_before_the_ledger_is_waited_for(zep, bare, connect):
    zep.lag = True
    fill(bare)
    assert connect()[1].forget("u1", timeout=0.5).verdict == "unknown"


@slow
def test_a_probe_that_went_in_before_a_message_proves_nothing_of_it(zep, connect):
    client, keeper = connect()
    zep.lag = True
    keeper.forget("u2", timeout=0.3)
    fill(client)
    zep.ingest(1)
    assert keeper.forget("u1", timeout=0.5).verdict == "unknown"
    assert keeper.recheck("u2").complete


def test_one_probe_serves_every_earlier_message_and_the_watch(zep, connect):
    client, keeper = connect()
    fill(client)
    fill(client, "u2", "s2")
    assert all(step(user).complete for step in (keeper.forget, keeper.recheck) for user in ("u1", "u2"))
    assert sum(seen.method == "POST" and "quietus_probe" in seen.target for seen in zep.seen) == 1


@slow
def test_a_stuck_queue_is_sent_ever_fewer_probes_and_all_are_removed(zep, connect):
    client, keeper = connect()
    set_patience(keeper, 0.25)
    zep.lag, began = True, time.monotonic()
    for number in range(8):
        fill(client, f"u{number}", f"s{number}")
        assert keeper.forget(f"u{number}", timeout=0.5).verdict == "unknown"
    assert 2 <= len(probes(zep)) <= 1 + math.log2(1 + (time.monotonic() - began) / 0.25)
    zep.lag = False
    zep.ingest()
    assert all(keeper.recheck(f"u{number}").complete for number in range(8))
    assert is_empty(zep)


@slow
def test_a_probe_that_gives_no_fact_is_followed_by_another(zep, connect):
    client, keeper = connect()
    zep.extracts = False
    fill(client)
    assert keeper.forget("u1", timeout=0.5).verdict == "unknown"
    zep.extracts = True
    set_patience(keeper, 0.1)
    assert keeper.recheck("u1").complete
    assert is_empty(zep)


@slow
def test_the_doctor_replaces_a_probe_that_a_restart_has_lost(zep, bare, connect):
    client, keeper = connect()
    set_patience(keeper, 3600)
    zep.lag = True
    fill(client)
    keeper.forget("u1", timeout=0.5)
    bare.memory.delete(*probes(zep))
    zep.lag, zep.queue = False, []
    assert [checkup.problem for checkup in keeper.doctor()] == [None]
    assert keeper.recheck("u1").complete
    assert is_empty(zep)


@slow
def test_the_applications_delete_is_verified_only_if_the_queue_had_passed_before_it(zep, connect):
    client, keeper = connect()
    set_patience(keeper, 3600)
    for user in ("u0", "u1"):
        fill(client, user)
        client.user.delete(user)
    zep.lag = True
    fill(client, "u2", "s2")
    client.user.delete("u2")
    zep.extracts = False
    zep.ingest(2)
    zep.extracts = True
    zep.ingest()
    assert [keeper.recheck(user).verdict for user in ("u2", "u2", "u1")] == ["unknown", "unknown", "verified"]
    assert not probes(zep)
    assert keeper.forget("u2").complete
    assert is_empty(zep)


@slow
def test_a_message_that_got_no_answer_needs_time_too_and_the_receipt_says_so(zep, connect):
    client, keeper = connect(settle_after=1)
    fill(client)
    zep.fail = {"POST .*/s1/memory": (504, {})}
    with pytest.raises(ApiError):
        client.memory.add("s1", messages=said("Berlin"))
    assert keeper.forget("u1", timeout=0.2).verdict == "unknown"
    receipt = keeper.recheck("u1")
    assert receipt.complete
    assert "writes_later_than_settle_after" in receipt.not_covered


@slow
@pytest.mark.parametrize("door", ["wrap", "sidecar"])
def test_an_add_that_is_refused_for_its_size_is_waited_for_since_it_is_queued(zep, connect, door):
    client, keeper = connect(door)
    fill(client)
    assert keeper.forget("u2").complete
    zep.lag = True
    with pytest.raises(ApiError):
        client.memory.add("s1", messages=said("Berlin") * 31)
    assert keeper.forget("u1", timeout=0.5).verdict == "unknown"


def test_the_facts_of_a_similar_id_are_not_the_subjects(zep, bare, connect):
    fill(bare, "bob-2", "s2", "the user is in Lisbon")
    fill(bare, "Bob", "s3", "Porto")
    theirs = list(zep.graph)
    client, keeper = connect()
    fill(client, "bob")
    receipt = keeper.forget("bob")
    assert (receipt.complete, receipt.stores[0].copies[-1].found_before, zep.graph) == (True, 2, theirs)


def test_a_session_that_a_failed_delete_has_hidden_has_its_graph_emptied(zep, connect):
    client, keeper = connect()
    zep.extracts, zep.purge_fails = False, True
    fill(client)
    zep.extracts = True
    with pytest.raises(ApiError):
        client.user.delete("u1")
    zep.purge_fails = False
    assert keeper.forget("u1").complete
    assert not zep.holds("Berlin")


@slow
def test_more_sessions_than_the_server_deletes_in_one_request_are_erased(zep, connect):
    client, keeper = connect()
    zep.sessions_in_time = 12
    fill(client)
    for number in range(30):
        client.memory.add_session(session_id=f"chat{number}", user_id="u1")
    assert keeper.forget("u1").complete
    assert is_empty(zep)


@slow
def test_another_process_finishes_an_erasure_whose_graph_was_not_emptied(zep, connect):
    client, keeper = connect()
    zep.extracts = False
    fill(client)
    zep.extracts = zep.graph_fails = True
    assert keeper.forget("u1", timeout=1).verdict == "unknown"
    assert connect()[1].recheck("u1", timeout=1).verdict == "unknown"
    zep.graph_fails = False
    assert (connect()[1].recheck("u1").verdict, zep.graph) == ("verified", [])


def test_a_name_that_is_someone_elses_now_is_left_alone(zep, bare, connect):
    client, keeper = connect()
    fill(client)
    client.memory.delete("s1")
    fill(bare, "u2", "s1", "Lisbon")
    theirs = [row for row in zep.graph if row["group"] in ("u2", "s1")]
    assert keeper.forget("u1").complete
    assert keeper.forget("s1").complete
    assert (zep.graph, len(zep.messages["s1"])) == (theirs, 1)


@slow
@pytest.mark.parametrize(("subject", "own"), [("7", "Berlin"), ("42", "Lisbon")])
def test_a_graph_that_a_session_shares_with_another_user_is_left_alone(zep, connect, subject, own):
    client, keeper = connect()
    fill(client, "7", "42", "Berlin")
    fill(client, "42", "s2", "Lisbon")
    graph = list(zep.graph)
    receipt = keeper.forget(subject, timeout=1)
    assert (receipt.verdict, zep.graph) == ("still_present", graph)
    assert re.search("GraphIsShared.*call `user.delete` yourself", receipt.downstream_error)
    assert "credentials" not in receipt.downstream_error
    assert set(re.findall("Berlin|Lisbon", keeper.export(subject).to_json())) == {own}
    client.user.delete(subject)
    assert keeper.forget(subject).complete


def test_a_session_may_have_its_own_users_id(zep, connect):
    client, keeper = connect()
    fill(client, "u1", "u1")
    assert keeper.forget("u1").complete
    assert is_empty(zep)


@slow
@pytest.mark.parametrize("odd", ["bob#x", "bob?x", "x/../bob", "%62ob", "bob/"])
def test_an_id_that_the_server_misreads_harms_nobody_and_is_not_verified(zep, bare, connect, odd):
    fill(bare, "bob", "s2", "Lisbon")
    theirs = list(zep.graph)
    client, keeper = connect()
    fill(client, odd)
    assert keeper.forget(odd, timeout=1).verdict == "still_present"
    assert "bob" in zep.users
    assert zep.graph[: len(theirs)] == theirs


@slow
def test_it_conforms_and_passes_the_doctor(zep, bare, connect):
    zep.page = 3
    store = under_sdk(bare)
    store.settle_after = 0
    assert check_conformance(store, writes=7) == []
    assert [checkup.problem for checkup in connect()[1].doctor()] == [None]
