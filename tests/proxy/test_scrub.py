import time
from dataclasses import replace

import pytest

from kit.api import api_client, entries
from kit.files.segments import REBUILD, Segments, adapted, holds_bytes
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts
from quietus.governance.config.model import Config
from quietus.proxy.schedule import Schedule


@pytest.fixture
def store(tmp_path):
    client = Segments(tmp_path / "rows")
    client.add("Ann likes tea", user_id="ann")
    return adapted(client, replace(REBUILD, needs_sole_writer=True))


def test_the_route_records_whose_word_a_rebuild_relied_on(tmp_path, store):
    with api_client(tmp_path, {"notes": store}) as api:
        api.post("forget/ann")
        [refused] = api.post("scrub", json={}).json()
        assert (refused["status"], refused["plan"]["locks"]) == ("refused", "Writes wait.")
        assert api.post("scrub", json={"sole_writer": "yes"}).status_code == 422
        assert api.post("scrub", json={"sole_writer": True}, headers={"authorization": ""}).status_code == 401
        assert holds_bytes(store.client.folder, "tea")
        [done] = api.post("scrub", json={"sole_writer": True}).json()
        [entry] = entries(api.governor.ledger, "scrub")
    assert (entry["id"], entry["actor"], entry["sole_writer"]) == (done["id"], "dpo", True)
    assert not holds_bytes(store.client.folder, "tea")


def test_the_schedule_scrubs_only_as_it_is_told_to(store):
    def run(until, **pace):
        with Schedule(governor, Config.model_validate({"schedule": pace})):
            assert any(until() for _ in backoff_attempts(time.monotonic() + 30))

    assert not Config().schedule.scrub_seconds
    with Governor(stores={"notes": store}) as governor:
        governor.forget("ann")
        run(lambda: "--sole-writer" in repr(governor.attention()), scrub_seconds=0.05)
        assert holds_bytes(store.client.folder, "tea")
        run(lambda: entries(governor.ledger, "scrub"), scrub_seconds=0.05, scrub_sole_writer=True)
    assert not holds_bytes(store.client.folder, "tea")
