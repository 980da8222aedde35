"""Each end of each tested range of Mem0's versions, really installed."""

from pathlib import Path

import pytest

from kit import needs
from kit.overlays import overlay, run_cases

VERSIONS = ("0.1.118", "1.0.0", "1.0.11", "2.0.0", "2.0.20", "2.1.0", "2.2.0", "2.2.1")


@pytest.mark.slow
@pytest.mark.stores_table
@pytest.mark.parametrize("version", VERSIONS)
def test_a_tested_version_keeps_every_promise(version):
    needs.postgres_url()
    for_graphs = ("rank-bm25==0.2.2", "pytz==2025.2") if version < "2" else ()
    folder = overlay(f"mem0ai=={version}", *for_graphs)
    run_cases(folder, Path(__file__).with_name("version_cases.py"), MEM0_UNDER_TEST=version)
