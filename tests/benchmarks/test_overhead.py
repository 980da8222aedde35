import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from defusedxml import ElementTree

from kit.needs import missing, postgres_url, program

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "overhead.py"
PEERS = {
    "add": {"SQLite commit", "SQLite commit, warm", "Attestari", "OMPA"},
    "add-10k": {"Attestari"},
    "threads": {"OMPA", "Attestari"},
    "search": {"Attestari", None},
    "verify": {"OMPA", "Attestari, chain only", "Attestari, with content"},
    "forget": {"Attestari"},
    "sidecar-latency": {"Attestari", "nginx"},
    "sidecar-searches": {"Attestari", "nginx"},
    "sidecar-adds": {"Attestari"},
    "growth": {"itself, 200", None},
    "disk": {"OMPA", "Attestari"},
    "postgres": {"PostgreSQL commit"},
    "lock": {None},
    "slow-upstream": {"Attestari", "nginx"},
    "mem0-calls": {"bare Mem0"},
    "mem0-erasure": {"itself, 20"},
    "mem0-erasure-qdrant": {"itself, 20"},
    "mem0-erasure-1m": {"itself, 20"},
    "mem0-others": {"itself, alone", None},
    "mem0-list": {"itself, one by one", None},
    "mem0-list-qdrant": {"itself, one by one", None},
    "soak": {"itself, second quarter"},
}


def overhead(*options):
    run = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_quick_run_does_the_work_of_every_measure_on_every_side(tmp_path):
    postgres_url()  # Where the suite has no server, the benchmark is not to install one.
    program("wrk")
    if not find_spec("attestari"):
        missing("the `peers` group is not installed")
    saved, chart = tmp_path / "results.json", tmp_path / "chart.svg"

    results = json.loads(overhead("--quick", "--json", "--out", saved))

    rows, sizes = results["rows"], results["sizes"]
    assert {row["measure"] for row in rows} == PEERS.keys()
    for measure, peers in PEERS.items():
        assert {row["peer"] for row in rows if row["measure"] == measure} == peers
    for row in rows:
        assert (row["target"] is None) == (row["met"] is None)
        if row["ratio"] is not None:
            assert row["ratio"] == pytest.approx(row["quietus"] / row["peer_value"])

    work = {row["measure"]: row["work"] for row in reversed(rows)}
    assert work["add"]["adds"] == dict.fromkeys({"Quietus", *PEERS["add"]}, sizes["adds"])
    assert min(work["add-10k"]["entries"].values()) >= sizes["small"] + 2 * sizes["adds_when_filled"]
    assert set(work["threads"]["adds"].values()) == {32 * sizes["adds_per_thread"]}
    assert [row["quietus"] for row in rows if row["unit"] == "calls"] == [0]
    assert min(work["verify"]["entries"].values()) >= sizes["small"]
    assert min(work["forget"]["entries"].values()) > sizes["medium"]
    assert work["forget"]["receipts"] == work["growth"]["receipts"] == sizes["forgets"]
    assert work["growth"]["entries"]["large"] > sizes["large"]
    assert min(work["postgres"]["adds"].values()) >= 4 * sizes["subjects"] + 1 + 2 + 4
    for measure in ("sidecar-latency", "sidecar-searches", "sidecar-adds", "slow-upstream"):
        assert all(work[measure]["answered"].values())
    answered, recorded = work["sidecar-adds"]["answered"], work["sidecar-adds"]["recorded"]
    assert recorded["Quietus"] >= answered["relayed"] + answered["/v1/wrap"]
    assert recorded["Attestari"] >= answered["Attestari"]
    assert len(work["soak"]["megabytes"]) == sizes["soak_samples"]
    assert work["soak"]["recorded"] > 0

    table = overhead("--from", saved, "--chart", chart)
    assert all(row["name"] in table for row in rows)
    assert table.count("MISSED") == sum(row["met"] is False for row in rows)
    assert ElementTree.parse(chart).getroot().tag.endswith("svg")
    assert "(ledger/" in overhead("--quick", "--profile", "add")
