"""A poll or a probe that the rate limit turned away goes ahead of the reads. Zep Cloud's are tested apart."""

import time

import httpx
import pytest
from mem0 import MemoryClient
from zep_python.client import Zep

from kit.simulators import mem0_platform, zep_community
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


def test_a_platform_event_is_polled_although_the_polls_share_is_spent(tmp_path):
    with mem0_platform.Platform(survives=()) as platform:
        client = wrap(MemoryClient(mem0_platform.KEY, host=platform.url), ledger=tmp_path, rate_limit=400)
        with governor(client) as keeper:
            (governed,) = keeper.store_set
            platform.fail = {"GET /v1/event/.*": (200, {"status": "PENDING"})}
            client.add("Berlin", user_id="u1")
            for _ in range(100):
                governed.store.api("GET /v1/ping/", deadline=time.monotonic() + 30)
            platform.fail = {}
            receipt = keeper.forget("u1", timeout=4)
        assert "unsettled_write" not in receipt.stores[0].reason_codes
        assert not platform.ours.memories


def test_a_probe_is_looked_for_after_a_pause_that_outlasts_the_drain(tmp_path, monkeypatch):
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    with zep_community.Community() as zep:
        client = wrap(Zep(base_url=zep.url, api_key=zep_community.KEY), ledger=tmp_path, settle_after=0)
        zep.lag = True
        client.user.add(user_id="u1")
        client.memory.add_session(session_id="s1", user_id="u1")
        client.memory.add("s1", messages=[{"role_type": "user", "content": "Berlin"}])
        with governor(client) as keeper:
            assert "unsettled_write" in keeper.forget("u1", timeout=1).stores[0].reason_codes
            zep.ingest()
            (governed,) = keeper.store_set
            governed.store.api.heed(httpx.Response(429, headers={"retry-after": "4"}))
            assert "unsettled_write" not in keeper.recheck("u1", timeout=7).stores[0].reason_codes
        assert not zep.holds("Berlin")
