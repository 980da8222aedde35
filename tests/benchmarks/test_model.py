import pytest

from kit.tally import campaign

pytestmark = pytest.mark.slow


def test_verified_means_that_nothing_is_there():
    counts, violations = campaign("model", "--runs", "8")
    assert violations == []
    assert counts["verdict: verified"]
    assert counts["crash"]


def test_a_store_that_hides_data_is_reported():
    _, violations = campaign("model", "--runs", "20", "--hide")
    assert violations[0].startswith("false verified")


def test_the_other_requests_change_only_what_they_name_and_leave_nothing_behind():
    counts, violations = campaign("model_requests", "--runs", "8")
    assert violations == []
    assert counts["verdict: verified"]
    assert counts["sequences, sealed"]
    assert counts["sequences, unsealed"]


def test_a_copy_that_outlives_one_of_those_requests_is_reported():
    _, violations = campaign("model_requests", "--runs", "8", "--hide")
    assert violations[0].startswith("false verified")
