import sys

import pytest

from kit.needs import program
from kit.tally import campaign

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]


def test_a_sealed_search_answers_alike_without_the_ledger_and_the_matching_works():
    program("micromamba")
    figures, violations = campaign("sealing", "--quick", "--runs", "10", "--dimensions", "384")
    assert violations == []
    assert figures["384: SQLite calls, keys not cached"] > figures["384: SQLite calls, keys cached"] == 0
    assert figures["384: matched, directly, %"] < 10
    assert min(figures[f"384: matched, {count} known pairs, %"] for count in (0, 10, 100)) > 90
