"""Every door settles its writes, and follows those that the store queues."""

import asyncio
import json
import time

import httpx
import pytest
from mem0 import MemoryClient

from kit.api import entries
from kit.sidecar import mcp_session, sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import AsyncStore, Store, texts
from quietus.cli.mcp.tools import Add
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts
from quietus.wrap import RetentionRule, governor, wrap

MESSAGES = [{"role": "user", "content": "I live in Berlin"}]


@pytest.fixture
def platform(monkeypatch):
    monkeypatch.setenv("PLATFORM_KEY", KEY)
    with Platform() as running:
        yield running


def add_over_http(served):
    body = {"text": "I live in Berlin", "subject_id": "u1"}
    httpx.post(f"{served.url}/v1/wrap/add", json=body, headers=served.admin).raise_for_status()


def add_over_mcp(served):
    Add.model_validate_json(json.dumps({"text": "I live in Berlin", "subject_id": "u1"})).run(
        mcp_session(served.governor)
    )


def add_through_the_relay(served):
    MemoryClient(KEY, served.url).add(MESSAGES, user_id="u1")


@pytest.mark.slow
@pytest.mark.parametrize("add", [add_over_http, add_over_mcp, add_through_the_relay])
def test_a_queued_add_is_followed_to_its_memory_and_retention_erases_that(platform, tmp_path, add):
    store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "PLATFORM_KEY"}
    with sidecar(tmp_path, {"main": store}) as served:
        add(served)
        for _ in backoff_attempts(time.monotonic() + 20):
            if len(outcomes := entries(served.governor.ledger, "outcome")) > 1:
                break
        assert [(each["status"], len(each.get("objects", ()))) for each in outcomes] == [
            ("accepted", 0),
            ("applied", 1),
        ]
        assert served.governor.apply_retention([RetentionRule(0)]).due == 1
    assert not platform.ours.memories


def test_retention_asks_about_a_queued_add_that_nobody_followed(platform):
    platform.fail["GET /v1/event/.*"] = 503, {}
    with governor(client := wrap(MemoryClient(KEY, platform.url))):
        client.add(MESSAGES, user_id="u1")
    with Governor(stores={"main": MemoryClient(KEY, platform.url)}) as later:
        run = later.apply_retention([RetentionRule(0)])
        assert (run.verdict, run.due, run.writes_still_queued, len(platform.ours.memories)) == (
            "unknown",
            0,
            1,
            1,
        )
        platform.fail.clear()
        run = later.apply_retention([RetentionRule(0)])
        assert (run.due, run.writes_still_queued, len(platform.ours.memories)) == (1, 0, 0)


class Unreadable(dict):
    def get(self, *_):
        raise RuntimeError("not loaded")


class OddStore(Store):
    def add(self, text, user_id=None):
        return Unreadable(super().add(text, user_id))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_answer_that_the_adapter_cannot_read_reaches_its_caller_and_is_settled(asynchronous):
    store = client = OddStore()
    if asynchronous:
        client = AsyncStore()
        client.inner = store
    memory = wrap(client)
    answer = memory.add("tea", user_id="u1")
    assert isinstance(asyncio.run(answer) if asynchronous else answer, Unreadable)
    [outcome] = entries(governor(memory).ledger, "outcome")
    assert (outcome["status"], outcome["error"]) == ("indeterminate", "RuntimeError")
    assert (governor(memory).forget("u1", timeout=2).complete, texts(store)) == (True, [])
