"""A sidecar's caller whose key opens another project of the Platform."""

import httpx
import pytest

from kit.sidecar import sidecar
from kit.simulators import mem0_traffic
from kit.simulators.mem0_platform import KEY, OTHER_KEY, SECOND_KEY, Platform


@pytest.mark.slow
@pytest.mark.parametrize(("key", "verdict"), [(OTHER_KEY, "unknown"), (SECOND_KEY, "still_present")])
def test_only_a_key_to_our_project_has_its_feeds_indexed(tmp_path, monkeypatch, key, verdict):
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    with Platform() as platform:
        mem0_traffic.give_past(platform.keys[key], 1000)
        store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_API_KEY"}
        with sidecar(tmp_path, {"main": store}) as running:
            url, headers = f"{running.url}/v1/memories/?user_id=user-3", {"authorization": f"Token {key}"}
            assert httpx.delete(url, headers=headers, timeout=30).status_code == 200
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        is_ours = key == SECOND_KEY
        assert (platform.count("GET /v1/events/") > 0, b"index-v1" in stored) == (is_ours, is_ours)
        with sidecar(tmp_path, {"main": store}) as running:
            entries = running.governor.ledger.entries()
            assert [entry["verdict"] for entry in entries if entry["type"] == "receipt"] == [verdict]
