import pytest

from kit.tally import campaign

pytestmark = pytest.mark.slow


def test_an_erasures_calls_follow_the_subjects_size_and_not_the_projects():
    (small, wrong), (large, more_wrong) = (
        campaign("platform_calls", "--events", events) for events in ("2000", "30000")
    )
    assert wrong + more_wrong == []
    assert large["first user: calls of the erasure"] > 300
    for step in ("erasure", "recheck", "recheck after Mem0's purge"):
        calls = f"second user: calls of the {step}"
        assert large[calls] <= min(small[calls] * 1.25, 150)
